"""The bridge between an MLP and the encoder in front of it."""

import numpy as np
import torch
from torch import Tensor

from relive.base.compiled import kernel
from relive.base.masks import as_given
from relive.base.nested import Array, Nested
from relive.learners.fused.frames import Frames
from relive.learners.learner import training
from relive.policies.encoders import Encoder, Joined
from relive.policies.inputs import Numbers, Standardized
from relive.policies.policy import to_tensors

_LIMIT = np.float32(Standardized.LIMIT)


class Features:
    """An encoder's output as `[features, batch]`: from NumPy for one vector, else from torch."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self.learns = any(parameter.requires_grad for parameter in encoder.parameters())
        reader = encoder.inputs.parts[0]
        single = not isinstance(encoder.inputs.spaces, dict | tuple)
        plain = single and isinstance(encoder.module, Joined) and not list(encoder.parameters())
        self._as_is = plain and isinstance(reader, Numbers) and reader.scale == 1
        self._statistics = None
        if plain and isinstance(reader, Standardized):
            self._statistics = reader.shift.numpy().ravel(), reader.scale.numpy().ravel()
        self._frames = Frames(encoder) if Frames.accepts(encoder) else None

    def forward(self, obs: Nested, *, learn: bool = False) -> Array:
        if self._as_is or self._statistics:
            obs = as_given(obs)
            features: Array = np.ascontiguousarray(obs.reshape(len(obs), -1).T, np.float32)
            return _standardized(features, *self._statistics) if self._statistics else features
        if learn and self.learns:
            with training(self._encoder.module):
                output = self._output = self._encode(obs)
        else:
            with torch.no_grad():
                output = self._encode(obs)
        return np.ascontiguousarray(output.detach().numpy().T, np.float32)

    def backward(self, gradient: Array) -> None:
        """Carry the features' gradient on into the encoder, if it `learns`."""
        if self.learns:
            self._output.backward(torch.from_numpy(np.ascontiguousarray(gradient.T)))

    def _encode(self, obs: Nested) -> Tensor:
        if self._frames:
            return self._frames.encode(as_given(obs))
        return self._encoder.forward(to_tensors(obs, torch.device("cpu")))


@kernel
def _standardized(values: Array, shift: Array, scale: Array) -> Array:
    out = np.empty_like(values)
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value = (values[row, column] - shift[row]) * scale[row]
            out[row, column] = -_LIMIT if value < -_LIMIT else _LIMIT if value > _LIMIT else value
    return out

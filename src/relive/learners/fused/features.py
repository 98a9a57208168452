"""The bridge between an MLP and the encoder in front of it."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from relive.base.compiled import kernel
from relive.base.masks import as_given
from relive.base.nested import Array, Nested
from relive.learners.learner import training
from relive.policies.encoders import CNN, Encoder, Joined
from relive.policies.inputs import Centered, Numbers, Standardized, is_image
from relive.policies.policy import to_tensors

_LIMIT = np.float32(Standardized.LIMIT)
_STACK = 4  # Only with a constant number of frames does the compiler use vector shuffles.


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


class Frames:
    """Scales stacked frames and puts their channels last in one pass, where torch takes four."""

    @staticmethod
    def accepts(encoder: Encoder) -> bool:
        space = encoder.inputs.spaces
        return (
            is_image(space)
            and space.dtype == np.uint8
            and space.shape[:-2] == (_STACK,)
            and type(_only_part(encoder)) is CNN
            and torch.get_num_threads() == 1
        )

    def __init__(self, encoder: Encoder) -> None:
        self._cnn, reader = _only_part(encoder), encoder.inputs.parts[0]
        if isinstance(reader, Centered):
            shift, scale = reader.shift.numpy(), reader.SCALE
        else:
            shift = np.zeros(encoder.inputs.spaces.shape, np.float32)
            scale = cast(Numbers, reader).scale
        self._shift, self._scale = shift.reshape(_STACK, -1), np.float32(scale)

    def encode(self, frames: Array) -> Tensor:
        count, _, height, width = frames.shape
        pixels = torch.empty(count, height, width, _STACK)
        planes = frames.reshape(count, *self._shift.shape)
        _interleave(planes, self._shift, self._scale, pixels.numpy().reshape(count, -1))
        features: Tensor = self._cnn(pixels.permute(0, 3, 1, 2))
        return features


def _only_part(encoder: Encoder) -> nn.Module:
    return encoder.module.parts[0] if type(encoder.module) is Joined else encoder.module


@kernel
def _interleave(planes: Array, shift: Array, scale: np.float32, out: Array) -> None:
    for image in range(len(planes)):
        for pixel in range(shift.shape[1]):
            for frame in range(_STACK):
                value = planes[image, frame, pixel] - shift[frame, pixel]
                out[image, _STACK * pixel + frame] = value * scale


@kernel
def _standardized(values: Array, shift: Array, scale: Array) -> Array:
    out = np.empty_like(values)
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value = (values[row, column] - shift[row]) * scale[row]
            out[row, column] = -_LIMIT if value < -_LIMIT else _LIMIT if value > _LIMIT else value
    return out

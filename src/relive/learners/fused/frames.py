"""The built-in CNN on stacked frames, on one thread."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.learners.fused.convolution import Convolutions
from relive.policies.encoders import CNN, Encoder, Joined
from relive.policies.inputs import Centered, Numbers, is_image

_STACK = 4  # Only with a constant number of frames does the compiler use vector shuffles.
_FEW_PIXELS = 2**17  # Up to here, narrowing the weights to bfloat16 costs more than it saves.


class Frames:
    """Prepares the frames in one pass, where torch takes four, and convolves them in float32."""

    @staticmethod
    def accepts(encoder: Encoder) -> bool:
        space = encoder.inputs.spaces
        return (
            is_image(space)
            and space.dtype == np.uint8
            and space.shape[:-2] == (_STACK,)
            and type(_only_part(encoder)) is CNN
            and len({weight.requires_grad for weight in encoder.parameters()}) == 1
            and torch.get_num_threads() == 1
        )

    def __init__(self, encoder: Encoder) -> None:
        self._cnn, reader = cast(CNN, _only_part(encoder)), encoder.inputs.parts[0]
        if isinstance(reader, Centered):
            shift, scale = reader.shift.numpy(), reader.SCALE
        else:
            shift = np.zeros(encoder.inputs.spaces.shape, np.float32)
            scale = cast(Numbers, reader).scale
        self._shift, self._scale = shift.reshape(_STACK, -1), np.float32(scale)
        self._shape = *shift.shape[1:], _STACK
        self._convolutions = None
        if Convolutions.accepts(self._cnn.convolutions):
            self._convolutions = Convolutions(self._cnn.convolutions, self._shape)

    def encode(self, frames: Array) -> Tensor:
        learn = torch.is_grad_enabled()
        narrow = self._cnn.dtype != torch.float32 and (learn or frames.size > _FEW_PIXELS)
        if narrow or self._convolutions is None:
            images = torch.from_numpy(self._as_images(frames)).unflatten(1, self._shape)
            return self._cnn.forward(images.permute(0, 3, 1, 2))
        maps = torch.from_numpy(self._convolutions.forward(frames, self._as_images, learn=learn))
        if learn:
            maps.requires_grad_().register_hook(self._backward)
        return self._cnn.project(maps)

    def _backward(self, gradient: Tensor) -> None:
        cast(Convolutions, self._convolutions).backward(gradient.numpy())

    def _as_images(self, frames: Array) -> Array:
        planes = frames.reshape(len(frames), *self._shift.shape)
        return _interleave(planes, self._shift, self._scale)


def _only_part(encoder: Encoder) -> nn.Module:
    return encoder.module.parts[0] if type(encoder.module) is Joined else encoder.module


@kernel
def _interleave(planes: Array, shift: Array, scale: np.float32) -> Array:
    out = np.empty((len(planes), shift.size), np.float32)
    for image in range(len(planes)):
        for pixel in range(shift.shape[1]):
            for frame in range(_STACK):
                value = planes[image, frame, pixel] - shift[frame, pixel]
                out[image, _STACK * pixel + frame] = value * scale
    return out

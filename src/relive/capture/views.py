"""Tensors without their numbers: where in which piece of memory each value lies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(eq=False, slots=True)
class Storage:
    """A piece of memory. Unless it has `memory` of its own, a program finds it a place."""

    nbytes: int
    memory: torch.UntypedStorage | None = None
    label: str = ""
    """Tells it from the others of its trace, and is the same in an equal trace."""

    def __repr__(self) -> str:
        return self.label


@dataclass(slots=True)
class View:
    """Its offset and strides count values, as torch's do."""

    storage: Storage
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(tensor: Tensor, storage: Storage) -> "View":
        """How `tensor` lies in `storage`."""
        offset = int(tensor.storage_offset())
        return View(storage, tensor.dtype, offset, tuple(tensor.shape), tensor.stride())

    def tensor(self, memory: torch.UntypedStorage, start: int = 0) -> Tensor:
        """The tensor that it describes, if its storage begins at the byte `start` of `memory`."""
        offset = start // self.dtype.itemsize + self.offset
        return torch.empty(0, dtype=self.dtype).set_(memory, offset, self.shape, self.strides)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def extent(self) -> tuple[int, int]:
        """Its first byte in the storage, and the one after its last."""
        pairs = zip(self.shape, self.strides, strict=True)
        end = self.offset + 1 + sum((length - 1) * stride for length, stride in pairs)
        return self.offset * self.dtype.itemsize, end * self.dtype.itemsize

    def lies_like(self, strides: Sequence[int]) -> bool:
        """Whether it has these strides, on the axes where that matters."""
        pairs = zip(self.shape, self.strides, strides, strict=True)
        return all(length == 1 or own == other for length, own, other in pairs)

    @property
    def is_dense(self) -> bool:
        """Whether its values lie side by side, in row-major order."""
        return self.lies_like(dense_strides(self.shape))

    @property
    def axes_by_stride(self) -> list[int]:
        """From the outermost in memory to the innermost."""
        return sorted(range(self.ndim), key=lambda axis: -self.strides[axis])

    @property
    def is_compact(self) -> bool:
        """Whether it is dense with its axes in some order."""
        return self.permute(*self.axes_by_stride).is_dense

    def restride(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> Self:
        """Another view of the storage, which starts `skip` values later."""
        return type(self)(self.storage, self.dtype, self.offset + skip, (*shape,), (*strides,))

    def permute(self, *axes: int) -> Self:
        """With its axes in this order."""
        return self.restride([self.shape[at] for at in axes], [self.strides[at] for at in axes])

    def transpose(self) -> Self:
        """With its last two axes swapped."""
        return self.permute(*range(self.ndim - 2), -1, -2)

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> Self:
        """`length` entries of one axis."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] * step
        return self.restride(shape, strides, start * self.strides[axis])

    def unsqueeze(self, axis: int) -> Self:
        """With a new axis of length 1."""
        shape, strides = list(self.shape), list(self.strides)
        shape.insert(axis % (self.ndim + 1), 1)
        strides.insert(axis % (self.ndim + 1), 0)
        return self.restride(shape, strides)

    def expand(self, shape: Sequence[int]) -> Self:
        """Broadcast to `shape`."""
        pairs = zip(self.shape, self.strides, strict=True)
        kept = [0 if length == 1 else stride for length, stride in pairs]
        return self.restride(shape, [0] * (len(shape) - self.ndim) + kept)


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of row-major order."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))

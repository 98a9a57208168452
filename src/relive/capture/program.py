"""A trace made runnable: its steps, and a place in one buffer for each of their arrays."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.base.nested import Array
from relive.capture import structure
from relive.capture.fusion import fuse
from relive.capture.lowering import lower
from relive.capture.tracing import Call, Trace, aten
from relive.capture.views import Storage, View
from relive.kernels.instructions import InstructionList
from relive.kernels.pointers import CACHE_LINE

_DRAWS_IN_PLACE = {
    aten.rand_like.default: Tensor.uniform_,
    aten.randn_like.default: Tensor.normal_,
}
"""These give the same numbers in a fraction of the time, which counts when acting."""


class Workspace:
    """Memory for programs that never run at the same time. None keeps anything there."""

    def __init__(self) -> None:
        self._memory = torch.UntypedStorage(0)

    def reserve(self, nbytes: int) -> torch.UntypedStorage:
        """At least this much. It grows with room to spare, since old programs keep the old."""
        if nbytes > self._memory.nbytes():
            spare = nbytes // 2 if self._memory.nbytes() else 0
            self._memory = torch.empty(nbytes + spare, dtype=torch.uint8).untyped_storage()
        return self._memory


class Program:
    """Does what the traced call did, for other numbers in its inputs and in the tensors it used."""

    def __init__(self, trace: Trace, workspace: Workspace) -> None:
        lowered, outputs = lower(trace)
        views = structure.find(outputs, View)
        self._steps = list(fuse(lowered, views))  # They hold the constants and the tables.
        self._starts, size = _allocate(trace.inputs, self._steps, views)
        self._memory = workspace.reserve(size)
        self._inputs = [
            (place, self._tensor(view).numpy())
            for place, view in enumerate(trace.inputs)
            if view.storage in self._starts
        ]
        arrays = structure.replace(outputs, View, lambda view: self._tensor(view).numpy())
        self.outputs = structure.copier(arrays)
        """Gives copies of what the last run gave."""
        self._stages: list[Callable[[], bool]] = []
        for by_torch, steps in itertools.groupby(self._steps, lambda step: isinstance(step, Call)):
            if by_torch:
                self._stages += map(self._through_torch, steps)
            else:
                self._stages.append(InstructionList(list(steps), self._address).run)

    @property
    def left_to_torch(self) -> list[str]:
        """The operations that have no kernel."""
        return [step.operation.__name__ for step in self._steps if isinstance(step, Call)]

    def run(self, inputs: Sequence[Array]) -> bool:
        """Returns whether it ran to its end, which it does not where torch would raise."""
        for place, buffer in self._inputs:
            buffer[...] = inputs[place]
        return all(map(operator.call, self._stages))

    def _locate(self, storage: Storage) -> tuple[torch.UntypedStorage, int]:
        own = storage.memory
        return (self._memory, self._starts[storage]) if own is None else (own, 0)

    def _tensor(self, view: View) -> Tensor:
        return view.tensor(*self._locate(view.storage))

    def _address(self, pointer: View | Array) -> int:
        if isinstance(pointer, np.ndarray):
            return pointer.ctypes.data
        memory, start = self._locate(pointer.storage)
        return memory.data_ptr() + start + pointer.offset * pointer.dtype.itemsize

    def _through_torch(self, call: Call) -> Callable[[], bool]:
        operation, args, kwargs, results, _ = structure.replace(call, View, self._tensor)
        if draw := _DRAWS_IN_PLACE.get(operation):
            return lambda: draw(results[0]) is not None

        def run() -> bool:
            found = operation(*args, **kwargs)
            for out, value in zip(
                results, found if isinstance(found, tuple | list) else [found], strict=True
            ):
                if out is not None:
                    if out.shape != value.shape:
                        return False
                    out.copy_(value)
            return True

        return run


def _allocate(
    inputs: Sequence[View], steps: Sequence[Any], outputs: Sequence[View]
) -> tuple[dict[Storage, int], int]:
    """Where each storage starts, and the bytes in all.

    One that is no longer needed makes way for the next of its size, which finds it in the cache.
    """
    uses = [
        list(
            dict.fromkeys(v.storage for v in structure.find(step, View) if v.storage.memory is None)
        )
        for step in (*steps, outputs)
    ]
    last_use = {storage: place for place, used in enumerate(uses) for storage in used}
    uses[0] = list(dict.fromkeys([*(v.storage for v in inputs if v.storage in last_use), *uses[0]]))
    starts: dict[Storage, int] = {}
    free: dict[int, list[int]] = defaultdict(list)
    end = 0
    for place, used in enumerate(uses):
        for storage in used:
            if storage not in starts:
                if not free[size := _padded(storage)]:
                    free[size].append(end)
                    end += size
                starts[storage] = free[size].pop()
        for storage in used:
            if last_use[storage] == place:
                free[_padded(storage)].append(starts[storage])
    return starts, end


def _padded(storage: Storage) -> int:
    """An odd number of cache lines, so that large arrays do not compete for the same sets."""
    return (-(-storage.nbytes // CACHE_LINE) | 1) * CACHE_LINE

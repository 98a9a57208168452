"""A trace made runnable: its steps, in lanes and with memory for their arrays."""

import itertools
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.base.nested import Array
from relive.capture import structure
from relive.capture.allocation import allocate
from relive.capture.fusion import fuse
from relive.capture.lowering import lower, uses_torch_threads
from relive.capture.merging import merge
from relive.capture.queueing import Queued
from relive.capture.scheduling import Plan, dependencies, plan
from relive.capture.tracing import Call, Trace, aten
from relive.capture.views import Storage, View
from relive.kernels.arguments import ArgumentLoader
from relive.kernels.instructions import InstructionList
from relive.kernels.stream import KernelFailedError, Schedule, Stream, fail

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
    """Does what the traced call did, for other numbers in its inputs and in the tensors it used.

    `arguments` are those of that call.
    """

    def __init__(self, trace: Trace, arguments: Any, workspace: Workspace, stream: Stream) -> None:
        lowered, outputs = lower(trace)
        views = structure.find(outputs, View)
        threads = 1 if uses_torch_threads(lowered) else stream.threads
        plans = _plans(fuse(merge(lowered, views), views), threads)
        # The steps hold the constants and the tables.
        self._steps = [step for each in plans for step in each.steps]
        lanes = [lane for each in plans for lane in each.lanes]
        self._starts, *ends, size = allocate(trace.inputs, self._steps, lanes, views)
        self._memory, self._stream = workspace.reserve(size), stream
        bounds = [self._memory.data_ptr() + offset for offset in (0, *ends)]
        self._inbox, self._outbox = itertools.starmap(range, itertools.pairwise(bounds))
        buffers = map(self._input_buffer, trace.inputs)
        self._loader = ArgumentLoader(
            structure.replace(arguments, structure.ARRAYS, lambda _: next(buffers))
        )
        arrays = structure.replace(outputs, View, lambda view: self._tensor(view).numpy())
        self._copy_outputs = structure.copier(arrays)
        self._stages: list[Callable[[], bool]] = []
        for each in plans:
            if isinstance(each.steps[0], Call):
                self._stages += map(self._through_torch, each.steps)
            else:
                self._stages.append(self._native(each))
        self.queued: Queued | None = None
        """Where it needs no Python on its way, and gives a plain tuple of new arrays."""
        is_native = len(plans) == 1 and not self.left_to_torch
        if is_native and type(arrays) is tuple and all(map(self._is_in_outbox, arrays)):
            boxes = self._inbox, self._outbox
            self.queued = Queued(stream, self._schedule, self._loader, boxes, arrays)

    @property
    def left_to_torch(self) -> list[str]:
        """The operations that have no kernel."""
        return [step.operation.__name__ for step in self._steps if isinstance(step, Call)]

    def load(self, arguments: Any) -> bool:
        """Copy the arguments of the next run. Returns whether they are of the program's form."""
        self._stream.wait()
        return self._loader(arguments)

    def run(self, fail: Callable[[], Any]) -> Any:
        """Copies of the outputs, or what `fail` gives where torch would raise."""
        return self._copy_outputs() if all(map(operator.call, self._stages)) else fail()

    def _input_buffer(self, view: View) -> Array:
        if view.storage in self._starts:
            return self._tensor(view).numpy()
        return np.broadcast_to(torch.empty((), dtype=view.dtype).numpy(), view.shape)

    def _is_in_outbox(self, output: Any) -> bool:
        is_dense = isinstance(output, np.ndarray) and output.flags.c_contiguous
        return is_dense and output.ctypes.data in self._outbox

    def _native(self, planned: Plan) -> Callable[[], bool]:
        steps, lanes, _ = planned
        instructions = InstructionList(steps, self._address)
        needs = dependencies(steps, self._starts.get) if any(lanes) else [()] * len(steps)
        self._schedule = Schedule(instructions, lanes, needs, self._inbox.start, self._outbox.start)
        return partial(_run_on, self._stream, self._schedule) if any(lanes) else instructions.run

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


def _plans(steps: Iterable[Any], threads: int) -> list[Plan]:
    """One for each run of steps that are all kernels, or all left to torch."""
    runs = itertools.groupby(steps, lambda step: isinstance(step, Call))
    return [plan(list(run), 1 if by_torch else threads) for by_torch, run in runs]


def _run_on(stream: Stream, schedule: Schedule) -> bool:
    try:
        stream.submit(schedule, fail)
        stream.wait()
    except KernelFailedError:
        return False
    return True

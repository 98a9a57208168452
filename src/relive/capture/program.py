"""A trace made runnable: its steps, in lanes and with memory for their arrays."""

import itertools
import operator
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from relive.base.nested import Array
from relive.capture import structure
from relive.capture.allocation import allocate
from relive.capture.fusion import fuse
from relive.capture.lowering import lower, uses_torch_threads
from relive.capture.merging import merge
from relive.capture.scheduling import Plan, dependencies, plan
from relive.capture.tracing import Call, Trace, aten
from relive.capture.views import Storage, View
from relive.kernels.instructions import InstructionList
from relive.kernels.stream import KernelFailedError, Schedule, Stream, fail

_MOST_QUEUED_BYTES = 2**25
"""Of one program's inputs."""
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


class _Packet(NamedTuple):
    """A copy of a queued job's inputs, laid out as the program has them."""

    data: Array
    buffers: list[tuple[int, Array]]


class Program:
    """Does what the traced call did, for other numbers in its inputs and in the tensors it used."""

    def __init__(self, trace: Trace, workspace: Workspace, stream: Stream) -> None:
        lowered, outputs = lower(trace)
        views = structure.find(outputs, View)
        threads = 1 if uses_torch_threads(lowered) else stream.threads
        runs = itertools.groupby(
            fuse(merge(lowered, views), views), lambda step: isinstance(step, Call)
        )
        plans = [plan(list(steps), 1 if by_torch else threads) for by_torch, steps in runs]
        # The steps hold the constants and the tables.
        self._steps = [step for each in plans for step in each.steps]
        lanes = [lane for each in plans for lane in each.lanes]
        self._starts, self._inputs_end, outputs_end, size = allocate(
            trace.inputs, self._steps, lanes, views
        )
        self._memory, self._stream = workspace.reserve(size), stream
        self._inputs = [
            (place, self._tensor(view).numpy())
            for place, view in enumerate(trace.inputs)
            if view.storage in self._starts
        ]
        arrays = structure.replace(outputs, View, lambda view: self._tensor(view).numpy())
        self.outputs = structure.copier(arrays)
        """Gives copies of what the last run gave."""
        self._stages: list[Callable[[], bool]] = []
        for each in plans:
            if isinstance(each.steps[0], Call):
                self._stages += map(self._through_torch, each.steps)
            else:
                self._stages.append(self._native(each))

        self._result_bytes = outputs_end - self._inputs_end
        in_outbox = all(self._starts.get(view.storage, -1) >= self._inputs_end for view in views)
        self.can_start = in_outbox and type(arrays) is tuple and len(arrays) == len(views)
        self.can_start &= len(plans) == 1 and not self.left_to_torch
        """Whether it needs no Python on its way, and gives a plain tuple of new arrays."""
        outbox = self._inputs_end
        self._results = [self._layout(array, outbox) for array in arrays] if self.can_start else []
        self._packets: deque[tuple[int, _Packet]] = deque()

    @property
    def left_to_torch(self) -> list[str]:
        """The operations that have no kernel."""
        return [step.operation.__name__ for step in self._steps if isinstance(step, Call)]

    def run(self, inputs: Sequence[Array]) -> bool:
        """Returns whether it ran to its end, which it does not where torch would raise."""
        for place, buffer in self._inputs:
            buffer[...] = inputs[place]
        return all(map(operator.call, self._stages))

    def start(self, inputs: Sequence[Array], fail: Callable[[], NoReturn]) -> Any:
        """Queue a run. The arrays that it returns are filled by the stream's next `wait`."""
        packet, results = self._free_packet(), np.empty(self._result_bytes, np.uint8)
        for place, buffer in packet.buffers:
            buffer[...] = inputs[place]
        job = self._stream.submit(self._schedule, fail, packet.data, results)
        self._packets.append((job, packet))
        layouts = self._results
        return tuple([np.ndarray(shape, kind, results, at, by) for shape, kind, at, by in layouts])

    def _free_packet(self) -> _Packet:
        packets, size = self._packets, self._inputs_end
        is_free = packets and packets[0][0] <= self._stream.finished
        if is_free or (len(packets) - 1) * size > _MOST_QUEUED_BYTES:
            job, packet = packets.popleft()
            self._stream.finish(job)
            return packet
        data, buffers = np.empty(size, np.uint8), []
        for place, array in self._inputs:
            shape, dtype, *at = self._layout(array, 0)
            buffers.append((place, np.ndarray(shape, dtype, data, *at)))
        return _Packet(data, buffers)

    def _layout(self, array: Array, origin: int) -> tuple[Any, ...]:
        """The shape, type, offset and strides of an array in a copy that begins at `origin`."""
        offset = array.ctypes.data - self._memory.data_ptr() - origin if array.size else 0
        return array.shape, array.dtype, offset, array.strides

    def _native(self, planned: Plan) -> Callable[[], bool]:
        steps, lanes, _ = planned
        instructions, inbox = InstructionList(steps, self._address), self._memory.data_ptr()
        needs = dependencies(steps, self._starts.get) if any(lanes) else [()] * len(steps)
        self._schedule = Schedule(instructions, lanes, needs, inbox, inbox + self._inputs_end)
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


def _run_on(stream: Stream, schedule: Schedule) -> bool:
    try:
        stream.submit(schedule, fail)
        stream.wait()
    except KernelFailedError:
        return False
    return True

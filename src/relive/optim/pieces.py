"""Jobs that go over flat arrays piece by piece, for a stream's threads to share."""

import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from relive.kernels.instructions import InstructionList
from relive.kernels.stream import CAPACITY, Schedule, Stream, fail

_PIECE = 8192
"""The same for any number of threads, so that sums are taken in one order."""


def pieces_of(length: int) -> list[slice]:
    """They cover an array of this length."""
    return [slice(start, min(start + _PIECE, length)) for start in range(0, length, _PIECE)]


class PiecewiseJob:
    """Phases that run one after another, each with instructions that may run side by side.

    Their pointers are arrays. `settings` is one of them, and gets the numbers of each run.
    """

    def __init__(self, phases: Sequence[Sequence[Any]], settings: Any, stream: Stream) -> None:
        self._stream, self._phases = stream, phases  # They hold the arrays.
        lanes: list[int] = []
        needs: list[range] = []
        for phase in phases:
            count = min(stream.threads, len(phase))
            needs += [range(len(lanes))] * len(phase)
            lanes += [place * count // len(phase) for place in range(len(phase))]
        steps = [step for phase in phases for step in phase]
        instructions = InstructionList(steps, lambda array: array.ctypes.data)
        self._schedule = Schedule(instructions, lanes, needs, settings.ctypes.data)
        self._pack = struct.Struct(f"{len(settings)}d").pack_into
        # A run's numbers must last until its turn.
        self._rooms = itertools.cycle(np.empty((CAPACITY + 1, settings.nbytes), np.uint8))

    def run(self, settings: Sequence[float], fail: Callable[[], NoReturn] = fail) -> None:
        """Behind the stream's pending jobs if it has any, and otherwise at once."""
        at_once, room = not self._stream.pending, next(self._rooms)
        self._pack(room, 0, *settings)
        self._stream.submit(self._schedule, fail, room)
        if at_once:
            self._stream.wait()

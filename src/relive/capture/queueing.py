"""Runs of a program that wait their turn in a stream, each with its own inputs and results."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from relive.base.nested import Array
from relive.kernels.arguments import ArgumentLoader
from relive.kernels.stream import Schedule, Stream

_MOST_QUEUED_BYTES = 2**25
"""Of one program's inputs."""


class Queued:
    """`boxes` are the addresses of the program's inputs, and those of its `outputs`."""

    def __init__(
        self,
        stream: Stream,
        schedule: Schedule,
        loader: ArgumentLoader,
        boxes: tuple[range, range],
        outputs: Sequence[Array],
    ) -> None:
        self._stream, self._schedule, self._loader = stream, schedule, loader
        self._inbox, outbox = boxes
        self._names = [f"f{place}" for place in range(len(outputs))]
        self._results = np.dtype(
            {
                "names": self._names,
                "formats": [(each.dtype, each.shape) for each in outputs],
                "offsets": [each.ctypes.data - outbox.start for each in outputs],
                "itemsize": len(outbox),
            }
        )
        self._packets: deque[tuple[int, Array, int]] = deque()
        """Copies of the inbox, oldest first, each with its last job and its distance from it."""

    def load(self, arguments: Any) -> bool:
        """Copy the arguments of the next run. Returns whether they are of the program's form."""
        packets, size = self._packets, len(self._inbox)
        if not packets or packets[0][0] > self._stream.finished:
            if (len(packets) - 1) * size > _MOST_QUEUED_BYTES:
                self._stream.finish(packets[0][0])
            else:
                data = np.empty(size, np.uint8)
                packets.appendleft((0, data, data.ctypes.data - self._inbox.start))
        return self._loader(arguments, packets[0][2])

    def run(self, fail: Callable[[], NoReturn]) -> tuple[Array, ...]:
        """Queue a run. The arrays that it returns are filled by the stream's next `wait`."""
        (_, data, shift), results = self._packets.popleft(), np.empty((), self._results)
        job = self._stream.submit(self._schedule, fail, data, results)
        self._packets.append((job, data, shift))
        return tuple(map(results.__getitem__, self._names))

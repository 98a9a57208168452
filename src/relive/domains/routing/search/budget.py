"""How long a search may go on."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Protocol

SLICES = 200  # The temperature is set, the clock read and Ctrl-C noticed once in each.
LONGEST_SLICE = 0.05  # seconds


class Search(Protocol):
    """A search that can be run in slices."""

    def advance(self, steps: int, progress: float) -> None:
        """Try `steps` changes. `progress` is the share of the budget that is spent."""


class Budget:
    """Seconds from now, a number of steps, or whichever ends first.

    Without seconds, the same seed always gives the same result.
    """

    def __init__(
        self,
        seconds: float = math.inf,
        steps: float = math.inf,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.seconds, self.steps = seconds, steps
        self._clock, self._start = clock, clock()

    def elapsed(self) -> float:
        """Seconds spent so far."""
        return self._clock() - self._start

    def left(self) -> float:
        """Seconds that remain; negative once they have run out."""
        return self.seconds - self.elapsed()

    def rounds(self, count: int, share: float) -> Iterator[float]:
        """The progress, from 0 to 1, of up to `count` rounds within a share of the time."""
        start = self.elapsed()
        for done in range(count):
            progress = max(done / count, (self.elapsed() - start) / (share * self.seconds))
            if progress >= 1 or self.left() <= 0:
                return
            yield progress

    def spend_on(self, search: Search) -> None:
        """Advance a search until the budget is gone or the user presses Ctrl-C."""
        done, steps, longest = 0, 64, min(self.seconds / SLICES, LONGEST_SLICE)
        with suppress(KeyboardInterrupt):
            while (progress := max((now := self.elapsed()) / self.seconds, done / self.steps)) < 1:
                search.advance(steps, progress)
                done += steps
                if self.seconds < math.inf and self.elapsed() - now > longest:
                    steps = max(1, steps // 2)
                elif steps < self.steps / SLICES:
                    steps += 1 + steps // 4

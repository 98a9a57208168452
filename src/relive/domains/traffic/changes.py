"""The lights that lead from one phase to another, worked out from a plan's timings."""

from collections.abc import Collection, Sequence
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from relive.base.nested import Array
from relive.domains.traffic.timings import GREEN, Timings, rights

USUAL_YELLOW = 3


class Change(NamedTuple):
    """From the end of one phase to the start of another."""

    states: tuple[str, ...]
    """One for each second."""
    min_green: int
    """Of the new phase, which may have to see out a walk or an earlier clearance."""

    @property
    def stages(self) -> list[tuple[str, int]]:
        """The states with their seconds."""
        return [(state, len(list(run))) for state, run in groupby(self.states)]


class _Schedule(NamedTuple):
    """The second of a change at which each right ends and starts; infinite if it does not."""

    ends: Array
    starts: Array
    length: float


class Changes:
    """Each change runs out as the old phase does in the plan, and runs in as the new one does."""

    def __init__(
        self, timings: Timings, crossings: Collection[int], yellow: int | None, all_red: int | None
    ) -> None:
        """`yellow` and `all_red` replace the plan's for vehicles. Walks keep their clearance."""
        self._timings, self._links = timings, len(timings.yellow)
        drives = ~np.isin(np.arange(self._links), list(crossings))
        usual = timings.yellow[drives].max(initial=0) or USUAL_YELLOW
        planned = np.where(drives & (timings.yellow == 0), usual, timings.yellow)
        self.yellow = np.where(drives, yellow or planned, planned)
        planned, shown, drives = (np.tile(part, 2) for part in (planned, self.yellow, drives))

        def with_flags(seconds: Array) -> Array:
            """The last axis is that of the right that ends."""
            red = np.maximum(seconds - planned, 0) if all_red is None else all_red
            return np.where(drives & np.isfinite(seconds), shown + red, seconds)

        self._intergreen = with_flags(timings.intergreen.T).T
        self._clearance = with_flags(timings.clearance)
        self.all_red = (self._clearance - shown)[drives].max(initial=0)

    def table(self, limits: Sequence[tuple[int, int]], walk: Array) -> list[list[Change]]:
        """[old][new], for phases with these least and most greens, and these lengths of walk."""
        phases = range(len(limits))
        schedules = {pair: self._schedule(*pair) for pair in product(phases, phases)}
        soonest = np.full((len(limits), 2 * self._links), np.inf)
        for (old, new), (_, starts, length) in schedules.items():
            if old != new:  # How soon after a phase each right could start, by any way.
                soonest[old] = np.minimum(soonest[old], np.minimum(starts, length + limits[new][0]))

        table: list[list[Change]] = [[] for _ in phases]
        for (old, new), (ends, starts, length) in schedules.items():
            # A clearance that is still running must be over before a later change can matter.
            cleared = (ends[:, None] + self._intergreen).max(0)
            cleared[rights(self._timings.states[new])] = -np.inf
            green = max(limits[new][0], (cleared - length - soonest[new]).max())
            excess = max(0, green - limits[new][1])
            green = max(green - excess, (walk[new] * np.isfinite(starts[: self._links])).max())
            # A walk that goes on into the new phase misses the old one's late end.
            walking = (walk[old] > 0) & (walk[new] > 0)
            missed = (self._timings.lag[old] - self._timings.lag[new])[: self._links] * walking
            green = max(green, min(missed.max(), limits[new][1]))
            states = self._states(old, new, _Schedule(ends, starts + excess, length + excess))
            table[old].append(Change(states, int(green)))
        return table

    def _schedule(self, old: int, new: int) -> _Schedule:
        timings, links = self._timings, self._links
        had, gets = rights(timings.states[old]), rights(timings.states[new])
        ending, starting = had & ~gets, gets & ~had
        stops = ending[links:] & gets[:links] & timings.keeps_priority  # From `G` to `g`.
        ending[:links] |= stops
        starting[:links] |= stops

        lag, lead = timings.lag[old].copy(), timings.lead[new].copy()
        lead[:links] *= ~stops
        for overhang in lag, lead:  # There is no right of way without a green.
            overhang[:links] = np.maximum(overhang[:links], overhang[links:])
        ends = np.where(ending, lag, -np.inf)
        earliest = np.maximum((ends[:, None] + self._intergreen).max(0), 0)
        earliest[:links] = np.maximum(earliest[:links], timings.red_amber)
        cleared = (ends + self._clearance)[:links].max()
        length = max(cleared, ends.max(), (earliest + lead)[starting].max(initial=0))
        return _Schedule(ends, np.where(starting, length - lead, np.inf), length)

    def _states(self, old: int, new: int, schedule: _Schedule) -> tuple[str, ...]:
        links, second = self._links, np.arange(schedule.length)[:, None]
        was, will = self._timings.states[old], self._timings.states[new]
        ends, starts, _ = schedule
        kept = rights(was) & np.isinf(ends)
        held = kept | (second < ends) | (second >= starts)
        shown = {
            "G": held[:, links:],
            "g": held[:, :links],
            "y": second < ends[:links] + self.yellow,
            "u": second >= starts[:links] - self._timings.red_amber,
        }
        # Letters such as that for a right turn on red stay where both phases have them.
        rest = [a if a == b and a not in GREEN else "r" for a, b in zip(was, will, strict=True)]
        return tuple(map("".join, np.select(list(shown.values()), list(shown), rest).tolist()))

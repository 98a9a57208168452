"""What a signal's plan says about safety: its phases, and the times between conflicting greens.

Arrays here are over rights. A signal of n links has 2n: each link's green, and then each link's
right of way. So a turn that is protected in one phase and yields in the next is covered too.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from relive.base.nested import Array

GREEN = "Gg"  # SUMO's letters for a green with the right of way, and for one that must yield.
YELLOW, RED_AMBER = "yY", "u"
USUAL_MIN_GREEN, USUAL_MAX_GREEN = 5, 50
LONGEST_HEAD_START = 10


class UnsupportedPlanError(Exception):
    """Says why a signal has to keep its own plan."""


class Stage(NamedTuple):
    """One line of a SUMO programme: a letter for each link, and how long it is shown."""

    state: str
    duration: float
    shortest: float
    longest: float
    fixed: bool = False
    """Whether the plan forbids any other length, as opposed to naming no limits."""


def rights(state: str) -> Array:
    """Which links are green, and then which have the right of way."""
    return np.array([letter in GREEN for letter in state] + [letter == "G" for letter in state])


@dataclass(frozen=True)
class Timings:
    """A plan's demands, in whole seconds."""

    states: tuple[str, ...]
    """Of its phases, in their order."""
    min_green: Array
    max_green: Array
    """Infinite where the plan sets no limit."""
    planned_green: Array
    lead: Array
    """[phases, rights] how long before a phase each of its rights begins."""
    lag: Array
    """[phases, rights] how long it outlasts the phase."""
    walk: Array
    """[phases, links] how long the phase must last for each of its crossings."""
    intergreen: Array
    """[rights, rights] from the end of one to the start of the other; -inf if they may overlap."""
    clearance: Array
    """[rights] from the end of each to the next phase."""
    yellow: Array
    red_amber: Array
    longest_red: Array
    keeps_priority: Array
    """[links] false where the plan takes the right of way away without stopping the traffic."""

    @classmethod
    def of(
        cls, plan: Sequence[Stage], crossings: Collection[int], foes: Collection[tuple[int, int]]
    ) -> Self:
        """Read a cyclic plan. `foes` are the pairs of links whose paths meet."""
        cycle = _Cycle(plan, crossings)
        limits = np.array([_limits(cycle.stages[phase]) for phase in cycle.phases])
        lead, lag = cycle.overhang(-1), cycle.overhang(+1)
        intergreen, clearance = cycle.intergreens(foes)
        return cls(
            states=tuple(cycle.stages[phase].state for phase in cycle.phases),
            min_green=limits[:, 0],
            max_green=limits[:, 1],
            planned_green=np.ceil([cycle.stages[phase].duration for phase in cycle.phases]),
            lead=np.floor(lead),
            lag=np.floor(lag),
            walk=np.ceil(cycle.walks() - (np.floor(lead) + np.floor(lag))[:, : cycle.links]),
            intergreen=np.ceil(intergreen),
            clearance=np.ceil(clearance),
            yellow=cycle.longest(np.isin(cycle.letters, list(YELLOW))),
            red_amber=cycle.longest(cycle.letters == RED_AMBER),
            longest_red=cycle.longest(~cycle.held[:, : cycle.links]) * cycle.is_served,
            keeps_priority=~((cycle.letters == "g") & (np.roll(cycle.letters, 1, 0) == "G")).any(0),
        )

    def stricter(self, other: Self) -> Self:
        """Timings that keep both of two plans with the same phases."""
        if self.states != other.states:
            raise UnsupportedPlanError("its plans for different times of day have other phases")
        both = {
            name: np.maximum(getattr(self, name), getattr(other, name))
            for name in (field.name for field in fields(self)[1:])
        }
        both["max_green"] = np.minimum(self.max_green, other.max_green)
        if (both["min_green"] > both["max_green"]).any():
            raise UnsupportedPlanError("no length of green suits all its plans for the day")
        return type(self)(self.states, **both)


def _limits(stage: Stage) -> tuple[float, float]:
    if stage.fixed or stage.shortest < stage.longest:
        shortest = max(1, math.ceil(stage.shortest))
        return shortest, max(shortest, math.floor(stage.longest))
    return min(USUAL_MIN_GREEN, math.ceil(stage.duration)), math.inf


class _Cycle:
    """The stages of a plan as arrays. An index may run past the end, into the next cycle."""

    def __init__(self, plan: Sequence[Stage], crossings: Collection[int]) -> None:
        self.stages = _merged(plan)
        self.letters = np.array([list(stage.state) for stage in self.stages])
        self.count, self.links = self.letters.shape
        self.held = np.array([rights(stage.state) for stage in self.stages])
        self.is_served = self.held[:, : self.links].any(0)
        self.is_crossing = np.isin(np.arange(self.links), list(crossings))
        self.phases = self._find_phases()
        self.seconds = np.array([max(stage.duration, stage.shortest) for stage in self.stages])
        self.least = np.ceil(self.seconds)  # So that a yellow is not rounded up into the all-red.
        self.least[self.phases] = [self.stages[phase].shortest for phase in self.phases]

    def _find_phases(self) -> list[int]:
        """The stages in which traffic is let go. The others belong to a change of phase."""
        steady = np.array([set(s.state).isdisjoint(YELLOW + RED_AMBER) for s in self.stages])
        greens = self.held[:, : self.links]
        phases: list[int] = []
        for index in np.flatnonzero(steady & greens.any(1)).tolist():
            stage, earlier = self.stages[index], index - 1
            while not steady[earlier]:
                earlier -= 1
            gains = self.held[index] & ~self.held[np.arange(earlier, index)].all(0)
            varies = stage.shortest < stage.longest
            if (greens[index] & ~greens[(index + 1) % self.count]).any():
                is_phase = gains.any() or varies
            else:  # It leads into a wider green, as a head start or an all-red with a slip lane do.
                is_long = varies or stage.duration > LONGEST_HEAD_START
                is_phase = gains[: self.links].any() and is_long
            if is_phase and (not phases or self.stages[phases[-1]].state != stage.state):
                phases.append(index)
        if len(phases) > 1 and self.stages[phases[0]].state == self.stages[phases[-1]].state:
            phases.pop()
        if len(phases) < 2:
            raise UnsupportedPlanError("it has fewer than two green phases to choose from")
        if (self.is_served & ~greens[phases].any(0)).any():
            raise UnsupportedPlanError("one of its links is green only during a change of phase")
        return phases

    def overhang(self, direction: int) -> Array:
        """How far each right reaches out of each phase, unless it reaches the next phase."""
        seconds = np.zeros((len(self.phases), 2 * self.links))
        for row, phase in zip(seconds, self.phases, strict=True):
            held, index = self.held[phase], phase
            while (index := (index + direction) % self.count) not in self.phases:
                held = held & self.held[index]
                row += held * self.seconds[index]
            row[held & self.held[index]] = 0
        return seconds

    def walks(self) -> Array:
        """[phases, links] the least length of the walks that each phase is part of."""
        walking = self.held[:, : self.links] & self.is_crossing & ~self.held[:, : self.links].all(0)
        before, after = _runs(walking, self.least), _runs(walking[::-1], self.least[::-1])[::-1]
        lengths: Array = (before + after - self.least[:, None]) * walking
        return lengths[self.phases].round(3)

    def longest(self, shown: Array) -> Array:
        """For each link, the most seconds on end for which `shown` holds."""
        seconds: Array = np.ceil(_runs(shown, self.seconds).max(0).round(3))
        return seconds

    def intergreens(self, foes: Collection[tuple[int, int]]) -> tuple[Array, Array]:
        """The times from each right to each other, and to the next phase.

        Two rights conflict if the plan never grants them together. Where it puts a whole phase
        between them, that time says little about their clearance. They then get the longest
        that it leaves after the one or before the other.
        """
        gaps, direct, clearance = self._gaps()
        conflict = ~(self.held.T @ self.held) & np.isfinite(gaps)
        known = np.where(conflict & np.isfinite(direct), direct, 0)
        walks = np.tile(self.is_crossing, 2)[:, None]
        before = np.where(walks, (known * walks).max(0), (known * ~walks).max(0))
        after = np.maximum(known.max(1), clearance)[:, None]
        times = np.where(np.isfinite(direct), direct, np.minimum(np.maximum(after, before), gaps))

        # Where paths meet, no time is below the plan's least. A walk may count on a whole phase to
        # clear it, so it keeps the least of the walks that are shown with it.
        meet = np.zeros_like(conflict)
        for one, other in foes:
            meet[one, other] = conflict[one, other]
        least = np.where(meet, gaps, np.inf).min(1)
        alike = (self.held[:, :, None] == self.held[:, None]).all(0) & walks.T
        floor = np.where(alike | ~walks, least, np.inf).min(1, keepdims=True)
        times = np.where(meet, np.maximum(times, floor), times)
        return np.where(conflict, times, -np.inf).round(3), clearance.round(3)

    def _gaps(self) -> tuple[Array, Array, Array]:
        """The least times after each right: to each other, likewise with no phase between, and to
        the next phase.
        """
        gaps, direct = np.full((2, 2 * self.links, 2 * self.links), np.inf)
        clearance = np.full(2 * self.links, np.inf)
        earlier = np.roll(self.held, 1, 0)
        begins, ends = self.held & ~earlier, earlier & ~self.held
        for first in np.flatnonzero(ends.any(1)):
            ended, order = ends[first], np.roll(np.arange(self.count), -first)
            elapsed = np.cumsum(self.least[order]) - self.least[order]
            times = np.where(begins[order], elapsed[:, None], np.inf)
            phase = np.isin(order, self.phases).argmax()
            gaps[ended] = np.minimum(gaps[ended], times.min(0))
            direct[ended] = np.minimum(direct[ended], times[: phase + 1].min(0))
            clearance[ended] = np.minimum(clearance[ended], elapsed[phase])
        return gaps, direct, np.where(np.isfinite(clearance), clearance, 0)


def _merged(plan: Sequence[Stage]) -> list[Stage]:
    """Neighbours that show the same are one stage, also across the end of the cycle."""

    def joined(one: Stage, other: Stage) -> Stage:
        duration, shortest, longest = np.add(one[1:4], other[1:4]).tolist()
        return Stage(one.state, duration, shortest, longest, one.fixed and other.fixed)

    stages = [plan[0]]
    for stage in plan[1:]:
        stages.append(joined(stages.pop(), stage) if stage.state == stages[-1].state else stage)
    if len(stages) > 1 and stages[0].state == stages[-1].state:
        stages[0] = joined(stages[0], stages.pop())
    return stages


def _runs(shown: Array, seconds: Array) -> Array:
    """[stages, links] for how long `shown` has held by the end of each stage of a cycle."""
    runs = np.zeros(shown.shape)
    for index in 2 * list(range(len(shown))):
        runs[index] = (runs[index - 1] + seconds[index]) * shown[index]
    return runs

"""A signal as its network describes it, and the limits that bind whoever controls it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.settings import Count, Fraction, Natural, Range, Settings
from relive.domains.traffic.changes import Change, Changes
from relive.domains.traffic.timings import (
    GREEN,
    USUAL_MAX_GREEN,
    Stage,
    Timings,
    UnsupportedPlanError,
)

USUAL_MAX_RED = 120


@dataclass(frozen=True)
class ControlFlags(Settings):
    """Which signals are controlled, within which limits and on which data. Times are in seconds."""

    signals: tuple[str, ...] = ()
    """The ids of the signals to control; by default all. The others keep their own plan."""
    min_green: Count | None = None
    """By default each phase's minDur, or 5. Walks keep their length."""
    max_green: Count | None = None
    """By default each phase's maxDur, or else 50 or its own length if longer."""
    yellow: Count | None = None
    """By default each link's longest in the signal's own plan, or 3."""
    all_red: Natural | None = None
    """By default what the plan leaves between conflicting greens. Walks keep their clearance."""
    interval: Count = 2
    """The time between two decisions of the learned controller."""
    reach: Annotated[float, Range(100, 300)] = 150
    """How many metres up each approach its detectors see."""
    reward: Literal["delay", "hours", "queue"] = "delay"
    """What learning reduces: time lost, shaped or in plain hours, or MetaLight's queue length."""
    max_red: Count | None = None
    """The longest that any link or crossing waits: by default 120, or the plan's if longer."""
    min_walk: Count | None = None
    """By default each walk's length in the plan."""
    keep_order: bool = False
    """Show the phases in the plan's order, and skip none."""
    margin: Annotated[float, Range(0, 100)] | None = None
    """The learned controller picks among phases whose log pressure is this close to the best."""
    holds: bool = True
    """The learned controller may hold single turns red within their phase, against lock-ups."""
    routes: bool = False
    """Tell max-pressure and the learned controller each vehicle's next turns."""
    missed: Fraction = 0.0
    """The share of the vehicles that their detectors miss."""
    dead_detectors: tuple[str, ...] = ()
    """The ids of lanes at a stop line whose detectors report nothing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_green and self.max_green and self.min_green > self.max_green:
            raise UsageError(f"min_green ({self.min_green}) exceeds max_green ({self.max_green}).")


@dataclass(frozen=True)
class Control(ControlFlags):
    """All that an episode's controllers depend on."""

    coefficients: Mapping[str, Any] = field(default_factory=dict)
    """Those of the weighted pressure that differ from the shipped ones, as `adapt` finds them."""


class Phase(NamedTuple):
    """A green that a controller may choose."""

    state: str
    min_green: int
    max_green: int


class Link(NamedTuple):
    """One way across the junction. `turn` is SUMO's code for its direction."""

    index_in_state: int
    lane: str
    exit: str
    via: str
    turn: str


@dataclass(frozen=True)
class Signal:
    """The links that one signal controls, its green phases, and how it may change between them."""

    id: str
    links: tuple[Link, ...]
    """Those for vehicles."""
    phases: tuple[Phase, ...]
    yellow: int
    all_red: int
    """Both are the longest of any link, in seconds. What a change takes is in `changes`."""
    changes: list[list[Change]] = field(compare=False, repr=False)
    """From each phase to each other."""
    crossings: tuple[int, ...]
    """The places in a state that are for pedestrians."""
    max_red: int
    keep_order: bool

    @classmethod
    def from_plan(
        cls,
        id: str,
        links: Sequence[Link],
        plan: Sequence[Stage],
        control: Control,
        *,
        crossings: Collection[int] = (),
        foes: Collection[tuple[int, int]] = (),
        later_plans: Sequence[Sequence[Stage]] = (),
    ) -> "Signal":
        """Take the phases and their limits from the signal's programmes, the strictest counting."""
        plans = (Timings.of(stages, crossings, foes) for stages in (plan, *later_plans))
        timings = reduce(Timings.stricter, plans)
        walk = timings.walk
        if control.min_walk:
            walk = np.where(walk > 0, control.min_walk, 0)
        walk = np.minimum(walk, control.max_green or np.inf)
        limits = [_limits(timings, phase, walk[phase].max(), control) for phase in range(len(walk))]
        changes = Changes(timings, crossings, control.yellow, control.all_red)
        signal = cls(
            id=id,
            links=tuple(links),
            phases=tuple(Phase(s, *both) for s, both in zip(timings.states, limits, strict=True)),
            yellow=int(max((changes.yellow[link.index_in_state] for link in links), default=0)),
            all_red=int(changes.all_red),
            changes=changes.table(limits, walk),
            crossings=tuple(sorted(crossings)),
            max_red=control.max_red or int(max(USUAL_MAX_RED, timings.longest_red.max())),
            keep_order=control.keep_order,
        )
        if (needed := signal.longest_red(signal.min_greens)) > signal.max_red:
            cause = f"even its shortest cycle has a red of {needed} s, above {signal.max_red} s"
            if control.max_red or control.min_green or control.min_walk:
                raise UsageError(f"Signal '{id}': {cause}. Raise max_red to {needed} or more.")
            raise UnsupportedPlanError(cause)
        return signal

    @property
    def lanes(self) -> list[str]:
        """The lanes that end at its stop lines."""
        return list(dict.fromkeys(link.lane for link in self.links))

    @property
    def min_greens(self) -> list[int]:
        """The least length of each phase when they come in the plan's order."""
        return [self.changes[new - 1][new].min_green for new in range(len(self.phases))]

    @property
    def clearances(self) -> list[list[int]]:
        """The seconds that a change takes, from each phase to each other."""
        return [[len(change.states) for change in changes] for changes in self.changes]

    def clearance(self, old: int, new: int) -> list[tuple[str, int]]:
        """The states, with their seconds, that must be shown between two phases."""
        return self.changes[old][new].stages

    def longest_red(self, greens: Sequence[int]) -> int:
        """Of any link, in a cycle of the phases in the plan's order and with these lengths."""
        stages = []
        for new, seconds in enumerate(greens):
            stages += [*self.clearance(new - 1, new), (self.phases[new].state, seconds)]
        red = np.array([~is_green(state) for state, _ in stages])
        red &= ~red.all(0)
        waited, longest = np.zeros(red.shape[1], int), 0
        for is_red, (_, seconds) in 2 * list(zip(red, stages, strict=True)):
            waited = (waited + seconds) * is_red
            longest = max(longest, waited.max())
        return int(longest)


def _limits(timings: Timings, phase: int, walk: float, control: Control) -> tuple[int, int]:
    shortest, longest = timings.min_green[phase], timings.max_green[phase]
    if np.isinf(longest):
        longest = max(USUAL_MAX_GREEN, timings.planned_green[phase], walk)
    elif walk > longest and not (control.max_green or control.min_walk):
        raise UnsupportedPlanError("one of its walks is longer than a phase that it is part of")
    shortest = control.min_green or min(shortest, control.max_green or shortest)
    return int(shortest), int(control.max_green or max(shortest, longest, walk))


def is_green(state: str) -> Array:
    """For each link."""
    return np.array([letter in GREEN for letter in state])


def road_of(lane: str) -> str:
    """SUMO names a lane by its road and its number."""
    return lane.rpartition("_")[0]

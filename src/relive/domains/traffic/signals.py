"""A signal as its network describes it, and the safety rules that bind whoever controls it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from relive.base.errors import UsageError
from relive.base.settings import Count, Natural, Range, Settings

GREEN = "Gg"  # SUMO's letters for a green with the right of way, and for one that must yield.
USUAL_MIN_GREEN, USUAL_MAX_GREEN, USUAL_YELLOW = 5, 50, 3
LONGEST_ALL_RED = 10


@dataclass(frozen=True)
class Control(Settings):
    """Which signals are controlled, and within which limits. Times are in seconds."""

    signals: tuple[str, ...] = ()
    """The ids of the signals to control; by default all. The others keep their own plan."""
    min_green: Count | None = None
    """By default each phase's minDur, or 5."""
    max_green: Count | None = None
    """By default each phase's maxDur, or 50."""
    yellow: Count | None = None
    """By default the longest yellow of the signal's own plan, or 3."""
    all_red: Natural | None = None
    """By default the longest all-red of the signal's own plan."""
    interval: Count = 2
    """The time between two decisions of the learned controller."""
    reach: Annotated[float, Range(100, 300)] = 150
    """How many metres up each approach its detectors see."""
    reward: Literal["delay", "hours", "queue"] = "delay"
    """What learning reduces: time lost, shaped or in plain hours, or MetaLight's queue length."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_green and self.max_green and self.min_green > self.max_green:
            raise UsageError(f"min_green ({self.min_green}) exceeds max_green ({self.max_green}).")


class Stage(NamedTuple):
    """One line of a SUMO programme: a letter for each link, and how long it is shown."""

    state: str
    duration: float
    shortest: float
    longest: float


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
    """The links that one signal controls, its green phases, and its clearance in seconds."""

    id: str
    links: tuple[Link, ...]
    phases: tuple[Phase, ...]
    yellow: int
    all_red: int

    @classmethod
    def from_plan(
        cls, id: str, links: Sequence[Link], plan: Sequence[Stage], control: Control
    ) -> "Signal":
        """Take the greens and the clearance times from the signal's existing programme."""
        phases: dict[str, Phase] = {}
        all_reds = [0.0]
        for before, stage in zip([plan[-1], *plan], plan, strict=False):
            if _is_all_red(before, stage):
                all_reds.append(stage.duration)
            elif set(stage.state) & set(GREEN) and not set(stage.state) & set("yYu"):
                # Stages that differ only for pedestrians are one phase, in which they may walk.
                for_vehicles = "".join(stage.state[link.index_in_state] for link in links)
                phases.setdefault(for_vehicles, _limited(stage, control))
        yellow = control.yellow or math.ceil(_longest_yellow(plan)) or USUAL_YELLOW
        all_red = math.ceil(max(all_reds)) if control.all_red is None else control.all_red
        return cls(id, tuple(links), tuple(phases.values()), yellow, all_red)

    @property
    def lanes(self) -> list[str]:
        """The lanes that end at its stop lines."""
        return list(dict.fromkeys(link.lane for link in self.links))

    def clearance(self, old: int, new: int) -> list[tuple[str, int]]:
        """The states, with their seconds, that must be shown between two phases."""
        yellow, _ = states = clearance_states(self.phases[old].state, self.phases[new].state)
        if "y" not in yellow:
            return []
        timed = zip(states, (self.yellow, self.all_red), strict=True)
        return [(state, seconds) for state, seconds in timed if seconds]


def clearance_states(old: str, new: str) -> tuple[str, str]:
    """The yellow and the all-red between two greens. A link that loses nothing stays as it is."""
    yellow = "".join(
        "y" if (was in GREEN and will not in GREEN) or was + will == "Gg" else was
        for was, will in zip(old, new, strict=True)
    )
    return yellow, yellow.replace("y", "r")


def _longest_yellow(plan: Sequence[Stage]) -> float:
    """Of any link. One yellow may span several stages, and the end of the cycle."""
    longest, running = 0.0, [0.0] * len(plan[0].state)
    for stage in [*plan, *plan]:
        lights = zip(running, stage.state, strict=False)
        running = [so_far + stage.duration if light in "yY" else 0 for so_far, light in lights]
        longest = max(longest, *running)
    return longest


def _is_all_red(before: Stage, stage: Stage) -> bool:
    ends_a_yellow = stage.state == before.state.replace("y", "r") != before.state
    return ends_a_yellow and stage.duration <= LONGEST_ALL_RED


def _limited(stage: Stage, control: Control) -> Phase:
    has_limits = stage.shortest < stage.longest
    shortest = max(1, math.ceil(stage.shortest)) if has_limits else USUAL_MIN_GREEN
    longest = math.floor(stage.longest) if has_limits else USUAL_MAX_GREEN
    shortest = control.min_green or min(shortest, control.max_green or shortest)
    return Phase(stage.state, shortest, control.max_green or max(shortest, longest))


class Interlock:
    """Stands between a controller and the lights, and grants only what is safe.

    Whatever is requested, a green lasts between its minimum and its maximum, and a link that loses
    its right of way gets the full yellow and all-red before any other gains it.
    """

    def __init__(self, signal: Signal) -> None:
        self.signal = signal
        self.phase = 0
        """The phase that is green, or will be once the clearance is over."""
        self.green_for = 0
        self._clearance: list[str] = []  # One state for each second that is left of it.

    @property
    def clearing_for(self) -> int:
        """Seconds of yellow and all-red that are still to be shown."""
        return len(self._clearance)

    @property
    def locked_for(self) -> int:
        """The seconds until another phase can be requested."""
        min_green = self.signal.phases[self.phase].min_green
        return self.clearing_for + max(0, min_green - self.green_for)

    def allowed(self, interval: int) -> list[bool]:
        """Which phases a controller may ask for, if it next decides in `interval` seconds."""
        may_change = not self.locked_for
        allowed = [may_change] * len(self.signal.phases)
        has_time = self.green_for + interval <= self.signal.phases[self.phase].max_green
        allowed[self.phase] = has_time or not may_change
        return allowed

    def request(self, phase: int) -> None:
        """Start the change to a phase. A request that the rules forbid is ignored."""
        if phase != self.phase and 0 <= phase < len(self.signal.phases) and not self.locked_for:
            stages = self.signal.clearance(self.phase, phase)
            self._clearance = [state for state, seconds in stages for _ in range(seconds)]
            self.phase, self.green_for = phase, 0

    def tick(self) -> str:
        """The state to show for the next second."""
        if self.green_for >= self.signal.phases[self.phase].max_green:
            self.request((self.phase + 1) % len(self.signal.phases))
        if self._clearance:
            return self._clearance.pop(0)
        self.green_for += 1
        return self.signal.phases[self.phase].state


def road_of(lane: str) -> str:
    """SUMO names a lane by its road and its number."""
    return lane.rpartition("_")[0]

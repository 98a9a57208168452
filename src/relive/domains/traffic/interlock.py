"""Stands between a controller and the lights, and grants only what is safe."""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from relive.base.nested import Array
from relive.domains.traffic.signals import Signal, is_green
from relive.domains.traffic.timings import GREEN, RED_AMBER, USUAL_MIN_GREEN

LONGEST_EXTENSION = 6


class Interlock:
    """Whatever is requested, a green lasts between its minimum and its maximum, each change is
    shown in full, and no link stays red for longer than the signal's `max_red`.

    For the last, it keeps a way out: a cycle that, at minimum greens, would reach every link in
    time. A request that would leave no way out is refused, and a green ends before the last one
    closes. That needs no detector, so a broken one cannot leave anybody waiting.

    Single links may be held red within their phase, for as long as that leaves a way out too.
    """

    def __init__(self, signal: Signal, holds: bool = True) -> None:
        self.signal = signal
        self.holdable = _holdable(signal) if holds else set()
        """The places in a state that `hold` may keep red."""
        self.phase = 0
        """The phase that is green, or will be once the clearance is over."""
        self.green_for = 0
        self._clearance: list[str] = []  # One state for each second that is left of it.
        self.last_green = signal.phases[0].state
        """The state of the phase before this one."""
        self._all_red, self._spare = "", 0  # What may extend the clearance, and for how long.
        self._ways_out = _WaysOut(signal)
        self._to_hold: set[int] = set()
        self._held: set[int]
        self._red_for: Array
        self._min_green: int
        self._yellow: list[str] = []  # Like `_clearance`, of the links whose hold is beginning.
        self._now, self._shown = 0, signal.phases[0].state
        self._changed_at = [0] * len(self._shown)  # When each link's green began or ended.
        self._begin(np.zeros(len(signal.phases[0].state)), signal.min_greens[0])

    @property
    def clearing_for(self) -> int:
        """Seconds of yellow and all-red that are still to be shown."""
        return len(self._clearance)

    @property
    def locked_for(self) -> int:
        """The seconds until another phase can be requested."""
        return self.clearing_for + max(0, self._min_green - self.green_for)

    @property
    def green_left(self) -> int:
        """The seconds of green until the phase has to end."""
        return self._max_green - self.green_for

    def allowed(self, interval: int) -> list[bool]:
        """Which phases a controller may ask for, if it next decides in `interval` seconds."""
        locked = bool(self.locked_for)
        allowed = [not locked and self.green_for <= latest for latest in self._latest]
        allowed[self.phase] = locked or interval <= self.green_left
        return allowed

    def request(self, phase: int) -> None:
        """Start the change to a phase. A request that the rules forbid is ignored."""
        if phase != self.phase and 0 <= phase < len(self._latest) and self.allowed(0)[phase]:
            change = self.signal.changes[self.phase][phase]
            red_for = self._ways_out.red_after(self.phase, phase, self._red_for + self.green_for)
            self._clearance = [_with(state, self._held, "r") for state in change.states]
            self.last_green = self.signal.phases[self.phase].state
            all_red = _all_red(self.last_green, change.states, self.signal.phases[phase].state)
            self._all_red = _with(all_red, self._held, "r")
            self._spare = min(LONGEST_EXTENSION, self._latest[phase] - self.green_for)
            self.phase, self.green_for = phase, 0
            self._begin(red_for, change.min_green)

    @property
    def can_extend(self) -> bool:
        """Whether a change is just over, and might go on with all-red."""
        return bool(self._all_red and self._spare) and not (self._clearance or self.green_for)

    def extend(self) -> None:
        """Add a second of all-red, unless that would make some red too long."""
        red_for = self._red_for + ~is_green(self.signal.phases[self.phase].state)
        if self.can_extend and max(self._ways_out.latest(self.phase, red_for)) >= self._min_green:
            self._clearance, self._spare = [self._all_red], self._spare - 1
            self._begin(red_for, self._min_green)

    def hold(self, links: Collection[int]) -> None:
        """Keep the links at these places of a state red from now on, as far as the rules allow."""
        self._to_hold = self.holdable.intersection(links)
        if not self.locked_for:
            self._update_holds()

    def tick(self) -> str:
        """The state to show for the next second."""
        if self.green_left <= 0:
            count, allowed = len(self._latest), self.allowed(1)
            following = ((self.phase + step) % count for step in range(1, count))
            self.request(next(phase for phase in following if allowed[phase]))
        if self._clearance:
            return self._show(self._clearance.pop(0))
        if not self.green_for:
            self._update_holds()
        self.green_for += 1
        return self._show(self._yellow.pop() if self._yellow else self._green)

    def _show(self, state: str) -> str:
        if state != self._shown:
            for link, (old, new) in enumerate(zip(self._shown, state, strict=True)):
                if (old in GREEN) != (new in GREEN):
                    self._changed_at[link] = self._now
        self._now, self._shown = self._now + 1, state
        return state

    def _update_holds(self) -> None:
        """A link starts late or, after a yellow, ends early. One that yields never ends early,
        since its drivers would take the oncoming traffic to be stopping too (the yellow trap).
        """
        if not (self._to_hold or self._held):
            return
        state, min_green, max_green = self.signal.phases[self.phase]
        until = max(self.green_for + max(min_green, self.signal.yellow + 1), self._min_green)
        ages = {link: self._now - self._changed_at[link] for link in self._to_hold}
        ending = {k for k in ages if state[k] == self._shown[k] == "G" and ages[k] >= min_green}
        waiting = [k for k in ages if state[k] in GREEN and self._shown[k] in "ry"]
        # Those that have been red for longest come last, and are the first to be let go.
        held = sorted(ending) + sorted(waiting, key=lambda link: (ages[link], link))
        red_for = np.where(is_green(state), -np.inf, self._red_for)
        red_for[held] = [(link not in ending) * ages[link] - self.green_for for link in held]
        while min(max_green, max(latest := self._ways_out.latest(self.phase, red_for))) < until:
            if not held:
                return
            red_for[held.pop()] = -np.inf
        if set(held) != self._held:
            self._held, self._green = set(held), _with(state, held, "r")
            if ending & self._held:
                self._yellow = [_with(self._green, ending & self._held, "y")] * self.signal.yellow
            self._red_for, self._min_green = red_for, until
            self._latest, self._max_green = latest, min(max_green, max(latest))

    def _begin(self, red_for: Array, min_green: int) -> None:
        """`red_for` is how long each link will have been red when the phase's green begins."""
        self._held, self._green = set(), self.signal.phases[self.phase].state
        self._red_for = np.where(is_green(self._green), -np.inf, red_for)
        self._min_green, self._latest = min_green, self._ways_out.latest(self.phase, self._red_for)
        self._max_green = min(self.signal.phases[self.phase].max_green, max(self._latest))


def _with(state: str, links: Collection[int], letter: str) -> str:
    if not links:
        return state
    return "".join(letter if link in links else own for link, own in enumerate(state))


def _holdable(signal: Signal) -> set[int]:
    """Vehicles' links that need no red-amber, and whose phases are long enough for any green."""
    if signal.keep_order:
        return set()
    changes = {state for row in signal.changes for change in row for state in change.states}
    brief = [phase.state for phase in signal.phases if phase.min_green < USUAL_MIN_GREEN]
    return {
        link
        for link in (link.index_in_state for link in signal.links)
        if all(state[link] != RED_AMBER for state in changes)
        and all(state[link] not in GREEN for state in brief)
    }.difference(signal.crossings)


def _all_red(old: str, change: Sequence[str], new: str) -> str:
    """The state that could follow a change; none if that has already let anybody start."""
    if not change or "u" in change[-1]:
        return ""
    stays = is_green(old) & is_green(new)
    return "" if (is_green(change[-1]) & ~stays).any() else change[-1].replace("y", "r")


class _WaysOut:
    """Cycles that serve every link, and how long each link would wait for them."""

    def __init__(self, signal: Signal) -> None:
        self._signal = signal
        self._green = np.array([is_green(phase.state) for phase in signal.phases])
        self._served = np.asarray(self._green.any(0))
        self._during: dict[tuple[int, int], Array] = {}
        self._options: dict[int, tuple[list[int], Array]] = {}
        order = tuple(range(len(signal.phases)))
        shorter = [] if signal.keep_order else [self._without_spare(first) for first in order]
        self._cycles = [c for c in dict.fromkeys([order, *shorter]) if self._can_repeat(c)]

    def latest(self, phase: int, red_for: Array) -> list[int]:
        """For each other phase, the longest green after which it may follow; -1 if it may not.

        `red_for` is as of the start of the phase, and -inf for the links that show green.
        """
        if phase not in self._options:
            self._options[phase] = self._leaving(phase)
        firsts, waits = self._options[phase]
        slacks = self._signal.max_red - (red_for + waits).max(1, initial=-(2**31))
        latest = [-1] * len(self._green)
        for first, slack in zip(firsts, slacks.tolist(), strict=True):
            latest[first] = max(latest[first], int(slack))
        return latest

    def red_after(self, old: int, new: int, red_for: Array) -> Array:
        """How long each link has been red at the end of a change, from that at its start."""
        during = self._red_during(old, new)
        if_held = red_for + len(self._signal.changes[old][new].states)
        return np.where(self._green[old], np.maximum(during, if_held), red_for + during)

    def _leaving(self, phase: int) -> tuple[list[int], Array]:
        """The first phase of each way out, with how long each link would wait."""
        states = [own.state for own in self._signal.phases]
        options = []
        for cycle in self._cycles:
            for place, first in enumerate(cycle):
                in_order = first == (phase + 1) % len(states)
                if states[first] != states[phase] and (in_order or not self._signal.keep_order):
                    waits = self._waits([phase, *cycle[place:], *cycle[: place + 1]])
                    options += [] if waits is None else [(first, waits)]
        table = np.reshape([waits for _, waits in options], (-1, len(self._served)))
        return [first for first, _ in options], table

    def _waits(self, route: Sequence[int]) -> Array | None:
        """From the end of the first phase to each link's green; None if any red gets too long.

        For a link of that phase, it is the wait if the link was held.
        """
        waits, elapsed = np.full(len(self._served), -np.inf), 0
        pending, red_for = self._served, np.zeros(len(waits))
        for old, new in pairwise(route):
            change = self._signal.changes[old][new]
            elapsed += len(change.states)
            red_for, starting = red_for + self._red_during(old, new), self._green[new]
            if red_for[starting].max(initial=0) > self._signal.max_red:
                return None
            first = pending & starting
            waits[first] = np.where(self._green[route[0]], elapsed, red_for)[first]
            pending, elapsed = pending & ~starting, elapsed + change.min_green
            red_for = (red_for + change.min_green) * ~starting
        return waits

    def _red_during(self, old: int, new: int) -> Array:
        """For each link, its seconds without a green in a change."""
        if (old, new) not in self._during:
            red_seconds = np.zeros(len(self._served))
            for state, seconds in self._signal.clearance(old, new):
                red_seconds += seconds * ~is_green(state)
            self._during[old, new] = red_seconds
        return self._during[old, new]

    def _without_spare(self, first: int) -> tuple[int, ...]:
        """The plan's order less the phases that the others make up for, tried from `first` on."""
        kept = list(range(len(self._green)))
        for phase in kept[first:] + kept[:first]:
            others = [other for other in kept if other != phase]
            if len(others) > 1 and (self._green[others].any(0) == self._served).all():
                kept = others
        return tuple(kept)

    def _can_repeat(self, cycle: tuple[int, ...]) -> bool:
        states = [self._signal.phases[phase].state for phase in (*cycle, cycle[0])]
        changes_each_time = all(old != new for old, new in pairwise(states))
        return changes_each_time and self._waits([*cycle, *cycle, cycle[0]]) is not None

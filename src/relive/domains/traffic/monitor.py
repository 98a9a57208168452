"""Judges the lights that SUMO really showed against the signal's own plans.

It is the check on the interlock, so it shares no code with it: it imports nothing from this
package, and works each limit out again, in the plainest way, from the lines of the plan.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, permutations
from typing import NamedTuple, TypeAlias

Pair: TypeAlias = tuple[int, int]
"""The link whose green ends, and the link whose green begins."""

_GRADE = {"g": 1, "G": 2}  # A green that must yield, and one with the right of way.
_LONGEST_HEAD_START = 10


class Line(NamedTuple):
    """Of a plan: a letter for each link, and the least and the most seconds that it is shown."""

    state: str
    least: float
    most: float
    fixed: bool = False
    """Whether the plan forbids any other length, as opposed to naming no limits."""

    @property
    def has_limits(self) -> bool:
        """Whether its lengths bind a controller."""
        return self.fixed or self.least < self.most


class Rules(NamedTuple):
    """The limits that the user gave, in seconds. None stands for the plan's own."""

    min_green: float | None = None
    max_green: float | None = None
    min_walk: float | None = None
    yellow: float | None = None
    all_red: float | None = None
    max_red: float | None = None


class Findings(NamedTuple):
    """What one signal showed over an episode."""

    shortest_clearance: float
    """Infinite if no green has followed a conflicting one."""
    longest_red: float
    violations: Counter[str]


class _History:
    """The extremes of each link's lights. Greens and yellows count once they are over."""

    def __init__(self, state: str, time: float) -> None:
        self.state, self.since = state, time
        self.links = range(len(state))
        self._began = [-math.inf] * len(state)  # Unknown for a light that was on at the start.
        self._ended = [-math.inf] * len(state)
        self._start = time
        self.together = set(self._pairs(state))
        self.gaps: dict[Pair, list[float]] = {}
        self.greens: list[list[float]] = [[] for _ in state]
        self.yellows: list[list[float]] = [[] for _ in state]
        self._reds: list[list[float]] = [[] for _ in state]

    def add(self, state: str, time: float) -> None:
        """The lights change to `state` at this time."""
        was, self.state, self.since = self.state, state, time
        for link in self.links:
            if was[link] in _GRADE and state[link] not in _GRADE:
                self._ended[link] = time
                self.greens[link].append(time - self._began[link])
            stops = was[link] in "GgYy" and state[link] not in "GgYy"
            if stops or (was[link] in "Yy" and state[link] in _GRADE):
                self.yellows[link].append(time - self._ended[link])
        for link in self.links:
            if state[link] in _GRADE and was[link] not in _GRADE:
                self._began[link] = time
                self._reds[link].append(time - max(self._ended[link], self._start))
                for other in self.links:
                    if state[other] not in _GRADE:
                        self.gaps.setdefault((other, link), []).append(time - self._ended[other])
        self.together.update(self._pairs(state))

    def reds(self, link: int, time: float) -> list[float]:
        """Each time that the link has gone without a green, up to now."""
        waiting = self.state[link] not in _GRADE
        return self._reds[link] + [time - max(self._ended[link], self._start)] * waiting

    @staticmethod
    def _pairs(state: str) -> Iterator[Pair]:
        greens = [link for link, letter in enumerate(state) if letter in _GRADE]
        return ((one, other) for one in greens for other in greens)


class Monitor:
    """Watches one signal. Without `plans`, as for a NEMA controller, it only measures."""

    def __init__(
        self, plans: Sequence[Sequence[Line]], crossings: Collection[int], rules: Rules, step: float
    ) -> None:
        """`step` is the simulation's, to which every change of the lights is rounded."""
        self._plans, self._crossings, self._rules = list(map(_joined, plans)), crossings, rules
        self._slack = 1e-6 if (1 / step).is_integer() and self._in_whole_seconds() else step
        self._seen: _History | None = None

    def see(self, state: str, time: float) -> None:
        """The signal shows `state` from this time on."""
        if self._seen is None:
            self._seen = _History(state, time)
        elif state != self._seen.state:
            self._seen.add(state, time)

    def findings(self, end: float) -> Findings:
        """For the episode that ends at this time."""
        seen = self._seen
        assert seen is not None
        shortest = [_played(plan, "least") for plan in self._plans]
        together = set().union(*(history.together for history in shortest or [seen]))
        served = [link for link in seen.links if (link, link) in together]
        conflicts = set(permutations(served, 2)) - together
        gaps = [gap for pair in conflicts for gap in seen.gaps.get(pair, ())]
        reds = [red for link in served for red in seen.reds(link, end)]

        violations: Counter[str] = Counter()
        if self._plans:
            violations["conflicting greens"] = len(conflicts & seen.together) // 2
            longest = self._max_red() + self._slack
            violations["long reds"] = sum(red > longest for red in reds)
            for kind, shown, least in self._least_times(seen, shortest, served, conflicts):
                violations[kind] += sum(seconds < least - self._slack for seconds in shown)
            for link in served:
                most = self._longest_green(link) + self._slack
                violations["long greens"] += sum(most < s < math.inf for s in seen.greens[link])
        return Findings(min(gaps, default=math.inf), max(reds, default=0.0), +violations)

    def _least_times(
        self, seen: _History, planned: list[_History], served: list[int], conflicts: set[Pair]
    ) -> Iterator[tuple[str, Sequence[float], float]]:
        """For each limit: the name of its breach, the seconds shown, and the least allowed."""
        rules = self._rules
        clearances = [_clearances(plan) for plan in self._plans]
        for link in served:
            yellow = max(min(history.yellows[link], default=0) for history in planned)
            green = min(min(history.greens[link], default=0) for history in planned)
            walks = link in self._crossings
            if walks:
                kind, green = "short walks", rules.min_walk or green
            else:
                lines = [k for plan in self._plans for k in plan if k.state[link] in _GRADE]
                limits = [line.least if line.has_limits else 5 for line in lines]
                kind, green = "short greens", rules.min_green or min(green, *limits)
                yield "short yellows", seen.yellows[link], rules.yellow or yellow
            yield kind, seen.greens[link], min(green, rules.max_green or green)
            for pair in ((link, other) for other in served if (link, other) in conflicts):
                least = max(by_pair.get(pair, 0) for by_pair in clearances)
                if not walks and (rules.yellow or rules.all_red is not None):
                    longest = max(max(history.yellows[link], default=3) for history in planned)
                    red = max(least - (longest or 3), 0) if rules.all_red is None else rules.all_red
                    least = (rules.yellow or yellow) + red
                yield "short clearances", seen.gaps.get(pair, ()), least

    def _longest_green(self, link: int) -> float:
        """A link that is green in one line only shows how long that line has lasted."""
        rules, longest = self._rules, math.inf
        for plan in self._plans:
            line, *others = [line for line in plan if line.state[link] in _GRADE] or plan
            if not others and (line.has_limits or rules.max_green):
                most = max(line.most, rules.min_green or 0, rules.min_walk or 0)
                longest = min(longest, rules.max_green or most)
        return longest

    def _max_red(self) -> float:
        histories = [_played(plan, "most") for plan in self._plans]
        reds = [max(h.reds(k, h.since)) for h in histories for k in h.links if h.greens[k]]
        return self._rules.max_red or max([120, *reds])

    def _in_whole_seconds(self) -> bool:
        return all(float(line.least).is_integer() for plan in self._plans for line in plan)


def _joined(plan: Sequence[Line]) -> list[Line]:
    """Lines that show the same count as one, also across the end of the cycle."""
    first = next((k for k, line in enumerate(plan) if line.state != plan[k - 1].state), 0)
    runs = [list(run) for _, run in groupby([*plan[first:], *plan[:first]], lambda k: k.state)]
    columns = (zip(*run, strict=True) for run in runs)
    return [Line(state[0], sum(low), sum(high), all(fixed)) for state, low, high, fixed in columns]


def _played(plan: Sequence[Line], length: str) -> _History:
    """Three cycles, each line at its least or its most: enough to show every light in full."""
    history, time = _History(plan[-1].state, 0.0), 0.0
    for line in 3 * list(plan):
        history.add(line.state, time)
        time += getattr(line, length)
    return history


def _clearances(plan: Sequence[Line]) -> dict[Pair, float]:
    """The least time that the plan leaves from one link's green to another's.

    Where other traffic has a turn of its own between them, a controller may skip that turn, so the
    time counts only up to its start. A turn is a gain of green or of the right of way that is
    followed by the end of a green, or a line of variable length, or one too long for a head start.
    """
    least: dict[Pair, float] = {}
    links = range(len(plan[0].state))
    for first in range(len(plan)):
        lines = [*plan[first:], *plan[:first]]
        grades = [[_GRADE.get(letter, 0) for letter in line.state] for line in (lines[-1], *lines)]
        ending = [link for link in links if grades[0][link] and not grades[1][link]]
        time, first_gain, first_turn = 0.0, math.inf, math.inf
        for line, before, now in zip(lines, grades, grades[1:], strict=False):
            if any(before[link] and not now[link] for link in links):
                first_turn = min(first_turn, first_gain)
            for link in (link for link in links if now[link] > before[link]):
                first_gain = min(first_gain, time)
                for pair in ((ended, link) for ended in ending if not before[link]):
                    least[pair] = min(least.get(pair, math.inf), time, first_turn)
            if line.least < line.most:
                first_turn = min(first_turn, first_gain, time)
            elif line.most > _LONGEST_HEAD_START:
                first_turn = min(first_turn, first_gain)
            time += line.least
    return least

"""The charts of one file, and the choice among them."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from relive.base.errors import UsageError
from relive.domains.rhythm.chart import MAX_LANES, Chart
from relive.domains.rhythm.readers.fields import as_name

MAX_CHARTS = 256

Source: TypeAlias = tuple[str, Callable[[], Chart]]
"""A chart's name, which may be empty, and a function that reads it."""


class Song:
    """A file's charts by name, in its order. One that cannot be read does not spoil the others."""

    def __init__(self, sources: Sequence[Source]) -> None:
        if len(sources) > MAX_CHARTS:
            raise UsageError(f"A file may have at most {MAX_CHARTS} charts.")
        self._charts: dict[str, Chart] = {}
        self._faults: dict[str, UsageError] = {}
        self._names: list[str] = []
        for given, read in sources:
            name = self._add_name(given or "Unnamed")
            try:
                self._charts[name] = _checked(read())
            except UsageError as fault:
                self._faults[name] = fault

    def choose(self, difficulty: str | None) -> Chart:
        """The chart of that name, or else the first that can be read."""
        if difficulty is None:
            name = next(iter(self._charts), self._names[0])
        else:
            name = self._find(as_name(difficulty))
        if name in self._faults:
            raise UsageError(f"{name}: " * (len(self._names) > 1) + str(self._faults[name]))
        chart = self._charts[name]
        faults = (f"'{other}' cannot be played: {why}" for other, why in self._faults.items())
        return replace(
            chart,
            difficulty=name,
            difficulties={other: len(each.notes) for other, each in self._charts.items()},
            remarks=(*chart.remarks, *faults),
        )

    def _add_name(self, given: str) -> str:
        name, copies = given, 1
        while name in self._names:
            copies += 1
            name = f"{given} ({copies})"
        self._names.append(name)
        return name

    def _find(self, wanted: str) -> str:
        """The whole name in any case, or words that only one name has."""
        if wanted in self._names:
            return wanted
        same = [name for name in self._names if name.casefold() == wanted.casefold()]
        words = _words(wanted)
        found = same or [name for name in self._names if words and words <= _words(name)]
        if len(found) == 1:
            return found[0]
        fault = f"Several charts are '{wanted}'" if found else f"It has no difficulty '{wanted}'"
        choices = ", ".join(f"'{name}'" for name in found or self._names)
        raise UsageError(f"{fault}. Choose from: {choices}.")


def _words(name: str) -> Counter[str]:
    return Counter(re.findall(r"\w+(?:\.\d+)?", name.casefold()))


def _checked(chart: Chart) -> Chart:
    fingers, time = chart.busiest()
    if fingers > MAX_LANES:
        raise UsageError(f"{fingers} notes overlap at {time:.3f} s; the limit is {MAX_LANES}.")
    return chart

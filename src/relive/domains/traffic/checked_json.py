"""Reading JSON so that a missing or wrong value is reported with its place in the file."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from relive.base.errors import UsageError

MAX_BYTES = 256 * 2**20


class _MalformedError(Exception):
    pass


@contextmanager
def read_json(path: Path, kind: str) -> "Iterator[Value]":
    """A file's top level, for a block whose complaints then name the file and its `kind`."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES // 2**20} MB, the limit for {kind}.")
    try:
        value = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None
    try:
        yield Value(value, "")
    except _MalformedError as error:
        raise UsageError(f"{path}, read as {kind}: {error}.") from None


@dataclass(frozen=True, slots=True)
class Value:
    """A JSON value that knows its place, so that an error can name it."""

    value: Any
    place: str

    def error(self, problem: str) -> _MalformedError:
        """An error to raise, which says the `problem` after this value's place."""
        return _MalformedError(f"{self.place.lstrip('.') or 'the top level'} {problem}")

    def _expected(self, what: str) -> _MalformedError:
        found = {"dict": "an object", "list": "a list"}.get(type(self.value).__name__)
        return self.error(f"must be {what}, not {found or json.dumps(self.value)[:60]}")

    def get(self, key: str, default: Any = None) -> "Value":
        """A member, in any letter case. It must be there unless it has a default."""
        if not isinstance(self.value, dict):
            raise self._expected("an object")
        spellings = [key] if key in self.value else self.value
        found = next((self.value[k] for k in spellings if k.lower() == key.lower()), None)
        if found is None and default is None:
            raise self.error(f"has no '{key}'")
        return Value(default if found is None else found, f"{self.place}.{key}")

    def __getitem__(self, key: str) -> "Value":
        return self.get(key)

    def each(self, fewest: int = 0, most: float = math.inf) -> "list[Value]":
        """The items of a list, of which there must be from `fewest` to `most`."""
        if not isinstance(self.value, list):
            raise self._expected("a list")
        if not fewest <= len(self.value) <= most:
            bound = f"at least {fewest}" if len(self.value) < fewest else f"at most {most}"
            raise self.error(f"has {len(self.value)} entries, and needs {bound}")
        return [Value(item, f"{self.place}[{index}]") for index, item in enumerate(self.value)]

    def number(self, low: float, high: float) -> float:
        """A number from `low` to `high`."""
        if type(self.value) not in (int, float) or not low <= self.value <= min(high, 1e300):
            raise self._expected(f"a number from {low:g} to {high:g}")
        return float(self.value)

    def index(self, length: int) -> int:
        """A position in a list of this length."""
        if type(self.value) not in (int, float) or self.value not in range(length):
            raise self._expected(f"a whole number from 0 to {length - 1}")
        return int(self.value)

    def flag(self) -> bool:
        """True or false."""
        if self.value not in (True, False):
            raise self._expected("true or false")
        return bool(self.value)

    def new_id(self, known: dict[str, Any]) -> str:
        """An id that is not yet among the `known`."""
        if (id := self._id()) in known:
            raise self.error(f"repeats '{self.value}'")
        return id

    def known_id(self, known: dict[str, Any], kind: str) -> str:
        """An id that is among the `known`, which are of this `kind`."""
        if (id := self._id()) not in known:
            raise self.error(f"names the unknown {kind} '{self.value}'")
        return id

    def _id(self) -> str:
        if type(self.value) not in (str, int) or self.value == "":
            raise self._expected("a name")
        # SUMO's ids cannot hold spaces and most punctuation.
        return quote(str(self.value), safe="#", errors="replace")

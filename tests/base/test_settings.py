from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pytest

from relive.base.errors import UsageError
from relive.base.settings import Count, Fraction, PartialSettings, Positive, Settings


@dataclass(frozen=True)
class Example(Settings):
    size: Count = 1
    share: Fraction = 0.5
    rate: Positive | None = None
    widths: tuple[Count, ...] = ()
    mode: Literal["a", "b"] = "a"
    on: bool = False


def test_values_take_their_declared_types():
    example = Example(size=1e5, share=1, rate=np.float32(2), widths=[np.int64(3), 4])
    assert example == Example(100_000, 1.0, 2.0, (3, 4))
    assert [type(example.size), type(example.share), type(example.widths[0])] == [int, float, int]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("size", 0, "size must be at least 1, not 0"),
        ("size", 1.5, "whole number"),
        ("size", True, "whole number"),
        ("share", 1.1, "at least 0 and at most 1"),
        ("share", float("nan"), "finite number"),
        ("share", "0.5", "finite number"),
        ("rate", 0, "above 0 or None"),
        ("widths", 64, "a list"),
        ("widths", [64, 0], "at least 1"),
        ("mode", "c", "one of 'a', 'b'"),
        ("on", "yes", "true or false"),
    ],
)
def test_a_bad_value_is_named(name, value, message):
    with pytest.raises(UsageError, match=message):
        Example(**{name: value})


def test_chosen_tells_a_passed_default_from_an_omitted_one():
    assert Example(3, share=0.5).chosen() == {"size": 3, "share": 0.5}


@dataclass(frozen=True)
class Dependent(Example, PartialSettings):
    def implied(self):
        return {"size": (7, "it is on")} if self.on else {}


def test_a_copy_keeps_what_was_chosen_and_adds_its_changes():
    assert replace(Dependent(share=0.5), size=2).chosen() == {"size": 2, "share": 0.5}


def test_an_implied_default_yields_to_a_chosen_value_and_follows_a_copy():
    assert [Dependent().size, Dependent(on=True).size, Dependent(1, on=True).size] == [1, 7, 1]
    assert replace(Dependent(on=True), on=False) == Dependent()
    assert replace(Dependent(), on=True).size == 7

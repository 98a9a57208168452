"""What there is to see around one signal. Lengths are metres."""

from typing import NamedTuple, TypeAlias

from relive.base.nested import Array

Shape: TypeAlias = tuple[tuple[float, float], ...]

RADIUS = 75.0


class Junction(NamedTuple):
    """The part of the picture that stays."""

    signal: str
    centre: tuple[float, float]
    lanes: list[tuple[Shape, float]]
    """Each with its width."""
    links: list[tuple[int, Shape]]
    """Each way across, with its place in the signal's state."""


class Snapshot(NamedTuple):
    """One moment."""

    seconds: float
    state: str
    vehicles: Array
    """[vehicles, 5] x and y of the front, heading in degrees from north, length and speed."""
    pedestrians: Array
    """[pedestrians, 2]"""

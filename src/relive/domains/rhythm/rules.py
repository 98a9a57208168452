"""The numbers by which a game is judged."""

from dataclasses import dataclass
from typing import Annotated

from relive.base.errors import UsageError
from relive.base.settings import Count, Natural, Range, Settings

STEPS_PER_SECOND = 60
UP, DOWN, FLICK = range(3)
"""The gestures. A lane without a finger is as one whose finger is up."""

Window = Annotated[float, Range(0.5 / STEPS_PER_SECOND, 0.25)]


@dataclass(frozen=True)
class Rules(Settings):
    """No official windows are published; the defaults are 2, 5, 6 and 7 frames after rounding."""

    perfect: Window = 2.5 / STEPS_PER_SECOND
    """The largest error, in seconds either way, that is still Perfect."""
    great: Window = 5.5 / STEPS_PER_SECOND
    """The largest that keeps the combo."""
    good: Window = 6.5 / STEPS_PER_SECOND
    """The largest that costs no life."""
    bad: Window = 7.5 / STEPS_PER_SECOND
    """The largest at which a touch takes the note at all."""
    life: Count = 1000
    bad_damage: Natural = 50
    miss_damage: Natural = 100
    can_fail: bool = False
    """End the episode when life runs out, instead of playing the song to its end."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.perfect <= self.great <= self.good <= self.bad:
            raise UsageError("The windows must widen: perfect <= great <= good <= bad.")

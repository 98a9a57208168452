"""What passes between a source of experience and a learner. Leading axes are environments."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from relive.base.nested import Array, Nested


class Waiting(NamedTuple):
    """The environments that want an action. An episode's final observation is never among them."""

    obs: Nested
    env_ids: Array
    first: Array
    """Whether `obs` opens an episode."""


class Decision(NamedTuple):
    """An action for each waiting environment."""

    action: Nested
    extras: Nested = None
    """Arrays that come back to the learner with the transitions, such as log-probabilities."""


class Transitions(NamedTuple):
    """One real step of each of some environments. The fields are `Replay.add`'s arguments."""

    obs: Nested
    action: Nested
    reward: Array
    next_obs: Nested
    """Where an episode ended, its final observation and not the next one's first."""
    terminated: Array
    truncated: Array
    env_ids: Array
    extras: Nested = None


class Episode(NamedTuple):
    """An episode that has ended."""

    env_id: int
    total_reward: float
    length: int
    info: dict[str, float]
    """The numbers in the `info` of its last step."""


Act: TypeAlias = Callable[[Waiting], Decision]

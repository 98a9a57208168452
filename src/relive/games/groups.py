"""Who plays a game: its agents, the policy of each, and the side that each is on."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from relive.base.errors import UsageError, suggest
from relive.base.masks import IDENTITY, extended
from relive.base.nested import Array, Nested, leaves
from relive.games.turns import Seating

EACH = "each"


@dataclass(frozen=True)
class AgentGroups:
    """An agent's place in `agents` is its seat. Groups and sides count from 0."""

    agents: tuple[str, ...]
    groups: tuple[int, ...]
    """By seat. A group shares a policy."""
    sides: tuple[int, ...]
    """By seat. A side wins or loses together, and a cooperative game has only one."""
    anonymous_share: float = 1.0
    """The share of training games in which a shared policy is not told whose turn it is."""
    mixed: bool = False
    """Whether actions must be drawn, since an opponent could exploit the likeliest one."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        agents, groups, sides = (tuple(stored[name]) for name in ("agents", "groups", "sides"))
        return cls(agents, groups, sides, stored["anonymous_share"], stored["mixed"])

    @property
    def competitive(self) -> bool:
        """Whether there is more than one side."""
        return any(self.sides)

    @property
    def members(self) -> list[list[int]]:
        """The seats of each group."""
        return _seats_by(self.groups)

    @property
    def teams(self) -> list[list[int]]:
        """The seats of each side."""
        return _seats_by(self.sides)

    def seat_of(self, agent: Any) -> int:
        """The seat of an agent that the user names."""
        if str(agent) not in self.agents:
            raise UsageError(f"There is no agent '{agent}'. {suggest(str(agent), self.agents)}")
        return self.agents.index(str(agent))

    def identity(self, seat: int) -> Array | None:
        """The flags by which a seat's policy knows it, if it is told."""
        group = self.members[self.groups[seat]]
        told = self.anonymous_share < 1 and len(group) > 1
        return np.equal(group, seat).astype(np.int8) if told else None

    def require_agents(self, seating: Seating) -> None:
        """Refuse a game that has other agents."""
        if seating.agents != self.agents:
            raise UsageError(
                f"The run had the agents {', '.join(self.agents)}, but this environment has "
                f"{', '.join(seating.agents)}."
            )


def with_identity(obs: Nested, identity: Array | None) -> Nested:
    """A batch of one seat's observations, as the seat's policy takes them."""
    if identity is None:
        return obs
    return extended(obs, {IDENTITY: np.tile(identity, (len(leaves(obs)[0]), 1))})


def grouped(seating: Seating, named: Sequence[str]) -> tuple[int, ...]:
    """Each seat's group. The agents that are not `named` share a policy with others of their kind.

    Each of `named` is one group, as names or patterns between commas, or else `EACH`.
    """
    if [name.strip().lower() for name in named] == [EACH]:
        return tuple(range(len(seating.agents)))
    labels: list[int | str] = list(seating.kinds)
    for group in named:
        seats = sorted({s for part in group.split(",") for s in _matching(part.strip(), seating)})
        if twice := [seating.agents[seat] for seat in seats if isinstance(labels[seat], str)]:
            raise UsageError(f"{twice[0]} is in two of the groups.")
        if len({seating.kinds[seat] for seat in seats}) > 1:
            raise UsageError(
                f"The agents of the group '{group}' have different spaces, so they cannot share a "
                "policy. Pad their spaces with a wrapper, or part them."
            )
        for seat in seats:
            labels[seat] = group
    return numbered(labels)


def _matching(pattern: str, seating: Seating) -> list[int]:
    if pattern in seating.agents:
        return [seating.agents.index(pattern)]
    seats = [seat for seat, name in enumerate(seating.agents) if fnmatch.fnmatchcase(name, pattern)]
    if not seats:
        raise UsageError(f"No agent matches '{pattern}'. {suggest(pattern, seating.agents)}")
    return seats


def numbered(labels: Sequence[Any]) -> tuple[int, ...]:
    """A number for each label, in the order in which they first come."""
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return tuple(numbers[label] for label in labels)


def _seats_by(numbers: Sequence[int]) -> list[list[int]]:
    seats: list[list[int]] = [[] for _ in range(max(numbers) + 1)]
    for seat, number in enumerate(numbers):
        seats[number].append(seat)
    return seats

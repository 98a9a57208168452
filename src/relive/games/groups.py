"""Who plays a game: its agents, the policy of each, and the side that each is on."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from relive.base.errors import UsageError, suggest
from relive.base.masks import IDENTITY, extended
from relive.base.nested import Array, Nested, leaves
from relive.games.turns import GameSpec

EACH = "each"


@dataclass(frozen=True)
class AgentGroups:
    """Agents are known by their index in `agents`. Groups and sides count from 0."""

    agents: tuple[str, ...]
    groups: tuple[int, ...]
    """By agent. A group shares a policy."""
    sides: tuple[int, ...]
    """By agent. A side wins or loses together, and a cooperative game has only one."""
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
    def is_duel(self) -> bool:
        """Whether two rivals share one policy."""
        return (self.groups, self.sides) == ((0, 0), (0, 1))

    @cached_property
    def members(self) -> list[list[int]]:
        """The agent indices of each group."""
        return _members_by(self.groups)

    @cached_property
    def teams(self) -> list[list[int]]:
        """The agent indices of each side."""
        return _members_by(self.sides)

    @property
    def summary(self) -> str:
        """Who plays whom, in a sentence."""
        names = list(map(self.name_of, self.teams))
        sides = " against ".join(names) if self.competitive else f"{names[0]} on one side"
        if len(names) > 4:
            sides = f"{len(names)} sides"
        count = len(self.members)
        return f"A game of {sides}, with {'one policy' if count == 1 else f'{count} policies'}."

    def name_of(self, agents: Sequence[int]) -> str:
        """What a group or a side is called."""
        names = [self.agents[index] for index in agents]
        return "+".join(names) if len(names) <= 3 else f"{names[0]}..{names[-1]}"

    def index_of(self, agent: Any) -> int:
        """The index of an agent that the user names."""
        if str(agent) not in self.agents:
            raise UsageError(f"There is no agent '{agent}'. {suggest(str(agent), self.agents)}")
        return self.agents.index(str(agent))

    def identity(self, agent: int) -> Array | None:
        """The one-hot ID by which a shared policy knows an agent, if it is told."""
        group = self.members[self.groups[agent]]
        told = self.anonymous_share < 1 and len(group) > 1
        return np.equal(group, agent).astype(np.int8) if told else None

    def require_agents(self, spec: GameSpec) -> None:
        """Refuse a game that has other agents."""
        if spec.agents != self.agents:
            raise UsageError(
                f"The run had the agents {', '.join(self.agents)}, but this environment has "
                f"{', '.join(spec.agents)}."
            )


def with_identity(obs: Nested, identity: Array | None) -> Nested:
    """A batch of one agent's observations, as its policy takes them."""
    if identity is None:
        return obs
    return extended(obs, {IDENTITY: np.tile(identity, (len(leaves(obs)[0]), 1))})


def grouped(spec: GameSpec, named: Sequence[str]) -> tuple[int, ...]:
    """Each agent's group. The agents that are not `named` share a policy with others of their kind.

    Each of `named` is one group, as names or patterns between commas, or else `EACH`.
    """
    if [name.strip().lower() for name in named] == [EACH]:
        return tuple(range(len(spec.agents)))
    labels: list[int | str] = list(spec.kinds)
    for group in named:
        indices = sorted({s for part in group.split(",") for s in _matching(part.strip(), spec)})
        if twice := [spec.agents[index] for index in indices if isinstance(labels[index], str)]:
            raise UsageError(f"{twice[0]} is in two of the groups.")
        if len({spec.kinds[index] for index in indices}) > 1:
            raise UsageError(
                f"The agents of the group '{group}' have different spaces, so they cannot share a "
                "policy. Pad their spaces with a wrapper, or part them."
            )
        for index in indices:
            labels[index] = group
    return numbered(labels)


def _matching(pattern: str, spec: GameSpec) -> list[int]:
    if pattern in spec.agents:
        return [spec.agents.index(pattern)]
    indices = [
        index for index, name in enumerate(spec.agents) if fnmatch.fnmatchcase(name, pattern)
    ]
    if not indices:
        raise UsageError(f"No agent matches '{pattern}'. {suggest(pattern, spec.agents)}")
    return indices


def numbered(labels: Sequence[Any]) -> tuple[int, ...]:
    """A number for each label, in the order in which they first come."""
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return tuple(numbers[label] for label in labels)


def _members_by(numbers: Sequence[int]) -> list[list[int]]:
    indices: list[list[int]] = [[] for _ in range(max(numbers) + 1)]
    for index, number in enumerate(numbers):
        indices[number].append(index)
    return indices

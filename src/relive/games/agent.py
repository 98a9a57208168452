"""The trained agent of a game, and what its weights files hold beyond those of any other."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from torch import nn

from relive.agents.agent import Agent
from relive.base.errors import UsageError
from relive.base.nested import Array, Nested
from relive.games.groups import AgentGroups, with_identity
from relive.games.players import is_deterministic
from relive.games.policies import (
    GroupPolicies,
    WithIdentity,
    by_group,
    own_observation,
    spaces_by_group,
)
from relive.learners.learner import Algorithm
from relive.policies.policy import Policy, Spaces
from relive.runs.weights import PolicyFactory, Traits, Weights


@dataclass(kw_only=True)
class GameTraits(Traits):
    """The names of the fields are keys in weights files."""

    lineup: AgentGroups
    group_scales: Sequence[float] = ()
    """The `reward_scale` of each group."""
    game: str | None = None
    """The name of the game that it was trained on, if that was recorded."""


def game_traits(weights: Weights) -> GameTraits:
    """Those of weights that are `of_a_game`."""
    stored = weights.description
    own = {
        "lineup": AgentGroups.from_json(stored["lineup"]),
        "group_scales": stored["group_scales"],
        "game": stored.get("game"),
    }
    return GameTraits(**vars(weights.traits) | own)


@dataclass(frozen=True)
class GamePolicyFactory(PolicyFactory):
    """Builds a policy for each group of agents."""

    traits: GameTraits = field()
    group_scales: Callable[[], list[float]] = list
    """Gives that trait as it is at the time of saving."""

    def build(self) -> Policy:
        if not any(self.traits.lineup.groups):
            return self.algorithm.make_policy(self.spaces).eval()
        groups = spaces_by_group(self.spaces)
        algorithms = [self.algorithm, *(deepcopy(self.algorithm) for _ in groups[1:])]
        pairs = zip(algorithms, groups, strict=True)  # Each has its own copy of a user's encoder.
        return GroupPolicies([algorithm.make_policy(spaces) for algorithm, spaces in pairs]).eval()

    def describe(self, step: int, score: float | None = None) -> dict[str, Any]:
        own = {"lineup": asdict(self.traits.lineup), "group_scales": self.group_scales()}
        return super().describe(step, score) | own | {"game": self.traits.game}


class GameAgent(Agent):
    """Plays any of a game's agents. With several groups, its spaces are tuples of theirs."""

    traits: GameTraits

    def __init__(self, policy: Policy, spaces: Spaces, traits: GameTraits) -> None:
        super().__init__(policy, spaces, traits)
        self._policies, self._members = by_group(policy, spaces), dict[int | None, _Member]()
        self.deterministic = is_deterministic(self._policies[0][0], traits.lineup)

    def for_agent(self, agent: Any) -> Agent:
        """Without a name, any agent of a game whose agents share one policy."""
        groups = self.traits.lineup
        index = None if agent is None else groups.index_of(agent)
        if index not in self._members:
            group, identity = groups.groups[index or 0], groups.identity(index or 0)
            if index is None:
                self._require_anonymous()
                identity = None if identity is None else np.zeros_like(identity)
            traits = replace(self.traits, reward_scale=self.traits.group_scales[group])
            policy, spaces = self._policies[group]
            self._members[index] = _Member(
                policy, spaces, traits, identity, named=index is not None
            )
        return self._members[index]

    def _require_anonymous(self) -> None:
        groups = self.traits.lineup
        if any(groups.groups):
            raise UsageError(f"These agents have different policies. {_name_one(groups)}")
        if groups.identity(0) is not None and not groups.anonymous_share:
            raise UsageError(f"This policy was always told whose turn it is. {_name_one(groups)}")

    def reset(self, which: Any = None) -> None:
        """Forget the episode, for every agent."""
        for member in self._members.values():
            member.reset(which)


class _Member(Agent):
    """One agent of a game. It has that agent's spaces, and tells a shared policy who it is."""

    traits: GameTraits

    def __init__(
        self,
        policy: Policy,
        spaces: Spaces,
        traits: GameTraits,
        identity: Array | None,
        *,
        named: bool,
    ) -> None:
        super().__init__(policy, Spaces(own_observation(spaces.observation), spaces.action), traits)
        self.deterministic = is_deterministic(policy, traits.lineup)
        self._identity, self._named = identity, named or len(traits.lineup.agents) == 1

    def _as_batch(self, observation: Nested, mask: Nested) -> tuple[Nested, int | None]:
        obs, size = super()._as_batch(observation, mask)
        if self.policy.memory_size and not self._named and size in (None, 1):
            raise UsageError(
                "This policy is recurrent, and each agent needs an RNN state of its own. "
                + _name_one(self.traits.lineup)
            )
        return with_identity(obs, self._identity), size

    def _own_policy(self) -> Policy:
        return self.policy if self._identity is None else WithIdentity(self.policy, self._identity)


def _name_one(groups: AgentGroups) -> str:
    return f"Pass agent= (--agent), one of {', '.join(groups.agents)}."


def game_agent(
    weights: Weights, algorithm: Algorithm | None = None, encoder: nn.Module | None = None
) -> GameAgent:
    """The agent of weights that are `of_a_game`. The arguments are those of `Weights.build`."""
    algorithm = weights.with_encoder(algorithm or weights.algorithm(), encoder)
    factory = GamePolicyFactory(algorithm, weights.spaces, game_traits(weights))
    return GameAgent(factory.restored(weights), factory.spaces, factory.traits)

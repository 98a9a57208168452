"""An agent that looks ahead."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, overload
from weakref import WeakKeyDictionary

import numpy as np
import torch
from gymnasium.spaces import Dict
from torch import Tensor

from relive.agents import estimates
from relive.agents.acting import require_no_nan
from relive.agents.agent import Agent
from relive.agents.matching import require_meaning
from relive.base.errors import UsageError
from relive.base.experience import Act, Decision, Waiting
from relive.base.masks import MASK, STATE, as_given, join_mask, mask_of
from relive.base.nested import Nested
from relive.capture import Capture
from relive.collect.global_random import seeded_globals
from relive.collect.observations import ObservationReader
from relive.games.agent import GameAgent
from relive.games.batch import GameBatch
from relive.games.groups import with_identity
from relive.games.mcts import Estimates, gumbel_search
from relive.games.policies import by_group, own_observation
from relive.games.policy_and_q import PolicyAndQ
from relive.games.rules import OVER, Position, Rules
from relive.games.searchable import kind_of, rules_of
from relive.learners.rollout import padded
from relive.policies.actor_critic import ActorCriticPolicy
from relive.policies.policy import Policy, Spaces
from relive.policies.seeding import one_thread

MOST_SIMULATIONS = 1_000_000
_NODES_AT_ONCE = 50_000
"""Each holds a copy of its game, so larger searches take fewer games at a time."""
_Q_TEMPERATURE = 0.1
_GUIDES: WeakKeyDictionary[Agent, dict[Hashable, "_Guide"]] = WeakKeyDictionary()
"""By agent and kind of game, since probing a game and recording a network take a moment."""


class Search:
    """Plays a turn-based game with nothing hidden, by Gumbel MCTS on an agent's network.

    Args:
        agent: One that was trained on the game, from `relive.load` or a run's `agent`.
        simulations: The most for each move. With 0, it plays the network's likeliest move.
        seed: Of the outcomes of chance that it imagines.
        check_game: Whether to refuse another game than the agent's, though its spaces are the same.
    """

    def __init__(
        self, agent: Agent, simulations: int = 200, *, seed: int = 0, check_game: bool = True
    ) -> None:
        if not isinstance(agent, GameAgent):
            raise UsageError("Search needs an agent that was trained on a game: relive.load(run).")
        if not (isinstance(simulations, int | np.integer) and 0 <= simulations <= MOST_SIMULATIONS):
            raise UsageError(
                f"simulations must be a whole number from 0 to {MOST_SIMULATIONS:,}, "
                f"not {simulations!r}."
            )
        for policy, spaces in by_group(agent.policy, agent.spaces):
            if policy.memory_size or STATE in getattr(spaces.observation, "spaces", ()):
                raise UsageError("Search needs an agent without memory or a central critic.")
        self.agent, self.simulations, self._rng = agent, simulations, np.random.default_rng(seed)
        self._game = agent.traits.game if check_game else None

    @overload
    def act(self, game: list[Any]) -> list[int]: ...
    @overload
    def act(self, game: Any) -> int: ...
    def act(self, game: Any) -> int | list[int]:
        """The action of whoever is to move. The game is left as it is.

        Args:
            game: A PettingZoo AEC environment or an OpenSpiel state. A list of them, all of one
                game, is searched together and gives a list of actions.
        """
        if not isinstance(game, list | tuple):
            return self._actions([game])[0]
        size = max(_NODES_AT_ONCE // max(self.simulations, 1), 1)
        batches = (game[at : at + size] for at in range(0, len(game), size))
        return [action for games in batches for action in self._actions(games)]

    def _actions(self, games: Sequence[Any]) -> list[int]:
        guides, kind = _GUIDES.setdefault(self.agent, {}), kind_of(games[0])
        if any(kind_of(game) != kind for game in games[1:]):
            raise UsageError("The games in one list must all be the same game.")
        if kind not in guides:
            guides[kind] = _Guide(self.agent, rules_of(games[0]))
        guide, rules = guides[kind], guides[kind].rules
        if self._game and self._game not in rules.names:
            raise UsageError(
                f"The agent was trained on {self._game}, but this is {rules.names[0]}. To let it "
                "guide a search of this game all the same, pass check_game=False."
            )
        with seeded_globals(0), one_thread():
            rules.chance.seed(int(self._rng.integers(2**63)))
            roots = list(map(rules.position, games))
            if any(root.player == OVER for root in roots):
                raise UsageError("There is no move to search for: the game is over for this agent.")
            found = gumbel_search(roots, rules.step, guide, self.simulations, win=rules.payoffs.win)
        pairs = zip(roots, found, strict=True)
        return [int(rules.spaces[root.player].action.start) + one.action for root, one in pairs]


class SearchPlayer:
    """A `Search` in matches, whose game is the agent's own unless the user has named another."""

    def __init__(self, agent: Any, simulations: int) -> None:
        self._search = partial(Search, agent, simulations, check_game=False)
        self._search()

    def acting(self, games: GameBatch, agent: int, rng: np.random.Generator) -> Act:
        search, live = self._search(seed=int(rng.integers(2**63))), games.live_games()

        def act(waiting: Waiting) -> Decision:
            return Decision(np.array(search.act([live[at] for at in waiting.env_ids.tolist()])))

        return act


class _Guide:
    """An agent's networks, as the function that evaluates the positions of a game."""

    def __init__(self, agent: GameAgent, rules: Rules) -> None:
        groups, self.rules = agent.traits.lineup, rules
        if tuple(rules.agents) != groups.agents:
            raise UsageError(
                f"The run had the agents {', '.join(groups.agents)}, but this game has "
                f"{', '.join(rules.agents)}."
            )
        capture, policies = Capture(), by_group(agent.policy, agent.spaces)
        self._networks = [
            _Network(policy, spaces, capture, scale)
            for (policy, spaces), scale in zip(policies, agent.traits.group_scales, strict=True)
        ]
        for group, spaces in zip(groups.groups, rules.spaces, strict=True):
            self._networks[group].require_fit(Spaces(*spaces))
        self._groups = groups
        self._identities = list(map(groups.identity, range(len(groups.agents))))
        self._is_shared = len(policies) == 1 and self._identities[0] is None
        self._actions = max(int(spaces.action.n) for spaces in rules.spaces)
        # A network values a position for the mover alone. The other sides share what is left.
        allied = np.equal.outer(groups.sides, groups.sides)
        rivals = np.maximum((~allied).sum(1, keepdims=True), 1)
        self._slope = np.where(allied, 1, -allied.sum(1, keepdims=True) / rivals)
        self._offset = np.where(allied, 0, rules.payoffs.total / rivals)

    def __call__(self, positions: Sequence[Position]) -> Estimates:
        players = np.array([position.player for position in positions])
        logits, value = np.zeros((len(positions), self._actions)), np.zeros((len(positions), 1))
        for player in [0] if self._is_shared else np.unique(players).tolist():
            rows = np.flatnonzero((players == player) | self._is_shared)
            network = self._networks[self._groups.groups[player]]
            batch = [positions[row] for row in padded(rows).tolist()]
            own, worth = network(batch, self._identities[player])
            logits[rows, : own.shape[1]], value[rows] = own[: len(rows)], worth[: len(rows)]
        return Estimates(logits, self._offset[players] + self._slope[players] * value)


class _Network:
    """One policy's log-probabilities, and its value in the unit of the rewards."""

    def __init__(self, policy: Policy, spaces: Spaces, capture: Capture, scale: float) -> None:
        self._policy, self._spaces, self._scale = policy, spaces, scale
        self._observation = own_observation(spaces.observation)
        self._reader = ObservationReader(as_given(self._observation))
        self._run = capture.inference(self._outputs, policy)

    def require_fit(self, found: Spaces) -> None:
        expected = as_given(self._observation)
        if mask_of(expected) is not None and not isinstance(found.observation, Dict):
            expected = expected.spaces.get("observation", expected)  # As in PettingZoo's tutorial.
        require_meaning(found, Spaces(expected, self._spaces.action))

    def __call__(self, positions: Sequence[Position], identity: Any) -> Any:
        obs = self._reader.stack([position.obs for position in positions])
        if mask_of(obs) is None:
            obs = join_mask(obs, np.array([position.legal for position in positions]))
        require_no_nan(outputs := self._run(with_identity(obs, identity)))
        return outputs

    def _outputs(self, obs: Nested) -> tuple[Tensor, Tensor]:
        policy, legal = self._policy, obs[MASK] != 0
        memory = legal[:, :0].float()
        if isinstance(policy, PolicyAndQ):
            logits, q = policy.encode(obs).unbind(1)
        elif isinstance(policy, ActorCriticPolicy):
            logits = estimates.probabilities(policy, self._spaces, obs, memory).add(1e-30).log()
            q = estimates.values(policy, obs, memory, 1.0)[:, None]
        else:
            q = estimates.values(policy, obs, memory, 1.0)
            logits = q / _Q_TEMPERATURE
        logits = torch.where(legal, logits, -1e9).log_softmax(1)
        return logits, self._scale * (logits.exp() * q).sum(1, keepdim=True)

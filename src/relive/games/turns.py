"""A game as a Gymnasium environment, each of whose steps is one agent's turn."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces

from relive.base.errors import UsageError
from relive.base.masks import MASK, join_mask, mask_of
from relive.base.nested import Array, Nested
from relive.collect import checks
from relive.collect.environments import Adapter
from relive.collect.infos import numbers_in
from relive.collect.masks import MaskReader, mask_in
from relive.collect.stepper import ObservationOptions
from relive.games.masks import everything_legal, in_layout, is_empty
from relive.games.pettingzoo import (
    Game,
    Turn,
    is_game,
    is_game_id,
    is_parallel,
    make_game,
    names_of,
    turns_of,
)

HEADER, GAME_STATE = "relive.turn", "state()"
MOST_AGENTS = 4_096
_SPARE_INDICES = 16
"""At least, for each kind of agent in a game that does not list its `possible_agents`."""


class Header(NamedTuple):
    """Whose turn it is in each of some games, and how that agent has fared."""

    agent: Array
    """Its index among the game's agents."""
    number: Array
    """How many turns of the game came before."""
    reward: Array
    opening: Array
    """Whether it is the agent's first turn."""
    terminated: Array
    truncated: Array

    @classmethod
    def of(cls, obs: Nested) -> Self:
        """From a batch of a `TurnEnv`'s observations."""
        columns = obs[HEADER].T
        agent, number = columns[:2].astype(np.int64)
        return cls(agent, number, columns[2], *(columns[3:] != 0))

    @property
    def ended(self) -> Array:
        """Whether it is the agent's final turn, in which it does not act."""
        ended: Array = self.terminated | self.truncated
        return ended


class GameSpec(spaces.Box):
    """The space of the `Header`. It also carries a game's agents out of an actor's process.

    Agents of one kind have equal spaces, and `keys` says where each kind's observation is.
    """

    def __init__(
        self,
        name: str,
        agents: Sequence[str],
        kinds: Sequence[int],
        *,
        parallel: bool,
        info_mask: bool,
    ) -> None:
        super().__init__(-np.inf, np.inf, (len(Header._fields),), np.float64)
        self.name, self.agents, self.kinds = name, tuple(agents), tuple(kinds)
        self.parallel, self.info_mask = parallel, info_mask
        members = defaultdict(list)
        for agent, kind in zip(agents, kinds, strict=True):
            members[kind].append(agent)
        self.keys = [
            " or ".join(names[:2] + ["the like"] * (len(names) > 2)) for names in members.values()
        ]

    def of_kind(self, action: Nested, kind: int) -> Nested:
        """One kind's part of a `TurnEnv`'s action, or of its action space."""
        return action[kind] if len(self.keys) > 1 else action


def game_spec(observation: Space[Any]) -> GameSpec | None:
    """None unless it is the observation space of a `TurnEnv`."""
    found = observation.spaces.get(HEADER) if isinstance(observation, spaces.Dict) else None
    return found if isinstance(found, GameSpec) else None


class _Kind:
    """The spaces that some agents share, and how their observations are put together."""

    def __init__(self, observation: Space[Any], action: Space[Any]) -> None:
        self.observation, self.action = observation, action
        self.everything_legal: Nested = None
        """Set if its masks come in `info`."""

    def read_masks_like(self, mask: Nested) -> None:
        reader = MaskReader(mask)
        self.observation = reader.joined_space(self.observation)
        self.everything_legal = reader.everything_legal

    def blank(self) -> Nested:
        """An observation that fits the space, for the turns of other kinds."""
        space = deepcopy(self.observation)
        space.seed(0)
        return space.sample()


class TurnEnv(gym.Env[Any, Any]):
    """An observation is a `Header` with the agent's own observation. The reward is always 0.

    The action of an agent's final turn is ignored, and the step after the last one terminates,
    with the mean of the numbers in the agents' final `info`.
    """

    def __init__(self, game: Game, options: ObservationOptions) -> None:
        self.game, self._options, self._parallel = game, options, is_parallel(game)
        self.adapted_env = game
        self.metadata = dict(getattr(game, "metadata", {}))
        self.render_mode = getattr(game, "render_mode", None)
        first, infos = self._begin(0)
        self._listed = bool(getattr(game, "possible_agents", None))
        names = self._find_agents()
        self._find_masks(first, infos)
        masked = any(kind.everything_legal is not None for kind in self._kinds)
        self._spec = GameSpec(
            names_of(game)[0], names, self._kind_of, parallel=self._parallel, info_mask=masked
        )
        by_key = dict(zip(self._spec.keys, self._kinds, strict=True))
        self._blank = {key: kind.blank() for key, kind in by_key.items()}
        parts = [(HEADER, self._spec), *((key, one.observation) for key, one in by_key.items())]
        if options.state:
            parts.append((GAME_STATE, self._state_space()))
        self.observation_space = spaces.Dict(parts)
        actions = [kind.action for kind in self._kinds]
        self.action_space = spaces.Tuple(actions) if len(actions) > 1 else actions[0]

    def _find_agents(self) -> list[str]:
        agents = list(self.game.possible_agents if self._listed else self.game.agents)
        if len(agents) > MOST_AGENTS:
            raise UsageError(f"A game may have up to {MOST_AGENTS:,} agents, not {len(agents):,}.")
        self._declared: list[tuple[Space[Any], Space[Any]]] = []
        self._kind_of = []
        for own in map(self._spaces_of, agents):
            if own not in self._declared:
                self._declared.append(own)
            self._kind_of.append(self._declared.index(own))
        self._kinds = [_Kind(*own) for own in self._declared]
        self._indices = {agent: index for index, agent in enumerate(agents)}
        names = list(map(str, agents))
        for kind in () if self._listed else range(len(self._kinds)):
            spare = max(_SPARE_INDICES, 3 * self._kind_of.count(kind))
            names += [f"{names[self._kind_of.index(kind)]}+{i + 1}" for i in range(spare)]
            self._kind_of += [kind] * spare
        return names

    def _spaces_of(self, agent: Any) -> tuple[Space[Any], Space[Any]]:
        try:
            return self.game.observation_space(agent), self.game.action_space(agent)
        except (AttributeError, TypeError) as error:
            raise UsageError(
                "A PettingZoo environment needs the methods observation_space(agent) and "
                f"action_space(agent): {error}"
            ) from error

    def _find_masks(self, first: Turn, infos: Mapping[Any, Any]) -> None:
        """A kind that has not been on turn may have no mask yet, so another kind's implies one."""
        wanted = self._options.info_mask
        offered = {
            self._kind_of[self._indices[agent]]: mask
            for agent, info in {**infos, first.agent: first.info}.items()
            if agent in self._indices and (mask := mask_in(info)) is not None
        }
        on_turn = self.game.agents if self._parallel else [first.agent]
        shown = {self._kind_of[self._indices[agent]] for agent in on_turn if agent in self._indices}
        agents = self._options.unmasked_agents
        unmasked = {kind for agent, kind in enumerate(self._kind_of) if agent in agents}
        undeclared = isinstance(first.obs, Mapping) and first.obs.keys() == {"observation", MASK}
        for index, kind in enumerate(self._kinds):
            discrete, usual = (
                isinstance(kind.action, spaces.Discrete),
                everything_legal(kind.action),
            )
            if undeclared and discrete and not isinstance(kind.observation, spaces.Dict):
                mask_space = spaces.Box(0, 1, usual.shape, np.int8)  # As in PettingZoo's tutorial.
                kind.observation = spaces.Dict({"observation": kind.observation, MASK: mask_space})
            implied = (discrete or index not in shown) if offered else wanted
            mask = offered.get(index, usual if implied else None)
            unread = wanted is False or index in unmasked or mask_of(kind.observation) is not None
            if mask is not None and not unread:
                kind.read_masks_like(mask)

    def _state_space(self) -> Space[Any]:
        try:
            state = self.game.state()
        except NotImplementedError:
            raise UsageError(
                "central_critic needs the environment's state(), and this one has none."
            ) from None
        space: Space[Any] | None = getattr(self.game, "state_space", None)
        return spaces.Box(-np.inf, np.inf, np.shape(state)) if space is None else space

    def _begin(self, seed: int | None) -> tuple[Turn, Mapping[Any, Any]]:
        self._turns, infos = turns_of(self.game, seed)
        if (first := next(self._turns, None)) is None:
            raise checks.BadValueError("The environment has no agents after reset().")
        return first, infos

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._playing: dict[Any, tuple[int, Nested]] = {}
        """The index and the latest observation of each agent that has had a turn and not ended."""
        self._cut_off: set[Any] = set()
        """The agents whose trajectories were closed, though the game may not have ended them."""
        self._number, self._final_infos = 0, list[dict[str, float]]()
        return self._show(self._begin(seed)[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        own = self._spec.of_kind(action, self._kind)
        try:
            turn = self._turns.send(int(own) if isinstance(own, np.integer) else own)
        except StopIteration:
            return self._shown, 0.0, True, False, _means(self._final_infos)
        self._number += 1
        return self._show(turn), 0.0, False, False, {}

    def _show(self, turn: Turn) -> dict[str, Any]:
        known = self._playing.get(turn.agent)
        index, latest = known or (self._free_index(turn.agent), None)
        self._kind = self._kind_of[index]
        key, flags = self._spec.keys[self._kind], (bool(turn.terminated), bool(turn.truncated))
        if ended := True in flags:
            self._playing.pop(turn.agent, None)
            if turn.info:
                self._final_infos.append(numbers_in(turn.info))
        if turn.obs is None and ended:
            obs = self._blank[key] if latest is None else latest
        else:
            obs = self._with_mask(turn)
        if not ended:
            self._playing[turn.agent] = index, obs
        if not (type(reward := turn.reward) in (int, float) and math.isfinite(reward)):
            reward = checks.rewards((reward,), 1)[0]
        if known is None and reward and turn.agent in self._cut_off:
            raise checks.BadValueError(
                f"{turn.agent} had ended, and came back with a reward that belongs to no action. "
                "List it in possible_agents, and do not terminate or truncate it while it is away."
            )
        if turn.truncated or (turn.terminated and not self._listed):
            self._cut_off.add(turn.agent)
        header = index, self._number, reward, known is None, *flags
        self._shown = {**self._blank, HEADER: np.array(header, float), key: obs}
        if self._options.state:
            self._shown[GAME_STATE] = self.game.state()
        return self._shown

    def _with_mask(self, turn: Turn) -> Nested:
        kind, mask = self._kinds[self._kind], mask_in(turn.info)
        if (unmasked := kind.everything_legal) is not None:
            mask = unmasked if turn.terminated else in_layout(mask, unmasked)
            return join_mask(turn.obs, unmasked if turn.truncated and is_empty(mask) else mask)
        options = self._options
        ignored = options.info_mask is False or (options.unmasked_agents and not options.check_env)
        if mask is None or ignored or mask_of(turn.obs) is not None:
            return turn.obs
        advice = "train with info_mask=True (--info-mask)"
        if self._spec.info_mask or self._options.info_mask:
            advice = "give it one in the info from reset() too"
        raise checks.BadValueError(
            f"{turn.agent} has an {MASK} in its info, but had none after reset(). To have it "
            f"obeyed, {advice}."
        )

    def _free_index(self, agent: Any) -> int:
        if agent in self._indices:
            return self._indices[agent]
        if not self._listed and (own := self._spaces_of(agent)) in self._declared:
            kind, taken = self._declared.index(own), {index for index, _ in self._playing.values()}
            for index in range(len(self._indices), len(self._kind_of)):
                if self._kind_of[index] == kind and index not in taken:
                    return index
        raise checks.BadValueError(
            f"There is no room for the agent {agent}. List every agent that may appear in the "
            "environment's possible_agents."
        )

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()


ADAPTER = Adapter(is_game_id, make_game, is_game, TurnEnv)


def _means(infos: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    names = {name: None for info in infos for name in info}
    return {name: statistics.fmean(one[name] for one in infos if name in one) for name in names}

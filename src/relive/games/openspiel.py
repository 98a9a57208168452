"""OpenSpiel's games, behind PettingZoo's two interfaces."""

import functools
import math
import random
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from relive.base.errors import UsageError, import_extra, suggest
from relive.base.masks import MASK
from relive.base.nested import Array
from relive.games.copying import Chance
from relive.games.pettingzoo import PERFECT_INFORMATION, PLAYER
from relive.games.rules import (
    OVER,
    AgentSpaces,
    HiddenInformationError,
    Payoffs,
    Position,
    UnsearchableError,
)

pyspiel: Any = import_extra("pyspiel", "openspiel")
observation: Any = import_extra("open_spiel.python.observation", "openspiel")
zoo: Any = import_extra("pettingzoo", "openspiel")

SpielGame: TypeAlias = Any
SpielState: TypeAlias = Any
_Type = pyspiel.GameType
_CELL_WIDTH, _CELL_HEIGHT, _MOST_COLUMNS, _MOST_LINES = 12, 24, 100, 40


def load_game(name: str, parameters: Mapping[str, Any]) -> SpielGame:
    """The game of a name such as `hex(board_size=7)`. `parameters` win over those in the name."""
    try:
        given = pyspiel.game_parameters_from_string(name)
        short_name = given.pop("name", "")
        kinds = {kind.short_name: kind for kind in pyspiel.registered_games()}
        if short_name not in kinds:
            raise UsageError(f"OpenSpiel has no game '{short_name}'. {suggest(short_name, kinds)}")
        usual = kinds[short_name].parameter_specification
        given |= parameters
        for key, value in given.items():
            if key not in usual:
                advice = suggest(key, usual) if usual else "It has none."
                raise UsageError(f"{short_name} has no parameter '{key}'. {advice}")
            if type(value) is int and type(usual[key]) is float:
                given[key] = float(value)
        return pyspiel.load_game(short_name, given)
    except (pyspiel.SpielError, IndexError, TypeError) as error:
        raise UsageError(f"OpenSpiel cannot load '{name}': {error}") from error


def has_perfect_information(game: SpielGame) -> bool:
    """Whether the players take turns, and OpenSpiel declares that nothing is hidden."""
    kind = game.get_type()
    in_turns = kind.dynamics == _Type.Dynamics.SEQUENTIAL
    return bool(in_turns and kind.information == _Type.Information.PERFECT_INFORMATION)


class Observer:
    """A player's view of a state: its tensor, the player's index and the legal actions.

    Where something is hidden, the tensor is the information state if the game has one. It recalls
    all that the player has seen, as an equilibrium may have to.
    """

    def __init__(self, game: SpielGame) -> None:
        self._game, kind, self._actions = game, game.get_type(), game.num_distinct_actions()
        recalls = kind.provides_information_state_tensor and not (
            kind.provides_observation_tensor and has_perfect_information(game)
        )
        if not (recalls or kind.provides_observation_tensor):
            raise UsageError(f"OpenSpiel's {kind.short_name} has no tensor for a network to read.")
        shape = game.information_state_tensor_shape if recalls else game.observation_tensor_shape
        recall = observation.INFO_STATE_OBS_TYPE if recalls else None
        self._observation = observation.make_observation(game, recall)
        self._tensor = self._observation.tensor.reshape(shape())
        self.space = spaces.Dict(
            {
                "observation": spaces.Box(-np.inf, np.inf, self._tensor.shape),
                MASK: spaces.Box(0, 1, (self._actions,), np.int8),
                PLAYER: spaces.Discrete(game.num_players()),
            }
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Observer, (self._game,)

    def __call__(self, state: SpielState, player: int) -> dict[str, Any]:
        self._observation.set_from(state, player)
        mask = np.zeros(self._actions, np.int8)
        mask[state.legal_actions(player)] = 1
        return {"observation": self._tensor.copy(), MASK: mask, PLAYER: player}


def resolve_chance(state: SpielState, rng: np.random.Generator | random.Random) -> None:
    """Draw the outcomes of chance until a player is to move."""
    while state.is_chance_node():
        left = rng.random()
        for outcome, probability in state.chance_outcomes():  # noqa: B007
            if (left := left - probability) < 0:
                break
        state.apply_action(outcome)


class SpielRules:
    """The rules of a state's game, or of a `SpielEnv`'s, for a search."""

    def __init__(self, given: Any) -> None:
        game = getattr(given, "spiel_state", given).get_game()
        kind = game.get_type()
        if kind.dynamics != _Type.Dynamics.SEQUENTIAL:
            raise UnsearchableError("its players move at once")
        if not has_perfect_information(game):
            raise HiddenInformationError("it hides information, and a search would see that")
        if kind.chance_mode == _Type.ChanceMode.SAMPLED_STOCHASTIC:
            raise UnsearchableError("a copy of it would foresee the outcomes of chance")
        self.chance, self._observer = Chance(), Observer(game)
        self.agents: Sequence[str] = agents_of(game)
        self.names: Sequence[str] = [name_of(game)]
        own = AgentSpaces(self._observer.space, spaces.Discrete(game.num_distinct_actions()))
        self.spaces: Sequence[AgentSpaces] = [own] * len(self.agents)
        pays_at_end = kind.reward_model == _Type.RewardModel.TERMINAL
        self.payoffs = Payoffs(
            rivals=game.num_players() > 1 and game.utility_sum() is not None,
            zero_sum=kind.utility == _Type.Utility.ZERO_SUM,
            total=game.utility_sum() or 0.0,
            win=game.max_utility() if pays_at_end else math.inf,
        )

    def position(self, game: Any) -> Position:
        state = getattr(game, "spiel_state", game)
        if state.is_chance_node():
            raise UsageError("Chance is to move. Apply one of chance_outcomes() first.")
        return self._read(state, state, by_chance=False)

    def step(self, position: Position, action: int) -> Position:
        state = position.state.child(action)
        if by_chance := state.is_chance_node():
            resolve_chance(state, self.chance.rng)
        return self._read(state, position.state, by_chance=by_chance)

    def _read(self, state: SpielState, before: SpielState, *, by_chance: bool) -> Position:
        rewards = list(map(float.__sub__, state.returns(), before.returns()))
        if (player := state.current_player()) < 0:
            return Position(state, OVER, None, np.zeros(0, bool), rewards, by_chance)
        obs = self._observer(state, player)
        return Position(state, player, obs, obs[MASK].view(bool), rewards, by_chance)


def name_of(game: SpielGame) -> str:
    """With all parameters but a seed, so that it does not matter which were left to default."""
    parameters = sorted(game.get_parameters().items())
    listed = ",".join(f"{key}={value}" for key, value in parameters if key != "rng_seed")
    return f"{game.get_type().short_name}({listed})"


def agents_of(game: SpielGame) -> list[str]:
    """The names that its players have as agents."""
    return [f"player_{index}" for index in range(game.num_players())]


class SpielEnv:
    """What the two interfaces share. `spiel_state` is OpenSpiel's own state."""

    def __init__(self, game: SpielGame, observer: Observer, render_mode: str | None) -> None:
        self.game, self._observer, self.render_mode = game, observer, render_mode
        self.metadata = {
            "name": str(game),
            "render_modes": ["rgb_array"],
            "render_fps": 2,
            PERFECT_INFORMATION: has_perfect_information(game),
        }
        self.possible_agents, self.spiel_name = agents_of(game), name_of(game)
        self._indices = {agent: index for index, agent in enumerate(self.possible_agents)}
        kind = game.get_type().chance_mode
        self._has_chance_nodes = kind != _Type.ChanceMode.DETERMINISTIC
        self._takes_seed = "rng_seed" in game.get_parameters()
        self._actions = spaces.Discrete(game.num_distinct_actions())
        self._frame: tuple[int, int] | None = None

    def observation_space(self, agent: str) -> spaces.Dict:
        return self._observer.space

    def action_space(self, agent: str) -> spaces.Discrete[Any]:
        return self._actions

    def observe(self, agent: str) -> dict[str, Any]:
        return self._observer(self.spiel_state, self._indices[agent])

    def _begin(self, seed: int | None) -> None:
        if self._has_chance_nodes:
            self._rng = random.Random(
                seed if seed is None else int(seed)
            )  # NumPy's is slow to seed.
        if self._takes_seed and seed is not None:  # It draws for itself.
            seeded = self.game.get_parameters() | {"rng_seed": seed % 2**31}
            self.game = pyspiel.load_game(self.game.get_type().short_name, seeded)
        self.spiel_state = self.game.new_initial_state()
        self.agents = list(self.possible_agents)
        self._returns = [0.0] * len(self.agents)
        self._resolve_chance()

    def _resolve_chance(self) -> None:
        if self._has_chance_nodes:
            resolve_chance(self.spiel_state, self._rng)

    def _rewards(self) -> dict[str, float]:
        """Since the last call. `rewards()` would miss those that come before a chance node."""
        before, self._returns = self._returns, self.spiel_state.returns()
        return {agent: self._returns[at] - before[at] for agent, at in self._indices.items()}

    def render(self) -> Array:
        """The state's text, in a frame that the first one fixes, with room to grow."""
        lines = str(self.spiel_state).expandtabs().rstrip().split("\n")
        if self._frame is None:
            columns, rows = max(2 * max(map(len, lines)), 32), len(lines) + 4
            self._frame = min(columns, _MOST_COLUMNS), min(rows, _MOST_LINES)
        return _picture_of(lines, *self._frame)

    def close(self) -> None:
        """It holds nothing."""


class SpielInTurns(SpielEnv, zoo.AECEnv):  # type: ignore[misc]
    """A sequential game."""

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self._begin(seed)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, Any] = {agent: {} for agent in self.agents}
        self._pass_turn()

    def step(self, action: int | None) -> None:
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[self.agent_selection] = 0.0
        self.spiel_state.apply_action(action)
        self._resolve_chance()
        self._pass_turn()

    def _pass_turn(self) -> None:
        self.rewards = self._rewards()
        self._accumulate_rewards()
        player = self.spiel_state.current_player()
        self.terminations: dict[str, bool] = dict.fromkeys(self.agents, player < 0)
        self.agent_selection: str = self.agents[max(player, 0)]


class SpielAtOnce(SpielEnv, zoo.ParallelEnv):  # type: ignore[misc]
    """A simultaneous game. A player who has no move in some round is given action 0 alone."""

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        self._begin(seed)
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, int]) -> tuple[Any, ...]:
        state, agents = self.spiel_state, self.agents
        if state.is_simultaneous_node():
            state.apply_actions(
                [
                    actions[agent] if state.legal_actions(index) else pyspiel.INVALID_ACTION
                    for agent, index in self._indices.items()
                ]
            )
        else:
            state.apply_action(actions[agents[state.current_player()]])
        self._resolve_chance()
        obs, ended = self._observations(), state.is_terminal()
        self.agents = [] if ended else agents
        flags = dict.fromkeys(agents, ended), dict.fromkeys(agents, False)
        return obs, self._rewards(), *flags, {agent: {} for agent in agents}

    def _observations(self) -> dict[str, Any]:
        obs = {agent: self.observe(agent) for agent in self.agents}
        for own in obs.values():
            own[MASK][0] |= not own[MASK].any()
        return obs


def make_spiel(name: str, /, render_mode: str | None = None, **parameters: Any) -> SpielEnv:
    """The environment of `openspiel/NAME`."""
    game = load_game(name, parameters)
    kind = game.get_type()
    if kind.dynamics == _Type.Dynamics.MEAN_FIELD:
        raise UsageError(f"{kind.short_name} is a mean-field game, which relive cannot train on.")
    interface = SpielInTurns if kind.dynamics == _Type.Dynamics.SEQUENTIAL else SpielAtOnce
    try:
        return interface(game, Observer(game), render_mode)
    except pyspiel.SpielError as error:
        raise UsageError(f"OpenSpiel gives no observations of '{name}': {error}") from error


def _picture_of(lines: list[str], columns: int, rows: int) -> Array:
    from PIL import Image, ImageDraw

    wrapped = [
        line[at : at + columns] for line in lines for at in range(0, len(line) or 1, columns)
    ]
    image = Image.new("RGB", ((columns + 2) * _CELL_WIDTH, (rows + 1) * _CELL_HEIGHT), "white")
    for row, line in enumerate(wrapped):
        place = _CELL_WIDTH, (row + 0.5) * _CELL_HEIGHT
        ImageDraw.Draw(image).text(place, line, "black", _font())
    return np.asarray(image)


@functools.cache
def _font() -> Any:
    from PIL import ImageFont

    path = files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSansMono.ttf"
    return ImageFont.truetype(str(path), 20)

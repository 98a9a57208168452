"""PettingZoo's two interfaces, each read as a sequence of turns."""

import importlib
import sys
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple, TypeAlias

from relive.base.errors import UsageError, import_extra
from relive.collect import checks

Game: TypeAlias = Any
"""A PettingZoo environment of either kind."""
_NAMESPACES = "atari", "butterfly", "classic", "mpe", "sisl"


class Turn(NamedTuple):
    """What one agent is shown. In its final turn it has ended, and takes no action."""

    agent: Any
    obs: Any
    """In a final turn, None if the game gives none."""
    reward: Any
    """All that it has earned since its previous turn."""
    terminated: Any
    truncated: Any
    info: Any


Turns: TypeAlias = Generator[Turn, Any, None]
"""Is sent each turn's action. Every agent that has had a turn gets a final one."""


def is_game(env: Any) -> bool:
    """Whether it is a PettingZoo environment."""
    zoo = sys.modules.get("pettingzoo")
    return zoo is not None and isinstance(env, zoo.AECEnv | zoo.ParallelEnv)


def is_game_id(env_id: str) -> bool:
    """Whether PettingZoo's registry is the place to look for it."""
    zoo = sys.modules.get("pettingzoo")
    registered = {*getattr(zoo, "aec_registry", ()), *getattr(zoo, "parallel_registry", ())}
    return env_id in registered or env_id.partition("/")[0] in _NAMESPACES


def make_game(env_id: str, **args: Any) -> Game:
    """The game of an id, turn-based if it is offered so."""
    zoo = import_extra("pettingzoo", "games")
    if env_id.startswith("mpe/"):
        import_extra("mpe2", "games")
    only_parallel = env_id in zoo.parallel_registry and env_id not in zoo.aec_registry
    errors = importlib.import_module("pettingzoo.env_registry.exceptions")
    try:
        return zoo.make("parallel" if only_parallel else "aec", env_id, **args)
    except errors.PettingZooRegistryError as error:
        raise UsageError(f"Cannot make '{env_id}': {error}") from error


def is_parallel(game: Game) -> bool:
    """Whether its agents all move at once."""
    return isinstance(game, sys.modules["pettingzoo"].ParallelEnv)


def turns_of(game: Game, seed: int | None) -> Turns:
    """Reset the game, and play one episode."""
    try:
        opening = game.reset(seed=seed)
    except TypeError as error:
        if "keyword argument 'seed'" not in str(error):
            raise
        raise UsageError(
            "The environment's reset() must take seed and options, as PettingZoo defines it."
        ) from error
    return _simultaneous(game, opening) if is_parallel(game) else _in_turn(game)


def _in_turn(game: Game) -> Turns:
    present = list(game.agents)
    while present:
        turn = Turn(game.agent_selection, *game.last())
        action = yield turn
        ended = turn.terminated or turn.truncated
        game.step(None if ended else action)
        before, present = present, list(game.agents)
        if ended and turn.agent in present:
            raise checks.BadValueError(
                f"{turn.agent} has ended, but step(None) did not remove it from the environment's "
                "agents. For an agent that has ended, step() must call _was_dead_step(action)."
            )
        if present != before:
            for agent in before:
                if agent not in present and not (ended and agent == turn.agent):
                    yield _removed(game, agent)


def _removed(game: Game, agent: Any) -> Turn:
    """The final turn of an agent that a game dropped without giving it one."""
    truncated = game.truncations.get(agent) and not game.terminations.get(agent)
    obs, reward = game.observe(agent) if truncated else None, game._cumulative_rewards.get(agent, 0)
    return Turn(agent, obs, reward, not truncated, bool(truncated), game.infos.get(agent))


def _simultaneous(game: Game, opening: Any) -> Turns:
    obs, infos = checks.reset_result(opening)
    live, rewards, actions = list(game.agents), dict[Any, Any](), {}
    while live:
        for agent in live:
            if agent not in obs:
                raise checks.BadValueError(f"{agent} is among the agents, but has no observation.")
            turn = Turn(agent, obs[agent], rewards.get(agent, 0), False, False, infos.get(agent))
            actions[agent] = yield turn
        obs, rewards, terminated, truncated, infos = _five_dicts(game.step(actions))
        staying = {a: None for a in game.agents if not (terminated.get(a) or truncated.get(a))}
        for agent in live:
            if agent not in staying:
                cut = bool(truncated.get(agent))
                flags = bool(terminated.get(agent)) or not cut, cut
                yield Turn(agent, obs.get(agent), rewards.get(agent, 0), *flags, infos.get(agent))
        live, actions = list(staying), {}


def _five_dicts(result: Any) -> tuple[Any, ...]:
    if not isinstance(result, tuple) or [isinstance(one, Mapping) for one in result] != [True] * 5:
        raise checks.BadValueError(
            "A parallel environment's step() must return five dicts by agent: observations, "
            "rewards, terminations, truncations and infos."
        )
    return result

"""PettingZoo's two interfaces, each read as a sequence of turns."""

import contextlib
import importlib
import sys
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple, TypeAlias

from relive.base.errors import UsageError, import_extra
from relive.collect import checks

Game: TypeAlias = Any
"""A PettingZoo environment of either kind."""
PERFECT_INFORMATION = "perfect_information"
"""The key of `metadata` by which a game may declare whether it hides nothing."""
PLAYER = "player"
"""The key of an observation that has the index of the player who sees it."""
_OPENSPIEL = "openspiel"
_NAMESPACES = "atari", "butterfly", "classic", "mpe", "sisl", _OPENSPIEL
_MOST_UNLISTED_AWAY = 8
"""A game without `possible_agents` has few spare indices, so only so many wait for a return."""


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
"""Is sent each turn's action. Every agent that has had a turn gets a final one.

An agent that leaves `agents` without having ended is away. It may come back, and otherwise its
final turn comes when the episode ends.
"""


def is_game(env: Any) -> bool:
    """Whether it is a PettingZoo environment."""
    zoo = sys.modules.get("pettingzoo")
    return zoo is not None and isinstance(env, zoo.AECEnv | zoo.ParallelEnv)


def is_game_id(env_id: str) -> bool:
    """Whether PettingZoo's registry or OpenSpiel's is the place to look for it."""
    zoo = sys.modules.get("pettingzoo")
    return env_id.partition("/")[0] in _NAMESPACES or bool(zoo and _registered_as(zoo, env_id))


def _registered_as(zoo: Any, env_id: str) -> str | None:
    """The interface under which `pettingzoo.make` finds it, however the id is spelled."""
    errors = importlib.import_module("pettingzoo.env_registry.exceptions")
    for interface in "aec", "parallel":
        with contextlib.suppress(errors.PettingZooRegistryError):
            zoo.spec(interface, env_id)
            return interface
    return None


def make_game(env_id: str, **args: Any) -> Game:
    """The game of an id, turn-based if it is offered so."""
    namespace, _, name = env_id.partition("/")
    if namespace == _OPENSPIEL:
        from relive.games.openspiel import make_spiel

        return make_spiel(name, **args)
    zoo = import_extra("pettingzoo", "games")
    if namespace == "mpe":
        import_extra("mpe2", "games")
    errors = importlib.import_module("pettingzoo.env_registry.exceptions")
    try:
        return zoo.make(_registered_as(zoo, env_id) or "aec", env_id, **args)
    except errors.PettingZooRegistryError as error:
        raise UsageError(f"Cannot make '{env_id}': {error}") from error


def may_be_spiel(env: object) -> bool:
    """Whether an id or a function could give a game of OpenSpiel. Nothing is imported to tell."""
    return str(env).startswith(f"{_OPENSPIEL}/") or "relive.games.openspiel" in sys.modules


def is_parallel(game: Game) -> bool:
    """Whether its agents all move at once."""
    return isinstance(game, sys.modules["pettingzoo"].ParallelEnv)


def names_of(game: Game) -> list[str]:
    """What tells it from other games with the same spaces, and then the same for its bases."""
    own = getattr(game, "unwrapped", game)
    if name := getattr(own, "spiel_name", None):
        return [name]
    name = getattr(own, "metadata", {}).get("name", "a game")
    return [f"{name} of the class {kind.__name__}" for kind in type(own).__mro__]


def turns_of(game: Game, seed: int | None) -> tuple[Turns, Mapping[Any, Any]]:
    """Reset the game. Returns the turns of one episode, and each agent's first `info`."""
    try:
        opening = game.reset(seed=seed)
    except TypeError as error:
        if "keyword argument 'seed'" not in str(error):
            raise
        raise UsageError(
            "The environment's reset() must take seed and options, as PettingZoo defines it."
        ) from error
    if not is_parallel(game):
        return _in_turn(game), getattr(game, "infos", {})
    obs, infos = checks.reset_result(opening)
    return _simultaneous(game, obs, infos), infos


def _in_turn(game: Game) -> Turns:
    present, away = list(game.agents), list[Any]()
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
        if present != before or away:
            staying = {*present, *([turn.agent] if ended else [])}
            absent = [agent for agent in (*away, *before) if agent not in staying]
            away = _may_return(game, absent, game.terminations, game.truncations) if present else []
            for agent in absent:
                if agent not in away:
                    yield _removed(game, agent)


def _may_return(
    game: Game, absent: list[Any], terminated: Mapping[Any, Any], truncated: Mapping[Any, Any]
) -> list[Any]:
    away = [agent for agent in absent if not (terminated.get(agent) or truncated.get(agent))]
    return away if getattr(game, "possible_agents", None) else away[-_MOST_UNLISTED_AWAY:]


def _removed(game: Game, agent: Any) -> Turn:
    """The final turn of an agent that a game dropped without giving it one."""
    truncated = game.truncations.get(agent) and not game.terminations.get(agent)
    obs, reward = game.observe(agent) if truncated else None, game._cumulative_rewards.get(agent, 0)
    return Turn(agent, obs, reward, not truncated, bool(truncated), game.infos.get(agent))


def _simultaneous(game: Game, obs: Mapping[Any, Any], infos: Mapping[Any, Any]) -> Turns:
    live, away, owed = list(game.agents), list[Any](), dict[Any, Any]()
    while live:
        actions = {}
        for agent in live:
            if agent not in obs:
                raise checks.BadValueError(f"{agent} is among the agents, but has no observation.")
            turn = Turn(agent, obs[agent], owed.get(agent, 0), False, False, infos.get(agent))
            actions[agent] = yield turn
        obs, rewards, terminated, truncated, infos = _five_dicts(game.step(actions))
        owed = {**rewards, **{a: owed.get(a, 0) + rewards.get(a, 0) for a in away}}
        staying = {a: None for a in game.agents if not (terminated.get(a) or truncated.get(a))}
        absent = [agent for agent in (*away, *live) if agent not in staying]
        live, away = (
            list(staying),
            _may_return(game, absent, terminated, truncated) if staying else [],
        )
        for agent in absent:
            if agent not in away:
                cut = bool(truncated.get(agent))
                flags = bool(terminated.get(agent)) or not cut, cut
                yield Turn(agent, obs.get(agent), owed.get(agent, 0), *flags, infos.get(agent))


def _five_dicts(result: Any) -> tuple[Any, ...]:
    if not isinstance(result, tuple) or [isinstance(one, Mapping) for one in result] != [True] * 5:
        raise checks.BadValueError(
            "A parallel environment's step() must return five dicts by agent: observations, "
            "rewards, terminations, truncations and infos."
        )
    return result

"""The public functions. Each tells a game from an environment, and hands over."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import nn

from relive.agents.agent import Agent, player_of
from relive.agents.evaluation import environment_for, evaluated, observations_seen, require_counts
from relive.agents.playing import LONGEST_EPISODE, PlayedEpisode, Player
from relive.agents.rules import Rule, is_rule, rule_player
from relive.base.errors import UsageError
from relive.base.files import PathLike, require_replaceable
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.wrappers import Wrapper
from relive.learners.learner import Algorithm
from relive.runs.weights import Weights

if TYPE_CHECKING:
    from relive.agents.recording import Recording
    from relive.games.groups import AgentGroups
    from relive.games.opponents import Opponent
    from relive.interop.onnx import Signature

_EPISODES, _COMPETITIVE_GAMES = 10, 200


def load(
    run: PathLike,
    *,
    encoder: nn.Module | None = None,
    best: bool = True,
    algorithm: type[Algorithm] | Algorithm | None = None,
) -> Agent:
    """The agent of a run folder or a weights file, on the CPU.

    Args:
        run: The folder that `train` wrote, or one of its `.safetensors` files.
        encoder: A module like the one that the run was given, if any.
        best: The weights that evaluated best, or else the latest.
        algorithm: The run's algorithm, if its class is not installed.
    """
    return agent_of(_weights(run, best, algorithm), encoder=encoder)


def _weights(run: PathLike, best: bool, algorithm: Any) -> Weights:
    return Weights.read(run, best=best)


def agent_of(
    weights: Weights, algorithm: Algorithm | None = None, encoder: nn.Module | None = None
) -> Agent:
    """The agent that has these weights. The arguments are those of `Weights.build`."""
    if weights.of_a_game:
        from relive.games.agent import game_agent

        return game_agent(weights, algorithm, encoder)
    return Agent(weights.build(algorithm, encoder), weights.spaces, weights.traits)


def evaluate(
    run: PathLike | Agent | Rule,
    env: EnvLike | None = None,
    *,
    episodes: int = _EPISODES,
    seed: int = 0,
    encoder: nn.Module | None = None,
    best: bool = True,
    wrappers: Sequence[Wrapper] | None = None,
    max_steps: int = LONGEST_EPISODE,
    opponent: Opponent | None = None,
    env_args: Mapping[str, Any] | None = None,
    algorithm: type[Algorithm] | Algorithm | None = None,
) -> list[float]:
    """The returns of an agent or a rule. In a game, each is the mean over the agent's side.

    Args:
        run: A run folder, a weights file, an agent, or a rule: a function from an observation to
            an action, or a class or object with `act` and `reset`.
        env: Where to play; by default in the run's own environment.
        episodes: How many to play.
        seed: Episode `i` begins with `reset(seed=seed + i)`.
        encoder: A module like the one that the run was given, if any.
        best: The weights that evaluated best, or else the latest.
        wrappers: The run's wrappers again, if it had any.
        max_steps: An episode that has not ended by then is scored there, with a warning.
        opponent: In a competitive game, where the agent takes the sides in turn: a run, an agent,
            or a rule. By default it plays at random.
        env_args: Keyword arguments for the environment, which win over the run's.
        algorithm: The run's algorithm, if its class is not installed.
    """
    found = scored(
        run,
        env,
        episodes=episodes,
        seed=seed,
        wrappers=wrappers,
        max_steps=max_steps,
        opponent=opponent,
        env_args=env_args,
        encoder=encoder,
        best=best,
        algorithm=algorithm,
    )
    return [episode.total_reward for episode in found.episodes]


class Scores(NamedTuple):
    """All that an evaluation finds."""

    episodes: list[PlayedEpisode]
    outcomes: dict[str, Counter[str]]
    """In a competitive game, the wins, draws and losses of each side that the agent took."""


def scored(
    run: PathLike | Agent | Rule,
    env: EnvLike | None,
    *,
    episodes: int | None,
    seed: int,
    wrappers: Sequence[Wrapper] | None,
    max_steps: int,
    opponent: Opponent | None,
    env_args: Mapping[str, Any] | None,
    **loading: Any,
) -> Scores:
    """`evaluate`, with each episode's details. `loading` is for `load`."""
    given: Any = run
    agent, folder = (given, None) if is_rule(given) else (load(given, **loading), given)
    if isinstance(agent, Agent):
        env_factory = environment_for(agent, folder, env, wrappers, env_args)
        player, env_factory = _player(agent, env_factory, opponent)
    elif opponent is not None:
        raise UsageError("In a game, score a rule as the opponent of an agent.")
    else:
        env_factory = replace(environment_for(None, None, env, wrappers, env_args), adapter=None)
        player, env_factory = rule_player(agent, env_factory)
    groups = _groups(agent)
    if groups and groups.competitive:
        from relive.games.matches import outcomes

        count = _COMPETITIVE_GAMES if episodes is None else episodes
        games = evaluated(player, env_factory, count, seed, max_steps)
        return Scores(games, outcomes(groups, games))
    count = _EPISODES if episodes is None else episodes
    return Scores(evaluated(player, env_factory, count, seed, max_steps), {})


def _groups(agent: Any) -> AgentGroups | None:
    return getattr(agent.traits, "lineup", None) if isinstance(agent, Agent) else None


def _player(
    agent: Any, env_factory: EnvFactory, opponent: Opponent | None
) -> tuple[Player, EnvFactory]:
    if _groups(agent):
        from relive.games.opponents import match_of

        return match_of(agent, opponent), env_factory
    if opponent is not None:
        raise UsageError("Opponents are for a PettingZoo environment, and this run had none.")
    return player_of(agent), env_factory


def record(
    run: PathLike,
    out: PathLike,
    env: EnvLike | None = None,
    *,
    episodes: int = 1,
    seed: int = 0,
    max_steps: int = 10_000,
    fps: float | None = None,
    encoder: nn.Module | None = None,
    best: bool = True,
    wrappers: Sequence[Wrapper] | None = None,
    opponent: Opponent | None = None,
    env_args: Mapping[str, Any] | None = None,
    algorithm: type[Algorithm] | Algorithm | None = None,
    overwrite: bool = False,
) -> Recording:
    """Write a run's agent at play to a `.gif` or `.mp4` file.

    Args:
        run: The run folder.
        out: The file.
        env: Another environment with the same spaces, or your own again.
        episodes: How many to play, one after another.
        seed: Episode `i` begins with `reset(seed=seed + i)`.
        max_steps: The video ends after this many steps in all.
        fps: Steps to a second of video; by default the environment's own pace.
        encoder: A module like the one that the run was given, if any.
        best: The weights that evaluated best, or else the latest.
        wrappers: The run's wrappers again, if it had any.
        opponent: In a competitive game, as for `evaluate`. By default the agent plays itself.
        env_args: Keyword arguments for the environment, which win over the run's.
        algorithm: The run's algorithm, if its class is not installed.
        overwrite: Replace a file that relive did not write.
    """
    from relive.agents.animation import require_format
    from relive.agents.recording import filmed

    require_counts(episodes, max_steps, seed)
    require_format(out)
    require_replaceable(out, overwrite=overwrite)
    agent = load(run, encoder=encoder, best=best, algorithm=algorithm)
    groups = _groups(agent)
    if opponent is None and groups and groups.competitive:
        opponent = agent
    player, env_factory = _player(
        agent, environment_for(agent, run, env, wrappers, env_args), opponent
    )
    return filmed(
        player,
        env_factory,
        out,
        episodes=episodes,
        seed=seed,
        max_steps=max_steps,
        fps=fps,
        is_game=groups is not None,
    )


def export(
    run: PathLike,
    out: PathLike,
    *,
    encoder: nn.Module | None = None,
    best: bool = True,
    agent: Any = None,
    deterministic: bool | None = None,
    algorithm: type[Algorithm] | Algorithm | None = None,
    overwrite: bool = False,
) -> Signature:
    """Write a run's agent as ONNX, after checking it in onnxruntime.

    Args:
        run: The run folder, or a weights file.
        out: The file to write, ending in `.onnx`.
        encoder: A module like the one that the run was given, if any.
        best: The weights that evaluated best, or else the latest.
        agent: In a game, the one to export. It may be left out if they all share a policy.
        deterministic: Take the most likely action, or sample one. By default, as evaluation did.
        algorithm: The run's algorithm, if its class is not installed.
        overwrite: Replace a file that relive did not write.

    Returns:
        For `inputs` and `outputs`: by name, the `dtype` and `shape` of each.
    """
    from relive.interop.onnx import require_writable, write_onnx

    require_writable(out, overwrite=overwrite)
    weights = _weights(run, best, algorithm)
    if weights.description["own_encoder"] and encoder is None and algorithm is None:
        raise UsageError(
            f"{run} was trained with an encoder of your own, so export it from Python: "
            "relive.interop.onnx.export(run, out, encoder=a_module_like_it)."
        )
    own, seen = agent_of(weights, encoder=encoder).for_agent(agent), []
    if not weights.of_a_game:
        with suppress(UsageError):  # Only the user can name an environment of their own.
            seen = observations_seen(own, environment_for(own, run, None, None))
    deterministic = own.deterministic if deterministic is None else deterministic
    return write_onnx(own, out, weights.description, seen, deterministic=deterministic)

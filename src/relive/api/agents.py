"""Loading, scoring, recording and exporting agents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import nn

from relive.agents.agent import Agent
from relive.agents.arena import EPISODES, EPISODES_TO_COMPARE, Arena, contenders, first_agent
from relive.agents.comparison import compared
from relive.agents.contenders import PlayerLike
from relive.agents.playing import LONGEST_EPISODE
from relive.base.comparison import Comparison
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.collect.environments import EnvLike
from relive.collect.wrappers import Wrapper
from relive.runs.weights import Weights

if TYPE_CHECKING:
    from relive.agents.recording import Recording
    from relive.games.opponents import Opponent
    from relive.interop.onnx import Signature
    from relive.runs.algorithms import AlgorithmLike


def load(
    run: PathLike,
    *,
    encoder: nn.Module | None = None,
    best: bool = True,
    algorithm: AlgorithmLike | None = None,
) -> Agent:
    """The agent of a run folder or a weights file, on the CPU.

    Args:
        run: The folder that `train` wrote, or one of its `.safetensors` files.
        encoder: A module like the one that the run was given, if any.
        best: The weights that evaluated best, or else the latest.
        algorithm: The run's algorithm, if its class is not installed.
    """
    return _agent_of(Weights.read(run, best=best, algorithm=algorithm), encoder)


def _agent_of(weights: Weights, encoder: nn.Module | None) -> Agent:
    if weights.of_a_game:
        from relive.games.agent import game_agent

        return game_agent(weights, encoder=encoder)
    return Agent(weights.build(encoder=encoder), weights.spaces, weights.traits)


def evaluate(
    run: PlayerLike,
    env: EnvLike | None = None,
    *,
    episodes: int = EPISODES,
    seed: int = 0,
    encoder: nn.Module | None = None,
    best: bool = True,
    wrappers: Sequence[Wrapper] | None = None,
    max_steps: int = LONGEST_EPISODE,
    opponent: Opponent | None = None,
    env_args: Mapping[str, Any] | None = None,
    algorithm: AlgorithmLike | None = None,
    simulations: int | None = None,
) -> list[float]:
    """The returns of an agent or a rule. In a game, each is the mean over the agent's side.

    Args:
        run: A run folder, a weights file, an agent, or a rule: a function from an observation to
            an action, or a class or object with `act` and `reset`, also as `module:name`. `random`
            takes any legal action.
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
        simulations: In a turn-based game with nothing hidden, search with so many for each move.
    """
    loading = {"encoder": encoder, "best": best, "algorithm": algorithm}
    arena = arena_for([run], env, wrappers, env_args, opponent, loading, simulations)
    (found,) = arena.score(episodes, seed, max_steps)
    return [episode.total_reward for episode in found.episodes]


def compare(
    first: PlayerLike,
    second: PlayerLike,
    env: EnvLike | None = None,
    *,
    episodes: int = EPISODES_TO_COMPARE,
    seed: int = 0,
    wrappers: Sequence[Wrapper] | None = None,
    max_steps: int = LONGEST_EPISODE,
    opponent: Opponent | None = None,
    env_args: Mapping[str, Any] | None = None,
) -> Comparison:
    """Play two agents or rules on the same episodes. The arguments are those of `evaluate`.

    Returns:
        The first's mean return less the second's, as `difference`, with its 95% interval from
        `low` to `high`.
    """
    arena = arena_for([first, second], env, wrappers, env_args, opponent, {})
    return compared(*(scores.episodes for scores in arena.score(episodes, seed, max_steps)))


def arena_for(
    given: Sequence[PlayerLike],
    env: EnvLike | None,
    wrappers: Sequence[Wrapper] | None,
    env_args: Mapping[str, Any] | None,
    opponent: Opponent | None,
    loading: Mapping[str, Any],
    simulations: int | None = None,
) -> Arena:
    """From the arguments of `evaluate`. `loading` has those of `load`, for the first player."""
    players = contenders(given, partial(load, **loading), load)
    agent = first_agent(players)
    if agent and (groups := getattr(agent.traits, "lineup", None)):
        from relive.games.arena import GameArena

        return GameArena(players, env, wrappers, env_args, opponent, groups, simulations)
    if simulations is not None:
        raise UsageError("simulations are for an agent that was trained on a turn-based game.")
    return Arena(players, env, wrappers, env_args, opponent)


def record(
    run: PlayerLike,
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
    algorithm: AlgorithmLike | None = None,
    overwrite: bool = False,
    simulations: int | None = None,
) -> Recording:
    """Write an agent or a rule at play to a `.gif` or `.mp4` file.

    Args:
        run: As for `evaluate`.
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
        simulations: As for `evaluate`.
    """
    from relive.agents.recording import record_video

    loading = {"encoder": encoder, "best": best, "algorithm": algorithm}
    arena = arena_for([run], env, wrappers, env_args, opponent, loading, simulations)
    return record_video(
        arena, out, episodes=episodes, seed=seed, max_steps=max_steps, fps=fps, overwrite=overwrite
    )


def export(
    run: PathLike,
    out: PathLike,
    *,
    encoder: nn.Module | None = None,
    best: bool = True,
    agent: Any = None,
    deterministic: bool | None = None,
    algorithm: AlgorithmLike | None = None,
    overwrite: bool = False,
) -> Signature:
    """Write a run's agent as ONNX or as C source, after checking that it acts alike.

    Args:
        run: The run folder, or a weights file.
        out: The file to write, ending in `.onnx`, or in `.c` for a header beside it too.
        encoder: A module like the one that the run was given, if any.
        best: The weights that evaluated best, or else the latest.
        agent: In a game, the one to export. It may be left out if they all share a policy.
        deterministic: Take the most likely action, or sample one. By default, as evaluation did.
        algorithm: The run's algorithm, if its class is not installed.
        overwrite: Replace a file that relive did not write.

    Returns:
        For `inputs` and `outputs`: by name, the `dtype` and `shape` of each. C source also has
        `c`: its `function`, `prototype` and `header`, and whether a compiler `checked` it.
    """
    from relive.interop import exporting

    exporting.require_writable(out, overwrite=overwrite)
    weights = Weights.read(run, best=best, algorithm=algorithm)
    exporting.require_encoder(run, weights, encoder)
    own = _agent_of(weights, encoder).for_agent(agent)
    return exporting.write(own, weights, run, out, deterministic)

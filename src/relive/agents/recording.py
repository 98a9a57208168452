"""Filming an agent as it plays."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from torch import nn

from relive.agents.agent import Agent, load
from relive.agents.animation import animation, require_format
from relive.agents.evaluation import environment_for, require_counts
from relive.agents.matching import require_spaces
from relive.agents.playing import Greedy
from relive.base.errors import UsageError, install_command
from relive.base.files import PathLike
from relive.base.nested import Array
from relive.collect.env_list import Env
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.vector import Vector
from relive.collect.wrappers import Wrapper
from relive.games.opponents import Opponent, evaluated_match
from relive.games.turns import TurnEnv

_MODE = "rgb_array"
_DEFAULT_FPS = 30
_CANNOT_DRAW = (
    f"This environment cannot draw itself. It must take render_mode='{_MODE}', and its render() "
    "must then return a [height, width, 3] array."
)


class Recording(NamedTuple):
    """What a film shows."""

    returns: list[float]
    """Of the episodes that ended before `max_steps`."""
    steps: int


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
) -> Recording:
    """Write a run's greedy agent at play to a `.gif` or `.mp4` file.

    Args:
        run: The run folder.
        out: The file.
        env: Another environment with the same spaces, or your own again.
        episodes: How many to play, one after another.
        seed: Decides the episodes.
        max_steps: The film ends after this many steps in all.
        fps: Steps to a second of film; by default the environment's own pace.
        encoder: A module like the one that the run was given, if any.
        best: The weights that evaluated best, or else the latest.
        wrappers: The run's wrappers again, if it had any.
        opponent: In a competitive game, as for `evaluate`. By default the agent plays itself.
    """
    require_counts(episodes, max_steps, seed)
    require_format(out)
    agent = load(run, encoder=encoder, best=best)
    env_factory = environment_for(agent, run, env, wrappers)

    with ExitStack() as stack:
        stage = _build_drawing(env_factory)
        if env_factory.repeatable:
            stack.callback(stage.close)
        if fps is None:
            fps = stage.metadata.get("render_fps") or _DEFAULT_FPS
        add_frame = stack.enter_context(animation(out, fps))
        if agent.traits.lineup or opponent is not None:
            filmed = EnvFactory(_ShowsChanges(stage, add_frame))
            return _film_games(agent, opponent, filmed, episodes, seed, max_steps)
        if not isinstance(stage, VectorEnv):
            stage = _ShowsEnding(stage, add_frame)
        collector = env_factory.collector(stage, seed)
        require_spaces(collector, agent.spaces)
        act = Greedy(agent.policy).for_envs(collector.num_envs)

        returns: list[float] = []
        steps = 0
        while len(returns) < episodes and steps < max_steps:
            add_frame(_picture(stage))
            collector.collect(act)
            if ended := collector.pop_episodes():  # Several if they share one scene.
                returns.append(sum(episode.total_reward for episode in ended))
            steps += 1
    return Recording(returns, steps)


def _film_games(
    agent: Agent, opponent: Opponent | None, env: EnvFactory, count: int, seed: int, max_steps: int
) -> Recording:
    """The agent takes the sides in turn, and the returns are those of its side."""
    lineup, returns, steps = agent.traits.lineup, [], 0
    if opponent is None and lineup and lineup.competitive:
        opponent = agent
    for game in range(count):
        match = evaluated_match(
            agent, opponent, env, range(game, game + 1), seed, max_steps - steps
        )
        steps += match.results[0].moves
        returns += [] if match.cut_at else [match.episodes[0].total_reward]
        if steps >= max_steps:
            break
    return Recording(returns, steps)


def _build_drawing(env_factory: EnvFactory) -> Env | Vector:
    """One environment that renders to arrays, whether or not its factory takes `render_mode`."""
    try:
        drawing = dataclasses.replace(env_factory, args={**env_factory.args, "render_mode": _MODE})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*render_mode")
            built = drawing.build(1, training=False)
    except UsageError as error:
        if "render_mode" not in str(error):
            raise
        built = env_factory.build(1, training=False)
    env = built[0] if isinstance(built, list) else built
    if not isinstance(env, gym.Env | VectorEnv):
        raise UsageError(_CANNOT_DRAW)
    if isinstance(env, VectorEnv) and env.num_envs != 1 and not env.metadata.get("one_scene"):
        raise UsageError(f"A recording shows one environment, not a vector of {env.num_envs}.")
    if env.render_mode != _MODE and _MODE in env.metadata.get("render_modes", ()):
        inner: Any = env.game if isinstance(env, TurnEnv) else env
        inner.unwrapped.render_mode = _MODE
    return env


def _picture(env: Env | Vector) -> Any:
    try:
        picture = env.render()
    except NotImplementedError as error:
        raise UsageError(_CANNOT_DRAW) from error
    except gym.error.DependencyNotInstalled as error:
        raise UsageError(
            f"Drawing needs another package: {error}. For Gymnasium's own tasks, run: "
            + install_command("video")
        ) from error
    if isinstance(env, VectorEnv) and picture is not None:
        picture = picture[0]
    if picture is None or isinstance(picture, str):
        raise UsageError(_CANNOT_DRAW)
    return picture


class _ShowsChanges(gym.Wrapper[Any, Any, Any, Any]):
    """Films a game before each turn, unless it looks as it did: many turns move nothing."""

    def __init__(self, env: Any, add_frame: Callable[[Array], None]) -> None:
        super().__init__(env)
        self._add_frame, self._last = add_frame, np.empty(0)

    def step(self, action: Any) -> Any:
        if not np.array_equal(picture := _picture(self.env), self._last):
            self._add_frame(picture)
            self._last = np.array(picture)
        return self.env.step(action)


class _ShowsEnding(gym.Wrapper[Any, Any, Any, Any]):
    """Films an episode's last state, which the collector would reset at once."""

    def __init__(self, env: Env, add_frame: Callable[[Array], None]) -> None:
        super().__init__(env)
        self._add_frame = add_frame

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if any(result[2:4]):
            self._add_frame(_picture(self.env))
        return result

"""Recording a video of a player."""

import dataclasses
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from relive.agents.animation import animation, require_format
from relive.agents.arena import Arena
from relive.agents.evaluation import require_counts
from relive.agents.playing import Cutoffs, PlayedEpisode, StoppedError, play
from relive.base.errors import UsageError, install_command
from relive.base.files import PathLike, require_replaceable
from relive.base.nested import Array
from relive.collect.env_list import Env
from relive.collect.environments import EnvFactory
from relive.collect.vector import Vector

_MODE = "rgb_array"
_DEFAULT_FPS = 30
_CANNOT_DRAW = (
    f"This environment cannot draw itself. It must take render_mode='{_MODE}', and its render() "
    "must then return a [height, width, 3] array."
)


class Recording(NamedTuple):
    """What a video shows."""

    returns: list[float]
    """Of the episodes that ended before `max_steps`."""
    steps: int


def record_video(
    arena: Arena,
    out: PathLike,
    *,
    episodes: int,
    seed: int,
    max_steps: int,
    fps: float | None,
    overwrite: bool,
) -> Recording:
    """Write the episodes that `evaluate` plays for the same seed, up to `max_steps` in all."""
    require_counts(episodes, max_steps, seed)
    require_format(out)
    require_replaceable(out, overwrite=overwrite)
    (player, env_factory), is_game = arena.recorded_entry(), arena.is_game
    played, steps = list[PlayedEpisode](), 0
    with ExitStack() as stack:
        env = _renderable(env_factory, is_game=is_game)
        if env_factory.repeatable:
            stack.callback(env.close)
        if fps is None:
            fps = env.metadata.get("render_fps") or _DEFAULT_FPS
        add_frame = stack.enter_context(animation(out, fps))
        views = env.num_envs if isinstance(env, VectorEnv) else 1  # Of one scene.
        if not isinstance(env, VectorEnv):
            env = (_RendersChanges if is_game else _RendersEnding)(env, add_frame)

        def before_step() -> bool:
            nonlocal steps
            if (steps := steps + 1) <= max_steps and not is_game:
                add_frame(_picture(env))
            return steps > max_steps

        one_env = EnvFactory(env, options=env_factory.options, adapter=env_factory.adapter)
        with suppress(StoppedError):
            cutoffs = Cutoffs(max_steps + 1, stopped=before_step)
            played.extend(play(player, one_env, episodes * views, seed, cutoffs))
    returns = np.reshape([one.total_reward for one in played], (-1, views)).sum(1).tolist()
    if is_game and len(returns) == episodes:  # An agent's final turn is no move.
        steps = sum(one.length for one in played)
    return Recording(returns, min(steps, max_steps))


def _renderable(env_factory: EnvFactory, *, is_game: bool) -> Env | Vector:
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
        inner: Any = vars(env.unwrapped)["game"] if is_game else env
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


class _RendersChanges(gym.Wrapper[Any, Any, Any, Any]):
    """Renders a game before each turn, unless it looks as it did: many turns move nothing."""

    def __init__(self, env: Any, add_frame: Callable[[Array], None]) -> None:
        super().__init__(env)
        self._add_frame, self._last = add_frame, np.empty(0)

    def step(self, action: Any) -> Any:
        if not np.array_equal(picture := _picture(self.env), self._last):
            self._add_frame(picture)
            self._last = np.array(picture)
        return self.env.step(action)


class _RendersEnding(gym.Wrapper[Any, Any, Any, Any]):
    """Renders an episode's last state, which the collector never acts on."""

    def __init__(self, env: Env, add_frame: Callable[[Array], None]) -> None:
        super().__init__(env)
        self._add_frame = add_frame

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if any(result[2:4]):
            self._add_frame(_picture(self.env))
        return result

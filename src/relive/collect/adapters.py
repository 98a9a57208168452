"""Vector environments of other libraries, made to keep Gymnasium's interface."""

import sys
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from relive.base import nested
from relive.base.errors import UsageError
from relive.collect.infos import info_of
from relive.collect.layers import layers


def is_vector(env: Any) -> bool:
    """Whether it is a vector environment, Gymnasium's or SB3's. EnvPool's are also `gym.Env`."""
    return isinstance(env, VectorEnv) or _is_sb3(env)


def _is_sb3(env: Any) -> bool:
    sb3 = sys.modules.get("stable_baselines3.common.vec_env")
    return sb3 is not None and isinstance(env, sb3.VecEnv)


def _is_ale(core: Any) -> bool:
    return type(core).__module__.startswith("ale_py") or getattr(core, "follows_ale", False)


def adapted(env: Any) -> Any:
    """`env` as a Gymnasium vector environment if it is SB3's or ale-py's, or else as it is."""
    if _is_sb3(env):
        return FromSB3(env)
    if isinstance(env, VectorEnv) and _is_ale(env.unwrapped):
        return env if any(isinstance(one, FromALE) for one in layers(env)) else FromALE(env)
    return env


def autoreset_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    """When the vector environment resets a member whose episode has ended."""
    if any(isinstance(one, WithoutAutoreset) for one in layers(env)):
        return AutoresetMode.DISABLED
    # Vector environments can share one `metadata` dict, so that a second one changes what the
    # first reports. The attribute is each one's own.
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


class WithoutAutoreset(VectorWrapper):
    """A same-step environment as one that waits for `reset_mask`, for wrappers that need that.

    A step shows the final observations, and the partial reset shows those that were held back.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self.metadata = env.metadata | {"autoreset_mode": AutoresetMode.DISABLED}
        self._held: tuple[Any, Any] | None = None

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        held, self._held = self._held, None
        # Gymnasium's RecordEpisodeStatistics takes `reset_mask` out of the options.
        return held if held and options is not None else self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        ended = np.flatnonzero(terminated | truncated).tolist()
        if not ended:
            return obs, reward, terminated, truncated, info
        self._held, final, final_infos = (obs, info), deepcopy(obs), dict[str, Any]()
        for index in range(self.num_envs):
            own = info_of(info, index)
            own.pop("final_obs", None)
            if index in ended:
                nested.put(final, index, nested.take(info["final_obs"], index))
            self.unwrapped._add_info(final_infos, own.pop("final_info", own), index)
        return final, reward, terminated, truncated, final_infos


class FromSB3(VectorEnv[Any, Any, Any]):
    """A Stable-Baselines3 `VecEnv`, which resets in the step that ends an episode."""

    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(self, env: Any) -> None:
        self.venv, self.num_envs = env, env.num_envs
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.action_space = batch_space(env.action_space, env.num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        self.venv.seed(seed)
        return self.venv.reset(), list(self.venv.unwrapped.reset_infos)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        obs, reward, done, given = self.venv.step(actions)
        done, infos = np.asarray(done, bool), list(given)
        cut = np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
        for index in done.nonzero()[0]:
            final = {"final_info": infos[index]}
            if "terminal_observation" in infos[index]:
                final["final_obs"] = infos[index]["terminal_observation"]
            infos[index] = self.venv.unwrapped.reset_infos[index] | final
        return obs, reward, done & ~cut, done & cut, infos

    def close(self, **kwargs: Any) -> None:
        self.venv.close()


class FromALE(VectorWrapper):
    """ale-py's vector environment, with real final frames and without its counters in `info`.

    With `life_loss_info`, a lost life counts as an end, but the game goes on and ale-py leaves
    `final_obs` unwritten. The frames that follow are then the final ones too.
    """

    _COUNTERS = ("env_id", "lives", "frame_number", "episode_frame_number")

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        if getattr(env.unwrapped, "batch_size", env.num_envs) != env.num_envs:
            raise UsageError(
                "ale-py's batch_size steps some games only, which relive cannot follow. Leave it "
                "out; overlap=True (--overlap) steps the games during updates."
            )

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        obs, info = self.env.reset(seed=seed, options=options)
        self._began = self._first_frames(info)
        return obs, self._without_counters(info)

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        before, self._began = self._began, self._first_frames(info)
        if isinstance(info, dict) and "final_obs" in info:
            goes_on = self._began == before
            info["final_obs"][goes_on] = obs[goes_on]
        return obs, reward, terminated, truncated, self._without_counters(info)

    @staticmethod
    def _first_frames(info: Any) -> Any:
        """When each game began, by the emulator's count of frames."""
        if isinstance(info, dict):
            return info["frame_number"] - info["episode_frame_number"]
        return None

    def _without_counters(self, info: Any) -> Any:
        if not isinstance(info, dict):
            return info
        return {key: value for key, value in info.items() if key not in self._COUNTERS}

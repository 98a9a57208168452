"""relive's store as a replay buffer for Stable-Baselines3."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import spaces

from relive.base.errors import UsageError, import_extra, suggest
from relive.base.nested import Array
from relive.replay import Replay, Sampler, Uniform

if TYPE_CHECKING:
    from stable_baselines3.common import base_class, buffers, type_aliases
else:
    base_class = import_extra("stable_baselines3.common.base_class", "sb3")
    buffers = import_extra("stable_baselines3.common.buffers", "sb3")
    type_aliases = import_extra("stable_baselines3.common.type_aliases", "sb3")

__all__ = ["ReplayBuffer"]

_SB3_GAMMA = 0.99
_SMALLEST_IMAGE = 256  # Bytes. Smaller arrays are stored as they are.
_DEEPEST_GUESS = 32
_WHOLE = "obs"  # The key of an observation that is not a dict.


class ReplayBuffer(buffers.ReplayBuffer):
    """For `replay_buffer_class=` of SB3's DQN, SAC, TD3 and DDPG, with any observation space.

    Images are compressed, and stacks of frames are recognised from the first step. The store
    itself is `replay`. The keyword-only arguments are for `replay_buffer_kwargs=`.

    Args:
        optimize_memory_usage: Has no effect.
        frame_stack: The number of stacked frames, or a dict of them by key, to say so outright.
        n_steps: The most steps that a sampled reward sums; by default the model's `n_steps`.
        gamma: The discount within those steps; by default the model's.
        sampler: `Uniform()` or `Shuffled()`. SB3 reports no errors that could set priorities.
        max_bytes: A bound on the store's memory.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        frame_stack: int | Mapping[str, int] | None = None,
        n_steps: int | None = None,
        gamma: float | None = None,
        sampler: Sampler = Uniform(),  # noqa: B008 (it is frozen)
        max_bytes: int | None = None,
    ) -> None:
        # The parent's own constructor would allocate the arrays that this class replaces.
        buffers.BaseBuffer.__init__(
            self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs
        )
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps, self.gamma = n_steps, gamma = _window(n_steps, gamma)
        # With optimize_memory_usage, SB3 marks a restart here. The store sees restarts by itself.
        self.dones = {}  # type: ignore[assignment]
        self._is_dict = isinstance(observation_space, spaces.Dict)
        self._options: dict[str, Any] = {
            "capacity": self.buffer_size * n_envs,
            "num_envs": n_envs,
            "n_step": n_steps,
            "gamma": gamma,
            "sampler": sampler,
            "max_bytes": max_bytes,
            "seed": np.random.randint(2**31),  # SB3 seeds NumPy's global generator.
        }
        self.reset()
        if sampler.prioritised:
            raise UsageError("SB3 does not update priorities. Use Uniform() or Shuffled().")
        keys = list(self._by_key(observation_space))
        for key in frame_stack if isinstance(frame_stack, Mapping) else ():
            if key not in keys:
                raise UsageError(
                    f"frame_stack names {key!r}, which obs lacks. {suggest(key, keys)}"
                )
        self._depths = (
            frame_stack if isinstance(frame_stack, Mapping) else dict.fromkeys(keys, frame_stack)
        )

    def reset(self) -> None:
        """Start again with an empty store."""
        super().reset()
        self.replay = Replay(**self._options)
        self._parts: dict[str, _Part] = {}

    def size(self) -> int:
        """The steps held for each environment."""
        return len(self.replay) // self.n_envs

    def add(
        self, obs: Any, next_obs: Any, action: Array, reward: Array, done: Array, infos: list[Any]
    ) -> None:
        """Add one step of every environment, as SB3's vector environments give it."""
        obs, next_obs = self._by_key(obs), self._by_key(next_obs)
        if not self._parts:
            self._learn_parts(obs, next_obs)
        done = np.asarray(done, bool).reshape(self.n_envs)
        timed_out = np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
        action_dtype = self._maybe_cast_dtype(self.action_space.dtype)
        self.replay.add(
            {key: part.stored(obs[key]) for key, part in self._parts.items()},
            np.asarray(action, action_dtype).reshape(self.n_envs, self.action_dim),
            np.reshape(reward, self.n_envs),
            {key: part.stored(next_obs[key]) for key, part in self._parts.items()},
            terminated=done & ~timed_out if self.handle_timeout_termination else done,
            truncated=done,
        )
        self.pos = (self.pos + 1) % self.buffer_size
        self.full |= self.pos == 0

    def sample(self, batch_size: int, env: Any = None) -> Any:
        """SB3's named tuple of tensors, normalised by `env` if that is a `VecNormalize`."""
        if not self.replay.can_sample(batch_size):
            self.replay.end_episode()  # SB3 may learn before the first n-step window is complete.
        batch = self.replay.sample(batch_size)
        samples: Any = (
            type_aliases.DictReplayBufferSamples
            if self._is_dict
            else type_aliases.ReplayBufferSamples
        )
        # SB3 before 2.7 has no field for discounts.
        discounts = {"discounts": self._column(self.gamma**batch.steps)} if self.n_steps > 1 else {}
        return samples(
            observations=self._observations(batch.obs, env),
            actions=self.to_torch(batch.action, copy=False),
            next_observations=self._observations(batch.next_obs, env),
            dones=self._column(batch.terminated),
            rewards=self._column(self._normalize_reward(batch.reward, env)),
            **discounts,
        )

    def _by_key(self, value: Any) -> Any:
        return value if self._is_dict else {_WHOLE: value}

    def _learn_parts(self, obs: dict[str, Array], next_obs: dict[str, Array]) -> None:
        shapes, parts = self._by_key(self.obs_shape), {}
        for key, space in self._by_key(self.observation_space).items():
            whole = _Part(shapes[key], space.dtype)
            pair = whole.stored(obs[key]), whole.stored(next_obs[key])
            parts[key] = _find_stack(whole, *pair, self._depths.get(key))
        self.replay = Replay(
            frame_stack={key: part.depth for key, part in parts.items() if part.depth},
            stack_axis={key: part.axis for key, part in parts.items()},
            **self._options,
        )
        self._parts = parts

    def _observations(self, stored: dict[str, Array], env: Any) -> Any:
        obs = {key: stored[key].reshape(-1, *part.shape) for key, part in self._parts.items()}
        normalized = self._normalize_obs(obs if self._is_dict else obs[_WHOLE], env)
        if isinstance(normalized, dict):
            return {key: self._tensor(array) for key, array in normalized.items()}
        return self._tensor(normalized)

    def _tensor(self, array: Array) -> torch.Tensor:
        return self.to_torch(np.ascontiguousarray(array), copy=False)

    def _column(self, values: Array) -> torch.Tensor:
        return self._tensor(values.astype(np.float32).reshape(-1, 1))


def _window(n_steps: int | None, gamma: float | None) -> tuple[int, float]:
    """Fill in what was not given from the model that is making the buffer.

    SB3 passes a buffer of another class neither setting, nor the model. It is found as the caller.
    """
    frame, model = inspect.currentframe(), None
    while frame and not isinstance(model, base_class.BaseAlgorithm):
        model = frame.f_locals.get("self") if frame.f_code.co_name == "_setup_model" else None
        frame = frame.f_back
    if n_steps is None:
        n_steps = int(getattr(model, "n_steps", 1))
    if gamma is None:
        if model is None and n_steps != 1:
            raise UsageError(
                "A buffer with n_steps that no model makes needs the model's gamma too."
            )
        gamma = float(getattr(model, "gamma", _SB3_GAMMA))
    return n_steps, gamma


@dataclass(frozen=True)
class _Part:
    """An array of the observation. SB3 joins frames along their channels; relive stacks them."""

    shape: tuple[int, ...]
    dtype: Any
    depth: int = 0
    axis: int = 0

    def stored(self, value: Any) -> Array:
        shape = self.shape
        if self.depth > 1:
            channels = shape[self.axis] // self.depth
            shape = (*shape[: self.axis], self.depth, channels, *shape[self.axis + 1 :])
        return np.asarray(value, self.dtype).reshape(-1, *shape)


def _find_stack(whole: _Part, obs: Array, next_obs: Array, depth: int | None) -> _Part:
    """The stacking under which `next_obs` is `obs` shifted. A wrong guess costs only memory."""
    shape = whole.shape
    if depth is None and (len(shape) < 2 or obs[0].nbytes < _SMALLEST_IMAGE):
        return whole
    # Unless told the depth, look only at the shorter end: a plain background matches any shift.
    axes = sorted({0, len(shape) - 1}, key=shape.__getitem__)[: 2 if depth else 1]
    candidates = [
        _Part(shape, whole.dtype, frames, axis)
        for axis in axes
        for frames in range(min(shape[axis], depth or _DEEPEST_GUESS), 1, -1)
        if shape[axis] % frames == 0 and depth in (None, frames)
    ]
    for part in candidates:
        before, after = (np.moveaxis(part.stored(x), part.axis + 1, 0) for x in (obs, next_obs))
        if np.array_equal(before[1:], after[:-1]):
            return part
    if depth in (None, 1):
        return _Part(shape, whole.dtype, depth=1)
    if not candidates:
        raise UsageError(f"frame_stack is {depth}, but obs of shape {shape} is no such stack.")
    return candidates[0]

"""A Gymnasium vector environment in any of its three autoreset modes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import create_empty_array

from relive.base import nested
from relive.base.experience import Waiting
from relive.base.masks import join_mask, mask_of
from relive.base.nested import Array, Nested
from relive.base.state import State, Stateful
from relive.collect.checks import check_observation
from relive.collect.stepper import NotRestorableError, Outcome, as_mask, space_with_mask

Vector = VectorEnv[Any, Any, Any]


class VectorStepper:
    """A `Stepper` that hides the mode: it yields real steps only, with their true last frames."""

    waiting: Waiting

    def __init__(self, env: Vector) -> None:
        self._env = env
        self._mode = autoreset_mode(env)
        self.num_envs = env.num_envs
        self.action_space = env.single_action_space
        self.observation_space = env.single_observation_space
        self._blank = create_empty_array(self.observation_space, self.num_envs)
        self._read_masks = _mask_reader(env)
        if self._read_masks:
            env.reset(seed=0)
            mask = nested.take(self._read_masks(), 0)
            self.observation_space = space_with_mask(self.observation_space, mask)
        self._ids = np.arange(self.num_envs)
        self._last_action: Nested = None

    def reset(self, seed: int) -> None:
        self._unchecked = True
        obs = self._own(self._env.reset(seed=seed)[0])
        self.waiting = Waiting(obs, self._ids, np.ones(self.num_envs, bool))

    def step(self, action: Nested) -> Outcome:
        live = self.waiting.env_ids
        if len(live) < self.num_envs:  # The others only reset, but still need some valid action.
            chosen, action = action, nested.apply(np.copy, self._last_action)
            nested.put(action, live, chosen)
        self._last_action = action
        obs, reward, terminated, truncated, info = self._env.step(action)
        outcome = Outcome(
            np.array(reward, float),
            self._own(obs),
            np.array(terminated, bool),
            np.array(truncated, bool),
        )
        self._unchecked = False
        ended = outcome.terminated | outcome.truncated

        if self._mode is AutoresetMode.NEXT_STEP:
            return self._without_resets(outcome, ended)
        obs = outcome.next_obs
        if ended.any() and self._mode is AutoresetMode.SAME_STEP:
            outcome = outcome._replace(next_obs=self._with_final(obs, info["final_obs"], ended))
        elif ended.any():
            obs = nested.apply(np.copy, obs)
            fresh = self._own(self._env.reset(options={"reset_mask": ended.copy()})[0])
            nested.put(obs, ended, nested.take(fresh, ended))
        self.waiting = Waiting(obs, self._ids, ended)
        return outcome

    def _without_resets(self, outcome: Outcome, ended: Array) -> Outcome:
        """Drop the rows that only reset, and leave out of `waiting` those that will."""
        live = self.waiting.env_ids
        first = np.ones(self.num_envs, bool)
        first[live] = False
        ended = ended & ~first
        self.waiting = Waiting(outcome.next_obs, self._ids, first)
        if ended.all():
            obs = self._own(self._env.step(self._last_action)[0])
            self.waiting = Waiting(obs, self._ids, ended)
        elif ended.any():
            self.waiting = Waiting(*nested.take(self.waiting, ~ended))
        return outcome if len(live) == self.num_envs else Outcome(*nested.take(outcome, live))

    def _with_final(self, obs: Nested, final: Any, ended: Array) -> Nested:
        next_obs = nested.apply(np.copy, obs)
        for index in ended.nonzero()[0]:
            own = nested.take(final, index)
            if self._read_masks:  # The final mask went with the reset, so it forbids nothing.
                own = join_mask(own, nested.apply(lambda _: True, mask_of(obs)))
            nested.put(next_obs, index, own)
        return next_obs

    def _own(self, obs: Nested) -> Nested:
        """A copy in the space's dtypes, since many environments reuse their buffers."""
        if self._unchecked:
            check_observation(self._env.single_observation_space, obs, (self.num_envs,))
        obs = nested.apply(
            lambda blank, part: np.array(part, blank.dtype, order="C"), self._blank, obs
        )
        return join_mask(obs, self._read_masks()) if self._read_masks else obs

    def state_dict(self) -> State:
        if not isinstance(self._env, Stateful):
            return {}
        return {"env": self._env.state_dict(), "waiting": self.waiting, "action": self._last_action}

    def load_state_dict(self, state: State) -> None:
        if not state or not isinstance(self._env, Stateful):
            raise NotRestorableError(f"{type(self._env).__name__} cannot save its state")
        self._env.load_state_dict(state["env"])
        self.waiting, self._last_action = Waiting(*state["waiting"]), state["action"]

    def close(self) -> None:
        self._env.close()


def autoreset_mode(env: Vector) -> AutoresetMode:
    # Vector environments can share one `metadata` dict, so that a second one changes what the
    # first reports. The attribute is each one's own.
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


def _mask_reader(env: Vector) -> Callable[[], Nested] | None:
    """A function that gives all current masks, if they come from `action_masks()` methods."""
    inner = env.unwrapped
    if method := getattr(env, "action_masks", None) or getattr(inner, "action_masks", None):
        return lambda: nested.apply(lambda part: np.array(part, bool), method())
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(
        inner.call("has_wrapper_attr", "action_masks")
    ):
        return lambda: nested.stack([as_mask(mask) for mask in inner.call("action_masks")])
    return None

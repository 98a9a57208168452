"""A Gymnasium vector environment in any of its three autoreset modes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from relive.base import nested
from relive.base.experience import Waiting
from relive.base.masks import MASK, join_mask
from relive.base.nested import Array, Nested
from relive.base.state import State, Stateful
from relive.collect import checks
from relive.collect.infos import info_of, numbers_in
from relive.collect.stepper import NotRestorableError, ObservationOptions, Outcome, Stepper

Vector = VectorEnv[Any, Any, Any]


class VectorStepper(Stepper):
    """Hides the mode: it yields real steps only, with their true last frames."""

    def __init__(self, env: Vector, options: ObservationOptions) -> None:
        spaces = env.single_observation_space, env.single_action_space
        super().__init__(*spaces, env.num_envs, options)
        self._env, self._mode, self._mask_method = env, autoreset_mode(env), _mask_method(env)
        self._last_action: Nested = None

    def begin(self, seed: int, count: int) -> int:
        if seed != self._unused_seed:
            self.reset(seed)
        return self.num_envs

    def reset(self, seed: int, *, numbered: bool = False) -> None:
        obs, info = self._env.reset(seed=seed)
        self._unused_seed: int | None = seed
        if not hasattr(self, "waiting"):
            if self._mask_method:
                self._read_masks_like(self._mask_method()[0])
            else:
                self._look_for_info_mask(info_of(info, 0))
        self.waiting = Waiting(self._observe(obs, info), self._ids, np.ones(self.num_envs, bool))

    def step(self, action: Nested) -> Outcome:
        live = self.waiting.env_ids
        if len(live) < self.num_envs:  # The others only reset, but still need some valid action.
            chosen, action = action, nested.apply(np.copy, self._last_action)
            nested.put(action, live, chosen)
        self._last_action, self._unused_seed = action, None
        count, same_step = self.num_envs, self._mode is AutoresetMode.SAME_STEP
        obs, reward, terminated, truncated, info = checks.step_result(self._env.step(action))
        terminated = checks.flags(terminated, count, "terminated")
        truncated = checks.flags(truncated, count, "truncated")
        obs = self._observe(obs, info, None if same_step else terminated)
        outcome = Outcome(checks.rewards(reward, count), obs, terminated, truncated)
        ended = terminated | truncated
        infos: dict[int, Any] = {}
        self.last_infos = {}
        for index in ended.nonzero()[0].tolist():
            own = infos[index] = info_of(info, index)
            self.last_infos[index] = numbers_in(own.get("final_info", own))

        if self._mode is AutoresetMode.NEXT_STEP:
            if infos or len(live) < count:
                return self._without_resets(outcome, ended)
        elif infos and same_step:
            outcome = outcome._replace(next_obs=self._with_final(obs, info, infos))
        elif infos:
            obs = nested.apply(np.copy, obs)
            fresh = self._observe(*self._env.reset(options={"reset_mask": ended.copy()}), ~ended)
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
            obs, *_, info = self._env.step(self._last_action)
            self.waiting = Waiting(self._observe(obs, info), self._ids, ended)
        elif ended.any():
            self.waiting = Waiting(*nested.take(self.waiting, ~ended))
        return outcome if len(live) == self.num_envs else Outcome(*nested.take(outcome, live))

    def _with_final(self, obs: Nested, info: Any, ended: dict[int, Any]) -> Nested:
        """`obs` with the final observations of the environments whose own infos are `ended`."""
        indices = list(ended)
        try:
            if isinstance(info, dict):
                finals = [nested.take(info["final_obs"], index) for index in indices]
            else:
                finals = [own["final_obs"] for own in ended.values()]
            final = self._reader.stack(finals)
        except KeyError:
            raise checks.BadValueError(
                "A vector environment that resets in the same step must give the final "
                "observation: info['final_obs'], or SB3's info['terminal_observation']."
            ) from None
        except checks.BadValueError as error:
            raise checks.BadValueError(str(error), indices[error.row or 0]) from None
        if self._masks:  # The final mask went with the reset, so it forbids nothing.
            final = join_mask(final, self._masks.everything_legal)
        next_obs = nested.apply(np.copy, obs)
        nested.put(next_obs, indices, final)
        return next_obs

    def _observe(self, obs: Nested, info: Any, unread: Array | None = None) -> Nested:
        """A checked copy, since many environments reuse their buffers.

        The rows flagged `unread` need not have a mask.
        """
        obs = self._reader.copy(obs, self.num_envs)
        if not self._masks:
            return obs
        masks = list(self._given_masks(info))
        for index in () if unread is None else unread.nonzero()[0]:
            masks[index] = self._masks.everything_legal
        return join_mask(obs, self._masks.stack(masks))

    def _given_masks(self, info: Any) -> Sequence[Nested]:
        if self._mask_method:
            return self._mask_method()
        return [info_of(info, index).get(MASK) for index in range(self.num_envs)]

    def state_dict(self) -> State:
        if not isinstance(self._env, Stateful):
            return {}
        return {"env": self._env.state_dict(), "waiting": self.waiting, "action": self._last_action}

    def load_state_dict(self, state: State) -> None:
        if not state or not isinstance(self._env, Stateful):
            raise NotRestorableError(f"{type(self._env).__name__} cannot save its state")
        self._env.load_state_dict(state["env"])
        self._unused_seed = None
        self.waiting, self._last_action = Waiting(*state["waiting"]), state["action"]

    def close(self) -> None:
        self._env.close()


def autoreset_mode(env: Vector) -> AutoresetMode:
    """When the vector environment resets a member whose episode has ended."""
    # Vector environments can share one `metadata` dict, so that a second one changes what the
    # first reports. The attribute is each one's own.
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


def _mask_method(env: Vector) -> Callable[[], Sequence[Nested]] | None:
    """A function that gives each environment's mask, if they come from `action_masks()`."""
    inner = env.unwrapped
    if method := getattr(env, "action_masks", None) or getattr(inner, "action_masks", None):

        def rows() -> Sequence[Nested]:
            masks = nested.apply(np.asarray, method())
            return [nested.take(masks, index) for index in range(env.num_envs)]

        return rows
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(
        inner.call("has_wrapper_attr", "action_masks")
    ):
        return lambda: inner.call("action_masks")
    return None

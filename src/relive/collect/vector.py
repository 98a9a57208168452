"""A Gymnasium vector environment in any of its three autoreset modes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from relive.base import nested
from relive.base.experience import Waiting
from relive.base.masks import MASK, join_mask
from relive.base.nested import Array, Nested
from relive.base.state import State, Stateful
from relive.collect import checks
from relive.collect.adapters import FromSB3, autoreset_mode
from relive.collect.carried import Carried
from relive.collect.infos import costs_in, entries_for, info_of
from relive.collect.layers import intercepted, layers, members
from relive.collect.masks import as_mask, mask_from, mask_in
from relive.collect.stepper import NotRestorableError, ObservationOptions, Outcome, Stepper

Vector = VectorEnv[Any, Any, Any]

_METHOD = "action_masks"


class VectorStepper(Stepper):
    """Hides the mode: it yields real steps only, with their true last frames."""

    def __init__(self, env: Vector, options: ObservationOptions) -> None:
        spaces = env.single_observation_space, env.single_action_space
        super().__init__(*spaces, env.num_envs, options)
        self._env, self._mode = env, autoreset_mode(env)
        self._mask_method, masked_members = _mask_method(env)
        self._needs_final_masks = options.final_masks and self._mode is AutoresetMode.SAME_STEP
        self._watched = masked_members if self._needs_final_masks else []
        self._final_masks: dict[int, Nested] = {}
        self._last_action: Nested = None
        within = [*layers(env), *(layer for member in members(env) for layer in layers(member))]
        self._carried = Carried(within)
        self._stateful = [layer for layer in within if isinstance(layer, Stateful)]

    def begin(self, seed: int, count: int) -> int:
        if seed != self.unused_seed:
            self.reset(seed)
        getattr(self._env.unwrapped, "rest_when_over", bool)()
        return self.num_envs

    def reset(self, seed: int, *, numbered: bool = False) -> None:
        obs, info = self._env.reset(seed=seed)
        self.unused_seed = seed
        self._carried.after_reset()
        if not hasattr(self, "waiting"):
            if self._mask_method:
                self._read_masks_like(self._mask_method()[0])
            else:
                self._look_for_info_mask(self._env, self._each(info))
            self._reset_keys = {key for own in self._each(info) for key in own}
        self.waiting = Waiting(self._observe(obs, info), self._ids, np.ones(self.num_envs, bool))

    def step(self, action: Nested) -> Outcome:
        live = self.waiting.env_ids
        if len(live) < self.num_envs:  # The others only reset, but still need some valid action.
            chosen, action = action, nested.apply(np.copy, self._last_action)
            nested.put(action, live, chosen)
        self._last_action, self.unused_seed = action, None
        count, same_step = self.num_envs, self._mode is AutoresetMode.SAME_STEP
        obs, reward, terminated, truncated, info = checks.step_result(self._step(action))
        terminated = checks.flags(terminated, count, "terminated")
        truncated = checks.flags(truncated, count, "truncated")
        obs = self._observe(obs, info, None if same_step else terminated)
        outcome = Outcome(checks.rewards(reward, count), obs, terminated, truncated)
        ended = terminated | truncated
        infos: dict[int, Any] = {}
        self.last_infos = {}
        for index in ended.nonzero()[0].tolist():
            own = infos[index] = info_of(info, index)
            self.last_infos[index] = self._read_info(self._final_info(own))
        if self._cost_keys:
            self.last_costs = self._costs(info, infos)

        if self._mode is AutoresetMode.NEXT_STEP:
            if infos or len(live) < count:
                return self._without_resets(outcome, ended)
        elif infos and same_step:
            outcome = outcome._replace(next_obs=self._with_final(obs, info, infos, terminated))
        elif infos:
            obs = nested.apply(np.copy, obs)
            fresh = self._observe(*self._env.reset(options={"reset_mask": ended.copy()}), ~ended)
            nested.put(obs, ended, nested.take(fresh, ended))
        self.waiting = Waiting(obs, self._ids, ended)
        return outcome

    def _step(self, action: Nested) -> Any:
        action = nested.apply(np.copy, action)  # The environment may change it in place.
        if not self._watched:
            return self._env.step(action)
        with intercepted(self._watched, "step", self._noting_final_mask):
            return self._env.step(action)

    def _noting_final_mask(self, member: Any, step: Callable[[Any], Any], action: Any) -> Any:
        """A member's step. Its reset follows at once, and takes the last mask with it."""
        _, _, terminated, truncated, _ = result = step(action)
        if truncated and not terminated:
            mask = as_mask(mask_from(member))
            self._final_masks[self._watched.index(member)] = mask
        return result

    def _each(self, info: Any) -> list[dict[Any, Any]]:
        return [info_of(info, index) for index in range(self.num_envs)]

    def _final_info(self, own: dict[Any, Any]) -> Any:
        """After a same-step reset, what lies beside `final_info` is the reset's or a wrapper's."""
        if "final_info" not in own:
            return own
        added = {key: value for key, value in own.items() if key not in self._reset_keys}
        return added | dict(own["final_info"] or {})

    def _costs(self, info: Any, ended: dict[int, Any]) -> Array:
        """Those of the environments that took a real step. `ended` has some of their own infos."""
        if isinstance(info, dict):  # The other entries need not be taken apart.
            info = {key: info[key] for key in entries_for(self._cost_keys) & info.keys()}
        infos = [
            self._final_info(ended[index]) if index in ended else info_of(info, index)
            for index in self.waiting.env_ids.tolist()
        ]
        return costs_in(infos, self._cost_keys)

    def _without_resets(self, outcome: Outcome, ended: Array) -> Outcome:
        """Drop the rows that only reset, and leave out of `waiting` those that will."""
        live = self.waiting.env_ids
        first = np.ones(self.num_envs, bool)
        first[live] = False
        ended = ended & ~first
        self.waiting = Waiting(outcome.next_obs, self._ids, first)
        if ended.all():
            obs, *_, info = self._step(self._last_action)
            self.waiting = Waiting(self._observe(obs, info), self._ids, ended)
        elif ended.any():
            self.waiting = Waiting(*nested.take(self.waiting, ~ended))
        return outcome if len(live) == self.num_envs else Outcome(*nested.take(outcome, live))

    def _with_final(
        self, obs: Nested, info: Any, ended: dict[int, Any], terminated: Array
    ) -> Nested:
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
        if self._masks:
            masks = [None if terminated[i] else self._final_mask(i, ended[i]) for i in indices]
            legal = self._masks.everything_legal
            final = join_mask(final, self._masks.stack([legal if m is None else m for m in masks]))
        next_obs = nested.apply(np.copy, obs)
        nested.put(next_obs, indices, final)
        return next_obs

    def _final_mask(self, index: int, own: dict[Any, Any]) -> Nested:
        """That of a truncated episode, or None if it is neither known nor needed."""
        mask = self._final_masks.pop(index, mask_in(own.get("final_info")))
        if mask is None and self._needs_final_masks:
            raise checks.BadValueError(
                "An episode was truncated, and its last mask went with the same-step reset, so "
                f"values would be bootstrapped from forbidden actions. Put '{MASK}' in the last "
                "step's info (final_info), or give a function that makes a single environment.",
                index,
            )
        return mask

    def _observe(self, obs: Nested, info: Any, unread: Array | None = None) -> Nested:
        """A checked copy, since many environments reuse their buffers.

        The rows flagged `unread` need not have a mask.
        """
        obs = self._reader.copy(obs, self.num_envs)
        if not self._masks:
            if self._expects_no_mask and (MASK in info if isinstance(info, dict) else any(info)):
                for index, own in enumerate(self._each(info)):
                    if mask_in(own) is not None and (unread is None or not unread[index]):
                        raise self._late_mask(index)
            return obs
        masks = list(self._given_masks(info))
        for index in () if unread is None else unread.nonzero()[0].tolist():
            masks[index] = self._masks.everything_legal
        return join_mask(obs, self._masks.stack(masks))

    def _given_masks(self, info: Any) -> Sequence[Nested]:
        if self._mask_method:
            return self._mask_method()
        if isinstance(info, dict):  # The other entries need not be taken apart.
            info = {key: info[key] for key in (MASK, f"_{MASK}") if key in info}
        return list(map(mask_in, self._each(info)))

    def state_dict(self) -> State:
        if not isinstance(self._env, Stateful):
            saved = [layer.state_dict() for layer in self._stateful]
            return {"carried": self._carried.state_dict(), "layers": saved}
        return {"env": self._env.state_dict(), "waiting": self.waiting, "action": self._last_action}

    def load_state_dict(self, state: State, returns: Sequence[float]) -> None:
        if "carried" in state:
            self._carried.restore(state["carried"], "latest")
            if len(state["layers"]) == len(self._stateful):
                for layer, saved in zip(self._stateful, state["layers"], strict=True):
                    layer.load_state_dict(saved)
        if "env" not in state or not isinstance(self._env, Stateful):
            reason = f"{type(self._env).__name__} cannot save its state"
            if not members(self._env):
                reason += ". Any curriculum that it keeps in other processes starts over too"
            raise NotRestorableError(reason)
        self._env.load_state_dict(state["env"])
        self.unused_seed = None
        self.waiting, self._last_action = Waiting(*state["waiting"]), state["action"]

    def close(self) -> None:
        self._env.close()


def _mask_method(env: Vector) -> tuple[Callable[[], Sequence[Nested]] | None, list[Any]]:
    """A function that gives each environment's mask, if they come from `action_masks()`.

    The outermost layer that has the method counts. If it is the members' own, those of them that
    are in this process are returned too.
    """
    *_, core = chain = list(layers(env))
    for layer in chain:
        # SB3's wrappers forward attributes, but hide one that two layers have.
        if hasattr(type(layer), _METHOD) or _METHOD in vars(layer):
            return partial(_rows, getattr(layer, _METHOD), env.num_envs), []
    if isinstance(core, SyncVectorEnv | AsyncVectorEnv):
        if all(core.call("has_wrapper_attr", _METHOD)):
            return partial(core.call, _METHOD), members(env)
    elif sb3 := next((layer.venv for layer in chain if isinstance(layer, FromSB3)), None):
        if hasattr(sb3, "has_attr") and sb3.has_attr(_METHOD):
            return partial(sb3.env_method, _METHOD), members(env)
    elif method := getattr(core, _METHOD, None):
        return partial(_rows, method, env.num_envs), []
    return None, []


def _rows(method: Callable[[], Nested], count: int) -> Sequence[Nested]:
    masks = nested.apply(np.asarray, method())
    return [nested.take(masks, index) for index in range(count)]

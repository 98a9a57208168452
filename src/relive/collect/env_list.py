"""Single environments, stepped one after another, whose episodes can be restored."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Waiting
from relive.base.masks import join_mask, mask_of
from relive.base.nested import Nested
from relive.base.state import State, Stateful
from relive.collect.checks import check_observation, check_reset, check_step
from relive.collect.stepper import (
    NotRestorableError,
    Outcome,
    as_mask,
    everything_legal,
    space_with_mask,
)

Env = gym.Env[Any, Any]


class EnvList:
    """A `Stepper` that seeds every episode, so that its seed and actions can bring it back."""

    waiting: Waiting

    def __init__(self, envs: Sequence[Env]) -> None:
        self._envs = list(envs)
        self.num_envs = len(envs)
        self.action_space = envs[0].action_space
        self.observation_space = envs[0].observation_space
        self._masked = envs[0].has_wrapper_attr("action_masks")
        if self._masked:
            envs[0].reset(seed=0)
            self.observation_space = space_with_mask(self.observation_space, _read_mask(envs[0]))
        self._blank = create_empty_array(self.observation_space, self.num_envs)
        self._batched_actions = batch_space(self.action_space, self.num_envs)
        self._ids = np.arange(self.num_envs)
        self._seeds = [0] * self.num_envs
        self._actions: list[list[Nested]] = [[] for _ in envs]
        self._unchecked = True

    def reset(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        obs = nested.apply(np.empty_like, self._blank)
        for index in range(self.num_envs):
            nested.put(obs, index, self._begin_episode(index))
        self.waiting = Waiting(obs, self._ids, np.ones(self.num_envs, bool))

    def step(self, action: Nested) -> Outcome:
        next_obs = nested.apply(np.empty_like, self._blank)
        flat = isinstance(next_obs, np.ndarray)
        # Columns, because arithmetic on a Box action often leaves arrays of one entry.
        reward, terminated = np.empty((self.num_envs, 1)), np.empty((self.num_envs, 1), bool)
        truncated = np.empty(self.num_envs, bool)
        for index, (env, own) in enumerate(zip(self._envs, self._split(action), strict=True)):
            self._actions[index].append(own)
            result = env.step(own if type(own) is int else nested.apply(_copy, own))
            if self._unchecked:
                check_step(result)
                check_observation(env.observation_space, result[0])
            obs, reward[index], terminated[index], truncated[index], _ = result
            if flat:
                next_obs[index] = obs
            else:
                nested.put(next_obs, index, self._with_mask(index, obs, terminated.item(index)))
        self._unchecked = False

        outcome = Outcome(reward.ravel(), next_obs, terminated.ravel(), truncated)
        obs, ended = next_obs, outcome.terminated | truncated
        if restarting := ended.nonzero()[0].tolist():
            obs = nested.apply(np.copy, next_obs)
            for index in restarting:
                nested.put(obs, index, self._begin_episode(index))
        self.waiting = Waiting(obs, self._ids, ended)
        return outcome

    def _split(self, action: Nested) -> list[Nested]:
        if isinstance(self.action_space, gym.spaces.Discrete):
            return list(action.tolist())
        return list(iterate(self._batched_actions, action))

    def _begin_episode(self, index: int) -> Nested:
        self._seeds[index], self._actions[index] = int(self._rng.integers(2**31)), []
        env = self._envs[index]
        result = env.reset(seed=self._seeds[index])
        if self._unchecked:
            check_reset(result)
            check_observation(env.observation_space, result[0])
        return self._with_mask(index, result[0])

    def _with_mask(self, index: int, obs: Nested, terminated: bool = False) -> Nested:
        if not self._masked:
            return obs
        if terminated:  # Nothing reads this mask, and a finished game may be unable to give one.
            return join_mask(obs, everything_legal(nested.take(mask_of(self._blank), 0)))
        return join_mask(obs, _read_mask(self._envs[index]))

    def state_dict(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "waiting": self.waiting,
            "episodes": [self._save_episode(index) for index in range(self.num_envs)],
        }

    def _save_episode(self, index: int) -> State:
        actions, layers = self._actions[index], _layers(self._envs[index])
        batch: Nested = create_empty_array(self.action_space, len(actions))
        return {
            "seed": self._seeds[index],
            "actions": concatenate(self.action_space, actions, batch) if actions else None,
            "length": len(actions),
            "layers": [layer.state_dict() for layer in layers if isinstance(layer, Stateful)],
        }

    def load_state_dict(self, state: State) -> None:
        if len(state["episodes"]) != self.num_envs:
            raise UsageError(
                f"The run had {len(state['episodes'])} environments, not {self.num_envs}."
            )
        self._rng.bit_generator.state = state["rng"]
        self.waiting = Waiting(*state["waiting"])
        for index, episode in enumerate(state["episodes"]):
            self._restore_episode(index, episode)

    def _restore_episode(self, index: int, episode: State) -> None:
        env, length = self._envs[index], episode["length"]
        actions = [nested.take(episode["actions"], step) for step in range(length)]
        if isinstance(self.action_space, gym.spaces.Discrete):
            actions = [int(action) for action in actions]
        self._seeds[index], self._actions[index] = episode["seed"], actions

        layers = list(_layers(env))
        obs, _ = env.reset(seed=episode["seed"])
        if all(isinstance(layer, Stateful | _ADDED_BY_MAKE) for layer in layers):
            for layer in layers:
                if isinstance(layer, TimeLimit):
                    layer._elapsed_steps = length
        else:
            self._replay(index, obs)
        stateful = [layer for layer in layers if isinstance(layer, Stateful)]
        for own, saved in zip(stateful, episode["layers"], strict=True):
            own.load_state_dict(saved)

    def _replay(self, index: int, obs: Nested) -> None:
        differs = NotRestorableError("the same seed and actions gave another episode")
        for action in self._actions[index]:
            obs, _, terminated, truncated, _ = self._envs[index].step(nested.apply(_copy, action))
            if terminated or truncated:
                raise differs
        same = nested.apply(
            lambda saved, found: np.array_equal(saved[index], np.asarray(found, saved.dtype)),
            self.waiting.obs,
            self._with_mask(index, obs),
        )
        if not all(nested.leaves(same)):
            raise differs

    def close(self) -> None:
        for env in self._envs:
            env.close()


_ADDED_BY_MAKE = OrderEnforcing | PassiveEnvChecker | TimeLimit


def _layers(env: Env) -> Iterator[Env]:
    """The wrappers from the outside in, then the environment itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def _read_mask(env: Env) -> Nested:
    return as_mask(env.get_wrapper_attr("action_masks")())


def _copy(action: Any) -> Any:
    """An environment may scale its action in place; the record of it must not change."""
    return action.copy() if isinstance(action, np.ndarray) else action

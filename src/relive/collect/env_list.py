"""Single environments, stepped one after another, whose episodes can be restored."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Waiting
from relive.base.masks import MASK, join_mask
from relive.base.nested import Nested
from relive.base.state import State
from relive.collect import checks
from relive.collect.infos import numbers_in
from relive.collect.open_episode import OpenEpisode, own_copy
from relive.collect.stepper import NotRestorableError, ObservationOptions, Outcome, Stepper

Env = gym.Env[Any, Any]

_STEPS_BETWEEN_PACKING = 512


class EnvList(Stepper):
    """Seeds every episode, so that its seed and actions can bring it back."""

    def __init__(self, envs: Sequence[Env], options: ObservationOptions) -> None:
        super().__init__(envs[0].observation_space, envs[0].action_space, len(envs), options)
        self._envs = list(envs)
        self._discrete = isinstance(self.action_space, gym.spaces.Discrete)
        self._batched_actions = batch_space(self.action_space, self.num_envs)
        self._episodes = list(map(OpenEpisode, envs))
        self._steps = 0

    def reset(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        indices = range(self.num_envs)
        obs, infos = zip(*(self._begin(index, first=True) for index in indices), strict=True)
        if not hasattr(self, "waiting"):
            if self._envs[0].has_wrapper_attr("action_masks"):
                self._read_masks_like(self._mask(0, infos[0]))
            else:
                self._look_for_info_mask(infos[0])
        first = np.ones(self.num_envs, bool)
        self.waiting = Waiting(self._observe(indices, obs, infos), self._ids, first)

    def step(self, action: Nested) -> Outcome:
        count, discrete, results = self.num_envs, self._discrete, []
        actions = action.tolist() if discrete else iterate(self._batched_actions, action)
        for episode, own in zip(self._episodes, actions, strict=True):
            episode.actions.append(own)
            results.append(episode.env.step(own if discrete else own_copy(own)))
        self._steps += 1
        if not self._steps % _STEPS_BETWEEN_PACKING:
            for episode in self._episodes:
                episode.pack()

        obs, reward, terminated, truncated, infos = checks.step_results(results)
        self.last_infos = {}
        if checks.all_false(terminated + truncated):
            obs, reward = self._observe(range(count), obs, infos), checks.rewards(reward, count)
            self.waiting = Waiting(obs, self._ids, np.zeros(count, bool))
            return Outcome(reward, obs, np.zeros(count, bool), np.zeros(count, bool))

        terminated = checks.flags(terminated, count, "terminated")
        truncated = checks.flags(truncated, count, "truncated")
        next_obs = obs = self._observe(range(count), obs, infos, terminated)
        outcome = Outcome(checks.rewards(reward, count), next_obs, terminated, truncated)
        ended = terminated | truncated
        if restarting := ended.nonzero()[0].tolist():
            self.last_infos = {index: numbers_in(infos[index]) for index in restarting}
            obs = nested.apply(np.copy, next_obs)
            nested.put(obs, ended, self._restart(restarting))
        self.waiting = Waiting(obs, self._ids, ended)
        return outcome

    def _begin(self, index: int, *, first: bool = False) -> tuple[Any, Any]:
        return self._episodes[index].begin(int(self._rng.integers(2**31)), first=first)

    def _restart(self, indices: list[int]) -> Nested:
        obs, infos = zip(*map(self._begin, indices), strict=True)
        try:
            return self._observe(indices, obs, infos)
        except checks.BadValueError as error:
            index = indices[error.row or 0]
            raise checks.BadValueError(f"After reset(): {error}", index) from None

    def _observe(
        self, indices: Sequence[int], obs: Sequence[Any], infos: Sequence[Any], over: Any = None
    ) -> Nested:
        batch = self._reader.stack(obs)
        if not self._masks:
            return batch
        # Nothing reads a finished game's mask, and the game may be unable to give one.
        masks = [
            self._masks.everything_legal if over is not None and over[i] else self._mask(i, info)
            for i, info in zip(indices, infos, strict=True)
        ]
        return join_mask(batch, self._masks.stack(masks))

    def _mask(self, index: int, info: Any) -> Nested:
        if self.masks_from_info:
            return info.get(MASK)
        return self._envs[index].get_wrapper_attr("action_masks")()

    def state_dict(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "waiting": self.waiting,
            "episodes": [episode.state_dict() for episode in self._episodes],
        }

    def load_state_dict(self, state: State) -> None:
        if len(state["episodes"]) != self.num_envs:
            raise UsageError(
                f"The run had {len(state['episodes'])} environments, not {self.num_envs}."
            )
        self._rng.bit_generator.state = state["rng"]
        self.waiting = Waiting(*state["waiting"])
        try:
            for index, saved in enumerate(state["episodes"]):
                if last := self._episodes[index].restore(saved):
                    self._require_waiting(index, *last)
        finally:
            for episode, saved in zip(self._episodes, state["episodes"], strict=True):
                episode.load_statistics(saved.get("statistics", []))

    def _require_waiting(self, index: int, obs: Any, info: Any) -> None:
        found, saved = self._observe([index], [obs], [info]), nested.take(self.waiting.obs, [index])
        if not all(nested.leaves(nested.apply(np.array_equal, saved, found))):
            raise NotRestorableError("the same seed and actions gave another episode")

    def close(self) -> None:
        for env in self._envs:
            env.close()

"""Single environments, stepped one after another, whose episodes can be restored."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Waiting
from relive.base.masks import join_mask
from relive.base.nested import Nested
from relive.base.state import State
from relive.collect import checks
from relive.collect.infos import costs_in
from relive.collect.masks import mask_from, mask_in
from relive.collect.open_episode import ANOTHER_EPISODE, OpenEpisode, RefusedStateError, own_copy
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
        self._steps, self._resting = 0, False

    def reset(self, seed: int, *, numbered: bool = False) -> None:
        self._rng, self._resting = np.random.default_rng(seed), False
        seeds = [seed + j if numbered else self._new_seed() for j in range(self.num_envs)]
        self._open(seeds)

    def begin(self, seed: int, count: int) -> int:
        count, self._resting = min(count, self.num_envs), True
        if count and (seed != self.unused_seed or count > len(self.waiting.env_ids)):
            self._open(range(seed, seed + count))
        self.waiting = Waiting(*nested.take(self.waiting, slice(count)))
        return count

    def _open(self, seeds: Sequence[int]) -> None:
        """Reset the first environments, one for each seed."""
        pairs, count = zip(self._episodes, seeds, strict=False), len(seeds)
        obs, infos = zip(*(one.begin(seed, first=True) for one, seed in pairs), strict=True)
        if not hasattr(self, "waiting"):
            if self._envs[0].has_wrapper_attr("action_masks"):
                self._read_masks_like(self._mask(0, infos[0]))
            else:
                self._look_for_info_mask(self._envs, infos)
        obs = self._observe(range(count), obs, infos)
        self.waiting = Waiting(obs, self._ids[:count], np.ones(count, bool))
        numbered = list(seeds) == list(range(seeds[0], seeds[0] + count))
        self.unused_seed = seeds[0] if numbered else None

    def step(self, action: Nested) -> Outcome:
        ids, episodes, discrete, results = self.waiting.env_ids, self._episodes, self._discrete, []
        live: Sequence[int] = range(count := len(ids))
        if count < self.num_envs:
            live = ids.tolist()
            episodes = [episodes[index] for index in live]
        actions = action.tolist() if discrete else iterate(self._batched_actions, action)
        for episode, own in zip(episodes, actions, strict=True):
            episode.actions.append(own)
            results.append(episode.env.step(own if discrete else own_copy(own)))
        self._steps, self.unused_seed = self._steps + 1, None
        if not self._steps % _STEPS_BETWEEN_PACKING:
            for episode in episodes:
                episode.pack()

        obs, reward, terminated, truncated, infos = checks.step_results(results)
        self.last_infos = {}
        if self._cost_keys:
            self.last_costs = costs_in(infos, self._cost_keys)
        if checks.all_false(terminated + truncated):
            obs, reward = self._observe(live, obs, infos), checks.rewards(reward, count)
            self.waiting = Waiting(obs, ids, np.zeros(count, bool))
            return Outcome(reward, obs, np.zeros(count, bool), np.zeros(count, bool))

        terminated = checks.flags(terminated, count, "terminated")
        truncated = checks.flags(truncated, count, "truncated")
        next_obs = obs = self._observe(live, obs, infos, terminated)
        outcome = Outcome(checks.rewards(reward, count), next_obs, terminated, truncated)
        ended = terminated | truncated
        rows = ended.nonzero()[0].tolist()
        self.last_infos = {live[row]: self._read_info(infos[row]) for row in rows}
        if self._resting:
            self.waiting = Waiting(*nested.take((obs, ids, ended), ~ended))
            return outcome
        if rows:
            obs = nested.apply(np.copy, next_obs)
            nested.put(obs, ended, self._restart(rows))
        self.waiting = Waiting(obs, ids, ended)
        return outcome

    def _new_seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _restart(self, indices: list[int]) -> Nested:
        begun = [self._episodes[index].begin(self._new_seed(), first=False) for index in indices]
        obs, infos = zip(*begun, strict=True)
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
            for row, info in enumerate(infos) if self._expects_no_mask and any(infos) else ():
                if mask_in(info) is not None and (over is None or not over[row]):
                    raise self._late_mask(row)
            return batch
        # Nothing reads a finished game's mask, and the game may be unable to give one.
        masks = [
            self._masks.everything_legal if over is not None and over[row] else self._mask(*pair)
            for row, pair in enumerate(zip(indices, infos, strict=True))
        ]
        return join_mask(batch, self._masks.stack(masks))

    def _mask(self, index: int, info: Any) -> Nested:
        if self.masks_from_info:
            return mask_in(info)
        return mask_from(self._envs[index])

    def state_dict(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "waiting": self.waiting,
            "episodes": [episode.state_dict() for episode in self._episodes],
        }

    def load_state_dict(self, state: State, returns: Sequence[float]) -> None:
        if len(state["episodes"]) != self.num_envs:
            raise UsageError(
                f"The run had {len(state['episodes'])} environments, not {self.num_envs}."
            )
        self._rng.bit_generator.state = state["rng"]
        self.waiting, self._resting, self.unused_seed = Waiting(*state["waiting"]), False, None
        try:
            for index, saved in enumerate(state["episodes"]):
                if last := self._episodes[index].restore(saved):
                    self._require_waiting(index, *last, returns[index])
        except RefusedStateError:
            raise
        except NotRestorableError:
            for episode, saved in zip(self._episodes, state["episodes"], strict=True):
                episode.load_carried(saved)
            raise
        finally:
            for episode, saved in zip(self._episodes, state["episodes"], strict=True):
                episode.load_statistics(saved["statistics"])

    def _require_waiting(self, index: int, obs: Any, info: Any, total: float) -> None:
        found, saved = self._observe([index], [obs], [info]), nested.take(self.waiting.obs, [index])
        same_return = math.isclose(self._episodes[index].replayed_return, total, abs_tol=1e-9)
        if not (same_return and all(nested.leaves(nested.apply(np.array_equal, saved, found)))):
            raise NotRestorableError(ANOTHER_EPISODE)

    def close(self) -> None:
        for env in self._envs:
            env.close()

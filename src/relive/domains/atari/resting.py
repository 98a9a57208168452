"""Games for evaluation, which need not be emulated once they are over."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from relive.base.errors import UsageError
from relive.base.nested import Array


class RestingGames(VectorEnv[Any, Any, Any]):
    """Joins vector environments of one game each, which step side by side.

    A single one would step all its games until the last has ended, and a game that is stuck lasts
    27,000 steps.
    """

    follows_ale = True
    """Its `info` is that of ale-py's vector environment."""

    def __init__(self, games: Sequence[Any]) -> None:
        self._games, self.num_envs, first = games, len(games), games[0]
        self.metadata, self.spec = first.metadata, first.spec
        self.single_observation_space = first.single_observation_space
        self.single_action_space = first.single_action_space
        self.observation_space = batch_space(self.single_observation_space, len(games))
        self.action_space = batch_space(self.single_action_space, len(games))

    def rest_when_over(self) -> None:
        """Until the next `reset`, a game that has ended stays as it is, without rewards."""
        self._may_rest = True

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        if options and "reset_mask" in options:
            raise UsageError("An evaluation's games are reset together. Leave out reset_mask.")
        self._may_rest, self._playing = False, list(range(self.num_envs))
        seeds = seed + np.arange(self.num_envs) if isinstance(seed, int) else seed
        seeds = [None] * self.num_envs if seeds is None else list(map(int, seeds))
        obs, infos = zip(
            *(game.reset(seed=own) for game, own in zip(self._games, seeds, strict=True)),
            strict=True,
        )
        self._obs = np.concatenate(obs)
        self._info = {key: np.concatenate([info[key] for info in infos]) for key in infos[0]}
        self._info["env_id"] = np.arange(self.num_envs)
        return self._obs, self._info

    def step(self, actions: Array) -> Any:
        rewards, (terminated, truncated) = (
            np.zeros(self.num_envs),
            np.zeros((2, self.num_envs), bool),
        )
        obs, info = self._obs.copy(), {key: each.copy() for key, each in self._info.items()}
        finals: dict[str, Array] = {}
        for place in self._playing:
            self._games[place].send(actions[place : place + 1])
        for place in self._playing:
            row = slice(place, place + 1)
            obs[row], rewards[row], terminated[row], truncated[row], own = self._games[place].recv()
            for key in info.keys() - {"env_id"}:
                info[key][row] = own[key]
            if "final_obs" in own:
                finals.setdefault("final_obs", obs.copy())[row] = own["final_obs"]
        if self._may_rest:
            self._playing = [each for each in self._playing if not (terminated | truncated)[each]]
        self._obs, self._info = obs, info
        return obs, rewards, terminated, truncated, info | finals

    def close_extras(self, **kwargs: Any) -> None:
        for game in self._games:
            game.close(**kwargs)

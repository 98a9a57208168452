"""The rhythm game as a Gymnasium environment, single and vectorised."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.nested import Array, Nested
from relive.base.state import State
from relive.domains.rhythm.games import Games, GameSettings
from relive.domains.rhythm.rules import STEPS_PER_SECOND

Info = dict[str, Any]


class RhythmEnv(gym.Env[Array, Nested]):
    """One game, set up by the fields of `GameSettings`. `info` holds the score so far."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": STEPS_PER_SECOND}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self._games = Games(1, GameSettings(**settings))
        self.observation_space = self._games.observation_space
        self.action_space = self._games.action_space
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self._games.start(0, seed)
        return self._games.observe()[0], self._score()

    def step(self, action: Nested) -> tuple[Array, float, bool, bool, Info]:
        rewards, ended = self._games.step(nested.apply(lambda part: [part], action))
        return self._games.observe()[0], float(rewards[0]), bool(ended[0]), False, self._score()

    def render(self) -> Any:
        return self._games.render()[0]

    def verdicts(self) -> list[Array]:
        """For each stroke of the chart, its points as records of `judge.POINT`."""
        return self._games.verdicts(0)

    def state_dict(self) -> State:
        return self._games.state_dict()

    def load_state_dict(self, state: State) -> None:
        self._games.load_state_dict(state)

    def _score(self) -> Info:
        return {key: int(values[0]) for key, values in self._games.scores().items()}


class RhythmVectorEnv(VectorEnv[Array, Nested, Array]):
    """Many games in one compiled call. One that ends starts again in the same step."""

    metadata = RhythmEnv.metadata | {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(self, num_envs: int = 1, render_mode: str | None = None, **settings: Any) -> None:
        if num_envs < 1:
            raise UsageError(f"num_envs must be at least 1, not {num_envs}.")
        self._games = Games(num_envs, GameSettings(**settings))
        self.num_envs, self.render_mode = num_envs, render_mode
        self.single_observation_space = self._games.observation_space
        self.single_action_space = self._games.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Array, Info]:
        rows = np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs)))
        for row in rows.tolist():
            if isinstance(seed, Sequence):
                self._games.start(row, seed[row])
            else:
                self._games.start(row, None if seed is None else seed + row)
        return self._games.observe(), {}

    def step(self, actions: Nested) -> tuple[Array, Array, Array, Array, Info]:
        rewards, ended = self._games.step(actions)
        observations, info = self._games.observe(), {}
        if ended.any():
            final = np.full(self.num_envs, None)
            scores = self._games.scores()
            scores |= {f"_{key}": ended.copy() for key in scores}
            info = {"final_obs": final, "final_info": scores}
            info |= {f"_{key}": ended.copy() for key in info}
            for row in np.flatnonzero(ended).tolist():
                final[row] = observations[row].copy()
                self._games.start(row)
                observations[row] = self._games.observe(slice(row, row + 1))[0]
        return observations, rewards, ended, np.zeros_like(ended), info

    def render(self) -> tuple[Any, ...]:
        return tuple(self._games.render())

    def state_dict(self) -> State:
        return self._games.state_dict()

    def load_state_dict(self, state: State) -> None:
        self._games.load_state_dict(state)

"""Atari steps for the store's benchmarks, from random play or from a trained agent."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode

import relive

NUM_ENVS = 16


class Step(NamedTuple):
    """In the order of `Replay.add`."""

    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


def play(game: str, seed: int = 0, run: Path | None = None) -> Iterator[Step]:
    """Endless vector steps of 4x84x84 stacks, with sticky actions and lives as episodes."""
    env, random = _make(game, 84), np.random.default_rng(seed)
    obs, _ = env.reset(seed=seed)
    if run is not None:
        # The agent may see smaller frames, so it watches a twin of the same game.
        agent = relive.load(run)
        twin = _make(game, agent.observation_space.shape[-1])
        seen, _ = twin.reset(seed=seed)
    while True:
        if run is None:
            action = random.integers(env.single_action_space.n, size=NUM_ENVS)
        else:
            action = np.asarray(agent.act(seen), np.int64)
            seen = twin.step(action)[0]
        following, reward, terminated, truncated, info = env.step(action)
        next_obs, done = following, terminated | truncated
        if done.any():
            next_obs = np.where(done[:, None, None, None], info["final_obs"], following)
        yield Step(obs, action, reward.astype(np.float32), next_obs, terminated, truncated)
        obs = following


def _make(game: str, size: int) -> AtariVectorEnv:
    return AtariVectorEnv(
        game,
        NUM_ENVS,
        num_threads=1,
        img_height=size,
        img_width=size,
        repeat_action_probability=0.25,
        episodic_life=True,
        autoreset_mode=AutoresetMode.SAME_STEP,
    )

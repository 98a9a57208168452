"""DQN on CartPole and SAC on Pendulum without their velocities, with and without a memory."""

import statistics
import tempfile
from functools import partial

import gymnasium as gym
import tyro

import relive

TASKS = {
    "dqn": ("CartPole-v1", [0, 2], 60_000, partial(relive.DQN, train_every=4, batch_size=128)),
    "sac": ("Pendulum-v1", [0, 1], 20_000, partial(relive.SAC, train_every=2)),
}


def positions_only(env_id, kept):
    env = gym.make(env_id)
    space = gym.spaces.Box(env.observation_space.low[kept], env.observation_space.high[kept])
    return gym.wrappers.TransformObservation(env, lambda obs: obs[kept], space)


def main(algorithms: tuple[str, ...] = tuple(TASKS), seeds: int = 3):
    """Print the mean of 50 fresh episodes for each seed from 0."""
    for name in algorithms:
        env_id, kept, steps, kind = TASKS[name]
        env = partial(positions_only, env_id, kept)
        for seed in range(seeds):
            for memory in (32, 0):
                algorithm = kind(memory=memory, normalize_observations=True)
                with tempfile.TemporaryDirectory() as out:
                    relive.train(env, algorithm, steps=steps, num_envs=4, seed=seed, out=out)
                    score = statistics.fmean(relive.evaluate(out, env, episodes=50))
                print(f"{name}, memory {memory}, seed {seed}: {score:.1f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)

"""What actor processes gain, as ratios measured in one run.

    python benchmarks/actors.py [--repeats N] [--seconds S]

Every figure is whole PPO training, updates included and start-up left out, on CartPole with a cost
added to each step. SB3 gets the same settings and the same number of processes.

- busy: each step computes for some milliseconds, so cores are the limit.
- uneven: a step waits 1 ms, but one in ten waits 20 ms, as with a simulator on another machine.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import tyro

ROLLOUT, EPOCHS, BATCH = 64, 4, 128


@dataclass(frozen=True)
class Arguments:
    repeats: int = 3
    seconds: float = 1.5
    """For each measurement."""
    milliseconds: tuple[float, ...] = (1, 4)
    """What a step of the busy environment computes for."""
    processes: int = 8
    """For the uneven environment."""


class Busy(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any, milliseconds: float) -> None:
        super().__init__(env)
        self._seconds = milliseconds / 1000

    def step(self, action: Any) -> Any:
        done = time.thread_time() + self._seconds
        while time.thread_time() < done:
            pass
        return self.env.step(action)


class Uneven(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        time.sleep(0.020 if np.random.default_rng().random() < 0.1 else 0.001)
        return self.env.step(action)


def ours(cost: Any, seconds: float, seed: int, **settings: Any) -> float:
    import relive

    with tempfile.TemporaryDirectory() as out:
        run = relive.train(
            lambda: cost(gym.make("CartPole-v1")),
            relive.PPO(rollout_steps=ROLLOUT, epochs=EPOCHS, batch_size=BATCH),
            minutes=seconds / 60,
            seed=seed,
            out=out,
            eval_episodes=0,
            **settings,
        )
    return run.steps / run.seconds


def sb3(cost: Any, seconds: float, seed: int, processes: int) -> float:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv

    torch.set_num_threads(1)
    envs = SubprocVecEnv([lambda: cost(gym.make("CartPole-v1"))] * processes, "fork")
    model = PPO("MlpPolicy", envs, n_steps=ROLLOUT, n_epochs=EPOCHS, batch_size=BATCH, seed=seed)
    model.learn(1)
    started, before = time.perf_counter(), model.num_timesteps
    while time.perf_counter() - started < seconds:
        model.learn(1, reset_num_timesteps=False)
    rate = (model.num_timesteps - before) / (time.perf_counter() - started)
    envs.close()
    return float(rate)


def compare(title: str, repeats: int, contenders: Mapping[str, Callable[[int], float]]) -> None:
    """The contenders take turns, and each is set against the first of its own turn."""
    rates = np.array([[run(seed) for run in contenders.values()] for seed in range(repeats)])
    print(title)
    for name, own, ratios in zip(contenders, rates.T, (rates / rates[:, :1]).T, strict=True):
        print(
            f"  {name:<28}{statistics.median(own):7,.0f} steps/s  {statistics.median(ratios):.2f}x "
            f"({ratios.min():.2f} to {ratios.max():.2f})",
            flush=True,
        )


def main(arguments: Arguments) -> None:
    seconds, count = arguments.seconds, arguments.processes
    ours(gym.Wrapper, 0.1, 0)  # Loads the kernels.
    for milliseconds in arguments.milliseconds:
        busy = partial(ours, partial(Busy, milliseconds=milliseconds), seconds, num_envs=8)
        contenders = {
            "no actors": busy,
            "1 actor": partial(busy, actors=1),
            "2 actors": partial(busy, actors=2),
            "2 actors, asynchronous": partial(busy, actors=2, asynchronous=True),
        }
        compare(f"busy for {milliseconds:g} ms, 8 environments", arguments.repeats, contenders)
    uneven = partial(ours, Uneven, seconds, actors=count)
    contenders = {
        "SB3 SubprocVecEnv": partial(sb3, Uneven, seconds, processes=count),
        "actors": uneven,
        "actors, asynchronous": partial(uneven, asynchronous=True),
    }
    compare(f"uneven, {count} environments in {count} processes", arguments.repeats, contenders)


if __name__ == "__main__":
    main(tyro.cli(Arguments))

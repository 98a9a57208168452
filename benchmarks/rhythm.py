"""The rhythm game: real charts, Stable-Baselines3 on flattened actions, and 5 lanes of 50.

    python benchmarks/rhythm.py charts [--run DIR]    a player beside the scripted one
    python benchmarks/rhythm.py sb3                   2 of 7 at equal CPU time
    python benchmarks/rhythm.py wide                  5 of 50, which cannot be flattened

Training runs on one thread and stops on CPU time, so every schedule is held constant. A score is
the share of Perfects in greedy play on 32 generated charts that no training has seen.
"""

import functools
import itertools
import math
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch
import tyro
from stable_baselines3 import PPO as SB3PPO
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import relive
from relive.base import nested
from relive.domains.rhythm import ENV_ID, read_chart
from relive.domains.rhythm.judge import GRADES
from relive.domains.rhythm.play import SHIPPED_PLAYER, play
from relive.domains.rhythm.presets import PRESETS

PRESET = PRESETS["ppo"]["notes"]
ENDLESS = 10**10
Trained = tuple[Callable[[np.ndarray], Any], int]
"""A greedy policy for a batch of observations, and the steps that it was trained for."""


@dataclass(frozen=True)
class Arguments:
    part: tyro.conf.Positional[Literal["charts", "sb3", "wide"]]
    data: Path = Path(os.environ.get("RELIVE_DATA", "data"))
    """The folder that holds rhythm/."""
    run: Path = SHIPPED_PLAYER
    seconds: float = 30
    """Of CPU time, for each training."""
    seeds: int = 3
    mlp_learning_rate: float = 3e-3
    mlp_width: int = 128
    mlp_entropy_weight: float = 0.02


def train_relive(seed: int, seconds: float, game: dict[str, int], **settings: Any) -> Trained:
    constant = {"final_learning_rate_scale": 1, "final_entropy_scale": 1}
    with tempfile.TemporaryDirectory() as folder:
        stop = time.process_time() + seconds
        run = relive.train(
            ENV_ID,
            relive.PPO(**constant, **settings),
            steps=ENDLESS,
            seed=seed,
            out=Path(folder, "run"),
            env_args=game,
            callback=lambda _: time.process_time() < stop,
            log_every=2048,
            eval_episodes=0,
        )
        return run.agent.act, run.steps


class Flattened(DummyVecEnv):
    """The same compiled vector environment for SB3, with one number for each whole action."""

    def __init__(self, num_envs: int, seed: int) -> None:
        self._games = gym.make_vec(ENV_ID, num_envs, **PRESET["env_args"])
        self._seed = seed * num_envs
        pairs = itertools.combinations(range(7), 2)
        table = np.array(list(itertools.product(pairs, itertools.product(range(3), repeat=2))))
        self.actions = {"items": table[:, 0], "sub_actions": table[:, 1]}
        self.envs = [gym.Env() for _ in range(num_envs)]  # Only asked for their render mode.
        spaces = self._games.single_observation_space, gym.spaces.Discrete(len(table))
        super(DummyVecEnv, self).__init__(num_envs, *spaces)

    def reset(self) -> np.ndarray:
        return self._games.reset(seed=self._seed)[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._chosen = nested.take(self.actions, actions)

    def step_wait(self) -> tuple[Any, ...]:
        observations, rewards, ended, _, _ = self._games.step(self._chosen)
        return observations, rewards, ended, [{} for _ in ended]


def train_sb3(
    seed: int, seconds: float, learning_rate: float, width: int, entropy: float
) -> Trained:
    """With the preset's settings and the same normalisation as relive's MLP."""
    stop, own = time.process_time() + seconds, PRESET["ppo"]
    flattened = Flattened(PRESET["run"]["num_envs"], seed)
    env = VecNormalize(flattened, gamma=own["gamma"])
    model = SB3PPO(
        "MlpPolicy",
        env,
        learning_rate=learning_rate,
        n_steps=own["rollout_steps"],
        batch_size=own["batch_size"],
        n_epochs=own["epochs"],
        gamma=own["gamma"],
        gae_lambda=own["gae_lambda"],
        ent_coef=entropy,
        policy_kwargs={"net_arch": [width, width]},
        seed=seed,
        device="cpu",
    )
    model.learn(ENDLESS, ConvertCallback(lambda *_: time.process_time() < stop))

    def act(observations: np.ndarray) -> Any:
        numbers, _ = model.predict(env.normalize_obs(observations), deterministic=True)
        return nested.take(flattened.actions, numbers)

    return act, model.num_timesteps


def perfect_share(act: Callable[[np.ndarray], Any], game: dict[str, int]) -> float:
    envs = gym.make_vec(ENV_ID, 32, difficulty=0.7, **game)
    observations, _ = envs.reset(seed=2**40)
    playing, counts = np.ones(envs.num_envs, bool), np.zeros(len(GRADES))
    while playing.any():
        observations, _, ended, _, info = envs.step(act(observations))
        if ended.any():
            counts += [info["final_info"][grade][playing & ended].sum() for grade in GRADES]
            playing &= ~ended
    return counts[0] / counts.sum()


def compare(
    trainers: dict[str, Callable[..., Trained]], game: dict[str, int], arguments: Arguments
) -> None:
    means = {}
    for name, train in trainers.items():
        train(0, 0.0)  # Imports and compiles outside the measured time.
        results = [train(seed, arguments.seconds) for seed in range(arguments.seeds)]
        shares = [perfect_share(act, game) for act, _ in results]
        means[name] = fmean(shares)
        each = ", ".join(f"{share:.1%}" for share in shares)
        steps = fmean(steps for _, steps in results)
        print(f"{name:<28}{means[name]:6.1%} Perfect ({each}) after {steps:,.0f} steps", flush=True)
    *others, baseline = means
    for name in others:
        print(f"{name} / {baseline}: {means[name] / max(means[baseline], 1e-9):.2f}")


def against_sb3(arguments: Arguments) -> None:
    rate, width = arguments.mlp_learning_rate, arguments.mlp_width
    entropy = arguments.mlp_entropy_weight
    mlp = {"hidden": (width, width), "learning_rate": rate, "entropy_weight": entropy}
    sb3 = {"width": width, "learning_rate": rate, "entropy": entropy}
    trainers = {
        "relive, lane network": functools.partial(train_relive, game={}),
        "relive, MLP": functools.partial(train_relive, game={}, network="auto", **mlp),
        "SB3, MLP, 189 actions": functools.partial(train_sb3, **sb3),
    }
    compare(trainers, {}, arguments)


def wide(arguments: Arguments) -> None:
    game = {"lanes": 50, "fingers": 5}
    print(f"5 of 50 lanes with 3 gestures are {math.comb(50, 5) * 3**5:,} actions.")
    space = gym.make_vec(ENV_ID, 32, **game).action_space
    space.seed(0)
    print(f"{'random actions':<28}{perfect_share(lambda _: space.sample(), game):6.1%} Perfect")
    small = {"rollout_steps": 8, "batch_size": 128}  # A step holds seven times as many lanes.
    trainer = functools.partial(train_relive, game=game, **small)
    compare({"relive, lane network": trainer}, game, arguments)


def charts(arguments: Arguments) -> None:
    print(f"{'chart':<28}{'fingers':>8}{'notes':>7}{'scripted':>10}{'learned':>9}{'share':>8}")
    for file in sorted((arguments.data / "rhythm").glob("*/*")):
        chart = read_chart(file)
        fingers = max(chart.busiest()[0], 2)
        ceiling, learned = (
            play(chart, weights, fingers=fingers)["perfect"] for weights in (None, arguments.run)
        )
        name, notes = f"{file.parent.name}/{file.name}", len(chart.notes)
        print(f"{name:<28}{fingers:>8}{notes:>7}{ceiling:>10}{learned:>9}{learned / notes:>8.1%}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    parsed = tyro.cli(Arguments, description=__doc__)
    {"charts": charts, "sb3": against_sb3, "wide": wide}[parsed.part](parsed)

"""Hindsight replay: what it solves with no settings, and its speed beside SB3's.

The Fetch tasks need an environment with `gymnasium-robotics` and `mujoco<3.12`.
"""

import functools
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

import gymnasium as gym
import torch
import tyro

import relive

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from goal_environments import BitFlipping, Reaching

EPISODES, FRESH_SEED = 100, 10_000
TASKS = {
    "bits": (BitFlipping, {"steps": 100_000}),
    "reaching": (Reaching, {"steps": 20_000}),
    "FetchReach": ("gymnasium_robotics:FetchReach-v4", {"steps": 20_000}),
    "FetchPush": ("gymnasium_robotics:FetchPush-v4", {"minutes": 10}),
}


def success_rate(agent, env):
    env, successes = gym.make(env) if isinstance(env, str) else env(), 0
    for episode in range(EPISODES):
        (obs, _), ended = env.reset(seed=FRESH_SEED + episode), False
        while not ended:
            obs, _, terminated, truncated, info = env.step(agent.act(obs))
            ended = terminated or truncated
        successes += bool(info["is_success"])
    return successes / EPISODES


def learn(task, seed, without):
    env, budget = TASKS[task]
    with tempfile.TemporaryDirectory() as out:
        run = relive.train(env, seed=seed, out=f"{out}/with", **budget)
        line = f"{task}, seed {seed}: {success_rate(run.agent, env):.0%} in {run.steps:,} steps"
        if without:
            config = run.folder / "config.toml"
            off = (relive.DQN if task == "bits" else relive.SAC)(hindsight=0)
            plain = relive.train(env, off, config=config, out=f"{out}/without")
            line += f"; {success_rate(plain.agent, env):.0%} without hindsight"
    print(line, flush=True)


def steps_a_second(train, steps):
    """From the difference of two runs, which leaves start-up out."""
    seconds = []
    for budget in (steps // 4, steps // 4, steps):
        started = time.perf_counter()
        train(budget)
        seconds.append(time.perf_counter() - started)
    return (steps - steps // 4) / (seconds[2] - seconds[1])


def with_sb3(seed, steps):
    from stable_baselines3 import SAC, HerReplayBuffer

    network = {"policy_kwargs": {"net_arch": [64, 64]}, "learning_starts": 200}
    SAC(
        "MultiInputPolicy", Reaching(), replay_buffer_class=HerReplayBuffer, seed=seed, **network
    ).learn(steps)


def with_relive(seed, steps):
    """SB3's defaults: one environment, and an update of 256 steps for each step."""
    algorithm = relive.SAC(
        hidden=(64, 64),
        batch_size=256,
        learning_starts=200,
        train_every=1,
        updates=1,
        actor_every=1,
        bins=0,
        layer_norm=False,
        normalize_observations=False,
        normalize_rewards=False,
        goal_offset=False,
    )
    with tempfile.TemporaryDirectory() as out:
        options = {"num_envs": 1, "eval_episodes": 0, "seed": seed, "out": out}
        relive.train(Reaching, algorithm, steps=steps, **options)


def speed(seeds):
    torch.set_num_threads(1)
    ratios = []
    for seed in seeds:
        ours = steps_a_second(functools.partial(with_relive, seed), 8_000)
        theirs = steps_a_second(functools.partial(with_sb3, seed), 2_000)
        ratios.append(ours / theirs)
        print(f"seed {seed}: relive {ours:,.0f} steps a second, SB3 {theirs:,.0f}", flush=True)
    print(f"Ratio {statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})")


def main(
    parts: tuple[Literal["bits", "reaching", "FetchReach", "FetchPush", "speed"], ...] = (
        "bits",
        "reaching",
        "speed",
    ),
    seeds: tuple[int, ...] = (0, 1, 2),
    without: bool = True,
):
    """Print the share of 100 fresh episodes that end at their goal.

    Args:
        parts: Which to run.
        seeds: One run for each.
        without: Also train with the same settings and no hindsight.
    """
    for part in parts:
        if part == "speed":
            speed(seeds)
        else:
            for seed in seeds:
                learn(part, seed, without)


if __name__ == "__main__":
    tyro.cli(main)

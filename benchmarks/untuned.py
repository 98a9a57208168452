"""What `relive train ENV --minutes 5 --preset none` reaches, beside SB3's and SBX's defaults.

Every run is a fresh process on cores of its own. Each result is added to a file of JSON lines, so
a benchmark that is stopped goes on where it was. Prints a Markdown table, and draws the curves.
"""

import importlib
import json
import os
import queue
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import tyro

EPISODES, RANDOM_EPISODES, FRESH_SEED, CAP = 30, 30, 10_000, 1.1


class Task(NamedTuple):
    tuned: float
    """The best of RL Zoo's PPO, DQN and SAC, with settings tuned for the task."""
    aside: str = ""
    """Why it is left out of the mean. One that is held out had no part in choosing the settings."""


TASKS = {
    "LunarLander-v3": Task(242),
    "LunarLanderContinuous-v3": Task(271),
    "MountainCar-v0": Task(-101),
    "BipedalWalker-v3": Task(298),
    "Hopper-v5": Task(2_410),
    "Walker2d-v5": Task(3_863),
    "HalfCheetah-v5": Task(9_535),
    "minigrid:MiniGrid-DoorKey-5x5-v0": Task(0.96),
    "Acrobot-v1": Task(-74, "held out"),
    "Ant-v5": Task(4_616, "many joints"),
    "Humanoid-v5": Task(6_232, "many joints"),
    "Swimmer-v5": Task(346, "a late reward"),
    "minigrid:MiniGrid-Empty-Random-5x5-v0": Task(0.97, "held out"),
}


def with_relive(task, seed, minutes):
    import relive

    with tempfile.TemporaryDirectory() as out:
        run = relive.train(task, minutes=minutes, seed=seed, preset=None, out=out)
        curve = [(line["progress"], line["return"]) for line in run.metrics if "return" in line]
        return gym.make(task), run.agent.act, run.agent.reset, run.steps, curve


def with_peer(library, task, seed, minutes):
    """Its default SAC where that applies, and otherwise its default PPO."""
    env, curve = gym.make(task), []
    if isinstance(env.observation_space, gym.spaces.Dict):  # Neither reads MiniGrid's text.
        env = gym.wrappers.FlattenObservation(gym.wrappers.FilterObservation(env, ["image"]))
    module = importlib.import_module({"sb3": "stable_baselines3"}.get(library, library))
    kind = module.SAC if isinstance(env.action_space, gym.spaces.Box) else module.PPO
    model, started = kind("MlpPolicy", env, seed=seed, device="cpu"), time.perf_counter()

    def watch(local, _):
        progress = (time.perf_counter() - started) / (60 * minutes)
        curve.extend((progress, one["episode"]["r"]) for one in local["infos"] if "episode" in one)
        return progress < 1

    model.learn(10**9, callback=watch)

    def act(obs):
        return model.predict(obs, deterministic=True)[0]

    return env, act, lambda: None, model.num_timesteps, curve


def play(env, act, episodes, reset=lambda: None):
    """The mean return, and how far a body got: one that only stands earns much too."""
    total = distance = 0.0
    for episode in range(episodes):
        (obs, _), ended = env.reset(seed=FRESH_SEED + episode), False
        reset()
        while not ended:
            obs, reward, terminated, truncated, info = env.step(act(obs))
            total, ended = total + float(reward), terminated or truncated
        distance += info.get("x_position", 0)
    return total / episodes, distance / episodes


def run_here(library, task, seed, minutes, cores, cpu_time):
    os.sched_setaffinity(0, cores)
    if cpu_time:
        time.perf_counter = time.process_time
    if library == "relive":
        env, act, reset, steps, curve = with_relive(task, seed, minutes)
    else:
        env, act, reset, steps, curve = with_peer(library, task, seed, minutes)
    env.action_space.seed(0)
    pieces = np.array_split(np.array(curve, float), min(len(curve), 40)) if curve else []
    score, distance = play(env, act, EPISODES, reset)
    return {
        "score": score,
        "distance": distance,
        "random": play(env, lambda _: env.action_space.sample(), RANDOM_EPISODES)[0],
        "steps": steps,
        "curve": [piece.mean(0).tolist() for piece in pieces],
    }


def run_all(keys, results, count, cpu_time):
    cores, usable = queue.SimpleQueue(), sorted(os.sched_getaffinity(0))
    for first in range(0, len(usable) - count + 1, count):
        cores.put(usable[first : first + count])

    def run_apart(key):
        job = json.dumps([*key, own := cores.get(), cpu_time])
        command = [sys.executable, __file__, "--child", job]
        environment = os.environ | {"OMP_NUM_THREADS": str(count)}
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)
        cores.put(own)
        output.check_returncode()
        with results.open("a") as file:
            print(json.dumps([key, json.loads(output.stdout.splitlines()[-1])]), file=file)

    with ThreadPoolExecutor(cores.qsize()) as pool:
        list(pool.map(run_apart, keys))


def read(results):
    lines = results.read_text().splitlines() if results.exists() else []
    return {tuple(key): result for key, result in map(json.loads, lines)}


def print_table(runs, tasks, libraries):
    print("| Task | Zoo, tuned |", " | ".join(f"{name} | Share" for name in libraries), "|")
    print("|---|--:|" + "--:|--:|" * len(libraries))
    shares = {library: [] for library in libraries}
    for task in tasks:
        tuned, aside = TASKS[task]
        cells = [short(task) + (f" ({aside})" if aside else ""), f"{tuned:,}"]
        for library in libraries:
            scores = [run["score"] for run in runs[library, task]]
            score, random = statistics.median(scores), runs[library, task][0]["random"]
            share = min((score - random) / (tuned - random), CAP)
            shares[library] += [] if aside else [share]
            ends = f" ({min(scores):,.4g} to {max(scores):,.4g})" if len(scores) > 1 else ""
            if distance := statistics.median(run["distance"] for run in runs[library, task]):
                ends += f", {distance:.0f} m"
            cells += [f"{score:,.4g}{ends}", f"{share:.2f}"]
        print("|", " | ".join(cells), "|")
    means = (f"| {statistics.fmean(own):.2f}" if own else "|" for own in shares.values())
    print("| Mean, without those set aside | |", " | ".join(means), "|")


def draw(runs, tasks, libraries, minutes, picture):
    rows = -(-len(tasks) // 4)
    figure, grid = plt.subplots(rows, 4, figsize=(12, 2.6 * rows), layout="constrained")
    for axes, task in zip(grid.flat, tasks, strict=False):
        axes.set_title(short(task), fontsize=10)
        axes.axhline(TASKS[task].tuned, color="gray", linestyle="--", label="Zoo, tuned")
        for color, library in enumerate(libraries):
            for run in runs[library, task]:
                progress, returns = np.reshape(run["curve"], (-1, 2)).T
                axes.plot(progress * minutes, returns, f"C{color}", label=library)
    for axes in grid.flat[len(tasks) :]:
        axes.remove()
    lines, names = grid.flat[0].get_legend_handles_labels()
    legend = dict(zip(names, lines, strict=True))
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=len(legend))
    figure.supxlabel("Minutes")
    figure.supylabel("Return while training")
    figure.savefig(picture, dpi=80)


def short(task):
    return task.rpartition(":")[2]


def main(
    tasks: tuple[str, ...] = tuple(TASKS),
    libraries: tuple[str, ...] = ("relive", "sb3", "sbx"),
    seeds: tuple[int, ...] = (100, 101, 102),
    minutes: float = 5.0,
    cores: int = 1,
    cpu_time: bool = False,
    out: Path = Path("runs/untuned"),
):
    """Score each library as its share of the way from random play to RL Zoo's best, up to 1.1.

    Args:
        tasks: Which to run.
        libraries: Which to run them with.
        seeds: A task's score is the median over these.
        minutes: The budget of each run.
        cores: How many each run has.
        cpu_time: Count the budget in CPU time, for one core of a busy machine.
        out: The folder for the results and the curves.
    """
    out.mkdir(parents=True, exist_ok=True)
    results = out / "results.jsonl"
    keys = [(name, task, seed, minutes) for seed in seeds for name in libraries for task in tasks]
    run_all([key for key in keys if key not in read(results)], results, cores, cpu_time)
    runs, found = {}, read(results)
    for key in keys:
        runs.setdefault(key[:2], []).append(found[key])
    print_table(runs, tasks, libraries)
    draw(runs, tasks, libraries, minutes, out / "curves.png")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(run_here(*json.loads(sys.argv[2]))))
    else:
        tyro.cli(main)

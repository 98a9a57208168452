"""Kill runs at random moments, resume them, and compare them with runs that were never broken.

    python benchmarks/soak.py [--kills N] [--seed S]

Each trial kills a run with SIGKILL, often kills its resumption too, and lets the last one finish.
Weights, best weights and metrics must then be the unbroken run's, byte for byte. The runs are
forked from this process, which has imported torch and compiled the kernels once.
"""

import itertools
import multiprocessing
import random
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import tyro

import relive
from relive.runs.metrics import read_metrics

CASES: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "dqn": (
        "CartPole-v1",
        relive.DQN(hidden=(32,), learning_starts=200, capacity=600, n_step=3, sampler="rank"),
        {"steps": 1200, "num_envs": 2},
    ),
    "ppo": ("Pendulum-v1", relive.PPO(rollout_steps=48, epochs=4), {"steps": 1500, "num_envs": 4}),
    "sac": (
        "Pendulum-v1",
        relive.SAC(hidden=(32, 32), batch_size=32, learning_starts=200, capacity=400),
        {"steps": 800},
    ),
    "ppo with actors": ("CartPole-v1", relive.PPO(), {"steps": 1500, "num_envs": 4, "actors": 2}),
}
RECORDS = {"log_every": 50, "checkpoint_every": 170, "eval_every": 500, "eval_episodes": 1}


@dataclass(frozen=True)
class Arguments:
    kills: int = 50
    seed: int = 0
    cases: tuple[str, ...] = tuple(CASES)


def go_on(case: str, folder: Path) -> None:
    """What a user would do after a kill: resume, or start again if no run was made yet."""
    env, algorithm, options = CASES[case]
    if (folder / "config.toml").exists():
        relive.resume(folder)
    else:
        relive.train(env, algorithm, out=folder, preset=None, **RECORDS, **options)


def outcome(folder: Path) -> list[Any]:
    lines = read_metrics(folder / "metrics.jsonl")
    return [
        [{name: line[name] for name in line if "second" not in name} for line in lines],
        *((folder / f"{name}.safetensors").read_bytes() for name in ("weights", "best")),
    ]


def logged(folder: Path) -> int:
    metrics = folder / "metrics.jsonl"
    return metrics.stat().st_size if metrics.exists() else 0


def half_written(folder: Path) -> set[Path]:
    return set(folder.glob("checkpoint/.*.partial"))


def kill(case: str, folder: Path, after_bytes: float, in_checkpoint: bool, delay: float) -> str:
    """Returns where the kill landed. The moment follows the run's progress, whatever the load."""
    earlier = half_written(folder)
    run = multiprocessing.get_context("fork").Process(target=go_on, args=(case, folder))
    run.start()
    while run.is_alive() and logged(folder) < after_bytes:
        time.sleep(0.003)
    while in_checkpoint and run.is_alive() and not half_written(folder) - earlier:
        time.sleep(0.0003)
    time.sleep(0 if in_checkpoint else delay)
    run.kill()
    run.join()
    if run.exitcode == 0:
        return "missed"
    if run.exitcode != -9:
        raise SystemExit(f"{case}: the run failed by itself, with status {run.exitcode}")
    return "inside a checkpoint" if half_written(folder) - earlier else "elsewhere"


def main(arguments: Arguments) -> None:
    torch.set_num_threads(1)  # A process that has started threads cannot be forked safely.
    chance, landed = random.Random(arguments.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        for case in arguments.cases:
            go_on(case, Path(scratch, case))
        for trial, case in enumerate(itertools.cycle(arguments.cases)):
            if landed.total() >= arguments.kills:
                break
            whole, broken = Path(scratch, case), Path(scratch, str(trial))
            # A share below 0 kills at start-up, and two close ones kill a resumption at its start.
            for share in sorted(chance.uniform(-0.1, 1) for _ in range(chance.randint(1, 2))):
                moment = share * logged(whole), chance.random() < 0.4, chance.uniform(0, 0.03)
                if landed.total() < arguments.kills:
                    where = kill(case, broken, *moment)
                    landed.update([where] if where != "missed" else [])
            go_on(case, broken)
            if outcome(broken) != outcome(whole):
                raise SystemExit(f"Trial {trial} ({case}) did not end like the unbroken run.")
    print(
        f"{landed.total()} kills, {landed['inside a checkpoint']} of them inside a checkpoint, "
        f"in {trial} runs: all ended like the unbroken run"
    )


if __name__ == "__main__":
    main(tyro.cli(Arguments))

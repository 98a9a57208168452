"""Training speed beside SB3, SBX, RLtools and Tianshou, at equal settings on the same cores.

Every run is a fresh process, and the libraries take turns. Prints a Markdown table.
"""

import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import tyro

CLASSIC = ("relive", "sb3", "sbx", "tianshou")
LIBRARIES = (*CLASSIC, "rltools")


@dataclass(frozen=True)
class Case:
    algorithm: str
    env: str
    steps: int
    solved_at: float | None
    runs: tuple[str, ...]
    """Each is a library, or library:variant."""
    peer: str = "sb3"
    width: int = 256
    batch_size: int = 256
    """SAC's, as is the width of its layers."""


CASES = {
    "ppo": Case("ppo", "CartPole-v1", 100_000, 475, (*CLASSIC, "relive:preset")),
    "dqn": Case("dqn", "CartPole-v1", 50_000, 475, (*CLASSIC, "relive:preset")),
    "sac-64": Case("sac", "Pendulum-v1", 10_000, -200, ("relive", "rltools"), "rltools", 64, 100),
    "sac": Case("sac", "Pendulum-v1", 10_000, -200, LIBRARIES, "rltools"),
    "ppo-own": Case("ppo", "CartPole-v1", 100_000, 475, ("relive:own", "sb3:own")),
    "dqn-own": Case("dqn", "CartPole-v1", 50_000, 475, ("relive:own", "sb3:own")),
    "ppo-masks": Case("ppo", "Taxi-v4", 100_000, 0, ("relive:masks", "sb3:masks")),
    "ppo-memory": Case("ppo", "CartPole-v1", 30_000, 200, ("relive:memory", "sb3:memory")),
    "dqn-quantiles": Case("dqn", "CartPole-v1", 50_000, 475, ("relive:quantiles", "sb3:quantiles")),
    "ppo-pong": Case("ppo", "ALE/Pong-v5", 10_240, None, ("relive:bf16", "relive:fp32", "sb3")),
    "dqn-pong": Case("dqn", "ALE/Pong-v5", 10_000, None, ("relive:bf16", "relive:fp32", "sb3")),
    "pong-preset": Case("dqn", "ALE/Pong-v5", 30_000, None, ("relive:preset",)),
}


@dataclass
class Job:
    """One run, inside its process."""

    steps: int
    seed: int
    cores: int
    folder: str
    launched: float
    start_up: float | None = None
    times: list[float] = field(default_factory=list)
    curve: list[tuple[float, float]] = field(default_factory=list)

    def observe(self, seconds, mean_return):
        self.times.append(seconds)
        if self.start_up is None:
            self.start_up = time.time() - self.launched - seconds
        if mean_return is not None:
            self.curve.append((seconds, mean_return))


def run_here(name, run, steps, seed, cores, launched):
    case, (library, _, variant) = CASES[name], run.partition(":")
    with tempfile.TemporaryDirectory() as folder:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])
        job = Job(steps, seed, cores, folder, launched)
        taken, seconds, score = importlib.import_module(f"speed_cases.with_{library}").train(
            case, variant, job
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        scored = case.solved_at is not None
        solved = [when for when, value in job.curve if scored and value >= case.solved_at]
        return {
            "rate": taken / seconds,
            "solved": solved[0] if solved else None,
            "score": score() if scored else None,
            "start_up": job.start_up,
            "peak": peak,
        }


def run_apart(name, run, steps, seed, cores, earlier):
    # Settings that name another processor would halve the speed of RLtools's OpenBLAS.
    environment = {key: value for key, value in os.environ.items() if "OPENBLAS" not in key}
    environment |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(cores))
    if run.startswith("earlier"):
        run, environment["PYTHONPATH"] = run.replace("earlier", "relive"), str(earlier)
    job = json.dumps([name, run, steps, seed, cores, time.time()])
    command = [sys.executable, __file__, "--child", job]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def spread(values, form):
    """The median, with the range if there is one, and how many runs had no value."""
    found = [value for value in values if value is not None]
    if not found:
        return "-"
    middle, low, high = (format(pick(found), form) for pick in (statistics.median, min, max))
    text = middle if low == high else f"{middle} ({low} to {high})"
    return text if len(found) == len(values) else f"{text}, {len(found)} of {len(values)}"


def main(
    cases: tuple[str, ...] = tuple(CASES),
    libraries: tuple[str, ...] = LIBRARIES,
    seeds: int = 5,
    cores: int = 1,
    scale: float = 1.0,
    bf16: bool = True,
    earlier: Path | None = None,
):
    """Compare the libraries with each case's peer, or without it with the last one that ran.

    Args:
        cases: Which to run.
        libraries: Which to run them with.
        seeds: Runs of each, with seeds from 0.
        cores: How many each library may use.
        scale: A share of each case's steps, for a quick look at speed alone.
        bf16: Include the bfloat16 runs, which only a processor with AVX-512 bf16 gains from.
        earlier: The `src` folder of another version of relive, to run beside this one.
    """
    columns = {"rate": ",.0f", "solved": ".1f", "score": ".0f", "start_up": ".1f", "peak": ".0f"}
    print("| Case | Library | Ratio | Steps/s | Solved, s | Score | Start-up, s | Peak MB |")
    print("|---|---|" + "--:|" * 6)
    for name in cases:
        runs = [run for run in CASES[name].runs if run.partition(":")[0] in libraries]
        runs = [run for run in runs if bf16 or not run.endswith("bf16")]
        if earlier:
            runs += [run.replace("relive", "earlier") for run in runs if run.startswith("relive")]
        results = {run: [] for run in runs}
        for seed in range(seeds):
            for run in runs:
                steps = int(scale * CASES[name].steps)
                results[run].append(run_apart(name, run, steps, seed, cores, earlier))
        peer = results[next((run for run in runs if run.startswith(CASES[name].peer)), runs[-1])]
        for run, own in results.items():
            ratios = [ours["rate"] / theirs["rate"] for ours, theirs in zip(own, peer, strict=True)]
            cells = [spread([result[key] for result in own], form) for key, form in columns.items()]
            print("|", " | ".join([name, run, spread(ratios, ".2f"), *cells]), "|", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(run_here(*json.loads(sys.argv[2]))))
    else:
        tyro.cli(main)

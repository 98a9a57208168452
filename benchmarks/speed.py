"""Training speed beside Stable-Baselines3 and Tianshou, at equal settings on one thread.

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

import tyro

PEER = "sb3"
CLASSIC = ("relive", PEER, "tianshou")


@dataclass(frozen=True)
class Case:
    algorithm: str
    env: str
    steps: int
    solved_at: float | None
    runs: tuple[str, ...]
    """Each is a library, or library:variant."""


CASES = {
    "ppo": Case("ppo", "CartPole-v1", 100_000, 475, (*CLASSIC, "relive:preset")),
    "dqn": Case("dqn", "CartPole-v1", 50_000, 475, (*CLASSIC, "relive:preset")),
    "sac": Case("sac", "Pendulum-v1", 10_000, -200, CLASSIC),
    "ppo-own": Case("ppo", "CartPole-v1", 100_000, 475, ("relive:own", "sb3:own")),
    "dqn-own": Case("dqn", "CartPole-v1", 50_000, 475, ("relive:own", "sb3:own")),
    "ppo-pong": Case("ppo", "ALE/Pong-v5", 10_240, None, ("relive:bf16", "relive:fp32", PEER)),
    "dqn-pong": Case("dqn", "ALE/Pong-v5", 10_000, None, ("relive:bf16", "relive:fp32", PEER)),
}


@dataclass
class Job:
    """One run, inside its process."""

    steps: int
    seed: int
    folder: str
    launched: float
    start_up: float | None = None
    curve: list[tuple[float, float]] = field(default_factory=list)

    def observe(self, seconds, mean_return):
        if self.start_up is None:
            self.start_up = time.time() - self.launched - seconds
        if mean_return is not None:
            self.curve.append((seconds, mean_return))


def run_here(name, run, steps, seed, launched):
    case, (library, _, variant) = CASES[name], run.partition(":")
    with tempfile.TemporaryDirectory() as folder:
        job = Job(steps, seed, folder, launched)
        taken, seconds, score = importlib.import_module(f"speed_cases.with_{library}").train(
            case, variant, job
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        solved = [when for when, value in job.curve if case.solved_at and value >= case.solved_at]
        return {
            "rate": taken / seconds,
            "solved": solved[0] if solved else None,
            "score": score() if case.solved_at else None,
            "start_up": job.start_up,
            "peak": peak,
        }


def run_apart(name, run, steps, seed):
    command = [
        sys.executable,
        __file__,
        "--child",
        json.dumps([name, run, steps, seed, time.time()]),
    ]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.run(command, env=one_thread, stdout=subprocess.PIPE, check=True).stdout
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
    libraries: tuple[str, ...] = CLASSIC,
    seeds: int = 5,
    scale: float = 1.0,
    bf16: bool = True,
):
    """Compare the libraries. SB3 must be among them.

    Args:
        cases: Which to run.
        libraries: Which to run them with.
        seeds: Runs of each, with seeds from 0.
        scale: A share of each case's steps, for a quick look at speed alone.
        bf16: Include the bfloat16 runs, which only a processor with AVX-512 bf16 gains from.
    """
    columns = {"rate": ",.0f", "solved": ".1f", "score": ".0f", "start_up": ".1f", "peak": ".0f"}
    print("| Case | Library | Against SB3 | Steps/s | Solved, s | Score | Start-up, s | Peak MB |")
    print("|---|---|" + "--:|" * 6)
    for name in cases:
        runs = [run for run in CASES[name].runs if run.partition(":")[0] in libraries]
        runs = [run for run in runs if bf16 or not run.endswith("bf16")]
        results = {run: [] for run in runs}
        for seed in range(seeds):
            for run in runs:
                results[run].append(run_apart(name, run, int(scale * CASES[name].steps), seed))
        peer = next(results[run] for run in runs if run.startswith(PEER))
        for run, own in results.items():
            ratios = [ours["rate"] / theirs["rate"] for ours, theirs in zip(own, peer, strict=True)]
            cells = [spread([result[key] for result in own], form) for key, form in columns.items()]
            print("|", " | ".join([name, run, spread(ratios, ".2f"), *cells]), "|", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(run_here(*json.loads(sys.argv[2]))))
    else:
        tyro.cli(main)

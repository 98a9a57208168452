"""How well the default command learns: `relive train`, then `relive eval` on other episodes."""

import json
import subprocess
import sys
import tempfile

import tyro


def relive(*words):
    command = [sys.executable, "-m", "relive", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main(algorithm: str, env: str, /, seeds: int = 5, episodes: int = 100, minutes: float = 0):
    """Print one line for each seed from 0. Without minutes, the budget is the preset's."""
    budget = ["--minutes", minutes] if minutes else []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as out:
            run = relive("train", algorithm, env, "--seed", seed, "--out", out, *budget)
            score = relive("eval", out, "--episodes", episodes)["mean_return"]
        print(
            f"seed {seed}: {score:.1f} after {run['steps']:,} steps in {run['seconds']:.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)

"""How well the presets learn: train with the defaults, then score on other episodes."""

import statistics
import tempfile

import tyro

import relive


def main(algorithm: str, env: str, /, seeds: int = 5, episodes: int = 100):
    """Print what `relive train` and `relive eval` would give for each seed from 0."""
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as out:
            run = relive.train(env, getattr(relive, algorithm.upper())(), seed=seed, out=out)
            score = statistics.fmean(relive.evaluate(out, episodes=episodes))
        print(f"seed {seed}: {score:.1f} after {run.steps:,} steps", flush=True)


if __name__ == "__main__":
    tyro.cli(main)

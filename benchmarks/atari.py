"""What the default Atari preset reaches in a few minutes, beside MR.Q after 500,000 steps.

    python benchmarks/atari.py --out DIR [--games Boxing Qbert ...] [--minutes 10 | --steps 500000]

A share is the gain over random play, divided by MR.Q's, up to 1.5. Runs that are already in `--out`
are used again. A budget in minutes is meant for two idle cores.
"""

import json
import statistics
from pathlib import Path

import tyro

import relive

EPISODES = 10
LARGEST_SHARE = 1.5
# Random play is from DQN Zoo's table, and MR.Q's mean of ten seeds from Fujimoto et al. (2025).
RANDOM_AND_MRQ = {
    "Boxing": (0.1, 93.7),
    "Breakout": (1.7, 18.8),
    "Freeway": (0, 31.6),
    "Qbert": (164, 3_525),
    "Seaquest": (68, 1_770),
}


def result_of(game, budget, seed, out, without):
    """The steps that one run took, and its agent's scores in fresh games."""
    [(unit, amount)] = budget.items()
    folder = out / "-".join([game, f"{amount:g}", unit, str(seed), *without])
    result = folder / "result.json"
    if not result.exists():
        algorithm = relive.DQN(**{name: getattr(relive.DQN, name) for name in without})
        run = relive.train(f"ALE/{game}-v5", algorithm, seed=seed, out=folder, **budget)
        scores = relive.evaluate(folder, episodes=EPISODES)
        result.write_text(json.dumps({"steps": run.steps, "scores": list(scores)}))
    return json.loads(result.read_text())


def main(
    out: Path,
    games: tuple[str, ...] = tuple(RANDOM_AND_MRQ),
    minutes: float = 15,
    steps: int | None = None,
    seeds: tuple[int, ...] = (1, 2, 3),
    without: tuple[str, ...] = (),
):
    """Print each seed's mean score. `steps` takes the place of `minutes`.

    The settings named in `without` have DQN's own defaults, and not the preset's.
    """
    budget = {"steps": steps} if steps else {"minutes": minutes}
    print("| Game | Steps | Score by seed | Share |\n|---|--:|--:|--:|")
    for game in games:
        results = [result_of(game, budget, seed, out, without) for seed in seeds]
        steps = statistics.median(result["steps"] for result in results)
        means = [statistics.fmean(result["scores"]) for result in results]
        share = ""
        if game in RANDOM_AND_MRQ:
            random, anchor = RANDOM_AND_MRQ[game]
            share = (
                f"{min((statistics.fmean(means) - random) / (anchor - random), LARGEST_SHARE):.2f}"
            )
        scores = ", ".join(f"{mean:.1f}" for mean in means)
        print(f"| {game} | {steps:,.0f} | {scores} | {share} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

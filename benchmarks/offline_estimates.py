"""How often `offline estimate` declines, how often its interval holds, and how wide it is.

    python benchmarks/offline_estimates.py inventory heating Hopper-v5 --out DIR

What is already in `--out` is used again. docs/estimates.md describes the cases.
"""

import argparse
import json
import logging
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from offline_exact import PROBLEMS as EXACT

import relive
from relive import offline
from relive.base.errors import UsageError

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from exact_problems import write_rows
from simulated_problems import SIMULATED

RECORDED = {"LunarLander-v3": 150_000, "Hopper-v5": 200_000, "Walker2d-v5": 200_000}
"""The steps of the PPO run whose weights record the datasets."""
LOGGED_STEPS, SCORED_EPISODES, UPDATES = 40_000, 30, (300, 2_500)


class Case(NamedTuple):
    run: Path
    log: Path
    truth: float
    error: float
    """The standard error of the truth."""


def trained(log, updates, out):
    if not out.exists():
        offline.train(log, steps=updates, seed=0, out=out, progress=False)
    return out


def written_cases(name, folder, logs, first_seed):
    """Two agents, each estimated from fresh logs, with and without probabilities."""
    problem = (EXACT | SIMULATED)[name]()
    if not (source := folder / "source.csv").exists():
        # The agent of strict-loans learns from a log that explores, and so departs from the rule.
        teacher = SIMULATED["loans"]() if name == "strict-loans" else problem
        write_rows(source, teacher.rows(600, 0))
    for updates in UPDATES:
        run = trained(source, updates, folder / f"agent-{updates}")
        agent = relive.load(run)
        truth = (
            (problem.value(problem.policy_of(agent)), 0) if name in EXACT else problem.score(agent)
        )
        for episodes in (400, 4_000) if name == "sepsis" or problem.horizon == 1 else (8, 40, 300):
            for number in range(logs):
                rows = problem.rows(episodes, first_seed + updates + 10 * episodes + number)
                if number % 2 and "probability" in rows[0]:
                    at = rows[0].index("probability")
                    rows = [row[:at] + row[at + 1 :] for row in rows]
                yield Case(run, write_rows(folder / "fresh.csv", rows), *truth)


def snapshots(env, folder):
    """Five weights files from along a PPO run."""
    every, latest = RECORDED[env] // 5, folder / "ppo" / "weights.safetensors"

    def keep(line):
        if latest.exists():
            shutil.copy(latest, folder / f"ppo-{line['step'] // every}.safetensors")
        return True

    if not latest.exists():
        options = {"checkpoint_every": every // 4, "eval_episodes": 0, "callback": keep}
        relive.train(env, relive.PPO(), steps=RECORDED[env], seed=100, out=latest.parent, **options)
    return [*(folder / f"ppo-{number}.safetensors" for number in range(4)), latest]


def recorded_cases(env, folder):
    """Agents that learned from each dataset, and the PPO agent that recorded it."""
    weights, recorder = snapshots(env, folder), folder / "ppo"

    def case(run, data):
        if not (path := folder / f"{run.name}.json").exists():
            returns = relive.evaluate(run, env, episodes=SCORED_EPISODES, seed=1_000)
            path.write_text(json.dumps(list(map(float, returns))))
        returns = json.loads(path.read_text())
        return Case(run, data, np.mean(returns), np.std(returns) / np.sqrt(len(returns)))

    for quality, players in ("mixed", weights), ("medium", weights[-1:]), ("own", weights[-1:]):
        own, data = quality == "own", folder / f"{quality}-v0"
        if not data.exists():
            size = {"episodes": 20, "deterministic": True} if own else {"steps": LOGGED_STEPS}
            offline.record(players, data, env=env, **size)
        yield case(recorder, data)
        for updates in () if own else UPDATES:
            yield case(trained(data, updates, folder / f"{quality}-{updates}"), data)


def measure(name, cases):
    """An interval holds if it comes within one standard error of the truth."""
    total, held, widths = 0, 0, []
    for case in cases:
        total += 1
        try:
            found = offline.estimate(case.run, case.log)
        except UsageError:
            continue
        held += found.low - case.error <= case.truth <= found.high + case.error
        widths.append((found.high - found.low) / 2)
    width = f"{np.median(widths):.3g}" if widths else "-"
    declined = f"{total - len(widths)} of {total}"
    print(f"| {name} | {declined} | {held} of {len(widths)} | {width} |", flush=True)


def cases_of(name, out, logs, seed):
    (folder := out / name).mkdir(parents=True, exist_ok=True)
    return (
        recorded_cases(name, folder)
        if name in RECORDED
        else written_cases(name, folder, logs, seed)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+", choices=[*EXACT, *SIMULATED, *RECORDED])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--logs", type=int, default=6, help="for each agent and size of log")
    parser.add_argument("--seed", type=int, default=50_000)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| Problem | Declined | Held | Median half-width |")
    for name in options.problems:
        measure(name, cases_of(name, options.out, options.logs, options.seed))


if __name__ == "__main__":
    main()

"""Learning and estimating from logs of problems whose true returns can be computed.

`sepsis` needs the files of the package `icu-sepsis` (Choudhary et al., 2024), a model estimated
from MIMIC-III. `pip install --no-deps icu-sepsis` is enough.
"""

import importlib.util
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import tyro

from relive import offline

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from exact_problems import Problem, corridor, inventory, queues


def sepsis():
    """Clinicians make the log. The return is the chance of survival."""
    (package,) = importlib.util.find_spec("icu_sepsis").submodule_search_locations
    model = np.load(Path(package) / "envs/assets/dynamics.npz")
    chance, states = model["tx_mat"], np.arange(716)
    following = np.broadcast_to(states, chance.shape)
    return Problem(
        *(model["state_cluster_centers"], model["d_0"], chance, following, model["r_mat"]),
        final=states >= 713,
        horizon=100,
        usual=model["expert_policy"],
    )


PROBLEMS = {"inventory": inventory, "queues": queues, "corridor": corridor, "sepsis": sepsis}


def measure(name, seed, episodes, logs, folder):
    """Train on one log. Then estimate from its own held-out part, and from fresh logs."""
    problem = PROBLEMS[name]()
    path = problem.write(folder / "log.csv", episodes, seed)
    run = offline.train(path, seed=seed, out=folder / "run", progress=False)
    truth, found = problem.value(problem.policy_of(run.agent)), [offline.estimate(run.folder, path)]
    for other in range(1, logs):
        fresh = problem.write(folder / "fresh.csv", episodes // 5, 1_000 * other + seed)
        found.append(offline.estimate(run.folder, fresh))
    usual, best = problem.value(problem.usual), problem.value()
    print(
        f"{name}, seed {seed}: logged {usual:.4g}, agent {truth:.4g}, best {best:.4g}; "
        f"gap closed {(truth - usual) / (best - usual):.0%}; "
        f"mean error {np.mean([abs(one.estimate - truth) for one in found]):.3g}, "
        f"half width {np.mean([one.high - one.low for one in found]) / 2:.3g}, "
        f"held {sum(one.low <= truth <= one.high for one in found)} of {logs}, "
        f"warned {sum(bool(one.warnings) for one in found)}",
        flush=True,
    )


def main(
    problems: tuple[str, ...] = tuple(PROBLEMS),
    seeds: tuple[int, ...] = (0, 1, 2),
    episodes: int = 2_000,
    logs: int = 10,
):
    """Print how near the agent comes to the optimum, and its estimates to the truth."""
    logging.disable(logging.WARNING)
    for name in problems:
        for seed in seeds:
            with tempfile.TemporaryDirectory() as folder:
                measure(name, seed, episodes, logs, Path(folder))


if __name__ == "__main__":
    tyro.cli(main)

"""Writes `fixtures/f6ceb6f/` with that commit. Newer code must never write them.

With that commit installed, from the folder `tests`: python -m release.write_later_fixtures
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from release.cases import flat
from release.later_cases import CASES, LATER, LOG, WEIGHTS_ONLY, answers_of

import relive
from relive.base import plugins
from relive.cli.main import main

RUN = {"steps": 400, "log_every": 100, "eval_every": 200, "eval_episodes": 2, "num_envs": 2}


def write_log():
    rng, rows = np.random.default_rng(0), ["episode,obs_stock,obs_day,action,reward,terminated"]
    for episode in range(30):
        stock = 2
        for day in range(5):
            order, demand = rng.integers(3, size=2)
            sold = min(stock + order, demand)
            rows.append(f"{episode},{stock},{day},{order},{2 * sold - order},{int(day == 4)}")
            stock += order - sold
    LOG.write_text("\n".join(rows) + "\n")


def write_run(name, case, log):
    algorithm, out = plugins.load("algorithm", case.algorithm)(**case.settings), LATER / name
    if case.env is None:
        run = relive.offline.train(log, algorithm, out=out, steps=200, log_every=100)
    else:
        run = relive.train(case.env, algorithm, out=out, preset=None, **RUN)
    space = case.env().observation_space("left") if case.seats else run.agent.observation_space
    space.seed(0)
    seen = concatenate(space, [space.sample() for _ in range(8)], create_empty_array(space, 8))
    arrays = flat("observation", seen) | answers_of(run.agent, seen, case.seats)
    np.savez_compressed(LATER / f"{name}.npz", **arrays)
    if name in WEIGHTS_ONLY:
        shutil.rmtree(out / "checkpoint")
        (out / "weights.safetensors").unlink()


if __name__ == "__main__":
    shutil.rmtree(LATER, ignore_errors=True)
    LATER.mkdir()
    write_log()
    os.chdir(tempfile.gettempdir())  # A run stores its log's absolute path.
    log = Path(shutil.copy(LOG, "relive-log.csv"))
    for name, case in CASES.items():
        write_run(name, case, log)
    log.unlink()
    tune = "tune ppo CartPole-v1 --minutes 5 --trials 2 --steps 256 --eval-episodes 1 --jobs 1"
    main([*tune.split(), "--out", str(LATER / "search")])

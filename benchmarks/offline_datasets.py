"""Learning from recorded datasets, beside cloning and d3rlpy at equal processor time.

    python benchmarks/offline_datasets.py LunarLander-v3 Hopper-v5 --out DIR --d3rlpy PYTHON

An online run is stopped at a medium score. Its last weights record the medium dataset, and five
from along its way the mixed one. `--d3rlpy` is the Python of an environment with that package.
What is already in `--out` is used again.
"""

import argparse
import json
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np

import relive
from relive import offline
from relive.offline.logs.dataset import Dataset
from relive.offline.logs.settings import Data

MEDIUM = {"LunarLander-v3": 100, "Hopper-v5": 1_200, "Walker2d-v5": 1_000}
EPISODES, EVALUATION_SEED = 20, 1_000


def snapshots(env, folder):
    """The weights of an online run at each evaluation, up to the first medium one."""
    every, latest = 2_500 if "Lander" in env else 5_000, folder / "run" / "weights.safetensors"

    def keep(line):
        if "eval_return" not in line:
            return True
        shutil.copy(latest, folder / f"{line['step'] - every:07}.safetensors")
        return line["eval_return"] < MEDIUM[env]

    if not folder.exists():
        periods = {"eval_every": every, "checkpoint_every": every, "eval_episodes": 5}
        run = relive.train(
            env, steps=200_000, out=latest.parent, callback=keep, seed=100, **periods
        )
        shutil.copy(latest, folder / f"{run.steps:07}.safetensors")
    return sorted(folder.glob("*.safetensors"))


def dataset(env, quality, out, steps):
    path = out / "data" / f"{env}-{quality}-v0"
    if not path.exists():
        weights = snapshots(env, out / "behaviour" / env)
        places = [-1] if quality == "medium" else np.linspace(0, len(weights) - 1, 6)[1:].round()
        offline.record([weights[int(at)] for at in places], path, steps=steps, env=env)
    return path


def with_relive(env, data, algorithm, updates, seed, out):
    started = time.process_time()
    run = offline.train(data, algorithm, steps=updates, seed=seed, out=out, overwrite=True)
    seconds = time.process_time() - started
    returns = relive.evaluate(run.folder, env, episodes=EPISODES, seed=EVALUATION_SEED)
    result = {"return": np.mean(returns), "seconds": seconds}
    if algorithm is None:
        found = offline.estimate(run.folder, data)
        result |= {name: getattr(found, name) for name in ("estimate", "low", "high", "warnings")}
    return result


def with_d3rlpy(env, data, python, seconds, seed):
    """It gets the episodes that relive trains on."""
    log = Dataset.read(Data(path=str(data), holdout=offline.training.HOLDOUT)).for_training
    ends = np.isin(np.arange(len(log)), log.ends)
    arrays = log.obs(slice(None)), log.action, log.reward, log.terminated, ends & ~log.terminated
    np.savez(file := data / "for_d3rlpy.npz", *arrays)
    script = Path(__file__).with_name("offline_d3rlpy.py")
    words = map(str, (python, script, env, file, seconds, seed, EPISODES, EVALUATION_SEED))
    output = subprocess.run(list(words), check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def remembered(path, measure, *arguments):
    if not path.exists():
        result = measure(*arguments)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


def compare(env, quality, options):
    data = dataset(env, quality, options.out, options.logged_steps)
    results = {"relive": [], "cloning": [], "d3rlpy": []}
    for seed in range(options.seeds):
        home = options.out / "runs" / data.name / f"seed-{seed}"
        for name, algorithm in ("relive", None), ("cloning", offline.Cloning()):
            arguments = env, data, algorithm, options.updates, seed, home / name
            results[name].append(remembered(home / f"{name}.json", with_relive, *arguments))
        if options.d3rlpy:
            arguments = env, data, options.d3rlpy, results["relive"][-1]["seconds"], seed
            results["d3rlpy"].append(remembered(home / "d3rlpy.json", with_d3rlpy, *arguments))
    print(f"{data.name}: logged {Dataset.read(Data(path=str(data))).log.returns.mean():.0f}")
    for name, found in results.items():
        for key in ("return", "seconds", "estimate", "low", "high"):
            if values := [one[key] for one in found if key in one]:
                print(f"  {name} {key}: {np.mean(values):.0f} {np.round(values)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="+", choices=MEDIUM)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--qualities", nargs="+", default=["mixed", "medium"])
    parser.add_argument("--logged-steps", type=int, default=100_000)
    parser.add_argument("--updates", type=int, default=20_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--d3rlpy", type=Path)
    options = parser.parse_args()
    for env in options.envs:
        for quality in options.qualities:
            compare(env, quality, options)


if __name__ == "__main__":
    main()

"""The time and memory that reading a large log takes, beside pandas parsing the same file."""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tyro

from relive.offline.logs.dataset import Dataset

EPISODE_STEPS, FEATURES = 100, 8


def write(path, rows, mixed):
    random, steps = np.random.default_rng(0), np.arange(rows)
    columns = {"episode": steps // EPISODE_STEPS, "step": steps % EPISODE_STEPS}
    columns |= {f"obs_{at}": random.normal(size=rows).round(4) for at in range(FEATURES)}
    columns |= {"action": random.integers(4, size=rows), "reward": random.random(rows).round(3)}
    columns["terminated"] = (steps % EPISODE_STEPS == EPISODE_STEPS - 1).astype(int)
    if mixed:
        del columns["step"]
        columns["time"] = pd.date_range("2031-01-01", periods=rows, freq="min")
        columns["obs_0"] = random.choice(["dry", "wet", "icy"], rows)
        columns["action"] = random.choice(["wait", "order"], rows)
        columns["terminated"] = columns["terminated"] == 1
    pd.DataFrame(columns).to_csv(path, index=False)


def with_relive(path):
    arrays = vars(Dataset.of(path).log).values()
    return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))


def with_pandas(path):
    return pd.read_csv(path).memory_usage().sum()


def measure(read, path):
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    before, started = peak(), time.process_time()
    kept = read(path)
    seconds, used = time.process_time() - started, peak() - before
    print(
        f"{read.__name__}: {seconds:.1f} s, {used / 1e6:.0f} MB for {kept / 1e6:.0f} MB of arrays"
    )


def main(rows: int = 1_000_000, mixed: bool = False):
    """Each step has a process of its own, so that the peak memory is its own too.

    Args:
        rows: The steps in the log.
        mixed: With timestamps, categories and true or false, and not numbers alone.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.csv"
        for job, *arguments in (
            (write, path, rows, mixed),
            (measure, with_relive, path),
            (measure, with_pandas, path),
        ):
            process = multiprocessing.get_context("spawn").Process(target=job, args=arguments)
            process.start()
            process.join()


if __name__ == "__main__":
    tyro.cli(main)

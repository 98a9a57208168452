"""Each feature through each interface, beside its best peer or a baseline, in CPU time.

The two sides of a row take turns on one thread. Prints a Markdown table.
"""

import compileall
import gc
import os
import resource
import statistics
import sys
import tempfile
import timeit
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Literal

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # Before torch reads them.

import tyro
from features_cases import CASES
from speed import spread

import relive

MOST_PAIRS = 5


def cpu_seconds(work):
    """Of this process, and of those that it has waited for."""

    def so_far():
        both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in both)

    gc.collect()  # Otherwise one side pays for the other's garbage.
    before = so_far()
    work()
    return so_far() - before


def wall_seconds(work):
    return timeit.timeit(work, number=1)


def duration(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def measured(row, seconds):
    """The cells of a row."""
    for side in (row.ours, row.theirs)[: row.warm_ups]:
        side()
    pairs, timed = [], wall_seconds if row.by_clock else cpu_seconds
    while not pairs or (len(pairs) < MOST_PAIRS and sum(map(sum, pairs)) < seconds):
        pairs.append((timed(row.ours), timed(row.theirs)))
    ratios = [theirs / ours for ours, theirs in pairs]
    times = [duration(statistics.median(side) / row.calls) for side in zip(*pairs, strict=True)]
    return row.feature, row.input, row.peer, spread(ratios, ".2f"), *times


def main(cases: tuple[Literal[tuple(CASES)], ...] = tuple(CASES), seconds: float = 2.0):
    """A ratio is the peer's time over relive's, so above 1 relive is faster.

    Args:
        cases: Which to run.
        seconds: A row is timed again until it has taken so long, up to five times.
    """
    compileall.compile_dir(Path(relive.__file__).parent, quiet=1)  # As pip does.
    print("| Feature | Input | Peer or baseline | Ratio | relive | Peer |")
    print("|---|---|---|--:|--:|--:|")
    table = sys.stdout
    gc.freeze()
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
        for name in cases:
            for row in CASES[name]():
                print("|", " | ".join(measured(row, seconds)), "|", file=table, flush=True)


if __name__ == "__main__":
    tyro.cli(main)

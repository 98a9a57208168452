"""The same training from several seeds, side by side in processes of their own."""

import multiprocessing
import os
import queue
import signal
import statistics
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any, NamedTuple

import torch

from relive.auto.choice import choose_for_options
from relive.base.cores import usable_cores
from relive.base.errors import ReliveError, UsageError
from relive.base.peers import launched_as
from relive.learners.learner import Algorithm
from relive.runs.config import Config
from relive.runs.folder import RunFolder
from relive.runs.metrics import Line
from relive.runs.settings import RunSettings
from relive.training.interrupts import deferred_signals
from relive.training.run import Run, train

MOST_SEEDS = 1_000


class _Link(NamedTuple):
    """What joins the workers to their parent."""

    lines: "multiprocessing.Queue[tuple[int, Line]]"
    stop: Event


# Each worker has its own.
_link: _Link
_training = threading.Lock()


def train_seeds(
    env: str,
    algorithm: Algorithm | None,
    seeds: Sequence[int],
    *,
    out: Path | None = None,
    jobs: int | None = None,
    callback: Callable[[Line], None] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[int, Run]:
    """Train one run for each seed, in `out/seed-N`. A seed that fails does not stop the others.

    `jobs` runs train at once, by default one for each core. `callback` gets lines that sum up all
    of them, and `options` are those of `train`.
    """
    _check(seeds, jobs)
    if algorithm is None:  # Once, so that all seeds train alike.
        algorithm, options = choose_for_options(env, options)
    parent = out or RunFolder.unused(Config(env, algorithm, RunSettings())).path
    if parent.is_file() or RunFolder(parent).config.exists():
        raise UsageError(
            f"{parent} is a file or a single run. Choose another folder for the seeds."
        )
    folders = {seed: parent / f"seed-{seed}" for seed in seeds}
    for folder in folders.values():
        RunFolder(folder).require_free(overwrite=overwrite)

    workers = min(len(seeds), jobs or usable_cores())
    threads = max(1, torch.get_num_threads() // workers)
    context = multiprocessing.get_context("spawn")
    link = _Link(context.Queue(), context.Event())
    pool = ProcessPoolExecutor(workers, context, _start_worker, (link, threads))
    with deferred_signals() as interrupted, pool:
        futures = {
            seed: pool.submit(
                _train_one, seed, env, algorithm, out=folder, overwrite=overwrite, **options
            )
            for seed, folder in folders.items()
        }
        try:
            _follow(futures, link, interrupted, callback)
        finally:
            link.stop.set()
    if out is None and not any(parent.iterdir()):
        parent.rmdir()
    if interrupted.is_set():
        raise KeyboardInterrupt
    return _results(futures)


def _check(seeds: Sequence[int], jobs: int | None) -> None:
    if launched_as()[1] > 1:
        raise UsageError("Under torchrun, all ranks train one run. Launch each seed on its own.")
    if not 1 <= len(seeds) <= MOST_SEEDS:
        raise UsageError(f"Train from 1 to {MOST_SEEDS:,} seeds at a time, not {len(seeds):,}.")
    if len(set(seeds)) < len(seeds) or min(seeds) < 0:
        raise UsageError(f"Seeds must differ and be at least 0, not {list(seeds)}.")
    if jobs is not None and jobs < 1:
        raise UsageError(f"jobs must be at least 1, not {jobs}.")


def _follow(
    futures: dict[int, Future[Run]],
    link: _Link,
    interrupted: threading.Event,
    callback: Callable[[Line], None] | None,
) -> None:
    """Pass on the workers' lines until every run has ended."""
    latest: dict[int, Line] = {}
    while True:
        if interrupted.is_set():
            link.stop.set()
        try:
            seed, line = link.lines.get(timeout=0.1)
        except queue.Empty:
            if all(future.done() for future in futures.values()):
                return
            continue
        latest.setdefault(seed, {}).update(line)
        if callback:
            callback(_sum_up(list(latest.values()), len(futures)))


def _sum_up(lines: list[Line], count: int) -> Line:
    """One line for `count` runs, from the latest lines of those that have begun."""
    going = [line for line in lines if line["progress"] < 1] or lines[-1:]
    total = {
        "step": sum(line["step"] for line in lines),
        "progress": sum(line["progress"] for line in lines) / count,
        "steps_per_second": sum(line["steps_per_second"] for line in going),
    }
    for name in ("return", "success", "eval_return", "eval_success"):
        if values := [line[name] for line in lines if name in line]:
            total[name] = statistics.fmean(values)
    return total


def _results(futures: dict[int, Future[Run]]) -> dict[int, Run]:
    failed = {seed: error for seed, future in futures.items() if (error := future.exception())}
    for error in failed.values():
        which = f"{'Seeds' if len(failed) > 1 else 'Seed'} {', '.join(map(str, failed))}"
        if isinstance(error, BrokenProcessPool):
            raise ReliveError(
                f"{which} did not finish: a process died, perhaps for lack of memory. Go on with "
                "each (relive resume), or train fewer at once (--jobs)."
            )
        if isinstance(error, ReliveError) and len(failed) < len(futures):
            raise type(error)(f"{which} failed, and the others finished. {error}")
        raise error
    return {seed: future.result() for seed, future in futures.items()}


def _start_worker(link: _Link, threads: int) -> None:
    global _link
    _link = link
    link.lines.cancel_join_thread()  # A line that nobody will read must not keep the worker alive.
    torch.set_num_threads(threads)
    signal.signal(signal.SIGINT, lambda *_: None)  # While a run trains, its loop has the signal.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Pass the parent's stop on as a signal, which an evaluation heeds too.

    If the parent is killed, let the run save itself, and leave no process behind.
    """
    parent = multiprocessing.parent_process()
    assert parent is not None
    while parent.is_alive() and not _link.stop.is_set():
        parent.join(0.1)
    signal.raise_signal(signal.SIGINT)
    parent.join()
    _link.stop.set()
    with _training:
        os._exit(1)


def _train_one(seed: int, env: str, algorithm: Algorithm, **options: Any) -> Run:
    def report(line: Line) -> bool:
        _link.lines.put((seed, line))
        return not _link.stop.is_set()

    with _training:
        if _link.stop.is_set():
            raise KeyboardInterrupt
        return train(env, algorithm, seed=seed, callback=report, progress=False, **options)

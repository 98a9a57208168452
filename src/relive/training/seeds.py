"""The same training from several seeds, side by side in processes of their own."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import torch

from relive.auto.recommendation import Choice
from relive.base import pickling
from relive.base.errors import ReliveError, UsageError
from relive.base.files import PathLike
from relive.base.peers import launched_as
from relive.collect.environments import EnvLike
from relive.learners.learner import Algorithm
from relive.runs.config import EnvConfig
from relive.runs.folder import RunFolder
from relive.runs.metrics import Line
from relive.runs.settings import RunSettings
from relive.training.interrupts import deferred_signals
from relive.training.progress import SCORES, Show, progress_display
from relive.training.request import Request
from relive.training.run import Run
from relive.training.workers import DiedError, Job, Report, Workers
from relive.training.writer import Callback, asks_to_stop

Train: TypeAlias = Callable[..., Run]
MOST_SEEDS = 1_000


def seed_list(seeds: int | Iterable[int], first: int | None = None) -> list[int]:
    """The seeds that are listed, or so many counting from `first`."""
    given: Sequence[Any]
    if isinstance(seeds, Iterable):
        if first is not None:
            raise UsageError(
                "Give how many seeds (--seeds 5, counting from --seed), or a list without --seed "
                "(--seeds 3 7 11)."
            )
        given = seeds if isinstance(seeds, range) else list(seeds)
    elif hasattr(seeds, "__index__"):
        given = range(first or 0, (first or 0) + seeds)
    else:
        raise UsageError(f"seeds is a count or a list of whole numbers, not {seeds!r}.")
    if not 1 <= len(given) <= MOST_SEEDS:
        raise UsageError(f"Train from 1 to {MOST_SEEDS:,} seeds at a time, not {len(given):,}.")
    if len({n for n in given if hasattr(n, "__index__") and n >= 0}) < len(given):
        raise UsageError(f"Seeds must differ and be whole numbers from 0, not {list(given)}.")
    return list(map(int, given))


def run_seeds(
    train: Train,
    env: EnvLike,
    algorithm: Algorithm | Choice,
    seeds: Sequence[int],
    *,
    out: PathLike | None = None,
    jobs: int | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> list[Run]:
    """Call `train` for each seed, with `out/seed-N`. A seed that fails does not stop the others.

    `callback` gets the lines of every run, each with its `seed`.
    """
    if launched_as()[1] > 1:
        raise UsageError("Under torchrun, all ranks train one run. Launch each seed on its own.")
    callbacks = Request(env=env, algorithm=algorithm, callback=callback).callbacks
    workers = Workers(jobs, graceful=True)
    kind = algorithm.kind if isinstance(algorithm, Choice) else type(algorithm)
    name = env if isinstance(env, str) else None
    parent = Path(out or RunFolder.unused(EnvConfig(env=name, run=RunSettings()), kind.name).path)
    folders = _free_folders(parent, seeds, overwrite=overwrite)
    threads = max(1, torch.get_num_threads() // min(len(seeds), workers.most))
    ends: dict[int, bytes | ReliveError] = {}

    def job(seed: int, display: Callback) -> Job:
        def hear(line: Line) -> bool:
            verdicts = [one(line | {"seed": seed}) for one in (display, *callbacks)]
            return not any(map(asks_to_stop, verdicts))

        own = options | {"seed": seed, "out": folders[seed], "overwrite": overwrite}
        work = partial(_train_one, train, env, algorithm, own, threads)
        return Job(work, math.inf, partial(ends.__setitem__, seed), hear)

    try:
        with (
            progress_display(wanted=progress) as show,
            deferred_signals() as interrupted,
            closing(workers),
        ):
            display = summing(show, len(seeds))
            workers.run((job(seed, display) for seed in seeds), interrupted.is_set)
    finally:
        if not out and not any(parent.iterdir()):
            parent.rmdir()
    if interrupted.is_set():
        raise KeyboardInterrupt
    parts = _own_parts(algorithm)
    return [pickling.loads(run, parts.__getitem__) for run in _finished(seeds, ends)]


def summing(show: Show, count: int) -> Callback:
    """A callback for `count` seeds that shows one line for all of them."""
    latest: dict[float, Line] = {}

    def callback(line: Line) -> None:
        latest.setdefault(line["seed"], {}).update(line)
        lines = list(latest.values())
        going = [one for one in lines if one["progress"] < 1] or [line]
        total = {
            "step": sum(one["step"] for one in lines),
            "progress": sum(one["progress"] for one in lines) / count,
            "steps_per_second": sum(one["steps_per_second"] for one in going),
        }
        for name in SCORES:
            if values := [one[name] for one in lines if name in one]:
                total[name] = statistics.fmean(values)
        show(total)

    return callback


def _free_folders(parent: Path, seeds: Sequence[int], *, overwrite: bool) -> dict[int, Path]:
    if parent.is_file() or RunFolder(parent).config.exists():
        raise UsageError(
            f"{parent} is a file or a single run. Choose another folder for the seeds."
        )
    folders = {seed: parent / f"seed-{seed}" for seed in seeds}
    for folder in folders.values():
        RunFolder(folder).require_free(overwrite=overwrite)
    return folders


def _finished(seeds: Sequence[int], ends: Mapping[int, bytes | ReliveError]) -> list[bytes]:
    failed = {seed: end for seed in seeds if isinstance(end := ends[seed], ReliveError)}
    runs = [end for seed in seeds if isinstance(end := ends[seed], bytes)]
    if not failed:
        return runs
    error = next(iter(failed.values()))
    which = f"{'Seeds' if len(failed) > 1 else 'Seed'} {', '.join(map(str, failed))}"
    if isinstance(error, DiedError):
        raise ReliveError(
            f"{which} did not finish. {error} If memory ran out, go on with each (relive resume), "
            "or train fewer at once (--jobs)."
        )
    opening = f"{which} failed, and the others finished. " if runs else ""
    raise type(error)("\n".join([f"{opening}{error}", *getattr(error, "__notes__", ())]))


def _train_one(
    train: Train,
    env: EnvLike,
    algorithm: Algorithm | Choice,
    options: Mapping[str, Any],
    threads: int,
    report: Report,
) -> bytes:
    torch.set_num_threads(threads)
    run = train(env, algorithm, callback=report, progress=False, **options)
    numbers = {id(part): number for number, part in enumerate(_own_parts(algorithm))}
    return pickling.dumps(run, lambda value: numbers.get(id(value)))


def _own_parts(algorithm: Algorithm | Choice) -> tuple[Any, ...]:
    """These return by reference: a copy of the caller's class would redefine it there."""
    if isinstance(algorithm, Choice):
        return (algorithm.kind,)
    return type(algorithm), algorithm.encoder

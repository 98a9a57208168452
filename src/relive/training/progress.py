"""Showing a run as it trains: a bar in a terminal, one changing line in a notebook."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeAlias

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from relive.base.peers import launched_as

Show: TypeAlias = Callable[[dict[str, float]], None]
"""Takes a line of metrics."""

_SECONDS_IN_NOTEBOOK, _SECONDS_IN_LOG = 0.25, 10
SCORES = {
    "return": "return {:.4g}",
    "success": "success {:.0%}",
    "eval_return": "eval {:.4g}",
    "baseline_return": "baseline {:.4g}",
    "random_return": "random {:.4g}",
    "eval_success": "eval success {:.0%}",
}
"""The metrics that are shown, each with its label."""
_MOST_INFO = 2
_write: ContextVar[Callable[[str], None] | None] = ContextVar("write", default=None)
"""Within a display, what writes a line beside it."""
_reports = ContextVar("reports", default=False)
"""Whether the display is a command's, which prints the result itself."""


def announce(text: str) -> None:
    """Log a line, and write it wherever progress is being shown."""
    logging.getLogger("relive").info(text)
    if write := _write.get():
        write(text)


def announce_result(text: str) -> None:
    """As `announce`, for what a command would print a second time."""
    if text and not _reports.get():
        announce(text)


@contextmanager
def progress_display(*, wanted: bool = True, logs: bool = False) -> Iterator[Show]:
    """The display for the runs in this block. One that is opened within it shows nothing.

    Into a pipe or a file it writes nothing, or with `logs` a line every ten seconds.
    """
    if _write.get() or not wanted or launched_as()[0] > 0:
        yield lambda _: None
        return
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    console.quiet = not (logs or console.is_jupyter or console.is_terminal)
    token = _write.set(print if console.is_jupyter else partial(console.print, soft_wrap=True))
    reports = _reports.set(logs)
    try:
        if console.is_jupyter:
            yield from _in_notebook()
        elif console.is_terminal:
            yield from _as_bar(console)
        else:
            yield _as_lines(console)
    finally:
        _write.reset(token)
        _reports.reset(reports)


def _as_bar(console: Console) -> Iterator[Show]:
    columns = BarColumn(12), TaskProgressColumn(), TimeRemainingColumn()
    text = TextColumn("{task.description}", markup=False)
    latest: dict[str, float] = {}
    with Progress(
        *columns, text, console=console, refresh_per_second=4, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("starting (a first run compiles its kernels)", total=1)

        def show(line: dict[str, float]) -> None:
            latest.update(line)
            bar.update(task, completed=line["progress"], description=_summary(latest))

        yield show


def _in_notebook() -> Iterator[Show]:
    """rich's bar would need ipywidgets there."""
    try:
        yield _every(_SECONDS_IN_NOTEBOOK, lambda text: print(f"\r{text:100}", end="", flush=True))
    finally:
        print()


def _as_lines(console: Console) -> Show:
    return _every(_SECONDS_IN_LOG, lambda text: console.print(text, soft_wrap=True), quiet=True)


def _every(seconds: float, write: Callable[[str], None], *, quiet: bool = False) -> Show:
    """Writes at that interval, and at the end unless `quiet`."""
    latest: dict[str, float] = {}
    written = time.monotonic()

    def show(line: dict[str, float]) -> None:
        nonlocal written
        latest.update(line)
        if time.monotonic() - written > seconds or (line["progress"] == 1 and not quiet):
            written = time.monotonic()
            write(f"{line['progress']:4.0%}  {_summary(latest)}")

    return show


def _summary(line: dict[str, float]) -> str:
    scores = [label.format(line[name]) for name, label in SCORES.items() if name in line]
    limited = [name.partition("/")[2] for name in line if name.startswith("multiplier/")]
    info = [f"eval {key} {line.get(f'eval_info/{key}_sum', 0):.4g}" for key in limited]
    info += [f"{name[5:]} {value:.4g}" for name, value in line.items() if name.startswith("info/")]
    pace = f"{line['step']:,} steps", f"{line['steps_per_second']:,.0f}/s"
    return "  ".join([*pace, *scores, *info[:_MOST_INFO]])

"""Showing a run as it trains, and its result."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from relive.base.peers import launched_as
from relive.terminal.output import console, emit

if TYPE_CHECKING:
    from relive.training.run import Run

_SECONDS_BETWEEN_PLAIN_LINES = 10


@contextmanager
def progress_bar() -> Iterator[Callable[[dict[str, float]], None]]:
    """A callback for `train` or `resume` that draws a bar, or prints lines into a log file."""
    columns = BarColumn(20), TaskProgressColumn(), TimeRemainingColumn()
    text = TextColumn("{task.description}", markup=False)
    latest: dict[str, float] = {}
    printed = time.monotonic()
    draws = console.is_terminal and launched_as()[0] == 0

    with Progress(*columns, text, console=console, disable=not draws) as bar:
        task = bar.add_task("starting (a first run compiles its kernels)", total=1)

        def show(line: dict[str, float]) -> None:
            nonlocal printed
            latest.update(line)
            bar.update(task, completed=line["progress"], description=_summary(latest))
            due = time.monotonic() - printed > _SECONDS_BETWEEN_PLAIN_LINES or line["progress"] == 1
            if due and not console.is_terminal:
                printed = time.monotonic()
                console.print(f"{line['progress']:4.0%}  {_summary(latest)}", soft_wrap=True)

        yield show


def _summary(line: dict[str, float]) -> str:
    labels = {"return": "return", "eval_return": "eval"}
    scores = [f"{label} {line[name]:.4g}" for name, label in labels.items() if name in line]
    return "  ".join([f"{line['step']:,} steps", f"{line['steps_per_second']:,.0f}/s", *scores])


def outcome(run: "Run") -> tuple[dict[str, Any], str]:
    """How a run ended, for `--json` and in words."""
    from relive.runs.weights import Weights

    result = {"steps": run.steps, "seconds": run.seconds, "out": str(run.folder)}
    summary = f"Trained for {run.steps:,} steps in {run.seconds:.1f} s."
    best = Weights.read(run.folder).description
    if best["score"] is not None:
        result["best_return"] = best["score"]
        summary += f" The best evaluation scored {best['score']:.5g}."
        if best["step"] == 0:
            summary += " That was before training, so the best weights are the first ones."
    return result, summary


def report_run(run: "Run", *, as_json: bool) -> None:
    if launched_as()[0] == 0:
        emit(*outcome(run), f"The run is in {run.folder}", as_json=as_json)

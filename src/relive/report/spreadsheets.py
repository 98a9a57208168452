"""The page's tables and curves as CSV files, with one observation in each row."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from relive.base.text import as_cell
from relive.report.groups import Group
from relive.report.tables import as_text

Rows = Iterator[tuple[Any, ...]]
_SCORES = "best_return", "eval_return", "return"


class Sheet(NamedTuple):
    """One file. Its first two columns are the environment and the group."""

    columns: str
    rows: Callable[[Group], Rows]

    @property
    def header(self) -> str:
        """The first line."""
        return f"env,group,{self.columns}\r\n"

    def content(self, groups: Sequence[Group]) -> bytes:
        """With the byte order mark by which Excel knows UTF-8."""
        text = io.StringIO()
        rows = ((group.title, group.name, *row) for group in groups for row in self.rows(group))
        csv.writer(text).writerows(map(_cells, rows))
        return (self.header + text.getvalue()).encode("utf-8-sig", errors="replace")

    def is_own(self, path: Path) -> bool:
        """Whether a file has this header."""
        with path.open("rb") as file:
            return file.readline(1 << 10) == self.header.encode("utf-8-sig")


def _cells(row: Iterable[Any]) -> list[Any]:
    return [as_cell(cell) if isinstance(cell, str) else cell for cell in row]


def _results(group: Group) -> Rows:
    summary = group.summary
    work = summary["steps"], summary["updates"], summary["seconds"]
    for metric, found in ({name: summary[name] for name in _SCORES} | summary["outcomes"]).items():
        if found:
            figures = found["iqm"], *(found["interval"] or (None, None)), found["seeds"]
            yield summary["algorithm"], metric, *figures, "cut" in found, *work


def _runs(group: Group) -> Rows:
    for run in group.runs:
        scores = run.best, run.final("eval_return"), run.final("return")
        is_cut = any(map(run.is_cut, scores[:2]))
        work = run.last("step"), run.updates, run.last("seconds")
        yield run.name, str(run.seed), run.finished, *scores, is_cut, *work


def _curves(group: Group) -> Rows:
    for metric, columns in group.curves.items():
        yield from ((metric, *point) for point in zip(*columns.values(), strict=True))


def _run_curves(group: Group) -> Rows:
    for run in group.runs:
        for metric, values in run.columns.items():
            if metric not in ("step", "seconds"):
                axes = [run.columns.get(axis, values * np.nan) for axis in ("step", "seconds")]
                for point in np.column_stack([*axes, values])[~np.isnan(values)].tolist():
                    yield run.name, metric, *(None if np.isnan(x) else x for x in point)


def _settings(group: Group) -> Rows:
    for name, value in group.settings.items():
        yield name, value if isinstance(value, int | float | None) else as_text(value)


SHEETS = {
    "results.csv": Sheet("algorithm,metric,iqm,low,high,seeds,cut,steps,updates,seconds", _results),
    "runs.csv": Sheet(f"run,seed,finished,{','.join(_SCORES)},cut,steps,updates,seconds", _runs),
    "curves.csv": Sheet("metric,step,iqm,low,high", _curves),
    "run-curves.csv": Sheet("run,metric,step,seconds,value", _run_curves),
    "settings.csv": Sheet("setting,value", _settings),
}

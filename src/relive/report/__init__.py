"""One HTML page that shows runs and compares them. Writing it needs no torch."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from relive.base.errors import UsageError
from relive.base.files import PathLike, require_replaceable, write_output
from relive.report.groups import Group, read_groups
from relive.report.page import is_report, render
from relive.report.spreadsheets import SHEETS
from relive.report.work import unequal_work

__all__ = ["unequal_work", "write_report"]


class _Output(NamedTuple):
    path: Path
    content: Callable[[], bytes]
    is_own: Callable[[Path], bool]


def write_report(
    folders: Sequence[PathLike],
    out: PathLike,
    *,
    figures: PathLike | None = None,
    figure_format: Literal["svg", "pdf"] = "svg",
    csv: PathLike | None = None,
    overwrite: bool = False,
) -> list[dict[str, Any]]:
    """Report on the runs in and under `folders`, and return each group's figures and curves.

    Args:
        folders: Run folders, or folders that hold runs.
        out: The page to write.
        figures: A folder in which to write each chart as a file too.
        figure_format: Of those files.
        csv: A folder in which to write the tables and curves as CSV.
        overwrite: Replace files that are not from an earlier report.
    """
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise UsageError(
            f"The name of a report must end in .html, not {out}. For SVG, PDF or CSV files, name "
            "a folder with --figures or --csv."
        )
    if figure_format not in ("svg", "pdf"):
        raise UsageError(f"figure_format must be 'svg' or 'pdf', not {figure_format!r}.")
    groups = read_groups([Path(folder) for folder in folders])
    outputs = [_Output(Path(out), lambda: render(groups).encode(errors="replace"), is_report)]
    if figures is not None:
        outputs += _figures(groups, Path(figures), figure_format)
    if csv is not None:
        outputs += [
            _Output(Path(csv, name), partial(sheet.content, groups), sheet.is_own)
            for name, sheet in SHEETS.items()
        ]
    for path, _, is_own in outputs:
        if path.parent.is_file():
            raise UsageError(f"{path.parent} is a file. Name a folder.")
        require_replaceable(path, overwrite=overwrite, is_own=is_own)
    for path, content, _ in outputs:
        write_output(path, content())
    return [group.summary for group in groups]


def _figures(groups: list[Group], folder: Path, suffix: str) -> Iterator[_Output]:
    from relive.report.figures import drawn, is_figure, named_plots

    for name, env, plot in named_plots(groups, suffix):
        yield _Output(folder / name, partial(drawn, plot, env, suffix), is_figure)

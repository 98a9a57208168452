"""One HTML page that shows runs and compares them. Writing it needs no torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from relive.base.errors import UsageError
from relive.base.files import PathLike, atomic_write
from relive.report.groups import read_groups
from relive.report.page import render

__all__ = ["write_report"]


def write_report(folders: Sequence[PathLike], out: PathLike) -> list[dict[str, Any]]:
    """Report on the runs in and under `folders`, and return the figures of the page's tables."""
    target = Path(out)
    if target.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The name of a report must end in .html, not {out}.")
    groups = read_groups([Path(folder) for folder in folders])
    page = render(groups)
    target.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(target) as file:
        file.write(page.encode(errors="replace"))
    return [group.summary for group in groups]

"""Where a log is, and how a run reads and uses it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Self

from relive.base.files import PathLike
from relive.base.settings import Range, Settings
from relive.base.text import words
from relive.tables.reading import Reading

FRAME = "<DataFrame>"


@dataclass(frozen=True, kw_only=True)
class Data(Settings, Reading):
    """The section `[data]` of a run's config."""

    path: str
    """A table's file, a Minari dataset's folder or id, or `FRAME`."""
    observations: tuple[str, ...] = ()
    """The columns that the agent sees; by default those that start with obs_."""
    columns: tuple[str, ...] = ()
    """Roles that the headings do not tell, each as ROLE=HEADING."""
    ignore: tuple[str, ...] = ()
    skip_incomplete: bool = False
    """Leave out the rows that lack a value, in place of refusing the file."""
    holdout: Annotated[float, Range(0, 0.9)] = 0.0
    """The share of the episodes that training leaves out."""
    offline: bool = False
    """Whether the log is all that the run learns from."""

    # Reading finds out the rest, and keeps to it when it reads the same log again.
    actions: tuple[str, ...] = ()
    """The columns of the action."""
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each column of text, its values in the order of their numbers."""
    units: Mapping[str, str] = field(default_factory=dict)
    """For each column that has one, the unit to which its cells are converted."""
    precise: bool = False
    """Whether the observations need float64."""
    next_observations: bool = False
    """Whether columns next_* say where each step leads."""
    masked: bool = False
    """Whether a Minari dataset's infos hold action masks."""
    checksum: str | None = None

    def like(self, path: PathLike) -> Self:
        """For another file with the same columns and categories."""
        if Path(path).resolve() == Path(self.path):
            return replace(self, checksum=None)
        return replace(
            self,
            path=os.fspath(path),
            sheet=None,
            encoding=None,
            decimal=None,
            date_order=None,
            checksum=None,
        )

    def labels(self, heading: str) -> Sequence[str]:
        """A column's categories, however its heading is spelled. A column of numbers has none."""
        alike = [name for name in self.categories if words(name) == words(heading)]
        return self.categories.get(heading) or (self.categories[alike[0]] if alike else ())

"""Where a log is, and how a run reads and uses it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Self

from relive.base.files import PathLike
from relive.base.settings import Range, Settings
from relive.base.text import words


@dataclass(frozen=True, kw_only=True)
class Data(Settings):
    """The section `[data]` of a run's config."""

    path: str
    """A spreadsheet, or a Minari dataset's folder or id."""
    observations: tuple[str, ...] = ()
    """The columns that the agent sees; by default those that start with obs_."""
    sheet: str | None = None
    encoding: str | None = None
    skip_incomplete: bool = False
    """Leave out the rows that lack a value, in place of refusing the file."""
    holdout: Annotated[float, Range(0, 0.9)] = 0.0
    """The share of the episodes that training leaves out."""
    offline: bool = False
    """Whether the log is all that the run learns from."""

    # Reading finds out the rest.
    actions: tuple[str, ...] = ()
    """The columns of the action."""
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each column of text, its values in the order of their numbers."""
    checksum: str | None = None

    def like(self, path: PathLike) -> Self:
        """For another file with the same columns and categories."""
        if Path(path).resolve() == Path(self.path):
            return replace(self, checksum=None)
        return replace(self, path=os.fspath(path), sheet=None, encoding=None, checksum=None)

    def labels(self, heading: str) -> Sequence[str]:
        """A column's categories, however its heading is spelled. A column of numbers has none."""
        alike = [name for name in self.categories if words(name) == words(heading)]
        return self.categories.get(heading) or (self.categories[alike[0]] if alike else ())

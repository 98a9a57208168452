"""The flags that settle what a table cannot tell. They are the same in every verb."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from relive.base.errors import UsageError

Decimal: TypeAlias = Literal["point", "comma"]
DateOrder: TypeAlias = Literal["dmy", "mdy"]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a table."""

    sheet: str | None = None
    """The sheet of a workbook to read, if several could be meant."""
    encoding: str | None = None
    """The encoding of a text file, such as cp1250. By default it is detected."""
    decimal: Decimal | None = None
    """The decimal mark, where the file cannot tell: with comma, 1.250 is 1250."""
    date_order: DateOrder | None = None
    """Day or month first, where the file cannot tell: with dmy, 03/04 is in April."""

    def __post_init__(self) -> None:
        for name, choices in ("decimal", ("point", "comma")), ("date_order", ("dmy", "mdy")):
            if (value := getattr(self, name)) not in (None, *choices):
                raise UsageError(f"{name} must be {' or '.join(choices)}, not {value!r}.")

    @property
    def decimal_mark(self) -> str:
        """The mark that the user named, if any."""
        return {"point": ".", "comma": ",", None: ""}[self.decimal]

"""Solomon's text format for problems with time windows."""

import re
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.base.wording import quoted
from relive.domains.routing.problem import MAX_STOPS

START = re.compile(r"^[ \t]*VEHICLES?\s+NUMBER\s+(?=CAPACITY|[0-9])", re.IGNORECASE | re.MULTILINE)
NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?")
COLUMNS = ("CUST", "XCOORD", "YCOORD", "DEMAND", "READY", "DUE", "SERVICE")


def looks_like_solomon(text: str) -> bool:
    """Whether the text begins with the block that gives the number of vehicles."""
    return START.search(text, 0, 4000) is not None


def parse_problem(text: str) -> dict[str, Any]:
    """The fields of the `Problem`. The first customer is the depot."""
    start = START.search(text)
    assert start is not None
    fleet: list[float] = []
    rows: list[list[float]] = []
    in_table = False
    first = text.count("\n", 0, start.start()) + 1
    for number, line in enumerate(text[start.start() :].split("\n"), first):
        cells = line.split()
        values = [float(cell) for cell in cells if NUMBER.fullmatch(cell)]
        if not cells or cells[0].startswith("#"):
            continue
        if not in_table:
            in_table = cells[0].upper().startswith("CUST")
            fleet += values
        elif len(values) == len(cells) == len(COLUMNS) and len(rows) < MAX_STOPS + 1:
            rows.append(values)
            continue
        elif rows or values:
            raise UsageError(
                f"Line {number}: {quoted(' '.join(cells))} is not the seven numbers of Solomon's "
                "format: customer, x, y, demand, ready time, due date and service time."
            )
        named = re.findall("|".join(COLUMNS), line.upper())
        if len(named) > 2 and tuple(named) != COLUMNS:
            raise UsageError(
                f"Line {number}: Solomon's columns are {', '.join(COLUMNS)}, in order."
            )
    if len(fleet) != 2 or not fleet[0].is_integer() or not rows:
        raise UsageError("Solomon's format needs a NUMBER of vehicles, a CAPACITY, and customers.")
    table = np.array(rows)
    return {
        "names": [f"{customer:.15g}" for customer in table[:, 0]],
        "points": table[:, 1:3],
        "rule": "solomon",
        "demands": table[:, 3],
        "windows": table[:, 4:6],
        "service": table[:, 6],
        "vehicles": int(fleet[0]),
        "capacity": fleet[1],
    }

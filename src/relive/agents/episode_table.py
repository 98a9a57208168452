"""Played episodes as a CSV file, with a row for each episode and player."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from relive.agents.playing import PlayedEpisode
from relive.base.errors import UsageError
from relive.base.files import PathLike, require_replaceable, write_output
from relive.base.text import as_cell

_COLUMNS = ["episode", "player", "seed", "return", "length", "cut"]
_INFO = "info/"
_ENCODING = "utf-8-sig"  # Excel knows UTF-8 by its byte order mark.


def require_writable(out: PathLike, *, overwrite: bool) -> None:
    """Refuse a file that is not for `write_episodes` to write, before any episode is played."""
    if Path(out).suffix.lower() != ".csv":
        raise UsageError(f"The name of a table of episodes must end in .csv, not {out}.")
    require_replaceable(out, overwrite=overwrite, is_own=_is_own)


def _is_own(path: Path) -> bool:
    """A table to which the user has added a column is theirs."""
    with path.open(encoding=_ENCODING, errors="replace", newline="") as file:
        header = next(csv.reader([file.readline(1 << 16)]), [])
    others = header[len(_COLUMNS) :]
    return header[: len(_COLUMNS)] == _COLUMNS and all(name.startswith(_INFO) for name in others)


def write_episodes(out: PathLike, players: Sequence[tuple[str, Sequence[PlayedEpisode]]]) -> None:
    """From each player's name and episodes. A cell is empty where an `info` lacks its key."""
    keys = dict.fromkeys(key for _, episodes in players for one in episodes for key in one.info)
    writer = csv.writer(text := io.StringIO())
    writer.writerow([*_COLUMNS, *(_INFO + key for key in keys)])
    for name, episodes in players:
        for number, one in enumerate(episodes):
            row = [number, name, one.seed, one.total_reward, one.length, int(one.cut)]
            row += map(one.info.get, keys)
            writer.writerow(as_cell(cell) if isinstance(cell, str) else cell for cell in row)
    write_output(out, text.getvalue().encode(_ENCODING, errors="replace"))

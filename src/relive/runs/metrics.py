"""`metrics.jsonl`: one JSON object for every stretch of a run."""

import json
import logging
import math
import os
import statistics
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, SupportsFloat, TypeAlias

from relive.base.errors import UsageError, import_extra
from relive.base.experience import Episode
from relive.base.files import atomic_write
from relive.base.state import State
from relive.runs.checkpoint import read_header
from relive.runs.folder import RunFolder, set_aside

logger = logging.getLogger("relive")

Line: TypeAlias = dict[str, float]
_SUCCESS = "is_success", "success"


def episode_means(episodes: Sequence[Episode]) -> Line:
    """The means of some episodes' returns, lengths and the numbers in their last `info`.

    An episode that says nothing of success, where others do, has failed.
    """
    if not episodes:
        return {}
    columns: dict[str, list[float]] = defaultdict(list)
    for episode in episodes:
        columns["return"].append(episode.total_reward)
        columns["length"].append(episode.length)
        if said := [episode.info[key] for key in _SUCCESS if key in episode.info]:
            columns["success"].append(said[0])
        for key, value in episode.info.items():
            if key not in _SUCCESS:
                columns[f"info/{key}"].append(value)
    if "success" in columns:
        columns["success"] += [0.0] * (len(episodes) - len(columns["success"]))
    return {name: statistics.fmean(values) for name, values in columns.items()}


class MetricsLog:
    """Averages what the learner reports, and appends lines to the file."""

    def __init__(self, path: Path, tensorboard: Path | None = None) -> None:
        self._path, self._tensorboard = path, tensorboard
        self._length = 0
        self._checksum: int | None = 0
        self._has_success = False
        self._pending: dict[str, list[SupportsFloat]] = defaultdict(list)
        self._writer: Any = None

    def open(self, step: int) -> None:
        """Drop the lines after the checkpoint, which the run is about to write again."""
        kept = self._path.read_bytes()[: self._length] if self._path.exists() else b""
        whole = b"".join(text + b"\n" for text in kept.split(b"\n")[:-1] if _parse(text))
        if len(whole) != self._length or self._checksum not in (None, zlib.crc32(whole)):
            kept_as = f"; {set_aside(self._path)}" if self._path.exists() else ""
            logger.warning(f"{self._path} is damaged. Going on with its readable lines{kept_as}.")
            with atomic_write(self._path) as file:
                file.write(whole)
        self._file = self._path.open("ab")
        self._length, self._checksum = self._file.truncate(len(whole)), zlib.crc32(whole)
        if self._tensorboard:
            writer = import_extra("torch.utils.tensorboard", "tensorboard").SummaryWriter
            self._writer = writer(self._tensorboard, purge_step=step + 1)

    def note(self, metrics: Mapping[str, SupportsFloat]) -> None:
        """Keep a learner's metrics for the next line."""
        for name, value in metrics.items():
            self._pending[name].append(value)

    def write(self, head: Line, episodes: Sequence[Episode]) -> Line:
        """Append `head`, the episodes' means and the means of what was noted meanwhile."""
        line = {**head, "episodes": len(episodes), **episode_means(episodes)}
        self._has_success |= "success" in line or "eval_success" in line
        for prefix in ("", "eval_") if self._has_success else ():
            if f"{prefix}return" in line:
                line.setdefault(f"{prefix}success", 0.0)
        for name, values in self._pending.items():
            if math.isfinite(mean := sum(map(float, values)) / len(values)):
                line[name] = mean
        self._pending.clear()
        text = json.dumps(line).encode() + b"\n"
        self._length += self._file.write(text)
        self._checksum = zlib.crc32(text, self._checksum or 0)
        self._file.flush()
        if self._writer:
            for name in line.keys() - {"step"}:
                self._writer.add_scalar(name, line[name], line["step"])
        return line

    @property
    def extent(self) -> dict[str, Any]:
        """The length and the CRC-32 of what has been written."""
        return {"length": self._length, "checksum": self._checksum}

    def state_dict(self) -> State:
        os.fsync(self._file.fileno())  # The checkpoint must not count lines that could be lost.
        pending = {name: list(map(float, values)) for name, values in self._pending.items()}
        return self.extent | {"pending": pending, "has_success": self._has_success}

    def load_state_dict(self, state: State) -> None:
        self._length, self._pending = state["length"], defaultdict(list, state["pending"])
        self._checksum, self._has_success = state["checksum"], state["has_success"]

    def close(self) -> None:
        self._file.close()
        if self._writer:
            self._writer.close()


def read_metrics(path: Path) -> list[Line]:
    """The lines so far. One that a live run has only half written is left out."""
    written = _written(path)  # First, since a live run's file only grows.
    content = path.read_bytes() if path.exists() else b""
    lines = []
    for number, text in enumerate(content.split(b"\n")[:-1], 1):
        if (line := _parse(text)) is not None:
            lines.append(line)
        elif text.strip():
            raise UsageError(f"{path}, line {number}, is not a JSON object of numbers.")
    if written and zlib.crc32(content[: written["length"]]) != written["checksum"]:
        logger.warning(f"{path} is damaged or was edited: it is not what the run wrote.")
    return lines


def _parse(text: bytes) -> Line | None:
    try:
        return {name: value + 0 for name, value in json.loads(text).items()}
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def _written(path: Path) -> Any:
    """The file's extent at the last checkpoint, if that can be known."""
    folder = RunFolder(path.parent)
    try:
        return path == folder.metrics and (read_header(folder.checkpoint) or {}).get("metrics")
    except (UsageError, OSError):
        return None

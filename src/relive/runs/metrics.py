"""`metrics.jsonl`: one JSON object for every stretch of a run."""

import json
import math
import os
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, SupportsFloat, TypeAlias

from relive.base.errors import UsageError, import_extra
from relive.base.experience import Episode
from relive.base.state import State

Line: TypeAlias = dict[str, float]


class MetricsLog:
    """Averages what the learner reports, and appends lines to the file."""

    def __init__(self, path: Path, tensorboard: Path | None = None) -> None:
        self._path, self._tensorboard = path, tensorboard
        self._length = 0
        self._pending: dict[str, list[SupportsFloat]] = defaultdict(list)
        self._writer: Any = None

    def open(self, step: int) -> None:
        """Drop the lines after the checkpoint, which the run is about to write again."""
        self._file = self._path.open("ab")
        self._length = self._file.truncate(min(self._length, self._file.tell()))
        if self._tensorboard:
            writer = import_extra("torch.utils.tensorboard", "tensorboard").SummaryWriter
            self._writer = writer(self._tensorboard, purge_step=step + 1)

    def note(self, metrics: Mapping[str, SupportsFloat]) -> None:
        for name, value in metrics.items():
            self._pending[name].append(value)

    def write(self, head: Line, episodes: Sequence[Episode]) -> Line:
        """Append `head`, the episodes' means and the means of what was noted meanwhile."""
        line = {**head, "episodes": len(episodes)}
        if episodes:
            line["return"] = statistics.fmean(episode.total_reward for episode in episodes)
            line["length"] = statistics.fmean(episode.length for episode in episodes)
        for name, values in self._pending.items():
            if math.isfinite(mean := sum(map(float, values)) / len(values)):
                line[name] = mean
        self._pending.clear()
        self._length += self._file.write(json.dumps(line).encode() + b"\n")
        self._file.flush()
        if self._writer:
            for name in line.keys() - {"step"}:
                self._writer.add_scalar(name, line[name], line["step"])
        return line

    def state_dict(self) -> State:
        os.fsync(self._file.fileno())  # The checkpoint must not count lines that could be lost.
        pending = {name: list(map(float, values)) for name, values in self._pending.items()}
        return {"length": self._length, "pending": pending}

    def load_state_dict(self, state: State) -> None:
        self._length, self._pending = state["length"], defaultdict(list, state["pending"])

    def close(self) -> None:
        self._file.close()
        if self._writer:
            self._writer.close()


def read_metrics(path: Path) -> list[Line]:
    """The lines so far. One that a live run has only half written is left out."""
    *complete, _ = path.read_bytes().split(b"\n") if path.exists() else [b""]
    lines = []
    for number, text in enumerate(complete, 1):
        try:
            if text.strip():
                lines.append({name: value + 0 for name, value in json.loads(text).items()})
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(f"{path}, line {number}, is not a JSON object of numbers.") from error
    return lines

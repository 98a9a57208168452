"""Maps with a teacher's tours, in three .npy files. The depot is each map's last row.

| File | Shape | Content |
|---|---|---|
| data_state_00.npy | (count, stops, 2) float32 | coordinates |
| data_or_route_00.npy | (count, stops) int32 | the order of visits from 0, ending at the depot |
| data_or_cost_00.npy | (count,) float32 | the closed length |
"""

import functools
import json
import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import numpy as np

from relive.base.errors import UsageError
from relive.base.files import PARTIAL_SUFFIX, PathLike, atomic_write
from relive.base.nested import Array
from relive.base.settings import Natural, Range, Settings
from relive.domains.routing.instances import MAX_GENERATED, Layout, generate, length_of
from relive.domains.routing.teachers import Teacher, teach

FORMAT_VERSION = 1
MANIFEST = "labels.json"
ARRAYS = ("data_state", "data_or_route", "data_or_cost")
SAVE_SECONDS = 1.0
AUDITED = 8  # maps of each file whose labels are compared with the search's

logger = logging.getLogger("relive")


@dataclass(frozen=True, kw_only=True)
class Labelling(Settings):
    """Which maps to generate, and who solves them."""

    count: Annotated[int, Range(1, 10**9)] = 10_000
    """The number of maps."""
    stops: Annotated[int, Range(4, MAX_GENERATED)] = 20
    """Stops on a map, with the depot."""
    layout: Layout = "uniform"
    """`mixed` adds towns, lattices, streets and strips to uniform points."""
    teacher: Teacher = "search"
    """The built-in search, or OR-Tools."""
    seed: Natural = 0
    """The same seed gives the same files, however often the work is interrupted."""

    def write(self, out: PathLike, report: Callable[[int], None] = lambda done: None) -> float:
        """Write the files, or go on where an earlier call stopped. Returns the mean length.

        The files get their names only when they are complete.
        """
        folder = Path(out)
        paths = [folder / f"{name}_00.npy" for name in ARRAYS]
        partial = [path.with_name(path.name + PARTIAL_SUFFIX) for path in paths]
        if (done := self._progress_in(folder)) < self.count:
            self._label(folder, partial, done, report)
        for unfinished, path in zip(partial, paths, strict=True):
            if unfinished.exists():
                unfinished.replace(path)
        return float(_mapped(paths[-1]).mean(dtype=np.float64))

    def _label(
        self, folder: Path, paths: list[Path], done: int, report: Callable[[int], None]
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        shapes = (self.count, self.stops, 2), (self.count, self.stops), (self.count,)
        points, routes, costs = arrays = [
            np.lib.format.open_memmap(path, "r+" if done else "w+", dtype, shape)
            for path, dtype, shape in zip(paths, ("f4", "i4", "f4"), shapes, strict=True)
        ]
        unordered = np.arange(-1, self.stops) % self.stops
        due = time.monotonic() + SAVE_SECONDS
        for index in range(done, self.count):
            random = np.random.default_rng([self.seed, index])
            stops = generate(random, self.stops, self.layout).astype(np.float64)
            tour = teach(self.teacher, stops, unordered)
            points[index], routes[index], costs[index] = stops, tour[1:], length_of(stops, tour)
            if (done := index + 1) < self.count and time.monotonic() < due:
                continue
            for array in arrays:
                array.flush()
            with atomic_write(folder / MANIFEST) as file:
                manifest = {"format": FORMAT_VERSION, "settings": asdict(self), "done": done}
                file.write(json.dumps(manifest).encode())
            report(done)
            due = time.monotonic() + SAVE_SECONDS

    def _progress_in(self, folder: Path) -> int:
        if not (folder / MANIFEST).exists():
            if any(folder.glob("data_*_00.npy")):
                raise UsageError(f"{folder} holds labels from elsewhere. Choose another folder.")
            return 0
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            version, settings, done = manifest["format"], manifest["settings"], manifest["done"]
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{folder / MANIFEST} is damaged: {error!r}") from error
        if version != FORMAT_VERSION or settings != asdict(self):
            raise UsageError(
                f"{folder} holds labels with other settings, {settings}. "
                "Repeat those to go on with them, or choose another folder."
            )
        return int(done)


class Labels:
    """The labelled maps of a folder, from all its numbered files, memory-mapped."""

    def __init__(self, folder: PathLike) -> None:
        states = sorted(Path(folder).glob("data_state_*.npy"))
        if not states:
            unfinished = (Path(folder) / MANIFEST).exists()
            advice = "Repeat `relive route label` to finish it" if unfinished else "Check the path"
            raise UsageError(f"There is no data_state_00.npy in {folder}. {advice}.")
        self._shards = [_open_shard(path.resolve(), path.stat().st_mtime_ns) for path in states]
        self._ends = np.cumsum([len(shard.points) for shard in self._shards])

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __getitem__(self, index: int) -> tuple[Array, Array]:
        """A map's points, and its tour with the depot at both ends."""
        shard = int(np.searchsorted(self._ends, index, side="right"))
        return self._shards[shard].read(int(index - (self._ends[shard - 1] if shard else 0)))


class _Shard:
    def __init__(self, state: Path) -> None:
        self._paths = [state.with_name(state.name.replace(ARRAYS[0], name)) for name in ARRAYS]
        self.points, self._routes, self._costs = arrays = list(map(_mapped, self._paths))
        shape = self.points.shape
        if (
            len(shape) != 3
            or (shape[0] < 1 or shape[1] < 3 or shape[2] != 2)
            or (self._routes.shape, self._costs.shape) != (shape[:2], shape[:1])
        ):
            raise UsageError(
                f"{state} and its two companions must have the shapes (count, stops, 2), "
                f"(count, stops) and (count,), not {[array.shape for array in arrays]}."
            )
        self._audit()

    def read(self, index: int) -> tuple[Array, Array]:
        points, route = np.array(self.points[index], np.float64), self._routes[index]
        if not np.isfinite(points).all():
            raise UsageError(f"{self._paths[0]}: map {index} has a coordinate that is no number.")
        if not np.array_equal(np.sort(route), np.arange(len(points))):
            raise UsageError(
                f"{self._paths[1]}: route {index} must hold each of 0 to {len(points) - 1} once."
            )
        return points, np.append(route[-1], route).astype(np.int64)

    def _audit(self) -> None:
        """Stored costs are never used, since lengths are recomputed; but wrong ones are a sign."""
        maps = [self.read(index) for index in range(min(AUDITED, len(self.points)))]
        lengths = np.array([length_of(points, tour) for points, tour in maps])
        if not np.allclose(self._costs[: len(maps)], lengths, rtol=1e-3):
            logger.warning(f"{self._paths[2]} does not hold the routes' lengths, and is ignored.")
        searched = sum(length_of(points, teach("search", points, tour)) for points, tour in maps)
        if lengths.sum() > 1.2 * searched:
            raise UsageError(
                f"The first routes in {self._paths[1]} are {lengths.sum() / searched - 1:.0%} "
                "longer than need be. If OR-Tools made them, it was not given integer distances."
            )


@functools.lru_cache(maxsize=128)
def _open_shard(state: Path, modified: int) -> _Shard:
    """All the environments of a process share one map of each file."""
    return _Shard(state)


def _mapped(path: Path) -> Array:
    try:
        array: Array = np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError, FileNotFoundError) as error:
        raise UsageError(f"{path} cannot be read as an array of numbers: {error}") from error
    if array.dtype.kind not in "fiu":
        raise UsageError(f"{path} holds {array.dtype} values, not numbers.")
    return array

"""Finding runs, reading them, and putting together those that differ only in their seed."""

import functools
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.report.estimates import interquartile_mean
from relive.report.history import History, is_outcome
from relive.report.remarks import remarks_on
from relive.runs.folder import RunFolder

MOST_RUNS = 2_000
_SEED_FOLDER = re.compile(r"seed-\d+")


@dataclass(frozen=True)
class Group:
    """The seeds of one experiment."""

    name: str
    runs: list[History]

    @property
    def settings(self) -> dict[str, Any]:
        """Those that its runs share."""
        return self.runs[0].settings

    @property
    def env(self) -> str | None:
        """None for an environment that was passed as an object or a function."""
        return str(self.settings["env"]) if "env" in self.settings else None

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """Once some runs have finished, the figures leave out those that have not."""
        finished = [run for run in self.runs if run.finished]
        counted = finished or self.runs

        def estimate(values: Iterable[float | None]) -> dict[str, Any] | None:
            known = np.array([value for value in values if value is not None])
            if not len(known):
                return None
            value, low, high = map(float, interquartile_mean(known))
            interval = [low, high] if len(known) > 1 else None
            return {"iqm": value, "interval": interval, "seeds": len(known)}

        outcomes = sorted({name for run in counted for name in run.columns if is_outcome(name)})
        return {
            "name": self.name,
            "algorithm": str(self.settings.get("algorithm")),
            "env": self.env,
            "runs": [str(run.path) for run in self.runs],
            "finished": len(finished),
            "imported": sum(run.imported for run in self.runs),
            "best_return": estimate(run.best for run in counted),
            "eval_return": estimate(run.final("eval_return") for run in counted),
            "return": estimate(run.final("return") for run in counted),
            "outcomes": {name: estimate(run.final(name) for run in counted) for name in outcomes},
            "remarks": [
                {"run": run.name, **remark._asdict()}
                for run in self.runs
                for remark in remarks_on(run)
            ],
            "steps": float(np.mean([run.last("step") or 0 for run in counted])),
            "seconds": float(np.mean([run.last("seconds") or 0 for run in counted])),
        }


def read_groups(folders: Sequence[Path]) -> list[Group]:
    """The runs in and under `folders`, in groups that are named after their paths."""
    paths = _find_runs(folders)
    homes = [path.parent if _SEED_FOLDER.fullmatch(path.name) else path for path in paths]
    root = os.path.commonpath([home.parent for home in homes])
    runs = [History.read(path, path.relative_to(root).as_posix()) for path in paths]

    # A config does not tell two encoders or two factories apart, but a seed that comes twice does.
    groups = _split(
        runs, lambda run: json.dumps([run.settings, run.imported], sort_keys=True, default=str)
    )
    for key in (lambda run: run.path.parent, lambda run: run.path):
        groups = [
            part
            for group in groups
            for part in (_split(group, key) if _repeats_a_seed(group) else [group])
        ]
    patterns = [_pattern(group) for group in groups]
    uses = Counter(patterns)
    return [
        Group(pattern if pattern != "*" and uses[pattern] == 1 else _listed(group), group)
        for pattern, group in zip(patterns, groups, strict=True)
    ]


def _find_runs(folders: Sequence[Path]) -> list[Path]:
    """In the order of `folders`, each run once."""
    if not folders:
        raise UsageError("Name at least one run folder.")
    found: dict[Path, Path] = {}
    for folder in folders:
        runs = list(_runs_under(Path(os.path.abspath(folder)), set()))  # noqa: PTH100
        for run in runs:
            found.setdefault(run.resolve(), run)
        if not runs and not folder.is_file():  # `runs/*` also brings the files that lie there.
            raise UsageError(f"There is no run in or under {folder}.")
    if not found:
        raise UsageError(f"{folders[0]} is a file. Name the run's folder.")
    if len(found) > MOST_RUNS:
        raise UsageError(f"A report holds up to {MOST_RUNS:,} runs, not {len(found):,}.")
    return list(found.values())


def _runs_under(path: Path, seen: set[Path]) -> Iterator[Path]:
    if not path.is_dir() or not os.access(path, os.R_OK | os.X_OK) or path.resolve() in seen:
        return
    seen.add(path.resolve())
    folder = RunFolder(path)
    # Other programs have a config.toml too.
    if folder.config.is_file() and (folder.metrics.exists() or folder.latest.exists()):
        yield path
        return
    for child in sorted(path.iterdir(), key=_in_natural_order):
        if not child.name.startswith("."):
            yield from _runs_under(child, seen)


def _in_natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), path.name)


def _split(runs: list[History], key: Callable[[History], object]) -> list[list[History]]:
    parts = defaultdict(list)
    for run in runs:
        parts[key(run)].append(run)
    return list(parts.values())


def _repeats_a_seed(runs: list[History]) -> bool:
    return len({repr(run.seed) for run in runs}) < len(runs)


def _pattern(runs: list[History]) -> str:
    """`ppo` for `ppo/seed-0` and `ppo/seed-1`; `ppo-*` for `ppo-1` and `ppo-2`."""
    names = [re.sub(f"/{_SEED_FOLDER.pattern}$", "", run.name) for run in runs]
    if len(set(names)) == 1:
        return names[0] if len(runs) > 1 else runs[0].name
    head = _common_start(names)
    tail = _common_start([name[len(head) :][::-1] for name in names])[::-1]
    return f"{head}*{tail}"


def _common_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (letters are meant, not folders)


def _listed(runs: list[History]) -> str:
    return runs[0].name + (f" and {len(runs) - 1} more" if len(runs) > 1 else "")

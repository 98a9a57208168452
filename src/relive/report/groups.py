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
from relive.base.secrets import masked
from relive.report.estimates import Range, across_seeds, over_seeds
from relive.report.history import History, is_outcome, is_share
from relive.report.remarks import remarks_on
from relive.runs.folder import RunFolder

MOST_RUNS = 2_000
RETURNS = {"eval_return": "Evaluation return", "return": "Training return"}
_NAMED = (
    *("env_name", "eval_env", "wrappers", "train_wrappers"),
    *("opponents", "compared_with", "from_rule"),
)
_UNNAMED = "Your own environment"
_SEED_FOLDER = re.compile(r"seed-\d+")


@dataclass(frozen=True)
class Group:
    """The seeds of one experiment."""

    name: str
    runs: list[History]
    settings: dict[str, Any]
    """Those that its runs share, without secrets."""

    @property
    def title(self) -> str:
        """The name of its environment. Only groups that share it are compared."""
        return str(self.settings.get("env") or self.settings.get("env_name") or _UNNAMED)

    def range_of(self, metric: str) -> Range | None:
        """For a score; a loss or a schedule has none."""
        if not (metric in RETURNS or is_outcome(metric)):
            return None
        name = metric.removeprefix("eval_")
        seen = np.concatenate([run.values(m) for run in self.runs for m in (name, f"eval_{name}")])
        if not len(seen):
            return None
        if is_share(metric) and 0 <= seen.min() <= seen.max() <= 1:
            return Range(0, 1, is_certain=True)
        return Range(seen.min(), seen.max())

    @functools.cached_property
    def curves(self) -> dict[str, dict[str, Any]]:
        """Of each score against steps, where all seeds have been."""
        found = {}
        for metric in (*RETURNS, *self._outcomes(self.runs)):
            curves = [curve for run in self.runs if (curve := run.curve(metric, "step"))]
            if curves and (common := across_seeds(curves, self.range_of(metric))):
                steps, (iqm, low, high) = common
                is_known = np.isfinite(low) & (low < high) & (len(curves) > 1)
                ends = [np.where(is_known, end, np.array(None)).tolist() for end in (low, high)]
                columns = steps.tolist(), iqm.tolist(), *ends
                found[metric] = dict(zip(("step", "iqm", "low", "high"), columns, strict=True))
        return found

    @staticmethod
    def _outcomes(runs: list[History]) -> list[str]:
        return sorted({name for run in runs for name in run.columns if is_outcome(name)})

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """Once some runs have finished, the figures leave out those that have not."""
        finished = [run for run in self.runs if run.finished]
        counted = finished or self.runs

        def estimate(metric: str, *, best: bool = False) -> dict[str, Any] | None:
            scores = [run.best if best else run.final(metric) for run in counted]
            known = np.array([[score] for score in scores if score is not None])
            if not len(known):
                return None
            iqm, low, high = (float(end[0]) for end in over_seeds(known, self.range_of(metric)))
            interval = [low, high] if len(known) > 1 and low < high else None
            is_cut = metric == "eval_return" and any(map(History.is_cut, counted, scores))
            found = {"iqm": iqm, "interval": interval, "seeds": len(known)}
            return found | ({"cut": True} if is_cut else {})

        updates = [count for run in counted if (count := run.updates) is not None]
        return {
            "name": self.name,
            "algorithm": str(self.settings.get("algorithm_class", self.settings.get("algorithm"))),
            "env": None if self.title == _UNNAMED else self.title,
            "runs": [str(run.path) for run in self.runs],
            "finished": len(finished),
            "imported": sum(run.imported for run in self.runs),
            "best_return": estimate("eval_return", best=True),
            "eval_return": estimate("eval_return"),
            "return": estimate("return"),
            "outcomes": {name: estimate(name) for name in self._outcomes(counted)},
            "comparisons": [
                {"run": run.name, "baseline": run.baseline, **found.as_json()}
                for run in self.runs
                if (found := run.comparison)
            ],
            "remarks": [
                {"run": run.name, **remark._asdict()}
                for run in self.runs
                for remark in remarks_on(run)
            ],
            "steps": float(np.mean([run.last("step") or 0 for run in counted])),
            "seconds": float(np.mean([run.last("seconds") or 0 for run in counted])),
            "updates": float(np.mean(updates)) if updates else None,
            "batch_size": self.runs[0].setting("batch_size", 0) or None,
            "preset": self.runs[0].preset,
            "curves": self.curves,
        }


def by_environment(groups: Iterable[Group]) -> dict[str, list[Group]]:
    """By title."""
    sections = defaultdict(list)
    for group in groups:
        sections[group.title].append(group)
    return dict(sections)


def read_groups(folders: Sequence[Path]) -> list[Group]:
    """The runs in and under `folders`, in groups that are named after their paths."""
    paths = _find_runs(folders)
    homes = [path.parent if _SEED_FOLDER.fullmatch(path.name) else path for path in paths]
    root = os.path.commonpath([home.parent for home in homes])
    runs = [History.read(path, path.relative_to(root).as_posix()) for path in paths]

    groups = _split(runs, lambda run: _as_key([run.settings, run.imported]))
    groups = [part for group in groups for part in _by_interface(group)]
    # A config does not tell two encoders of the user's apart, but a seed that comes twice does.
    for key in (lambda run: run.path.parent, lambda run: run.path):
        groups = [
            part
            for group in groups
            for part in (_split(group, key) if _repeats_a_seed(group) else [group])
        ]
    patterns = [_pattern(group) for group in groups]
    uses = Counter(patterns)
    names = [
        pattern if pattern != "*" and uses[pattern] == 1 else _listed(group)
        for pattern, group in zip(patterns, groups, strict=True)
    ]
    hidden: list[Any] = []
    return [
        Group(name, group, _without_secrets(group[0].settings, hidden))
        for name, group in zip(names, groups, strict=True)
    ]


def _as_key(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def _by_interface(runs: list[History]) -> list[list[History]]:
    """A run that has no weights yet stays with the others, if they agree."""
    if len({_as_key(run.interface) for run in runs if run.interface}) < 2:
        return [runs]
    return _split(runs, lambda run: _as_key(run.interface))


def _without_secrets(settings: dict[str, Any], hidden: list[Any]) -> dict[str, Any]:
    """An environment's arguments lie in `env_args`, or in parentheses after a name."""

    def shown(key: str, value: Any) -> Any:
        if key.startswith("env_args."):
            name = key.removeprefix("env_args.")
            return masked({name: value}, hidden)[name]
        if key in _NAMED and isinstance(value, list):
            return [shown(key, part) for part in value]
        if key in _NAMED and "(" in str(value):
            name, _, arguments = str(value).removesuffix(")").partition("(")
            return f"{name}({masked({'arguments': arguments}, hidden)['arguments']})"
        return value

    return {key: shown(key, value) for key, value in settings.items()}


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

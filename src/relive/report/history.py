"""One run as a report sees it: its settings, its metrics and the score of its weights."""

import logging
import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from relive.base.comparison import PREFIX, Comparison
from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.report.estimates import Curve, thinned
from relive.runs.config_file import comments_in, loads, read_text, require_whole
from relive.runs.folder import RunFolder
from relive.runs.metrics import read_metrics
from relive.runs.weights_file import read_description

logger = logging.getLogger("relive")

RANDOM_PLAY = "random play"
_LARGEST_VALUE = 1e100
_BOOKKEEPING = {"seed", "log_every", "checkpoint_every", "tensorboard"}
"""Settings that do not make another experiment."""


def is_outcome(metric: str) -> bool:
    """Whether a metric is success, another number from `info`, or a share of a match's games."""
    name = metric.removeprefix("eval_")
    return name == "success" or name.startswith("info/") or is_match_share(metric)


def is_share(metric: str) -> bool:
    """Whether a metric lies between 0 and 1."""
    return metric in ("success", "eval_success") or is_match_share(metric)


def is_match_share(metric: str) -> bool:
    """Such as `eval_wins/random/player_1`: the outcome, the opponent and the side."""
    return metric.startswith(("eval_wins/", "eval_draws/", "eval_losses/"))


@dataclass(frozen=True)
class History:
    """One run, as far as it has come."""

    path: Path
    name: str
    seed: Any
    settings: dict[str, Any]
    columns: dict[str, Array]
    """Each metric on every line: NaN where the line has none."""
    best: float | None
    """The evaluation of the weights that `load` gives."""
    imported: bool = False
    """Whether it is another library's model, which relive has not trained."""
    interface: tuple[Any, ...] = ()
    """Its spaces, and whether it has the user's encoder. A config shows neither."""
    preset: str | None = None
    best_costs: dict[str, tuple[float, float]] = field(default_factory=dict)
    """For each limited key, the mean sum with the best weights, and its standard error."""

    @classmethod
    def read(cls, path: Path, name: str) -> Self:
        """From a run folder, which may still be written to."""
        folder = RunFolder(path)
        text = read_text(folder.config)
        settings = _flattened(loads(text, folder.config))
        try:
            require_whole(folder.config)
        except UsageError as fault:  # Its curves are still worth seeing.
            logger.warning(f"{fault} The report shows its settings as they stand.")
        seed = settings.get("seed", 0)
        kept = {key: value for key, value in settings.items() if key not in _BOOKKEEPING}
        columns = _read_columns(folder.metrics)
        weights = read_description(folder.best) if folder.best.exists() else {}
        if imported := "imported_from" in weights:
            columns = {"step": np.array([weights["step"]], float)}
        best, interface = _best_score(folder, weights, columns), _interface(folder, weights)
        origins = (origin.partition(" ") for origin in comments_in(text).values())
        preset = next((name for kind, _, name in origins if kind == "preset"), None)
        costs = _best_costs(weights)
        return cls(path, name, seed, kept, columns, best, imported, interface, preset, costs)

    def setting(self, name: str, default: float) -> float:
        """A setting that is a number, or else the default."""
        value = self.settings.get(name)
        return float(value) if isinstance(value, int | float) and abs(value) < 1e18 else default

    @property
    def observation_space(self) -> Any:
        """As its weights store it, if it has any."""
        return next(iter(self.interface), None)

    @property
    def has_own_encoder(self) -> bool:
        """Whether its weights say so."""
        return bool(self.interface) and self.interface[-1] is True

    @property
    def updates(self) -> float | None:
        """About how many gradient steps it has taken, if its settings tell."""
        steps = self.last("step") or 0
        if self.imported:
            return None
        if self.settings.get("data.offline"):
            return steps
        if (every := self.setting("train_every", 0)) > 0:
            learning = max(steps - self.setting("learning_starts", 0), 0)
            return learning // every * self.setting("updates", 1)
        rollout = self.setting("rollout_steps", 0) * self.setting("num_envs", 1)
        if rollout >= 1 and (batch := self.setting("batch_size", 0)) >= 1:
            return steps // rollout * self.setting("epochs", 1) * math.ceil(rollout / batch)
        return None

    @property
    def baseline(self) -> str:
        """The name of what it was compared with."""
        if "baseline_return" not in self.columns:
            return RANDOM_PLAY
        name = str(self.settings.get("compared_with") or self.settings.get("from_rule"))
        name = name.partition("(")[0].rpartition(":")[2]
        return "the baseline" if name in ("<lambda>", "Agent") else name

    def baseline_score(self, metric: str) -> float | None:
        """On the same episodes if the metric's are always the same, or else on as many as known."""
        name = metric.removeprefix("eval_")
        sources = [f"baseline_{name}", f"random_{name}", f"{PREFIX}baseline/{name}"]
        values = map(self.last, sources if name != metric and not self.limits else sources[::-1])
        return next((value for value in values if value is not None), None)

    @property
    def limits(self) -> dict[str, float]:
        """By the metric of training that each is on."""
        limits = self.settings.get("limits")
        pairs = limits.items() if isinstance(limits, dict) else ()
        return {f"info/{key}_sum": top for key, top in pairs if isinstance(top, int | float)}

    @property
    def comparison(self) -> Comparison | None:
        """The one that it ended with. A run that has gone on since has none."""
        figures = [self.columns.get(PREFIX + name, [np.nan])[-1] for name in Comparison._fields]
        if np.isnan(figures).any():
            return None
        difference, low, high, first, second, episodes, cut = map(float, figures)
        return Comparison(difference, low, high, first, second, int(episodes), int(cut))

    def is_cut(self, score: float | None) -> bool:
        """Whether an evaluation with this score had episodes that were cut before their end."""
        if score is None or "eval_cut_episodes" not in self.columns:
            return False
        cut = self.columns["eval_cut_episodes"] > 0
        lines = np.flatnonzero(self.columns.get("eval_return", np.empty(0)) == score)
        return bool(cut[lines[-1]] if len(lines) else cut.any())

    def values(self, metric: str) -> Array:
        """Those of the lines that have the metric."""
        column = self.columns.get(metric, np.empty(0))
        return column[~np.isnan(column)]

    def last(self, metric: str) -> float | None:
        """The latest value, if there is any."""
        values = self.values(metric)
        return float(values[-1]) if len(values) else None

    @property
    def finished(self) -> bool:
        """Whether it has used up its budget, or was imported whole."""
        return self.imported or self.last("progress") == 1

    def curve(self, metric: str, axis: str) -> Curve | None:
        """The metric along `axis`, thinned for drawing. Means over episodes count by episode."""
        if metric not in self.columns or axis not in self.columns:
            return None
        x, y = self.columns[axis], self.columns[metric]
        rows = np.flatnonzero((x >= 0) & ~np.isnan(y))
        rows = rows[np.argsort(x[rows], kind="stable")]
        weights = np.ones(len(rows))
        by_episode = metric in ("return", "length", "success") or metric.startswith("info/")
        if by_episode and "episodes" in self.columns:
            weights = np.fmax(self.columns["episodes"][rows], 1)
        return thinned(Curve(x[rows], y[rows]), weights) if len(rows) else None

    def final(self, metric: str) -> float | None:
        """The last evaluation, or a training metric's mean over the last tenth of the steps."""
        if metric.startswith("eval_") or (curve := self.curve(metric, "step")) is None:
            return self.last(metric)
        return float(curve.y[curve.x >= 0.9 * curve.x[-1]].mean())


def _interface(folder: RunFolder, best: dict[str, Any]) -> tuple[Any, ...]:
    weights = best or (read_description(folder.latest) if folder.latest.exists() else {})
    names = "observation_space", "action_space", "own_encoder"
    return tuple(weights[name] for name in names if name in weights)


def _flattened(document: dict[str, Any]) -> dict[str, Any]:
    """Without sections, so that the `gamma` of two algorithms is one setting."""
    settings: dict[str, Any] = {}
    for key, value in document.items():
        if isinstance(value, dict):
            prefix = f"{key}." if key in ("env_args", "data") else ""
            settings |= {prefix + name: part for name, part in value.items()}
        elif key != "format":
            settings[key] = value
    return settings


def _read_columns(path: Path) -> dict[str, Array]:
    lines = read_metrics(path)
    if not all("step" in line for line in lines):
        raise UsageError(f"{path} has a line without a step, so it is not relive's.")
    columns: dict[str, list[float]] = defaultdict(lambda: [math.nan] * len(lines))
    for row, line in enumerate(lines):
        for name, value in line.items():
            if abs(value) < _LARGEST_VALUE:
                columns[name][row] = value
    return {name: np.array(column, float) for name, column in columns.items()}


def _best_costs(weights: dict[str, Any]) -> dict[str, tuple[float, float]]:
    try:
        costs = weights["costs"].items()
        return {key: (float(cost["mean"]), float(cost["error"])) for key, cost in costs}
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}


def _best_score(
    folder: RunFolder, weights: dict[str, Any], columns: dict[str, Array]
) -> float | None:
    """The weights know it best: the metrics may lack the evaluations that start and end a run."""
    if weights:
        score = weights.get("score")
        return score if isinstance(score, int | float) and abs(score) < _LARGEST_VALUE else None
    has_limits = any(name.startswith("multiplier/") for name in columns)
    if "eval_return" not in columns or has_limits:  # No weights have kept them.
        return None
    scores = columns["eval_return"][~np.isnan(columns["eval_return"])]
    return float(scores[-1] if folder.latest.exists() else scores.max())

"""An agent's expected return, from logged episodes that it has not learned from."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from relive.agents.agent import Agent, load
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.log import UNKNOWN, Log
from relive.base.nested import Array
from relive.base.text import blaming, warn
from relive.base.wording import counted
from relive.offline.assembly import data_of, seen_by
from relive.offline.evidence import evidence_of
from relive.offline.fitted_q import (
    LENGTH,
    MOST_STATES,
    OUTLASTING,
    RETURN,
    THIN,
    Ending,
    Evidence,
    Fit,
    FittedQ,
    in_parts,
)
from relive.offline.logs.dataset import Dataset, fitted
from relive.offline.logs.settings import Data

_GROUPS = 20
_FEWEST_EPISODES, _FEW_EPISODES = 2, 20
_MOST_LANDMARKS, _STEPS_A_LANDMARK, _MOST_PRODUCTS = 512, 8, 3e8
_FEWEST_EFFECTIVE = 30
_NOTABLE = 0.05
_LONG_EPISODE = 100
"""Steps. Over more, an interpolated model's errors add up to more than its interval shows."""


class Interval(NamedTuple):
    """A figure, with a 95% interval."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    """Undiscounted returns of an episode that is cut off as the log's are."""

    estimate: float
    """The agent's, when it takes its best actions."""
    low: float
    high: float
    """The ends of a 95% interval."""
    logged: float
    """The mean of all the log's episodes."""
    episodes: int
    """Those that the estimate rests on."""
    fitted_q: Interval
    doubly_robust: Interval | None
    """If the log has probabilities, and enough of its episodes go as the agent's would."""
    unsupported: float
    """The share of the agent's steps at which those episodes hardly have its action."""
    warnings: tuple[str, ...]


def estimate(
    run: PathLike,
    data: PathLike,
    *,
    observations: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    skip_incomplete: bool = False,
    encoder: nn.Module | None = None,
    best: bool = True,
) -> Estimate:
    """What a run's agent would earn, beside what the log's policy did.

    Args:
        run: A run folder or a weights file, trained offline or not.
        data: A log. Episodes that the run has learned from are left out.
        observations: The columns that the agent sees; by default those that it was trained on.
        sheet: As for `train`.
        encoding: As for `train`.
        skip_incomplete: As for `train`.
        encoder: A module like the one that the run was given, if any.
        best: The weights that evaluated best, or else the latest.
    """
    agent, trained_on = load(run, encoder=encoder, best=best), data_of(run)
    settings = trained_on.like(data) if trained_on else Data(path=os.fspath(data))
    given: dict[str, Any] = {
        "sheet": sheet,
        "encoding": encoding,
        "skip_incomplete": skip_incomplete,
    }
    given |= {"observations": tuple(observations)}
    dataset = Dataset.read(replace(settings, **{k: v for k, v in given.items() if v}))
    if trained_on and dataset.settings.checksum == trained_on.checksum and trained_on.holdout:
        unseen = dataset.held_out
    else:
        unseen = ~np.isin(dataset.log.fingerprints(), seen_by(run))
    if unseen.sum() < _FEWEST_EPISODES:
        raise UsageError(
            f"An estimate needs episodes that training left out, and {data} has {unseen.sum()}. "
            "Give a newer log, or train on one of at least 10 episodes with a holdout above 0."
        )
    with blaming(data):
        log = fitted(dataset.log, *agent.spaces)
    found = estimate_from(agent, log, unseen)
    for message in found.warnings:
        warn(message)
    return found


def estimate_from(agent: Agent, log: Log, unseen: Array) -> Estimate:
    """The estimate from the episodes that a mask picks, of a log in the agent's spaces."""
    evidence, ending = evidence_of(agent, log.episodes(unseen)), Ending.of(log)
    count = int(unseen.sum())
    groups = np.arange(count) % _GROUPS
    landmarks, is_exact = _landmarks(evidence, len(ending.goes_on))
    model = FittedQ(evidence, ending, landmarks, groups)
    totals = model.whole.totals
    weights = importance_weights(evidence)
    others, corrected = [], np.zeros(count)
    for group, fit in enumerate(model.without_each_group()):
        others.append(fit.totals[RETURN])
        if weights is not None:
            corrected += _doubly_robust(evidence, weights, model, fit, groups == group)

    unsupported = float(np.clip(totals[THIN] / max(totals[LENGTH], 1), 0, 1))
    unknown = unsupported * np.ptp(log.returns)
    margin = student_quantile(len(others) - 1) * np.std(others) * np.sqrt(len(others) - 1)
    if not is_exact:  # What a coarser model gets differently shows how far this one may be off.
        coarse = FittedQ(evidence, ending, landmarks[: len(landmarks) // 4 + 1], groups % 4)
        margin += abs(coarse.whole.totals[RETURN] - totals[RETURN])
    chosen = fitted_q = _around(totals[RETURN], margin + unknown)
    doubly_robust = None
    if weights is not None and effective_size(weights[evidence.log.ends]) >= _FEWEST_EFFECTIVE:
        margin = student_quantile(count - 1) * corrected.std(ddof=1) / np.sqrt(count)
        doubly_robust = _around(corrected.mean(), margin + unknown)
        chosen = _more_credible(fitted_q, doubly_robust)
    warnings = tuple(_warnings(log, count, unsupported, totals[OUTLASTING]))
    logged, length = float(log.returns.mean()), max(totals[LENGTH], log.lengths.mean())
    if not is_exact and doubly_robust is None and length > _LONG_EPISODE:
        chosen = Interval(chosen.estimate, min(chosen.low, logged), max(chosen.high, logged))
        warnings += (
            f"Over episodes of about {length:,.0f} steps, small errors add up, and tend to flatter "
            "the agent. The interval therefore takes in the log's own return.",
        )
    return Estimate(*chosen, logged, count, fitted_q, doubly_robust, unsupported, warnings)


def importance_weights(evidence: Evidence) -> Array | None:
    """For each step, how much likelier its episode so far is for the agent than it was."""
    log = evidence.log
    if log.probability is None or np.delete(log.next_row == UNKNOWN, log.ends).any():
        return None

    def within_episodes(values: Array) -> Array:
        sums = np.cumsum(values)
        return np.asarray(sums - np.repeat((sums - values)[log.starts], log.lengths))

    has_strayed = within_episodes(evidence.weight < 1) > 0
    ratios = np.exp(within_episodes(-np.log(log.probability)).clip(max=200))
    return np.where(has_strayed, 0, ratios)


def effective_size(weights: Array) -> float:
    """The number of equally weighted episodes that would tell as much."""
    return float(weights.sum() ** 2 / max((weights**2).sum(), 1e-300))


def student_quantile(freedom: int) -> float:
    """The 97.5% quantile of Student's t, to within 0.3%."""
    few = {1: 12.706, 2: 4.303, 3: 3.182}
    return few.get(freedom, 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3)


def _doubly_robust(
    evidence: Evidence, weights: Array, model: FittedQ, fit: Fit, episodes: Array
) -> Array:
    """Jiang and Li's (2016) figure for each chosen episode, by values fitted to the others."""
    log, totals = evidence.log, np.zeros(len(episodes))
    times, owner = log.times, np.repeat(np.arange(len(episodes)), log.lengths)
    before = np.where(times == 0, 1.0, np.roll(weights, 1))
    for steps in in_parts(np.flatnonzero(episodes[owner] & (before > 0))):
        basis = model.basis(evidence.points[log.obs_row[steps]])
        value = (basis * fit.values[times[steps]]).sum(1)
        terms = before[steps] * value + weights[steps] * (log.reward[steps] - value)
        totals += np.bincount(owner[steps], terms, len(episodes))
    return totals


def _landmarks(evidence: Evidence, horizon: int) -> tuple[Array, bool]:
    """Observations in a random order, and whether they are all that there are."""
    rng = np.random.default_rng(0)
    distinct = np.unique(evidence.points, axis=0)
    affordable = int(np.sqrt(_MOST_PRODUCTS / horizon))
    if len(distinct) <= min(MOST_STATES, affordable, len(evidence.log) // 2):
        return rng.permutation(distinct), True
    count = min(_MOST_LANDMARKS, affordable, int(evidence.weight.sum() / _STEPS_A_LANDMARK) + 1)
    return rng.permutation(distinct)[:count], False


def _around(middle: float, margin: float) -> Interval:
    return Interval(float(middle), float(middle - margin), float(middle + margin))


def _more_credible(fitted_q: Interval, doubly_robust: Interval) -> Interval:
    """The second has no bias, so it wins unless it is much less precise and bears the first out."""
    margin = doubly_robust.high - doubly_robust.estimate
    agrees = abs(fitted_q.estimate - doubly_robust.estimate) <= 1.5 * margin
    is_vague = margin > 1.5 * (fitted_q.high - fitted_q.estimate)
    return fitted_q if agrees and is_vague else doubly_robust


def _warnings(log: Log, episodes: int, unsupported: float, outlasting: float) -> Iterator[str]:
    if unsupported > _NOTABLE:
        yield (
            f"In {unsupported:.0%} of its steps the agent acts where the log has too little to "
            "tell what follows. The estimate is a guess there, and the interval may be too narrow."
        )
    if episodes < _FEW_EPISODES:
        yield f"The estimate rests on only {counted(episodes, 'episode')}."
    longest, cut = log.lengths.max(), ~log.terminated[log.ends]
    if (early := (cut & (log.lengths < longest)).mean()) > _NOTABLE:
        yield (
            f"{early:.0%} of the episodes are cut off before the length of the longest. Both "
            "returns are those of episodes that are cut off as often."
        )
    if outlasting > _NOTABLE and (log.lengths == longest).sum() == 1 and not cut.any():
        yield (
            f"About {min(outlasting, 1):.0%} of the agent's episodes would outlast the log's "
            f"longest, of {longest:,} steps. The estimate stops there."
        )

"""Off-policy evaluation: an agent's expected return, from episodes that it has not learned from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from relive.agents.agent import Agent, load
from relive.base import nested, statistics
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.log import UNKNOWN, Log
from relive.base.nested import Array
from relive.base.statistics import Interval
from relive.base.text import blaming, warn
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
from relive.offline.seen import folder_of, seen_by, unseen_episodes
from relive.tables.files import Frame

_GROUPS = 20
_MOST_LANDMARKS, _STEPS_A_LANDMARK, _MOST_PRODUCTS = 512, 8, 3e8
_ROUNDING = 1e-4
_NOTABLE = 0.05

# The rule for declining. benchmarks/offline_estimates.py measures it.
_FEWEST_EPISODES, _FEWEST_EFFECTIVE = 5, 30
_MOST_UNSUPPORTED = 0.03
_LONG_EPISODE, _LAG, _MOST_EXPLAINED = 50, 20, 0.3
"""Episodes over 50 steps are too long if a state explains 30% of the variance 20 steps later."""
_RECENT_STEPS = 4
_STRICTER = 0.15
"""A 95% interval that is this much wider declines one Markov log in 40, and not one in 20."""
_SMALL_LOG, _MOST_FROM_PAST, _LARGEST_F = 30, 0.25, 10
"""In under 30 episodes, earlier actions may explain a quarter of what is left of a next step."""
_SMOOTHING_ERROR = 0.05
"""The bias of an interpolated fit, as a share of its distance from the log's own return."""
_BETTER_LOG = (
    "A log of the agent's own episodes would allow one, and so would a log with a probability "
    f"column in which {_FEWEST_EFFECTIVE} or more episodes take the agent's actions throughout."
)
_NOT_MARKOV = (
    "What follows a step depends on earlier actions in a way that the observations do not show, or "
    "that the log is too small to fit. Add columns for what is missing, such as orders on their "
    f"way, or give a longer log. {_BETTER_LOG}"
)


class DeclinedError(UsageError):
    """The log cannot support an estimate. The message says what log would."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"There is no estimate. {reason}")


@dataclass(frozen=True)
class Estimate:
    """Undiscounted returns of an episode that is cut off as the log's are."""

    estimate: float
    """The agent's, when it acts greedily."""
    low: float
    high: float
    """The ends of a 95% interval."""
    logged: float
    """The mean of all the log's episodes that have all their rewards."""
    episodes: int
    """Those that the estimate rests on."""
    fitted_q: Interval | None
    """If it can be trusted, and the log is not the agent's own."""
    doubly_robust: Interval | None
    """If the log has probabilities, and enough of its episodes go as the agent's would."""
    unsupported: float
    """The share of the agent's steps at which those episodes hardly have its action."""
    warnings: tuple[str, ...]


def estimate(
    run: PathLike,
    data: PathLike | Frame,
    *,
    observations: Sequence[str] = (),
    encoder: nn.Module | None = None,
    best: bool = True,
    **reading: Any,
) -> Estimate:
    """What a run's agent would earn, beside what the log's policy did.

    Args:
        run: A run folder, or a weights file in one, trained offline or not.
        data: A log. Episodes that the run has learned from are left out.
        observations: The columns that the agent sees; by default those that it was trained on.
        encoder: A module like the one that the run was given, if any.
        best: The weights that evaluated best, or else the latest.
        **reading: How to read the log, as for `train`: `sheet`, `encoding` and so on.

    Raises:
        UsageError: If the log cannot support an estimate. It says what log would.
    """
    agent, folder = load(run, encoder=encoder, best=best), folder_of(run)
    if not agent.deterministic:
        raise DeclinedError("The agent samples its actions, and only a greedy one is estimated.")
    stored = folder.read_env_config().data
    trained_on = Data(**stored) if stored else None
    dataset = Dataset.of(data, trained_on, observations=observations, **reading)
    seen = seen_by(folder.path, dataset)
    with blaming(dataset.settings.path):
        unseen = unseen_episodes(dataset.log, seen)
        log = fitted(dataset.log, *agent.spaces)
    _require_few_gaps(log)
    found = estimate_from(agent, log.episodes(log.whole), unseen[log.whole])
    for message in found.warnings:
        warn(message)
    return found


def estimate_from(agent: Agent, log: Log, unseen: Array) -> Estimate:
    """The estimate from the episodes that a mask picks, of a log in the agent's spaces."""
    if (count := int(unseen.sum())) < _FEWEST_EPISODES:
        raise DeclinedError(
            f"It takes {_FEWEST_EPISODES} or more episodes that training left out, and this log "
            f"has {count}. Give a newer log, or train with a larger --holdout."
        )
    evidence = evidence_of(agent, log.episodes(unseen))
    logged, notes = float(log.returns.mean()), tuple(_notes(log))
    if (evidence.weight > 1 - _ROUNDING).all():  # On-policy: the returns are the agent's own.
        return Estimate(*statistics.mean(evidence.log.returns), logged, count, None, None, 0, notes)

    ending, groups = Ending.of(log), np.arange(count) % _GROUPS
    landmarks, is_exact = _landmarks(evidence, len(ending.goes_on))
    weights = _usable_weights(evidence)
    doubt = None if is_exact else _compounding_errors(evidence)
    if doubt and weights is None:
        raise DeclinedError(doubt)
    model = FittedQ(evidence, ending, landmarks, groups)
    unsupported = _unsupported_share(log, model.whole)
    unknown = unsupported * np.ptp(log.returns)

    others, corrected = [], np.zeros(count)
    for group, fit in enumerate(model.without_each_group()):
        others.append(fit.totals[RETURN])
        if weights is not None:
            corrected += _doubly_robust(evidence, weights, model, fit, groups == group)
    robust = None if weights is None else _widened(statistics.mean(corrected), unknown)
    fitted_q = _widened(_jackknife(model.whole.totals[RETURN], np.array(others)), unknown)
    if not is_exact:  # What a coarser model gets differently shows how far this one may be off.
        coarse = FittedQ(evidence, ending, landmarks[: len(landmarks) // 4 + 1], groups % 4)
        gap, gain = (abs(fitted_q.estimate - x) for x in (coarse.whole.totals[RETURN], logged))
        fitted_q = _widened(fitted_q, gap + _SMOOTHING_ERROR * gain)

    if not doubt and (_past_predicts(evidence) or _past_biases(evidence, model, fitted_q)):
        doubt = _NOT_MARKOV
    if doubt and robust is None:
        raise DeclinedError(doubt)
    # An exact model is the more precise. An interpolated one has a bias, which the other has not.
    chosen = (
        fitted_q
        if robust is None or (is_exact and not doubt and _agree(fitted_q, robust))
        else robust
    )
    return Estimate(*chosen, logged, count, None if doubt else fitted_q, robust, unsupported, notes)


def _agree(fitted_q: Interval, robust: Interval) -> bool:
    return bool(robust.low <= fitted_q.estimate <= robust.high)


def _require_few_gaps(log: Log) -> None:
    """Episodes with gaps are left out. Where lengths vary, those would be the longer ones."""
    lengths = log.lengths[log.whole]
    if (share := 1 - log.whole.mean()) > _NOTABLE and (not len(lengths) or np.ptp(lengths)):
        raise DeclinedError(
            f"{share:.0%} of the episodes lack some of their steps, and the others are not "
            "typical. A log without gaps would allow one."
        )


def _compounding_errors(evidence: Evidence) -> str | None:
    """Why an interpolated model is not to be trusted, if its errors add up over an episode."""
    log = evidence.log
    if (length := np.average(log.lengths, weights=log.lengths)) <= _LONG_EPISODE:
        return None
    steps = np.flatnonzero(log.times >= _LAG)
    before, after = (evidence.points[log.obs_row[at]].astype(float) for at in (steps - _LAG, steps))
    before, after = before - before.mean(0), after - after.mean(0)
    explained = (before @ np.linalg.lstsq(before, after)[0]).var(0)
    if (explained <= _MOST_EXPLAINED * after.var(0)).all():
        return None
    return (
        f"Episodes last about {length:,.0f} steps and a state persists through many of them, so "
        f"a fitted model's errors add up, as a rule in the agent's favour. {_BETTER_LOG} So would "
        f"episodes of up to {_LONG_EPISODE} steps."
    )


def _unsupported_share(log: Log, fit: Fit) -> float:
    """The share of the agent's steps about which the log says nothing. It must be small."""
    share = float(np.clip(fit.totals[THIN] / max(fit.totals[LENGTH], 1), 0, 1))
    if share > _MOST_UNSUPPORTED or not fit.is_stable:
        where = f"In {share:.0%} of its steps the" if fit.is_stable else "The"
        raise DeclinedError(
            f"{where} agent acts where the log has too little to tell what follows. A longer log "
            "that explores more would allow one, and so would a log of the agent's own episodes."
        )
    longest = log.lengths == log.lengths.max()
    shows_time_limit = longest.sum() >= 3 or not log.terminated[log.ends[longest]].all()
    if fit.totals[OUTLASTING] > _NOTABLE and not shows_time_limit:
        raise DeclinedError(
            f"About {min(fit.totals[OUTLASTING], 1):.0%} of the agent's episodes would outlast the "
            f"log's longest, of {log.lengths.max():,} steps. A log in which some episodes reach "
            "the time limit would allow one, and so would a log of the agent's own episodes."
        )
    return share


def _past_predicts(evidence: Evidence) -> bool:
    """Whether, in a small log, earlier actions tell much about the next observation or reward.

    `_past_biases` has one sample for each episode, and little power with few. This F-test has one
    for each step, but cannot tell whether what it finds matters to the return.
    """
    log, points = evidence.log, evidence.points.astype(float)
    steps = log.complete[~log.terminated[log.complete]]
    if len(log.lengths) >= _SMALL_LOG or not len(steps):
        return False
    actions = np.hstack([part.reshape(len(log), -1) for part in nested.leaves(log.action)])
    actions = actions - actions.mean(0)
    present = np.c_[points[log.obs_row[steps]], actions[steps]]
    present = np.c_[np.ones(len(steps)), present, present**2]
    lags = range(1, _RECENT_STEPS + 1)
    past = np.hstack(
        [actions[np.maximum(steps - k, 0)] * (log.times[steps, None] >= k) for k in lags]
    )
    outcome = np.c_[points[log.next_row[steps]], log.reward[steps]]
    without, left = (
        ((outcome - inputs @ np.linalg.lstsq(inputs, outcome)[0]) ** 2).sum(0)
        for inputs in (present, np.c_[present, past])
    )
    gain, freedom = without - left, len(steps) - present.shape[1] - past.shape[1]
    is_uncertain = without > _ROUNDING * (outcome**2).sum(0)
    is_significant = gain * freedom > _LARGEST_F * left * past.shape[1]
    return bool((is_uncertain & is_significant & (gain > _MOST_FROM_PAST * without)).any())


def _past_biases(evidence: Evidence, model: FittedQ, fitted_q: Interval) -> bool:
    """Whether the fit's TD errors depend on the actions before a step, by enough to matter.

    With Markov observations they do not. The regression's slope gives what the agent would earn
    beyond the fit, since its earlier actions are all its own.
    """
    log, errors = evidence.log, model.residuals()
    steps = np.flatnonzero(~np.isnan(errors) & (log.times > 0))
    if not len(steps):
        return False
    lags, running = np.minimum(log.times[steps], _RECENT_STEPS), np.r_[0, evidence.weight.cumsum()]
    recent, weight = (running[steps] - running[steps - lags]) / lags, evidence.weight[steps]
    usual = np.average(recent, weights=weight)
    owner = np.repeat(np.arange(len(log.lengths)), log.lengths)[steps]
    sums = np.bincount(owner, weight * (recent - usual) * errors[steps], len(log.lengths))
    slopes = sums * len(sums) / max((weight * (recent - usual) ** 2).sum(), 1e-12)
    bias = statistics.mean(slopes * (1 - usual) * model.whole.totals[LENGTH])
    _, low, high = _widened(bias, _STRICTER * (bias.high - bias.low) / 2)
    return bool((low > 0 or high < 0) and abs(bias.estimate) > (fitted_q.high - fitted_q.low) / 2)


def _jackknife(whole: float, others: Array) -> Interval:
    """From the estimates that each leave out one group of episodes, by Tukey's pseudo-values."""
    return statistics.mean(whole + (len(others) - 1) * (others.mean() - others))


def _usable_weights(evidence: Evidence) -> Array | None:
    """The importance weights, if enough episodes go as the agent's would to their end."""
    if (weights := importance_weights(evidence)) is None:
        return None
    final = weights[evidence.log.ends]
    # Their mean is 1 only if the probabilities are right and allow all of the agent's episodes.
    _, low, high = _widened(statistics.mean(final), _NOTABLE)
    return weights if effective_size(final) >= _FEWEST_EFFECTIVE and low <= 1 <= high else None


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


def _widened(interval: Interval, margin: float) -> Interval:
    return Interval(interval.estimate, float(interval.low - margin), float(interval.high + margin))


def _notes(log: Log) -> Iterator[str]:
    longest, cut = log.lengths.max(), ~log.terminated[log.ends]
    if (early := (cut & (log.lengths < longest)).mean()) > _NOTABLE:
        yield (
            f"{early:.0%} of the episodes are cut off before the length of the longest. Both "
            "returns are those of episodes that are cut off as often."
        )

"""What looks wrong in a run, in plain words, and which settings bear on it.

A remark on a healthy run teaches people to skip them all, so each check asks for clear evidence.
"""

from typing import NamedTuple

import numpy as np

from relive.base.nested import Array
from relive.report.estimates import Curve
from relive.report.history import RANDOM_PLAY, History
from relive.report.markup import number
from relive.report.suggestions import EXPLORE, suggestions_for

_FEWEST_POINTS = 5
_NO_ENTROPY = 0.03
"""Nats. The likeliest of two actions then has a probability of over 99.5%."""
_HUGE_KL = 2
"""Nats in one update, where sound ones take a few hundredths."""
_TOO_LARGE = 10
"""How many times the largest plausible value counts as diverging."""
_CLEAR = 4
"""How many times a curve's noise counts as a change."""
_LONGEST_HORIZON = 1_000
_ENOUGH_EPISODES = 20
_RARE_SUCCESS = 0.05


class Remark(NamedTuple):
    """One finding about one run."""

    kind: str
    title: str
    evidence: str
    advice: str


def remarks_on(run: History) -> list[Remark]:
    """A healthy run gets none, and neither does one that is too young to judge."""
    if run.imported:
        return []
    if remark := _never_updated(run):
        return [remark]
    checks = _cut_evaluation, _constant_reward, _diverging_values, _entropy_gone, _late_collapse
    return [remark for check in (_behind_baseline, _stalled, *checks) if (remark := check(run))]


def _never_updated(run: History) -> Remark | None:
    steps = run.last("step") or 0
    rollout = run.setting("rollout_steps", 0) * run.setting("num_envs", 1)
    needed = max(rollout, run.setting("learning_starts", 0))
    if not run.finished or steps >= needed or any("loss" in name for name in run.columns):
        return None
    return Remark(
        "never_updated",
        "The agent never learned",
        f"The run ended after {steps:,.0f} steps, and its first update was due at {needed:,.0f}.",
        f"Give it more steps, or lower {'rollout_steps' if rollout else 'learning_starts'}.",
    )


def _behind_baseline(run: History) -> Remark | None:
    """A rule must be clearly ahead. Random play need only be level, on enough episodes."""
    found, name, score = run.comparison, run.baseline, run.last("baseline_return")
    if found:
        is_level = name == RANDOM_PLAY and found.episodes >= _ENOUGH_EPISODES and found.low < 0
        if not (found.verdict == "worse" or is_level):
            return None
        evidence = found.sentence("the agent", name, "fresh episode")
    elif run.finished and score and run.best is not None and run.best < score - abs(score) / 10:
        evidence = f"Its best evaluation scored {number(run.best)}, and {name} {number(score)}."
    else:
        return None
    if any((run.baseline_score(metric) or 0) > top for metric, top in run.limits.items()):
        return None  # The agent is held to a limit that the baseline breaks.
    if name == RANDOM_PLAY:
        advice = "Train for longer, and check that observations show what rewards depend on."
        return Remark("no_better_than_random", "No clear gain on random play", evidence, advice)
    advice = "Train for longer" + (
        "." if _started_trained(run) else ", or start from it with init_from."
    )
    return Remark("behind_baseline", "The baseline is better", evidence, advice)


def _stalled(run: History) -> Remark | None:
    """A good run levels off too, so it must be behind its baseline, or seldom succeed."""
    returns, success = run.curve("return", "step"), run.final("success")
    is_poor = _behind_baseline(run) or (success is not None and success < _RARE_SUCCESS)
    if not (run.finished and is_poor and returns and (advice := suggestions_for(run))):
        return None
    late = returns.y[returns.x >= returns.x[-1] / 2]
    if len(late) < _FEWEST_POINTS or _constant_reward(run):
        return None
    before, after = map(np.median, np.array_split(late, 2))
    if after - before > _noise(late):
        return None
    evidence = f"It gained nothing clear in its second half, and ended near {number(_end(late))}."
    return Remark("stalled", "The return has stalled", evidence, " ".join(advice))


def _cut_evaluation(run: History) -> Remark | None:
    if not (run.is_cut(run.best) or run.is_cut(run.last("eval_return"))):
        return None
    return Remark(
        "cut_evaluation",
        "Evaluation cut episodes short",
        "The scores marked as cut lack whatever rewards would have come later.",
        "Give the environment a time limit, or score whole episodes with relive eval.",
    )


def _constant_reward(run: History) -> Remark | None:
    returns = run.values("return")
    if len(returns) < 3 or _started_trained(run) or run.last("success") == 1:
        return None
    if not np.allclose(np.r_[returns, run.values("eval_return")], returns[0], rtol=1e-6, atol=0):
        return None
    explore = _advice(
        run,
        "If it is sparse, reward progress towards the goal or explore more",
        "raise entropy_weight",
        "raise exploration_fraction",
        "raise target_entropy",
    )
    return Remark(
        "constant_reward",
        "The reward never varied",
        f"Every episode returned {number(returns[0])}, so no action looked better than another.",
        f"Check the reward. {EXPLORE if EXPLORE in suggestions_for(run) else explore}",
    )


def _diverging_values(run: History) -> Remark | None:
    plausible = _largest_plausible_value(run)
    # SAC's actor loss is minus a value, and a critic's loss is at most a squared error of one.
    limits = dict.fromkeys(("value", "actor_loss"), _TOO_LARGE * plausible)
    limits |= dict.fromkeys(
        ("value_loss", "critic_loss", "loss"), (_TOO_LARGE * max(plausible, 10)) ** 2
    )
    for metric, limit in limits.items():
        sizes = np.abs(run.values(metric))
        if len(sizes) >= 3 and (end := _end(sizes)) > max(limit, sizes[0]):
            return Remark(
                "diverging_values",
                "The values are diverging",
                f"The size of {metric} has grown to {number(end, 3)}, while the rewards seen "
                f"explain values up to about {number(plausible, 2)}.",
                _advice(
                    run,
                    "Steady the critic",
                    "lower learning_rate",
                    "raise target_every",
                    "lower tau",
                    "lower gamma",
                ),
            )
    return None


def _largest_plausible_value(run: History) -> float:
    """A whole episode's return, or its rewards continued past a time limit up to the horizon."""
    returns = np.abs(np.r_[run.values("return"), run.values("eval_return")])
    if not len(returns):
        return np.inf
    horizon = 1 / max(1 - run.setting("gamma", 0.99), 1 / _LONGEST_HORIZON)
    per_step = 0.0
    if {"return", "length"} <= run.columns.keys():
        rates = np.abs(run.columns["return"]) / np.fmax(run.columns["length"], 1)
        per_step = np.nanmax(rates)
    if {"temperature", "entropy"} <= run.columns.keys():  # SAC counts entropy as a reward.
        per_step += np.nan_to_num(np.abs(run.columns["temperature"] * run.columns["entropy"])).max()
    return float(max(returns.max(), min(per_step * horizon, 1e100), 1))


def _entropy_gone(run: History) -> Remark | None:
    """A policy that has mastered its task loses its entropy too, so the return must be poor."""
    entropy, returns = run.values("entropy"), run.curve("return", "step")
    if len(entropy) < _FEWEST_POINTS or returns is None or _started_trained(run):
        return None
    start, end = entropy[0], _end(entropy)
    if entropy.min() >= 0:
        gone = end < _NO_ENTROPY
    else:  # Continuous actions, whose entropy has no floor. SAC aims below zero on purpose.
        gone = start > 0 and end < -start * (5 if "temperature" in run.columns else 1.5)
    gain = _end(returns.y) - run.values("return")[0]
    learned = gain > 2 * _noise(returns.y[len(returns.y) // 2 :])
    # A policy that was thrown somewhere at once may land a little above its start, by luck.
    thrown = start < _NO_ENTROPY and run.values("kl")[:1].sum() > _HUGE_KL
    mastered = learned and not (thrown and _end(returns.y) < returns.y.max())
    if not gone or mastered or (run.final("success") or 0) > 0.9:
        return None
    why = "the first updates did that" if thrown else "the return is no better than at the start"
    return Remark(
        "entropy_gone",
        "The entropy is gone",
        f"It is down to {round(end, 3):g}, so the policy no longer explores, and {why}.",
        _advice(
            run,
            "Let it explore for longer",
            "raise entropy_weight",
            "raise temperature",
            "lower learning_rate",
        ),
    )


def _late_collapse(run: History) -> Remark | None:
    evaluations, returns = run.curve("eval_return", "step"), run.curve("return", "step")
    untrained = np.inf if returns is None else returns.y[0]
    fall = _fall(evaluations, untrained)
    # A fall in training alone may be exploration. The last evaluation must bear it out.
    if fall is None and (in_training := _fall(returns, untrained)):
        halfway = (in_training.peak + in_training.end) / 2
        fall = in_training if evaluations is None or evaluations.y[-1] < halfway else None
    if fall is None:
        return None
    return Remark(
        "late_collapse",
        "The return collapsed",
        f"It had reached {number(fall.peak)}, and fell to {number(fall.end)} after step "
        f"{fall.step:,.0f}." + (" The best weights are kept." if evaluations else ""),
        _advice(
            run,
            "Make late updates smaller",
            "lower learning_rate",
            "lower final_learning_rate_scale",
            "lower clip",
        ),
    )


class _Fall(NamedTuple):
    peak: float
    end: float
    step: float


def _fall(curve: Curve | None, untrained: float) -> _Fall | None:
    """The loss of most of a level that the curve had held, if it has not come back."""
    if curve is None or len(curve.y) < _FEWEST_POINTS:
        return None
    windows = np.lib.stride_tricks.sliding_window_view(curve.y, max(3, len(curve.y) // 20))
    levels = np.median(windows, axis=1)
    peak, end = levels.max(), max(levels[-1], curve.y[-1], _end(curve.y))
    gain, loss = peak - min(untrained, curve.y[0], levels.min()), peak - end
    if loss <= max(gain / 2, _CLEAR * _noise(curve.y), abs(peak) / 10):
        return None
    step = curve.x[curve.y >= peak - loss / 4][-1]
    return _Fall(curve.y.max(), end, step) if step > curve.x[-1] / 10 else None


def _end(values: Array) -> float:
    """The median of the last tenth."""
    return float(np.median(values[-max(len(values) // 10, 1) :]))


def _noise(values: Array) -> float:
    """The usual scatter between neighbours, which neither a trend nor one jump inflates."""
    # For pure noise, a second difference is √3 times as large as a first one.
    return float(np.median(np.abs(np.diff(values, 2)))) / 3**0.5 if len(values) > 2 else 0.0


def _started_trained(run: History) -> bool:
    return "init_from" in run.settings or "from_rule" in run.settings


def _advice(run: History, aim: str, *changes: str) -> str:
    """Of changes such as `lower gamma`, those whose setting the run has, with its value."""
    known = [
        f"{verb} {name} (now {run.setting(name, 0):g})"
        for verb, name in map(str.split, changes)
        if name in run.settings
    ]
    return f"{aim}: {', or '.join(known or changes[:1])}."

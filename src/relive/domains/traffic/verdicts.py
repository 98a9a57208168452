"""Says in plain words which controller did best, and calls no win that has not been earned."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from relive.base import statistics
from relive.domains.traffic.scores import Score

CONTROLLERS = {
    "fixed": "the existing plan",
    "webster": "the Webster plan",
    "actuated": "actuated control",
    "max_pressure": "max-pressure",
    "learned": "the learned controller",
}
MOST_REMOVED = 0.01
"""The share of vehicles that SUMO may remove under one controller beyond those under another."""


def judge(scores: Mapping[str, Sequence[Score]]) -> str:
    """The verdict on each controller's scores by seed. A pedestrian counts as much as a vehicle."""
    delays = {name: [s.road_user_delay for s in by_seed] for name, by_seed in scores.items()}
    walkers = any(score.pedestrians for by_seed in scores.values() for score in by_seed)
    fewest = min(fmean(score.removed for score in by_seed) for by_seed in scores.values())
    faults = {name: fault for name, each in scores.items() if (fault := _fault(each, fewest))}
    return verdict(delays, faults, "vehicle or pedestrian" if walkers else "vehicle")


def verdict(
    delays: Mapping[str, Sequence[float]],
    faults: Mapping[str, str] | None = None,
    traveller: str = "vehicle",
) -> str:
    """Plain words for each controller's delay by seed.

    A win must hold on every seed and be significant. A controller with one of `faults` has none.
    """
    faults = faults or {}
    ranking = sorted(delays, key=lambda name: fmean(delays[name]))
    baselines = [name for name in ranking if name != "learned"]
    sentences = []
    if "learned" in delays and baselines:
        for rival in dict.fromkeys(name for name in ("fixed", baselines[0]) if name in delays):
            title = CONTROLLERS[rival] + (", the best baseline" if rival == baselines[0] else "")
            ours, theirs = delays["learned"], delays[rival]
            figures = f"{fmean(ours):.1f} s of delay a {traveller} against {fmean(theirs):.1f} s"
            sentences.append(_against(ours, theirs, title, figures, "learned" in faults))
    sentences += [f"Under {CONTROLLERS[name]}, {fault}." for name, fault in faults.items()]
    if sound := [name for name in ranking if name not in faults]:
        best, among = sound[0], " of the others" if faults else ""
        sentences.append(
            f"Lowest mean delay{among}: {CONTROLLERS[best]}, {fmean(delays[best]):.1f} s."
        )
    if len(delays[ranking[0]]) == 1:
        sentences.append("One seed cannot tell a small difference from chance.")
    return " ".join(sentences)


def is_clear_gain(delays: Sequence[float], before: Sequence[float]) -> bool:
    """Whether the 95% interval of the log ratio of the delays, paired by seed, is below 0."""
    logs = ([math.log1p(delay) for delay in each] for each in (delays, before))
    return bool(statistics.paired_difference(*logs).high < 0)


def is_improvement(scores: Sequence[Score], before: Sequence[Score]) -> bool:
    """Whether these have clearly less delay on the same seeds, and no more faults."""

    def total(figure: Callable[[Score], float]) -> float:
        return sum(map(figure, scores)) - sum(map(figure, before))

    delays = ([score.road_user_delay for score in each] for each in (scores, before))
    return (
        is_clear_gain(*delays)
        and total(lambda score: score.road_user_delay) < 0
        and total(lambda score: sum(score.violations.values())) <= 0
        and total(lambda score: score.left_waiting > 0) <= 0
        and total(lambda score: score.removed / score.vehicles) <= MOST_REMOVED * len(scores)
    )


def _fault(scores: Sequence[Score], fewest_removed: float) -> str | None:
    if broken := [limit for score in scores for limit in score.violations]:
        return f"the lights broke a safety limit ({broken[0]})"
    if waiting := max(score.left_waiting for score in scores):
        return f"up to {waiting} were left waiting for longer than any red may last"
    removed = fmean(score.removed for score in scores)
    if removed - fewest_removed > MOST_REMOVED * fmean(score.vehicles for score in scores):
        return f"SUMO removed {removed:.0f} vehicles, whose further delay is unknown"
    return None


def _against(
    learned: Sequence[float], rival: Sequence[float], title: str, figures: str, at_fault: bool
) -> str:
    pairs = list(zip(learned, rival, strict=True))
    wins = sum(ours < theirs for ours, theirs in pairs)
    one_seed = len(pairs) == 1  # The verdict says what that is worth.
    if all(ours > theirs for ours, theirs in pairs) and (one_seed or is_clear_gain(rival, learned)):
        return f"The learned controller loses to {title}: {figures}."
    if at_fault:
        return f"The learned controller cannot be ranked above {title}, despite {figures}."
    if wins == len(pairs) and (one_seed or is_clear_gain(learned, rival)):
        return f"The learned controller beats {title}: {figures}."
    return (
        f"The learned controller is not clearly better or worse than {title}: "
        f"{figures}, and better on {wins} of {len(pairs)} seeds. More --seeds may tell."
    )

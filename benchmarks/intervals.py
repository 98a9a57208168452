"""How often the 95% intervals of the mean and of the interquartile mean hold."""

import numpy as np

from relive.base import statistics

COUNTS, TRIALS = (2, 3, 5, 10, 30), 10_000
rng = np.random.default_rng(0)


def two_peaks(gap, share):
    return lambda size: gap * (rng.random(size) < share) + rng.normal(size=size)


SCORES = {
    "Normal": rng.normal,
    "Uniform": rng.random,
    "Exponential": rng.exponential,
    "Two equal peaks, 4 deviations apart": two_peaks(4, 0.5),
    "Log-normal": rng.lognormal,
    "Two equal peaks, 10 deviations apart": two_peaks(10, 0.5),
    "The same, with a fifth in one peak": two_peaks(10, 0.2),
}


def held(interval, truth):
    return f"{100 * np.mean((interval.low <= truth) & (truth <= interval.high)):.0f}"


for name, draw in SCORES.items():
    population = np.sort(draw(size=400_000))
    mean, iqm, cells = population.mean(), population[100_000:300_000].mean(), []
    for count in COUNTS:
        scores = draw(size=(count, TRIALS))
        shares = (
            held(statistics.mean(scores), mean),
            held(statistics.interquartile_mean(scores), iqm),
        )
        cells.append(", ".join(shares))
    print("|", " | ".join([name, *cells]), "|")

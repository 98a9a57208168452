"""Generated stops to train on."""

import math
from typing import Literal

import numpy as np

from relive.base.compiled import kernel
from relive.base.nested import Array

Layout = Literal["uniform", "mixed"]
MAX_GENERATED = 10_000


def generate(random: np.random.Generator, stops: int, layout: Layout) -> Array:
    """(stops, 2) float32 points in the unit square.

    `mixed` is uniform half of the time, and otherwise towns, a lattice, streets or a strip.
    """
    if layout == "uniform" or random.random() < 0.5:
        return random.random((stops, 2), dtype=np.float32)
    shapes = (_towns, _towns, _lattice, _streets, _strip)
    points = shapes[random.integers(len(shapes))](random, stops)
    points -= points.min(axis=0)
    return np.asarray(points / points.max(), dtype=np.float32)


def add_loads(random: np.random.Generator, points: Array) -> tuple[Array, int]:
    """Whole demands and a capacity. Stop 0 is the depot, which may move to the centre or a corner.

    A vehicle mostly has room for 3 to 30 stops. Demands are equal, spread evenly, or mostly small.
    """
    stops, low, high = len(points), points.min(axis=0), points.max(axis=0)
    points[0] = (points[0], (low + high) / 2, low)[random.integers(3)]
    largest = random.choice([1, 10, 100, 100])
    demands = random.integers(random.choice([1, 1, max(1, largest // 2)]), largest + 1, stops)
    if random.random() < 0.2:
        small = random.random(stops) < random.uniform(0.6, 0.95)
        demands = np.where(small, 1 + demands // 10, demands)
    demands[0] = 0
    per_route = 3 * 10 ** random.uniform(0, 1 if random.random() < 0.85 else 1.7)
    return demands, int(max(demands.max(), per_route * demands[1:].mean()))


@kernel
def length_of(points: Array, route: Array) -> float:
    """The distance from a route's first stop to its last."""
    total = 0.0
    for leg in range(len(route) - 1):
        a, b = points[route[leg]], points[route[leg + 1]]
        total += math.hypot(a[0] - b[0], a[1] - b[1])
    return total


def _towns(random: np.random.Generator, stops: int) -> Array:
    towns = random.integers(1, 3 + stops // 15)
    centres, radii = random.random((towns, 2)), 10 ** random.uniform(-2, -0.8, (towns, 1))
    town = random.integers(towns, size=stops)
    points = random.normal(centres[town], radii[town])
    rural = random.random(stops) < random.uniform(-0.1, 0.3)
    return np.where(rural[:, None], random.random((stops, 2)), points)


def _lattice(random: np.random.Generator, stops: int) -> Array:
    side = int(np.ceil(np.sqrt(stops * random.uniform(1.1, 4))))
    cells = np.column_stack(np.divmod(random.choice(side**2, stops, replace=False), side))
    jitter = random.normal(0, 10 ** random.uniform(-2.5, -0.7), (stops, 2))
    return np.asarray((cells + jitter) * [1, random.choice([1, random.uniform(1, 2.5)])])


def _streets(random: np.random.Generator, stops: int) -> Array:
    streets = random.integers(2, 4 + stops // 8)
    angles = random.uniform(0, np.pi, streets)
    if random.random() < 0.6:
        angles = np.round(angles / (np.pi / 2)) * np.pi / 2
    spans = np.column_stack([np.cos(angles), np.sin(angles)]) * random.uniform(0.1, 0.7)
    street = random.integers(streets, size=stops)
    along = random.uniform(-0.5, 0.5, (stops, 1)) * spans[street]
    return np.asarray(random.normal(random.random((streets, 2))[street] + along, 0.002))


def _strip(random: np.random.Generator, stops: int) -> Array:
    return random.random((stops, 2)) ** random.uniform(1, 2, 2) * [1, random.uniform(0.1, 0.7)]

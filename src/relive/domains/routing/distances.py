"""The distance between two stops, by each of the rules that routing files use."""

import math
from typing import NamedTuple

import numpy as np

from relive.base.compiled import hot, inlined, kernel
from relive.base.nested import Array

MATRIX, EUCLIDEAN, ROUNDED, CEILING, PSEUDO_EUCLIDEAN, TSPLIB_GEO, GREAT_CIRCLE, CUT = range(8)
RULES = {
    "matrix": MATRIX,
    "euclidean": EUCLIDEAN,
    "great_circle": GREAT_CIRCLE,
    "EUC_2D": ROUNDED,
    "CEIL_2D": CEILING,
    "ATT": PSEUDO_EUCLIDEAN,
    "GEO": TSPLIB_GEO,
    "solomon": CUT,
}
MAX_TABULATED = 1000
EARTH_RADIUS_KM = 6371.0088
# TSPLIB's published optima depend on these two values, inexact as they are.
TSPLIB_PI = 3.141592
TSPLIB_RADIUS_KM = 6378.388


class Metric(NamedTuple):
    """Distances in the form that kernels take. The array that a rule does not use is empty."""

    rule: int
    points: Array  # (stops, 2): x and y, or latitude and longitude in radians
    matrix: Array  # (stops, stops): from row to column


def metric_from(rule: str, values: Array) -> Metric:
    """The metric of a matrix, or of coordinates as a file gives them."""
    unused = np.empty((0, 0))
    if rule == "matrix":
        return Metric(MATRIX, unused, np.require(values, np.float64, ["C", "W"]))
    values = np.array(values, dtype=np.float64, order="C")
    if rule == "great_circle":
        values = np.radians(values)
    elif rule == "GEO":
        degrees = np.trunc(values)
        values = TSPLIB_PI * (degrees + 5 * (values - degrees) / 3) / 180
    return Metric(RULES[rule], values, unused)


@inlined
def distance(metric: Metric, a: int, b: int) -> float:
    """From stop `a` to stop `b`."""
    if metric.rule == MATRIX:
        return float(metric.matrix[a, b])
    points = metric.points
    return _by_rule(metric.rule, points[a, 0], points[a, 1], points[b, 0], points[b, 1])


@hot
def _by_rule(rule: int, x1: float, y1: float, x2: float, y2: float) -> float:
    dx, dy = x1 - x2, y1 - y2
    if rule == EUCLIDEAN:
        return math.sqrt(dx * dx + dy * dy)
    if rule == ROUNDED:
        return float(np.floor(math.sqrt(dx * dx + dy * dy) + 0.5))
    if rule == CEILING:
        return float(np.ceil(math.sqrt(dx * dx + dy * dy)))
    if rule == PSEUDO_EUCLIDEAN:
        return float(np.ceil(math.sqrt((dx * dx + dy * dy) / 10)))
    if rule == CUT:
        return float(np.floor(math.sqrt(100 * (dx * dx + dy * dy)))) / 10
    if rule == TSPLIB_GEO:
        q1, q2, q3 = math.cos(dy), math.cos(dx), math.cos(x1 + x2)
        cosine = min(1.0, max(-1.0, 0.5 * ((1 + q1) * q2 - (1 - q1) * q3)))
        return float(np.floor(TSPLIB_RADIUS_KM * math.acos(cosine) + 1))
    haversine = math.sin(dx / 2) ** 2 + math.cos(x1) * math.cos(x2) * math.sin(dy / 2) ** 2
    return 2 * EARTH_RADIUS_KM * math.asin(math.sqrt(min(1.0, haversine)))


@kernel
def distances(metric: Metric, origins: Array, targets: Array) -> Array:
    """The distance from each origin to the target in the same position."""
    result = np.empty(len(origins))
    for leg in range(len(origins)):
        result[leg] = distance(metric, origins[leg], targets[leg])
    return result


def full_matrix(metric: Metric) -> Array:
    """`[stops, stops]` distances, from the row's stop to the column's."""
    if metric.rule == MATRIX:
        return metric.matrix
    return _tabulate(metric)


def faster(metric: Metric) -> Metric:
    """The same distances, as a matrix if they are few and take trigonometry to work out."""
    if metric.rule in (TSPLIB_GEO, GREAT_CIRCLE) and len(metric.points) <= MAX_TABULATED:
        return metric_from("matrix", _tabulate(metric))
    return metric


@kernel
def _tabulate(metric: Metric) -> Array:
    size = len(metric.points)
    matrix = np.zeros((size, size))
    for a in range(size):
        for b in range(a):
            matrix[a, b] = matrix[b, a] = distance(metric, a, b)
    return matrix


def flatten(metric: Metric) -> Array:
    """The stops on a plane: as they are, or projected about their centre if they are on a globe.

    The projection is azimuthal equidistant, so that neither a pole nor the date line is special.
    """
    if metric.rule not in (TSPLIB_GEO, GREAT_CIRCLE):
        return metric.points
    latitude, longitude = metric.points.T
    ring = np.cos(latitude)
    directions = np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], 1)
    x, y, z = directions.mean(axis=0)
    tilt, turn = math.atan2(z, math.hypot(x, y)), math.atan2(y, x)
    east = np.array([-math.sin(turn), math.cos(turn), 0])
    up = np.array([math.cos(tilt) * east[1], -math.cos(tilt) * east[0], math.sin(tilt)])
    offsets = directions @ np.stack([east, np.cross(up, east)], axis=1)
    sine = np.maximum(np.linalg.norm(offsets, axis=1), 1e-300)
    kilometres = EARTH_RADIUS_KM * np.arctan2(sine, directions @ up)
    return np.ascontiguousarray(offsets * (kilometres / sine)[:, None])

"""Each stop's nearby stops, found without comparing all pairs."""

from typing import NamedTuple

import numpy as np

from relive.base.compiled import hot, inlined, kernel
from relive.base.nested import Array
from relive.domains.routing.problem import Problem

LEAF_SIZE = 12
ANY_DIRECTION = -1


class Tree(NamedTuple):
    """A balanced k-d tree. Node 1 is the root, and node i has the children 2i and 2i + 1."""

    points: Array  # (stops, 2), sorted so that the points of each node are consecutive
    stops: Array  # the stop that each sorted point is
    spans: Array  # (nodes, 2): a node's first point and the one after its last
    boxes: Array  # (nodes, 4): least x, least y, greatest x, greatest y


def nearby(problem: Problem, count: int, per_quadrant: int = 0) -> Array:
    """For each stop, the `count` nearest others, nearest first, and then some in each quadrant.

    The quadrants keep clusters connected. A row may name a stop twice, and holds -1 where a
    quadrant has too few. A matrix has no directions, so its rows just go on to farther stops.
    """
    if problem.plane is None:
        count = min(count + 4 * per_quadrant, len(problem) - 1)
        return _nearest_in_rows(problem.metric.matrix, count)
    return _query_all(_build(problem.plane), min(count, len(problem) - 1), per_quadrant)


def in_map_order(points: Array, stops: Array) -> Array:
    """Some stops, sorted so that most are near the one before."""
    return np.asarray(stops[_build(points[stops]).stops])


@kernel
def _nearest_in_rows(matrix: Array, count: int) -> Array:
    size = len(matrix)
    found, lengths = np.full((size, count), -1), np.empty(count)
    for stop in range(size):
        lengths[:] = np.inf
        # Starting after the stop itself spreads ties, which would otherwise all name stop 0.
        for other in range(stop + 1, stop + size):
            other -= size * (other >= size)
            if matrix[stop, other] < lengths[-1]:
                _insert(found[stop], lengths, other, matrix[stop, other])
    return found


def _build(points: Array) -> Tree:
    """Split all the nodes of one level at a time, each at the median of its longer side."""
    stops, size = np.arange(len(points)), len(points)
    spans, boxes = [np.zeros((1, 2), np.int64)], [np.zeros((1, 4))]
    ranks = points.argsort(axis=0).argsort(axis=0)
    nodes = 1
    while True:
        cuts = np.arange(nodes + 1) * size // nodes
        low = np.minimum.reduceat(points[stops], cuts[:-1])
        high = np.maximum.reduceat(points[stops], cuts[:-1])
        spans.append(np.column_stack([cuts[:-1], cuts[1:]]))
        boxes.append(np.hstack([low, high]))
        if size <= nodes * LEAF_SIZE:
            return Tree(points[stops], stops, np.concatenate(spans), np.concatenate(boxes))
        node = np.repeat(np.arange(nodes), np.diff(cuts))
        stops = stops[np.argsort(node * size + ranks[stops, (high - low).argmax(axis=1)[node]])]
        nodes *= 2


@kernel
def _query_all(tree: Tree, count: int, per_quadrant: int) -> Array:
    found = np.full((len(tree.stops), count + 4 * per_quadrant), -1)
    squares, stack = np.empty(found.shape[1]), np.empty(64, np.int64)
    for point, stop in enumerate(tree.stops):
        squares[:] = np.inf
        for quadrant in range(ANY_DIRECTION, 4 if per_quadrant else 0):
            end = count + (quadrant + 1) * per_quadrant
            first = 0 if quadrant == ANY_DIRECTION else end - per_quadrant
            _query(tree, point, quadrant, found[stop, first:end], squares[first:end], stack)
    return found


@hot
def _query(
    tree: Tree, point: int, quadrant: int, found: Array, squares: Array, stack: Array
) -> None:
    """Fill `found` with the stops nearest to a point, and `squares` with their squared distance."""
    x, y = tree.points[point, 0], tree.points[point, 1]
    stack[0], height = 1, 1
    while height:
        height -= 1
        node = stack[height]
        left, bottom = tree.boxes[node, 0] - x, tree.boxes[node, 1] - y
        right, top = tree.boxes[node, 2] - x, tree.boxes[node, 3] - y
        gap = max(left, -right, 0.0) ** 2 + max(bottom, -top, 0.0) ** 2
        if gap >= squares[-1] or not _reaches(quadrant, left, bottom, right, top):
            continue
        if 2 * node < len(tree.spans):
            lower_is_nearer = x <= tree.boxes[2 * node, 2] and y <= tree.boxes[2 * node, 3]
            stack[height] = 2 * node + lower_is_nearer
            stack[height + 1] = 2 * node + (not lower_is_nearer)
            height += 2
            continue
        for other in range(tree.spans[node, 0], tree.spans[node, 1]):
            dx, dy = tree.points[other, 0] - x, tree.points[other, 1] - y
            square = dx * dx + dy * dy
            if square < squares[-1] and other != point and _reaches(quadrant, dx, dy, dx, dy):
                _insert(found, squares, tree.stops[other], square)


@inlined
def _reaches(quadrant: int, left: float, bottom: float, right: float, top: float) -> bool:
    """Whether a box overlaps a quadrant. Each quadrant has one half-axis, and none the origin."""
    if quadrant == 0:
        return right > 0 and top >= 0
    if quadrant == 1:
        return left <= 0 and top > 0
    if quadrant == 2:
        return left < 0 and bottom <= 0
    return quadrant == ANY_DIRECTION or (right >= 0 and bottom < 0)


@inlined
def _insert(found: Array, lengths: Array, stop: int, length: float) -> None:
    """Put a stop in its place in a sorted list, from which the last one drops out."""
    place = len(found) - 1
    while place and lengths[place - 1] > length:
        found[place], lengths[place] = found[place - 1], lengths[place - 1]
        place -= 1
    found[place], lengths[place] = stop, length

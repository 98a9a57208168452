"""The few edges worth trying, and first routes built from them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from relive.base.compiled import inlined, kernel
from relive.base.nested import Array
from relive.domains.routing.distances import Metric, distance, distances
from relive.domains.routing.problem import Problem

FIRST_STEP, LAST_STEP = 0.2, 0.005  # of the penalties, in mean tree edges


class Edges(NamedTuple):
    """Edges as parallel arrays."""

    origins: Array
    targets: Array
    lengths: Array

    def take(self, index: Array) -> "Edges":
        """The edges that the indices or flags pick."""
        return Edges(self.origins[index], self.targets[index], self.lengths[index])


def edges_to(problem: Problem, neighbors: Array) -> Edges:
    """The distinct edges from stops to their neighbours, shortest first.

    An edge of a symmetric problem is listed in one direction only.
    """
    origins, columns = np.nonzero(neighbors >= 0)
    targets = neighbors[origins, columns]
    if problem.symmetric:
        origins, targets = np.minimum(origins, targets), np.maximum(origins, targets)
    keys = np.sort(origins * len(problem) + targets)
    origins, targets = np.divmod(keys[np.diff(keys, prepend=-1) > 0], len(problem))
    edges = Edges(origins, targets, distances(problem.metric, origins, targets))
    return edges.take(np.argsort(edges.lengths))


def penalised(edges: Edges, penalties: Array) -> Edges:
    """The edges with the penalties of both ends added to their lengths, shortest first."""
    lengths = edges.lengths + penalties[edges.origins] + penalties[edges.targets]
    return Edges(edges.origins, edges.targets, lengths).take(np.argsort(lengths))


def tree_penalties(edges: Edges, size: int, progress: Iterable[float]) -> Array:
    """Penalties under which a minimum spanning tree looks like a tour (Held and Karp, 1971).

    Each round raises those of stops with more than two tree edges and lowers those of leaves, by
    a step that shrinks as `progress` goes from 0 to 1.
    """
    penalties, trend, unit = np.zeros(size), np.zeros(size), None
    for share in progress:
        current = penalised(edges, penalties)
        tree = current.take(_kruskal(current, size)[1])
        unit = np.abs(tree.lengths).mean() if unit is None else unit
        degrees = np.bincount(np.concatenate([tree.origins, tree.targets]), minlength=size)
        trend = 0.3 * trend + 0.7 * (degrees - 2)
        penalties += unit * FIRST_STEP * (LAST_STEP / FIRST_STEP) ** share * trend
    return penalties


def spanning_tree(edges: Edges, penalties: Array) -> Array:
    """The indices of the edges in a minimum spanning tree, with penalties added to the lengths."""
    lengths = edges.lengths + penalties[edges.origins] + penalties[edges.targets]
    order = np.argsort(lengths)
    return np.asarray(order[_kruskal(edges.take(order), len(penalties))[1]])


def best_per_stop(problem: Problem, edges: Edges, scores: Array, count: int) -> Array:
    """(stops, count): where each stop's edges of lowest score lead, nearest first, then -1."""
    return _deal(edges, np.argsort(scores, kind="stable"), len(problem), count, problem.symmetric)


@kernel
def _deal(edges: Edges, ranking: Array, size: int, count: int, both_ways: bool) -> Array:
    dealt, filled = np.zeros((len(ranking), 2), np.bool_), np.zeros(size, np.int64)
    for edge in ranking:
        for way in range(1 + both_ways):
            stop = edges.targets[edge] if way else edges.origins[edge]
            dealt[edge, way] = filled[stop] < count
            filled[stop] += 1
    table = np.full((size, count), -1)
    filled[:] = 0
    for edge in range(len(ranking)):
        stop, other = edges.origins[edge], edges.targets[edge]
        for way in range(2):
            if dealt[edge, way]:
                table[stop, filled[stop]] = other
                filled[stop] += 1
            stop, other = other, stop
    return table


def alpha_nearness(edges: Edges, size: int) -> Array:
    """How much longer a minimum spanning tree gets if it must hold an edge (Helsgaun, 2000)."""
    return _kruskal(edges, size)[0]


@kernel
def _kruskal(edges: Edges, size: int) -> tuple[Array, Array]:
    """Each edge's length less the longest tree edge between its ends, and the tree's edges.

    Without path compression, the forest of merged sets records which edge first connected any
    two stops, and that is the longest between them.
    """
    parent, members = np.arange(size), np.ones(size, np.int64)
    joined_by = np.full(size, len(edges.lengths))
    alpha = np.zeros(len(edges.lengths))
    for edge in range(len(alpha)):
        a, b, longest = edges.origins[edge], edges.targets[edge], edge
        while a != b and (parent[a] != a or parent[b] != b):
            if joined_by[b] < joined_by[a]:
                a, b = b, a
            longest, a = joined_by[a], parent[a]
        if a == b:
            alpha[edge] = edges.lengths[edge] - edges.lengths[longest]
            continue
        if members[a] > members[b]:
            a, b = b, a
        parent[a], joined_by[a] = b, edge
        members[b] += members[a]
    return alpha, joined_by[joined_by < len(alpha)]


def greedy_tour(problem: Problem, edges: Edges) -> Array:
    """Take the shortest edges that fit, then go from each piece to the nearest one left."""
    origins, targets = edges.origins, edges.targets
    if problem.start is not None:
        origins, targets = np.append(problem.depot, origins), np.append(problem.start, targets)
    stops, cuts = _link(origins, targets, *problem.loads, problem.symmetric)
    return _chain(problem.metric, stops, cuts, problem.symmetric)


def savings_routes(problem: Problem, edges: Edges) -> list[Array]:
    """Merge routes end to end, in order of the distance that saves (Clarke and Wright, 1964)."""
    edges = edges.take((edges.origins != problem.depot) & (edges.targets != problem.depot))
    depot = np.full_like(edges.origins, problem.depot)
    back = distances(problem.metric, edges.origins, depot)
    out = distances(problem.metric, depot, edges.targets)
    edges = edges.take(np.argsort(edges.lengths - back - out))
    stops, cuts = _link(edges.origins, edges.targets, *problem.loads, problem.symmetric)
    return [route for route in np.split(stops, cuts[1:-1]) if route[0] != problem.depot]


@kernel
def _link(
    origins: Array, targets: Array, demands: Array, capacity: int, reversible: bool
) -> tuple[Array, Array]:
    """Join pieces end to end along edges, in their order, while the load fits.

    Returns the stops piece by piece, and the positions at which pieces begin and end.
    """
    size = len(demands)
    links = np.full((size, 2), -1)  # before and after, where pieces have a direction
    far_end, load = np.arange(size), demands.copy()  # both are kept for the ends of pieces only
    for edge in range(len(origins)):
        a, b = origins[edge], targets[edge]
        a_side = 0 if reversible and links[a, 1] >= 0 else 1
        b_side = 1 if reversible and links[b, 0] >= 0 else 0
        total = load[a] + load[b]
        if links[a, a_side] < 0 and links[b, b_side] < 0 and far_end[a] != b and total <= capacity:
            links[a, a_side], links[b, b_side] = b, a
            head, tail = far_end[a], far_end[b]
            far_end[head], far_end[tail], load[head], load[tail] = tail, head, total, total

    stops, cuts = np.empty(size, np.int64), np.zeros(size + 1, np.int64)
    listed, count, pieces = np.zeros(size, np.bool_), 0, 0
    for head in range(size):
        if listed[head] or (links[head, 0] >= 0 and not (reversible and links[head, 1] < 0)):
            continue
        before, stop = -1, head
        while stop >= 0:
            stops[count], listed[stop] = stop, True
            count += 1
            before, stop = stop, _onward(links, stop, before)
        pieces += 1
        cuts[pieces] = count
    return stops, cuts[: pieces + 1]


@inlined
def _onward(links: Array, stop: int, before: int) -> int:
    return int(links[stop, 1] if links[stop, 0] == before else links[stop, 0])


@kernel
def _chain(metric: Metric, stops: Array, cuts: Array, reversible: bool) -> Array:
    tour, count = np.empty_like(stops), 0
    waiting = np.arange(len(cuts) - 1)
    choice, backwards = 0, False
    for left in range(len(waiting) - 1, -1, -1):
        first, last = cuts[waiting[choice]], cuts[waiting[choice] + 1] - 1
        for offset in range(last - first + 1):
            tour[count] = stops[last - offset if backwards else first + offset]
            count += 1
        waiting[choice], nearest = waiting[left], np.inf
        for index in range(left):
            for side in range(1 + reversible):
                length = distance(
                    metric, tour[count - 1], stops[cuts[waiting[index] + side] - side]
                )
                if length < nearest:
                    nearest, choice, backwards = length, index, side == 1
    return tour

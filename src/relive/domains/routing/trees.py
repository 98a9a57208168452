"""What spanning trees tell the policy about the part of a tour that is out of its view.

A route through the stops that are left is a spanning tree without branches. Penalties on the stops
push minimum spanning trees towards that shape (Held and Karp, 1971), and an edge that many of those
trees share is likely to be on a short route.
"""

import math

import numpy as np

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.base.state import State
from relive.domains.routing.problem import Problem
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.search.edges import Edges, edges_to, spanning_tree
from relive.domains.routing.search.neighbors import nearby
from relive.domains.routing.view import ALWAYS, DESTINATION, FIRST_SLOT, VEHICLE

NEAREST, PER_QUADRANT = 6, 2  # the edges that a tree may use
# Each round's change of a penalty, in mean lengths of the stop's edges.
FIRST_STEPS, LATER_STEPS = np.geomspace(0.3, 0.02, 120), np.geomspace(0.08, 0.02, 20)
COUNTED = 16  # the last rounds, whose trees are counted
KEPT_STEPS, KEPT_SHARE = 12, 1 / 12  # Trees serve for so many steps, or this share of those left.
WEAK = 0.8 * ALWAYS  # After a step along a weaker link, the trees are out of date.
MANY = 400  # With more stops left, new trees are so costly that they wait a little even then.

# What is known of each stop. The trunk of a tree is its path from the vehicle to the destination.
PENALTY = 0
ON_TRUNK = 1  # the share of trees that have it there
BRANCH = 2  # off the trunk, the logarithm of the number of stops that hang on it
ALONG = 3  # how many steps along the trunk it lies or branches off


class Trees:
    """The links between the stops of one tour. The destination is the stop after the map's last."""

    def __init__(self, stops: int, budget: Budget) -> None:
        self._budget = budget
        self._known: Array = np.zeros((stops + 1, ALONG + 1))
        self._links: Array = np.empty((0, 3), np.int64)  # two stops and a strength
        self._due = stops + 1

    def update(self, points: Array, route: Array) -> None:
        """Grow new trees, if enough of the route has been driven since the last."""
        if not 3 < len(route) <= self._due:
            return
        problem, stops = Problem(points[route]), np.append(route[:-1], len(points))
        edges = edges_to(problem, nearby(problem, NEAREST, PER_QUADRANT))
        steps = LATER_STEPS if len(self._links) else FIRST_STEPS
        self._known[stops], counts = _ascend(
            edges, self._known[stops, PENALTY], steps, self._budget
        )
        links = [stops[edges.origins], stops[edges.targets], counts * ALWAYS // COUNTED]
        self._links = np.column_stack(links)[counts > 0]
        self._due = len(route) - max(KEPT_STEPS, int(KEPT_SHARE * len(route)))

    def note_step(self, here: int, stop: int, left: int) -> None:
        """Bring the next update forward if few trees foresaw this step."""
        a, b, strengths = self._links.T
        if strengths[((a == here) & (b == stop)) | ((a == stop) & (b == here))].sum() < WEAK:
            self._due = max(self._due, left - left**2 // MANY**2)

    def describe(self, route: Array, slots: Array, unit: float, facts: Array, links: Array) -> None:
        """Fill in the `facts` and `links` of a view, which start as zeros."""
        _describe(self._links, self._known, route, slots, unit, facts, links)

    def state_dict(self) -> State:
        """All that it has worked out."""
        return {"known": self._known.copy(), "links": self._links, "due": self._due}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        self._known, self._links = state["known"].copy(), state["links"].copy()
        self._due = state["due"]


def _ascend(edges: Edges, penalties: Array, steps: Array, budget: Budget) -> tuple[Array, Array]:
    """For a path from the first stop to the last: what is known of each, and each edge's trees."""
    size, ends = len(penalties), np.stack([edges.origins, edges.targets])
    scales = np.bincount(ends.ravel(), np.tile(edges.lengths, 2)) / np.bincount(ends.ravel())
    scales[[0, -1]] = penalties[[0, -1]] = 0
    leaves = np.zeros(size)
    leaves[[0, -1]] = 4 * edges.lengths[-1]  # so dear that a tree reaches each end only once
    trend, counts = np.zeros(size), np.zeros(len(edges.lengths), np.int64)
    known = np.zeros((size, ALONG + 1))
    for done, step in enumerate(steps):
        if budget.left() <= 0:
            break
        tree = spanning_tree(edges, penalties + leaves)
        pairs = ends.take(tree, axis=1)
        degrees = np.bincount(pairs.ravel(), minlength=size)
        trend = 0.5 * (trend + degrees - 2)
        penalties += step * scales * trend
        if done >= len(steps) - COUNTED:
            counts[tree] += 1
            _add_shape(pairs, degrees, known)
    known /= COUNTED
    known[:, PENALTY] = penalties
    return known, counts


@kernel
def _add_shape(pairs: Array, degrees: Array, known: Array) -> None:
    """Add a tree's shape to `known`, by stripping leaves until the trunk is left."""
    size = len(degrees)
    neighbors = np.zeros(size, np.int64)  # their sum, which for a leaf is its only one
    for edge in range(pairs.shape[1]):
        neighbors[pairs[0, edge]] += pairs[1, edge]
        neighbors[pairs[1, edge]] += pairs[0, edge]
    stripped, count, hanging = np.zeros(size, np.int64), 0, np.zeros(size, np.int64)
    for first in range(size):
        stop = first
        while degrees[stop] == 1 and 0 < stop < size - 1:
            parent = neighbors[stop]
            stripped[count], count = stop, count + 1
            known[stop, BRANCH] += math.log(hanging[stop] + 2)
            hanging[parent] += hanging[stop] + 1
            neighbors[parent] -= stop
            degrees[parent] -= 1
            degrees[stop], stop = 0, parent

    along, before, stop = np.zeros(size, np.int64), 0, 0
    while degrees[stop] and stop < size - 1:
        before, stop = stop, neighbors[stop] - before
        along[stop] = along[before] + 1
        known[stop, ON_TRUNK] += 1
    for index in range(count - 1, -1, -1):
        along[stripped[index]] = along[neighbors[stripped[index]]]
    for stop in range(size):
        known[stop, ALONG] += along[stop]


@kernel
def _describe(
    found: Array, known: Array, route: Array, slots: Array, unit: float, facts: Array, links: Array
) -> None:
    row_of, here = np.full(len(known), -1, np.int8), known[route[0]]
    row_of[route[0]], row_of[-1] = VEHICLE, DESTINATION
    for slot in range(len(slots)):
        if slots[slot] >= 0:
            row, stop = FIRST_SLOT + slot, route[slots[slot]]
            row_of[stop] = row
            facts[row, 0] = math.tanh(
                (known[stop, PENALTY] - known[route[slots[0]], PENALTY]) / unit
            )
            facts[row, 1] = 1 - known[stop, ON_TRUNK]
            facts[row, 2] = known[stop, BRANCH]
            facts[row, 3] = math.asinh(known[stop, ALONG] - here[ALONG]) / 2
    for link in range(len(found)):
        a, b = row_of[found[link, 0]], row_of[found[link, 1]]
        if a >= 0 and b >= 0:
            links[a, b] = links[b, a] = found[link, 2]
            facts[a, 4] += found[link, 2] / ALWAYS
            facts[b, 4] += found[link, 2] / ALWAYS
    for row in range(len(links)):
        facts[row, 5] = 2 * links[row, VEHICLE] / ALWAYS
        facts[row, 6] = links[row, DESTINATION] / ALWAYS
        facts[row, 7] = links[row].max() / ALWAYS

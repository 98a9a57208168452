"""What spanning trees tell the policy about the part of a tour that is out of its view.

A route through the stops that are left is a spanning tree without branches. Penalties on the stops
push minimum spanning trees towards that shape (Held and Karp, 1971), and an edge that many of those
trees share is likely to be on a short route.
"""

import numpy as np

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.base.state import State
from relive.domains.routing.problem import Problem
from relive.domains.routing.search.edges import Edges, edges_to, spanning_tree
from relive.domains.routing.search.neighbors import nearby
from relive.domains.routing.view import ALWAYS, DESTINATION, VEHICLE

NEAREST, PER_QUADRANT = 5, 1  # the edges that a tree may use
# Each round's change of a penalty, in mean lengths of the stop's edges.
FIRST_STEPS, LATER_STEPS = np.geomspace(0.2, 0.02, 60), np.geomspace(0.06, 0.015, 24)
COUNTED = 16  # the last rounds, whose trees are counted
KEPT_STEPS, KEPT_SHARE = 6, 1 / 16  # Trees serve for this many stops, or this share of those left.


class Trees:
    """The links between the stops of one tour. The destination is the stop after the map's last."""

    def __init__(self, stops: int) -> None:
        self._penalties: Array = np.zeros(stops + 1)
        self._links: Array = np.empty((0, 3), np.int64)  # two stops and a strength
        self._due = stops + 1

    def update(self, points: Array, route: Array) -> None:
        """Grow new trees, if enough of the route has been driven since the last."""
        if not 3 < len(route) <= self._due:
            return
        problem, stops = Problem(points[route]), np.append(route[:-1], len(points))
        edges = edges_to(problem, nearby(problem, NEAREST, PER_QUADRANT))
        steps = LATER_STEPS if len(self._links) else FIRST_STEPS
        self._penalties[stops], counts = _ascend(edges, self._penalties[stops], steps)
        links = [stops[edges.origins], stops[edges.targets], counts * ALWAYS // COUNTED]
        self._links = np.column_stack(links)[counts > 0]
        self._due = len(route) - max(KEPT_STEPS, int(KEPT_SHARE * len(route)))

    def describe(self, route: Array, slots: Array, unit: float, facts: Array, links: Array) -> None:
        """Fill in the `facts` and `links` of a view, which start as zeros."""
        _describe(self._links, self._penalties, route, slots, unit, facts, links)

    def state_dict(self) -> State:
        """All that it has worked out."""
        return {"penalties": self._penalties.copy(), "links": self._links, "due": self._due}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        self._penalties, self._links = state["penalties"].copy(), state["links"].copy()
        self._due = state["due"]


def _ascend(edges: Edges, penalties: Array, steps: Array) -> tuple[Array, Array]:
    """Better penalties for a path from the first stop to the last, and each edge's trees."""
    size, ends = len(penalties), np.stack([edges.origins, edges.targets])
    scales = np.bincount(ends.ravel(), np.tile(edges.lengths, 2)) / np.bincount(ends.ravel())
    scales[[0, -1]] = penalties[[0, -1]] = 0
    leaves = np.zeros(size)
    leaves[[0, -1]] = 4 * edges.lengths[-1]  # so dear that a tree reaches each end only once
    trend, counts = np.zeros(size), np.zeros(len(edges.lengths), np.int64)
    for done, step in enumerate(steps):
        tree = spanning_tree(edges, penalties + leaves)
        trend = 0.3 * trend + 0.7 * (np.bincount(ends[:, tree].ravel(), minlength=size) - 2)
        penalties += step * scales * trend
        if done >= len(steps) - COUNTED:
            counts[tree] += 1
    return penalties, counts


@kernel
def _describe(
    known: Array,
    penalties: Array,
    route: Array,
    slots: Array,
    unit: float,
    facts: Array,
    links: Array,
) -> None:
    stops = route[slots[slots >= 0]]
    row_of = np.full(len(penalties), -1, np.int8)
    row_of[route[0]], row_of[-1] = VEHICLE, DESTINATION
    usual = penalties[stops[:8]].mean()
    for slot, stop in enumerate(stops):
        row_of[stop] = row = DESTINATION + 1 + slot
        facts[row, 0] = np.tanh(2 * (penalties[stop] - usual) / unit)
    for link in range(len(known)):
        a, b = row_of[known[link, 0]], row_of[known[link, 1]]
        if a >= 0 and b >= 0:
            links[a, b] = links[b, a] = known[link, 2]
    for row in range(len(links)):
        facts[row, 1] = 2 * links[row, VEHICLE] / ALWAYS
        facts[row, 2] = links[row, DESTINATION] / ALWAYS
        facts[row, 3] = links[row].sum() / ALWAYS

"""The search for one vehicle: kick the tour, repair it by local moves, and keep it or go back."""

import numpy as np

from relive.base.compiled import hot, inlined
from relive.base.nested import Array
from relive.base.splitmix import random_below, random_state
from relive.domains.routing.distances import distances, faster
from relive.domains.routing.problem import Problem
from relive.domains.routing.search import moves
from relive.domains.routing.search.annealing import tolerated_loss
from relive.domains.routing.search.moves import Graph, Tour, stop_at, wrap

FIRST_TEMPERATURE = 0.8  # in mean legs of the first tour; it falls to 0
KICK_SPAN = 50  # how far apart a kick's cuts are, in stops of the tour or steps of a random walk

# Lengths are counted from that of the first tour. `kept` is the one before the latest kick.
LEDGER = np.dtype([("length", "f8"), ("kept", "f8"), ("best", "f8")])


class TourSearch:
    """Improves a tour, a number of steps at a time. A step is a kick or a look at one stop."""

    def __init__(
        self, problem: Problem, order: Array, candidates: Array, penalties: Array, seed: int
    ) -> None:
        origins = np.repeat(np.arange(len(problem)), candidates.shape[1])
        lengths = distances(problem.metric, origins, candidates.ravel()).reshape(candidates.shape)
        lengths = lengths + penalties[:, None] + penalties[candidates]  # rounded as in `length_of`
        lengths[candidates < 0] = np.inf
        legs = np.abs(distances(problem.metric, order, np.roll(order, -1)))
        self._graph = Graph(
            metric=faster(problem.metric),
            candidates=candidates,
            lengths=lengths,
            penalties=penalties,
            symmetric=problem.symmetric,
            depot=-1 if problem.start is None else int(problem.depot),
            start=-1 if problem.start is None else int(problem.start),
            tolerance=1e-13 * float(legs.sum()),
        )
        self._tour = moves.new_tour(order)
        self._ledger = np.zeros(1, LEDGER)
        self._random = random_state(seed)
        # One huge leg, such as a forbidden one that the first tour could not avoid, sets no scale.
        self._scale = float(np.minimum(legs, 20 * np.quantile(legs, 0.75)).mean())
        self.best = self._tour.order.copy()

    def advance(self, steps: int, progress: float) -> None:
        """Kick and repair `steps` times, at a temperature that falls with `progress`."""
        temperature = FIRST_TEMPERATURE * (1 - progress) * self._scale
        _advance(self._graph, self._tour, self._ledger, self.best, self._random, steps, temperature)


@hot
def _advance(
    graph: Graph,
    tour: Tour,
    ledgers: Array,
    best: Array,
    random: Array,
    steps: int,
    temperature: float,
) -> None:
    ledger, counts = ledgers[0], tour.counts[0]
    for _ in range(steps):
        if counts["waiting"]:
            if counts["logged"] + moves.MAX_DEPTH > len(tour.log):
                counts["logged"], ledger["kept"] = 0, np.inf  # too much to undo, so it stays
            ledger["length"] -= _improve_at(graph, tour, moves.next_awake(tour))
            continue
        _note_if_best(graph, tour, ledgers, best)
        if ledger["length"] > ledger["kept"] + graph.tolerance + tolerated_loss(
            random, temperature
        ):
            moves.undo(tour)
            ledger["length"] = ledger["kept"]
        counts["logged"], ledger["kept"] = 0, ledger["length"]
        ledger["length"] += _kick(graph, tour, random)
    _note_if_best(graph, tour, ledgers, best)


@inlined
def _improve_at(graph: Graph, tour: Tour, stop: int) -> float:
    gain = moves.swap_segments(graph, tour, stop)
    for direction in (1, -1):
        if graph.symmetric and gain == 0:
            gain = moves.flip_chain(graph, tour, stop, direction)
    return gain


@inlined
def _note_if_best(graph: Graph, tour: Tour, ledgers: Array, best: Array) -> None:
    ledger = ledgers[0]
    if ledger["length"] < ledger["best"] - graph.tolerance:
        ledger["best"] = ledger["length"]
        for position in range(len(best)):
            best[position] = tour.order[position]


@inlined
def _kick(graph: Graph, tour: Tour, random: Array) -> float:
    """Cut four edges and put the three segments between them in the opposite order.

    No single local move undoes this double bridge. Returns the change in length.
    """
    size = len(tour.order)
    origin = random_below(random, size)
    cuts = _choose_cuts(graph, tour, origin, random)
    if not cuts[0] < cuts[1] < cuts[2] < cuts[3]:
        return 0.0
    change = 0.0
    for index in range(4):
        tail = stop_at(tour, origin + cuts[index] - 1)
        change += moves.length_of(graph, tail, stop_at(tour, origin + cuts[(index + 2) % 4]))
        change -= moves.saving(graph, tail, stop_at(tour, origin + cuts[index]))
    if change == np.inf:
        return 0.0
    for cut in cuts:
        moves.wake(tour, stop_at(tour, origin + cut - 1))
        moves.wake(tour, stop_at(tour, origin + cut))
    for index in range(3):
        moves.reverse(tour, wrap(origin + cuts[index], size), cuts[index + 1] - cuts[index])
    moves.reverse(tour, origin, cuts[3])
    return change


@inlined
def _choose_cuts(graph: Graph, tour: Tour, origin: int, random: Array) -> tuple[int, int, int, int]:
    """Four offsets from a position: close along the tour, or else close on the map."""
    size = len(tour.order)
    if random_below(random, 2):
        span = min(KICK_SPAN, (size - 1) // 3)
        a = 1 + random_below(random, span)
        b = a + 1 + random_below(random, span)
        return 0, a, b, b + 1 + random_below(random, span)
    a = b = c = 0
    stop = tour.order[origin]
    for _ in range(3):
        for _ in range(KICK_SPAN):
            other = graph.candidates[stop, random_below(random, graph.candidates.shape[1])]
            stop = other if other >= 0 else stop
        a, b, c = b, c, wrap(tour.position[stop] - origin, size)
    low, high = min(a, b, c), max(a, b, c)
    return 0, low, a + b + c - low - high, high

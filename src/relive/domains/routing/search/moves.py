"""A tour held as an array, and the moves that shorten it."""

from typing import NamedTuple

import numpy as np

from relive.base.compiled import hot, inlined
from relive.base.nested import Array
from relive.domains.routing.distances import Metric, distance

MAX_DEPTH = 6
BREADTH = (5, 2)  # options tried at the first levels of a chain; deeper levels try one

# One step of a chain: the loose end joins `joined`, whose edge to `freed` is cut.
STEP = np.dtype([("joined", "i8"), ("freed", "i8"), ("flipped", "i8"), ("gain", "f8")])
COUNTS = np.dtype([("head", "i8"), ("waiting", "i8"), ("logged", "i8")])


class Graph(NamedTuple):
    """The distances, and the edges that moves may add."""

    metric: Metric
    candidates: Array  # (stops, few): the stops to which a new edge may lead, nearest first, or -1
    lengths: Array  # (stops, few): the lengths of those edges, or infinity
    penalties: Array  # (stops,): added to every edge of a stop, which changes all tours alike
    symmetric: bool
    # A path is a tour whose edge from the depot to the start is never cut. Otherwise both are -1.
    depot: int
    start: int
    tolerance: float  # smaller gains are rounding errors


class Tour(NamedTuple):
    """An order of the stops, with the moves still to try and the reversals to undo."""

    order: Array  # the stop at each position
    position: Array  # the position of each stop
    queue: Array  # a ring of the stops near which a move may be found
    queued: Array  # whether each stop is in the queue
    log: Array  # (many, 2): the first position and length of each reversal, so as to undo it
    counts: Array  # (1,) COUNTS
    options: Array  # (MAX_DEPTH, breadth) STEP: the untried steps at each level, the best last
    untried: Array  # (MAX_DEPTH,): how many of them there are
    chain: Array  # (MAX_DEPTH,) STEP: the step taken at each level


def new_tour(order: Array) -> Tour:
    """A tour with every stop in its queue."""
    counts = np.zeros(1, COUNTS)
    counts["waiting"] = len(order)
    return Tour(
        order=order.astype(np.int64),
        position=np.argsort(order).astype(np.int64),
        queue=order.astype(np.int64),
        queued=np.ones(len(order), np.bool_),
        log=np.empty((4096, 2), np.int64),
        counts=counts,
        options=np.zeros((MAX_DEPTH, max(BREADTH)), STEP),
        untried=np.zeros(MAX_DEPTH, np.int64),
        chain=np.zeros(MAX_DEPTH, STEP),
    )


@inlined
def wrap(position: int, size: int) -> int:
    """`position % size` for a position that is less than one lap out, without a division."""
    return position + size * (position < 0) - size * (position >= size)


@inlined
def stop_at(tour: Tour, position: int) -> int:
    """The stop at a position, which wraps around the ends of the array."""
    return int(tour.order[wrap(position, len(tour.order))])


@inlined
def length_of(graph: Graph, a: int, b: int) -> float:
    """The length of an edge, with the penalties of both its stops."""
    return float(distance(graph.metric, a, b) + graph.penalties[a] + graph.penalties[b])


@inlined
def saving(graph: Graph, a: int, b: int) -> float:
    """What cutting the edge from `a` to `b` gains."""
    if (a == graph.depot and b == graph.start) or (a == graph.start and b == graph.depot):
        return -np.inf
    return length_of(graph, a, b)


@inlined
def wake(tour: Tour, stop: int) -> None:
    """Queue a stop for a look at the moves near it, unless it is queued already."""
    if not tour.queued[stop]:
        counts = tour.counts[0]
        tour.queue[wrap(counts["head"] + counts["waiting"], len(tour.queue))] = stop
        tour.queued[stop] = True
        counts["waiting"] += 1


@inlined
def next_awake(tour: Tour) -> int:
    """Take the first stop off the queue."""
    counts = tour.counts[0]
    stop = tour.queue[counts["head"]]
    tour.queued[stop] = False
    counts["head"] = wrap(counts["head"] + 1, len(tour.queue))
    counts["waiting"] -= 1
    return int(stop)


@hot
def _reverse(order: Array, position: Array, first: int, length: int) -> None:
    size = len(order)
    low, high, swaps = wrap(first, size), (first + length - 1) % size, length // 2
    while swaps:
        run = min(swaps, size - low, high + 1)  # as far as neither end goes round the corner
        for offset in range(run):
            i, j = np.uint64(low + offset), np.uint64(high - offset)
            a, b = np.uint64(order[i]), np.uint64(order[j])
            order[i], order[j], position[a], position[b] = b, a, j, i
        low, high, swaps = wrap(low + run, size), wrap(high - run, size), swaps - run


@inlined
def reverse(tour: Tour, first: int, length: int) -> None:
    """Reverse `length` stops from a position on, and log it."""
    _reverse(tour.order, tour.position, first, length)
    counts = tour.counts[0]
    tour.log[counts["logged"], 0], tour.log[counts["logged"], 1] = first, length
    counts["logged"] += 1


@inlined
def undo(tour: Tour) -> None:
    """Take back the reversals in the log, latest first."""
    for entry in range(tour.counts[0]["logged"] - 1, -1, -1):
        _reverse(tour.order, tour.position, tour.log[entry, 0], tour.log[entry, 1])


@inlined
def swap_segments(graph: Graph, tour: Tour, a: int) -> float:
    """Look for a gain by turning a [b..c] [d..e] f into a [d..e] [b..c] f, and return it.

    No segment changes direction, so this move also suits asymmetric distances.
    """
    size, origin = len(tour.order), tour.position[a]
    b = stop_at(tour, origin + 1)
    opened = saving(graph, a, b)
    for i in range(graph.candidates.shape[1]):
        d, first_gain = graph.candidates[a, i], opened - graph.lengths[a, i]
        if first_gain <= graph.tolerance:
            break
        c = stop_at(tour, tour.position[d] - 1)
        first_gain += saving(graph, c, d)
        to_c = wrap(tour.position[c] - origin, size)
        for j in range(graph.candidates.shape[1]):
            f, gain = graph.candidates[c, j], first_gain - graph.lengths[c, j]
            if gain <= graph.tolerance:
                break
            to_e = wrap(tour.position[f] - 1 - origin, size)
            if to_e <= to_c:
                continue
            e = stop_at(tour, origin + to_e)
            gain += saving(graph, e, f) - length_of(graph, e, b)
            if gain > graph.tolerance:
                _swap_shorter_two(tour, origin + 1, to_c, to_e - to_c, size - to_e)
                for stop in (a, b, c, d, e, f):
                    wake(tour, stop)
                return float(gain)
    return 0.0


@hot
def _swap_shorter_two(tour: Tour, first: int, one: int, two: int, three: int) -> None:
    """Of three segments that make up the tour, any two give the same cycle when swapped."""
    size = len(tour.order)
    while three < max(one, two):
        first, one, two, three = wrap(first + one, size), two, three, one
    reverse(tour, first, one)
    reverse(tour, wrap(first + one, size), two)
    reverse(tour, first, one + two)


@inlined
def flip_chain(graph: Graph, tour: Tour, anchor: int, direction: int) -> float:
    """Look for a gain by a chain of 2-opt moves (Lin and Kernighan, 1973), and return it.

    Cutting an edge of `anchor` leaves a path from a loose end to the anchor. Each step joins the
    loose end to a candidate and cuts the edge before that, which flips the front of the path.
    Most chains fail, so the flips are only noted, and positions are followed through them.
    """
    first = stop_at(tour, tour.position[anchor] + direction)
    end, gain = first, saving(graph, anchor, first)
    best_gain, best_depth, depth = graph.tolerance, 0, 0
    while True:
        if depth < MAX_DEPTH:
            _list_steps(graph, tour, first, direction, depth, end, gain, best_gain)
        if depth == MAX_DEPTH or not tour.untried[depth]:
            if best_depth:
                _make_flips(tour, anchor, first, best_depth)
                return best_gain
            depth = min(depth, len(BREADTH)) - 1
            while depth >= 0 and not tour.untried[depth]:
                depth -= 1
            if depth < 0:
                return 0.0
        tour.untried[depth] -= 1
        tour.chain[depth] = tour.options[depth, tour.untried[depth]]
        end, gain = tour.chain[depth]["freed"], tour.chain[depth]["gain"]
        depth += 1
        closed = gain - length_of(graph, end, anchor)
        if closed > best_gain:
            best_gain, best_depth = closed, depth


@inlined
def _list_steps(
    graph: Graph,
    tour: Tour,
    first: int,
    direction: int,
    depth: int,
    end: int,
    gain: float,
    gain_to_beat: float,
) -> None:
    """Fill one level of `tour.options` with the most promising steps from the loose end."""
    size, origin = len(tour.order), tour.position[first]
    breadth, count = BREADTH[depth] if depth < len(BREADTH) else 1, 0
    for index in range(graph.candidates.shape[1]):
        joined, rest = graph.candidates[end, index], gain - graph.lengths[end, index]
        if rest <= gain_to_beat:
            break
        flipped = unflipped = wrap((tour.position[joined] - origin) * direction, size)
        for level in range(depth):
            flipped = _after_flip(flipped, tour.chain[level]["flipped"])
        if flipped < 2 or flipped == size - 1:
            continue
        before = flipped - 1
        for level in range(depth - 1, -1, -1):
            before = _after_flip(before, tour.chain[level]["flipped"])
        if abs(before - unflipped) != 1:  # this chain added that edge
            continue
        freed = stop_at(tour, origin + before * direction)
        rest += saving(graph, freed, joined)

        if count < breadth:
            place, count = count, count + 1
            while place and tour.options[depth, place - 1]["gain"] > rest:
                tour.options[depth, place] = tour.options[depth, place - 1]
                place -= 1
        elif rest > tour.options[depth, 0]["gain"]:
            place = 0
            while place + 1 < count and tour.options[depth, place + 1]["gain"] < rest:
                tour.options[depth, place] = tour.options[depth, place + 1]
                place += 1
        else:
            continue
        step = tour.options[depth, place]
        step["joined"], step["freed"], step["flipped"], step["gain"] = joined, freed, flipped, rest
    tour.untried[depth] = count


@inlined
def _after_flip(position: int, flipped: int) -> int:
    return flipped - 1 - position if position < flipped else position


@hot
def _make_flips(tour: Tour, anchor: int, end: int, depth: int) -> None:
    size = len(tour.order)
    wake(tour, anchor)
    wake(tour, end)
    for level in range(depth):
        step = tour.chain[level]
        forwards = stop_at(tour, tour.position[anchor] + 1) == end
        first, length = tour.position[end if forwards else step["freed"]], step["flipped"]
        if 2 * length > size:  # reversing all the rest gives the same cycle
            first, length = wrap(first + length, size), size - length
        reverse(tour, first, length)
        end = step["freed"]
        wake(tour, end)
        wake(tour, step["joined"])

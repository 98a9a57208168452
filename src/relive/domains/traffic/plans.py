"""Cyclic programmes that SUMO runs by itself: a Webster plan and gap-based actuated control."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from relive.base.nested import Array
from relive.domains.traffic.signals import Signal, road_of
from relive.domains.traffic.timings import GREEN, Stage

SATURATION_FLOW = 0.48  # Vehicles a second that leave one lane's queue in SUMO.
START_UP_LOSS = 1.0
YIELDING_COST = 1.5  # A vehicle that has to find a gap uses the green time of this many others.
CLEARING_FLOW = 0.02  # Yielding vehicles a second that get through as their greens end.
MOST_LOAD = 0.9  # Webster's cycle has no bound as the load nears 1.
SMALLEST_SHARE = 0.05  # Added to each load, so that a quiet phase can still clear a platoon.

Demand: TypeAlias = Mapping[tuple[str, str], float]
"""Vehicles a second from one road to the next."""


class Programme(NamedTuple):
    """A cycle of stages for one signal."""

    signal: str
    stages: list[Stage]
    actuated: bool


def actuated(signal: Signal, demand: Demand) -> Programme:
    """A programme in which SUMO holds each green, within its limits, while vehicles come.

    Where the longest red leaves no room for every maximum, they are shared out by the demand.
    """
    shares = _loads(signal, demand) + SMALLEST_SHARE
    longest = _within_max_red(signal, [phase.max_green for phase in signal.phases], shares)
    limits = list(zip(signal.min_greens, longest, strict=True))
    return Programme(signal.id, _cycle(signal, limits), actuated=True)


def webster(signal: Signal, demand: Demand) -> Programme:
    """The signal's own sequence of phases, timed for the demand (Webster, 1958)."""
    count, loads = len(signal.phases), _loads(signal, demand)
    clearances = sum(len(signal.changes[new - 1][new].states) for new in range(count))
    lost, least = clearances + START_UP_LOSS * count, np.array(signal.min_greens) - START_UP_LOSS
    # A phase that needs less than its minimum is time lost to the others.
    at_least = np.zeros(count, bool)
    for _ in range(count):
        greens = webster_greens(loads * ~at_least, lost + least[at_least].sum())
        at_least |= greens < least
    greens = np.maximum(greens, least) + START_UP_LOSS
    wanted = np.minimum(greens.round(), [phase.max_green for phase in signal.phases])
    seconds = _within_max_red(signal, wanted.astype(int).tolist(), greens)
    return Programme(signal.id, _cycle(signal, [(s, s) for s in seconds]), actuated=False)


def _within_max_red(signal: Signal, wanted: Sequence[int], shares: Array) -> list[int]:
    """Greens that grow from their minimums towards `wanted`, in proportion, while reds allow."""
    greens = signal.min_greens
    growing = [phase for phase, seconds in enumerate(wanted) if greens[phase] < seconds]
    while growing:
        phase = min(growing, key=lambda phase: greens[phase] / shares[phase])
        greens[phase] += 1
        if too_long := signal.longest_red(greens) > signal.max_red:
            greens[phase] -= 1
        if too_long or greens[phase] == wanted[phase]:
            growing.remove(phase)
    return greens


def webster_greens(loads: Array, lost: float) -> Array:
    """Effective greens: a cycle of (1.5 lost + 5) / (1 - total load), shared out by load."""
    total = float(loads.sum())
    cycle = (1.5 * lost + 5) / (1 - min(total, MOST_LOAD))
    return (cycle - lost) * loads / max(total, 1e-9)


def phase_loads(serves: Array, lane_loads: Array) -> Array:
    """The share of the time that each phase needs, given which [phases, lanes] it serves.

    Lanes with the fewest phases to choose from come first. What a later lane still lacks goes to
    whichever of its phases does most for the lanes that remain.
    """
    loads = np.zeros(len(serves))
    for lane in np.lexsort((-lane_loads, serves.sum(0))):
        lacking = np.maximum(lane_loads - loads @ serves, 0)
        if serves[:, lane].any():
            loads[np.where(serves[:, lane], serves @ lacking, -1).argmax()] += lacking[lane]
    return loads


def _loads(signal: Signal, demand: Demand) -> Array:
    turns = [(road_of(link.lane), road_of(link.exit)) for link in signal.links]
    ways = Counter(turns)
    letters = np.array([[p.state[k.index_in_state] for k in signal.links] for p in signal.phases])
    flows = np.array([demand.get(turn, 0.0) / ways[turn] for turn in turns])
    flows *= np.where((letters == "g").any(0), YIELDING_COST, 1.0)
    on_lane = np.array([[link.lane == lane for lane in signal.lanes] for link in signal.links])
    lane_flows = flows @ on_lane
    # A lane moves only while nearly all of its vehicles may go.
    served = (np.isin(letters, list(GREEN)) * flows) @ on_lane
    serves = served >= 0.9 * served.max(0)
    # A turn that never has the right of way must first see the opposing queue off.
    yielding = (flows * ~(letters == "G").any(0)) @ on_lane / YIELDING_COST
    roads = np.array([road_of(lane) for lane in signal.lanes])
    priority = ((letters == "G") * flows) @ on_lane
    opposing = (serves[:, :, None] * priority[:, None] * (roads[:, None] != roads)).max((0, 2))
    lane_flows += opposing * np.minimum(yielding / CLEARING_FLOW, 1) ** 2
    return phase_loads(serves, lane_flows / SATURATION_FLOW)


def _cycle(signal: Signal, greens: Sequence[tuple[int, int]]) -> list[Stage]:
    stages = []
    for index, (shortest, longest) in enumerate(greens):
        stages.append(Stage(signal.phases[index].state, shortest, shortest, longest))
        for state, seconds in signal.clearance(index, (index + 1) % len(greens)):
            stages.append(Stage(state, seconds, seconds, seconds))
    return stages

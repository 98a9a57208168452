"""Reading the lanes around the signals from the network that SUMO has loaded."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

import libsumo

from relive.domains.traffic.signals import Link

# Positions in the tuples that `lane.getLinks` returns.
_TO, _VIA, _TURN = 0, 4, 6


def vehicle_links(id: str) -> Iterator[Link]:
    """The ways across a signal's junction, other than those for pedestrians."""
    for index, links in enumerate(libsumo.trafficlight.getControlledLinks(id)):
        for lane, exit, via in links:
            if not is_internal(lane):  # Pedestrian crossings start inside the junction.
                turns = {link[_TO]: link[_TURN] for link in libsumo.lane.getLinks(lane)}
                yield Link(index, lane, exit, via, turns[exit])


def is_internal(lane: str) -> bool:
    """Whether a lane lies within a junction."""
    return lane.startswith(":")


def is_crossing(lane: str) -> bool:
    """SUMO names a pedestrian crossing's lane `:JUNCTION_cN_0`."""
    return is_internal(lane) and lane.split("_")[-2].startswith("c")


def next_lanes(lane: str) -> list[str]:
    """The lanes that follow this one, inside a junction or beyond it. U-turns are left out."""
    links = libsumo.lane.getLinks(lane)
    return [link[_VIA] or link[_TO] for link in links if link[_TURN] != "t" or is_internal(lane)]


def junction_lanes(lane: str) -> Iterator[str]:
    """The lanes that lead through a junction, from a link's `via` on."""
    while is_internal(lane):
        yield lane
        (lane,) = next_lanes(lane)


class Roads:
    """Follows lanes by distance, since the one at a stop line may be shorter than a car."""

    def __init__(self) -> None:
        lights = libsumo.trafficlight
        self._signalled = {
            lane for id in lights.getIDList() for lane in lights.getControlledLanes(id)
        }
        self._before: dict[str, list[str]] = defaultdict(list)
        for lane in libsumo.lane.getIDList():
            if lane not in self._signalled and libsumo.lane.getAllowed(lane) != ("pedestrian",):
                for following in next_lanes(lane):
                    self._before[following].append(lane)

    def upstream(self, lane: str, metres: float) -> dict[str, float]:
        """The lanes that lead here without passing a signal, and how far away each one starts."""
        found: dict[str, float] = {}
        frontier = [(0.0, lane)]
        while frontier:
            end, lane = heapq.heappop(frontier)
            if end < metres and lane not in found:
                found[lane] = end + libsumo.lane.getLength(lane)
                for earlier in self._before[lane]:
                    heapq.heappush(frontier, (found[lane], earlier))
        return found

    def downstream(self, lane: str, metres: float) -> dict[str, float]:
        """This lane and its most direct continuation, and how far away each one starts."""
        found: dict[str, float] = {}
        start = 0.0
        while start < metres and lane not in found:
            found[lane] = start
            start += libsumo.lane.getLength(lane)
            links = libsumo.lane.getLinks(lane)
            ahead = [link for link in links if link[_TURN] == "s" or is_internal(lane)]
            if ahead and lane not in self._signalled:
                lane = ahead[0][_VIA] or ahead[0][_TO]
        return found

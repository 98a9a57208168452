"""Reading CityFlow's road-network and flow files."""

import heapq
import math
from itertools import pairwise
from pathlib import Path

from relive.base.errors import UsageError
from relive.domains.traffic.changes import USUAL_YELLOW
from relive.domains.traffic.checked_json import Value, read_json
from relive.domains.traffic.layout import Layout, Plan, Point, Road, Trip, Turn, build
from relive.domains.traffic.scenario import Scenario

MAX_VEHICLES = 1_000_000
MAX_SECONDS = 24 * 3600
MAX_METRES = 1e8
MAX_LANES = 32
OPEN_ENDED_SECONDS = 3600
_VEHICLE_FIELDS = {
    "length": "length",
    "minGap": "minGap",
    "maxSpeed": "maxSpeed",
    "usualPosAcc": "accel",
    "usualNegAcc": "decel",
}


def read_cityflow(roadnet: Path, flow: Path | None = None) -> Scenario:
    """Convert a road network and its flow, which by default is the one beside it."""
    layout = read_roadnet(roadnet)
    seconds = read_flow(flow or _flow_beside(roadnet), layout)
    return build(layout, f"{roadnet.resolve().parent.name}/{roadnet.stem}", seconds)


def read_roadnet(path: Path) -> Layout:
    """The roads, turns and signal plans of a road-network file."""
    layout = Layout()
    with read_json(path, "a CityFlow road network") as network:
        for node in network["intersections"].each():
            layout.nodes[node["id"].new_id(layout.nodes)] = _point(node["point"])
        for road in network["roads"].each():
            lanes = road["lanes"].each(1, MAX_LANES)
            layout.roads[road["id"].new_id(layout.roads)] = Road(
                road["startIntersection"].known_id(layout.nodes, "intersection"),
                road["endIntersection"].known_id(layout.nodes, "intersection"),
                [lane["maxSpeed"].number(0.1, 200) for lane in reversed(lanes)],
                [_point(point) for point in road["points"].each(2)],
            )
        for id, node in zip(layout.nodes, network["intersections"].each(), strict=True):
            turns = [_add_turn(layout, id, link) for link in node.get("roadLinks", []).each()]
            if not node.get("virtual", False).flag():
                phases = node.get("trafficLight", {}).get("lightphases", []).each()
                if plan := _plan(phases, turns):
                    layout.plans[id] = plan
    return layout


def read_flow(path: Path, layout: Layout) -> int:
    """Add the vehicles to the layout. Returns the length: whole five minutes that hold them all."""
    router = _Router(layout)
    types: dict[tuple[tuple[str, float], ...], str] = {}
    with read_json(path, "a CityFlow flow") as flow:
        entries = flow.each(1)
        spans = [
            (entry["startTime"].number(0, MAX_SECONDS), entry["endTime"].number(-1, MAX_SECONDS))
            for entry in entries
        ]
        last = max(max(start, OPEN_ENDED_SECONDS if end < 0 else end) for start, end in spans)
        seconds = 300 * max(1, math.ceil(last / 300))
        for entry, (start, end) in zip(entries, spans, strict=True):
            end = seconds if end < 0 else entry["endTime"].number(start, MAX_SECONDS)
            interval = entry["interval"].number(0.001, math.inf) if end > start else 1
            count = math.floor((end - start) / interval + 1e-9) + 1
            if len(layout.trips) + count > MAX_VEHICLES:
                raise entry.error(f"takes the flow past {MAX_VEHICLES:,} vehicles")
            vehicle = types.setdefault(_vehicle(entry["vehicle"]), f"type{len(types)}")
            route = router.complete(entry["route"])
            layout.trips += (Trip(start + n * interval, route, vehicle) for n in range(count))
    layout.vehicles = {id: dict(attributes) for attributes, id in types.items()}
    return seconds


def _flow_beside(roadnet: Path) -> Path:
    """The only other JSON file in the folder that holds a list."""
    flows = []
    for path in sorted(roadnet.parent.iterdir()):
        if path.suffix.lower() == ".json" and path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                if file.read(1000).lstrip().startswith("["):
                    flows.append(path)
    if len(flows) != 1:
        found = ", ".join(path.name for path in flows) or "none"
        raise UsageError(f"Name the flow file for {roadnet} with --flow. Found beside it: {found}.")
    return flows[0]


def _point(point: Value) -> Point:
    return point["x"].number(-MAX_METRES, MAX_METRES), point["y"].number(-MAX_METRES, MAX_METRES)


def _add_turn(layout: Layout, node: str, link: Value) -> Turn:
    turn = start, end = (
        link["startRoad"].known_id(layout.roads, "road"),
        link["endRoad"].known_id(layout.roads, "road"),
    )
    if not layout.roads[start].end == node == layout.roads[end].start:
        raise link.error("joins roads that do not meet at this intersection")
    lanes, width = len(layout.roads[start].speeds), len(layout.roads[end].speeds)
    exits: dict[int, list[int]] = {}
    for pair in link["laneLinks"].each(1):
        # CityFlow counts lanes from the left, and SUMO from the right.
        lane = lanes - 1 - pair["startLaneIndex"].index(lanes)
        exits.setdefault(lane, []).append(width - 1 - pair["endLaneIndex"].index(width))
    # CityFlow changes lanes inside junctions. In SUMO such links would cross one another, and
    # vehicles change lanes on the road, so each lane keeps its most direct link.
    kind = str(link.get("type", "").value).lower()
    first = width - len(exits) if kind == "turn_left" else 0
    layout.turns[turn] = [
        (lane, min(exits[lane], key=lambda exit: abs(exit - first - rank)))
        for rank, lane in enumerate(sorted(exits))
    ]
    return turn


def _plan(phases: list[Value], turns: list[Turn]) -> Plan | None:
    """A phase with only the turns that are always green is the clearance between the others."""
    timed = [
        (
            phase["time"].number(0, MAX_SECONDS),
            frozenset(turns[link.index(len(turns))] for link in phase["availableRoadLinks"].each()),
        )
        for phase in phases
    ]
    always = frozenset(turns).intersection(*(green for _, green in timed))
    greens = [(max(1, seconds), green) for seconds, green in timed if green != always]
    if len({green for _, green in greens}) < 2:
        return None
    clearance = max((seconds for seconds, green in timed if green == always), default=0)
    yellow = min(math.ceil(clearance), USUAL_YELLOW) or USUAL_YELLOW
    return Plan(greens, yellow, max(0, clearance - yellow))


def _vehicle(vehicle: Value) -> tuple[tuple[str, float], ...]:
    # SUMO's tau leaves out the second that a vehicle needs to cover its own length and gap.
    tau = max(1.0, vehicle["headwayTime"].number(0, 100) - 1)
    fields = [
        (name, vehicle[key].number(0 if key == "minGap" else 0.01, 1000))
        for key, name in _VEHICLE_FIELDS.items()
    ]
    return (*fields, ("tau", tau))


class _Router:
    """A route may name only some of its roads; the shortest way joins them."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._ways: dict[Turn, list[str] | None] = {turn: [turn[1]] for turn in layout.turns}
        self._next: dict[str, list[str]] = {}
        for start, end in layout.turns:
            self._next.setdefault(start, []).append(end)

    def complete(self, route: Value) -> list[str]:
        named = [road.known_id(self._layout.roads, "road") for road in route.each(1)]
        roads = named[:1]
        for start, end in pairwise(named):
            if (start, end) not in self._ways:
                self._ways[start, end] = self._shortest(start, end)
            if (way := self._ways[start, end]) is None:
                raise route.error(f"cannot be driven: no way leads from '{start}' to '{end}'")
            roads += way
        return roads

    def _shortest(self, start: str, end: str) -> list[str] | None:
        frontier: list[tuple[float, str, list[str]]] = [(0.0, start, [])]
        reached = {start}
        while frontier:
            metres, road, way = heapq.heappop(frontier)
            if road == end:
                return way
            for following in self._next.get(road, ()):
                if following not in reached:
                    reached.add(following)
                    shape = self._layout.roads[following].shape
                    further = metres + sum(math.dist(*piece) for piece in pairwise(shape))
                    heapq.heappush(frontier, (further, following, [*way, following]))
        return None

"""A plain description of roads, plans and vehicles, and the SUMO scenario that it becomes."""

import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias
from xml.etree.ElementTree import Element, ElementTree, SubElement, parse

from relive.base.errors import UsageError, import_extra
from relive.domains.traffic.scenario import Scenario, scratch_folder, sumo_errors
from relive.domains.traffic.timings import GREEN

Point: TypeAlias = tuple[float, float]
Turn: TypeAlias = tuple[str, str]
"""From one road to the next. With `CROSSING` first, the way on foot across the second."""
CROSSING = ""
WALK_CLEARANCE = 5  # Seconds by which a walk ends before its phase's yellow.


class Road(NamedTuple):
    """One direction of a road, from node to node."""

    start: str
    end: str
    speeds: Sequence[float]
    """The limit of each lane, from the right."""
    shape: Sequence[Point] = ()
    sidewalk: bool = False


class Plan(NamedTuple):
    """A junction's fixed cycle. Times are in seconds."""

    greens: Sequence[tuple[float, frozenset[Turn]]]
    """The seconds and the turns of each phase."""
    yellow: float
    all_red: float


class Trip(NamedTuple):
    """One vehicle's departure time, roads and type."""

    depart: float
    route: Sequence[str]
    vehicle: str
    rolling: bool = True
    """Whether it enters at speed, or from a standstill."""


class Walk(NamedTuple):
    """One pedestrian's way, from the end of one road to the start of another."""

    depart: float
    start: str
    end: str


@dataclass
class Layout:
    """A network and its demand, with each part under its id."""

    nodes: dict[str, Point] = field(default_factory=dict)
    roads: dict[str, Road] = field(default_factory=dict)
    turns: dict[Turn, list[tuple[int, int]]] = field(default_factory=dict)
    """The pairs of lanes that each turn joins."""
    plans: dict[str, Plan] = field(default_factory=dict)
    vehicles: dict[str, dict[str, float]] = field(default_factory=dict)
    """The attributes of SUMO's vehicle types."""
    trips: list[Trip] = field(default_factory=list)
    crossings: list[tuple[str, str]] = field(default_factory=list)
    """The road into a signal and the road back out, which pedestrians cross in one go."""
    walks: list[Walk] = field(default_factory=list)


def build(layout: Layout, name: str, seconds: float) -> Scenario:
    """Write a layout as SUMO's files, in a temporary folder that lives as long as the result."""
    scratch = scratch_folder()
    folder = Path(scratch.name)
    network = _convert(layout, folder, name)
    _write_plans(layout, network)
    ElementTree(network).write(folder / "net.xml", encoding="utf-8")
    ElementTree(_routes(layout)).write(folder / "routes.xml", encoding="utf-8")
    options = {"net-file": "net.xml", "route-files": "routes.xml", "end": str(seconds)}
    return Scenario(name, folder, options, scratch)


def _add(parent: Element, tag: str, attributes: dict[str, object]) -> Element:
    return SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})


def _convert(layout: Layout, folder: Path, name: str) -> Element:
    """Have netconvert work out the junctions' shapes, conflicts and rights of way."""
    nodes, edges, connections = Element("nodes"), Element("edges"), Element("connections")
    for id, (x, y) in layout.nodes.items():
        kind = "traffic_light" if id in layout.plans else "priority"
        _add(nodes, "node", {"id": id, "x": x, "y": y, "type": kind})
    continued = {start for start, _ in layout.turns}
    for id, road in layout.roads.items():
        edge = _add(edges, "edge", {"id": id, "from": road.start, "to": road.end})
        edge.set("numLanes", str(len(road.speeds) + road.sidewalk))
        edge.set("speed", str(max(road.speeds)))
        if road.shape:
            edge.set("shape", " ".join(f"{x},{y}" for x, y in road.shape))
        if road.sidewalk:
            edge.set("disallow", "pedestrian")
            _add(edge, "lane", {"index": 0, "allow": "pedestrian", "width": 2})
        for index, speed in enumerate(road.speeds, road.sidewalk):
            _add(edge, "lane", {"index": index, "speed": speed})
        if id not in continued:
            _add(connections, "connection", {"from": id})  # Or else netconvert would guess some.
    for (start, end), pairs in layout.turns.items():
        for left, entered in pairs:
            turn = _add(connections, "connection", {"from": start, "to": end})
            turn.set("fromLane", str(left + layout.roads[start].sidewalk))
            turn.set("toLane", str(entered + layout.roads[end].sidewalk))
    for roads in layout.crossings:
        node = layout.roads[roads[0]].end
        _add(connections, "crossing", {"node": node, "edges": " ".join(roads)})

    command = [str(Path(import_extra("sumo", "traffic").SUMO_HOME, "bin", "netconvert"))]
    for kind, root in ("node", nodes), ("edge", edges), ("connection", connections):
        ElementTree(root).write(folder / f"{kind}s.xml", encoding="utf-8")
        command.append(f"--{kind}-files={kind}s.xml")
    command += ["--output-file=net.xml", "--no-turnarounds", "--xml-validation=never", "-W"]
    result = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
    if result.returncode:
        cause = sumo_errors(result.stderr) or result.stderr
        raise UsageError(f"{name}: netconvert cannot build the network. {cause}")
    return parse(folder / "net.xml").getroot()


def _write_plans(layout: Layout, network: Element) -> None:
    """Replace the programmes that netconvert has guessed."""
    turns: dict[str, dict[int, Turn]] = {}
    way_in = {frozenset(roads): roads[0] for roads in layout.crossings}
    crossed = {
        edge.attrib["id"]: (CROSSING, way_in[frozenset(edge.attrib["crossingEdges"].split())])
        for edge in network.iterfind("edge[@crossingEdges]")
    }
    for link in network.iterfind("connection[@tl]"):
        turn = crossed.get(link.attrib["to"], (link.attrib["from"], link.attrib["to"]))
        turns.setdefault(link.attrib["tl"], {})[int(link.attrib["linkIndex"])] = turn
    junctions = {junction.attrib["id"]: junction for junction in network.iterfind("junction")}
    for logic in network.iterfind("tlLogic"):
        id = logic.attrib["id"]
        plan = layout.plans[id]
        # Letter j from the right says whether the link gives way to link j.
        yields = [request.attrib["response"][::-1] for request in junctions[id].iter("request")]
        states = [
            _state({link for link, turn in turns[id].items() if turn in green}, yields)
            for _, green in plan.greens
        ]
        del logic[:]
        for index, state in enumerate(states):
            _add(logic, "phase", {"duration": plan.greens[index][0], "state": state})
            following = states[(index + 1) % len(states)]
            cleared = "".join(
                "r" if turns[id][link][0] == CROSSING and following[link] == "r" else letter
                for link, letter in enumerate(state)
            )
            if cleared != state:
                _add(logic, "phase", {"duration": WALK_CLEARANCE, "state": cleared})
            between = _clearance_states(cleared, following)
            for seconds, shown in zip((plan.yellow, plan.all_red), between, strict=True):
                if seconds and "y" in between[0]:
                    _add(logic, "phase", {"duration": seconds, "state": shown})


def _clearance_states(old: str, new: str) -> tuple[str, str]:
    """The yellow and the all-red between two greens. A link that loses nothing stays as it is."""
    yellow = "".join(
        "y" if (was in GREEN and will not in GREEN) or was + will == "Gg" else was
        for was, will in zip(old, new, strict=True)
    )
    return yellow, yellow.replace("y", "r")


def _state(green: set[int], yields: Iterable[str]) -> str:
    return "".join(
        "r" if link not in green else "g" if any(row[other] == "1" for other in green) else "G"
        for link, row in enumerate(yields)
    )


def _routes(layout: Layout) -> Element:
    routes = Element("routes")
    for id, attributes in layout.vehicles.items():
        _add(routes, "vType", {"id": id, **attributes})
    departures: list[Trip | Walk] = [*layout.trips, *layout.walks]
    for number, trip in enumerate(sorted(departures, key=lambda trip: trip.depart)):
        when: dict[str, object] = {"id": number, "depart": f"{trip.depart:.2f}"}
        if isinstance(trip, Walk):
            person = _add(routes, "person", when | {"departPos": -0.1})
            _add(person, "walk", {"from": trip.start, "to": trip.end, "arrivalPos": 0})
        else:
            vehicle = _add(routes, "vehicle", when | {"type": trip.vehicle, "departLane": "best"})
            vehicle.set("departSpeed", "max" if trip.rolling else "0")
            SubElement(vehicle, "route", edges=" ".join(trip.route))
    return routes

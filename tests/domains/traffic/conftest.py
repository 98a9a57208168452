import json
import shutil
from pathlib import Path

import pytest

from relive.domains.traffic.generator import generate

CAR = {
    "length": 5,
    "minGap": 2.5,
    "maxSpeed": 11.11,
    "usualPosAcc": 2,
    "usualNegAcc": 4.5,
    "headwayTime": 2,
}


@pytest.fixture(scope="session")
def town():
    """Three generated signals with five minutes of traffic."""
    return generate(seed=4, signals=3, seconds=300)


@pytest.fixture
def cases(tmp_path):
    """A copy of the small scenarios, which a test may change."""
    return shutil.copytree(Path(__file__).with_name("cases"), tmp_path / "cases")


@pytest.fixture
def sumocfg(town, tmp_path):
    """Writes a configuration for a copy of the town."""
    for name in ("net.xml", "routes.xml"):
        (tmp_path / name).write_bytes((town.folder / name).read_bytes())

    def write(routes="routes.xml", end=60, more=""):
        time = f'<time><end value="{end}"/></time>' if end else ""
        inputs = f'<input><net-file value="net.xml"/><route-files value="{routes}"/></input>'
        path = tmp_path / "town.sumocfg"
        path.write_text(f"<configuration>\n{inputs}\n{time}{more}\n</configuration>")
        return path

    return write


@pytest.fixture
def roadnet():
    """A CityFlow crossing. West to east and back share a phase, in which the left turn yields."""
    places = {"W": (-200, 0), "E": (200, 0), "S": (0, -200), "N": (0, 200), "C": (0, 0)}
    points = {name: {"x": x, "y": y} for name, (x, y) in places.items()}
    roads = [
        {
            "id": start + end,
            "startIntersection": start,
            "endIntersection": end,
            "points": [points[start], points[end]],
            "lanes": [{"maxSpeed": 10}, {"maxSpeed": 11.11}],
        }
        for start, end in ("WC", "CE", "EC", "CW", "SC", "CN")
    ]
    links = [
        {
            "type": kind,
            "startRoad": start,
            "endRoad": end,
            "laneLinks": [{"startLaneIndex": lane, "endLaneIndex": exit} for exit in (0, 1)],
        }
        for kind, start, end, lane in [
            ("go_straight", "WC", "CE", 1),
            ("turn_left", "WC", "CN", 0),
            ("go_straight", "EC", "CW", 1),
            ("go_straight", "SC", "CN", 1),
        ]
    ]
    phases = [(5, []), (30, [0, 1, 2]), (20, [3])]
    light = {"lightphases": [{"time": t, "availableRoadLinks": green} for t, green in phases]}
    nodes = [{"id": name, "point": point, "virtual": True} for name, point in points.items()]
    nodes[-1] |= {"virtual": False, "roadLinks": links, "trafficLight": light}
    return {"intersections": nodes, "roads": roads}


@pytest.fixture
def flow():
    return [
        {"vehicle": CAR, "route": ["WC", "CE"], "interval": 10, "startTime": 20, "endTime": 200},
        {"vehicle": CAR, "route": ["SC", "CN"], "interval": 5, "startTime": 3, "endTime": 3},
    ]


@pytest.fixture
def cityflow(tmp_path):
    """Writes a road network and a flow, and returns the former's path."""

    def write(roadnet, flow):
        (tmp_path / "flow.json").write_text(json.dumps(flow))
        (tmp_path / "roadnet.json").write_text(json.dumps(roadnet))
        return tmp_path / "roadnet.json"

    return write

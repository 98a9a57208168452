import copy
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from relive.base.errors import UsageError
from relive.domains.traffic.cityflow import read_cityflow, read_flow, read_roadnet
from relive.domains.traffic.process import Remote
from relive.domains.traffic.signals import Control


def read(path):
    layout = read_roadnet(path)
    return layout, read_flow(path.with_name("flow.json"), layout)


def test_sumo_sees_the_lanes_plan_and_priorities_that_were_meant(cityflow, roadnet, flow):
    with Remote(read_cityflow(cityflow(roadnet, flow)), Control(), 0, scored=True) as simulation:
        (signal,) = simulation.call("signals")
        simulation.call("run_programmes")
        score = simulation.call("finish")
    lights = {
        (link.lane, link.exit): "".join(phase.state[link.index_in_state] for phase in signal.phases)
        for link in signal.links
    }
    assert lights == {
        ("WC_0", "CE_0"): "Gr",
        ("WC_1", "CN_1"): "gr",
        ("EC_0", "CW_0"): "Gr",
        ("SC_0", "CN_0"): "rG",
    }
    assert (signal.yellow, signal.all_red) == (3, 2)
    assert (score.vehicles, score.unfinished) == (20, 0)


def test_departures_include_both_ends_and_may_be_open_ended(cityflow, roadnet, flow):
    layout, seconds = read(cityflow(roadnet, flow))
    assert [trip.depart for trip in layout.trips] == [*range(20, 201, 10), 3]
    assert (seconds, layout.roads["WC"].speeds) == (300, [11.11, 10])
    flow[0]["endTime"] = -1
    layout, seconds = read(cityflow(roadnet, flow))
    assert (seconds, layout.trips[-2].depart) == (3600, 3600)


def test_a_route_that_skips_roads_is_completed(cityflow, roadnet, flow):
    east = roadnet["intersections"][1]
    pair = {"startLaneIndex": 0, "endLaneIndex": 0}
    east["roadLinks"] = [{"startRoad": "CE", "endRoad": "EC", "laneLinks": [pair]}]
    flow[0]["route"] = ["WC", "CW"]
    assert read(cityflow(roadnet, flow))[0].trips[0].route == ["WC", "CE", "EC", "CW"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("roadLinks", "RoadLinks").replace("route", "ROUTE").encode(),
    ],
)
def test_files_as_people_save_them_read_the_same(cityflow, roadnet, flow, save):
    path = cityflow(roadnet, flow)
    clean = read(path)
    path.write_bytes(save(json.dumps(roadnet, indent=1)))
    path.with_name("flow.json").write_bytes(save(json.dumps(flow, indent=1)))
    assert read(path) == clean


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"route": ["WC", "Main"]}, r"\[0\]\.route\[1\] names the unknown road 'Main'"),
        ({"route": ["SC", "CE"]}, "no way leads from 'SC' to 'CE'"),
        ({"interval": "2,5"}, r'\[0\]\.interval must be a number .* not "2,5"'),
        ({"interval": 0}, "interval must be a number from 0.001"),
        ({"endTime": 5}, "endTime must be a number from 20"),
        ({"interval": 0.001, "endTime": 80000}, "past 1,000,000 vehicles"),
        ({"vehicle": None}, "has no 'vehicle'"),
    ],
)
def test_a_bad_flow_is_refused_with_its_place(cityflow, roadnet, flow, change, message):
    flow[0] |= change
    with pytest.raises(UsageError, match=message):
        read(cityflow(roadnet, flow))


def test_swapped_nested_and_ambiguous_files_are_refused(cityflow, roadnet, flow):
    path = cityflow(flow, roadnet)
    with pytest.raises(UsageError, match="road network: the top level must be an object"):
        read_cityflow(path)
    path.write_text("[" * 100_000)
    with pytest.raises(UsageError, match="not valid JSON"):
        read_cityflow(path)
    cityflow(roadnet, flow).with_name("evening.json").write_text(json.dumps(flow))
    with pytest.raises(UsageError, match=r"evening\.json, flow\.json"):
        read_cityflow(path)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.integers(0, 20), min_size=2, max_size=8),
    st.sampled_from([None, True, -1, 0, 1.5, 10**400, float("nan"), "", "WC", "\ud800", [], {}]),
)
def test_any_damage_is_read_or_refused_cleanly(cityflow, roadnet, flow, steps, junk):
    files = parent = copy.deepcopy([roadnet, flow])
    for depth, step in enumerate(steps, 1):
        key = (list(parent) if isinstance(parent, dict) else range(len(parent)))[step % len(parent)]
        if depth == len(steps) or not (parent[key] and isinstance(parent[key], dict | list)):
            break
        parent = parent[key]
    parent[key] = junk
    try:
        layout, _ = read(cityflow(*files))
    except UsageError:
        return
    assert all(road in layout.roads for trip in layout.trips for road in trip.route)

import numpy as np
import pytest

from relive.domains.traffic.coefficients import SET, to_table
from relive.domains.traffic.comparison import run_controllers
from relive.domains.traffic.learned import compare, sensing_of
from relive.domains.traffic.loading import load_scenario
from relive.domains.traffic.observation import Lane
from relive.domains.traffic.process import Remote
from relive.domains.traffic.signals import Control
from relive.runs import migrate

SENSING = ["max_pressure", "learned"]


def lanes_seen(scenario, **control):
    """After 100 s of the network's own plan."""
    with Remote(scenario, Control(**control), 0) as simulation:
        simulation.call("run_programmes", 100)
        return simulation.call("observe")["lanes"]


@pytest.mark.parametrize("routes", [False, True])
def test_only_routes_tell_where_a_waiting_vehicle_will_go(routes, cityflow, roadnet, flow):
    junction = roadnet["intersections"][-1]
    junction["roadLinks"][1]["laneLinks"] = [{"startLaneIndex": 1, "endLaneIndex": 0}]
    phases = [(5, []), (30, [3]), (30, [0, 2]), (30, [1])]
    light = [{"time": time, "availableRoadLinks": green} for time, green in phases]
    junction["trafficLight"]["lightphases"] = light

    def first_request(exit):
        vehicle = flow[1] | {"route": ["WC", exit]}
        control = Control(margin=0, routes=routes)
        with Remote(load_scenario(cityflow(roadnet, [vehicle])), control, 0) as simulation:
            masks = [simulation.call("step", [0])[0]["action_mask"][0] for _ in range(15)]
        return masks[-1].argmax()

    assert [first_request("CE"), first_request("CN")] == ([1, 2] if routes else [1, 1])


def test_the_share_of_missed_vehicles_is_as_asked(town):
    def flow(missed):
        return lanes_seen(town, missed=missed)[..., Lane.FLOW].sum()

    assert flow(0.5) == pytest.approx(flow(0) / 2, rel=0.3)
    assert flow(1) == 0


@pytest.mark.parametrize("fault", [{"missed": 0.1}, {"missed": 1}, {"dead_detectors": ("NC_0",)}])
def test_faulty_detectors_break_no_limit_and_starve_nobody(fault, cases):
    result = compare(cases / "plain.sumocfg", seeds=1, controllers=SENSING, **fault)
    for (score,) in result.scores.values():
        assert not score.violations
        assert not score.left_waiting
        assert score.longest_red <= 120
        assert not score.never_inserted
    assert any(word in result.knowledge()["learned"] for word in ("missed", "NC_0 are dead"))


def test_a_dead_detector_is_made_up_for_by_counts_in_the_junction(cityflow, roadnet, flow):
    busy = [each | {"startTime": 0, "endTime": 590, "interval": 6} for each in flow]
    scenario = load_scenario(cityflow(roadnet, busy))

    def delays(*dead):
        control = Control(margin=0, dead_detectors=dead)
        return [
            s.delay for (s,) in run_controllers(scenario, SENSING, [0], control).scores.values()
        ]

    # Served only at the longest red, the approach would lose over a minute a vehicle.
    for whole, broken in zip(delays(), delays("SC_0"), strict=True):
        assert whole != broken < 30


def test_the_gradient_of_the_pressure_matches_finite_differences(town):
    control = Control(missed=0.1)

    def rollout(table):
        with Remote(town, control, 0) as simulation:
            # So hot that every allowed phase is equally likely, whatever the coefficients.
            return simulation.call("roll_out", table, 1e9, 0).eligibilities

    with Remote(town, control, 0) as simulation:
        table = to_table(simulation.call("signals"), {}, routes=False)
    random = np.random.default_rng(0)
    table += 0.2 * random.standard_normal(table.shape[1])
    nudge = 1e-5 * random.standard_normal(table.shape[1])
    up, down = rollout(table + nudge), rollout(table - nudge)
    assert len(up) > 50
    slopes = (up + down)[:, :-1] @ nudge
    np.testing.assert_allclose(up[:, -1] - down[:, -1], slopes, atol=1e-9)
    assert abs(slopes).mean() > 1e-6


@pytest.mark.parametrize("env_args", [{"margin": 0.1}, {}])
def test_a_released_run_keeps_its_routes_and_its_formula(env_args):
    stored = {"format": 1, "env": "relive/Traffic-v0", "env_args": env_args}
    control = Control(**migrate.config(stored, "")["env_args"])
    assert (control.routes, control.holds) == (bool(env_args), not env_args)
    if env_args:
        released = {"blocks a signal", "blocks a signal for long"}
        later = [name for name in SET if name.partition(": ")[2] not in released]
        assert control.coefficients == dict.fromkeys(later, 0)
    assert "routes" not in sensing_of(None)

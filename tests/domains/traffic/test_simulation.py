import re
from itertools import groupby, pairwise

import numpy as np
import pytest

from relive.base.errors import UsageError
from relive.domains.traffic import plans
from relive.domains.traffic.comparison import run_controllers
from relive.domains.traffic.detector_kernels import LONGEST_WAIT
from relive.domains.traffic.generator import generate_city
from relive.domains.traffic.loading import load_scenario
from relive.domains.traffic.observation import BANDS, Lane
from relive.domains.traffic.process import Remote
from relive.domains.traffic.signals import Control

LIMITS = Control(min_green=7, max_green=13, yellow=4, all_red=2, interval=1)


def lights_shown(town, controller):
    """The signals, and what SUMO reports for each in every second."""
    random = np.random.default_rng(0)
    with Remote(town, LIMITS, 0) as simulation:
        signals = simulation.call("signals")
        if controller == "actuated":
            simulation.call("install", [plans.actuated(signal, {}) for signal in signals])
        shown = []
        for _ in range(300):
            match controller:
                case "restless":
                    simulation.send("step", random.integers(-1, 9, len(signals)).tolist())
                case "stubborn":
                    simulation.send("step", [0] * len(signals))
                case "max_pressure":
                    simulation.send("run_max_pressure", 1)
                case "actuated":
                    simulation.send("run_programmes", 1)
            shown.append(simulation.call("lights"))
    return {signal: [lights[signal.id] for lights in shown] for signal in signals}


@pytest.mark.parametrize("controller", ["restless", "stubborn", "max_pressure", "actuated"])
def test_sumo_shows_only_safe_sequences(town, controller):
    for signal, states in lights_shown(town, controller).items():
        greens = {phase.state for phase in signal.phases}
        runs = [len(list(run)) for state, run in groupby(states[:-20]) if state in greens][:-1]
        assert len(runs) > 8
        assert min(runs) >= 7
        assert max(runs) <= 13
        for link in zip(*states, strict=True):
            letters = "".join(link)
            assert not re.search("[Gg]r|Gg|ry|y[Gg]|yr[Gg]", letters)
            assert set(re.findall("(y+)r", letters)) <= {"yyyy"}
        for second, (before, now) in enumerate(pairwise(states), 1):
            if any(a + b in ("rG", "rg", "gG") for a, b in zip(before, now, strict=True)):
                assert now in greens
                assert "y" not in "".join(states[second - 2 : second])


def test_signals_left_out_keep_their_own_plan(town):
    def history(method, *arguments):
        with Remote(town, Control(signals=("J0",)), 0) as simulation:
            for _ in range(40):
                simulation.call(method, *arguments)
                yield simulation.call("lights")

    controlled, untouched = list(history("step", [1])), list(history("run_programmes", 2))
    for id in ("J0", "J1", "J2"):
        same = [lights[id] for lights in controlled] == [lights[id] for lights in untouched]
        assert same == (id != "J0")


def test_delay_counts_vehicles_that_never_finish_or_enter(cityflow, roadnet, flow):
    roadnet["intersections"][-1]["trafficLight"]["lightphases"][1]["time"] = 1000
    south = flow[1] | {"startTime": 0, "endTime": 297, "interval": 3}
    scenario = load_scenario(cityflow(roadnet, [south]))
    with Remote(scenario, Control(), 0, scored=True) as simulation:
        simulation.call("run_programmes")
        seen = simulation.call("observe")
        score = simulation.call("finish")
    # All hundred face a red to the end, so each is under way from its departure until 300 s.
    assert score.vehicles == score.unfinished + score.never_inserted == 100
    assert score.never_inserted > 40
    assert score.travel_time == pytest.approx(300 - 297 / 2, abs=1)
    assert score.travel_time - 18 < score.delay < score.travel_time
    assert score.approaches["SC"]["lost_hours"] == pytest.approx(score.delay / 36, rel=0.05)
    assert score.approaches["WC"]["lost_hours"] == score.teleports == 0
    # At 7.5 m a vehicle, detectors that reach 150 m see 20 of them.
    lane = seen["lanes"][0, seen["lanes"][0, :, Lane.STANDING].argmax()]
    assert lane[Lane.STANDING] == lane[:BANDS].sum() == 20
    assert lane[Lane.WAITED] == LONGEST_WAIT


def test_a_scenario_without_an_end_runs_until_its_traffic_has_left(sumocfg):
    assert 590 < float(load_scenario(sumocfg(end=None)).options["end"]) < 700


def test_a_configuration_saved_on_windows_reads_the_same_and_writes_nothing(sumocfg):
    clean = load_scenario(sumocfg()).options
    path = sumocfg(more='<output><summary value="mine.xml"/></output><log value="log.txt"/>')
    path.write_bytes(path.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert load_scenario(path.rename(path.with_suffix(".SUMOCFG"))).options == clean


def test_mistakes_in_a_scenario_are_named(sumocfg, cityflow, roadnet, flow, tmp_path):
    def run(path, **control):
        run_controllers(load_scenario(path), ["fixed"], [0], Control(**control))

    with pytest.raises(UsageError, match=r"route file 'gone\.xml' .* does not exist"):
        run(sumocfg(routes="gone.xml"))
    with pytest.raises(UsageError, match="no signal 'J11'"):
        run(sumocfg(), signals=("J11",))
    vehicle = '<vehicle id="v" depart="30"><route edges="Nowhere"/></vehicle>'
    (tmp_path / "bad.xml").write_text(f"<routes>{vehicle}</routes>")
    with pytest.raises(UsageError, match=r"'Nowhere'.* not known"):
        run(sumocfg(routes="bad.xml"))
    roadnet["intersections"][-1]["virtual"] = True
    with pytest.raises(UsageError, match="no traffic signals"):
        run(cityflow(roadnet, flow))


def test_vehicles_that_are_listed_out_of_order_still_count(sumocfg, tmp_path):
    trips = [f'<trip id="{t}" depart="{t}" from="J0-J0W" to="J0-J0W"/>' for t in (30, 900, 5)]
    (tmp_path / "unsorted.xml").write_text(f"<routes>{''.join(trips)}</routes>")
    scenario = load_scenario(sumocfg(routes="unsorted.xml"))
    assert run_controllers(scenario, ["fixed"], [0], Control()).scores["fixed"][0].vehicles == 2


def test_a_seed_gives_the_same_episode_whatever_its_server_ran_before(town):
    def delay(seed):
        with Remote(town, Control(), seed, scored=True) as simulation:
            simulation.call("run_max_pressure", 100)
            return simulation.call("finish").delay

    first, other = delay(0), delay(1)
    with pytest.raises(UsageError), Remote(town, Control(signals=("none",)), 0) as simulation:
        simulation.call("signals")
    assert delay(0) == delay(0) == first != other


def test_traffic_that_is_locked_in_is_left_waiting(cases):
    blocker = (
        '<trip id="b" depart="0" from="NC" to="CS"><stop lane="CS_0" endPos="20" until="999"/>'
    )
    routes = cases / "cars.rou.xml"
    routes.write_text(routes.read_text().replace("<routes>", f"<routes>{blocker}</trip>"))
    scenario = load_scenario(cases / "plain.sumocfg")
    comparison = run_controllers(scenario, ["max_pressure"], [0], Control())
    assert comparison.scores["max_pressure"][0].left_waiting > 5
    assert "left waiting" in comparison.verdict()


def test_the_weighted_pressure_alone_serves_vehicles_and_pedestrians():
    city = generate_city(seed=3, signals=12, seconds=240)
    names = ["fixed", "learned"]
    scores = run_controllers(city, names, [0], Control(margin=0), first_allowed).scores
    (fixed,), (learned,) = scores.values()
    assert learned.pedestrians_arrived > 5
    assert not learned.violations
    assert learned.road_user_delay < 0.75 * fixed.road_user_delay


def first_allowed(seen):
    return seen["action_mask"].argmax(1)


def test_a_wider_margin_opens_more_phases_and_no_forbidden_one(town):
    def masks(margin):
        with Remote(town, Control(margin=margin), 0) as simulation:
            simulation.call("observe")
            return np.array([simulation.call("step", [0] * 3)[0]["action_mask"] for _ in range(80)])

    narrow, wide, free = masks(0.1), masks(1), masks(None)
    assert narrow.any(2).all()
    assert (narrow <= wide).all()
    assert (wide <= free).all()
    assert narrow.sum() < wide.sum() < free.sum()

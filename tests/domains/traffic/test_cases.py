"""Small scenarios as engineers really write them, each with the result that SUMO alone gives."""

import gzip
import json
from itertools import groupby

import pytest

from relive.base.errors import UsageError
from relive.cli.main import main
from relive.domains.traffic.learned import compare
from relive.domains.traffic.loading import load_scenario
from relive.domains.traffic.plot import is_plot
from relive.domains.traffic.process import Remote
from relive.domains.traffic.signals import Control

STEERED = "webster", "actuated", "max_pressure", "learned"


def figures(path, **options):
    return compare(path, seeds=1, **options).summary()["controllers"]


def fixed(path, **options):
    return figures(path, controllers=["fixed"], **options)["fixed"]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("plain", None),
        ("own-outputs", None),
        ("tripinfo-probability", None),
        ("percent-path", None),
        ("variable-path", None),
        ("ignore-route-errors", None),
        ("two-days", 300),
    ],
)
def test_what_sumo_runs_gives_sumos_result_and_touches_no_file(name, end, cases, monkeypatch):
    monkeypatch.setenv("SCENARIO_DIR", ".")
    before = contents(cases)
    result = fixed(cases / f"{name}.sumocfg", end=end)
    assert result["vehicles"] == 155
    assert result["mean_delay"] == pytest.approx(16.94, abs=0.01)
    assert contents(cases) == before


def test_outputs_in_other_folders_and_of_devices_are_not_written_either(cases):
    (cases / "results").mkdir()
    edit(cases / "own-outputs.add.xml", "roads.xml", "results/roads.xml")
    edit(cases / "own-outputs.add.xml", "counts.xml", str(cases / "counts.xml"))
    devices = '<device.ssm.probability value="0.1"/><device.ssm.file value="ssm.xml"/>'
    edit(cases / "own-outputs.sumocfg", "<time>", f'{devices}<save-state.times value="9"/><time>')
    before = contents(cases)
    figures(cases / "own-outputs.sumocfg", end=60)
    assert main(["traffic", "train", str(cases / "own-outputs.sumocfg"), "--steps", "5", "--out",
                 str(cases.parent / "run")]) == 0  # fmt: skip
    assert contents(cases) == before


def test_a_network_runs_with_its_routes(cases):
    result = fixed(cases / "cross.net.xml", flow=cases / "cars.rou.xml")
    assert (result["vehicles"], result["unfinished"]) == (155, 0)
    assert result["mean_delay"] == pytest.approx(18.48, abs=0.01)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cross.net.xml", "--flow"),
        ("two-days.sumocfg", "--end"),
        ("variable-path.sumocfg", "SCENARIO_DIR, which is not set"),
    ],
)
def test_what_cannot_run_says_what_to_give(name, message, cases):
    with pytest.raises(UsageError, match=message):
        fixed(cases / name)


def test_whatever_is_left_out_is_named(cases):
    def notices(name):
        return " ".join(compare(cases / name, seeds=1, controllers=["fixed"]).notices())

    assert "1 ('no-way')" in notices("ignore-route-errors.sumocfg")
    assert notices("plain.sumocfg") == ""


def test_vehicles_without_a_tripinfo_device_count_all_the_same(cases):
    edit(cases / "cars.rou.xml", 'period="7"', 'period="1"')  # So that some never get in.
    recorded = fixed(cases / "plain.sumocfg")
    hidden = '<vType id="DEFAULT_VEHTYPE"><param key="has.tripinfo.device" value="false"/></vType>'
    edit(cases / "cars.rou.xml", "<routes>", f"<routes>{hidden}")
    result = fixed(cases / "plain.sumocfg")
    assert recorded["never_inserted"] > 0
    for name in "vehicles", "unfinished", "never_inserted", "removed":
        assert result[name] == recorded[name]
    for name in "mean_delay", "mean_travel_time":
        assert result[name] == pytest.approx(recorded[name], abs=0.2)


def test_vehicles_that_sumo_removes_have_not_arrived(cases):
    vaporizer = '<additional><vaporizer id="CS" begin="0" end="300"/></additional>'
    (cases / "gone.add.xml").write_text(vaporizer)
    before = fixed(cases / "plain.sumocfg")
    edit(cases / "plain.sumocfg", "</input>", '<additional-files value="gone.add.xml"/></input>')
    result = fixed(cases / "plain.sumocfg")
    assert (result["vehicles"], before["removed"]) == (155, 0)
    assert result["removed"] > 40
    assert result["unfinished"] >= 55  # All who are bound for that road.


def test_vehicles_that_sumo_removes_before_they_enter_count(cases):
    vaporizer = '<additional><vaporizer id="NC" begin="0" end="300"/></additional>'
    (cases / "gone.add.xml").write_text(vaporizer)
    edit(cases / "plain.sumocfg", "</input>", '<additional-files value="gone.add.xml"/></input>')
    result = fixed(cases / "plain.sumocfg")
    assert (result["vehicles"], result["removed"], result["never_inserted"]) == (155, 43, 43)


def test_a_planned_stop_is_no_queue(cases):
    parked = (
        '<trip id="parked" depart="0" from="WC" to="CE" departPos="stop">'
        '<stop lane="WC_0" endPos="50" duration="9999"/></trip>'
    )
    moving = '<flow id="north" from="NC" to="CS" begin="0" end="300" period="7"/>'
    (cases / "cars.rou.xml").write_text(f"<routes>{parked}{moving}</routes>")
    for result in figures(cases / "plain.sumocfg", controllers=["fixed", "learned"]).values():
        assert result["approaches"]["WC"]["lost_hours"] < 5 / 3600
        assert result["approaches"]["WC"]["mean_queue"] < 0.02


@pytest.mark.parametrize("flow", ["cars.rou.xml", "../peak, wet.rou.xml"])
def test_paths_may_hold_what_sumo_treats_specially(flow, cases, monkeypatch):
    city = cases.rename(cases.with_name("Cologne, RUNTIME"))
    (city / "cars.rou.xml").rename(city / flow)
    monkeypatch.setattr("tempfile.tempdir", str(city))
    assert fixed(city / "cross.net.xml", flow=city / flow, end=300)["vehicles"] == 155


@pytest.mark.parametrize("name", ["delay.png", "delay.svg", "delay.pdf"])
def test_a_plot_replaces_only_an_earlier_plot(name, cases):
    command = f"traffic compare {cases}/plain.sumocfg --end 9 --seeds 1 --plot {cases / name}"
    (cases / name).write_text("mine")
    assert main(command.split()) == 2
    assert (cases / name).read_text() == "mine"
    assert main([*command.split(), "--overwrite"]) == 0
    assert is_plot(cases / name)


@pytest.mark.parametrize(
    ("name", "seconds"),
    [("split", 7), ("red-amber", 6), ("slip-lane", 6), ("no-yellow", 6), ("long", 15)],
)
def test_every_controller_keeps_the_plans_clearance(name, seconds, cases):
    for result in figures(cases / f"all-red-{name}.sumocfg", end=150).values():
        assert (result["shortest_clearance"], result["violations"]) == (seconds, 0)


@pytest.mark.parametrize("step", ["0.5", "0.4"])
def test_steps_of_less_than_a_second_change_no_limit(step, cases):
    edit(cases / "all-red-split.sumocfg", "<time>", f'<time><step-length value="{step}"/>')
    for result in figures(cases / "all-red-split.sumocfg", end=100).values():
        assert result["shortest_clearance"] == pytest.approx(7, abs=0.3)
        assert result["violations"] == 0


def test_only_a_flag_goes_below_the_plan(cases):
    results = figures(cases / "all-red-split.sumocfg", all_red=1, end=150)
    assert [results[name]["shortest_clearance"] for name in ("fixed", *STEERED)] == [7, 4, 4, 4, 4]
    assert not any(result["violations"] for result in results.values())


def lights(path, phase_at):
    """Each state with its seconds, when the phase that `phase_at` gives is asked for."""
    with Remote(load_scenario(path), Control(interval=1), 0) as simulation:
        shown = []
        for second in range(250):
            simulation.send("step", [phase_at(second)])
            shown.append(simulation.call("lights")["C"])
    return [(state, len(list(run))) for state, run in groupby(shown)][:-1]


@pytest.mark.parametrize("phase_at", [lambda _: 0, lambda second: second % 2])
def test_a_green_of_fixed_length_keeps_it(phase_at, cases):
    shown = lights(cases / "fixed-length-green.sumocfg", phase_at)
    assert {seconds for state, seconds in shown if state == "GrGrr"} == {20}


def test_walkers_get_their_stage_from_a_controller_that_never_asks_for_it(cases):
    shown = lights(cases / "pedestrian-stage.sumocfg", lambda second: second // 7 % 2)
    walks = [place for place, (state, _) in enumerate(shown[:-1]) if state.endswith("GGGG")]
    assert walks
    assert {(shown[place][1], shown[place + 1]) for place in walks} == {(10, ("r" * 9, 8))}


@pytest.mark.parametrize("name", ["stage", "clearance"])
def test_pedestrians_arrive_and_count(name, cases):
    comparison = compare(cases / f"pedestrian-{name}.sumocfg", seeds=1)
    results = comparison.summary()["controllers"]
    for result in results.values():
        assert (result["pedestrians_arrived"], result["violations"]) == (24, 0)
        assert result["longest_red"] <= 120
    learned = results["learned"]
    both = (190 * learned["mean_delay"] + 24 * learned["pedestrian_delay"]) / 214
    assert f"{both:.1f} s of delay a vehicle or pedestrian" in comparison.verdict()


def test_pedestrians_who_never_get_across_count(cases):
    edit(cases / "pedestrian-stage.add.xml", 'duration="25" state="Gr', 'duration="999" state="Gr')
    result = fixed(cases / "pedestrian-stage.sumocfg", end=290)
    assert (result["pedestrians"], result["pedestrians_arrived"]) == (24, 0)
    assert 160 < result["pedestrian_delay"] < 180  # They set off at 110 s on average.


@pytest.mark.parametrize("saved", ["plain", "included", "zipped"])
def test_a_time_of_day_switch_leaves_each_controller_in_charge(saved, cases):
    plans, config = cases / "time-of-day.add.xml", cases / "time-of-day.sumocfg"
    if saved == "included":
        plans.rename(cases / "inner.xml")
        plans.write_text('<additional><include href="inner.xml"/></additional>')
    elif saved == "zipped":
        plans.with_suffix(".xml.gz").write_bytes(gzip.compress(plans.read_bytes()))
        edit(config, ".add.xml", ".add.xml.gz")
    results = figures(config, controllers=["fixed", "actuated", "learned"])
    assert results.pop("fixed")["mean_delay"] == pytest.approx(18.58, abs=0.01)
    for result in results.values():
        assert (result["shortest_clearance"], result["violations"]) == (8, 0)
        assert result["longest_red"] < 58  # That of the day's plan.


def test_a_plan_for_another_time_of_day_does_not_count(cases):
    result = figures(cases / "time-of-day.sumocfg", end=100, controllers=["learned"])["learned"]
    assert result["shortest_clearance"] == 4


def test_a_nema_controller_keeps_its_plan_with_a_notice(cases, capsys):
    nema = str(cases / "nema.sumocfg")
    assert main(["traffic", "compare", nema, "--seeds", "1", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert "NEMA" in result["notices"][0]
    assert "beats" not in result["verdict"]
    for each in result["controllers"].values():
        assert (round(each["mean_delay"], 2), each["shortest_clearance"]) == (23.49, 5)
    assert main(["traffic", "adapt", nema]) == 2
    assert "NEMA" in capsys.readouterr().err


def with_plan(cases, lines, kind="static"):
    phases = "".join(f'<phase state="{state}" duration="{s}" {more}/>' for state, s, more in lines)
    plan = f'<tlLogic id="C" type="{kind}" programID="own">{phases}</tlLogic>'
    (cases / "all-red-split.add.xml").write_text(f"<additional>{plan}</additional>")
    return cases / "all-red-split.sumocfg"


def test_a_plan_is_read_in_the_order_that_next_gives(cases):
    lines = [
        *[("GrGrr", 20, ""), ("yryrr", 3, 'next="4"'), ("rGrGG", 20, ""), ("ryryy", 3, 'next="5"')],
        *[("rrrrr", 4, 'next="2"'), ("rrrrr", 4, 'next="0"'), ("GGGGG", 50, "")],
    ]
    for result in figures(with_plan(cases, lines), end=120).values():
        assert (result["shortest_clearance"], result["violations"]) == (7, 0)
    lines[0] = "GrGrr", 20, 'minDur="5" maxDur="30" next="1 3"'
    branching = compare(with_plan(cases, lines, "actuated"), seeds=1, end=30, controllers=["fixed"])
    assert "branches" in branching.notices()[0]


def test_a_static_plan_keeps_a_length_that_it_fixes_and_fractions_round_up(cases):
    lines = [("GrGrr", 20, 'minDur="20" maxDur="20"'), ("yryrr", 3.5, ""), ("rrrrr", 1.5, "")]
    lines += [("rGrGG", 20, ""), ("ryryy", 3.5, ""), ("rrrrr", 1.5, "")]
    shown = set(lights(with_plan(cases, lines), lambda _: 0))
    assert shown == {("GrGrr", 20), ("rGrGG", 5), ("yryrr", 4), ("ryryy", 4), ("rrrrr", 2)}


def test_a_timetable_may_share_its_file_and_switch_off_at_night(cases):
    (cases / "out").mkdir()
    (cases / "speeds.xml").write_text('<vss><step time="0" speed="12"/></vss>')
    others = '<inductionLoop id="d" lane="NC_0" pos="9" file="out/counts.xml"/>'
    others += '<variableSpeedSign id="v" lanes="NC_0" file="speeds.xml"/>'
    plans, before = cases / "time-of-day.add.xml", contents(cases / "out")
    edit(plans, '<WAUT id="clock"', f'{others}<WAUT period="24:00:00" id="clock"')
    edit(plans, "</WAUT>", '<param key="a" value="b"/><wautSwitch time="82800" to="off"/></WAUT>')
    result = figures(cases / "time-of-day.sumocfg", controllers=["learned"])["learned"]
    assert (result["shortest_clearance"], result["violations"]) == (8, 0)
    assert contents(cases / "out") == before


def test_short_names_of_options_and_sumos_own_variables_are_taken(cases):
    more = '<srand value="9"/><H value="true"/><W value="false"/><X value="never"/>'
    edit(cases / "plain.sumocfg", "<time>", more + '<device.ssm.file value="${LOCALTIME}"/><time>')
    assert fixed(cases / "plain.sumocfg")["mean_delay"] == pytest.approx(16.94, abs=0.01)


def test_a_scenario_without_an_end_waits_for_its_last_pedestrian(cases):
    late = '<person id="late" depart="900"><walk from="NC" to="CS" arrivalPos="1"/></person>'
    edit(cases / "walk.rou.xml", "</routes>", f"{late}</routes>")
    edit(cases / "pedestrian-stage.sumocfg", '<end value="400"/>', "")
    assert fixed(cases / "pedestrian-stage.sumocfg")["pedestrians_arrived"] == 25

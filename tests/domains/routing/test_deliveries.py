"""Windows, shifts, fleets and depots: the solver, the checker and what the command writes."""

import csv
import errno
import functools
import io
import itertools
import json
import math
import sys

import numpy as np
import pytest

from relive.base.errors import UsageError
from relive.cli.main import main
from relive.domains.routing import (
    Problem,
    Solver,
    Vehicle,
    read_problem,
    read_routes,
    write_solution,
)
from relive.domains.routing.checker import fault, timetable

LINE = [(0, 0), (10, 0), (20, 0), (-10, 0)]
ALWAYS = (0, math.inf)
ORDERS = """name,lat,lon,weight,window,order,notes
Depot,50.1,8.1,,08:00-17:00,,
Łąkowiec,50.1,8.24,400,09:00-10:00,0042,=1+1
Quay,50.15,8.38,300,08:00-08:45,-7,"ring, twice"
"""


def solve(problem):
    """Small problems end by their count of steps, long before this limit."""
    return Solver(seconds=600).solve(problem)


def price(problem, route, vehicle):
    """What a route costs, or infinity: by trying every whole minute of departure."""
    stops = [vehicle.depot, *route, vehicle.depot]
    legs = [problem.matrix[a, b] for a, b in itertools.pairwise(stops)]
    loads = problem.demands[list(route)].sum(), problem.volumes[list(route)].sum()
    if loads[0] > vehicle.capacity or loads[1] > vehicle.volume_capacity:
        return math.inf
    now = leaving = np.arange(problem.windows[vehicle.depot, 0], 200)
    for before, stop, leg in zip(stops, stops[1:], legs, strict=False):
        now = np.maximum(now + problem.service[before] + leg, problem.windows[stop, 0])
        now = np.where(now > problem.windows[stop, 1], math.inf, now)
    fits = (now - leaving).min() <= vehicle.shift
    return vehicle.fixed_cost + vehicle.distance_cost * sum(legs) if fits else math.inf


def optimum(problem):
    @functools.cache
    def alone(stops, vehicle):
        return (
            min(price(problem, r, vehicle) for r in itertools.permutations(stops)) if stops else 0
        )

    stops = [stop for stop in range(len(problem)) if stop not in problem.depots]
    return min(
        sum(
            alone(tuple(stop for stop, own in zip(stops, owners, strict=True) if own is v), v)
            for v in problem.kinds
        )
        for owners in itertools.product(problem.kinds, repeat=len(stops))
        if len(set(map(id, owners))) <= (problem.vehicles or 3)
    )


def random_problem(seed):
    random, is_stop = np.random.default_rng(seed), np.arange(7) > 1
    opens = random.integers(80, size=7) * is_stop
    fleet = [
        Vehicle(
            depot=kind % 2,
            capacity=random.integers(6, 14),
            volume_capacity=random.integers(6, 14),
            shift=random.integers(60, 120),
            fixed_cost=random.integers(20),
            distance_cost=random.integers(1, 3),
        )
        for kind in range(3)
    ]
    return Problem(
        matrix=random.integers(5, 30, (7, 7)),
        demands=random.integers(6, size=7) * is_stop,
        volumes=random.integers(6, size=7) * is_stop,
        windows=np.column_stack([opens, np.where(is_stop, opens + 25, 160)]),
        service=random.integers(8, size=7),
        fleet=fleet,
        other_depots=[1],
        vehicles=2 if seed % 3 == 0 else None,
    )


@pytest.mark.parametrize("seed", range(12))
def test_small_problems_get_their_optimum_or_are_refused(seed):
    problem = random_problem(seed)
    if (best := optimum(problem)) == math.inf:
        with pytest.raises(UsageError, match="feasible"):
            solve(problem)
    else:
        assert solve(problem).cost == best


def test_the_checker_agrees_with_trying_every_departure():
    outcomes = set()
    for seed in range(8):
        problem = random_problem(seed)
        for route, kind in itertools.product(itertools.permutations(range(2, 7), 3), range(3)):
            is_feasible = price(problem, route, problem.kinds[kind]) < math.inf
            assert is_feasible == (fault(problem, route, kind) is None)
            outcomes.add(is_feasible)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("name", "best"),
    [
        ("R101.txt", 1637.7),
        ("RC208.txt", 776.1),
        ("X115-HVRP.vrp", 1941256),
        ("PR11A.vrp", 6655.548),
    ],
)
def test_published_solutions_pass_the_checker(data, name, best):
    path = data / "routing/windows" / name
    cost = read_problem(path).cost(read_routes(path.with_suffix(".sol")))
    assert cost == pytest.approx(best, rel=1e-7)


def test_limits_that_are_met_exactly_in_decimals():
    problem = Problem(
        [(0, 0), (0.1, 0), (0.3, 0)],
        demands=[0, 0.1, 0.2],
        capacity=0.3,
        windows=[ALWAYS, (0, 0.1), (0, 0.3)],
        shift=0.6,
    )
    assert solve(problem).routes == [[1, 2]]


def test_a_detour_may_be_the_only_way_to_be_in_time():
    matrix = [[0, 1, 50], [1, 0, 1], [1, 1, 0]]
    assert solve(Problem(matrix=matrix, windows=[ALWAYS, ALWAYS, (0, 5)])).routes == [[1, 2]]


def test_huge_numbers_stand_for_no_road():
    ring = np.where(np.roll(np.eye(12), 1, axis=1), 7, 1e12)
    sparse = np.where(np.random.default_rng(0).random((12, 12)) < 0.6, 50, ring)
    assert solve(Problem(matrix=np.minimum(ring, sparse), shift=90)).cost == 84


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"windows": [ALWAYS, ALWAYS, (0, 15), ALWAYS]}, "C: it closes at 15.*arrival is 20$"),
        ({"windows": [(0, 50), ALWAYS, (40, 45), ALWAYS]}, "C: the earliest return is 60.*at 50$"),
        ({"shift": 30}, "C: the trip takes 40 minutes, and the shift is 30$"),
        ({"fleet": [Vehicle(max_distance=39)]}, "C: the trip is 40 long"),
        ({"demands": [0, 1, 1, 2], "capacity": 2, "vehicles": 1}, "add up to 4.*\n  D: no route"),
        (
            {"windows": [ALWAYS, (10, 10), (20, 20), (10, 15)], "vehicles": 1},
            "1 stop.*\n  D: no route can fit in a visit between 10 and 15$",
        ),
    ],
)
def test_stops_that_cannot_be_served_are_named_with_the_reason(limits, message):
    with pytest.raises(UsageError, match=message):
        solve(Problem(LINE, names="ABCD", **limits))


@pytest.mark.parametrize("limits", [{}, {"shift": 1e7}, {"demands": [0, 1, 1, 1], "capacity": 9}])
def test_no_plan_goes_where_there_is_no_road(limits):
    matrix = np.full((4, 4), 7.0)
    matrix[:, 2] = 999_999
    with pytest.raises(UsageError, match=r"out of reach:\n  C: no road leads to it$"):
        solve(Problem(matrix=matrix, names="ABCD", **limits))


def test_a_dead_end_is_no_tour():
    matrix = [[0, 7, 7], [7, 0, 1e9], [7, 1e9, 0]]
    with pytest.raises(UsageError, match=r"where there is no road: (B to C|C to B)"):
        solve(Problem(matrix=matrix, names="ABC"))


@pytest.mark.parametrize("fixed_cost", [0, 50])
def test_distance_breaks_ties_in_price(fixed_cost):
    angles = np.random.default_rng(0).permutation(9) * 2 * np.pi / 9
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    problem = Problem(circle, fleet=[Vehicle(count=3, fixed_cost=fixed_cost, distance_cost=0)])
    solution = solve(problem)
    assert (solution.cost, len(solution.routes)) == (fixed_cost, 1)
    assert problem.legs(solution.routes[0]).sum() == pytest.approx(18 * np.sin(np.pi / 9))


def test_a_vehicle_leaves_when_the_depot_opens_unless_its_shift_is_short():
    fields = {"windows": [(5, 99), (40, 50)], "service": [0, 3], "speed": 30}
    assert timetable(Problem(LINE[:2], **fields), [1], 0) == [(5, 0, 5), (25, 15, 43), (63, 0, 63)]
    assert timetable(Problem(LINE[:2], **fields, shift=45), [1], 0)[0] == (20, 0, 20)


def test_a_mixed_fleets_solution_reads_back(tmp_path):
    fleet = [Vehicle(capacity=1, count=2), Vehicle(capacity=9, fixed_cost=5)]
    problem = Problem(LINE, demands=[0, 2, 2, 1], fleet=fleet)
    write_solution(tmp_path / "a.sol", problem, solution := solve(problem))
    assert problem.cost(read_routes(tmp_path / "a.sol")) == solution.cost == 65


def test_what_cannot_be_solved_here_says_so(monkeypatch):
    problem = Problem(LINE, shift=99)
    with pytest.raises(UsageError, match="The policy knows"):
        Solver(method="policy").solve(problem)
    with pytest.raises(UsageError, match="limit is 3,000 stops"):
        solve(Problem(np.zeros((3001, 2)), shift=99))
    monkeypatch.setitem(sys.modules, "pyvrp", None)
    with pytest.raises(UsageError, match=r"pip install 'relive\[routing\]'"):
        solve(problem)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "orders.csv").write_text(ORDERS, "utf-8")
    words = [
        "route",
        "solve",
        "orders.csv",
        "--capacity",
        "800",
        "--speed",
        "30",
        "--seconds",
        "600",
    ]
    return lambda *more: main([*words, *more])


def test_each_visit_keeps_the_users_columns(command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(screen := io.BytesIO(), "cp1252"))
    assert command("--out", "routes.csv", "routes.geojson") == 0
    assert b"??kowiec" in screen.getvalue()

    with (tmp_path / "routes.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    headings = "name", "vehicle", "arrival", "load", "order (input)", "notes"
    assert [[row[heading] for heading in headings] for row in rows[:3]] == [
        ["Depot", "1", "08:00", "700", "", ""],
        ["Quay", "1", "08:41", "400", "-7", "ring, twice"],
        ["Łąkowiec", "1", "09:04", "0", "0042", "'=1+1"],
    ]
    line, _, _, stop, _ = json.loads((tmp_path / "routes.geojson").read_bytes())["features"]
    assert line["geometry"]["coordinates"][:2] == [[8.1, 50.1], [8.38, 50.15]]
    assert (stop["properties"]["notes"], stop["properties"]["arrival"]) == ("=1+1", "09:04")


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.geojson", "a.png"])
def test_only_earlier_routes_are_replaced_unasked(command, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert (command("--out", name), (tmp_path / name).read_text()) == (2, "mine")
    assert command("--out", name, "--overwrite") == command("--out", name) == 0


@pytest.mark.parametrize(
    ("name", "text"), [("best.sol", "Route #1: 2 1\nCost 7\n"), ("a.json", '{"routes": [[1]]}')]
)
def test_routes_from_elsewhere_are_not_replaced(command, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert (command("--out", name), (tmp_path / name).read_text()) == (2, text)


def test_a_plan_that_cannot_be_written_is_still_printed(command, monkeypatch, capsys):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert command("--out", "routes.csv", "--json") == 1
    shown = capsys.readouterr()
    assert json.loads(shown.out)["routes"] == [[2, 1]]
    assert "No space left on device: 'routes.csv'" in shown.err


def test_no_plan_means_no_output(command, tmp_path, capsys):
    assert command("--shift", "0:30", "--out", "routes.csv") == 2
    shown = capsys.readouterr()
    assert (shown.out, (tmp_path / "routes.csv").exists()) == ("", False)
    assert "Quay: the trip takes 82.8" in shown.err

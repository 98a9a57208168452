import itertools
import json
import math
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.base.errors import UsageError
from relive.cli.main import main
from relive.domains.routing import Problem, Solver, read_problem
from relive.domains.routing.distances import full_matrix
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.search.edges import alpha_nearness, edges_to
from relive.domains.routing.search.improve import search_routes
from relive.domains.routing.search.neighbors import nearby
from relive.domains.routing.search.split import split

SEEDS = st.integers(0, 10**6)


def searched(problem, steps, seed=0):
    """The cost of the search's routes, which `cost` also checks for being feasible."""
    return problem.cost(search_routes(problem, Budget(steps=steps), seed))


def shortest_paths(matrix, start):
    """Held and Karp: the length from `start` through each set of other stops to each of them."""
    others = [stop for stop in range(len(matrix)) if stop != start]
    best = {(frozenset([stop]), stop): matrix[start, stop] for stop in others}
    for size in range(2, len(others) + 1):
        for stops in map(frozenset, itertools.combinations(others, size)):
            for last in stops:
                rest = stops - {last}
                best[stops, last] = min(best[rest, stop] + matrix[stop, last] for stop in rest)
    return best


def optimum(problem):
    matrix, everyone = full_matrix(problem.metric), frozenset(range(len(problem)))
    if problem.start is not None:
        return shortest_paths(matrix, problem.start)[everyone - {problem.start}, problem.depot]
    tours = {}
    for (stops, last), length in shortest_paths(matrix, problem.depot).items():
        tours[stops] = min(tours.get(stops, math.inf), length + matrix[last, problem.depot])
    if problem.capacity is None:
        return tours[everyone - {problem.depot}]
    fitting = [stops for stops in tours if problem.demands[list(stops)].sum() <= problem.capacity]
    plans = {frozenset(): 0}
    for stops in tours:  # from small sets to large ones
        plans[stops] = min(tours[part] + plans[stops - part] for part in fitting if part <= stops)
    return plans[everyone - {problem.depot}]


@settings(max_examples=80)
@given(
    SEEDS,
    st.integers(2, 9),
    st.sampled_from(["plane", "grid", "globe", "symmetric", "asymmetric"]),
    st.sampled_from(["tour", "path", "fleet"]),
)
def test_small_problems_are_solved_to_the_optimum(seed, size, geometry, kind):
    random = np.random.default_rng(seed)
    matrix = random.uniform(10, 20, (size, size))
    fields = {
        "plane": {"points": random.random((size, 2)) * 10.0 ** random.integers(-6, 9)},
        "grid": {"points": random.integers(3, size=(size, 2))},  # with ties and coincident stops
        "globe": {"points": random.uniform(-90, 90, (size, 2)) * [1, 2], "rule": "great_circle"},
        "symmetric": {"matrix": matrix + matrix.T},
        "asymmetric": {"matrix": matrix},
    }[geometry]
    depot, start = random.choice(size, 2, replace=False).tolist()
    if kind == "path":
        fields["start"] = start
    if kind == "fleet":
        fields |= {"demands": random.integers(6, size=size) * (np.arange(size) != depot)}
        fields["capacity"] = 10
    problem = Problem(depot=depot, **fields)
    assert searched(problem, 10_000, seed) == pytest.approx(optimum(problem), rel=1e-9)


@pytest.mark.parametrize(
    ("name", "best", "steps", "gap"),
    [
        ("tsplib/gr96.tsp", 55209, 50_000, 0.002),
        ("tsplib/gr120.tsp", 6942, 50_000, 0.002),
        ("tsplib/ftv33.atsp", 1286, 100_000, 0),
        ("tsplib/dsj1000.tsp", 18660188, 300_000, 0.005),
        ("cvrplib/X-n157-k13.vrp", 16876, 100_000, 0.01),
    ],
)
def test_public_instances(data, name, best, steps, gap):
    assert best <= searched(read_problem(data / "routing" / name), steps) <= best * (1 + gap)


def circle(size):
    angles = np.random.default_rng(0).permutation(size) * 2 * np.pi / size
    return np.column_stack([np.cos(angles), np.sin(angles)])


def test_crowds_at_one_address_and_a_start_at_the_depots():
    problem = Problem(np.tile(circle(40), (30, 1)), depot=3, start=43)
    assert searched(problem, 5_000) == pytest.approx(80 * math.sin(math.pi / 40))


def test_one_vehicle_with_room_for_all_drives_the_tour():
    problem = Problem(circle(200), demands=np.arange(200) > 0, capacity=500)
    assert searched(problem, 3_000) == pytest.approx(400 * math.sin(math.pi / 200))


def test_a_limit_on_vehicles_that_binds(monkeypatch):
    solve = Solver(seconds=600).solve  # Small problems end by their count of steps.
    stops = {"points": [(0, 0), (30, 0), (0, 30), (-40, 2), (-40, -2)], "rule": "EUC_2D"}
    loads = {"demands": [0, 6, 6, 4, 4], "capacity": 10}
    costs = [solve(Problem(**stops, **loads, vehicles=most)).cost for most in (2, 3)]
    assert costs == [259, 204]
    with pytest.raises(UsageError, match="3 routes for 2 vehicles"):
        Problem(**stops, **loads, vehicles=2).cost([[1], [2], [3, 4]])
    monkeypatch.setitem(sys.modules, "pyvrp", None)  # The rest needs no extra.
    assert solve(Problem(**stops, **loads, vehicles=3)).cost == 204
    assert sorted(*solve(Problem(**stops, vehicles=2)).routes) == [1, 2, 3, 4]


def test_decimal_demands_add_up_as_on_paper():
    problem = Problem([(0, 0), (9, 0), (9, 0)], demands=[0, 0.1, 0.2], capacity=0.3)
    assert searched(problem, 100) == 18


@pytest.mark.parametrize("method", ["search", "policy"])
@pytest.mark.parametrize("size", [1, 2, 3, 30])
def test_stops_that_are_all_in_one_place(method, size):
    solver, points = Solver(seconds=0.02, method=method), np.ones((size, 2))
    assert solver.solve(Problem(points, depot=size - 1)).routes[0][0] == size - 1
    fleet = solver.solve(Problem(points, demands=np.arange(size) > 0, capacity=4))
    assert (fleet.cost, sorted(itertools.chain(*fleet.routes))) == (0, list(range(1, size)))


def test_twenty_thousand_stops():
    points = np.random.default_rng(0).random((20_000, 2))
    # The optimum is near 0.714 sqrt(stops).
    assert searched(Problem(points), 100_000) < 1.05 * 0.714 * math.sqrt(20_000)


def test_the_seed_decides_the_routes():
    problem = Problem(np.random.default_rng(0).random((300, 2)))
    first, again, other = (search_routes(problem, Budget(steps=3_000), seed) for seed in (1, 1, 2))
    assert first == again != other


class Simulated:
    """A search whose steps take simulated time."""

    def __init__(self, seconds_per_step, interrupt_at=math.inf):
        self.now, self.seconds_per_step, self.interrupt_at = 0.0, seconds_per_step, interrupt_at

    def advance(self, steps, progress):
        self.now += steps * self.seconds_per_step
        if self.now >= self.interrupt_at:
            raise KeyboardInterrupt


@pytest.mark.parametrize("seconds_per_step", [1e-7, 1e-5, 1e-3])
def test_the_budget_ends_on_time_or_on_an_interrupt(seconds_per_step):
    search = Simulated(seconds_per_step)
    Budget(1.0, clock=lambda: search.now).spend_on(search)
    assert 1 <= search.now < 1.01
    search = Simulated(seconds_per_step, interrupt_at=2)
    Budget(3600, clock=lambda: search.now).spend_on(search)
    assert 2 <= search.now < 2.1


@settings(max_examples=20)
@given(SEEDS, st.integers(2, 150))
def test_neighbours_are_the_nearest_overall_and_in_each_quadrant(seed, size):
    points = np.random.default_rng(seed).integers(12, size=(size, 2))
    found, count = nearby(Problem(points), 5, 1), min(5, size - 1)
    for stop, row in enumerate(found):
        x, y = (points - points[stop]).T
        squares = x * x + y * y
        assert stop not in row
        assert squares[row[:count]].tolist() == sorted(np.delete(squares, stop))[:count]
        quadrants = (x > 0) & (y >= 0), (x <= 0) & (y > 0), (x < 0) & (y <= 0), (x >= 0) & (y < 0)
        for other, inside in zip(row[count:], quadrants, strict=True):
            assert (inside[other] and squares[other] == squares[inside].min()) or not inside.any()


def test_alpha_is_an_edges_excess_over_the_longest_on_the_best_way_round():
    problem = Problem(np.random.default_rng(0).random((30, 2)))
    longest = full_matrix(problem.metric)
    for via in range(30):
        longest = np.minimum(longest, np.maximum(longest[:, via, None], longest[via]))
    edges = edges_to(problem, nearby(problem, 29))
    expected = edges.lengths - longest[edges.origins, edges.targets]
    assert alpha_nearness(edges, 30) == pytest.approx(expected)


@settings(max_examples=20)
@given(SEEDS)
def test_a_tour_is_split_in_the_best_places(seed):
    random, stops = np.random.default_rng(seed), np.arange(1, 8)
    demands = np.append(0, random.integers(6, size=7))
    problem = Problem(matrix=random.random((8, 8)), demands=demands, capacity=9)
    cuts = (np.flatnonzero(flags) + 1 for flags in itertools.product([0, 1], repeat=6))
    plans = [np.split(stops, places) for places in cuts]
    best = min(problem.cost(p) for p in plans if all(demands[route].sum() <= 9 for route in p))
    assert problem.cost(split(problem, stops)) == pytest.approx(best)


def test_the_command(tmp_path, capsys):
    file = tmp_path / "stops.csv"
    file.write_text("name,x,y\n[b]Shop,1,0\nHome,0,0\nFar,5,0\nVan,3,0\n")
    command = ["route", "solve", str(file), "--depot", "home", "--start", "Van"]
    assert main([*command, "--json", "--out", str(tmp_path / "map.png")]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["routes"], result["cost"]) == ([[3, 2, 0, 1]], 7)
    assert result.keys() == {"routes", "cost", "seconds"}
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")

    assert main(command) == 0
    assert "[b]Shop" in capsys.readouterr().out
    for mistake, message in [(["--out", str(file)], "replace"), (["--capacity", "9"], "demand")]:
        assert main([*command, *mistake]) == 2
        assert message in capsys.readouterr().err

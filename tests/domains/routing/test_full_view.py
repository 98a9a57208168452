import numpy as np
import pytest
from release.cases import FIXTURES

from relive.base import state
from relive.base.errors import UsageError
from relive.domains.routing import Problem, Solver, fleet_view, training, view
from relive.domains.routing.building import PartialFleet, PartialTour
from relive.domains.routing.decode import SHIPPED
from relive.domains.routing.env import Maps, RouteEnv
from relive.domains.routing.instances import add_loads, generate
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.search.improve import search_routes
from relive.runs.config import Config
from relive.runs.layers import Layer, Rank, preset_layers

RELEASED = FIXTURES / "pointer.safetensors"


def generated(seed, stops):
    random = np.random.default_rng(seed)
    points = generate(random, stops, "mixed").astype(np.float64)
    demands, capacity = add_loads(random, points)
    return Problem(points, demands=demands, capacity=capacity)


def any_allowed(obs, random):
    return int(random.choice(np.flatnonzero(obs["action_mask"])))


@pytest.mark.parametrize("seed", range(4))
def test_any_allowed_choices_make_feasible_routes_of_the_length_that_was_paid(seed):
    problem, random = generated(seed, 50), np.random.default_rng(seed)
    fleet, paid = PartialFleet(problem.points, *problem.loads, depot=0), 0
    while not fleet.finished:
        paid += fleet.visit(any_allowed(fleet.observe(), random))
    assert paid == pytest.approx(problem.cost(fleet.routes))
    assert np.linalg.norm(problem.points - problem.points[0], axis=1).argmax() in fleet.routes[0]


def test_the_view_of_loads_does_not_depend_on_place_angle_mirroring_or_units():
    problem = generated(0, 60)
    demands, capacity = problem.demands.astype(np.int64), int(problem.capacity)
    moved = 1e4 * problem.points @ np.array([[0.6, 0.8], [0.8, -0.6]]) - 7e5
    fleets = [
        PartialFleet(problem.points, demands, capacity, 0),
        PartialFleet(moved, 1000 * demands, 1000 * capacity, 0),
    ]
    for _ in range(30):
        first, second = (fleet.observe() for fleet in fleets)
        for key in ("view", "facts", "action_mask"):
            assert first[key] == pytest.approx(second[key], abs=1e-3)
        for fleet in fleets:
            fleet.visit(np.flatnonzero(first["action_mask"])[1])


def test_the_trees_of_a_ring_link_each_stop_to_its_two_neighbours():
    angles = np.random.default_rng(0).uniform(-0.03, 0.03, 40) + np.arange(40) * np.pi / 20
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    tour = PartialTour(points, np.arange(40), Budget(), full_view=True)
    links = tour.observe()["links"]
    stops = np.append([0, 39], np.where(tour.slots >= 0, tour.slots, -9))
    assert np.array_equal(links, view.ALWAYS * (abs(stops[:, None] - stops) == 1))


def test_the_teacher_of_loads_has_no_gap_and_its_labels_agree():
    maps = Maps(stops=16, layout="mixed", labelled=True, view="full", capacitated=1)
    for seed in range(6):
        taught, scored = RouteEnv(maps), RouteEnv(maps, scored=True)
        obs, over, total = taught.reset(seed=seed)[0], False, 0
        scored.reset(seed=seed)
        while not over:
            assert taught.observation_space.contains(obs)
            row = view.FIRST_SLOT + obs["teacher"]
            assert obs["successors"][view.VEHICLE] == row
            assert row == fleet_view.DEPOT or obs["members"][row] == 1
            total += scored.step(int(obs["teacher"]))[1]
            obs, _, over, *_ = taught.step(int(obs["teacher"]))
        assert total == pytest.approx(0, abs=1e-9)


def test_the_teacher_of_loads_recovers_from_the_policys_own_steps():
    env = RouteEnv(Maps(stops=40, labelled=True, view="full", capacitated=1))
    random, gaps = np.random.default_rng(0), []
    for seed in range(6):
        obs, over, length, steps = env.reset(seed=seed)[0], False, 0, 0
        drawn = env.state_dict()
        while not over:
            steps += 1
            nearby = {"action_mask": obs["action_mask"][:3]}
            action = any_allowed(nearby, random) if steps % 15 == 1 else int(obs["teacher"])
            obs, reward, over, *_ = env.step(action)
            length -= reward
        problem = Problem(drawn["points"], demands=drawn["demands"], capacity=drawn["capacity"])
        gaps.append(length / problem.cost(search_routes(problem, Budget(steps=4000), 0)) - 1)
    assert 0.005 < np.mean(gaps) < 0.15


@pytest.mark.parametrize("capacitated", [0, 1])
def test_a_restored_environment_goes_on_alike(capacitated):
    maps = Maps(stops=45, labelled=True, view="full", capacitated=capacitated)
    env, copy, random = RouteEnv(maps), RouteEnv(maps), np.random.default_rng(0)
    obs = env.reset(seed=0)[0]
    for _ in range(8):
        obs = env.step(any_allowed(obs, random))[0]
    copy.load_state_dict(state.decode(state.encode(env.state_dict(), np.copy), np.copy))
    for _ in range(20):
        action = int(obs["teacher"])
        (obs, reward, *_), (again, same, *_) = env.step(action), copy.step(action)
        assert reward == same
        assert all(np.array_equal(obs[key], again[key]) for key in obs)


def test_the_shipped_policy_makes_good_use_of_loads():
    gaps = []
    for problem in (generated(seed, 100) for seed in range(4)):
        best = problem.cost(search_routes(problem, Budget(steps=10_000), 0))
        gaps.append(Solver(method="policy", seconds=60).solve(problem).cost / best - 1)
    assert np.mean(gaps) < 0.05


def test_a_load_that_fits_one_vehicle_costs_no_more_than_the_tour():
    points, solver = generated(1, 100).points, Solver(method="policy", seconds=60)
    loaded = Problem(points, demands=np.arange(100), capacity=5_000)
    assert solver.solve(loaded).cost == pytest.approx(solver.solve(Problem(points)).cost)


@pytest.mark.parametrize(
    "kind",
    [
        {"points": [(1, 1)], "demands": [0], "capacity": 1},
        {"points": [(0, 0), (1, 0), (0, 1)], "demands": [0, 5, 5], "capacity": 5},
        {"points": np.ones((30, 2)), "demands": np.arange(30) % 2, "capacity": 3},
        {"points": np.arange(60).reshape(30, 2), "demands": np.zeros(30), "capacity": 1},
        {"points": np.ones((30, 2))},
        {"points": np.arange(120).reshape(60, 2) % 6, "start": 4},
    ],
    ids=["depot alone", "full loads", "one place", "no loads", "tour in one place", "crowds"],
)
def test_the_policy_visits_every_stop_of_odd_maps(kind):
    problem = Problem(**kind)
    found = Solver(method="policy", seconds=60).solve(problem)
    assert found.cost <= 1.5 * problem.cost(search_routes(problem, Budget(steps=500), 0))


def test_routes_with_loads_are_finished_without_the_policy_when_time_runs_out(caplog):
    problem = generated(0, 3_000)
    routes = Solver(method="policy", seconds=1e-3).solve(problem).routes
    assert sorted(stop for route in routes for stop in route) == list(range(1, 3_000))
    assert "of 3,000 stops" in caplog.text


@pytest.mark.parametrize(
    ("learner", "chosen", "source", "expected"),
    [
        ("imitation", {}, None, ("full", 0.25)),
        ("imitation", {"capacitated": 0}, None, ("plain", 0)),
        ("imitation", {"stops": 20}, None, ("plain", 0)),
        ("imitation", {"teacher": "ortools"}, None, ("plain", 0)),
        ("imitation", {}, RELEASED, ("plain", 0)),
        ("imitation", {"labels": "folder"}, SHIPPED, ("full", 0)),
        ("reinforce", {}, SHIPPED, ("full", 0)),
        ("reinforce", {"capacitated": 1}, None, ("full", 1)),
        ("imitation", {"capacitated": 0.5}, RELEASED, "see no loads"),
        ("imitation", {"capacitated": 0.5, "teacher": "ortools"}, None, "Only the search"),
    ],
)
def test_training_takes_the_view_that_its_maps_and_first_weights_need(
    learner, chosen, source, expected, monkeypatch
):
    def maps_of(env, algorithm, env_args, preset, init_from):
        config = Config.resolve(
            type(algorithm),
            [
                *preset_layers(env, algorithm.name, preset),
                Layer(Rank.CALLER, "", env_args=env_args),
            ],
        )
        return Maps(**config.env_args)

    monkeypatch.setattr(training, "train", maps_of)
    if isinstance(expected, str):
        with pytest.raises(UsageError, match=expected):
            training.train_policy(learner, chosen, init_from=source)
    else:
        maps = training.train_policy(learner, chosen, init_from=source)
        assert (maps.view, maps.capacitated) == expected

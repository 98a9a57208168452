import json

import numpy as np
import pytest

import relive
from relive.base.errors import UsageError
from relive.cli.main import main
from relive.domains.routing import Problem, Solver, labels, view
from relive.domains.routing.application import ENV_ID
from relive.domains.routing.decode import SHIPPED, complete, decode_routes, load_network
from relive.domains.routing.env import Maps, RouteEnv
from relive.domains.routing.instances import length_of
from relive.domains.routing.labels import Labelling, Labels
from relive.domains.routing.network import Pointer
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.teachers import teach
from relive.learners.imitation import Imitation
from relive.learners.reinforce import Reinforce


def looked(points, route):
    rows, slots = np.empty((view.ROWS, view.FEATURES), np.float32), np.empty(view.SLOTS, np.int64)
    return view.look(points, route, rows, slots), rows, slots


@pytest.mark.parametrize("destination", [0, 60])
def test_a_view_does_not_depend_on_place_angle_mirroring_or_scale(destination):
    points, route = np.random.default_rng(0).random((61, 2)), np.append(np.arange(60), destination)
    unit, rows, slots = looked(points, route)
    moved = looked(1e4 * points @ np.array([[0.6, 0.8], [0.8, -0.6]]) - 7e5, route)
    assert moved[0] == pytest.approx(1e4 * unit)
    assert moved[1] == pytest.approx(rows, abs=1e-5)
    assert moved[2].tolist() == slots.tolist()
    by_distance = 1 + np.linalg.norm(points[1:60] - points[0], axis=1).argsort()
    assert slots[: view.NEAREST].tolist() == by_distance[: view.NEAREST].tolist()
    assert np.expm1(rows[view.FIRST_SLOT :, view.CROWD]).sum() == pytest.approx(59)


def play(env, seed, choose):
    (obs, _), total, over = env.reset(seed=seed), 0, False
    while not over:
        assert env.observation_space.contains(obs)
        obs, reward, over, *_ = env.step(choose(obs))
        total += reward
    return total


@pytest.mark.parametrize("paths", [0, 1])
def test_the_teachers_actions_have_no_gap_from_any_start(paths):
    maps = Maps(stops=15, layout="mixed", paths=paths, labelled=True, starts=3)
    env, actions, tasks = RouteEnv(maps), [], []

    def follow(obs):
        assert obs["successors"][view.VEHICLE] == view.FIRST_SLOT + obs["teacher"]
        actions.append(int(obs["teacher"]))
        tasks.append(int(obs["task"]))
        return actions[-1]

    returns = [play(env, seed, follow) for seed in range(4)]
    assert returns[0] == pytest.approx(returns[1]) == returns[2] != returns[3]
    assert len(set(tasks)) == 2
    recorded = iter(actions)
    assert play(RouteEnv(maps, scored=True), 0, lambda _: next(recorded)) == pytest.approx(0)

    worse = play(RouteEnv(maps), 0, lambda obs: obs["action_mask"].sum() - 1)
    gap = -play(RouteEnv(maps, scored=True), 0, lambda obs: obs["action_mask"].sum() - 1)
    assert gap == pytest.approx(worse / returns[0] - 1)
    assert gap > 0.5


@pytest.mark.parametrize("route", [np.arange(12), np.arange(13) % 12, np.arange(5) % 4])
def test_or_tools_teaches_as_well_as_the_search_on_distances_below_one(route):
    pytest.importorskip("ortools")
    points = np.random.default_rng(0).random((12, 2)) / 2
    taught = teach("ortools", points, route)
    assert (taught[0], taught[-1], sorted(taught)) == (route[0], route[-1], sorted(route))
    assert length_of(points, taught) < 1.02 * length_of(points, teach("search", points, route))


def arrays_in(folder):
    return [np.load(folder / f"data_{name}_00.npy") for name in ("state", "or_route", "or_cost")]


def test_labelling_goes_on_after_an_interruption(tmp_path, monkeypatch):
    labelling = Labelling(count=30, stops=9)
    labelling.write(tmp_path / "whole")
    points, routes, costs = whole = arrays_in(tmp_path / "whole")
    assert [array.dtype for array in whole] == [np.float32, np.int32, np.float32]
    assert (routes[:, -1] == 8).all()
    assert costs == pytest.approx(
        [Problem(p).cost([r]) for p, r in zip(points, routes, strict=True)]
    )

    def interrupt(done):
        if done == 7:
            raise KeyboardInterrupt

    monkeypatch.setattr(labels, "SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        labelling.write(tmp_path / "cut", interrupt)
    with pytest.raises(UsageError, match="to finish it"):
        Labels(tmp_path / "cut")
    with pytest.raises(UsageError, match="other settings"):
        Labelling(count=30, stops=9, seed=1).write(tmp_path / "cut")
    reported = []
    labelling.write(tmp_path / "cut", reported.append)
    assert reported[0] == 8
    assert all(map(np.array_equal, arrays_in(tmp_path / "cut"), whole))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("or_route", lambda routes: routes + 1, "each of 0 to 19 once"),
        ("or_route", np.sort, "longer than need be"),
        ("or_cost", lambda costs: costs[1:], "shapes"),
        ("state", lambda points: points.astype(object), "cannot be read"),
    ],
)
def test_bad_labels_are_refused(tmp_path, name, change, message):
    Labelling(count=4).write(tmp_path)
    path = tmp_path / f"data_{name}_00.npy"
    np.save(path, change(np.load(path)))
    with pytest.raises(UsageError, match=message):
        Labels(tmp_path)


def test_imitation_of_files_learns_and_reinforce_goes_on_from_it(tmp_path, capsys):
    def run(*words):
        assert main(["route", *map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    run("label", "--count", 300, "--stops", 8, "--out", tmp_path / "labels")
    train = "train", "--labels", tmp_path / "labels", "--steps"
    untrained = run(*train, 128, "--out", tmp_path / "none")["gap"]
    imitated = run(*train, 4_000, "--out", tmp_path / "first")["gap"]
    assert 0 <= imitated < untrained / 3
    chain = "--learner", "reinforce", "--init-from", tmp_path / "first"
    assert run(*train, 1_500, *chain, "--out", tmp_path / "second")["gap"] < untrained / 2


@pytest.mark.parametrize(
    ("algorithm", "maps"),
    [
        (Imitation(batch_size=16, own_actions=0.3), {"view": "full", "capacitated": 0.5}),
        (Reinforce(rollout_size=40), {}),
        (relive.PPO(rollout_steps=16), {}),
    ],
)
def test_a_resumed_run_ends_with_the_same_weights(tmp_path, algorithm, maps):
    options = {"steps": 240, "num_envs": 4, "eval_episodes": 0, "log_every": 100}
    options["env_args"] = {"stops": 6, "max_stops": 9, "starts": 2, **maps}
    relive.train(ENV_ID, algorithm, out=tmp_path / "whole", **options)
    relive.train(ENV_ID, algorithm, out=tmp_path / "cut", callback=lambda _: False, **options)
    relive.resume(tmp_path / "cut")
    whole, cut = (
        (tmp_path / name / "weights.safetensors").read_bytes() for name in ("whole", "cut")
    )
    assert whole == cut


def test_the_shipped_policy_is_small_and_good():
    assert SHIPPED.stat().st_size < 2e6
    points = np.random.default_rng(1).random((50 * 20, 2))
    routes = 20 * np.arange(50)[:, None] + np.arange(21) % 20
    best = sum(length_of(points, teach("search", points, route)) for route in routes)
    complete(load_network(None), points, routes, Budget())
    assert sum(length_of(points, route) for route in routes) < 1.01 * best


LOADS = {"demands": np.arange(12) % 3, "capacity": 4}


@pytest.mark.parametrize(
    ("seen", "kind"), [("plain", {}), ("plain", {"start": 7}), ("plain", LOADS), ("full", LOADS)]
)
def test_further_passes_improve_on_a_weak_greedy_one(seen, kind, monkeypatch):
    monkeypatch.setattr("relive.domains.routing.decode.MAX_ROUNDS", 1)
    env = RouteEnv(Maps(view=seen))
    network = Pointer(env.observation_space, env.action_space)
    for weights in network.point.parameters():
        weights.data.zero_()  # It now goes by distance alone.
    maps = np.random.default_rng(0).random((4, 12, 2))
    problems = [Problem(points, depot=3, **kind) for points in maps]
    greedy, *others = (
        sum(p.cost(decode_routes(network, p, decoding, Budget(), 0)) for p in problems)
        for decoding in ("greedy", "sample", "multistart")
    )
    assert max(others) < greedy


def test_the_policy_keeps_to_a_time_limit_and_says_so(caplog):
    problem = Problem(np.random.default_rng(0).random((5_000, 2)))
    assert Solver(method="policy", seconds=1e-3).solve(problem).cost < 150  # Unordered is 2,600.
    assert "of 5,000 stops" in caplog.text
    with pytest.raises(UsageError, match="needs coordinates"):
        Solver(method="policy").solve(Problem(matrix=np.ones((9, 9))))

"""Learning from a log, estimating the result from it, and going on online."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from exact_problems import AsEnv, Problem, corridor, inventory, write_rows

import relive
from relive import offline
from relive.api.training import choose
from relive.base.errors import UsageError
from relive.cli.main import main
from relive.offline.logs.dataset import Dataset
from relive.offline.logs.settings import Data
from relive.policies.policy import Spaces
from relive.runs.folder import RunFolder
from relive.runs.layers import merged

SMALL = {"hidden": (32, 32), "batch_size": 64}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return inventory().write(tmp_path_factory.mktemp("log") / "shop.csv", episodes=600)


@pytest.fixture(scope="module")
def shop(log):
    return offline.train(log, steps=6_000, out=log.parent / "run")


def test_the_default_beats_the_log_and_cloning_does_not(log, shop, tmp_path):
    assert inventory().gap_closed(shop.agent) > 0.8
    clone = offline.train(log, offline.Cloning(**SMALL), steps=1_500, out=tmp_path)
    assert inventory().policy_of(clone.agent)[:8].argmax(1).tolist() == [3, 3, 3, 0, 0, 0, 0, 0]


def test_the_interval_holds_the_exact_return(log, shop):
    problem, found = inventory(), offline.estimate(shop.folder, log)
    assert found.episodes == pytest.approx(120, abs=25)
    assert found.logged == pytest.approx(problem.value(problem.usual), rel=0.05)
    assert found.low < problem.value(problem.policy_of(shop.agent)) < found.high


def test_there_is_no_estimate_where_the_log_lacks_the_agents_actions(shop, tmp_path):
    narrow = inventory(epsilon=0.002).write(tmp_path / "narrow.csv", episodes=40, seed=5)
    with pytest.raises(UsageError, match="too little to tell"):
        offline.estimate(shop.folder, narrow)


def test_an_estimate_never_uses_episodes_that_were_learned_from(tmp_path):
    path = corridor().write(tmp_path / "walks.csv", episodes=30)
    run = offline.train(path, offline.BCQ(**SMALL), holdout=0, steps=10, out=tmp_path / "run")
    with pytest.raises(UsageError, match="training left out"):
        offline.estimate(run.folder, shutil.copy(path, tmp_path / "copy.csv"))


def test_iql_finds_the_best_quantity_where_cloning_takes_the_mean(tmp_path):
    seen, done = np.random.default_rng(0).uniform(-1, 1, (2, 3_000))
    rows = zip(range(3_000), seen, done, -10 * (done - seen / 2) ** 2, [1] * 3_000, strict=True)
    header = ["episode", "obs", "action_0", "reward", "terminated"]
    path, tried = write_rows(tmp_path / "aim.csv", [header, *rows]), np.float32([[-0.8], [0.8]])
    for kind, expected in ((offline.IQL, tried / 2), (offline.Cloning, 0 * tried)):
        run = offline.train(path, kind(**SMALL), steps=1_500, out=tmp_path / kind.name)
        assert run.agent.act(tried) == pytest.approx(expected, abs=0.2)


def test_sac_goes_on_from_iql_with_its_weights_and_its_log(tmp_path):
    first = relive.train("Pendulum-v1", relive.PPO(), steps=8, eval_episodes=0, out=tmp_path / "a")
    offline.record(first.folder, data := tmp_path / "swings-v0", steps=400)
    logged = offline.train(data, offline.IQL(**SMALL), steps=20, out=tmp_path / "offline")
    run = relive.train(
        "Pendulum-v1", init_from=logged.folder, steps=20, eval_episodes=0, out=tmp_path / "b"
    )
    config = RunFolder(run.folder).read_config()
    assert (config.algorithm.name, config.algorithm.hidden) == ("sac", SMALL["hidden"])
    assert Path(config.data["path"]).samefile(data)
    assert run.metrics[-1]["critic_loss"] > 0


def test_online_training_goes_on_from_an_offline_run(log, shop, tmp_path):
    run = relive.train(AsEnv, init_from=shop.folder, data=log, steps=2_000, out=tmp_path)
    assert inventory().gap_closed(relive.load(run.folder, best=False)) > 0.6


def test_logged_steps_teach_an_online_learner_what_it_has_not_tried(log, tmp_path):
    def gap_closed(name, **data):
        dqn = relive.DQN(learning_starts=10, train_every=1, updates=150, **SMALL)
        run = relive.train(AsEnv, dqn, steps=30, eval_episodes=0, out=tmp_path / name, **data)
        return inventory().gap_closed(run.agent)

    assert gap_closed("mixed", data=log) > 0 > gap_closed("alone")


def test_the_automatic_choice_is_one_that_takes_the_log(log, monkeypatch):
    found = SimpleNamespace(noisy=True, history=8, reason="made up")
    monkeypatch.setattr("relive.auto.choice.allowance_for", lambda *_: None)
    monkeypatch.setattr("relive.auto.markov.judge", lambda *_: found)
    for data, expected in (log, (relive.DQN, 0)), ("none", (relive.PPO, 8)):
        kind, layers = choose(AsEnv, steps=200_000, data=data)
        assert (kind, merged(layers, "algorithm").get("history", 0)) == expected


def test_the_commands_train_estimate_and_report(tmp_path, capsys):
    path, out = str(corridor().write(tmp_path / "walks.csv", episodes=300)), str(tmp_path / "run")
    assert main(["offline", "train", path, "--out", out, "--steps", "1500"]) == 0
    capsys.readouterr()
    assert main(["offline", "estimate", out, path, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["logged"] < found["estimate"]
    assert found["low"] < found["estimate"] < found["high"]
    assert main(["report", out, "--out", str(tmp_path / "report.html")]) == 0


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minari")
    run = relive.train("CartPole-v1", relive.PPO(), steps=512, eval_episodes=0, out=folder / "run")
    offline.record(run.folder, folder / "poles-v0", episodes=5)
    return folder


def test_minari_opens_a_recording_and_relive_reads_the_same(recorded):
    import minari

    theirs = minari.MinariDataset(recorded / "poles-v0/data")
    episodes = list(theirs.iterate_episodes())
    ours = Dataset.read(Data(path=str(recorded / "poles-v0"))).log
    assert theirs.action_space == ours.action_space == gym.spaces.Discrete(2)
    assert ours.returns.tolist() == [episode.rewards.sum() for episode in episodes]
    following = np.concatenate([episode.observations[1:] for episode in episodes])
    assert np.array_equal(ours.observations[ours.next_row], following)
    env = gym.make("CartPole-v1").unwrapped
    env.reset()
    env.state = episodes[0].observations[0].astype(float)
    assert env.step(episodes[0].actions[0])[0] == pytest.approx(following[0], abs=1e-5)


def test_a_recording_is_not_replaced_unasked(recorded):
    with pytest.raises(UsageError, match="overwrite"):
        offline.record(recorded / "run", recorded / "poles-v0", episodes=1)


def test_reading_never_makes_the_environment_that_a_dataset_names(recorded, tmp_path, monkeypatch):
    path = shutil.copytree(recorded / "poles-v0", tmp_path / "poles-v0") / "data/metadata.json"
    metadata = json.loads(path.read_text())
    del metadata["observation_space"]
    path.write_text(json.dumps(metadata))
    monkeypatch.setattr(gym, "make", lambda *_, **__: pytest.fail("An environment was made."))
    with pytest.raises(UsageError, match="does not state its spaces"):
        Dataset.read(Data(path=str(tmp_path / "poles-v0")))


def test_states_that_were_hardly_seen_do_not_trap_the_estimate(tmp_path):
    """From each of 300 states, whatever is done: stay, move anywhere, or end with a reward of 1."""
    rng, shape = np.random.default_rng(0), (301, 4, 3)
    following = np.zeros(shape, int)
    following[:] = np.arange(301)[:, None, None]
    following[..., 1], following[..., 2] = rng.integers(300, size=shape[:2]), 300
    chance, reward = (np.broadcast_to(row, shape) for row in ([0.6, 0.2, 0.2], [0, 0, 1.0]))
    final = np.arange(301) == 300
    usual = np.full(shape[:2], 0.25)
    problem = Problem(
        rng.normal(size=(301, 8)), ~final / 300, chance, following, reward, final, 60, usual
    )
    path = problem.write(tmp_path / "log.csv", episodes=1_000)
    run = offline.train(path, offline.BCQ(**SMALL), steps=10, out=tmp_path / "run")
    with pytest.raises(UsageError, match="too little to tell"):
        offline.estimate(run.folder, path)
    path = problem.write(tmp_path / "longer.csv", episodes=2_500, seed=1)
    assert offline.estimate(run.folder, path).fitted_q.estimate == pytest.approx(1, abs=0.03)


def test_an_action_loses_the_penalty_over_its_chance():
    network = offline.BCQ().make_policy(Spaces(gym.spaces.Discrete(2), gym.spaces.Discrete(3)))
    network.penalty.fill_(0.1)
    values = network.cautious(torch.ones(1, 2, 3), torch.tensor([[0.5, 0.4, 0.1]]).log())
    assert values[0].tolist() == pytest.approx([1, 0.95, 0.2])


def test_resuming_on_other_steps_names_the_way_on(tmp_path):
    path = write_rows(tmp_path / "log.csv", corridor().rows(20, 0))
    run = offline.train(path, out=tmp_path / "run", steps=2)
    write_rows(path, corridor().rows(20, 1))
    with pytest.raises(UsageError, match=r"not the steps that the run read.*--init-from"):
        relive.resume(run.folder)
    assert offline.train(path, out=tmp_path / "next", steps=2, init_from=run.folder).steps == 2

import os
import signal
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from processes import alive, descendants, eventually
from toy_envs import Aim, Match
from unruly_envs import Alone, Faulty, Gated, Walk, ragged_vector

import relive
from relive.base.errors import ReliveError, UsageError
from relive.base.experience import Decision
from relive.collect.actors.factory import ActorEnvFactory
from relive.collect.actors.pool import Plan
from relive.collect.environments import actor_index

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")


def opened(env, actors=2, *, timeout=60, max_lag=None, seed=0, **args):
    env_factory = ActorEnvFactory(env, args, plan=Plan(actors, actors, timeout), max_lag=max_lag)
    return env_factory.opened(actors, seed)


def act(waiting):
    """Steers by the place, and hands on what it saw."""
    return Decision((waiting.obs[:, 0] < 0).astype(int), (waiting.obs[:, 1], waiting.first))


def assert_true_transitions(steps):
    """Each environment's rows join up, and each has the action and extras of its observation."""
    last = {}
    for step in steps:
        assert len(set(step.env_ids)) == len(step.env_ids) > 0
        assert np.array_equal(step.action, step.obs[:, 0] < 0)
        assert np.array_equal(step.extras[0], step.obs[:, 1])
        assert np.array_equal(step.extras[1], step.obs[:, 1] == 0)
        assert np.array_equal(step.next_obs[:, 1], step.obs[:, 1] + 1)
        assert np.array_equal(step.truncated, step.next_obs[:, 1] == 23)
        assert step.reward == pytest.approx(-abs(step.next_obs[:, 0]), abs=1e-6)
        for row, env in enumerate(step.env_ids):
            assert step.extras[1][row] or np.array_equal(step.obs[row], last[env])
            last[env] = step.next_obs[row]


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    before = descendants(os.getpid())
    yield
    assert descendants(os.getpid()) <= before


@pytest.mark.parametrize("max_lag", [None, 3], ids=["lockstep", "asynchronous"])
def test_vectors_of_different_sizes_give_true_transitions(max_lag):
    with opened(ragged_vector, max_lag=max_lag, drift=0.6) as source:
        steps, counts = [], np.zeros(source.num_envs)
        while counts.min() < 60:
            steps.append(source.collect(act))
            counts[steps[-1].env_ids] += 1
        episodes = source.pop_episodes()
    assert source.num_envs == 5
    assert len({len(step.env_ids) for step in steps}) > 1
    assert_true_transitions(steps)
    assert len(episodes) == sum((step.terminated | step.truncated).sum() for step in steps)


def test_actors_have_independent_seeds():
    def starts(seed):
        with opened(Walk, seed=seed) as source:
            return source.collect(act).obs[:, 0].tolist()

    assert len({*starts(0), *starts(1)}) == 4


def test_a_slow_actor_holds_nobody_up_until_its_lag_is_due(tmp_path):
    with opened(Gated, max_lag=2, gate=tmp_path / "gate") as source:
        steps = [source.collect(act) for _ in range(30)]
        source.note_update()
        steps.append(source.collect(act))
        assert all(step.env_ids.tolist() == [1] for step in steps)
        source.note_update()
        threading.Timer(0.2, (tmp_path / "gate").touch).start()
        steps.append(source.collect(act))
        assert 0 in steps[-1].env_ids
        assert source.pop_lag()["max_policy_lag"] == 2
    assert_true_transitions(steps)


def test_an_exception_arrives_with_its_traceback():
    with opened(Faulty, 1, fault="stumble") as source, pytest.raises(KeyError) as caught:
        [source.collect(act) for _ in range(10)]
    text = "".join(traceback.format_exception(caught.value))
    assert "in stumble" in text
    assert "a wheel came off" in text


@pytest.mark.parametrize(("fault", "max_lag"), [("die", None), ("hang", None), ("die", 3)])
def test_a_failed_actor_is_replaced_and_its_episode_cut(fault, max_lag, tmp_path, caplog):
    timeout = 2 if fault == "hang" else 60
    with opened(
        Faulty, timeout=timeout, max_lag=max_lag, fault=fault, mark=tmp_path / "m"
    ) as source:
        steps, times = [], []
        while len(times) < 12:
            steps.append(source.collect(act))
            times += steps[-1].obs[steps[-1].env_ids == 0, 1].tolist()
        lengths = [episode.length for episode in source.pop_episodes() if episode.env_id == 0]
    assert times == [*range(9), 0, 1, 2]
    assert lengths == [9]
    assert_true_transitions(steps)
    assert [("hung" if fault == "hang" else "died") in text for text in caplog.messages] == [True]


def unequal():
    return Walk(continuous=actor_index() == 1)


@pytest.mark.parametrize(
    ("env", "error", "message"),
    [
        (Walk(), UsageError, "function that makes one"),
        (lambda lock=threading.Lock(): Walk(), UsageError, "cannot be sent"),  # noqa: B008
        ("Nowhere-v0", UsageError, "Unknown environment"),
        (unequal, UsageError, "same spaces"),
        (lambda: os._exit(7), ReliveError, r"exit status 7\) while it made"),
    ],
)
def test_a_bad_start_is_named(env, error, message):
    with pytest.raises(error, match=message), opened(env):
        pass


def test_a_one_instance_simulator_trains_and_evaluates(tmp_path):
    options = {"steps": 200, "eval_every": 100, "eval_episodes": 3}
    run = relive.train(Alone, relive.PPO(), actors=2, out=tmp_path, **options)
    assert sum("eval_return" in line for line in run.metrics) == 2
    assert len(set(relive.evaluate(tmp_path, Alone, episodes=5))) == 5
    assert not Alone.exists


@pytest.mark.parametrize(
    ("env", "algorithm", "steps", "least"),
    [
        (lambda: Match("vector", "method"), relive.PPO(rollout_steps=16), 1500, 1),
        (lambda: Match("vector"), relive.DQN(hidden=(32,), learning_starts=100), 800, 1),
        (
            Aim,
            relive.SAC(
                hidden=(32,),
                batch_size=32,
                learning_starts=200,
                learning_rate=0.01,
                normalize_observations=True,
            ),
            1500,
            -0.15,
        ),
    ],
    ids=["ppo", "dqn", "sac"],
)
def test_one_step_episodes_are_learned_asynchronously(env, algorithm, steps, least, tmp_path):
    options = {"actors": 2, "num_envs": 4, "asynchronous": True, "max_lag": 2, "eval_episodes": 0}
    run = relive.train(env, algorithm, steps=steps, out=tmp_path, **options)
    assert 0 < max(line["max_policy_lag"] for line in run.metrics) <= 2
    (tmp_path / "config.toml").unlink()  # So that it is scored in this process.
    assert np.mean(relive.evaluate(tmp_path, env, episodes=30)) >= least


SCRIPT = """
import multiprocessing, subprocess, sys
import gymnasium as gym
import relive
from unruly_envs import Faulty

multiprocessing.set_start_method("spawn")

class Mine(Faulty):
    def __init__(self):
        assert "torch" not in sys.modules
        self.simulator = subprocess.Popen(["sleep", "600"])
        super().__init__(*arguments)

out, *arguments = sys.argv[1:]
gym.register("Mine-v0", entry_point="__main__:Mine")
relive.train("Mine-v0", relive.PPO(), steps=10**9, actors=2, out=out, eval_episodes=0)
"""


@pytest.mark.parametrize(
    ("number", "fault"),
    [(signal.SIGKILL, "hang"), (signal.SIGTERM, "observe")],
    ids=["kill", "term"],
)
def test_a_script_leaves_nothing_behind_however_it_ends(number, fault, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", "run", fault, "mark"]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with subprocess.Popen(command, cwd=tmp_path, env=variables) as script:
        try:
            assert eventually(lambda: (tmp_path / "mark").exists() or script.poll() is not None)
            started = descendants(script.pid)
            assert len(started) == 4
            # A scheduler signals every process of the job.
            for pid in (script.pid, *(started if number == signal.SIGTERM else ())):
                os.kill(pid, number)
            script.wait(120)
        finally:
            script.kill()
    assert eventually(lambda: not any(map(alive, started)))
    assert (tmp_path / "run/checkpoint").exists() == (number == signal.SIGTERM)


def test_a_factory_can_use_an_id_registered_here(monkeypatch):
    class Drifting(Walk):
        def __init__(self):
            super().__init__(drift=50)

    monkeypatch.setitem(
        gym.registry, "Drift-v0", gym.envs.registration.EnvSpec("Drift-v0", Drifting)
    )
    with opened(lambda: gym.make("Drift-v0"), 1) as source:
        assert source.collect(act).next_obs[0, 0] > 40

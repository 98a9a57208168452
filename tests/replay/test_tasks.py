import numpy as np
import pytest

from relive.base.state import Stateful
from relive.replay import Proportional, TaskReplay


def add(replay, t, envs=5, **changes):
    """A vector step in which environment `e` goes from `100 e + t` to one more."""
    obs, flags = 100.0 * np.arange(envs) + t, np.zeros(envs, bool)
    step = {"obs": obs, "action": np.arange(envs), "reward": np.ones(envs), "next_obs": obs + 1}
    replay.add(**step | {"terminated": flags, "truncated": flags} | changes)


def held(replay):
    return {task: replay[task].read().obs.tolist() for task in replay.tasks}


def test_each_task_gets_its_own_unfinished_environments():
    replay = TaskReplay(10, {"a": 2, "b": 1, "c": 2})
    add(replay, 0)
    add(replay, 1, active=[False, True, False, True, True])
    add(replay, 2, active=[False, False, True])
    assert held(replay) == {"a": [0, 100, 101], "b": [200], "c": [300, 400, 301, 401, 302, 402]}
    assert len(replay) == 10
    replay["c"].keep_latest(3)
    assert held(replay)["c"] == [401, 302, 402]
    assert replay["c"].read(latest=1).obs.tolist() == [402]


def test_sampling_one_task_or_all():
    replay = TaskReplay(10, [2, 3], n_step=2, gamma=0.5, seed=0)
    add(replay, 0)
    add(replay, 1, active=[True, False])
    assert replay.can_sample(8, 0)
    assert not replay.can_sample(8)
    with pytest.raises(ValueError, match=r"tasks \[1\]"):
        replay.sample_all(8)
    assert set(replay.sample(50, 0).obs) == {0, 100}
    add(replay, 1, active=[False, True])
    batches = replay.sample_all(50)
    assert set(batches[1].obs) == {200, 300, 400}
    assert set(batches[0].reward) == {1.5}
    with pytest.raises(ValueError, match="no task 2"):
        replay.sample(1, 2)


def test_tasks_may_differ_in_shape():
    replay = TaskReplay(10, [2, 1])
    obs = [{"lanes": np.ones((2, 8))}, {"lanes": np.ones((1, 12))}]
    add(replay, 0, envs=3, obs=obs, next_obs=obs, reward=[1, 2, 3])
    add(replay, 0, envs=3, obs=[None, obs[1]], next_obs=[None, obs[1]], reward=[None, [4]])
    assert [replay[task].read().obs["lanes"].shape for task in (0, 1)] == [(2, 8), (2, 12)]
    assert replay[1].read().reward.tolist() == [3, 4]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward": [0, 0, 0, 0, np.nan]}, r"Task 1: reward\[2\] is nan"),
        ({"action": np.arange(4)}, "there are 5 environments"),
        ({"obs": [np.zeros(2)]}, "there are 2 tasks"),
        ({"active": [0, 1]}, "active must be true or false"),
    ],
)
def test_bad_step_reaches_no_task(changes, message):
    replay = TaskReplay(10, [2, 3])
    with pytest.raises(ValueError, match=message):
        add(replay, 0, **changes)
    assert replay.nbytes == 0


def test_stores_that_fit_only_one_by_one_are_refused(monkeypatch):
    monkeypatch.setattr("relive.replay.memory.machine_bytes", lambda: 200_000)
    with pytest.raises(ValueError, match="A store for 5 tasks needs"):
        add(TaskReplay(1000, [1] * 5), 0)


def test_carrying_over_keeps_steps_and_ends_episodes():
    first, second = TaskReplay(9, {"a": 1, "b": 1}, n_step=3), TaskReplay(9, {"b": 1, "c": 1})
    add(first, 0, envs=2)
    second.carry_over(first)
    add(second, 101, envs=2)
    assert held(second) == {"b": [100, 101], "c": [201]}
    assert second.sample(1, "b").next_obs.tolist() == [101]
    with pytest.raises(ValueError, match="had 1 environments, and now has 2"):
        TaskReplay(9, {"a": 2}).carry_over(first)


@pytest.mark.parametrize("steps", [0, 9])
def test_restored_stores_go_on_like_their_twins(steps, tmp_path):
    replay, twin = (TaskReplay(12, {"a": 2, 7: 3}, sampler=Proportional()) for _ in range(2))
    assert isinstance(replay, Stateful)
    for t in range(steps):
        add(replay, t)
    replay.save(tmp_path / "tasks")
    twin.load_state_dict(replay.state_dict())
    batches = []
    for each in replay, twin, TaskReplay.load(tmp_path / "tasks"):
        add(each, steps)
        batches.append(each.sample_all(20))
    np.testing.assert_equal(batches[1:], batches[:1] * 2)

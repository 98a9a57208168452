"""A seed gives one run on any number of threads."""

import gymnasium as gym
import pytest

import relive
from relive.base import cores
from relive.collect.collector import Collector

RUNS = {
    "sac": ("Pendulum-v1", relive.SAC(learning_starts=100, train_every=4, updates=2)),
    "dqn": ("CartPole-v1", relive.DQN(learning_starts=100, sampler="rank", target_every=7)),
    "ppo": ("CartPole-v1", relive.PPO(rollout_steps=64, batch_size=256)),
}
TIMES = {"seconds", "steps_per_second"}


@pytest.mark.parametrize("name", RUNS)
def test_weights_and_metrics_are_the_same(name, tmp_path):
    found = []
    for threads in 1, 3:
        options = {"steps": 1_400, "num_envs": 4, "eval_episodes": 0, "log_every": 300}
        run = relive.train(*RUNS[name], out=tmp_path / str(threads), threads=threads, **options)
        lines = [{key: line[key] for key in line.keys() - TIMES} for line in run.metrics]
        found.append((lines, [each.tolist() for each in run.agent.policy.parameters()]))
    assert found[0] == found[1]


def test_an_action_that_was_chosen_ahead_is_the_one_taken_also_after_a_restore():
    seen = []

    def act(waiting):
        seen.append(waiting.obs.copy())
        return (waiting.obs[:, 2] > 0).astype(int), None

    first, second = (Collector(gym.make("CartPole-v1"), seed=seed) for seed in (0, 1))
    first.acts_ahead = second.acts_ahead = True
    for _ in range(5):
        first.collect(act)
    second.load_state_dict(first.state_dict())
    steps = [second.collect(act) for _ in range(80)]
    assert len(seen) == 5 + 1 + 80
    assert any(step.terminated for step in steps)
    assert all(step.action == (step.obs[:, 2] > 0) for step in steps)


@pytest.mark.parametrize(("quota", "most"), [("50000 100000\n", 1), ("max 100000\n", None)])
def test_a_containers_quota_limits_the_cores(quota, most, tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "_QUOTA", tmp_path / "cpu.max")
    unlimited = cores.usable_cores()
    cores._QUOTA.write_text(quota)
    assert cores.usable_cores() == (most or unlimited)


@pytest.mark.parametrize("vector", [False, True])
def test_an_evaluation_that_borrows_the_environment_scores_whole_episodes(vector, tmp_path):
    def make():
        return gym.make("MountainCar-v0", max_episode_steps=10)

    env = type("Own", (gym.vector.SyncVectorEnv,), {})([make] * 2) if vector else make()
    options = {"steps": 300, "eval_episodes": 3, "out": tmp_path}
    run = relive.train(lambda: env, relive.DQN(learning_starts=100), **options)
    assert {line["eval_return"] for line in run.metrics if "eval_return" in line} == {-10}

import functools

import gymnasium as gym
import numpy as np
import pytest
from goal_environments import BitFlipping

import relive
from relive.base.errors import UsageError
from relive.runs.config import Config

dqn = functools.partial(relive.DQN, hidden=(8,), learning_starts=40, batch_size=8, n_step=3)
bits = functools.partial(BitFlipping, 5)


def settings_of(run):
    algorithm = Config.read(run.folder / "config.toml").algorithm
    return algorithm.hindsight, algorithm.goal_offset, algorithm.n_step


def short(env, algorithm, out, **options):
    return relive.train(env, algorithm, out=out, steps=100, eval_episodes=0, **options)


def test_hindsight_solves_what_the_same_learner_cannot_without(tmp_path):
    def success(name, **settings):
        algorithm = relive.DQN(gamma=0.9, n_step=1, goal_offset=True, **settings)
        env, out = functools.partial(BitFlipping, 16), tmp_path / name
        agent = relive.train(
            env, algorithm, out=out, steps=10_000, eval_episodes=0, num_envs=8
        ).agent
        return np.mean(np.array(relive.evaluate(agent, env, episodes=40)) > -16)

    assert success("with") > 0.85
    assert success("without", hindsight=0) < 0.15


class Masked(BitFlipping):
    def action_masks(self):
        return np.arange(5) < 4


def from_sb3():
    return pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv([bits] * 2)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (bits(), {}),
        (functools.partial(Masked, 5), {}),
        (lambda: gym.wrappers.TimeLimit(bits(), 3), {}),
        (lambda: gym.vector.SyncVectorEnv([bits] * 2), {}),
        (lambda: gym.vector.AsyncVectorEnv([bits] * 2), {}),
        (from_sb3, {}),
        (bits, {"actors": 1, "num_envs": 2}),
    ],
    ids=["object", "masks", "wrapper", "sync", "async", "sb3", "actors"],
)
def test_the_functions_are_found(env, options, tmp_path, caplog):
    assert settings_of(short(env, dqn(), tmp_path, **options)) == (0.8, True, 3)
    assert "compute_reward" not in caplog.text


def test_it_is_on_with_no_algorithm_and_loads_and_goes_on(tmp_path):
    run = short(bits, None, tmp_path / "first")
    assert settings_of(run) == (0.8, True, 1)
    obs, _ = bits().reset(seed=0)
    assert np.array_equal(relive.load(run.folder).values(obs), run.agent.values(obs))
    later = short(bits, relive.DQN(hindsight=0), tmp_path / "later", init_from=run.folder)
    assert settings_of(later)[:2] == (0, True)


def test_a_run_that_was_stored_without_the_setting_has_none():
    text = 'format = 1\nalgorithm = "dqn"\n[dqn]\nsampler = "uniform"'
    assert Config.from_toml(text).algorithm.chosen()["hindsight"] == 0


class Nameless(BitFlipping):
    def compute_reward(self, achieved_goal, desired_goal):
        return 0.0

    def step(self, action):
        return self.observe(), 0.0, True, False, {}


class Informed(Nameless):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["speed"]


class Silent(Nameless):
    compute_reward = None


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (Nameless, {}, "failed with TypeError"),
        (Informed, {}, "speed"),
        (Silent, {}, "needs the environment's compute_reward"),
        (bits, {"memory": 2}, "memory does not go with hindsight"),
    ],
)
def test_where_it_cannot_work_it_is_off_with_a_warning_or_refused(
    env, settings, cause, tmp_path, caplog
):
    assert settings_of(short(env, dqn(**settings), tmp_path / "off"))[0] == 0
    assert cause in caplog.text
    with pytest.raises(UsageError, match=cause):
        short(env, dqn(hindsight=0.5, **settings), tmp_path / "asked")


def test_an_environment_without_goals_is_refused(tmp_path):
    with pytest.raises(UsageError, match="needs a goal environment"):
        short("CartPole-v1", dqn(hindsight=0.5), tmp_path)

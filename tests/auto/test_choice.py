"""Training with no algorithm named."""

import json
import time
import tomllib
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from toy_envs import Aim

import relive
from relive.api.training import choose
from relive.auto import recommendation
from relive.auto.evidence import Evidence
from relive.auto.profile import EnvProfile, profile_env
from relive.auto.recommendation import discount_for
from relive.base.errors import UsageError
from relive.cli.main import main
from relive.collect.environments import EnvFactory
from relive.policies.policy import Spaces
from relive.runs.layers import merged, resolve
from relive.runs.settings import RunSettings

NUMBERS, FIVE_MINUTES = Box(-1, 1, (4,)), RunSettings(minutes=5)


def config_of(folder):
    return tomllib.loads((folder / "config.toml").read_text())


def recommend(facts, run, cores):
    choice = recommendation.recommend(facts, run, cores)
    settings = merged(choice.layers, "run")
    return SimpleNamespace(algorithm=resolve(*choice).algorithm, settings=settings)


def updates_per_step(choice):
    return choice.algorithm.updates / choice.algorithm.train_every


@pytest.mark.parametrize(
    ("action", "name"),
    [
        (Discrete(3), "dqn"),
        (NUMBERS, "sac"),
        (Box(-np.inf, np.inf, (1,)), "ppo"),
        (MultiDiscrete([2, 2]), "ppo"),
    ],
)
def test_the_action_space_picks_an_algorithm_that_takes_it(action, name):
    spaces = Spaces(NUMBERS, action)
    algorithm = recommend(EnvProfile(spaces), RunSettings(steps=1_000), cores=1).algorithm
    assert algorithm.name == name
    algorithm.make_policy(spaces)


def test_limits_on_discrete_actions_get_a_policy_that_can_sample_if_steps_are_many():
    def name(action, steps, limits):
        run = RunSettings(steps=steps, limits=limits)
        return recommend(EnvProfile(Spaces(NUMBERS, action)), run, cores=1).algorithm.name

    assert name(Discrete(3), 10**5, {"cost": 1}) == "ppo"
    assert name(Discrete(3), 10**6, None) == name(Discrete(3), 10**4, {"cost": 1}) == "dqn"
    assert name(NUMBERS, 10**6, {"cost": 1}) == "sac"


def test_a_slow_step_gets_more_updates_and_the_other_cores():
    def choice(seconds, cores, **facts):
        facts = EnvProfile(Spaces(NUMBERS, NUMBERS), step_seconds=seconds, **facts)
        return recommend(facts, FIVE_MINUTES, cores)

    assert updates_per_step(choice(5e-6, 4)) < 1 < updates_per_step(choice(0.02, 1))
    assert choice(0.02, 4).settings == {"num_envs": 4, "actors": 4}
    assert "actors" not in choice(5e-6, 4).settings | choice(0.02, 4, fixed_envs=1).settings
    assert choice(0.02, 1).algorithm.learning_starts < 0.05 * 300 / 0.02


def test_a_wide_observation_gets_fewer_updates_since_each_costs_more():
    def rate(size):
        facts = EnvProfile(Spaces(Box(-1, 1, (size,)), NUMBERS), step_seconds=0.001)
        return updates_per_step(recommend(facts, FIVE_MINUTES, cores=1))

    assert rate(4) == rate(20) == 4 * rate(500)


def test_a_goal_environment_spends_more_of_its_time_on_steps():
    def rate(*keys):
        facts = EnvProfile(Spaces(Dict(dict.fromkeys(keys, NUMBERS)), NUMBERS), step_seconds=0.001)
        return updates_per_step(recommend(facts, FIVE_MINUTES, cores=1))

    assert rate("place", "target") == 4 * rate("achieved_goal", "desired_goal")


def test_a_body_with_many_joints_learns_from_single_steps():
    def n_step(joints):
        facts = EnvProfile(Spaces(NUMBERS, Box(-1, 1, (joints,))))
        return recommend(facts, RunSettings(steps=1_000), cores=1).algorithm.n_step

    assert [n_step(joints) for joints in (1, 6, 8, 17)] == [3, 3, 1, 1]


def test_such_a_body_gets_priorities_unless_its_errors_are_chance():
    def sampler(joints, observation=NUMBERS, noisy=False):
        facts = EnvProfile(Spaces(observation, Box(-1, 1, (joints,))))
        choice = recommendation.recommend(facts, RunSettings(steps=1_000), 1, Evidence(noisy=noisy))
        return merged(choice.layers, "algorithm").get("sampler", "uniform")

    goals = Dict(achieved_goal=NUMBERS, desired_goal=NUMBERS)
    assert sampler(8) == "proportional"
    assert sampler(7) == sampler(8, goals) == sampler(8, noisy=True) == "uniform"


def test_the_store_of_large_observations_fits_in_memory():
    spaces = Spaces(Box(0, 255, (210, 160, 3), np.uint8), Discrete(2))
    algorithm = recommend(EnvProfile(spaces), RunSettings(steps=10**7), cores=1).algorithm
    assert algorithm.capacity * 2 * 210 * 160 * 3 < 2e9


def test_the_discount_follows_the_episode_limit():
    limits = 4, 50, 500, None, 2_000, 10**6
    assert list(map(discount_for, limits)) == [0.9, 0.96, 0.99, 0.99, 0.995, 0.998]


class Slow(gym.Wrapper):
    def step(self, action):
        time.sleep(0.02)
        return super().step(action)


def test_a_survey_finds_the_limit_and_the_time_of_a_step():
    env_factory = EnvFactory(lambda: Slow(gym.wrappers.TimeLimit(Aim(), 7)))
    assert profile_env(env_factory, timed=False)[1:4] == (7, None, None)
    assert profile_env(env_factory, timed=True).step_seconds >= 0.02
    assert profile_env(EnvFactory(gym.make_vec("CartPole-v1", 3)), timed=False)[1:4] == (
        500,
        None,
        3,
    )


def test_it_learns_and_a_seed_or_its_config_repeats_the_run(tmp_path):
    first = relive.train(Aim, steps=1_200, out=tmp_path / "first")
    assert np.mean(relive.evaluate(first.folder, Aim, episodes=30)) > -0.2  # A constant: -0.45.

    def weights(name, **options):
        run = relive.train(Aim, out=tmp_path / name, **options)
        return (run.folder / "weights.safetensors").read_bytes()

    short = weights("short", steps=200, seed=3)
    assert weights("again", steps=200, seed=3) == short
    assert weights("repeated", config=tmp_path / "short" / "config.toml") == short


def test_the_command_prints_and_records_its_choice(tmp_path, capsys):
    words = ["CartPole-v1", "--preset", "none", "--steps", "200", "--num-envs", "2", "--json"]
    assert main(["train", *words, "--out", str(tmp_path)]) == 0
    printed, config = capsys.readouterr(), config_of(tmp_path)
    assert json.loads(printed.out)["steps"] == 200
    assert f"Chose {config['algorithm']}: num_envs=2, gamma=0.99" in printed.err
    assert config["run"]["num_envs"] == 2
    assert choose("CartPole-v1", init_from=tmp_path).kind is relive.DQN


def test_a_preset_or_a_file_names_the_algorithm(tmp_path):
    assert choose("Pendulum-v1").kind is relive.SAC
    (file := tmp_path / "mine.toml").write_text("[ppo]\nepochs = 3")
    assert choose("Pendulum-v1", config=file).kind is relive.PPO
    file.write_text("steps = 10\nepochs = 3")
    with pytest.raises(ValueError, match="epochs, but does not say which algorithm"):
        choose("Pendulum-v1", config=file)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["CartPole-v1", "--gamma", "0.9"], "relive train ppo ENV --gamma"),
        (["pop", "CartPole-v1"], "ppo"),
        (["CartPole-v1", "--preset", "tund"], "tuned"),
        (["Nowhere-v0"], "Unknown environment"),
    ],
)
def test_mistakes_are_named(words, message, capsys):
    assert main(["train", *words]) == 2
    assert message in capsys.readouterr().err


def test_a_step_is_timed_on_one_thread():
    seen, before = set(), torch.get_num_threads()

    def make():
        return gym.wrappers.TransformReward(Aim(), lambda _: seen.add(torch.get_num_threads()) or 0)

    torch.set_num_threads(2)
    try:
        profile_env(EnvFactory(make), timed=True)
        assert (seen, torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(before)


def test_another_setting_of_the_algorithm_asks_for_its_name():
    with pytest.raises(UsageError, match=r"give it to one.*relive\.PPO\(item_scores=...\)"):
        choose(Aim, item_scores=True)

"""Telling hidden state and noise from the evidence of random play."""

import tomllib
from functools import partial
from itertools import count
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from hidden_envs import Echo, Shifts, Tank

import relive
from relive.api.training import choose
from relive.auto.probe import Allowance, allowance_for, play_at_random
from relive.auto.profile import EnvProfile
from relive.collect.environments import EnvFactory
from relive.runs.layers import merged
from relive.runs.settings import RunSettings


@pytest.mark.parametrize(
    ("env", "history"),
    [
        (partial(Echo, 0), 0),
        (partial(Echo, 13, length=50), 16),
        (partial(Echo, 3, length=5), 8),
        (Tank, 0),
        (partial(Tank, delay=4), 8),
        (partial(Tank, noise=25.0), 8),
        (Shifts, 0),
        (partial(gym.make, "Pendulum-v1"), 0),
    ],
    ids=[
        "seen symbol",
        "old symbol",
        "short episode",
        "seen level",
        "late action",
        "noisy sensor",
        "clock",
        "nonlinear",
    ],
)
def test_history_is_chosen_where_the_past_matters(env, history):
    assert merged(choose(env, steps=40_000).layers, "algorithm")["history"] == history


class Dials(gym.Env):
    """Of its dials, which no reward depends on, one is a little like it was two steps before."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, count):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (count,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.first = [0.0, 0.0]
        return self.step(0)[0], {}

    def step(self, action):
        dials = np.full(self.observation_space.shape, float(action))
        dials[0] = 0.7 * self.first[-2] + self.np_random.normal()
        self.first.append(dials[0])
        return dials, float(action), False, len(self.first) > 100, {}


@pytest.mark.parametrize(("count", "history"), [(2, 8), (100, 0)])
def test_a_modest_gain_for_one_number_of_many_is_no_reason_for_history(count, history):
    choice = choose(partial(Dials, count), steps=40_000)
    assert merged(choice.layers, "algorithm")["history"] == history


def with_clock(env, clock):
    """`clock(t)` joins the observation at step t."""
    env = gym.wrappers.TimeAwareObservation(gym.wrappers.TimeLimit(env, 100), flatten=False)
    space = gym.spaces.Tuple([env.env.observation_space, gym.spaces.Box(0, 1e10, (1,), float)])
    return gym.wrappers.TransformObservation(
        env, lambda seen: (seen["obs"], clock(seen["time"].astype(float))), space
    )


@pytest.mark.parametrize(
    ("delay", "clock", "history"),
    [(0, lambda t: 1.7e9 + 60 * t, 0), (0, lambda t: t // 10, 0), (4, lambda t: t // 10, 8)],
    ids=["unix time", "day", "day and late action"],
)
def test_the_ticks_of_a_clock_are_no_hidden_state(delay, clock, history):
    choice = choose(lambda: with_clock(Tank(delay=delay), clock), steps=40_000)
    assert merged(choice.layers, "algorithm")["history"] == history


class Demand(gym.Env):
    """Stock meets a demand that varies by `spread`, and all that is left is seen."""

    observation_space, action_space = gym.spaces.Box(0, 100, (1,)), gym.spaces.Discrete(5)

    def __init__(self, spread):
        self.spread = spread

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.day = self.np_random.uniform(0, 100), 0
        return np.float32([self.stock]), {}

    def step(self, action):
        demand = 8 + self.spread * self.np_random.normal()
        self.stock, self.day = np.clip(self.stock + 4 * action - demand, 0, 100), self.day + 1
        return np.float32([self.stock]), -abs(self.stock - 50), False, self.day == 30, {}


@pytest.mark.parametrize(
    ("spread", "steps", "kind", "n_step"),
    [(0, 200_000, relive.DQN, None), (5, 200_000, relive.PPO, None), (5, 40_000, relive.DQN, 1)],
)
def test_noise_takes_ppo_if_steps_are_many_and_short_returns_if_not(spread, steps, kind, n_step):
    choice = choose(partial(Demand, spread), steps=steps)
    assert choice.kind is kind
    assert merged(choice.layers, "algorithm").get("n_step") == n_step


class Wrinkled(gym.Env):
    """The reward is an exact function of what is seen, but one that is hard to fit."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen, self.day = self.np_random.uniform(-1, 1, 2).astype(np.float32), 0
        return self.seen, {}

    def step(self, action):
        reward, self.day = np.sin(8 * self.seen).prod(), self.day + 1
        self.seen = self.seen[::-1] * np.float32([2 * action - 1, -1])
        return self.seen, reward, False, self.day == 5, {}


def test_a_weak_fit_is_no_noise():
    assert choose(Wrinkled, steps=200_000).kind is relive.DQN


def test_the_decision_is_recorded_and_repeated(tmp_path):
    options = {"steps": 20_000, "log_every": 8, "callback": lambda _: False, "eval_episodes": 0}
    first = relive.train(Echo, out=tmp_path / "first", **options)
    config = (first.folder / "config.toml").read_text()
    assert "history = 8  # chosen: earlier steps predict the reward" in config
    again = relive.train(Echo, config=first.folder / "config.toml", out=tmp_path / "b", **options)
    assert tomllib.loads((again.folder / "config.toml").read_text()) == tomllib.loads(config)


@pytest.mark.parametrize(("history", "kind"), [(0, relive.DQN), (3, relive.PPO)])
def test_a_given_history_needs_no_algorithm(history, kind, tmp_path):
    options = {"log_every": 8, "callback": lambda _: False, "eval_episodes": 0}
    run = relive.train(Echo, history=history, out=tmp_path, **options)
    assert tomllib.loads((run.folder / "config.toml").read_text())[kind.name]["history"] == history


def test_random_play_takes_a_small_share_of_the_budget():
    quick, slow = (EnvProfile(None, step_seconds=seconds) for seconds in (1e-4, 0.1))
    assert allowance_for(quick, RunSettings(minutes=2)).seconds == pytest.approx(0.03 * 120)
    assert allowance_for(slow, RunSettings(minutes=2)) is None
    assert allowance_for(slow, RunSettings(steps=30_000)).steps == 2_000
    assert allowance_for(slow, RunSettings(steps=30_000, actors=8)).steps == 1_000
    assert allowance_for(slow, RunSettings(steps=9_000, actors=8)) is None


@pytest.mark.parametrize(("seconds", "steps"), [(100, 0), (300, 2_000), (10**6, 4_000)])
def test_play_that_the_clock_ends_is_cut_to_a_round_number(seconds, steps, monkeypatch):
    monkeypatch.setattr("relive.auto.probe.time", SimpleNamespace(perf_counter=count().__next__))
    play = play_at_random(EnvFactory(Tank), Allowance(4_000, seconds), num_envs=8)
    assert (len(play.steps.reward) if play else 0) == steps

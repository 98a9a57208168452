"""The exploration bonus: what it counts, what it pays, and what it must stay out of."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import relive
from relive import DQN, PPO, SAC
from relive.base.experience import Transitions, Waiting
from relive.capture import Capture
from relive.learners.bonus import ExplorationBonus
from relive.learners.learner import Context
from relive.learners.tilings import Readings, fit_tilings
from relive.policies.memory import HISTORY
from relive.policies.policy import Spaces

GAMMA = 0.8
UNIT = np.sqrt(1 - GAMMA**2)


def context(space, num_envs=1):
    return Context(Spaces(space, Discrete(2)), num_envs, 0, capture=Capture(enabled=False))


def counting(space, capacity=10_000):
    return ExplorationBonus(DQN(exploration_bonus=1, gamma=GAMMA), capacity, context(space))


def walk(path, terminated=False):
    """One episode through these observations."""
    path = np.asarray(path)
    last = np.arange(1, len(path)) == len(path) - 1
    zeros = np.zeros(len(last), np.int64)
    ends = (last, ~last & last) if terminated else (~last & last, last)
    return Transitions(path[:-1], zeros, zeros.astype(np.float32), path[1:], *ends, zeros)


def paid(bonus, path, terminated=False):
    bonus.add(steps := walk(path, terminated), 0.0)
    return bonus.of_latest(steps.terminated) / UNIT


@pytest.mark.parametrize("terminated", [False, True])
def test_a_bonus_is_relative_novelty_and_a_terminal_one_is_paid_for_ever(terminated):
    found = paid(counting(Discrete(5)), [0, 1, 2, 1, 0, 4, 2], terminated)
    on_arrival = np.array([1, 1, 0.25 / 2**0.5, 0.25, 1, 0.25 / 2**0.5])
    by_now = np.array([0.5**0.5, 0.5**0.5, 0.25 / 2**0.5, 0.25, 1, 0.25 / 2**0.5])
    expected = by_now / on_arrival.mean() - 1
    expected[-1] /= 1 - GAMMA * terminated
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_it_fades_and_does_not_come_back():
    bonus, weights = counting(Discrete(5)), []
    for progress in (0, 0.4, 0.55, 0.7, 0.69):
        bonus.add(walk([0, 1, 0, 2]), progress)
        weights.append(bonus.weight)
    assert weights == pytest.approx([1, 1, 0.5, 0, 0])
    assert not bonus.of_latest(np.zeros(3, bool)).any()


def readings(rng, position):
    """A position in meters' units, a clock, white noise, a drift, and a constant of the episode."""
    count = len(position)
    noise, drift = rng.normal(0, 50, (count, 2)), rng.normal(0, 1, count).cumsum()
    clock, setting = 0.1 * np.arange(count), np.full(count, rng.random())
    return np.column_stack([1e6 + 0.001 * position, clock, noise, drift, setting])


def test_a_new_place_stands_out_from_a_clock_and_noise():
    rng, bonus = np.random.default_rng(0), counting(Box(-np.inf, np.inf, (6,), np.float64))

    def wander():
        return 5 * np.sin(rng.normal(0, 0.3, 50).cumsum())

    for _ in range(150):
        bonus.add(walk(readings(rng, wander())), 0.0)
    familiar = np.mean([paid(bonus, readings(rng, wander())).mean() for _ in range(10)])
    beyond = paid(bonus, readings(rng, np.linspace(0, 50, 50)))[10:].mean()
    assert abs(familiar) < 0.4
    assert beyond > 2


def test_clocks_and_constants_are_left_out_and_white_noise_has_one_tile():
    rng = np.random.default_rng(0)
    paths = [readings(rng, rng.normal(size=50).cumsum()) for _ in range(20)]
    before, after = (np.concatenate([one[part] for one in paths]) for part in np.s_[:-1, 1:])
    tilings = fit_tilings(before, after, np.zeros(6, bool), 0)
    assert tilings.salt.any(1).tolist() == [True, False, True, True, True, False]
    places = np.floor((before[:, 2, None] - tilings.origin[2]) / tilings.width[2])
    assert (places == 0).mean() > 0.995


def test_a_number_that_first_changes_late_is_new():
    bonus = counting(Box(-np.inf, np.inf, (2,)))
    there_and_back = np.array([[0, 0], [1, 0], [2, 0], [2, 0], [1, 0], [0, 0]], float)
    for _ in range(500):
        bonus.add(walk(there_and_back), 0.0)
    assert paid(bonus, there_and_back + np.array([0, 1e-4]))[0] > 5


@pytest.mark.parametrize("space", [Discrete(50), Box(0, 49, (), np.int64)])
def test_codes_of_states_are_not_taken_for_noise(space):
    rng, bonus = np.random.default_rng(0), counting(space)
    for _ in range(100):
        bonus.add(walk(rng.choice([0, 10, 30, 40], 30)), 0.0)
    assert paid(bonus, [0, 20])[0] > 3


def test_images_are_pooled_and_parts_are_joined():
    space = Dict(camera=Box(0, 255, (48, 32, 3), np.uint8), mode=Discrete(9))
    read = Readings(space)
    found = read({"mode": np.array([7]), "camera": np.full((1, 48, 32, 3), 255, np.uint8)})
    assert found.tolist() == [[255 * 3 * 2] * (16 * 16 * 3) + [7]]
    assert read.categorical.tolist() == [False] * (16 * 16 * 3) + [True]


def fed(settings, rounds=90):
    """A learner after steps of three environments. An observation holds its own step's id."""
    made = context(Box(0, np.inf, (2,)), 3)
    learner = settings.make_learner(settings.make_policy(made.spaces), made)
    rng, envs, log = np.random.default_rng(0), np.arange(3), []
    obs, first = np.float32(np.column_stack([envs, np.zeros(3)])), np.ones(3, bool)
    for _ in range(rounds):
        action, extras = learner.act(Waiting(obs, envs, first))
        following = np.float32(
            np.column_stack([obs[:, 0] + 3, obs[:, 1] + rng.integers(2, size=3)])
        )
        terminated, truncated = rng.random((2, 3)) < 0.1
        reward = rng.normal(size=3).astype(np.float32)
        log.append(Transitions(obs, action, reward, following, terminated, truncated, envs, extras))
        learner.learn(log[-1], 0.0)
        first = terminated | truncated
        obs = np.where(first[:, None], following * np.float32([1, 0]), following)
    return learner, log


@pytest.mark.parametrize("more", [{}, {"sampler": "proportional"}, {"memory": 4}])
def test_a_batch_holds_the_present_bonus_of_each_step_in_its_window(more):
    settings = DQN(
        exploration_bonus=1, gamma=GAMMA, capacity=100, learning_starts=260, hidden=(4,), **more
    )
    learner, log = fed(settings)
    batches, (rewards, ends) = learner.batches, np.hstack([(s.reward, s.terminated) for s in log])
    single = np.r_[np.zeros(170), batches.bonus.of_latest(ends[170:] > 0)]
    single += rewards / batches.reward_scale()
    batch = batches.sample(0.0)
    obs = batch.obs[HISTORY].obs[batch.obs[HISTORY].rows] if settings.memory else batch.obs
    starts = obs[:, 0].astype(int)
    expected = [
        sum(GAMMA**ahead * single[start + 3 * ahead] for ahead in range(steps))
        for start, steps in zip(starts, batch.steps, strict=True)
    ]
    np.testing.assert_allclose(batch.reward, expected, rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(batches.buffer.replay.read().reward, rewards[170:])


def test_the_counts_resume_exactly():
    rng, space = np.random.default_rng(0), Box(-np.inf, np.inf, (6,), np.float64)
    paths = [readings(rng, rng.normal(size=300).cumsum()) for _ in range(9)]
    unbroken, resumed = counting(space, 500), counting(space, 500)
    for path in paths:
        np.testing.assert_array_equal(paid(unbroken, path), paid(resumed, path))
        state, resumed = deepcopy(resumed.state_dict()), counting(space, 500)
        resumed.load_state_dict(state)


@pytest.mark.parametrize("plain", [DQN(learning_starts=200), PPO(rollout_steps=40, epochs=1)])
def test_the_reward_scale_is_that_of_the_reward_alone(plain):
    with_bonus = type(plain)(**plain.chosen(), exploration_bonus=5)
    assert fed(with_bonus)[0].reward_scale() == fed(plain)[0].reward_scale() != 1


def test_it_needs_a_unit():
    with pytest.raises(ValueError, match="exploration_bonus needs normalize_rewards"):
        SAC(exploration_bonus=1, normalize_rewards=False).check()


class Lock(gym.Env):
    """Eight right moves in a row pay 100, and a wrong one starts again. Leaving pays 1."""

    observation_space, action_space = Discrete(9), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stage = self.steps = 0
        return 0, {}

    def step(self, action):
        self.stage, self.steps = (self.stage + 1) * (action == self.stage % 3), self.steps + 1
        reward = 100.0 * (self.stage == 8) + (action == 3)
        return self.stage, reward, reward > 0, self.steps == 30, {}


@pytest.mark.parametrize(("weight", "score"), [(0, 1), (1, 100)])
def test_it_leads_past_a_decoy_and_stays_out_of_the_scores(weight, score, tmp_path):
    algorithm = DQN(exploration_bonus=weight, hidden=(32,), train_every=4, target_every=25)
    run = relive.train(
        Lock, algorithm, steps=20_000, num_envs=8, seed=0, out=tmp_path, eval_episodes=1
    )
    assert list(relive.evaluate(run.agent, Lock, episodes=1)) == [score]
    assert {line["eval_return"] for line in run.metrics if "eval_return" in line} <= {0, 1, 100}

"""Categorical targets, scaled rewards and held noise, against numbers worked out by hand."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import relive
from relive.base.peers import Peers
from relive.learners.exploration import HeldNoise
from relive.learners.reward_scale import RewardScale
from relive.policies.heads import projected
from relive.policies.policy import Spaces


def test_projection_shares_each_probability_between_its_neighbours():
    probabilities = torch.tensor([[0.5, 0.25, 0.25], [0.2, 0.3, 0.5]])
    values = torch.tensor([[-0.5, 0.0, 1.5], [-9.0, 2.0, 9.0]])
    expected = [[0.125, 0.375 + 0.25 + 0.0625, 0.1875], [0.2, 0, 0.8]]
    torch.testing.assert_close(projected(probabilities, values, 2.0), torch.tensor(expected))


def test_rewards_are_scaled_by_the_deviation_of_the_returns_or_by_the_largest():
    scale, env = RewardScale(1, gamma=0.5), np.array([0])

    def measured(*steps):
        for reward, ended in steps:
            scale.add(np.float32([reward]), env, np.array([ended]))
        scale.renew(Peers())
        return scale.value

    assert measured((0, True)) == 1
    scale = RewardScale(1, gamma=0.5)
    assert measured((4, False), (4, True), (-4, False)) == pytest.approx(np.std([4, 6, -4]))
    assert measured(*[(0, True)] * 200, (100, True)) == 20


@pytest.mark.parametrize(("window", "deviation"), [(0, (1e6 / 41 + 40 / 41) ** 0.5), (100, 1)])
def test_a_window_forgets_the_returns_of_early_play(window, deviation):
    scale = RewardScale(1, gamma=0, bounded=False, window=window)
    for size in [1_000] + 40 * [1]:
        scale.add_returns(np.tile([size, -size], 50))
        scale.renew(Peers())
    assert scale.value == pytest.approx(deviation)


def test_noise_is_held_for_k_steps_or_more_with_chance_one_in_k():
    rng = np.random.default_rng(0)
    held = HeldNoise(3, 2, longest=4, rng=rng)
    noise = np.array([held(np.array([2, 0]), rng.random((2, 2))) for _ in range(8_000)])
    _, lengths = np.unique(noise[:, :, 0], return_counts=True)
    shares = [np.mean(lengths >= k) for k in range(1, 6)]
    assert shares == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4, 0], abs=0.02)


def test_a_temperature_in_the_units_of_the_reward_leaves_rewards_unscaled():
    for algorithm in relive.SAC(temperature=0.2), relive.SAC(normalize_rewards=False):
        assert (algorithm.normalize_rewards, algorithm.bins) == (False, 0)
    assert relive.SAC(temperature=0.2, normalize_rewards=True).bins == relive.SAC().bins > 0
    with pytest.raises(ValueError, match="normalize_rewards"):
        relive.SAC(bins=10, normalize_rewards=False).check()


@pytest.mark.parametrize("kind", [relive.DQN, relive.PPO, relive.SAC])
def test_naming_a_default_changes_nothing(kind):
    for name, value in kind().values().items():
        assert kind(**{name: value}) == kind()


def test_ppo_starts_with_the_spread_that_it_is_given():
    box = gym.spaces.Box(-1, 1, (2,))
    policy = relive.PPO(initial_std=0.25).make_policy(Spaces(box, box))
    torch.manual_seed(0)
    actions, _ = policy.decide(torch.zeros(4_000, 2), torch.zeros(4_000, 0), deterministic=False)
    assert actions.std().item() == pytest.approx(0.25, abs=0.01)

import gymnasium as gym
import numpy as np
import pytest

import relive
from relive.base.experience import Transitions
from relive.base.peers import Peers
from relive.learners.horizon import Horizon


def gamma_after(reward, *, terminates=False, episodes=200, length=40):
    """`reward` is a function of the episode and the step."""
    horizon, ids = Horizon(0.9, length, 1), np.zeros(1, int)
    for episode, step in np.ndindex(episodes, length):
        last, earned = np.array([step == length - 1]), np.array([reward(episode, step)], float)
        ends = last & terminates, last & (not terminates)
        horizon.add(Transitions(None, None, earned, None, *ends, ids), episode / episodes)
    horizon.settle(Peers())
    return horizon.gamma


def test_only_a_stalled_policy_that_earns_early_lengthens_it():
    assert gamma_after(lambda _, step: step < 10) == 1 - 1 / 40
    assert gamma_after(lambda _, step: -(step >= 10)) == 1 - 1 / 40
    assert gamma_after(lambda _, step: 1) == 0.9
    assert gamma_after(lambda _, step: -1) == 0.9
    assert gamma_after(lambda _, step: step >= 10) == 0.9
    assert gamma_after(lambda episode, step: 1.02**episode * (step < 10)) == 0.9
    assert gamma_after(lambda _, step: step < 10, terminates=True) == 0.9


def test_discounts_become_powers_of_the_new_gamma():
    horizon = Horizon(0.9, 100, 1)
    horizon.gamma = 0.99
    found = horizon.lengthened(np.array([0.9, 0.729, 0], np.float32))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, [0.99, 0.970299, 0], rtol=1e-6)


class Orchard(gym.Env):
    """Picking pays 1 at each step. Felling pays 8, after which nothing grows."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stands, self.age = True, 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        reward = self.stands * (8.0 if action else 1.0)
        self.stands, self.age = self.stands and not action, self.age + 1
        return np.array([self.stands], np.float32), reward, False, self.age == 30, {}


@pytest.mark.parametrize(("longest", "best"), [(0, 8), (30, 30)])
def test_it_finds_the_patient_policy(longest, best, tmp_path):
    dqn = relive.DQN(gamma=0.7, longest_horizon=longest, n_step=1, hidden=(32,), target_every=10)
    run = relive.train(Orchard, dqn, steps=8_000, num_envs=4, out=tmp_path, eval_episodes=0)
    assert relive.evaluate(run.agent, Orchard, episodes=1) == [best]
    relive.resume(tmp_path, env=Orchard, steps=8_100)
    more = relive.train(Orchard, init_from=tmp_path, steps=1, out=tmp_path / "more")
    assert (
        f"gamma = {1 - 1 / longest if longest else 0.7}"
        in (more.folder / "config.toml").read_text()
    )

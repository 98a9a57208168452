"""What wrappers do to a goal environment's `compute_reward`."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from goal_environments import BitFlipping

from relive.base.errors import UsageError
from relive.collect.environments import EnvFactory
from relive.collect.goals import goal_functions

bits = functools.partial(BitFlipping, 5)


class Tenfold(gym.Wrapper):
    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, 10 * reward + 3, *rest


class Fee(gym.Wrapper):
    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, reward - action, *rest


class HalvedGoals(gym.ObservationWrapper):
    def observation(self, obs):
        return {key: part / 2 for key, part in obs.items()}


def vector():
    return gym.wrappers.vector.TransformReward(
        gym.vector.SyncVectorEnv([bits] * 2), lambda r: 2 * r
    )


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: gym.wrappers.TransformReward(bits(), lambda reward: 10 * reward), [0, -10]),
        (lambda: gym.wrappers.ClipReward(Tenfold(bits()), -5, 5), [3, -5]),
        (lambda: Fee(bits()), [0, -1]),
        (vector, [0, -2]),
    ],
    ids=["scaled", "stacked", "cost of acting", "vector"],
)
def test_rewards_are_in_the_wrappers_units(make, expected):
    goal = np.ones(5, np.int8)
    with goal_functions(EnvFactory(make)) as functions:
        found = [functions.compute_reward(achieved, goal, {}) for achieved in (goal, 0 * goal)]
    assert found == pytest.approx(expected)


def test_a_wrapper_that_changes_goals_needs_a_function_of_its_own():
    class Knowing(HalvedGoals):
        def compute_reward(self, achieved, desired, info):
            return 7

    with (
        pytest.raises(UsageError, match="changes the goals"),
        goal_functions(EnvFactory(bits, wrappers=(HalvedGoals,))),
    ):
        pass
    with goal_functions(EnvFactory(bits, wrappers=(Knowing,))) as functions:
        assert functions.compute_reward(0, 0, {}) == 7

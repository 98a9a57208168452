"""Costs come with each transition and are summed by episode, whatever steps the environments."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

from relive.base.errors import UsageError
from relive.base.experience import Decision
from relive.collect.actors.factory import ActorEnvFactory
from relive.collect.actors.pool import Plan
from relive.collect.collector import Collector
from relive.collect.environments import EnvFactory
from relive.collect.stepper import ObservationOptions

KEYS = "cost", "plant/wear"


class Counter(gym.Env):
    """Step k of 2 to 4 costs k. Only the second step tells of wear, and a reset tells nonsense."""

    observation_space = gym.spaces.Box(0, 9, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, cost=float):
        self.cost = cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.length = 0, self.np_random.integers(2, 5)
        return np.zeros(1, np.float32), {"cost": 1000.0}

    def step(self, action):
        self.steps += 1
        info = {"cost": self.cost(self.steps)} | (
            {"plant": {"wear": True}} if self.steps == 2 else {}
        )
        return np.float32([self.steps]), 0.0, self.steps == self.length, False, info


def act(waiting):
    return Decision(np.zeros(len(waiting.env_ids), int), waiting.env_ids)


def vector(mode):
    return VectorWrapper(SyncVectorEnv([Counter] * 3, autoreset_mode=mode))


OPTIONS = ObservationOptions(costs=KEYS)
FACTORIES = {
    "list": EnvFactory(Counter, options=OPTIONS),
    "actors": ActorEnvFactory(Counter, options=OPTIONS, plan=Plan(1, 3, 60, 0)),
    **{mode.name: EnvFactory(partial(vector, mode), options=OPTIONS) for mode in AutoresetMode},
}


@pytest.mark.parametrize("name", FACTORIES)
def test_costs_come_with_their_steps_and_are_summed(name):
    with FACTORIES[name].opened(3, seed=0) as source:
        for _ in range(30):
            step = source.collect(act)
            costs, own = step.extras
            count = step.next_obs[:, 0]
            np.testing.assert_array_equal(costs.T, [count, np.where(count == 2, 1, np.nan)])
            np.testing.assert_array_equal(own, step.env_ids)
        episodes = source.pop_episodes()
    assert {episode.length for episode in episodes} == {2, 3, 4}
    for _, _, length, info in episodes:
        assert info == {"cost_sum": length * (length + 1) / 2, "plant/wear_sum": 1}


def test_an_open_episode_keeps_its_sums_in_a_checkpoint():
    first, second = (Collector(Counter(), seed=seed, costs=KEYS) for seed in (0, 1))
    first.collect(act)
    second.load_state_dict(first.state_dict())
    assert second.open_sums(0) == {"cost_sum": 1, "plant/wear_sum": 0}


@pytest.mark.parametrize("bad", [np.nan, np.inf, "high", np.ones(2)])
def test_a_cost_that_is_no_number_is_refused(bad):
    with pytest.raises(UsageError, match=r"info\['cost'\] has a limit.*step 1 of an episode"):
        Collector(Counter(lambda _: bad), costs=KEYS).collect(act)

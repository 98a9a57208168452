"""Episodes by their seeds, and environments of which only one copy can be open."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stranger_envs import Cue, tiny

import relive
from relive.base.errors import UsageError
from relive.base.experience import Decision
from relive.collect.actors.factory import ActorEnvFactory
from relive.collect.actors.pool import Plan
from relive.collect.environments import EnvFactory


def push_left(waiting):
    return Decision(np.zeros(len(waiting.env_ids), int))


def length_from(seed):
    env, steps = gym.make("CartPole-v1"), 1
    env.reset(seed=seed)
    while not env.step(0)[2]:
        steps += 1
    return steps


@pytest.mark.parametrize("actors", [0, 2])
def test_begun_episodes_have_consecutive_seeds_and_then_rest(actors):
    factory = EnvFactory("CartPole-v1")
    if actors:
        factory = ActorEnvFactory.around(factory, plan=Plan(actors, 4, 60))
    with factory.opened(4, 7, training=False) as source:
        assert source.episode_limit == 500
        for seed, count in (7, 4), (20, 1), (30, 3):
            assert source.begin(seed, count) == count
            episodes, steps = [], 0
            while len(episodes) < count:
                steps += len(source.collect(push_left).env_ids)
                episodes += source.pop_episodes()
            expected = [length_from(seed + j) for j in range(count)]
            assert [one.length for one in sorted(episodes)] == expected
            assert steps == sum(expected)


class Licensed(Cue):
    """Takes the one licence when it is made, or else at its first reset."""

    def __init__(self, holders, when):
        super().__init__(length=5)
        self.holders = holders
        if when == "made":
            self.check_out()

    def check_out(self):
        if self.holders and self not in self.holders:
            raise OSError("The licence is in use.")
        self.holders[:] = [self]

    def reset(self, *, seed=None, options=None):
        self.check_out()
        return super().reset(seed=seed)

    def close(self):
        self.holders[:] = [one for one in self.holders if one is not self]


def only_one(kind):
    if kind == "shared":
        env = Cue(length=5)
        return lambda: env
    return partial(Licensed, [], kind)


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("kind", ["made", "reset", "shared"])
def test_the_one_copy_trains_and_evaluates_as_separate_copies_do(kind, overlap, tmp_path):
    options = {"num_envs": 1, "eval_every": 16, "eval_episodes": 3, "overlap": overlap}
    runs = [
        tiny(env, tmp_path / name, capture=False, **options)
        for name, env in (("one", only_one(kind)), ("many", partial(Cue, length=5)))
    ]
    assert all("eval_return" in run.metrics[-1] for run in runs)
    one, many = (
        relive.load(tmp_path / name, best=False).policy.state_dict() for name in ("one", "many")
    )
    assert all((one[name] == many[name]).all() for name in many)


def test_training_takes_the_one_copy_that_opens_and_a_broken_environment_still_fails():
    with EnvFactory(only_one("made")).opened(8, 0) as source:
        assert source.num_envs == 1
    with (
        pytest.raises(OSError, match="licence"),
        EnvFactory(only_one("made").func, {"holders": [0], "when": "made"}).opened(8, 0),
    ):
        pass
    with pytest.raises(UsageError, match="twice"), EnvFactory(only_one("shared")).opened(2, 0):
        pass


def test_more_copies_than_the_machine_can_hold_are_refused_at_once(tmp_path):
    with pytest.raises(UsageError, match=r"GB of memory.*--num-envs"):
        relive.train("CartPole-v1", relive.PPO(), num_envs=10**10, out=tmp_path)

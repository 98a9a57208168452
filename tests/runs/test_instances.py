"""An instance of a registered environment is not always what its id makes."""

import gymnasium as gym
import pytest
from stranger_envs import tiny

import relive
from relive.base.errors import UsageError


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("CartPole-v1", max_episode_steps=5),
        lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: reward / 2),
    ],
)
def test_its_id_does_not_stand_in_for_it(make, tmp_path):
    tiny(make(), tmp_path, eval_env=make())
    with pytest.raises(UsageError, match="eval_env that it had"):
        relive.resume(tmp_path, steps=128, env=make())
    with pytest.raises(UsageError, match="environment that it had"):
        relive.resume(tmp_path, steps=128, env=gym.make("CartPole-v1"), eval_env=make())
    assert relive.resume(tmp_path, steps=128, env=make(), eval_env=make()).steps == 128

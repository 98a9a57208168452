"""An environment is more than its id: wrappers and a time limit count too."""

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


def test_a_run_is_no_baseline_without_its_wrappers(tmp_path):
    def mirrored(env):
        return gym.wrappers.TransformObservation(env, lambda obs: -obs, None)

    earlier = tiny("CartPole-v1", tmp_path / "a", wrappers=[mirrored]).folder
    with pytest.raises(UsageError, match=r"mirrored.*would play without"):
        tiny("CartPole-v1", tmp_path / "b", baseline=earlier)
    run = tiny("CartPole-v1", tmp_path / "b", baseline=earlier, wrappers=[mirrored])
    assert "baseline_return" in run.metrics[0]

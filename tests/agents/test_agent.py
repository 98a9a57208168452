from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stranger_envs import TINY, Cue, tiny
from toy_envs import Aim, Match, Recall

import relive
from relive.agents.known_masks import WithKnownMasks
from relive.base.errors import UsageError


@pytest.mark.parametrize("algorithm", [TINY, relive.DQN(hidden=(8,), quantiles=2)])
def test_probabilities_follow_the_action_and_the_mask(algorithm, tmp_path):
    agent = tiny(Match, tmp_path, algorithm, eval_episodes=0).agent
    chances = agent.probabilities(0, mask=[1, 0, 1])
    assert (chances[1], chances.sum()) == (0, pytest.approx(1))
    assert 5 + chances.argmax() == agent.act(0, mask=[1, 0, 1])
    assert agent.probabilities(np.array([0, 1])).shape == (2, 3)
    assert agent.values(np.array([0, 1])).shape == ((2,) if algorithm is TINY else (2, 3))
    assert algorithm is TINY or 5 + agent.values(0).argmax() == agent.act(0)


def test_values_are_in_the_units_of_the_reward(tmp_path):
    ppo = relive.PPO(rollout_steps=8, hidden=(8,), learning_rate=0.02, gamma=0)
    wrappers = [lambda env: gym.wrappers.TransformReward(env, lambda reward: 1e3 * (1 + reward))]
    run = tiny(Cue, tmp_path, ppo, steps=512, eval_episodes=0, wrappers=wrappers)
    assert 1_400 < run.agent.values([1.0]) < 2_200


def test_asking_does_not_move_the_memory_on(tmp_path):
    agent = tiny(Recall, tmp_path, relive.PPO(memory=4), steps=1, eval_episodes=0).agent
    obs, _ = Recall().reset(seed=0)
    before, chances = agent.values(obs), agent.probabilities(obs)
    assert (chances["door"][2], chances["push"], agent.values(obs)) == (0, None, before)
    agent.act(obs)
    assert agent.values(obs) != before


def test_continuous_actions_have_a_value_and_no_probabilities(tmp_path):
    agent = tiny(Aim, tmp_path, relive.SAC(hidden=(8,)), steps=1, eval_episodes=0).agent
    assert np.isfinite(agent.values([1500, 2500]).item())
    with pytest.raises(UsageError, match="discrete actions"):
        agent.probabilities([1500, 2500])


def only_the_cue(env):
    return {"action_mask": np.int8([1 - env.cue, env.cue])}


def test_an_agent_remembers_the_masks_of_discrete_observations(tmp_path, caplog):
    make = partial(Cue, spaces.Discrete(2, start=3), lambda cue, _: 3 + cue, info=only_the_cue)
    tiny(make, tmp_path)
    line = relive.resume(tmp_path, env=make, steps=128).metrics[-1]
    assert line["return"] == line["eval_return"] == 4
    agent = relive.load(tmp_path)
    assert agent.probabilities(np.array([3, 4])).tolist() == [[1, 0], [0, 1]]
    assert agent.act(3, mask=[0, 1]) == 1
    assert relive.evaluate(agent, make, episodes=1) == [4]
    assert not caplog.messages
    exported = WithKnownMasks(agent.policy, agent.spaces, agent.traits.known_masks)
    action, _ = exported.decide(torch.tensor([4, 3]), torch.zeros(2, 0), deterministic=False)
    assert action.tolist() == [1, 0]


@pytest.mark.parametrize("info_mask", [None, True])
def test_other_observations_use_the_mask_when_asked_and_warn_otherwise(info_mask, tmp_path, caplog):
    run = tiny(partial(Cue, info=only_the_cue), tmp_path, info_mask=info_mask)
    assert (run.metrics[-1]["return"] == 4) is bool(info_mask)
    assert len(caplog.messages) == (not info_mask)

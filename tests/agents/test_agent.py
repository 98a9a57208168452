from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stranger_envs import TINY, Cue, tiny
from torch import nn
from toy_envs import Aim, Match, Recall

import relive
from relive.base.errors import UsageError
from relive.policies.policy import Spaces
from relive.runs.weights import Weights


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
    agent = tiny(Recall, tmp_path, relive.PPO(memory=4), steps=16, eval_episodes=0).agent
    obs, _ = Recall().reset(seed=0)
    before, chances = agent.values(obs), agent.probabilities(obs)
    assert (chances["door"][2], chances["push"], agent.values(obs)) == (0, None, before)
    agent.act(obs)
    assert agent.values(obs) != before


def test_continuous_actions_have_a_value_and_no_probabilities(tmp_path):
    agent = tiny(Aim, tmp_path, relive.SAC(hidden=(8,)), steps=16, eval_episodes=0).agent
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
    exported = agent.standalone()[0]
    action, _ = exported.decide(torch.tensor([4, 3]), torch.zeros(2, 0), deterministic=False)
    assert action.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("space", "show", "unknown"),
    [
        (None, None, np.float32([1])),
        (spaces.Discrete(3), lambda cue, _: cue, 2),
        (spaces.Discrete(2), lambda cue, total: total % 2, 0),
    ],
    ids=["no table", "never seen", "seen with two masks"],
)
def test_an_agent_that_cannot_know_the_mask_needs_it(space, show, unknown, tmp_path):
    make = partial(Cue, space, show, info=only_the_cue)
    agent = tiny(make, tmp_path, info_mask=True).agent
    with pytest.raises(UsageError, match=r"mask=info\['action_mask'\]"):
        agent.act(unknown)
    assert [agent.act(unknown, mask) for mask in ([1, 0], [0, 1])] == [0, 1]
    assert "action_mask" in agent.standalone()[1].observation.spaces


def test_best_weights_from_before_a_second_mask_was_seen_need_masks_too(tmp_path):
    def info(env):
        return {"action_mask": np.int8([1, env.total < 12])}

    make, lengths = partial(Cue, spaces.Discrete(1), lambda *_: 0, info=info), iter([1, 5, 1])
    paid = partial(gym.wrappers.TransformReward, func=lambda _: 1)
    options = {"eval_episodes": 1, "steps": 128, "wrappers": [paid]}
    run = tiny(make, tmp_path, eval_env=lambda: make(length=next(lengths)), **options)
    assert Weights.read(tmp_path).step == 64
    with pytest.raises(UsageError, match="mask="):
        run.agent.act(0)


class Attends(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.TransformerEncoderLayer(2, 2, 4, 0.0, batch_first=True)

    def forward(self, rows):
        return self.attend(rows, src_key_padding_mask=rows[..., 0] == 0).mean(1)


class Log(nn.Module):
    def forward(self, values):
        return values.log()


def untrained(algorithm, observation, action):
    both = Spaces(observation, action)
    return relive.Agent(algorithm.make_policy(both).eval(), both)


def test_attention_over_no_entities_gives_what_it_gave_in_training():
    algorithm = relive.PPO(encoder=Attends(), normalize_observations=False)
    agent = untrained(algorithm, spaces.Box(0, 1, (3, 2)), spaces.Box(-1, 1, (1,)))
    trained, _ = agent.policy.decide(torch.zeros(1, 3, 2), torch.zeros(1, 0), deterministic=True)
    assert agent.act(np.zeros((3, 2))) == pytest.approx(trained.detach()[0].numpy())


@pytest.mark.parametrize("kind", [relive.PPO, relive.DQN, relive.SAC])
def test_nan_is_never_played(kind):
    action = spaces.Box(-1, 1, (1,)) if kind is relive.SAC else spaces.Discrete(2)
    algorithm = kind(encoder=Log(), hidden=(4,), normalize_observations=False)
    agent = untrained(algorithm, spaces.Box(-1, 1, (1,)), action)
    assert agent.act([0.5]) in action
    for ask in agent.act, agent.values:
        with pytest.raises(UsageError, match="NaN"):
            ask([-0.5])


@pytest.mark.parametrize("lost", [["best.safetensors"], ["best.safetensors", "metrics.jsonl"]])
def test_the_latest_weights_do_not_stand_in_for_lost_best_ones(lost, tmp_path):
    tiny(Cue, tmp_path)
    for name in lost:
        (tmp_path / name).unlink()
    with pytest.raises(UsageError, match="best=False"):
        relive.load(tmp_path)
    assert relive.load(tmp_path, best=False).act([0.0]) in (0, 1)

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from toy_envs import Aim, Forever, Match, Recall

import relive
from relive.base.errors import UsageError
from relive.policies.policy import Spaces


def mean_return(env, out, steps, **settings):
    relive.train(env, relive.PPO(**settings), steps=steps, out=out, eval_episodes=0)
    return np.mean(relive.evaluate(out, env, episodes=100))


@pytest.mark.parametrize(
    "env", [{"shown": "nested"}, {"masks": "key"}, {"shown": "vector", "masks": "method"}]
)
def test_the_defaults_learn_a_discrete_task(env, tmp_path):
    assert mean_return(partial(Match, **env), tmp_path, 3_000) == 1


def test_it_learns_from_images(tmp_path):
    assert mean_return(partial(Match, "image"), tmp_path, 1_024, epochs=2, rollout_steps=16) == 1


def test_the_defaults_learn_a_badly_scaled_continuous_task(tmp_path):
    assert mean_return(Aim, tmp_path, 15_000) > -0.15  # The best constant action scores -0.45.


def test_memory_solves_what_nothing_else_can_with_masks_and_structured_actions(tmp_path):
    settings = {"epochs": 4, "rollout_steps": 30, "learning_rate": 5e-3, "hidden": (32,)}
    assert mean_return(Recall, tmp_path / "without", 5_000, **settings) < 0.65
    assert mean_return(Recall, tmp_path / "with", 5_000, memory=16, **settings) == 1

    agent, env = relive.load(tmp_path / "with"), Recall()
    for seed in range(10):
        agent.reset()
        obs, _ = env.reset(seed=seed)
        for _ in range(4):
            obs, reward, *_ = env.step(agent.act(obs))
        assert reward == 1


def test_an_update_starts_from_the_probabilities_that_acted(tmp_path):
    """Memory, sequences cut by the rollout and moving normalisers must all line up for this."""
    algorithm = relive.PPO(
        memory=8, sequence_length=3, rollout_steps=7, learning_rate=1e-12, epochs=1
    )
    run = relive.train(Recall, algorithm, steps=300, out=tmp_path, eval_episodes=0, log_every=56)
    assert max(abs(line.get("kl", 0)) for line in run.metrics) < 1e-7
    assert sum("kl" in line for line in run.metrics) == 5


@pytest.mark.parametrize("memory", [0, 4])
@pytest.mark.parametrize(("truncates", "expected"), [(True, 1 / (1 - 0.5)), (False, 1)])
def test_truncation_bootstraps_and_termination_does_not(truncates, expected, memory, tmp_path):
    algorithm = relive.PPO(
        gamma=0.5,
        rollout_steps=2,
        epochs=5,
        learning_rate=0.01,
        memory=memory,
        normalize_rewards=False,
        normalize_observations=False,
    )
    run = relive.train(
        partial(Forever, truncates), algorithm, steps=480, out=tmp_path, eval_episodes=0
    )
    policy = run.agent.policy
    features, _ = policy.perceive(torch.ones(1, 1), torch.zeros(1, memory))
    assert policy.value(features).item() == pytest.approx(expected, abs=0.15)


def test_the_kl_limit_cuts_an_update_short(tmp_path):
    algorithm = relive.PPO(target_kl=1e-4, learning_rate=0.01)
    run = relive.train(Match, algorithm, steps=512, out=tmp_path, eval_episodes=0)
    assert 1 < run.metrics[-1]["minibatches"] < 5


def test_a_mask_without_a_legal_action_is_an_error(tmp_path):
    def make():
        env = Match(masks="method")
        env.action_masks = lambda: [False] * 3
        return env

    for algorithm in (relive.PPO(), relive.PPO(memory=4), relive.DQN()):
        with pytest.raises(UsageError, match="no legal action"):
            relive.train(make, algorithm, out=tmp_path, overwrite=True)


def test_the_cartpole_preset_solves_it(tmp_path):
    relive.train("CartPole-v1", relive.PPO(), steps=50_000, out=tmp_path)
    assert np.mean(relive.evaluate(tmp_path, episodes=20)) >= 475


def test_relus_have_a_gradient_on_a_constant_observation():
    given = Spaces(gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(3))
    policy = relive.PPO(activation="relu").make_policy(given)
    (policy.actor(zero := torch.zeros(1, 1)).sum() + policy.critic(zero).sum()).backward()
    assert policy.actor[0].bias.grad.any()
    assert policy.critic[0].bias.grad.any()

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from toy_envs import Forever, Match

import relive
from relive.base.errors import UsageError
from relive.base.experience import Transitions
from relive.learners.learner import Context
from relive.policies.histogram import Histogram
from relive.policies.policy import Spaces

QUICK = {"hidden": (32,), "learning_starts": 100, "learning_rate": 5e-3, "batch_size": 32}


def train(env, out, steps=800, **settings):
    return relive.train(env, relive.DQN(**QUICK | settings), steps=steps, out=out, eval_episodes=0)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ({"shown": "number"}, {"sampler": "shuffled"}),
        ({"shown": "nested"}, {"sampler": "rank", "normalize_observations": True}),
        ({"shown": "image"}, {"frame_stack": 1, "learning_rate": 1e-3, "train_every": 4}),
        ({"shown": "vector", "masks": "method"}, {"sampler": "greedy", "dueling": True}),
        ({"shown": "vector", "masks": "key"}, {"bins": 32, "sampler": "proportional"}),
        (
            {"shown": "vector", "masks": "key"},
            {"sampler": "proportional", "dueling": True, "quantiles": 5, "n_step": 3},
        ),
    ],
)
def test_it_learns_with_options_combined(env, settings, tmp_path):
    train(partial(Match, **env), tmp_path, **settings)
    assert relive.evaluate(tmp_path, partial(Match, **env), episodes=30) == [1] * 30


def test_it_trains_the_users_module(tmp_path):
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16), nn.Dropout(0.1), nn.ReLU())
    before = encoder[0].weight.clone()
    train(partial(Match, "vector"), tmp_path, encoder=encoder, hidden=())
    assert not torch.equal(encoder[0].weight, before)
    assert relive.evaluate(tmp_path, partial(Match, "vector"), encoder=encoder) == [1] * 10


@pytest.mark.parametrize("head", [{}, {"quantiles": 3}, {"bins": 32}], ids=str)
@pytest.mark.parametrize(("truncates", "expected"), [(True, 1 / (1 - 0.5)), (False, 1)])
def test_truncation_bootstraps_and_termination_does_not(truncates, expected, head, tmp_path):
    settings = {"gamma": 0.5, "target_every": 10, "final_epsilon": 1.0, **head}
    run = train(partial(Forever, truncates), tmp_path, **settings)
    assert run.agent.values(np.ones(1, np.float32)) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("quantiles", [0, 3])
def test_advantage_learning_widens_the_gap_and_keeps_the_best_value(quantiles, tmp_path):
    settings = {"advantage_learning": 0.5, "quantiles": quantiles, "final_epsilon": 1.0}
    run = train(partial(Match, "vector"), tmp_path, steps=1500, normalize_rewards=False, **settings)
    values = run.agent.policy(torch.eye(3)).detach().reshape(3, 3, -1).mean(2)
    # A wrong action pays 0, so its value q settles where q = 0 - 0.5 * (1 - q).
    assert values.numpy() == pytest.approx(np.where(np.eye(3), 1, -1), abs=0.05)
    assert run.agent.values(np.eye(3, dtype=np.float32)) == pytest.approx(np.eye(3), abs=0.05)


@pytest.mark.parametrize("quantiles", [0, 3])
def test_priorities_are_the_errors_of_the_action_taken(quantiles, monkeypatch):
    env = Forever(truncates=False)
    spaces = Spaces(env.observation_space, env.action_space)
    plain = {"normalize_rewards": False, "advantage_learning": 0, "n_step": 1}
    settings = relive.DQN(
        sampler="greedy", batch_size=2, learning_starts=2, quantiles=quantiles, **plain
    )
    policy = settings.make_policy(spaces)
    learner = settings.make_learner(policy, Context(spaces, num_envs=2, seed=0))
    values = policy(torch.ones(1, 1)).detach().reshape(2, -1).mean(1).numpy()
    updates = {}
    monkeypatch.setattr(
        learner.batches.buffer.replay,
        "update_priorities",
        lambda *pair: updates.update(zip(*pair, strict=True)),
    )
    obs, ended = np.ones((2, 1), np.float32), np.ones(2, bool)
    step = Transitions(
        obs, np.array([1, 0]), np.array([0.0, 7.0]), obs, ended, ~ended, np.arange(2)
    )
    learner.learn(step, 0.0)
    learner.batches.add(step)  # The store gets them with the next step.
    assert np.abs([updates[0], updates[1]]) == pytest.approx(
        [abs(values[1]), 7 - values[0]], abs=1e-5
    )


@pytest.mark.parametrize("bins", [24, 32, 101])
def test_a_histogram_keeps_the_mean_of_its_target(bins):
    values, histogram = torch.tensor([0, 0.01, -0.3, 1, 5, -20, 45]), Histogram(bins)
    means = histogram.values(histogram.around(values).log())
    assert means.tolist() == pytest.approx(values.tolist(), rel=0.01, abs=1e-5)


def test_bins_are_used_or_refused():
    for conflicting in {"quantiles": 5}, {"normalize_rewards": False}:
        settings = relive.DQN(bins=32, **conflicting)
        assert settings.bins == 32
        with pytest.raises(UsageError, match="bins"):
            settings.check()
    relive.DQN(bins=32, normalize_rewards=False, clip_rewards=True).check()
    with pytest.raises(UsageError, match="at least 24"):
        relive.DQN(bins=5)


def test_the_cartpole_preset_solves_it(tmp_path):
    relive.train("CartPole-v1", relive.DQN(), out=tmp_path)
    assert np.mean(relive.evaluate(tmp_path, episodes=20)) >= 475

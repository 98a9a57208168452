from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from toy_envs import Match

import relive
from relive.base.experience import Transitions
from relive.learners.learner import Context
from relive.learners.self_prediction import SelfPrediction
from relive.policies.policy import Spaces


@pytest.mark.parametrize("scale", [1, 1_000])
def test_the_loss_is_the_distance_from_standardised_features(scale):
    predictor = SelfPrediction(2)
    predictor.load_state_dict({"weight": 2 * torch.eye(2), "bias": torch.tensor([0.0, 1.0])})
    later = scale * torch.tensor([[3.0, 7.0], [9.0, 1.0]])  # Standardised: [-1, 1] and [1, -1].
    losses = predictor(torch.tensor([[1.0, 0.0], [0.5, 1.0]]), later)  # Guesses: [2, 1], [1, 3].
    assert losses.tolist() == pytest.approx([9 / 2, 16 / 2], rel=1e-4)


def test_it_learns_what_follows_where_there_is_no_reward():
    torch.manual_seed(0)
    settings = relive.DQN(
        encoder=nn.Linear(4, 8),
        self_prediction=1,
        n_step=1,
        batch_size=8,
        learning_starts=8,
        learning_rate=1e-2,
        target_every=1_000,
        normalize_observations=False,
    )
    cycle = Spaces(spaces.Box(0, 1, (4,)), spaces.Discrete(2))
    policy = settings.make_policy(cycle)
    learner = settings.make_learner(policy, Context(cycle, num_envs=4, seed=0))
    states, never = np.eye(4, dtype=np.float32), np.zeros(4, bool)
    wanted = nn.functional.layer_norm(policy.encoder(torch.eye(4)), (8,)).detach().roll(-1, 0)
    for turn in range(150):
        obs, next_obs = np.roll(states, -turn, 0), np.roll(states, -turn - 1, 0)
        step = Transitions(obs, np.zeros(4, int), np.zeros(4), next_obs, never, never, np.arange(4))
        learner.learn(step, 0.0)
    predictor = SelfPrediction(8)
    predictor.load_state_dict(
        {name: torch.as_tensor(array) for name, array in learner.state_dict()["predictor"].items()}
    )
    assert predictor(policy.encoder(torch.eye(4)), wanted).max() < 0.01


def test_it_changes_nothing_without_an_encoder_to_train(tmp_path):
    def values(weight):
        algorithm = relive.DQN(self_prediction=weight, learning_starts=20, batch_size=8)
        out = tmp_path / str(weight)
        run = relive.train(partial(Match, "vector"), algorithm, steps=60, out=out, eval_episodes=0)
        return run.agent.values(np.eye(3))

    assert np.array_equal(values(0), values(1))

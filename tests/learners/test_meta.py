import gymnasium as gym
import numpy as np
import pytest
import torch

import relive
from relive.base.experience import Transitions
from relive.learners.learner import Context
from relive.learners.meta import MetaLight, descend, meta_gradient
from relive.policies.policy import Spaces

SPACES = Spaces(gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(2))


def test_meta_gradients_match_the_closed_form_for_quadratics():
    # A step of 0.1 on 3 (w - 1)^2 takes 2 to 1.4, and scales any change of w by 0.4.
    start = torch.tensor([2.0])
    inner, outer = (lambda w: 3 * (w - 1).square().sum()), (lambda w: (w - 5).square().sum())
    loss, second = meta_gradient(start, [inner], outer, 0.1, 100)
    _, first = meta_gradient(descend(start, inner, 0.1, 100, traced=False), [], outer, 0.1, 100)
    assert [float(loss), float(first), float(second)] == pytest.approx([3.6**2, -7.2, -7.2 * 0.4])


@pytest.mark.parametrize("clip", [100, 0.2])
def test_the_second_order_gradient_matches_finite_differences(clip):
    torch.manual_seed(0)

    def regression():
        x, y = torch.randn(8, 3, dtype=torch.float64), torch.randn(8, dtype=torch.float64)
        return lambda w: ((x @ w[:9].view(3, 3)).tanh() @ w[9:] - y).square().mean()

    start, inner, outer = torch.randn(12).double(), [regression() for _ in range(3)], regression()

    def after_adapting(weights):
        for loss in inner:
            weights = weights.detach().requires_grad_()
            weights = weights - 0.3 * torch.autograd.grad(loss(weights), weights)[0].clamp(
                -clip, clip
            )
        return outer(weights)

    nudges = 1e-6 * torch.eye(12).double()
    slopes = [(after_adapting(start + n) - after_adapting(start - n)) / 2e-6 for n in nudges]
    torch.testing.assert_close(
        meta_gradient(start, inner, outer, 0.3, clip)[1], torch.stack(slopes)
    )


@pytest.mark.parametrize(("second_order", "factor"), [(False, 0.5**2), (True, 0.5**4)])
def test_the_global_update_starts_from_the_shared_weights(second_order, factor):
    settings = MetaLight(
        hidden=(),
        individual_updates=2,
        individual_learning_rate=0.5,
        second_order=second_order,
        optimizer="sgd",
        learning_rate=1,
        clip_gradient=100,
        huber=False,
        learning_starts=1,
    )
    policy = settings.make_policy(SPACES)
    torch.nn.init.zeros_(bias := policy.layers[-1].bias)
    learner = settings.make_learner(policy, Context(SPACES, num_envs=2, seed=0))
    obs, ended = np.zeros((2, 2), np.float32), np.ones(2, bool)
    step = Transitions(obs, np.zeros(2, int), np.array([2.0, 6]), obs, ended, ~ended, np.arange(2))
    learner.learn(step, 0)
    assert bias.tolist() == [0, 0]
    learner.learn(step, 0)
    # Each individual update halves a task's error, and the mean reward is 4.
    assert bias.tolist() == pytest.approx([4 * factor, 0])


class Guess(gym.Env):
    """Say the sign of the first number. The second shifts rewards by each task's own amount."""

    observation_space, action_space = SPACES
    _shift = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._shift = self._shift or self.np_random.normal()
        self._obs = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self._obs, {}

    def step(self, action):
        right = action == (self._obs[0] > 0)
        return self._obs, right + self._shift * self._obs[1], True, False, {}


def test_it_learns_what_the_tasks_share(tmp_path):
    settings = MetaLight(hidden=(16,), learning_rate=0.02, learning_starts=10, train_every=2)
    run = relive.train(Guess, settings, steps=1200, out=tmp_path, eval_episodes=0)
    obs = np.random.default_rng(0).uniform(-1, 1, (200, 2)).astype(np.float32)
    assert np.mean(run.agent.act(obs) == (obs[:, 0] > 0)) > 0.9


def test_a_run_resumes_exactly_between_global_updates(tmp_path):
    settings = MetaLight(
        hidden=(8,), individual_updates=3, second_order=True, learning_starts=10, target_every=4
    )
    options = {"steps": 80, "num_envs": 2, "log_every": 40, "eval_episodes": 0}
    whole = relive.train("CartPole-v1", settings, out=tmp_path / "whole", **options)
    cut = relive.train(
        "CartPole-v1", settings, out=tmp_path / "cut", callback=lambda _: False, **options
    )
    assert cut.steps == 40
    weights = [run.agent.policy.state_dict() for run in (whole, relive.resume(cut.folder))]
    torch.testing.assert_close(*weights, rtol=0, atol=0)

import gymnasium as gym
import numpy as np
import pytest
import torch

import relive
from relive.base.experience import Transitions, Waiting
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


@pytest.mark.parametrize(("second_order", "expected"), [(False, 4.75), (True, 1 + 3.75 * 9 / 16)])
def test_the_published_step_starts_from_the_first_tasks_weights(second_order, expected):
    settings = MetaLight(
        hidden=(),
        global_step="published",
        individual_updates=1,
        individual_learning_rate=0.5,
        second_order=second_order,
        optimizer="sgd",
        learning_rate=1,
        clip_gradient=100,
        huber=False,
        learning_starts=1,
    )
    policy = settings.make_policy(spaces := SPACES._replace(action=gym.spaces.Discrete(4)))
    torch.nn.init.zeros_(bias := policy.layers[-1].bias)
    learner = settings.make_learner(policy, Context(spaces, num_envs=2, seed=0))
    obs, ended = np.zeros((2, 2), np.float32), np.ones(2, bool)
    rewards = np.array([4.0, 6])
    learner.learn(Transitions(obs, np.zeros(2, int), rewards, obs, ended, ~ended, np.arange(2)), 0)
    # Over four actions a gradient is half the error, so an update leaves 3/4 of it. The first task
    # is then at 1, and the errors sum to 7.5. A further inner step scales the gradient by (3/4)^2.
    assert bias.tolist() == pytest.approx([expected, 0, 0, 0])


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


@pytest.mark.parametrize("task_per_episode", [False, True])
def test_a_run_resumes_exactly_between_global_updates(task_per_episode, tmp_path):
    settings = MetaLight(
        hidden=(8,),
        task_per_episode=task_per_episode,
        individual_updates=3,
        second_order=True,
        learning_starts=4,
        target_every=4,
    )
    options = {"steps": 80, "num_envs": 2, "log_every": 40, "eval_episodes": 0}
    whole = relive.train("CartPole-v1", settings, out=tmp_path / "whole", **options)
    cut = relive.train(
        "CartPole-v1", settings, out=tmp_path / "cut", callback=lambda _: False, **options
    )
    assert cut.steps == 40
    weights = [run.agent.policy.state_dict() for run in (whole, relive.resume(cut.folder))]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def play(learner, sides, steps, rng):
    """Task i pays for the sign of the first number times `sides[i]`. Gives each step's reward."""
    ids, ended, rewards = np.arange(len(sides)), np.ones(len(sides), bool), []
    for step in range(steps):
        obs = rng.uniform(-1, 1, (len(sides), 2)).astype(np.float32)
        action = learner.act(Waiting(obs, ids, ended)).action
        reward = (action == (obs[:, 0] * sides > 0)).astype(float)
        learner.learn(Transitions(obs, action, reward, obs, ended, ~ended, ids), step / steps)
        rewards.append(reward.mean())
    return rewards


def test_it_solves_conflicting_tasks_that_pooling_cannot():
    sides, rng, scores = np.array([1, -1]), np.random.default_rng(0), {}
    common = {"hidden": (16,), "huber": False, "individual_learning_rate": 0.3}
    for name, updates in ("pooled", 0), ("meta", 1):
        torch.manual_seed(0)
        settings = MetaLight(
            **common,
            individual_updates=updates,
            second_order=True,
            learning_rate=0.02,
            learning_starts=32,
        )
        policy = settings.make_policy(SPACES)
        learner = settings.make_learner(policy, Context(SPACES, num_envs=2, seed=0))
        training = np.mean(play(learner, sides, 400, rng)[-100:])

        # New tasks: 64 random steps each, then three updates from the weights as they are.
        settings = MetaLight(
            **common, individual_updates=4, learning_starts=62, initial_epsilon=1, final_epsilon=1
        )
        learner = settings.make_learner(policy, Context(SPACES, num_envs=2, seed=1))
        play(learner, sides, 64, rng)
        obs = torch.rand(500, 2) * 2 - 1
        own = torch.tensor(learner.state_dict()["weights"][0])
        right = [
            learner.values(weights, obs).argmax(1) == (obs[:, 0] * side > 0)
            for weights, side in zip(own, sides, strict=True)
        ]
        scores[name] = training, float(torch.stack(right).float().mean())
    assert max(scores["pooled"]) < 0.7
    assert min(scores["meta"]) > 0.85


def test_a_new_task_learns_from_its_own_episode_alone():
    settings = MetaLight(hidden=(), task_per_episode=True, learning_starts=3, batch_size=2)
    learner = settings.make_learner(settings.make_policy(SPACES), Context(SPACES, 2, seed=0))
    obs, never, updated = np.zeros((2, 2), np.float32), np.zeros(2, bool), []
    for step in range(8):
        reward, ended = np.full(2, float(step)), np.array([step == 3, step == 4])
        moved = Transitions(obs, np.zeros(2, int), reward, obs, never, ended, np.arange(2))
        updated.append(learner.learn(moved, 0) is not None)
    held = [learner.replay[task].read().reward.tolist() for task in range(2)]
    assert held == [[4, 5, 6, 7], [5, 6, 7]]
    assert updated == [False, False, True, True, False, False, True, True]


def test_a_task_that_ends_between_global_updates_still_moves_the_shared_weights():
    settings = MetaLight(
        hidden=(8,), task_per_episode=True, individual_updates=1000, learning_starts=4, batch_size=4
    )
    policy = settings.make_policy(SPACES)
    learner = settings.make_learner(policy, Context(SPACES, num_envs=1, seed=0))
    obs, ids, history = np.ones((1, 2), np.float32), np.arange(1), []
    for step in range(20):
        ended = np.array([step % 10 == 9])
        learner.learn(Transitions(obs, ids, np.ones(1), obs, ended, ended & False, ids), 0)
        history.append(torch.cat([each.detach().flatten() for each in policy.parameters()]))
    moved = [step for step in range(1, 20) if not torch.equal(history[step - 1], history[step])]
    assert moved == [9, 19]

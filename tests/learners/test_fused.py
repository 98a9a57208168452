"""The fused updates against autograd, under every option that they accept."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from torch import nn

from relive import DQN, PPO, SAC
from relive.base.masks import join_mask
from relive.base.peers import Peers
from relive.collect.stepper import space_with_mask
from relive.domains.atari.networks import small
from relive.learners.dqn import AutogradQ
from relive.learners.equations import Objective
from relive.learners.fused.dqn import FusedQ
from relive.learners.fused.ppo import FusedActorCritic
from relive.learners.fused.sac import FusedSoft
from relive.learners.ppo import AutogradActorCritic
from relive.learners.rollout import Minibatch
from relive.learners.sac import AutogradSoft
from relive.optim import Adam, Target
from relive.policies.encoders import use_bfloat16
from relive.policies.inputs import update_statistics
from relive.policies.policy import Spaces
from relive.replay import Batch
from relive.training.devices import private_torch

ROWS = 70
VECTOR, FRAMES = spaces.Box(-3, 5, (11,)), spaces.Box(0, 255, (4, 9, 8), np.uint8)
SCREENS = spaces.Box(0, 255, (4, 45, 38), np.uint8)
DISCRETE, BOX = spaces.Discrete(4, start=2), spaces.Box(-1, 1, (3, 1))
FRONTS = {
    "vector": lambda: (VECTOR, {"normalize_observations": False}),
    "normalised": lambda: (VECTOR, {"normalize_observations": True}),
    "dict": lambda: (spaces.Dict(a=VECTOR, b=spaces.Discrete(3)), {}),
    "own": lambda: (VECTOR, {"encoder": nn.Sequential(nn.Linear(11, 9), nn.GELU())}),
    "frames": lambda: (FRAMES, {"normalize_observations": True}),
    "raw-frames": lambda: (FRAMES, {"normalize_observations": False}),
}
STRIDED = {
    "nature": lambda: (SCREENS, {}),
    "atari-small": lambda: (SCREENS, {"encoder": small(SCREENS, DISCRETE)}),
}


@pytest.fixture(autouse=True)
def one_thread():
    """With more, convolutions are left to torch."""
    with private_torch(0):
        torch.set_num_threads(1)
        yield


class Case:
    """A policy with random weights, and random data for it."""

    def __init__(self, kind, front, action_space, masked=False, **settings):
        torch.manual_seed(0)
        self.rng, self.masked = np.random.default_rng(0), masked
        self.space, more = (FRONTS | STRIDED)[front]()
        full = space_with_mask(self.space, np.ones(4)) if masked else self.space
        self.spaces = Spaces(full, action_space)
        self.policy = kind(**{"hidden": (67, 20)} | settings | more).make_policy(self.spaces).eval()
        update_statistics(self.policy, self.obs(), Peers())

    def optimize(self, network):
        optimizer = Adam(network.parameters(), Peers())
        target = Target(network, optimizer)
        optimizer.weights += 0.1 * torch.randn_like(optimizer.weights)
        return optimizer, target.network

    def draw(self, space):
        batched = batch_space(space, ROWS)
        batched.seed(int(self.rng.integers(1000)))
        return batched.sample()

    def obs(self, final=False):
        if not self.masked:
            return self.draw(self.space)
        mask = self.rng.random((ROWS, 4)) < 0.4
        mask[:, 3] |= not final
        return join_mask(self.draw(self.space), mask)

    def numbers(self, *shape, low=-2.0):
        return self.rng.uniform(low, 2, (ROWS, *shape)).astype(np.float32)

    def batch(self):
        return Batch(
            self.obs(), self.draw(self.spaces.action), self.numbers(), self.obs(final=True),
            self.numbers(low=0), None, None, self.numbers(low=0), None, None,
        )  # fmt: skip


def assert_alike(optimizer, fused, autograd, rounding=2e-5):
    """Both calls leave the same gradient and return the same values."""
    outcomes = []
    for call in (fused, autograd):
        optimizer.gradient.zero_()
        outcomes.append([*map(np.asarray, call()), optimizer.gradient.numpy().copy()])
    assert np.abs(outcomes[1][-1]).max() > 1e-3
    for ours, theirs in zip(*outcomes, strict=True):
        np.testing.assert_allclose(
            ours, theirs, rtol=1e-4, atol=rounding * max(1, np.abs(theirs).max())
        )


@pytest.mark.parametrize("front", FRONTS)
def test_dqn(front):
    for dueling, masked, double, huber, gap in itertools.product([False, True], repeat=5):
        case = Case(DQN, front, DISCRETE, masked, dueling=dueling)
        optimizer, target = case.optimize(case.policy)
        assert FusedQ.accepts(case.policy)
        batch = case.batch()

        def through(kind, case=case, batch=batch, arguments=(target, double, huber, 0.7 * gap)):
            q = kind(case.policy, *arguments)
            return lambda: (q.values(batch.obs).copy(), *q.gradients(batch))

        assert_alike(optimizer, through(FusedQ), through(AutogradQ))


@pytest.mark.parametrize("front", STRIDED)
@pytest.mark.parametrize("bfloat16", [False, True])
def test_strided_convolutions_are_fused_in_float32(front, bfloat16):
    case = Case(DQN, front, DISCRETE, normalize_observations=True)
    if bfloat16:
        use_bfloat16(case.policy)
    optimizer, target = case.optimize(case.policy)
    fused, autograd = (kind(case.policy, target, True, True, 0) for kind in (FusedQ, AutogradQ))
    batch, calls = case.batch(), []
    both = lambda: fused.gradients(batch), lambda: autograd.gradients(batch)
    assert_alike(optimizer, *both, rounding=2**-8 if bfloat16 else 2e-5)

    first = next(module for module in case.policy.modules() if isinstance(module, nn.Conv2d))
    first.register_forward_hook(lambda *arguments: calls.append(arguments))
    fused.gradients(batch)
    assert bool(calls) == bfloat16


def test_one_observation_is_read_in_float32_whatever_the_precision():
    case = Case(DQN, "nature", DISCRETE)
    _, target = case.optimize(case.policy)
    one = case.obs()[:1]
    expected = AutogradQ(case.policy, target, True, True, 0).values(one)
    use_bfloat16(case.policy)
    values = FusedQ(case.policy, target, True, True, 0).values(one)
    np.testing.assert_allclose(values, expected, rtol=1e-4)


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize(
    ("action_space", "masked"), [(DISCRETE, False), (DISCRETE, True), (BOX, False)]
)
@pytest.mark.parametrize(
    ("activation", "hidden"), [("tanh", (67, 20)), ("relu", (5,)), ("tanh", ())]
)
def test_ppo(front, action_space, masked, activation, hidden):
    case = Case(PPO, front, action_space, masked, activation=activation, hidden=hidden)
    optimizer, _ = case.optimize(case.policy)
    assert FusedActorCritic.accepts(case.policy, case.spaces)
    fused, autograd = FusedActorCritic(case.policy, case.rng), AutogradActorCritic(case.policy)
    obs, memory = case.obs(), np.zeros((ROWS, 0), np.float32)
    action, log_prob, value, _ = fused.act(obs, memory)

    fresh = Minibatch(obs, action, log_prob, value, case.numbers(), value, memory)
    diagnosis = autograd.gradients(fresh, None, Objective(0.2, 0, 0, 1, 0))
    assert (diagnosis.kl, diagnosis.value_loss) == pytest.approx((0, 0), abs=1e-6)

    stale = fresh._replace(
        log_prob=log_prob + case.numbers(), value=value + case.numbers(), target=case.numbers()
    )
    for options in itertools.product([0, 1.5], [0, 0.7], [0.5], [0, 0.3]):
        arguments = stale, None, Objective(0.2, *options)
        assert_alike(
            optimizer,
            lambda arguments=arguments: fused.gradients(*arguments),
            lambda arguments=arguments: autograd.gradients(*arguments),
        )


def test_ppo_samples_by_its_probabilities():
    case = Case(PPO, "vector", DISCRETE, masked=True)
    case.optimize(case.policy)
    obs = join_mask(
        np.ones((20_000, 11), np.float32), np.tile([True, False, True, True], (20_000, 1))
    )
    action, log_prob, *_ = FusedActorCritic(case.policy, case.rng).act(obs, None)
    actions, first, counts = np.unique(action, return_index=True, return_counts=True)
    assert actions.tolist() == [2, 4, 5]
    assert counts / 20_000 == pytest.approx(np.exp(log_prob[first]), abs=0.015)


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("log_std_bias", [0.0, 2.0])
def test_sac(front, log_std_bias):
    case = Case(SAC, front, BOX)
    critic_optimizer, target = case.optimize(case.policy.critics)
    actor_optimizer, _ = case.optimize(case.policy.actor)
    actor_optimizer.weights[-3:] += log_std_bias  # Puts some rows beyond the clamp.
    assert FusedSoft.accepts(case.policy)
    both = FusedSoft(case.policy, target), AutogradSoft(case.policy, target)
    batch, noise = case.batch(), 0.3 * case.numbers(3)
    action = batch.action.reshape(ROWS, 3)

    np.testing.assert_allclose(*(soft.act(batch.obs, noise) for soft in both), atol=1e-5)
    critics = [lambda soft=soft: soft.critic_gradients(batch, action, noise, 0.3) for soft in both]
    assert_alike(critic_optimizer, *critics)
    critic_optimizer.gradient.zero_()
    actors = [lambda soft=soft: soft.actor_gradients(batch.obs, noise, 0.3) for soft in both]
    assert_alike(actor_optimizer, *actors)
    assert not critic_optimizer.gradient.any()


def test_what_is_not_recognised_is_left_to_autograd():
    assert not FusedQ.accepts(Case(DQN, "vector", DISCRETE, quantiles=3).policy)
    assert not FusedQ.accepts(Case(DQN, "vector", DISCRETE, hidden=(2000,)).policy)
    for case in (
        Case(PPO, "vector", DISCRETE, memory=4),
        Case(PPO, "vector", spaces.MultiDiscrete([2, 2])),
    ):
        assert not FusedActorCritic.accepts(case.policy, case.spaces)

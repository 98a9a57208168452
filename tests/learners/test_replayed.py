"""Every learner is replayed, whatever its options, and then does what it does under autograd."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from replaying import threads
from torch import nn

import relive
from relive import DQN, PPO, SAC, Collector
from relive.actions import Choose
from relive.capture import Capture, pure
from relive.learners.learner import Context
from relive.learners.reinforce import Reinforce
from relive.policies.encoders import CNN
from relive.policies.policy import Spaces
from relive.replay import Replay

VECTOR, FRAMES = spaces.Box(-3, 5, (11,), np.float64), spaces.Box(0, 255, (4, 20, 17), np.uint8)
MIXED = spaces.Dict(a=VECTOR, b=spaces.Discrete(3), c=spaces.MultiBinary(2))
DISCRETE, BOX = spaces.Discrete(4, start=2), spaces.Box(-1, 3, (3, 1))
NESTED = spaces.Dict(a=BOX, b=spaces.MultiDiscrete([2, 3]), c=Choose(5, 2, spaces.Discrete(2)))
OFF_POLICY = {"hidden": (70,), "learning_starts": 40, "batch_size": 20, "train_every": 4}
ON_POLICY = {"hidden": (20,), "rollout_steps": 16, "batch_size": 16, "epochs": 2}


class Noise(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        reward, ends, is_cut = self.np_random.normal(), *(self.np_random.random(2) < 0.1)
        return self.observation_space.sample(), reward, ends, is_cut, {}


class Masked(Noise):
    def action_masks(self):
        return (self.np_random.random(4) < 0.5) | (np.arange(4) == 1)


def own():
    return nn.Sequential(nn.Linear(11, 9), nn.BatchNorm1d(9), nn.GELU(), nn.Dropout(0.2))


CASES = {
    "dqn": lambda: (
        DQN(**OFF_POLICY, dueling=True, advantage_learning=0.7, huber=False),
        Masked,
        MIXED,
        DISCRETE,
    ),
    "quantiles": lambda: (
        DQN(**OFF_POLICY, quantiles=5, sampler="proportional", encoder=own()),
        Noise,
        VECTOR,
        DISCRETE,
    ),
    "frames": lambda: (
        DQN(**OFF_POLICY, normalize_observations=True, double=False),
        Noise,
        FRAMES,
        DISCRETE,
    ),
    "sac": lambda: (
        SAC(**OFF_POLICY, normalize_observations=True, encoder=own()),
        Noise,
        VECTOR,
        BOX,
    ),
    "ppo": lambda: (
        PPO(**ON_POLICY, dual_clip=1.5, value_clip=0.1, final_clip_scale=0.1),
        Masked,
        FRAMES,
        DISCRETE,
    ),
    "memory": lambda: (PPO(**ON_POLICY, memory=6, sequence_length=4), Noise, MIXED, BOX),
    "nested": lambda: (PPO(**ON_POLICY, autoregressive=True), Noise, VECTOR, NESTED),
    "reinforce": lambda: (Reinforce(rollout_size=30, encoder=own()), Masked, VECTOR, DISCRETE),
}


def gradients_seen(case, capture):
    """Steps are tiny, so that Adam cannot blow rounding up, and its moments show the gradients."""
    torch.manual_seed(0)
    algorithm, kind, *given = CASES[case]()
    object.__setattr__(algorithm, "learning_rate", 1e-7)
    source = Collector([kind(*given), kind(*given)], seed=0)
    seen = Spaces(source.observation_space, source.action_space)
    policy = algorithm.make_policy(seen).eval()
    learner = algorithm.make_learner(policy, Context(seen, 2, 0, capture=capture))
    for step in range(50):
        learner.learn(source.collect(learner.act), step / 50)
    return [part["mean"] for name, part in learner.state_dict().items() if "optimizer" in name]


@pytest.mark.parametrize("case", CASES)
def test_gradients_are_autograds(case):
    capture = Capture()
    with threads(1), torch.random.fork_rng(devices=[]):
        found, expected = (
            gradients_seen(case, capture),
            gradients_seen(case, Capture(enabled=False)),
        )
    assert not capture.refusals
    for ours, theirs in zip(found, expected, strict=True):
        assert np.abs(theirs).max() > 1e-4
        np.testing.assert_allclose(ours, theirs, atol=2e-4 * np.abs(theirs).max())


class WithLayerNorm(DQN):
    def make_policy(self, spaces):
        policy = super().make_policy(spaces)
        policy.layers.insert(1, nn.LayerNorm(self.hidden[0]))
        return policy


def test_a_layer_norm_inside_the_mlp_is_replayed(tmp_path, caplog):
    run = relive.train("CartPole-v1", WithLayerNorm(), steps=1_200, out=tmp_path, eval_episodes=0)
    assert "loss" in run.metrics[-1]
    assert "autograd" not in caplog.text


class Branching(nn.Linear):
    def forward(self, obs):
        return super().forward(obs if obs.sum() > 0 else -obs)


def test_a_network_that_cannot_be_replayed_trains_and_is_named_once(tmp_path, caplog):
    algorithm = PPO(encoder=Branching(4, 8), rollout_steps=8)
    run = relive.train("CartPole-v1", algorithm, steps=200, out=tmp_path, eval_episodes=1)
    assert "kl" in run.metrics[-1]
    assert sum("through autograd" in line for line in caplog.messages) == 1


@pytest.mark.parametrize("capture", [True, False])
def test_the_setting_turns_replay_off(tmp_path, capture):
    encoder, calls = nn.Linear(4, 8), iter(range(10_000))

    @encoder.register_forward_hook
    @pure
    def count(*_):
        next(calls)

    algorithm = PPO(encoder=encoder, rollout_steps=8)
    relive.train(
        "CartPole-v1", algorithm, steps=800, out=tmp_path, eval_episodes=0, capture=capture
    )
    assert (next(calls) > 100) != capture


def test_few_frames_are_read_in_float32_whatever_the_precision():
    network, few, many = (
        CNN((4, 45, 38)).eval(),
        torch.rand(1, 4, 45, 38),
        torch.rand(20, 4, 45, 38),
    )
    expected = network(few), network(many)
    network.dtype = torch.bfloat16
    assert torch.equal(network(few), expected[0])
    assert 0 < (network(many) - expected[1]).abs().max() < 0.01


@pytest.mark.parametrize(
    ("sampler", "burst"), [("proportional", "s" * 8 + "p" * 8 + "sspp"), ("greedy", "sp" * 10)]
)
def test_priorities_lag_only_within_a_burst_of_proportional_draws(
    sampler, burst, monkeypatch, tmp_path
):
    calls = []

    def note(name, letter):
        method = getattr(Replay, name)
        monkeypatch.setattr(
            Replay, name, lambda *a, **k: (calls.append(letter), method(*a, **k))[1]
        )

    for name, letter in {"add": " ", "sample": "s", "update_priorities": "p"}.items():
        note(name, letter)
    algorithm = DQN(**OFF_POLICY, updates=10, sampler=sampler)
    relive.train("CartPole-v1", algorithm, steps=48, num_envs=1, eval_episodes=0, out=tmp_path)
    assert "".join(calls).split() == [burst] * 3


def test_a_learner_may_reuse_its_array_of_errors(monkeypatch, tmp_path):
    class Reusing(DQN):
        def make_learner(self, policy, context):
            learner, errors = super().make_learner(policy, context), np.zeros(self.batch_size)

            def update(batch):
                learner.optimizer.step(0.0)
                errors[:] = learner.updates
                learner.batches.prioritize(batch, errors)
                return {}

            learner.update = update
            return learner

    taken = []
    monkeypatch.setattr(Replay, "update_priorities", lambda _, ids, errors: taken.append(errors[0]))
    algorithm = Reusing(**OFF_POLICY, updates=3, sampler="proportional")
    options = {"num_envs": 1, "eval_episodes": 0, "threads": 2}
    relive.train("CartPole-v1", algorithm, steps=44, out=tmp_path, **options)
    assert taken == [1, 2, 3, 4, 5, 6]

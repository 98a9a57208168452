"""Changing any one setting changes the trained weights. A new setting fails until it is listed."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import safetensors.numpy

import relive


def pendulum(action_space):
    """Pendulum with large rewards and short episodes, behind the given kind of action."""
    env = gym.make("Pendulum-v1", max_episode_steps=20)
    return gym.wrappers.TransformAction(
        env, lambda action: np.float32([np.sum(action) - 1]), action_space
    )


OFF_POLICY_BASE = {
    "hidden": (8,),
    "learning_starts": 20,
    "batch_size": 8,
    "sampler": "proportional",
    "max_grad_norm": 0.0,
    "normalize_observations": False,
    "memory": 2,
    "sequence_length": 2,
    "burn_in": 1,
}
OFF_POLICY = {
    "hidden": (9,),
    "normalize_observations": True,
    "learning_rate": 0.01,
    "final_learning_rate_scale": 0.5,
    "adam_epsilon": 0.1,
    "max_grad_norm": 0.01,
    "gamma": 0.5,
    "n_step": 2,
    "clip_rewards": True,
    "batch_size": 9,
    "learning_starts": 30,
    "train_every": 3,
    "updates": 2,
    "capacity": 16,
    "sampler": "uniform",
    "priority_alpha": 1.0,
    "priority_beta": 1.0,
    "normalize_rewards": False,
    "layer_norm": False,
    "noise_hold": 8,
    "memory": 0,
    "sequence_length": 3,
    "burn_in": 0,
}
ALGORITHMS = {
    relive.PPO: (
        gym.spaces.MultiDiscrete([2, 2]),
        {"hidden": (8,), "memory": 4, "rollout_steps": 4, "epochs": 4, "batch_size": 16,
         "sequence_length": 4, "learning_rate": 0.1},
        {"hidden": (9,), "activation": "relu", "memory": 0, "sequence_length": 2,
         "autoregressive": True, "rollout_steps": 5, "epochs": 3, "batch_size": 8,
         "learning_rate": 0.01, "final_learning_rate_scale": 1.0, "max_grad_norm": 0.0,
         "gamma": 0.5, "gae_lambda": 0.5, "clip": 0.05, "final_clip_scale": 0.0, "dual_clip": 1.01,
         "value_clip": 0.01, "value_weight": 2.0, "entropy_weight": 0.5, "final_entropy_scale": 0.0,
         "target_kl": 1e-4, "normalize_advantages": False, "normalize_observations": False,
         "normalize_rewards": False, "clip_rewards": True},
    ),
    relive.DQN: (
        gym.spaces.Discrete(3),
        OFF_POLICY_BASE | {"learning_rate": 0.1, "exploration_fraction": 0.6},
        OFF_POLICY
        | {"target_every": 5, "double": False, "dueling": False, "quantiles": 3, "huber": True,
           "initial_epsilon": 0.0, "final_epsilon": 1.0, "exploration_fraction": 1.0,
           "advantage_learning": 0.0, "bins": 32},
    ),
    relive.SAC: (
        gym.spaces.Box(0, 2, (1,)),
        OFF_POLICY_BASE,
        OFF_POLICY
        | {"tau": 0.5, "temperature": 0.1, "learn_temperature": False, "target_entropy": 3.0,
           "bins": 0, "actor_every": 1},
    ),
}  # fmt: skip
# These choose a module, a way of storing, a first spread or goals, and are tested where they apply.
ELSEWHERE = {"encoder", "network", "frame_stack", "initial_std", "hindsight", "goal_offset"}
ELSEWHERE |= {"central_critic", "logged_share"}  # These need a game, and a log.
ELSEWHERE |= {"priority_aging"}  # It needs another sampler than the other priority settings.


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    @functools.cache
    def trained(kind, repeat=0, **changes):
        action_space, base, _ = ALGORITHMS[kind]
        out = tmp_path_factory.mktemp("run")
        env = functools.partial(pendulum, action_space)
        relive.train(env, kind(**base | changes), steps=96, out=out, eval_episodes=0)
        tensors = safetensors.numpy.load_file(out / "weights.safetensors")
        return {name: tensor.tobytes() for name, tensor in tensors.items()}

    return trained


@pytest.mark.parametrize("kind", ALGORITHMS)
def test_every_setting_takes_effect(kind, weights):
    changes = ALGORITHMS[kind][2]
    assert set(changes) == set(kind.names()) - ELSEWHERE
    assert weights(kind) == weights(kind, repeat=1)
    idle = [
        name for name, value in changes.items() if weights(kind, **{name: value}) == weights(kind)
    ]
    assert idle == []


@pytest.mark.parametrize("kind", [relive.DQN, relive.SAC])
def test_aging_takes_effect_with_greedy_sampling(kind, weights):
    assert weights(kind, sampler="greedy") != weights(kind, sampler="greedy", priority_aging=0)

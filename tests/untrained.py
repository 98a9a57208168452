"""Agents with random weights, and observations for them."""

import torch
from gymnasium.vector.utils import batch_space
from torch import nn

from relive.base import nested
from relive.base.masks import mask_of
from relive.base.peers import Peers
from relive.policies.inputs import update_statistics
from relive.policies.policy import Spaces
from relive.runs.weights import PolicyFactory


def observations(space, count, seed):
    """Random ones. Each mask forbids about half of the choices, but never its last two."""
    batch = batch_space(space, count)
    batch.seed(seed)
    obs = batch.sample()
    for mask in nested.leaves(mask_of(obs)) if mask_of(obs) is not None else []:
        mask[..., -2:] = 1
    return obs


def saved(folder, algorithm, observation_space, action_space):
    """A weights file whose normalisation is set and whose choices depend on what it sees."""
    policy_factory = PolicyFactory(algorithm, Spaces(observation_space, action_space))
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        policy = policy_factory.build()
        for name, parameter in policy.named_parameters():
            if parameter.ndim > 1:
                nn.init.normal_(parameter, std=2 * parameter[0].numel() ** -0.5)
            elif name.endswith("bias"):
                parameter.zero_()
    update_statistics(policy, observations(observation_space, 50, seed=9), Peers())
    policy_factory.save(folder / "agent.safetensors", policy, step=0)
    return folder / "agent.safetensors"

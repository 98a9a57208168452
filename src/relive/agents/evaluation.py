"""Scoring a policy on whole episodes."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import nn

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Decision, Waiting
from relive.base.files import PathLike
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.source import Source
from relive.policies.inputs import leaf_spaces
from relive.policies.policy import Policy, Spaces, to_arrays, to_tensors
from relive.runs.folder import RunFolder
from relive.runs.weights import Weights

logger = logging.getLogger("relive")
LONGEST_EPISODE = 100_000
_MOST_ENVS = 32


def evaluate(
    run: PathLike,
    env: EnvLike | None = None,
    *,
    episodes: int = 10,
    seed: int = 0,
    encoder: nn.Module | None = None,
    best: bool = True,
) -> list[float]:
    """The returns of a run's greedy agent, in the run's own environment unless `env` is given."""
    if episodes < 1 or seed < 0:
        raise UsageError(
            f"episodes must be at least 1 and seed at least 0, not {episodes} and {seed}."
        )
    weights = Weights.read(run, best=best)
    policy = weights.build(weights.algorithm(), encoder)
    env_factory = RunFolder(Path(run) if Path(run).is_dir() else Path(run).parent).env_factory(env)
    return score(policy, weights.spaces, env_factory, episodes, seed)


def score(
    policy: Policy, spaces: Spaces, env_factory: EnvFactory, episodes: int, seed: int
) -> list[float]:
    """Play greedily in fresh environments."""
    num_envs = -(-episodes // -(-episodes // _MOST_ENVS))
    with env_factory.opened(num_envs, seed, training=False) as source:
        require_spaces(source, spaces)
        return _play(policy, source, episodes)


def require_spaces(source: Source, spaces: Spaces) -> None:
    """Refuse an environment that the policy cannot serve. Observation bounds may differ."""

    def form(space: Space[Any]) -> Any:
        return nested.apply(lambda leaf: (type(leaf), leaf.shape), leaf_spaces(space))

    found = Spaces(source.observation_space, source.action_space)
    if form(found.observation) != form(spaces.observation) or found.action != spaces.action:
        raise UsageError(f"The agent was made for {spaces}, but this environment has {found}.")


@torch.no_grad()
def _play(policy: Policy, source: Source, episodes: int) -> list[float]:
    device = policy.device
    memory = torch.zeros(source.num_envs, policy.memory_size, device=device)
    totals, lengths = np.zeros(source.num_envs), np.zeros(source.num_envs, int)

    def act(waiting: Waiting) -> Decision:
        opening = waiting.env_ids[waiting.first]
        totals[opening] = lengths[opening] = 0  # A replaced actor's episodes stop without an end.
        obs, env_ids, first = to_tensors(waiting, device)
        if not policy.memory_size:
            action, _ = policy.decide(obs, memory[: len(env_ids)], deterministic=True)
        else:
            before = memory[env_ids] * ~first[:, None]
            action, memory[env_ids] = policy.decide(obs, before, deterministic=True)
        return Decision(to_arrays(action))

    # Each environment owes a fixed number: the first to finish would be the shortest episodes.
    owed = np.bincount(np.arange(episodes) % source.num_envs, minlength=source.num_envs)
    returns: list[list[float]] = [[] for _ in owed]
    while owed.any():
        step = source.collect(act)
        totals[step.env_ids] += step.reward
        lengths[step.env_ids] += 1
        ended = step.terminated | step.truncated
        if (endless := lengths[step.env_ids] >= LONGEST_EPISODE).any():
            logger.warning(f"An episode was scored after {LONGEST_EPISODE:,} steps without an end.")
        for env in step.env_ids[ended | endless]:
            if owed[env]:
                owed[env] -= 1
                returns[env].append(float(totals[env]))
            totals[env] = lengths[env] = 0
    return [value for own in returns for value in own]

"""What an agent would have done at each step of a log, as arrays for an estimate."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from gymnasium.spaces import Box

from relive.agents.agent import Agent
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.log import UNKNOWN, Log
from relive.base.masks import WRAPPED, as_given, mask_of
from relive.base.nested import Array, Nested
from relive.base.spaces import leaf_spaces
from relive.offline.fitted_q import Evidence, in_parts
from relive.policies.inputs import Inputs, is_image
from relive.policies.policy import to_tensors

MOST_FEATURES = 2_000
_OTHER_ACTION = 1e-3
"""The weight of a step with another discrete action: it counts only where there is nothing else."""


def evidence_of(agent: Agent, log: Log) -> Evidence:
    """`log` is in the agent's spaces."""
    if agent.policy.memory_size:
        raise UsageError("An agent with a memory cannot be estimated from a log.")
    log = _compact(log)

    def act(obs: Nested) -> Nested:
        return agent.act(as_given(obs), mask_of(obs) if WRAPPED in _keys(obs) else None)

    own = nested.take(_for_all(act, log.observations), log.obs_row)
    return Evidence(log, _points(agent, log), *_closeness(log, own))


def _keys(obs: Nested) -> list[str]:
    return list(obs) if isinstance(obs, dict) else []


def _compact(log: Log) -> Log:
    """Without the observations of episodes that are not in it."""
    rows = np.union1d(log.obs_row, log.next_row[log.complete])
    return replace(
        log,
        observations=nested.take(log.observations, rows),
        obs_row=np.searchsorted(rows, log.obs_row),
        next_row=np.where(log.next_row == UNKNOWN, UNKNOWN, np.searchsorted(rows, log.next_row)),
    )


def _for_all(function: Callable[[Nested], Nested], observations: Nested) -> Nested:
    rows = np.arange(len(nested.leaves(observations)[0]))
    return nested.concatenate([function(nested.take(observations, at)) for at in in_parts(rows)])


def _points(agent: Agent, log: Log) -> Array:
    """The observations, and beside them the agent's own values, which tell what matters in them."""
    inputs = Inputs(log.observation_space)

    def flat(obs: Nested) -> Array:
        parts = nested.leaves(inputs(to_tensors(obs, torch.device("cpu"))))
        return torch.cat([part.reshape(len(part), -1) for part in parts], 1).numpy()

    if any(map(is_image, nested.leaves(inputs.spaces))) or flat(log.obs([0])).size > MOST_FEATURES:
        raise UsageError(f"An estimate needs observations of up to {MOST_FEATURES:,} numbers.")
    _, first, places = np.unique(
        points := _for_all(flat, log.observations), axis=0, return_index=True, return_inverse=True
    )
    points = _standardized(points) / np.sqrt(points.shape[1], dtype=np.float32)
    with suppress(UsageError):  # Not every network has values.
        # Once for each distinct observation, since rounding depends on the place in a batch.
        distinct = nested.take(log.observations, first)
        values = _for_all(lambda obs: agent.values(as_given(obs)), distinct)
        points = np.c_[points, _standardized(values.reshape(len(first), -1).max(1)[places])]
    return np.asarray(points)


def _standardized(values: Array) -> Array:
    spread = values.std(0, float)
    scaled: Array = (values - values.mean(0, float)) / np.where(spread > 0, spread, 1)
    return scaled.astype(np.float32)


def _closeness(log: Log, own: Nested) -> tuple[Array, Array]:
    """Each step's weight, and the offsets of its action's continuous parts."""
    same, offsets = np.ones(len(log), bool), [np.zeros((len(log), 0))]
    parts = map(nested.leaves, (leaf_spaces(log.action_space), log.action, own))
    for space, logged, chosen in zip(*parts, strict=True):
        difference = (logged.astype(float) - chosen).reshape(len(log), -1)
        if isinstance(space, Box):
            spread = logged.reshape(len(log), -1).std(0, float)
            offsets.append(difference / np.where(spread > 0, spread, 1))
        else:
            same &= ~difference.any(1)
    offset = np.concatenate(offsets, 1)
    squares = (offset**2).sum(1)
    nearness = (1 + squares / max(np.quantile(squares, 0.25), 0.01)) ** -2
    return nearness * np.where(same, 1, _OTHER_ACTION), offset

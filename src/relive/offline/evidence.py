"""What an agent would have done at each step of a log, as arrays for an estimate."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from relive.actions.spaces import to_env
from relive.agents.acting import Actor
from relive.agents.agent import Agent
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.log import UNKNOWN, Log
from relive.base.masks import as_given
from relive.base.nested import Array, Nested
from relive.base.spaces import leaf_spaces
from relive.offline.fitted_q import Evidence, in_parts
from relive.policies.inputs import Inputs, is_image
from relive.policies.policy import to_tensors

MOST_FEATURES = 2_000
_OTHER_ACTION = 1e-3
"""The weight of a step with another discrete action: it counts only where there is nothing else."""
_HARDLY_EVER = 0.005
_FEWEST_AVOIDED = 30
"""Steps. Fewer without the agent's action are no evidence that the logging policy avoids it."""
_FARTHEST = 3
"""Standard deviations of the logging policy's noise, beyond which a continuous action is unseen."""
_HIDDEN, _UPDATES, _BATCH = 64, 200, 128


def evidence_of(agent: Agent, log: Log) -> Evidence:
    """`log` is in the agent's spaces."""
    if agent.policy.memory_size:
        raise UsageError("An agent with a memory cannot be estimated from a log.")
    log = _compact(log)

    def act(obs: Nested) -> Nested:
        memory = np.zeros((len(nested.leaves(obs)[0]), 0), np.float32)
        return to_env(agent.action_space, Actor(agent.policy).decide(obs, memory)[0])

    own, points = _for_all(act, log.observations), _points(agent, log)
    weight, offset = _closeness(log, nested.take(own, log.obs_row))
    return Evidence(log, points, weight, offset, _propensity(log, points, own))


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


def _propensity(log: Log, points: Array, own: Nested) -> Array:
    """From a model of the logging policy.

    Neighbours cannot tell it in many dimensions, where most lie across some boundary of the rule.
    """
    propensity = np.ones(len(points))
    if len(np.unique(points, axis=0)) <= len(points) // 10:  # Counting each state does better.
        return propensity
    parts = map(nested.leaves, (leaf_spaces(log.action_space), log.action, own))
    for space, taken, wanted in zip(*parts, strict=True):
        logged, chosen = taken.reshape(len(log), -1), wanted.reshape(len(points), -1)
        if isinstance(space, Box):
            propensity *= ~_beyond_noise(log, points, logged, chosen)
        else:
            for column in range(logged.shape[1]):
                propensity *= _probability_of(log, points, logged[:, column], chosen[:, column])
    return propensity


def _beyond_noise(log: Log, points: Array, logged: Array, chosen: Array) -> Array:
    middle, spread = logged.mean(0), np.where(logged.std(0) > 0, logged.std(0), 1)
    logged, chosen = (((x - middle) / spread).astype(np.float32) for x in (logged, chosen))
    usual = _cross_fitted(log, points, logged, logged.shape[1], nn.functional.mse_loss).numpy()
    noise = (logged - usual[log.obs_row]).std(0)
    return np.asarray((np.abs(chosen - usual) > _FARTHEST * noise + 0.05).any(1))


def _probability_of(log: Log, points: Array, logged: Array, chosen: Array) -> Array:
    """It is 0 for the largest set of least likely observations that hardly has the action."""
    actions, numbers = np.unique(np.r_[logged, chosen], return_inverse=True)
    logged, chosen = numbers[: len(log)], numbers[len(log) :]
    logits = _cross_fitted(log, points, logged, len(actions), nn.functional.cross_entropy)
    likelihood = logits.log_softmax(1).numpy()[np.arange(len(points)), chosen]
    order = np.argsort(likelihood[log.obs_row])
    rows, counts = log.obs_row[order], np.arange(1, len(log) + 1)
    is_rare = np.cumsum(logged[order] == chosen[rows]) <= _HARDLY_EVER * counts
    largest = (counts * is_rare).max()
    is_avoided = (likelihood <= likelihood[rows[largest - 1]]) & (largest >= _FEWEST_AVOIDED)
    return np.where(is_avoided, 0, np.exp(likelihood.clip(-20)))


def _cross_fitted(
    log: Log, points: Array, targets: Array, outputs: int, loss: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """A small network's predictions, each from the half of the steps that it is not in."""
    inputs, wanted = torch.as_tensor(_standardized(points)), torch.as_tensor(targets)
    predictions, rng = torch.zeros(len(points), outputs), np.random.default_rng(0)
    half = rng.permutation(len(points)) % 2
    for side in 0, 1:
        if not len(steps := np.flatnonzero(half[log.obs_row] != side)):
            continue
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            layers = nn.Linear(inputs.shape[1], _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, outputs)
        network = nn.Sequential(*layers)
        optimizer = torch.optim.Adam(network.parameters(), 0.01)
        with torch.enable_grad():
            for batch in rng.choice(steps, (_UPDATES, _BATCH)):
                optimizer.zero_grad()
                torch.autograd.backward(loss(network(inputs[log.obs_row[batch]]), wanted[batch]))
                optimizer.step()
        predictions[half == side] = network(inputs[half == side]).detach()
    return predictions

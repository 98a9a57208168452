"""Stored sequences as a batch of steps, so that one loss serves with and without a memory.

The method is that of R2D2 (Kapturowski et al., 2019).
"""

import numpy as np

from relive.base import nested
from relive.base.masks import MASK, mask_of
from relive.base.nested import Array, Nested
from relive.policies.memory import HISTORY, History
from relive.replay import Batch, Sequences

_SHARE_OF_LARGEST = 0.9


def as_batch(sequences: Sequences, burn_in: int, length: int, n_step: int) -> Batch:
    """The `length` steps after each sequence's burn-in, with their n-step windows.

    A sequence that starts its episode needs no burn-in. One that ends early is padded with steps
    of weight 0. `ids` has one entry for each sequence, and `extras` holds (memory, first).
    """
    count, time = sequences.mask.shape
    memory, opens = (part[:, 0] for part in sequences.extras)
    held, sequence = sequences.mask.sum(1, keepdims=True), np.arange(count)[:, None]
    wanted = np.where(opens, 0, burn_in)[:, None] + np.arange(length)
    start = np.minimum(wanted, held - 1)
    steps = np.minimum(n_step, held - start)

    reward, discount = np.zeros(start.shape, np.float32), np.ones(start.shape, np.float32)
    for ahead in range(n_step):
        within, place = ahead < steps, np.minimum(start + ahead, time - 1)
        reward += within * discount * sequences.reward[sequence, place]
        discount *= np.where(within, sequences.discount[sequence, place], 1)

    obs = nested.apply(_end_to_end, sequences.obs, sequences.next_obs)

    def at(place: Array) -> Nested:
        rows = (sequence * (time + 1) + place).ravel()
        masks = {} if (mask := mask_of(obs)) is None else {MASK: mask[rows]}
        return {HISTORY: History(obs, memory, opens, rows), **masks}

    rows = np.repeat(sequence, length), start.ravel()
    return Batch(
        obs=at(start),
        action=sequences.action[rows],
        reward=reward.ravel(),
        next_obs=at(start + steps),
        discount=discount.ravel(),
        terminated=sequences.terminated[sequence, start + steps - 1].ravel(),
        steps=steps.ravel().astype(np.int32),
        weight=(sequences.weight[:, None] * (wanted < held)).ravel(),
        ids=sequences.ids[:, 0],
        extras={},
    )


def _end_to_end(obs: Array, next_obs: Array) -> Array:
    return np.concatenate([obs[:, :1], next_obs], 1).reshape(-1, *obs.shape[2:])


def sequence_priorities(batch: Batch, errors: Array) -> Array:
    """Mostly each sequence's largest error, since a mean would hide the one step that matters."""
    real = batch.weight.reshape(len(batch.ids), -1) > 0
    sizes = np.abs(errors).reshape(real.shape) * real
    mean = sizes.sum(1) / np.maximum(real.sum(1), 1)
    priorities: Array = _SHARE_OF_LARGEST * sizes.max(1) + (1 - _SHARE_OF_LARGEST) * mean
    return priorities

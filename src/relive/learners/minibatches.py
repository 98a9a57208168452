"""Splitting a rollout into minibatches, whose shapes stay the same from one to the next."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from relive.base import nested
from relive.base.nested import Array, Nested
from relive.base.peers import Peers
from relive.learners.equations import standardize


class Minibatch(NamedTuple):
    """Rows to learn from, with what the acting policy thought of them, as arrays or tensors."""

    obs: Nested
    action: Nested
    log_prob: Any
    value: Any
    advantage: Any
    target: Any
    memory: Any
    weight: Any = None
    """Each row's share of the mean: 0 for one that only fills a gap."""
    opens: Any = None
    """With memory, the rows are `[time, columns]`, and this says which of them open a sequence."""


class Plan(NamedTuple):
    """How to split it. A `sequence_length` of 0 takes single rows."""

    epochs: int
    rollout_size: int
    batch_size: int
    sequence_length: int
    normalize_advantages: bool


def minibatches(
    rows: Minibatch, following: Array, plan: Plan, rng: np.random.Generator, peers: Peers
) -> Iterator[Minibatch]:
    """Every epoch's minibatches, as many on every peer. `following` links each episode's rows."""

    def pick(order: Array, real: Array | slice = np.s_[:], opens: Array | None = None) -> Minibatch:
        batch = Minibatch(*nested.take(rows[:-2], order))
        batch = batch._replace(weight=np.zeros(len(order), np.float32), opens=opens)
        batch.weight[real] = 1 / len(order[real])
        if plan.normalize_advantages:
            batch.advantage[real] = standardize(batch.advantage[real])
        return batch

    count = -(-plan.rollout_size // plan.batch_size)
    if plan.sequence_length:
        for order, opens in _sequence_minibatches(following, plan, rng, peers):
            real = order >= 0
            yield pick(np.where(real, order, order[0]), real, opens)
    elif count == 1:
        yield from [pick(np.arange(len(following)))] * plan.epochs
    else:
        for _ in range(plan.epochs):
            yield from map(pick, np.array_split(rng.permutation(len(following)), count))


def _sequence_minibatches(
    following: Array, plan: Plan, rng: np.random.Generator, peers: Peers
) -> Iterator[tuple[Array, Array]]:
    """Each minibatch's rows, flattened from `[time, columns]` with -1 in the gaps, and `opens`."""
    columns, opens = pack(list(sequences(following, plan.sequence_length)), plan.sequence_length)
    width = max(1, min(plan.batch_size, plan.rollout_size) // plan.sequence_length)
    needs = np.zeros(peers.count)
    needs[peers.rank] = -(-len(columns) // width)
    count = int(peers.sum(needs).max())
    for _ in range(plan.epochs):
        shuffled = np.resize(rng.permutation(len(columns)), max(len(columns), count))
        for share in np.array_split(shuffled, count):
            order, chosen = np.full((plan.sequence_length, width), -1), np.resize(share, width)
            order[:, : len(share)] = columns[share].T
            yield order.ravel(), opens[chosen].T


def sequences(following: Array, longest: int) -> Iterator[list[int]]:
    """Cut the episodes into runs of consecutive rows."""
    successors = following.tolist()
    for row in np.setdiff1d(np.arange(len(following)), following).tolist():
        while row >= 0:
            run: list[int] = []
            while row >= 0 and len(run) < longest:
                run.append(row)
                row = successors[row]
            yield run


def pack(runs: list[list[int]], length: int) -> tuple[Array, Array]:
    """Lay whole runs end to end in columns of one length, the longest first where it fits best.

    Returns their rows as `[columns, length]`, with -1 in the gaps, and where each run opens.
    """
    rows, opens = np.full((len(runs), length), -1), np.zeros((len(runs), length), bool)
    with_room: dict[int, list[int]] = defaultdict(list)
    used = 0
    for run in sorted(runs, key=len, reverse=True):
        room = next((room for room in range(len(run), length) if with_room[room]), length)
        column = with_room[room].pop() if room < length else used
        used = max(used, column + 1)
        start = length - room
        rows[column, start : start + len(run)], opens[column, start] = run, True
        with_room[room - len(run)].append(column)
    return rows[:used], opens[:used]

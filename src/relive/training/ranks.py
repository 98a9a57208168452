"""Peers over `torch.distributed`, in processes that `torchrun` has started."""

import functools
import itertools
import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from relive.base.errors import ReliveError
from relive.base.nested import Array
from relive.base.peers import Peers, launched_as
from relive.base.state import decode, encode

_PATIENCE = timedelta(hours=1)
"""The others wait while rank 0 evaluates. A rank that dies is noticed at once."""
_SMALL_SUM = 1 << 20
"""Up to these bytes in all, adding up on rank 0 is several times faster than gloo's ring."""
_trainings = itertools.count()


@contextmanager
def joined() -> Iterator[Peers]:
    """The ranks that torchrun started, or this process alone."""
    rank, count = launched_as()
    if count == 1:
        yield Peers()
        return
    ranks = Ranks(rank, count)
    try:
        yield ranks
    finally:
        ranks.leave()


@functools.cache
def _store() -> Any:
    return next(dist.rendezvous("env://"))[0]  # type: ignore[attr-defined]


def _fresh_prefix(number: int, rank: int, count: int) -> str:
    """A prefix for the store's keys that all living ranks agree on, and no earlier attempt used.

    torchrun's count of restarts will not do, since each machine keeps its own. So every rank posts
    a new name, and rank 0 answers whatever names it finds until all have confirmed its prefix.
    """
    store, name = _store(), f"relive/{uuid.uuid4().hex}"
    if rank > 0:
        store.set(f"relive/{number}/{rank}", name)
        store.wait([name], _PATIENCE)
        prefix: str = store.get(name).decode()
        store.set(f"{prefix}/joined/{rank}", "")
        return prefix
    deadline = time.monotonic() + _PATIENCE.total_seconds()
    while absent := [r for r in range(1, count) if not store.check([f"{name}/joined/{r}"])]:
        if time.monotonic() > deadline:
            raise ReliveError(f"The ranks {absent} have not joined within an hour.")
        for key in (f"relive/{number}/{other}" for other in absent):
            if store.check([key]):
                store.set(store.get(key).decode(), name)
        time.sleep(0.01)
    return name


class Ranks(Peers):
    """A gloo group of its own, which leaves torch's default group to the user."""

    def __init__(self, rank: int, count: int) -> None:
        self.rank, self.count = rank, count
        number = next(_trainings)
        # torchrun keeps each job's logs in a new folder, as JOB/attempt_N/RANK/error.json.
        logs = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parents
        self.launch = f"{logs[2]} {number}" if len(logs) > 2 else None
        # The store outlives a restart, with the addresses of the dead in it.
        store = dist.PrefixStore(_fresh_prefix(number, rank, count), _store())  # type: ignore[attr-defined]
        self._group: Any = dist.ProcessGroupGloo(store, rank, count, _PATIENCE)

    def leave(self) -> None:
        """Close the connections to the other ranks."""
        self._group = None

    def _complete(self, operation: str, array: Array, *arguments: int) -> None:
        try:
            getattr(self._group, operation)([torch.from_numpy(array)], *arguments).wait()
        except RuntimeError as error:
            raise ReliveError(f"Rank {self.rank} has lost another rank: {error}") from error

    def sum(self, array: Array) -> Array:
        total = np.require(array, requirements=["C", "W"])
        if total.nbytes * self.count > _SMALL_SUM:
            self._complete("allreduce", total)
        elif self.rank > 0:
            self._complete("send", total, 0, 0)
            self._complete("recv", total, 0, 0)
        else:
            part = np.empty_like(total)
            for rank in range(1, self.count):
                self._complete("recv", part, rank, 0)
                total += part
            for rank in range(1, self.count):
                self._complete("send", total, rank, 0)
        return total

    def broadcast(self, value: Any) -> Any:
        return self.scatter([value] * self.count)

    def gather(self, value: Any) -> Iterator[Any]:
        if self.rank == 0:
            return itertools.chain([value], map(self._receive, range(1, self.count)))
        self._send(value, 0)
        return iter(())

    def scatter(self, values: Iterable[Any]) -> Any:
        if self.rank > 0:
            return self._receive(0)
        remaining = iter(values)
        own = next(remaining)
        for rank in range(1, self.count):
            self._send(next(remaining), rank)
        return own

    def _send(self, value: Any, rank: int) -> None:
        """A JSON header and then each array's bytes, so that no rank unpickles anything."""
        arrays: list[Array] = []

        def describe(array: Array) -> Any:
            arrays.append(array)
            return array.shape, array.dtype.str

        header = np.frombuffer(json.dumps(encode(value, describe)).encode(), np.uint8)
        for array in (np.array([len(header)]), header, *arrays):
            if array.size:
                self._complete("send", _bytes(np.require(array, requirements=["C", "W"])), rank, 0)

    def _receive(self, rank: int) -> Any:
        def receive(description: Any) -> Array:
            array: Array = np.empty(*description)
            if array.size:
                self._complete("recv", _bytes(array), rank, 0)
            return array

        header = receive((receive((1, int)).item(), np.uint8))
        return decode(json.loads(header.tobytes()), receive)


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)

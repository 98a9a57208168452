"""The processes that train one set of weights together."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from relive.base.nested import Array


class Peers:
    """A process that trains alone. Data parallelism overrides all of this.

    All peers must make the same calls in the same order. Values are what a `State` may hold.
    """

    rank = 0
    count = 1
    launch: str | None = None
    """Names this training within the launcher's job. It stays the same over restarts."""

    def sum(self, array: Array) -> Array:
        """The sum of every peer's array, which may be overwritten."""
        return array

    def broadcast(self, value: Any) -> Any:
        """Rank 0's value."""
        return value

    def gather(self, value: Any) -> Iterator[Any]:
        """For rank 0, every peer's value, received as it is asked for. Nothing for the others."""
        return iter([value])

    def scatter(self, values: Iterable[Any]) -> Any:
        """This peer's one of rank 0's values."""
        return next(iter(values))


def launched_as() -> tuple[int, int]:
    """This process's rank and the number of ranks, as `torchrun` sets them."""
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

"""The memory that the trainer shares with its actors: one row for each environment.

An actor's rows are its own from a command until its answer, and the trainer's otherwise. So there
are no locks, and at most one step of each environment is ever queued. The memory has no name, so
the system frees it with the last process that holds it, however that one ends.
"""

import mmap
import os
import tempfile
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import create_empty_array

from relive.base import nested
from relive.base.nested import Array, Nested
from relive.collect.stepper import Outcome

_CACHE_LINE = 64


class SharedStepBuffers(NamedTuple):
    """The arrays, each with a row for every environment."""

    wanted: Array
    """Whether the environment waits for an action; some spend a step on their reset."""
    obs: Nested
    first: Array
    action: Nested
    outcome: Outcome
    costs: Array


def nameless_file() -> BinaryIO:
    """A file to map, which no folder lists."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("relive"), "r+b")
    return tempfile.TemporaryFile()


def map_buffers(
    file: int, observation: Space[Any], action: Space[Any], num_envs: int, costs: int
) -> SharedStepBuffers:
    """The same arguments give the same memory in every process."""
    obs, flag = create_empty_array(observation), np.empty(1, bool)
    result = np.empty(1), obs, flag, flag
    one_row = flag, obs, flag, create_empty_array(action), result, np.empty((1, costs))
    leaves = nested.leaves(one_row)
    sizes = [-(-leaf.nbytes * num_envs // _CACHE_LINE) * _CACHE_LINE for leaf in leaves]
    offsets = np.cumsum([0, *sizes]).tolist()
    if os.fstat(file).st_size < offsets[-1]:
        os.ftruncate(file, offsets[-1])
    memory = mmap.mmap(file, offsets[-1])
    arrays = (
        np.ndarray((num_envs, *leaf.shape[1:]), leaf.dtype, memory, offset)
        for leaf, offset in zip(leaves, offsets, strict=False)
    )
    wanted, obs, first, actions, outcome, paid = nested.rebuild(one_row, arrays)
    return SharedStepBuffers(wanted, obs, first, actions, Outcome(*outcome), paid)

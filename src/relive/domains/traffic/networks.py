"""A run's network as a controller. Only this part of `compare` and `watch` needs torch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.nested import Array
from relive.domains.traffic.comparison import Act
from relive.domains.traffic.frap import Frap, PublishedFrap
from relive.policies.policy import Policy, to_arrays, to_tensors
from relive.policies.q_network import best_legal
from relive.policies.seeding import private_torch
from relive.runs.weights import Weights


def policy_of(run: PathLike) -> Frap | PublishedFrap:
    """Of a run's folder or a weights file."""
    policy = Weights.read(run).build()
    if not isinstance(policy, Frap | PublishedFrap):
        raise UsageError(f"{run} is not a run of `relive traffic`: its network is not FRAP++.")
    return policy


@contextmanager
def acting(policy: Policy) -> Iterator[Act]:
    """Requests the best of the phases that are open."""

    @torch.inference_mode()
    def act(seen: dict[str, Array]) -> Array:
        tensors = to_tensors(seen, policy.device)
        phases: Array = to_arrays(best_legal(policy(tensors), tensors["action_mask"]))
        return phases

    with private_torch(seed=0):
        torch.set_num_threads(1)  # The episodes share out the cores.
        yield act

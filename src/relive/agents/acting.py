"""The one way in which a trained policy acts: in evaluations, matches and `Agent.act`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Act, Decision, Waiting
from relive.base.nested import Array, Nested
from relive.capture import Capture
from relive.capture.modes import without_fused_attention
from relive.policies.memory import EpisodeMemories
from relive.policies.policy import Policy, to_arrays, to_tensors

PLAIN_CALLS = 32
"""A program that acts no more often would lose more by loading kernels than it gains."""


class Actor:
    """A policy as a function on arrays. Torch runs it, unless there is a `capture` to replay it."""

    def __init__(
        self, policy: Policy, capture: Capture | None = None, *, deterministic: bool = True
    ) -> None:
        self.policy = policy
        self._decide = partial(policy.decide, deterministic=deterministic)
        self._run = capture.inference(self._decide, policy) if capture else self._through_torch

    def decide(self, obs: Nested, memory: Array) -> tuple[Nested, Array]:
        """The actions for a batch of observations, and the next RNN states."""
        action, memory = self._run(obs, memory)
        require_no_nan((action, memory))
        return action, memory

    def for_envs(self, num_envs: int) -> Act:
        """A function that acts, with an RNN state for each environment."""
        return remembering(self.decide, num_envs, self.policy.memory_size)

    def _through_torch(self, obs: Nested, memory: Array) -> Any:
        with inference():
            return to_arrays(self._decide(*to_tensors((obs, memory), self.policy.device)))


class DeployedActor:
    """An `Actor` that replays the policy where it can, and quietly leaves it to torch elsewhere.

    The user holds the policy and may change it, which the recording's guards notice.
    """

    def __init__(self, policy: Policy, deterministic: bool) -> None:
        self.policy, self._deterministic = policy, deterministic
        self._plain = Actor(policy, deterministic=deterministic)
        self._replayed: Actor | None = Actor(policy, _QuietCapture(), deterministic=deterministic)
        self._lock, self._calls = threading.Lock(), 0

    def __reduce__(self) -> tuple[Any, ...]:
        """A recording points into its own policy's memory, so a copy makes another."""
        return DeployedActor, (self.policy, self._deterministic)

    def decide(self, obs: Nested, memory: Array, *, replay: bool) -> tuple[Nested, Array]:
        """As `Actor.decide`. A recording serves one thread at a time, and torch the others."""
        self._calls += replay
        replayed = self._replayed if replay and self._calls > PLAIN_CALLS else None
        if not (replayed and self._lock.acquire(blocking=False)):
            return self._plain.decide(obs, memory)
        try:
            return replayed.decide(obs, memory)
        except Exception:
            decided = self._plain.decide(obs, memory)  # It raises too, unless replay is at fault.
            self._replayed = None
            return decided
        finally:
            self._lock.release()


class _QuietCapture(Capture):
    def refuse(self, name: str, reason: str) -> None:
        self.refusals[name] = reason


def remembering(decide: Callable[[Nested, Array], Any], num_envs: int, memory_size: int) -> Act:
    """A function that acts by `decide`, and carries each environment's RNN state between calls."""
    memories = EpisodeMemories(num_envs, memory_size)

    def act(waiting: Waiting) -> Decision:
        action, memory = decide(waiting.obs, memories.of(waiting))
        memories.keep(waiting, memory)
        return Decision(action)

    return act


def in_few_sizes(act: Act, waiting: Waiting) -> Decision:
    """`act(waiting)`, with rows repeated up to a power of two, as each size needs a recording."""
    count = len(waiting.env_ids)
    rows = np.arange(max(1 << (count - 1).bit_length(), 8)) % count
    action, extras = act(Waiting(*nested.take(waiting, rows)))
    cut = partial(nested.take, index=slice(count))
    return Decision(cut(action), None if extras is None else cut(extras))


@contextmanager
def inference() -> Iterator[None]:
    """No gradients, but the operations of training."""
    with torch.no_grad(), without_fused_attention():
        yield


def require_no_nan(outputs: Nested) -> None:
    """Refuse what a network gave, if any of it is NaN."""
    for array in nested.leaves(outputs):
        is_float = array is not None and array.size and array.dtype.kind == "f"
        if is_float and np.count_nonzero(np.isnan(array)):
            raise UsageError(
                "The network gave NaN for this observation. Look in its encoder for a division by "
                "zero, or attention over a row that is all masked."
            )

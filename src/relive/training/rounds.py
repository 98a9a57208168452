"""Keeping the learners of several ranks in step, however raggedly their environments deliver.

A learner calls on its peers according to how many steps it has seen. So each rank passes through
the same counts together: it learns in rounds of exactly `num_envs` steps.
"""

import zlib

import numpy as np
import torch
from torch import nn

from relive.base import nested
from relive.base.errors import ReliveError, UsageError
from relive.base.experience import Act, Episode, Transitions
from relive.base.peers import Peers
from relive.base.state import State
from relive.collect.source import Source
from relive.learners.learner import Learner, Metrics, restore, snapshot
from relive.policies.policy import Policy
from relive.runs.config import Config


def require_shareable(config: Config, peers: Peers) -> None:
    """Ranks stay in step only if a learner's updates follow from its count of steps."""
    if peers.count == 1:
        return
    if not config.algorithm.data_parallel:
        raise UsageError(f"{config.algorithm.name} cannot train on several ranks.")
    if peers.broadcast(config.to_toml()) != config.to_toml():
        raise UsageError("The ranks have different settings. Give them all the same command.")


def start_alike(policy: Policy, num_envs: int, peers: Peers) -> None:
    """Give every rank the first weights of rank 0."""
    if (expected := peers.broadcast(num_envs)) != num_envs:
        raise UsageError(
            f"All ranks need as many environments: rank 0 has {expected}, "
            f"and rank {peers.rank} has {num_envs}."
        )
    restore({"policy": policy}, peers.broadcast(snapshot({"policy": policy})))


def require_same_weights(policy: Policy, peers: Peers) -> None:
    """Stop if the ranks' weights differ in any bit."""
    if peers.count == 1:
        return
    checksum = 0
    for tensor in policy.state_dict().values():
        checksum = zlib.crc32(tensor.cpu().reshape(-1).view(torch.uint8).numpy(), checksum)
    if peers.sum(np.array([float(checksum != peers.broadcast(checksum))])):
        raise ReliveError(
            "The ranks' weights have drifted apart. Give all ranks the same command, the same "
            "versions of relive and torch, and the same kind of processor."
        )


class RoundSource:
    """Gives whole rounds, for a `RoundLearner`. An environment may be in one several times."""

    def __init__(self, source: Source, peers: Peers) -> None:
        self._source, self._peers = source, peers
        self.observation_space, self.action_space = source.observation_space, source.action_space
        self.num_envs = source.num_envs
        self._held: list[Transitions] = []

    def collect(self, act: Act) -> Transitions:
        steps, self._held = self._held, []
        while (surplus := sum(len(step.env_ids) for step in steps) - self.num_envs) < 0:
            steps.append(self._source.collect(act))
        if surplus:
            self._held = [_rows(steps[-1], slice(-surplus, None))]
            steps[-1] = _rows(steps[-1], slice(-surplus))
        if len(steps) == 1:
            return steps[0]
        return Transitions(*nested.concatenate([_arrays(step) for step in steps]))

    def pop_episodes(self) -> list[Episode]:
        """For rank 0, those of all ranks."""
        gathered = self._peers.gather(self._source.pop_episodes())
        return [Episode(*episode) for episodes in gathered for episode in episodes]

    def state_dict(self) -> State:
        return {"source": self._source.state_dict(), "held": self._held}

    def load_state_dict(self, state: State) -> None:
        self._source.load_state_dict(state["source"])
        self._held = [Transitions(*step) for step in state["held"]]

    def close(self) -> None:
        self._source.close()


class RoundLearner:
    """Hands a round on in pieces of distinct environments, all at the same `progress`."""

    def __init__(self, learner: Learner, policy: nn.Module, peers: Peers) -> None:
        self._learner, self._peers = learner, peers
        self.act = learner.act
        self.state_dict, self.load_state_dict = learner.state_dict, learner.load_state_dict
        # Our own modules share their statistics. Others, such as batch norm, see one rank's batch.
        self._buffers = [
            buffer
            for module in policy.modules()
            if not type(module).__module__.startswith("relive.")
            for buffer in module.buffers(recurse=False)
        ]

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        pieces = [step]
        if len(cuts := np.flatnonzero(np.diff(step.env_ids) <= 0) + 1):
            bounds = zip([0, *cuts], [*cuts, None], strict=True)
            pieces = [_rows(step, slice(*bound)) for bound in bounds]
        metrics = None
        for piece in pieces:
            metrics = self._learner.learn(piece, progress) or metrics
        if metrics and self._buffers:
            shared = self._peers.broadcast([buffer.numpy(force=True) for buffer in self._buffers])
            for buffer, array in zip(self._buffers, shared, strict=True):
                buffer.copy_(torch.from_numpy(array))
        return metrics


def _arrays(step: Transitions) -> tuple[nested.Nested, ...]:
    return step[:-1] if step.extras is None else step


def _rows(step: Transitions, rows: slice) -> Transitions:
    return Transitions(*nested.take(_arrays(step), rows))

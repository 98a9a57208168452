"""Saving the state of all ranks in a run's checkpoint, and restoring it."""

import itertools
from collections.abc import Mapping

from relive.base.errors import UsageError
from relive.base.peers import Peers
from relive.base.state import State
from relive.collect.global_random import GlobalRandom
from relive.learners.learner import Part, restore, snapshot
from relive.policies.policy import Policy
from relive.runs.checkpoint import read_checkpoint, write_checkpoint
from relive.runs.folder import RunFolder
from relive.training.devices import TorchRandom
from relive.training.rounds import require_same_weights
from relive.training.writer import RunWriter


class Checkpointer:
    """Every rank has one, and all call it together. Only rank 0 has a `writer`, and the files."""

    def __init__(
        self,
        policy: Policy,
        parts: Mapping[str, Part],
        peers: Peers,
        folder: RunFolder,
        writer: RunWriter | None,
    ) -> None:
        self._policy, self._peers, self._folder, self._writer = policy, peers, folder, writer
        self._evaluator = writer.evaluator if writer else None
        # The generators come after the source, which may draw from them as it is restored.
        self._parts: dict[str, Part] = {
            "policy": policy,
            **parts,
            "random": GlobalRandom(),
            "torch": TorchRandom(policy.device),
            **({"log": writer.log} if writer else {}),
        }

    def save(self, clock: State, step: int) -> None:
        """Write the checkpoint, with the loop's `clock`, and then the weights."""
        require_same_weights(self._policy, self._peers)
        state = snapshot(self._parts) | {
            "clock": clock,
            "ranks": self._peers.count,
            "evaluator": self._evaluator.state_dict() if self._evaluator else None,
        }
        states = self._peers.gather(state)
        if self._writer:
            write_checkpoint(self._folder.checkpoint, states, self._writer.header(step))
            self._writer.write_weights(step)
        self._peers.broadcast(None)  # No rank goes on, or reads the folder, before it is written.

    def load(self) -> State | None:
        """Restore every part. Returns the loop's clock, or None if there is no checkpoint."""
        states = read_checkpoint(self._folder.checkpoint) if self._writer else iter(())
        first: State | None = next(states, None)
        ranks = self._peers.broadcast(first and first["ranks"])
        if ranks is None:
            return None
        if ranks != self._peers.count:
            raise UsageError(
                f"{self._folder.path} was trained by {ranks} rank(s), and needs as many to go on, "
                f"not {self._peers.count}. A new run can start from its weights, with init_from."
            )
        state = self._peers.scatter(itertools.chain([first], states))
        try:
            restore(self._parts, state)
            clock: State = state["clock"]
        except KeyError as error:  # Only a checkpoint without a checksum gets this far.
            raise UsageError(f"{self._folder.checkpoint} is damaged: it lacks {error}.") from error
        if self._evaluator and state["evaluator"]:
            self._evaluator.load_state_dict(state["evaluator"])
        return clock

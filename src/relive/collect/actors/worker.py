"""The program that an actor process runs: a collector, driven by the trainer's commands.

An empty message asks for a step, and an empty answer says that it went well. Any other message is
the name of an `ActorWorker` method with its arguments, and any other answer is an `Answer`.
"""

import contextlib
import logging
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
from gymnasium import Space

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.parent_death import die_with_parent
from relive.base.state import State
from relive.collect.actors.buffers import map_buffers
from relive.collect.actors.pickling import Packed, unpack
from relive.collect.actors.process import Answer
from relive.collect.environments import EnvFactory
from relive.collect.global_random import GlobalRandom
from relive.collect.source import Source


class ActorWorker:
    """The environments of one actor, and the commands that the trainer may give."""

    def __init__(self, memory: int) -> None:
        self._memory = memory
        self._random = GlobalRandom()

    def build(
        self, pickled: Packed, num_envs: int, training: bool, seed: int
    ) -> tuple[Space[Any], Space[Any], int, bool, int | None]:
        """Make the environments. Returns their spaces, count, `masks_from_info` and time limit."""
        self._random.seed(seed)
        self._factory: EnvFactory = unpack(pickled)
        built = self._factory.build(num_envs, training=training)
        if isinstance(built, Source):
            raise UsageError("Actors step Gymnasium environments, and this is none. Use no actors.")
        self._envs, self._training = built, training
        self._collector = collector = self._factory.collector(built, seed, training=training)
        spaces = collector.observation_space, collector.action_space
        return *spaces, collector.num_envs, collector.masks_from_info, collector.episode_limit

    def attach(self, observation: Space[Any], action: Space[Any], total: int, start: int) -> None:
        """Map the shared buffers, of which this actor's rows begin at `start`."""
        costs = len(self._factory.options.costs)
        self._buffers = map_buffers(self._memory, observation, action, total, costs)
        self._rows = slice(start, start + self._collector.num_envs)
        self._post_waiting()

    def restart(self, seed: int) -> None:
        """Start fresh episodes in the same environments."""
        self._random.seed(seed)
        self._collector = self._factory.collector(self._envs, seed, training=self._training)
        self._post_waiting()

    def abandon(self) -> None:
        """As `Collector.abandon`."""
        self._collector.abandon()
        self._post_waiting()

    def begin(self, seed: int, count: int) -> int:
        """As `Collector.begin`."""
        self._random.seed(seed % 2**32)
        begun: int = self._collector.begin(seed, count)
        self._post_waiting()
        return begun

    def step(self) -> dict[int, Mapping[str, float]]:
        """Returns the numbers in `info` of the episodes that ended, by their row."""
        rows = self._waiting_rows
        if not len(self._collector.waiting.env_ids):
            return {}
        step = self._collector.step(
            nested.apply(lambda leaf: leaf[rows].copy(), self._buffers.action)
        )
        nested.put(self._buffers.outcome, rows, step[2:6])
        if step.extras:
            self._buffers.costs[rows] = step.extras[0]
        self._post_waiting()
        ended = self._collector.pop_episodes()
        return {
            self._rows.start + episode.env_id: episode.info for episode in ended if episode.info
        }

    def _post_waiting(self) -> None:
        buffers, (obs, env_ids, first) = self._buffers, self._collector.waiting
        self._waiting_rows: Any = self._rows
        if len(env_ids) < self._collector.num_envs:
            self._waiting_rows = env_ids + self._rows.start
            buffers.wanted[self._rows] = False
        buffers.wanted[self._waiting_rows] = True
        buffers.first[self._waiting_rows] = first
        nested.put(buffers.obs, self._waiting_rows, obs)

    def save(self) -> State:
        """The state of the environments and of the global generators."""
        return {"collector": self._collector.state_dict(), "random": self._random.state_dict()}

    def load(self, state: State) -> None:
        """The inverse of `save`."""
        self._collector.load_state_dict(state["collector"])
        self._random.load_state_dict(state["random"])
        self._post_waiting()

    def close(self) -> None:
        if hasattr(self, "_collector"):
            self._collector.close()


class _Warnings(logging.Handler):
    """Keeps them for the trainer, which says each once however many actors have it."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def serve(connection: Connection, worker: ActorWorker) -> None:
    """Answer the trainer until it closes the connection."""
    logger, warnings = logging.getLogger("relive"), _Warnings()
    logger.addHandler(warnings)
    logger.propagate = False
    while True:
        message, value, failure = connection.recv_bytes(), None, None
        try:
            if message:
                method, arguments = pickle.loads(message)
                value = getattr(worker, method)(*arguments)
            else:
                value = worker.step()
        except Exception as error:
            failure = _pickled(error), traceback.format_exc()
        if message or value or failure or warnings.messages:
            connection.send_bytes(cloudpickle.dumps(Answer(value, failure, warnings.messages)))
            warnings.messages = []
        else:
            connection.send_bytes(b"")


def _pickled(error: Exception) -> bytes:
    try:
        return bytes(cloudpickle.dumps(error))
    except Exception:
        return b""


def main(socket: int, parent_pipe: int, memory: int) -> None:
    """Serve the trainer on the descriptors that it passed."""
    # A scheduler signals every process of a job, and the trainer needs its actors to save.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    for descriptor in (socket, parent_pipe, memory):
        os.set_inheritable(descriptor, False)
    die_with_parent(parent_pipe)
    with (
        contextlib.closing(ActorWorker(memory)) as worker,
        contextlib.suppress(EOFError, ConnectionError),
    ):
        serve(Connection(socket), worker)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

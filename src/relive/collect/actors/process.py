"""The trainer's handle on one actor process."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from multiprocessing import Pipe
from typing import Any, NamedTuple

from relive.base.errors import ReliveError
from relive.collect.environments import ACTOR_VARIABLE

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_SECONDS_TO_CLOSE = 3


class Answer(NamedTuple):
    """An actor's reply to a command."""

    value: Any = None
    failure: tuple[bytes, str] | None = None
    """An exception, pickled if it can be, and its traceback."""
    warnings: Sequence[str] = ()


_STEPPED = Answer()


class ActorProcess:
    """A new interpreter, which unlike those of `multiprocessing` never runs the user's script."""

    def __init__(self, index: int, memory: int) -> None:
        self.index = index
        self._connection, socket = Pipe()
        parent_pipe, self._parent_pipe = Pipe(duplex=False)
        with socket, parent_pipe:
            descriptors = socket.fileno(), parent_pipe.fileno(), memory
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env={**_ONE_THREAD, **os.environ, ACTOR_VARIABLE: str(index)},
                start_new_session=True,
            )

    def fileno(self) -> int:
        """The descriptor to poll for an answer."""
        return self._connection.fileno()

    def send(self, method: str | None = None, *arguments: Any) -> None:
        """Call a method of the actor's `ActorWorker`; by default, `step`."""
        try:
            self._connection.send_bytes(pickle.dumps((method, arguments)) if method else b"")
        except ConnectionError:
            return  # `receive` will say that it has died.

    def receive(self) -> Answer | None:
        """The answer, or None if the actor has died. The environment's exception is raised here."""
        try:
            message = self._connection.recv_bytes()
        except (EOFError, OSError):
            return None
        answer: Answer = pickle.loads(message) if message else _STEPPED
        if answer.failure:
            raise self._exception(*answer.failure)
        return answer

    def _exception(self, pickled: bytes, trace: str) -> Exception:
        where = f"In actor {self.index}:\n{trace.rstrip()}"
        try:
            error: Exception = pickle.loads(pickled)
        except Exception:
            return RuntimeError(where)
        if isinstance(error, OSError):  # It would pass for trouble with the run's own files.
            return RuntimeError(where)
        if not isinstance(error, ReliveError):
            error.add_note(where)
        return error

    @property
    def exited(self) -> bool:
        """Whether the process has ended."""
        return self._process.poll() is not None

    def exit_reason(self) -> str:
        """How an actor that gave no answer ended, in words. It is dead afterwards."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.2)
        status = self._process.returncode
        self.kill()
        if status is None:
            return "hung (it outlasted actor_timeout)"
        return f"died ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})"

    def kill(self) -> None:
        """End the process, and whatever its environments started."""
        if not self._parent_pipe.closed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._connection.close()
            self._parent_pipe.close()

    @staticmethod
    def close_all(actors: Sequence["ActorProcess"]) -> None:
        """Give them a moment to close their environments, then kill what is left."""
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        try:
            for actor in actors:
                actor._connection.close()
            for actor in actors:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    actor._process.wait(deadline - time.monotonic())
        finally:
            for actor in actors:
                actor.kill()

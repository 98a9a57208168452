"""Processes that take one task after another, any of which may raise, crash or hang."""

import contextlib
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, TypeAlias

from relive.base.errors import ReliveError, UsageError
from relive.base.parent_death import die_with_parent

Report: TypeAlias = Callable[[Any], bool]
"""Takes a task's news, and says whether the task should go on."""


class OverdueError(ReliveError):
    """A task was still running at its deadline."""


class Task(NamedTuple):
    """`work` runs in a worker, and the two callbacks in the parent."""

    work: Callable[[Report], Any]
    deadline: float
    """When its worker is killed, by `time.monotonic`."""
    on_end: Callable[[Any], None]
    """Gets what `work` returned, or a `ReliveError` that says why it did not."""
    on_report: Report = lambda _: True


class Workers:
    """A pool that replaces a worker that is lost. None outlives it, or a parent that is killed."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, Task] = {}

    def run(self, tasks: Iterator[Task]) -> None:
        """Do them all. Each is drawn only once a worker is free, so it can heed earlier results."""
        while True:
            while len(self._busy) < self.count and (task := next(tasks, None)):
                worker = self._idle.pop() if self._idle else _Worker()
                self._busy[worker] = task
                worker.send(task.work)
            if not self._busy:
                return
            soonest = min(task.deadline for task in self._busy.values())
            patience = min(max(soonest - time.monotonic(), 0), 3600)  # `wait` takes no infinity.
            ready = wait([worker.connection for worker in self._busy], patience)
            for worker, task in list(self._busy.items()):
                if worker.connection in ready:
                    self._hear(worker)
                elif time.monotonic() >= task.deadline:
                    worker.kill()
                    self._busy.pop(worker).on_end(OverdueError("It ran out of time."))

    def _hear(self, worker: "_Worker") -> None:
        try:
            ended, content = worker.connection.recv()
        except (EOFError, OSError):
            worker.kill()
            self._busy.pop(worker).on_end(ReliveError(f"Its process died ({worker.exit_reason})."))
            return
        if ended:
            self._idle.append(worker)
            self._busy.pop(worker).on_end(content)
        else:
            worker.send(self._busy[worker].on_report(content))

    def close(self) -> None:
        """Kill every worker."""
        for worker in (*self._idle, *self._busy):
            worker.kill()
        self._idle, self._busy = [], {}


class _Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        with theirs:
            self._process = context.Process(target=_serve, args=(theirs,))
            self._process.start()

    def send(self, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # The next `recv` says that it has died.
            self.connection.send(message)

    def kill(self) -> None:
        """End the process, and whatever its environments started."""
        assert self._process.pid is not None
        with contextlib.suppress(ProcessLookupError, PermissionError):  # It has no group yet.
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self.connection.close()

    @property
    def exit_reason(self) -> str | None:
        status = self._process.exitcode or 0
        return signal.strsignal(-status) if status < 0 else f"exit status {status}"


def _serve(connection: Connection) -> None:
    def report(news: Any) -> bool:
        connection.send((False, news))
        return bool(connection.recv())

    parent = multiprocessing.parent_process()
    assert parent is not None
    os.setsid()
    die_with_parent(parent.sentinel)
    os.dup2(2, 1)  # What an environment prints must not mix with the command's result.
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            work = connection.recv()
            try:
                result = work(report)
            except Exception as error:
                result = _in_words(error)
            connection.send((True, result))


def _in_words(error: Exception) -> ReliveError:
    """An error that surely reaches the parent, which an environment's own class might not."""
    if isinstance(error, ReliveError):
        return (UsageError if isinstance(error, UsageError) else ReliveError)(str(error))
    place = traceback.extract_tb(error.__traceback__)[-1]
    return ReliveError(f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno}).")

"""The one pool of processes for seeds and trials, any of which may raise, crash or hang."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import torch

from relive.base.cores import usable_cores
from relive.base.errors import ReliveError, UsageError
from relive.collect.actors.pickling import pack
from relive.training.worker import Message, received

Report: TypeAlias = Callable[[Any], Any]
"""Takes a job's news, and gives the parent's answer."""
_RUNS_PER_GPU = 2
_POLL_SECONDS = 0.1


class OverdueError(ReliveError):
    """A job was still running at its deadline."""


class DiedError(ReliveError):
    """A job's process ended before the job did."""


class Job(NamedTuple):
    """`work` runs in a worker, and the two callbacks in the parent."""

    work: Callable[[Report], Any]
    deadline: float
    """When its worker is killed, by `time.monotonic`."""
    on_end: Callable[[Any], None]
    """Gets what `work` returned, or a `ReliveError` that says why it did not."""
    on_report: Report = lambda _: True


class Workers:
    """A pool that replaces a worker that is lost. None outlives it, or a parent that is killed.

    Without `jobs` there is a worker for each core. On a machine with GPUs there are only a few for
    each GPU, until a job is seen to use none.

    If the pool is `graceful`, closing it interrupts the jobs as Ctrl-C would, and waits for them.
    Otherwise it kills them, which needs the process groups of Linux or macOS.
    """

    def __init__(self, jobs: int | None, *, graceful: bool = False) -> None:
        if jobs is not None and jobs < 1:
            raise UsageError(f"jobs must be at least 1, not {jobs}.")
        self.most, self._graceful = jobs or usable_cores(), graceful
        self.count = jobs or min(self.most, _RUNS_PER_GPU * torch.cuda.device_count() or self.most)
        self._workers: dict[int, _Worker] = {}
        self._busy: dict[_Worker, Job] = {}
        self._inbox = queue.SimpleQueue[tuple[_Worker, Message | None]]()

    def run(self, jobs: Iterator[Job], stopped: Callable[[], bool] = bool) -> None:
        """Do them all. Each is drawn only once a worker is free, so it can heed earlier results."""
        while not stopped():
            while len(self._busy) < self.count and (job := next(jobs, None)):
                self._start(job)
            if not self._busy:
                return
            with contextlib.suppress(queue.Empty):
                self._hear(*self._inbox.get(timeout=_POLL_SECONDS))
            for worker, job in list(self._busy.items()):
                if worker.exited:
                    worker.kill()  # A child that it left would hold its pipe open.
                elif time.monotonic() >= job.deadline:
                    self._lose(worker, OverdueError("It ran out of time."))

    def _start(self, job: Job) -> None:
        try:
            packed = pack(job.work)
        except Exception as error:
            raise UsageError(
                f"The run cannot be sent to another process ({error}). Pass a function that makes "
                "the environment, and open files, locks and connections inside it."
            ) from error
        index = next(i for i in range(self.count) if self._workers.get(i) not in self._busy)
        if index not in self._workers:
            self._workers[index] = _Worker(index, self._inbox, graceful=self._graceful)
        self._busy[self._workers[index]] = job
        self._workers[index].send(packed)

    def _hear(self, worker: "_Worker", message: Message | None) -> None:
        if self._workers.get(worker.index) is not worker:
            return
        if message is None:
            self._lose(worker, DiedError(f"Its process died ({worker.exit_reason()})."))
            return
        content = pickle.loads(message.content)
        if not (message.on_gpu or isinstance(content, ReliveError)):
            self.count = self.most
        if message.ended:
            self._busy.pop(worker).on_end(content)
        else:
            worker.send(self._busy[worker].on_report(content))

    def _lose(self, worker: "_Worker", reason: ReliveError) -> None:
        self._workers.pop(worker.index).kill()
        if job := self._busy.pop(worker, None):
            job.on_end(reason)

    def close(self) -> None:
        """End every worker."""
        workers, self._workers, self._busy = list(self._workers.values()), {}, {}
        try:
            if self._graceful:
                for worker in workers:
                    worker.interrupt()
                for worker in workers:
                    worker.wait()
        finally:
            for worker in workers:
                worker.kill()


class _Worker:
    """A new interpreter, which unlike those of `multiprocessing` never runs the user's script."""

    def __init__(self, index: int, inbox: queue.SimpleQueue[Any], *, graceful: bool) -> None:
        self.index, self._killed = index, False
        self._parent_pipe = () if graceful else os.pipe()
        theirs = self._parent_pipe[:1]
        # As under torchrun, LOCAL_RANK deals the processes out over the GPUs.
        variables = {"LOCAL_RANK": str(index), "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker", *map(str, theirs)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=theirs,
            env=os.environ | variables,
            start_new_session=True,
        )
        threading.Thread(target=self._listen, args=(inbox,), daemon=True).start()

    def _listen(self, inbox: queue.SimpleQueue[Any]) -> None:
        for message in received(self._process.stdout):
            inbox.put((self, Message(*message)))
        inbox.put((self, None))

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError, ValueError):  # `_listen` says that it has died.
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()

    def interrupt(self) -> None:
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def wait(self, seconds: float | None = None) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    @property
    def exited(self) -> bool:
        return self._process.poll() is not None

    def kill(self) -> None:
        """End the process, and whatever its environments started."""
        if self._killed:
            return
        self._killed = True
        if hasattr(os, "killpg"):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self.interrupt()
        for descriptor in self._parent_pipe:
            os.close(descriptor)

    def exit_reason(self) -> str | None:
        self.wait(1)
        status = self._process.returncode or 0
        return signal.strsignal(-status) if status < 0 else f"exit status {status}"

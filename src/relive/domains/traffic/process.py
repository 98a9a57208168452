"""Each episode runs in a process of its own, which talks to its parent over pipes.

libsumo holds one simulation a process and replaces it without a word when another starts, and in
a process that has run one before, the same seed no longer gives the same traffic. Loading libsumo
takes as long as a short episode, so a server loads it once and forks for each.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any, Self

from relive.base.errors import ReliveError, UsageError, import_extra
from relive.domains.traffic.scenario import Scenario, scratch_folder, sumo_errors
from relive.domains.traffic.signals import Control

_FORKS = sys.platform == "linux"
_NEXT_EPISODE = 75  # The exit status with which an episode asks its server for another.
_MOST_IDLE = 4


class _Server:
    """A process that runs one episode after another."""

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            process_group=0,
        )
        self.stop = weakref.finalize(self, _stop, self._process, self._log, os.getpid())
        self._unanswered = 0
        self._failed = False

    def send(self, method: str, *arguments: Any) -> None:
        assert self._process.stdin
        self._unanswered += 1
        with contextlib.suppress(BrokenPipeError):  # `receive` will say why it has ended.
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()

    def receive(self) -> Any:
        assert self._process.stdout
        answer, self._failed = None, True
        while self._unanswered:
            self._unanswered -= 1
            try:
                answer = pickle.load(self._process.stdout)
            except EOFError:
                raise ReliveError(f"SUMO stopped unexpectedly. {self._output()[-2000:]}") from None
            if isinstance(answer, UsageError):
                raise UsageError(sumo_errors(self._output()) or str(answer))
        self._failed = False
        return answer

    def end_episode(self) -> bool:
        """Returns whether the server is ready for another."""
        if not _FORKS or self._failed or self._unanswered or not self.stop.alive:
            return False
        with contextlib.suppress(ReliveError):
            self.send("end")
            self.receive()
            self._log.truncate(0)
        return not self._failed

    def _output(self) -> str:
        self._log.seek(0)
        return self._log.read().strip()


_idle: list[_Server] = []
if _FORKS:
    os.register_at_fork(after_in_child=_idle.clear)


class Remote:
    """Calls the methods of a `Simulation`. Several can work between `send` and `receive`."""

    def __init__(
        self,
        scenario: Scenario,
        control: Control,
        seed: int,
        scored: bool = False,
        own_plans: bool = False,
    ) -> None:
        self._scenario = scenario  # Its files must outlive the episode.
        self._outputs = scratch_folder()
        try:
            self._server = _idle.pop()
        except IndexError:
            self._server = _Server()
        self._release = weakref.finalize(self, _release, self._server, self._outputs)
        episode = scenario.options, control, seed, Path(self._outputs.name), scored, own_plans
        self.send("start", scenario.folder, dict(os.environ), *episode)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of the simulation, and wait for its result."""
        self.send(method, *arguments)
        return self.receive()

    def send(self, method: str, *arguments: Any) -> None:
        """Start a call without waiting. `receive` gives its result."""
        assert self._release.alive, "The server may be running another episode by now."
        self._server.send(method, *arguments)

    def receive(self) -> Any:
        """Wait for everything that was sent, and return the last answer."""
        try:
            return self._server.receive()
        except UsageError as error:
            raise UsageError(f"{self._scenario.name}: {error}") from None

    def close(self) -> None:
        """End the episode, and remove what SUMO wrote."""
        if self._release.detach():
            if len(_idle) < _MOST_IDLE and self._server.end_episode():
                _idle.append(self._server)
                self._outputs.cleanup()
            else:
                _release(self._server, self._outputs)


def _release(server: _Server, outputs: tempfile.TemporaryDirectory[str]) -> None:
    server.stop()
    outputs.cleanup()


def _stop(process: subprocess.Popen[bytes], log: IO[str], owner: int) -> None:
    if os.getpid() != owner:
        return
    if _FORKS:
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    with contextlib.suppress(BrokenPipeError), process, log:
        pass  # Leaving the block closes the pipes and collects the exit status.


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever SUMO prints goes to the log.

    def answer(value: Any) -> None:
        pickle.dump(value, answers)
        answers.flush()

    before = dict(os.environ)
    try:
        libsumo = import_extra("libsumo", "traffic")
    except UsageError as error:
        return answer(error)
    except ImportError as error:
        libraries = "libgl1 libx11-6 libxext6 libxrender1 libatomic1"
        return answer(UsageError(f"SUMO cannot load ({error}). On Debian, install {libraries}."))
    from relive.domains.traffic.simulation import Simulation, load_kernels

    load_kernels()
    while _FORKS and os.fork():
        if os.waitstatus_to_exitcode(os.wait()[1]) != _NEXT_EPISODE:
            return None
    try:
        _, (folder, environment, *arguments) = pickle.load(sys.stdin.buffer)
        os.chdir(folder)
        os.environ.update(environment.items() - before.items())  # SUMO's files may name variables.
        simulation = Simulation(*arguments)
        answer(None)
        while (call := pickle.load(sys.stdin.buffer))[0] != "end":
            answer(getattr(simulation, call[0])(*call[1]))
        answer(None)
        os._exit(_NEXT_EPISODE)
    except (UsageError, libsumo.TraCIException, libsumo.FatalTraCIError) as error:
        answer(UsageError(" ".join(str(error).split())))
    except EOFError:
        pass


if __name__ == "__main__":
    _serve()

"""Each episode runs in a process of its own, which talks to its parent over pipes.

libsumo holds one simulation a process and replaces it without a word when another starts, and in
a process that has run one before, the same seed no longer gives the same traffic.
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
from typing import Any, Self

from relive.base.errors import ReliveError, UsageError, import_extra
from relive.domains.traffic.scenario import Scenario, sumo_errors
from relive.domains.traffic.signals import Control


class Remote:
    """Calls the methods of a `Simulation`. Several can work between `send` and `receive`."""

    def __init__(self, scenario: Scenario, control: Control, seed: int, scored: bool = False):
        self._scenario = scenario  # Its files must outlive the episode.
        scratch = tempfile.TemporaryDirectory(prefix="relive-", ignore_cleanup_errors=True)
        self._log = Path(scratch.name, "sumo.log")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        self.close = weakref.finalize(self, _stop, self._process, scratch)
        self._unanswered = 0
        trips = Path(scratch.name, "trips.xml") if scored else None
        self.send("start", scenario.folder, scenario.options, control, seed, trips)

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
        assert self._process.stdin
        self._unanswered += 1
        with contextlib.suppress(BrokenPipeError):  # `receive` will say why it has ended.
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()

    def receive(self) -> Any:
        """Wait for everything that was sent, and return the last answer."""
        assert self._process.stdout
        answer = None
        while self._unanswered:
            self._unanswered -= 1
            try:
                answer = pickle.load(self._process.stdout)
            except EOFError:
                output = self._log.read_text(errors="replace")[-2000:].strip()
                raise ReliveError(f"SUMO stopped unexpectedly. {output}") from None
            if isinstance(answer, UsageError):
                causes = sumo_errors(self._log.read_text(errors="replace"))
                raise UsageError(f"{self._scenario.name}: {causes or answer}")
        return answer


def _stop(process: subprocess.Popen[bytes], scratch: tempfile.TemporaryDirectory[str]) -> None:
    process.kill()
    with contextlib.suppress(BrokenPipeError), process:
        pass  # Leaving the block closes the pipes and collects the exit status.
    scratch.cleanup()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever SUMO prints goes to the log.

    def answer(value: Any) -> None:
        pickle.dump(value, answers)
        answers.flush()

    try:
        libsumo = import_extra("libsumo", "traffic")
    except UsageError as error:
        return answer(error)
    except ImportError as error:
        libraries = "libgl1 libx11-6 libxext6 libxrender1 libatomic1"
        return answer(UsageError(f"SUMO cannot load ({error}). On Debian, install {libraries}."))
    from relive.domains.traffic.simulation import Simulation

    try:
        _, (folder, *arguments) = pickle.load(sys.stdin.buffer)
        os.chdir(folder)
        simulation = Simulation(*arguments)
        answer(None)
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            answer(getattr(simulation, method)(*arguments))
    except (UsageError, libsumo.TraCIException, libsumo.FatalTraCIError) as error:
        answer(UsageError(" ".join(str(error).split())))
    except EOFError:
        pass


if __name__ == "__main__":
    _serve()

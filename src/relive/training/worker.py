"""The program of a process in `Workers`: jobs come on its input, and messages go to its output.

The end of its input, whether the pool closed it or died, interrupts the job as Ctrl-C would.
"""

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import cloudpickle

from relive.base.errors import ReliveError, UsageError
from relive.collect.actors.pickling import unpack

_SECONDS_TO_SAVE = 600


class Message(NamedTuple):
    """A job's news, or its result."""

    ended: bool
    on_gpu: bool
    content: bytes


def received(pipe: IO[bytes]) -> Iterator[Any]:
    """What the other process sends, until it closes the pipe."""
    with pipe, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


class _Server:
    def __init__(self) -> None:
        # What an environment reads or prints must not touch the pipes, or the command's result.
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._inbox = queue.SimpleQueue[Any]()
        self._working = self._closed = False

    def serve(self) -> None:
        signal.signal(signal.SIGINT, self._interrupt)
        threading.Thread(target=self._listen, daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt, OSError), self._output:
            while not self._closed and (packed := self._inbox.get()):
                self._working = True
                if self._closed:
                    break
                try:
                    self._send(unpack(packed)(self._report), ended=True)
                except Exception as error:
                    self._send(_in_words(error), ended=True)
                finally:
                    self._working = False
        self._working = False

    def _listen(self) -> None:
        for message in received(self._input):
            self._inbox.put(message)
        self._closed = True
        signal.raise_signal(signal.SIGINT)
        self._inbox.put(None)
        threading.Event().wait(_SECONDS_TO_SAVE)
        os._exit(1)

    def _interrupt(self, *_: object) -> None:
        """While a run trains, its loop has the signal instead, and saves first."""
        if self._working:
            raise KeyboardInterrupt

    def _report(self, news: Any) -> Any:
        self._send(news, ended=False)
        return None if self._closed else self._inbox.get()

    def _send(self, content: Any, *, ended: bool) -> None:
        torch = sys.modules.get("torch")
        message = ended, bool(torch and torch.cuda.is_initialized()), cloudpickle.dumps(content)
        with contextlib.suppress(OSError):  # A run whose parent has died must still be saved.
            self._output.write(pickle.dumps(message))
            self._output.flush()


def _in_words(error: Exception) -> ReliveError:
    """An error that surely reaches the parent, which an environment's own class might not."""
    if isinstance(error, ReliveError):
        return (UsageError if isinstance(error, UsageError) else ReliveError)(str(error))
    place = traceback.extract_tb(error.__traceback__)[-1]
    plain = ReliveError(f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno}).")
    plain.add_note("".join(traceback.format_exception(error)).rstrip())
    return plain


if __name__ == "__main__":
    if parent_pipe := sys.argv[1:]:
        from relive.base.parent_death import die_with_parent

        die_with_parent(int(*parent_pipe))
    _Server().serve()

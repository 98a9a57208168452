"""Which Python code one call has run, and on which objects."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from torch import nn

from relive.capture import known

_NOT_THE_CALLS_OWN = "importlib.", "_frozen_importlib", "relive.training.interrupts"
"""A lazy import, and the handler of Ctrl-C."""


@dataclass
class Runs:
    """The runs of one function that is to be inspected."""

    globals: dict[str, Any]
    lines: set[int] = field(default_factory=set)
    variables: list[dict[str, Any]] = field(default_factory=list)
    """For each run, its arguments and the variables that it closes over."""


class Frames:
    """What `noting_frames` has seen."""

    def __init__(self, *, trusts_relive: bool) -> None:
        self._trusts_relive = trusts_relive
        self.inspected: dict[CodeType, Runs] = {}
        self.library_code: set[CodeType] = set()
        self.modules: dict[int, nn.Module] = {}
        self.created: dict[int, Any] = {}
        """The objects that the call has made. Holding them keeps their identities apart."""
        self.sets_generator = False
        self._declared: FrameType | None = None
        self._is_inspected: dict[str, bool] = {}

    def enter(self, frame: FrameType, *_: Any) -> Any:
        """The trace function for new frames."""
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if code.co_name == "__init__" or module.startswith("torch.nn.modules."):
            owner = frame.f_locals.get("self")
            if code.co_name == "__init__":
                self.created[id(owner)] = owner
            elif isinstance(owner, nn.Module):
                self.modules[id(owner)] = owner
        if self._declared:
            return None
        if code in known.DECLARED or module.startswith(_NOT_THE_CALLS_OWN):
            self._declared = frame
            return self._leave_declared
        if module not in self._is_inspected:
            trusted = self._trusts_relive and module.startswith("relive.")
            self._is_inspected[module] = not trusted and known.is_inspected(module)
        if not self._is_inspected[module] or _is_generated(code):
            self.library_code.add(code)
            self.sets_generator |= module == "torch.random"
            return None
        if code not in self.inspected:
            self.inspected[code] = Runs(frame.f_globals)
        self.inspected[code].variables.append(dict(frame.f_locals))
        self.inspected[code].lines.add(frame.f_lineno)
        return self._note_line

    def _note_line(self, frame: FrameType, *_: Any) -> Any:
        self.inspected[frame.f_code].lines.add(frame.f_lineno)
        return self._note_line

    def _leave_declared(self, _: FrameType, event: str, __: Any) -> Any:
        if event == "return":
            self._declared = None
        return self._leave_declared


def _is_generated(code: CodeType) -> bool:
    """Whether it is the constructor of a dataclass or a named tuple."""
    constructs = code.co_name == "__init__" or code.co_varnames[:1] == ("_cls",)
    return constructs and code.co_filename == "<string>"


@contextmanager
def noting_frames(*, trusts_relive: bool) -> Iterator[Frames]:
    """Notes the Python functions that this thread runs within the block.

    With `trusts_relive`, none of relive's are inspected, not even a learner's.
    """
    frames, previous, collects = Frames(trusts_relive=trusts_relive), sys.gettrace(), gc.isenabled()
    gc.disable()  # Or it would run the finalizers of unrelated objects.
    sys.settrace(frames.enter)
    try:
        yield frames
    finally:
        sys.settrace(previous)
        if collects:
            gc.enable()

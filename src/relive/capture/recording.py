"""One recording of a function, and its comparison with autograd."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from relive.capture import agreement, structure
from relive.capture.agreement import Outcome
from relive.capture.guards import Guards
from relive.capture.program import Program
from relive.capture.tracing import Effects, Trace, trace


class BoundCall(NamedTuple):
    """A function with its arguments, which are these tensors."""

    run: Callable[[], Any]
    inputs: list[Tensor]


class Recording:
    """A program, and what it takes to tell whether that still does what the function does."""

    def __init__(self, program: Program, traced: Trace, effects: Effects, guards: Guards) -> None:
        self.program, self.guards = program, guards
        self.fingerprint = traced.fingerprint()
        self.is_confirmed = False
        """Whether a second call has been seen to do the same."""
        self._written, self._generators = effects.tensors, list(effects.generators)
        self._read = traced.outside_tensors()

    def agrees(
        self, bind: Callable[[], BoundCall], arguments: Any, expected: Outcome | None = None
    ) -> bool:
        """Whether it gives autograd's numbers, but for rounding. This leaves all as it was."""
        expected = expected or self._outcome(bind().run)
        found = self._outcome(lambda: self.program.load(arguments) and self.program.run(bool))
        if agreement.agrees(found, expected, agreement.TIGHT):
            return True
        _, traced, effects = trace(*bind())
        effects.undo()
        if traced.fingerprint() != self.fingerprint:
            return False
        generator = torch.Generator().manual_seed(0)

        def disturbed() -> Outcome:
            call = bind()
            with agreement.disturbing([*self._read, *call.inputs], generator):
                return self._outcome(call.run)

        return agreement.is_rounding(found, expected, disturbed)

    def _outcome(self, run: Callable[[], Any]) -> Outcome:
        effects = Effects()
        for tensor in self._written:
            effects.will_write(tensor)
        for generator in self._generators:
            effects.will_draw(generator)
        try:
            return outcome_of(run(), self._written)
        finally:
            effects.undo()


def outcome_of(result: Any, written: list[Tensor]) -> Outcome:
    """A copy of what a call has returned and of the tensors that it has changed."""
    outputs = map(torch.as_tensor, structure.find(result, (Tensor, np.ndarray)))
    return Outcome([each.detach().clone() for each in outputs], [each.clone() for each in written])

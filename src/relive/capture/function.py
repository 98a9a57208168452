"""Functions on arrays that are replayed where that is faithful, and run by torch elsewhere."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from relive.base.compiled import compiling
from relive.base.errors import ReliveError
from relive.base.nested import Array
from relive.base.state import State
from relive.capture import structure
from relive.capture.agreement import effects_agree, outputs_agree
from relive.capture.modes import noting_training, training_all
from relive.capture.program import Program, Workspace
from relive.capture.python_state import PythonState, noting_code
from relive.capture.tracing import Effects, Trace, trace
from relive.policies.policy import to_tensors

logger = logging.getLogger("relive")

MOST_RECORDINGS = 128
"""For one function, which needs one for each shape of its arguments."""
MOST_CHANGES = 8
"""How often the Python values that a function reads may change, each time for new recordings."""
_AUDIT_GROWTH, _LONGEST_AUDIT_GAP = 32, 16_384


class Capture:
    """Makes a run's functions fast. Each takes and gives NumPy arrays, and sees tensors inside.

    Arguments may nest in dicts, lists and tuples. A float arrives as a tensor too, so it may differ
    from call to call; an integer, a string or None arrives as it is, and has its own recording.
    Off the CPU, or unless `enabled`, torch runs everything.
    """

    def __init__(self, *, enabled: bool = True, private: bool = False) -> None:
        self.enabled, self.private = enabled, private
        self.refusals: dict[str, str] = {}
        """The functions that are not replayed, each with the reason."""

    def inference(self, function: Callable[..., Any], network: nn.Module) -> "Captured":
        """`function`, without gradients, on the device of `network`."""
        return Captured(self, function, network)

    def gradients(self, loss: Callable[..., Any], network: nn.Module) -> "Captured":
        """`loss`, whose gradient each call also adds to the `.grad` of the network's parameters.

        It returns a scalar, or a tuple that starts with one.
        """
        return _Differentiated(self, loss, network)

    def state_dict(self) -> State:
        """Torch rounds differently, so a resumed run must leave the same functions to it."""
        return {"refusals": self.refusals}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        for name, reason in state["refusals"].items():
            self.refuse(name, reason)

    def refuse(self, name: str, reason: str) -> None:
        """Leave a function to torch from now on, and say why."""
        if reason not in self.refusals.values():  # One network is in several functions.
            logger.warning(f"{name} runs through autograd, which is slower, because {reason}.")
        self.refusals[name] = reason


@dataclass
class _Recording:
    program: Program
    fingerprint: int
    calls: int = 1
    next_audit: int = 2


class Captured:
    """One function of a `Capture`. It is not for several threads at once."""

    _differentiates = False

    def __init__(self, capture: Capture, function: Callable[..., Any], network: nn.Module) -> None:
        self._capture, self._function, self._network = capture, function, network
        self._name = getattr(getattr(function, "func", function), "__qualname__", "The function")
        self._device = next(network.parameters(), torch.empty(0)).device
        self._replays = capture.enabled and self._device.type == "cpu"
        self._recordings: dict[Hashable, _Recording] = {}
        self._workspace = Workspace()
        self._state: PythonState | None = None
        self._called: set[CodeType] = set()
        self._changes = 0

    @property
    def programs(self) -> list[Program]:
        """One for each shape of arguments that is being replayed."""
        return [recording.program for recording in self._recordings.values()]

    def __call__(self, *arguments: Any) -> Any:
        """The function's results, with a new array for each tensor."""
        arrays: list[Array] = []
        signature = structure.signature(arguments, arrays)
        if self._state and (changed := self._state.change()):
            self._forget(f"it reads {changed.strip()}, which keeps changing")
        recording = self._recordings.get(signature)
        if recording:
            recording.calls += 1
            if recording.calls == recording.next_audit and not self._audit(
                recording, arguments, arrays
            ):
                recording = None
        if not self._replays or self._name in self._capture.refusals:
            return self._through_torch(arguments, arrays)
        if recording is None:
            with compiling():
                return self._record(signature, arguments, arrays)
        if not recording.program.run(arrays):
            self._through_torch(arguments, arrays)  # It raises the error that belongs here.
            raise ReliveError(f"The recording of {self._name} failed. Set capture to false.")
        return recording.program.outputs()

    def _evaluate(self, arguments: Any) -> Any:
        with torch.no_grad():
            return self._function(*arguments)

    def _bind(self, arguments: Any, arrays: list[Array]) -> tuple[Callable[[], Any], list[Tensor]]:
        """The call, and its tensors. They are copies, which the function may change."""
        tensors = list(to_tensors(tuple(map(structure.as_array, arrays)), self._device))
        remaining = iter(tensors)
        given = structure.replace(arguments, structure.ARRAYS, lambda _: next(remaining))
        return lambda: self._evaluate(given), tensors

    def _through_torch(self, arguments: Any, arrays: list[Array]) -> Any:
        call, _ = self._bind(arguments, arrays)
        return _as_arrays(call())

    def _record(self, signature: Hashable, arguments: Any, arrays: list[Array]) -> Any:
        """Trace this call, undo it, and make it again by the program, which must agree."""
        before = PythonState(self._function)
        with noting_code() as called:
            result, traced, effects = trace(*self._bind(arguments, arrays))
        expected = _as_arrays(result)
        if obstacle := self._obstacle(traced, before):
            self._refuse(obstacle)
            return expected
        program = Program(traced, self._workspace)
        if not _reproduces(program, arrays, expected, effects):
            self._refuse("its recording gave other numbers than autograd did")
            effects.undo()
            return self._through_torch(arguments, arrays)
        self._called |= called
        self._state = PythonState(self._function, self._called, gradients=self._differentiates)
        self._recordings[signature] = _Recording(program, traced.fingerprint())
        return program.outputs()

    def _obstacle(self, traced: Trace, state: PythonState) -> str | None:
        if changed := state.change_by_a_call():
            return traced.obstacle or f"it changes Python state: {changed.strip()}"
        if len(self._recordings) >= MOST_RECORDINGS:
            return f"its arguments have come in over {MOST_RECORDINGS} shapes"
        return traced.obstacle

    def _audit(self, recording: _Recording, arguments: Any, arrays: list[Array]) -> bool:
        """Trace it again, ever more rarely, for state that cannot be watched, such as a clock."""
        recording.next_audit += min(recording.calls * _AUDIT_GROWTH, _LONGEST_AUDIT_GAP)
        _, traced, effects = trace(*self._bind(arguments, arrays))
        effects.undo()
        if same := traced.fingerprint() == recording.fingerprint:
            return same
        self._refuse(traced.obstacle or "it does not do the same at every call")
        return False

    def _forget(self, reason: str) -> None:
        self._changes += 1
        self._recordings, self._state = {}, None
        if self._changes > MOST_CHANGES:
            self._refuse(reason)

    def _refuse(self, reason: str) -> None:
        self._recordings, self._state, self._workspace = {}, None, Workspace()
        self._capture.refuse(self._name, reason)


class _Differentiated(Captured):
    _differentiates = True

    def __init__(self, capture: Capture, function: Callable[..., Any], network: nn.Module) -> None:
        super().__init__(capture, function, network)
        self._parameters = list(network.parameters())
        self._own_gradients: dict[Tensor, Tensor] = {}

    def __call__(self, *arguments: Any) -> Any:
        # Torch's optimisers drop the gradients, and a recording needs them to stay in one place.
        for parameter in self._parameters:
            if parameter.grad is None and parameter.requires_grad:
                if parameter not in self._own_gradients:
                    self._own_gradients[parameter] = torch.empty_like(parameter)
                parameter.grad = self._own_gradients[parameter].zero_()
        return super().__call__(*arguments)

    def _evaluate(self, arguments: Any) -> Any:
        with torch.enable_grad(), noting_training() as networks:
            result = self._function(*arguments)
        loss = result[0] if isinstance(result, tuple) else result
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise ReliveError(f"{self._name} must return one number that depends on the network.")
        # Given tensors in place of edges, torch would hide the backward pass from the trace.
        trained = [get_gradient_edge(each) for each in self._parameters if each.requires_grad]
        with training_all(networks):
            torch.autograd.backward(
                [get_gradient_edge(loss)], [torch.ones_like(loss)], inputs=trained
            )
        return result


def _as_arrays(result: Any) -> Any:
    return structure.replace(result, Tensor, lambda tensor: tensor.numpy(force=True).copy())


def _reproduces(program: Program, arrays: list[Array], expected: Any, effects: Effects) -> bool:
    changed = [tensor.clone() for tensor in effects.tensors]
    effects.undo()
    if not program.run(arrays):
        return False
    found, wanted = (
        [torch.from_numpy(array) for array in structure.find(result, np.ndarray)]
        for result in (program.outputs(), expected)
    )
    return outputs_agree(found, wanted) and effects_agree(effects.tensors, changed)

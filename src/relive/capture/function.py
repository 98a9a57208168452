"""Functions on arrays that are replayed where they are pure, and run by torch elsewhere."""

import logging
import zlib
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from relive.base.compiled import compiling
from relive.base.cores import usable_cores
from relive.base.errors import ReliveError, UsageError
from relive.base.state import State
from relive.capture import purity, structure
from relive.capture.frames import Frames, noting_frames
from relive.capture.guards import Guards
from relive.capture.modes import noting_training, training_all, without_fused_attention
from relive.capture.program import Program, Workspace
from relive.capture.queueing import Queued
from relive.capture.recording import BoundCall, Recording, outcome_of
from relive.capture.tracing import can_trace, trace
from relive.kernels.stream import Stream
from relive.policies.policy import to_tensors

logger = logging.getLogger("relive")

MOST_RECORDINGS = 128
"""For one function, which needs one for each shape of its arguments."""
COMPARE_EVERY = 512
"""A recording is compared with autograd at calls 1, 8 and 64, and then once in so many."""
_EARLY_COMPARISONS = 8, 64
MOST_CHANGES = 8
"""How often a guard may break within `COMPARE_EVERY` calls, before autograd is the faster way."""


class Capture:
    """Makes a run's functions fast. Each takes and gives NumPy arrays, and sees tensors inside.

    Arguments may nest in dicts, lists and tuples. A float arrives as a tensor too, so it may differ
    from call to call; an integer, a string or None arrives as it is, and has its own recording.

    Args:
        enabled: Otherwise torch runs everything, as it does off the CPU.
        private: The functions are relive's own, and nobody else holds their networks, which
            therefore need no guards.
        encoder: The one part of such networks that the user does hold.
        threads: For the kernels; by default as many as torch has. They change no result.
    """

    def __init__(
        self,
        *,
        enabled: bool = True,
        private: bool = False,
        encoder: nn.Module | None = None,
        threads: int | None = None,
    ) -> None:
        self.enabled, self.private, self.encoder = enabled, private, encoder
        self.stream = Stream(threads or min(torch.get_num_threads(), usable_cores()))
        """Runs what `Captured.start` has queued, and the optimiser's steps that follow it."""
        self.workspace = Workspace()
        """One for all functions, so that each finds it in the cache."""
        self.refusals: dict[str, str] = {}
        """The functions that are not replayed, each with the reason."""
        self.histories: dict[str, dict[str, _History]] = {}
        """By function, and then by the shape of its arguments."""
        self._functions: WeakValueDictionary[str, Captured] = WeakValueDictionary()
        self._namesakes: Counter[str] = Counter()

    def inference(self, function: Callable[..., Any], network: nn.Module) -> "Captured":
        """`function`, without gradients, on the device of `network`."""
        return Captured(self, function, network)

    def gradients(self, loss: Callable[..., Any], network: nn.Module) -> "Captured":
        """`loss`, whose gradient each call also adds to the `.grad` of the network's parameters.

        It returns a scalar, or a tuple that starts with one.
        """
        return _Differentiated(self, loss, network)

    def enrol(self, name: str, function: "Captured") -> str:
        """A key for the function, which is the same in a resumed run."""
        self._namesakes[name] += 1
        self._functions[key := f"{name}/{self._namesakes[name]}"] = function
        return key

    def verify(self) -> None:
        """Compare each recording's last call with autograd, so that no wrong weights are saved."""
        self.stream.wait()
        for function in list(self._functions.values()):
            function.verify()

    def state_dict(self) -> State:
        """Torch rounds differently, so a resumed run must leave the same calls to it."""
        histories = {
            key: {shape: history.saved() for shape, history in by_shape.items()}
            for key, by_shape in self.histories.items()
        }
        return {"refusals": self.refusals, "histories": histories}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        for name, reason in state["refusals"].items():
            self.refuse(name, reason)
        self.histories = {
            key: {shape: _History(*saved) for shape, saved in by_shape.items()}
            for key, by_shape in state["histories"].items()
        }

    def refuse(self, name: str, reason: str) -> None:
        """Leave a function to torch from now on, and say why."""
        if reason not in self.refusals.values():  # One network is in several functions.
            logger.warning(f"{name} runs through autograd, which is slower, because {reason}.")
        self.refusals[name] = reason


@dataclass(slots=True)
class _History:
    """What decides when a recording is compared, and when it is given up."""

    calls: int = 0
    changes: int = 0
    """Since the last multiple of `COMPARE_EVERY`."""
    checksum: int | None = None
    """Of the guards, by which a resumed run tells whether they broke. None if they have."""
    guards: Guards | None = None

    @property
    def is_due(self) -> bool:
        """Whether the next call is compared with autograd."""
        call = self.calls + 1
        return call % COMPARE_EVERY == 0 or call in _EARLY_COMPARISONS

    def count_call(self) -> None:
        self.calls += 1
        if self.calls % COMPARE_EVERY == 0:
            self.changes = 0

    def saved(self) -> tuple[int, int, int | None]:
        broken = self.guards and self.guards.broken()
        return self.calls, self.changes, None if broken else self.checksum


@dataclass(slots=True)
class _Entry:
    recording: Recording
    history: _History
    unverified: Any = None
    """The arguments of the last call, unless that was compared with autograd."""

    def runner(self, queued: bool) -> Program | Queued:
        program = self.recording.program
        return (queued and program.queued) or program


class Captured:
    """One function of a `Capture`. Those of one are not for several threads at once."""

    _differentiates = False

    def __init__(self, capture: Capture, function: Callable[..., Any], network: nn.Module) -> None:
        self._capture, self._function, self._network = capture, function, network
        named = getattr(function, "func", function)
        self._name = getattr(named, "__qualname__", type(named).__qualname__)
        self._key = capture.enrol(self._name, self)
        self._device = next(network.parameters(), torch.empty(0)).device
        self._replays = capture.enabled and self._device.type == "cpu"
        self._entries: dict[Hashable, _Entry] = {}
        self._latest: _Entry | None = None
        self._stream = capture.stream
        self._may_queue = capture.private and capture.encoder is None

    @property
    def programs(self) -> list[Program]:
        """One for each shape of arguments that is being replayed."""
        return [entry.recording.program for entry in self._entries.values()]

    def __call__(self, *arguments: Any) -> Any:
        """The function's results, with a new array for each tensor."""
        return self._call(arguments, queued=False)

    def start(self, *arguments: Any) -> Any:
        """The same, but the arrays may stay empty until the stream's next `wait`.

        Until then the networks are in use, so this queues only where nobody else holds them.
        """
        return self._call(arguments, queued=self._may_queue)

    def _call(self, arguments: Any, *, queued: bool) -> Any:
        entry = self._latest
        is_refused = not self._replays or self._name in self._capture.refusals
        if entry and not (is_refused or entry.history.is_due or entry.recording.guards.broken()):
            runner = entry.runner(queued)
            if runner.load(arguments):  # The usual call, which is like the last.
                return self._replay(entry, runner, arguments)

        signature = structure.signature(arguments)
        if is_refused:
            self._stream.wait()
            return self._through_torch(arguments)
        entry, self._latest = self._entries.get(signature), None
        changed = entry.recording.guards.broken() if entry else None
        if entry is None or changed or not entry.recording.is_confirmed:
            self._stream.wait()
            with compiling():
                if entry and not changed:
                    result = self._confirm(entry.recording, arguments)
                else:
                    result = self._record(signature, changed, arguments)
            if self._name in self._capture.refusals:
                return result
            entry = self._entries[signature]
        if (was_due := entry.history.is_due) and not self._agrees(entry, arguments):
            raise self._mismatch()
        runner = entry.runner(queued)
        if not (runner.load(arguments) or runner.load(_dense(arguments))):
            raise self._mismatch()
        self._latest = entry if entry.recording.is_confirmed else None
        result = self._replay(entry, runner, arguments)
        entry.unverified = None if was_due else arguments
        return result

    def _replay(self, entry: _Entry, runner: Program | Queued, arguments: Any) -> Any:
        entry.history.count_call()
        entry.unverified = arguments
        return runner.run(partial(self._fail, arguments))

    def _fail(self, arguments: Any) -> NoReturn:
        self._through_torch(arguments)  # It raises the error that belongs here.
        raise self._mismatch()

    def verify(self) -> None:
        """Compare what has been replayed since the last comparison."""
        for entry in self._entries.values():
            if entry.unverified is not None and not entry.recording.guards.broken():
                agrees = True
                # The caller may since have filled its arrays with what the function refuses.
                with suppress(IndexError, RuntimeError, ValueError):
                    agrees = self._agrees(entry, entry.unverified)
                if not agrees:
                    raise self._mismatch()

    def _agrees(self, entry: _Entry, arguments: Any) -> bool:
        self._stream.wait()
        entry.unverified = None
        return entry.recording.agrees(partial(self._bind, arguments), _dense(arguments))

    def _mismatch(self) -> UsageError:
        return UsageError(
            f"The replay of {self._name} no longer gives autograd's numbers, so nothing since the "
            "last checkpoint is saved. If a function is declared pure, something that it reads has "
            "changed. Train or resume with --no-capture (capture=False)."
        )

    def _evaluate(self, arguments: Any) -> Any:
        with torch.no_grad(), without_fused_attention():
            return self._function(*arguments)

    def _bind(self, arguments: Any) -> BoundCall:
        """The call on copies of its arguments, which the function may change."""
        arrays = map(structure.as_array, structure.find(arguments, structure.ARRAYS))
        tensors = list(to_tensors(tuple(array.copy() for array in arrays), self._device))
        remaining = iter(tensors)
        given = structure.replace(arguments, structure.ARRAYS, lambda _: next(remaining))
        return BoundCall(partial(self._evaluate, given), tensors)

    def _through_torch(self, arguments: Any) -> Any:
        return _as_arrays(self._bind(arguments).run())

    def _record(self, signature: Hashable, changed: str | None, arguments: Any) -> Any:
        """Trace this call and undo it. If it may not be replayed, refuse, and return its result."""
        if not can_trace():
            self._refuse(f"torch {torch.__version__} lacks an interface that recording needs")
            return self._through_torch(arguments)
        call = self._bind(arguments)
        with noting_frames(trusts_relive=self._capture.private) as frames:
            result, traced, effects = trace(*call)
        histories = self._capture.histories.setdefault(self._key, {})
        history = histories.setdefault(f"{zlib.crc32(repr(signature).encode()):x}", _History())
        try:
            if traced.obstacle:
                raise purity.ImpureError(traced.obstacle)
            if len(histories) > MOST_RECORDINGS:
                raise purity.ImpureError(f"its arguments come in over {MOST_RECORDINGS} shapes")
            guards = history.guards = self._guards(frames)
            checksum, history.checksum = history.checksum, guards.checksum()
            history.changes += bool(history.calls and (changed or checksum != history.checksum))
            if history.changes > MOST_CHANGES:
                raise purity.ImpureError(f"it reads {changed or 'a value'}, which keeps changing")
        except purity.ImpureError as error:
            self._refuse(str(error))
            return _as_arrays(result)
        expected = outcome_of(result, effects.tensors)
        effects.undo()
        program = Program(traced, arguments, self._capture.workspace, self._stream)
        recording = Recording(program, traced, effects, guards)
        self._entries[signature] = _Entry(recording, history)
        # Nothing has been replayed yet, so there is still a safe way on.
        if not recording.agrees(partial(self._bind, arguments), _dense(arguments), expected):
            self._refuse("its recording gave other numbers than autograd did")
            return self._through_torch(arguments)
        return None

    def _confirm(self, recording: Recording, arguments: Any) -> Any:
        """The same for the second call, which must do what the first did and break no guard."""
        result, traced, effects = trace(*self._bind(arguments))
        if changed := recording.guards.broken():
            self._refuse(f"it changes {changed}")
        elif traced.fingerprint() != recording.fingerprint:
            self._refuse(traced.obstacle or "it does not do the same at every call")
        else:
            effects.undo()
            recording.is_confirmed = True
        return _as_arrays(result)

    def _guards(self, frames: Frames) -> Guards:
        encoder = self._capture.encoder
        held: list[Any] = [] if encoder is None else list(encoder.modules())
        if not self._capture.private:
            trained = self._network.modules() if self._differentiates else ()
            held = [*frames.modules.values(), *trained, self._function]
        return purity.guards_of(frames, held, gradients=self._differentiates)

    def _refuse(self, reason: str) -> None:
        self._entries, self._latest = {}, None
        self._capture.histories.pop(self._key, None)
        self._capture.refuse(self._name, reason)


class _Differentiated(Captured):
    _differentiates = True

    def __init__(self, capture: Capture, function: Callable[..., Any], network: nn.Module) -> None:
        super().__init__(capture, function, network)
        self._parameters = list(network.parameters())
        self._own_gradients: dict[Tensor, Tensor] = {}
        self._held = self._parameters
        if capture.private:
            self._held = [] if capture.encoder is None else list(capture.encoder.parameters())

    def _call(self, arguments: Any, *, queued: bool) -> Any:
        # Torch's optimisers drop the gradients, and a recording needs them to stay in one place.
        for parameter in self._held:
            if parameter.grad is None and parameter.requires_grad:
                if parameter not in self._own_gradients:
                    self._own_gradients[parameter] = torch.empty_like(parameter)
                parameter.grad = self._own_gradients[parameter].zero_()
        return super()._call(arguments, queued=queued)

    def _evaluate(self, arguments: Any) -> Any:
        self._require_same_parameters()
        with torch.enable_grad(), without_fused_attention(), noting_training() as networks:
            result = self._function(*arguments)
        loss = result[0] if isinstance(result, tuple) else result
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise ReliveError(f"{self._name} must return one number that depends on the network.")
        # Given tensors in place of edges, torch would hide the backward pass from the trace.
        trained = [get_gradient_edge(p) for p in self._parameters if p.requires_grad]
        # Torch imports SymPy to check a gradient that it is given, which takes half a second.
        first = None if loss.is_cpu else torch.ones_like(loss)
        with training_all(networks):
            torch.autograd.backward([get_gradient_edge(loss)], first, inputs=trained)
        return result

    def _require_same_parameters(self) -> None:
        known = set(map(id, self._parameters))
        for name, parameter in self._network.named_parameters():
            if id(parameter) not in known:
                raise UsageError(
                    f"The parameter {name} was replaced or added after training began, and the "
                    "optimiser does not have it. Change a layer in place, as with "
                    "reset_parameters() or load_state_dict(), or start a new run."
                )


def _dense(arguments: Any) -> Any:
    return structure.replace(arguments, structure.ARRAYS, structure.as_array)


def _as_arrays(result: Any) -> Any:
    return structure.replace(result, Tensor, lambda tensor: tensor.numpy(force=True).copy())

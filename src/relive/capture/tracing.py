"""Running a function through torch while noting every operation, those of its gradients too."""

import functools
import inspect
import traceback
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from relive.capture import structure
from relive.capture.views import Storage, View

try:
    from torch.utils._python_dispatch import TorchDispatchMode
except ImportError:  # It is private. Without it, `can_trace` is false.
    TorchDispatchMode = object  # type: ignore[assignment, misc]

aten = torch.ops.aten

_LEAVE_TORCH = {"numpy", "__array__", "__dlpack__", "tolist", "__repr__", "apply_", "map_"}
_LEAVE_TORCH |= {"__float__", "__int__", "__index__"}
"""Methods that read a tensor's numbers without an operation."""
_FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_INDEXING = {"__getitem__", "__setitem__"}
_CONSTANTS = (Tensor, int, float, str, type(None), np.generic)
"""What a function may return. Any other object would be the first call's for ever."""
_UNDECLARED_WRITES = {aten.native_batch_norm: ("running_mean", "running_var")}


class Call(NamedTuple):
    """One of torch's operations, with a `View` in place of each tensor."""

    operation: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[View | None]
    """The new tensors that it returns. One that it leaves out or only changes is None."""
    writes: list[View]
    """The arguments that it changes."""

    @property
    def is_check(self) -> bool:
        """Whether all that it does is raise on bad input, as after a Cholesky decomposition."""
        return not (self.writes or any(self.results))

    @property
    def is_random(self) -> bool:
        """Whether it draws from a generator."""
        return torch.Tag.nondeterministic_seeded in self.operation.tags


@dataclass
class Trace:
    """What one call of a function did."""

    inputs: list[View] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    checks: list[tuple[int, View]] = field(default_factory=list)
    """Flags that the function found true, each with the number of calls that came before."""
    outputs: Any = None
    obstacle: str | None = None
    """Why the calls cannot stand in for the function, if they cannot."""

    def obstruct(self, reason: str | None) -> None:
        """Note the first obstacle, with the line outside torch that has met it."""
        if reason and not self.obstacle:
            frames = traceback.walk_stack(inspect.currentframe())
            frame, line = next(pair for pair in frames if not _is_plumbing(pair[0]))
            self.obstacle = f"{reason} ({Path(frame.f_code.co_filename).name}, line {line})"

    def outside_tensors(self) -> list[Tensor]:
        """What the calls read of memory that is not their own, such as weights."""
        views = structure.find([(call.args, call.kwargs) for call in self.calls], View)
        distinct = {repr(view): view for view in views if 0 not in view.strides}
        return [
            view.tensor(memory)
            for view in distinct.values()
            if (memory := view.storage.memory) is not None
        ]

    def fingerprint(self) -> int:
        """Equal for traces that would do the same."""
        return hash(repr(self))


def _is_plumbing(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("torch.", __name__))


class Effects:
    """What a traced call changed outside itself: tensors, gradients among them, and generators."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self._before: list[Tensor] = []
        self.generators = {torch.default_generator: torch.default_generator.get_state()}

    def will_write(self, tensor: Tensor) -> None:
        """Remember a tensor as it is now."""
        self.tensors.append(tensor)
        self._before.append(tensor.clone())

    def will_draw(self, generator: torch.Generator) -> None:
        """Remember a generator as it was at first."""
        self.generators.setdefault(generator, generator.get_state())

    def undo(self) -> None:
        """Put everything back."""
        for tensor, before in zip(reversed(self.tensors), reversed(self._before), strict=True):
            tensor.copy_(before)
        for generator, state in self.generators.items():
            generator.set_state(state)


def trace(function: Callable[[], Any], inputs: Sequence[Tensor]) -> tuple[Any, Trace, Effects]:
    """Call `function`, which reads `inputs`. Whatever stands in the way, it runs to its end."""
    tracer = _Tracer(inputs)
    with _EscapeWatcher(tracer.trace), tracer:
        result = function()
    for leaf in structure.leaves(result):
        if not isinstance(leaf, _CONSTANTS) and not tracer.trace.obstacle:
            tracer.trace.obstacle = f"it returns a {type(leaf).__name__}, not a tensor"
    if not tracer.trace.obstacle:
        tracer.trace.outputs = structure.replace(result, Tensor, tracer.view_of)
    return result, tracer.trace, tracer.effects


@functools.cache
def can_trace() -> bool:
    """Whether this torch has the private interfaces that tracing uses, and they work as known."""
    value = torch.ones(2)
    try:
        _, traced, _ = trace(lambda: (value + 1).mul_(2), [value])
    except (AttributeError, TypeError):
        return False
    return [bool(call.writes) for call in traced.calls] == [False, True]


class _Tracer(TorchDispatchMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.trace, self.effects = Trace(), Effects()
        # Holding on to the memory keeps a later tensor from getting the same identity.
        self._storages: dict[int, tuple[Storage, torch.UntypedStorage]] = {}
        self._validations: set[Storage] = set()
        self.trace.inputs = [self.view_of(tensor, new=True) for tensor in inputs]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch would import its compiler, which takes seconds.

    def view_of(self, tensor: Tensor, *, new: bool = False) -> View:
        """Memory that the trace has not seen made belongs to someone else, and is used in place."""
        memory = tensor.untyped_storage()
        if memory._cdata not in self._storages:
            label = f"#{len(self._storages)}" if new else f"@{memory.data_ptr()}"
            self._storages[memory._cdata] = Storage(0, None if new else memory, label), memory
        storage, _ = self._storages[memory._cdata]
        storage.nbytes = max(storage.nbytes, memory.nbytes())
        return View.of(tensor, storage)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            if not self.trace.obstacle:
                self.trace.obstruct(_obstacle(func, args, kwargs))
            if self.trace.obstacle:
                return func(*args, **kwargs)
            return self._record(func, args, kwargs)

    def _record(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if operation is aten.lift_fresh.default:
            return self._record_constant(*args)
        views, named_views = structure.replace((args, kwargs), Tensor, self.view_of)
        written = _written(operation, args, kwargs)
        for view in map(self.view_of, written):
            if view.storage.memory is not None:
                self.effects.will_write(view.tensor(view.storage.memory))
        if kwargs.get("generator") is not None:
            self.effects.will_draw(kwargs["generator"])

        result = operation(*args, **kwargs)
        returned = list(result) if isinstance(result, tuple | list) else [result]
        if any(isinstance(part, bool | int | float | complex) for part in returned):
            self._record_reading(operation, views, result)
        elif not all(map(_is_plain, structure.find(returned, Tensor))):
            self.trace.obstruct(f"{operation.overloadpacket} gives a tensor of a special kind")
        else:
            results = [self._view_if_new(part) for part in returned]
            if written or any(results) or not operation._schema.returns:
                writes = list(map(self.view_of, written))
                self.trace.calls.append(Call(operation, views, named_views, results, writes))
            if operation is aten._is_all_true.default:
                self._validations.add(self.view_of(result).storage)
        return result

    def _view_if_new(self, result: Any) -> View | None:
        if not isinstance(result, Tensor) or result.untyped_storage()._cdata in self._storages:
            return None
        return self.view_of(result, new=True)

    def _record_constant(self, tensor: Tensor) -> Tensor:
        """A tensor from Python's numbers. The function may change it, so each call gets a copy."""
        kept = tensor.clone()
        content = kept.contiguous().reshape(-1).view(torch.uint8).numpy()
        storage = Storage(kept.nbytes, kept.untyped_storage(), f"={zlib.crc32(content.data)}")
        source, result = View.of(kept, storage), self.view_of(tensor, new=True)
        self.trace.calls.append(Call(aten.clone.default, (source,), {}, [result], []))
        return tensor

    def _record_reading(self, operation: Any, args: tuple[Any, ...], value: Any) -> None:
        """Torch's own way to validate is to raise unless `_is_all_true`. That can be replayed."""
        flag = args[0] if len(args) == 1 else None
        if value is True and isinstance(flag, View) and flag.storage in self._validations:
            self.trace.checks.append((len(self.trace.calls), flag))
        elif operation is not aten.is_same_size.default:
            self.trace.obstruct("it branches on a tensor's value, or reads one into Python")


def _obstacle(operation: Any, args: Any, kwargs: dict[str, Any]) -> str | None:
    tensors = structure.find((args, kwargs), Tensor)
    if not isinstance(operation, torch._ops.OpOverload) or not all(map(_is_plain, tensors)):
        return f"it uses {operation} on a tensor of a special kind"
    by_data = torch.Tag.dynamic_output_shape in operation.tags
    if operation is aten.index.Tensor:
        by_data = any(index.dtype.itemsize == 1 for index in tensors[1:])
    if by_data and not (operation is aten.repeat_interleave.Tensor and kwargs.get("output_size")):
        return f"the shape that {operation.overloadpacket} gives depends on the data"
    if operation.overloadpacket in (aten.set_, aten.set_data):
        return "it gives a tensor other memory"
    return None


def _is_plain(tensor: Tensor) -> bool:
    special = tensor.is_complex() or tensor.is_quantized or tensor.is_nested or tensor.is_neg()
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not (special or tensor._is_zerotensor())
    )


def _written(operation: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors whose numbers the operation changes."""
    undeclared = _UNDECLARED_WRITES.get(operation.overloadpacket, ())
    if torch.Tag.inplace_view in operation.tags or not (operation._schema.is_mutable or undeclared):
        return []
    changed = [
        args[place] if place < len(args) else kwargs.get(argument.name)
        for place, argument in enumerate(operation._schema.arguments)
        if argument.name in undeclared or (argument.alias_info and argument.alias_info.is_write)
    ]
    return structure.find(changed, Tensor)


class _EscapeWatcher(TorchFunctionMode):
    """Notices numbers that leave torch without an operation, which the tracer would miss."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _LEAVE_TORCH or (name in _FROM_LISTS and _lists_tensors(args)):
            self._trace.obstruct(f"it reads a tensor's numbers by {name}")
        if name in _INDEXING and _lists_tensors(_listed_indices(args[1])):
            self._trace.obstruct("it indexes by a list of tensors")
        if func is torch.nn.functional.one_hot:
            return _one_hot(*args, **kwargs)
        return func(*args, **kwargs)


def _lists_tensors(args: Any) -> bool:
    return any(structure.find(part, Tensor) for part in args if isinstance(part, tuple | list))


def _listed_indices(index: Any) -> Any:
    return index if isinstance(index, tuple) else (index,)


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Torch's own reads the smallest and the largest value, only to check them."""
    if num_classes < 0:
        return torch.nn.functional.one_hot(tensor)
    return tensor.new_zeros(*tensor.shape, num_classes).scatter_(-1, tensor.unsqueeze(-1), 1)

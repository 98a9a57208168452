"""From a trace to steps: instructions for the kernels, and the calls that are left to torch."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from relive.capture import structure
from relive.capture.rules import RULES
from relive.capture.tracing import Call, Trace
from relive.capture.values import (
    READABLE,
    WRITABLE,
    Draft,
    NoKernelError,
    Value,
    constant,
    draft,
    require,
)
from relive.capture.views import Storage, View
from relive.kernels.reductions import Require

_LARGE = 2**18
_LARGE_PRODUCT = 2**23
"""From so many values or multiplications on, torch gains from its threads."""
_CONVERSIONS = {"_to_copy", "copy", "cat"}
"""The rules that take an empty argument."""
_IN_FLOAT64 = {*_CONVERSIONS, "sub"}
"""The rules that take or give float64. A wide observation's mean is subtracted in it."""
_signature = functools.cache(inspect.signature)


def lower(trace: Trace) -> tuple[list[Any], Any]:
    """The steps, and the function's outputs as they lie after them."""
    lowering = _Lowering(_needed(trace), leaves_large=False)
    if uses_torch_threads(lowering.steps):  # They would fight the kernels' threads for the cores.
        lowering = _Lowering(_needed(trace), leaves_large=True)
    return lowering.steps, lowering.values(trace.outputs)


def uses_torch_threads(steps: list[Any]) -> bool:
    """Whether any step is left to torch that it runs on several threads."""
    calls = (step for step in steps if isinstance(step, Call))
    return torch.get_num_threads() > 1 and any(map(_is_large, calls))


def _is_large(call: Call) -> bool:
    views, name = structure.find(call, View), call.operation.overloadpacket.__name__
    if name.endswith("mm"):
        left, right = structure.find(call.args, View)[-2:]
        return bool(left.size * right.shape[-1] >= _LARGE_PRODUCT)
    return name.startswith("convolution") or any(view.size >= _LARGE for view in views)


def _needed(trace: Trace) -> list[Call | Require]:
    """The calls and checks in order, without the calls whose results nothing reads."""
    entries: list[Any] = list(trace.calls)
    for place, flag in reversed(trace.checks):
        entries.insert(place, Require(flag))
    read = {view.storage for view in structure.find(trace.outputs, View)}
    kept: list[Call | Require] = []
    for entry in reversed(entries):
        if isinstance(entry, Call) and not _matters(entry, read):
            continue
        given = (entry.args, entry.kwargs) if isinstance(entry, Call) else entry
        read.update(view.storage for view in structure.find(given, View))
        kept.append(entry)
    return kept[::-1]


def _matters(call: Call, read: set[Storage]) -> bool:
    storages = [view.storage for view in (*call.results, *call.writes) if view and view.size]
    used = any(each in read or each.memory is not None for each in storages)
    return used or call.is_random or call.is_check


class _Lowering:
    def __init__(self, entries: list[Call | Require], *, leaves_large: bool) -> None:
        self.steps: list[Any] = []
        self._leaves_large = leaves_large
        self._numbers: dict[str, Value] = {}
        self._gated: set[Storage] = set()
        # A result takes over the memory in which its rule worked it out, if it lies alike there.
        self._moved: dict[Storage, Storage] = {}
        for entry in entries:
            self._add(entry)

    def values(self, views: Any) -> Any:
        def as_value(view: View) -> Value:
            storage = self._moved.get(view.storage, view.storage)
            return Value(storage, view.dtype, view.offset, view.shape, view.strides)

        return structure.replace(views, View, as_value)

    def _add(self, entry: Call | Require) -> None:
        entry = self.values(entry)
        if isinstance(entry, Call):
            token = draft.set(own := Draft(numbers=self._numbers, gated=self._gated))
            try:
                require(not (self._leaves_large and _is_large(entry)))
                self._moved |= _apply_rule(entry)
            except NoKernelError:
                own.steps = [entry]
            finally:
                draft.reset(token)
            self.steps += own.steps
        else:
            self.steps.append(entry)


def _apply_rule(call: Call) -> dict[Storage, Storage]:
    """Write the call's steps. Returns the memory that its results take over."""
    name, rule = _rule_for(call)
    arguments = structure.find((call.args, call.kwargs), View)
    targets = structure.find(call.writes or call.results, View)
    require(all(view.dtype in READABLE for view in arguments))
    require(all(view.dtype in WRITABLE for view in targets))
    require(all(view.size for view in arguments) or name in _CONVERSIONS)
    require(
        torch.float64 not in {view.dtype for view in (*arguments, *targets)} or name in _IN_FLOAT64
    )

    found = rule(*call.args, **call.kwargs)
    moved: dict[Storage, Storage] = {}
    values = found if isinstance(found, tuple) else [found]
    for target, value in zip(call.writes or call.results, values, strict=True):
        if not isinstance(target, Value) or value is None:
            continue
        if not call.writes and _can_take_over(target, value):
            moved[target.storage] = value.storage
            draft.get().temporaries.remove(value.storage)
        else:
            target.assign(value)
    return moved


def _rule_for(call: Call) -> tuple[str, Callable[..., Any]]:
    operation = call.operation
    require(operation.namespace == "aten" and not call.is_random and not call.is_check)
    name, overload = operation.__name__.split(".")
    if call.writes:  # Only the in-place form, which changes its first argument.
        require(name.endswith("_") and len(call.writes) == 1 and not any(call.results))
        name = name.removesuffix("_")
    if rule := RULES.get(f"{name}.{overload}", RULES.get(name)):
        with contextlib.suppress(TypeError):
            _signature(rule).bind(*call.args, **call.kwargs)
            return name, rule
    require(len(call.results) == 1 and not structure.find((call.args, call.kwargs), View))
    return name, lambda *args, **kwargs: constant(operation(*args, **kwargs))


def _can_take_over(target: Value, value: Any) -> bool:
    return (
        isinstance(value, Value)
        and value.storage in draft.get().temporaries
        and value.storage.nbytes >= target.storage.nbytes
        and (value.dtype, value.offset, value.shape) == (target.dtype, target.offset, target.shape)
        and value.lies_like(target.strides)
    )

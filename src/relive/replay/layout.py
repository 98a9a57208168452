"""The nesting, shapes and dtypes of a store's steps, and the checks that hold callers to them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from relive.base import nested
from relive.base.errors import UsageError, suggest
from relive.base.nested import Array, KeyPath, Nested
from relive.base.state import State
from relive.replay.frames.store import SMALLEST_FRAME
from relive.replay.table import LARGEST_NUMBER

FrameStack: TypeAlias = int | dict[Any, Any] | None
StackAxis: TypeAlias = int | dict[Any, Any]
DEEPEST_STACK = 1024
_DEEPEST_NESTING = 32
_LARGEST_FRAME = 1 << 30


@dataclass(frozen=True)
class Leaf:
    """One array of a step."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    depth: int = 0
    """The number of frames, if they are compressed; 0 for an array that lies in the step's row."""
    axis: int = 0
    """The axis of `shape` that the frames are stacked on."""

    @property
    def nbytes(self) -> int:
        """The size of one step's value, uncompressed."""
        return math.prod(self.shape) * self.dtype.itemsize

    def conform(self, value: Any, rows: int) -> Array:
        """`value` as the kernels take it: of this very dtype, and laid out as `empty` is."""
        array = as_numbers(value, self.name)
        if array.shape != (rows, *self.shape):
            raise UsageError(
                f"{self.name} has shape {array.shape}, but {(rows, *self.shape)} is needed: "
                f"one row of shape {self.shape} for each of {rows} environments."
            )
        if array.dtype != self.dtype:
            with np.errstate(all="ignore"):
                exact = isinstance(value, list) and np.array_equal(array.astype(self.dtype), array)
            if not exact:
                raise UsageError(
                    f"{self.name} has dtype {array.dtype}, but the store holds {self.dtype}, "
                    "as in its first step. Convert it."
                )
        return self._frames_back(
            np.ascontiguousarray(self.frames_first(array), self.dtype).view(self.dtype)
        )

    def frames_first(self, array: Array) -> Array:
        """A view of a batch of stacks as `[rows, depth, *frame]`."""
        return np.moveaxis(array, self.axis + 1, 1) if self.axis else array

    def empty(self, rows: int) -> Array:
        """An array of this leaf's shape that is contiguous once its frames are put first."""
        if not self.axis:
            return np.empty((rows, *self.shape), self.dtype)
        frame = self.shape[: self.axis] + self.shape[self.axis + 1 :]
        return self._frames_back(np.empty((rows, self.depth, *frame), self.dtype))

    def _frames_back(self, array: Array) -> Array:
        return np.moveaxis(array, 1, self.axis + 1) if self.axis else array


class Layout:
    """A step's arrays as one list: those of obs, action, extras and next_obs, in that order."""

    def __init__(self, form: State, frame_stack: FrameStack, stack_axis: StackAxis) -> None:
        """`form` comes from `form_of`: obs, action and extras with [dtype, shape] as leaves."""
        self.form = form
        self.plain = (
            all(type(form[part]) is list for part in ("obs", "action")) and not form["extras"]
        )
        _check_keys("frame_stack", frame_stack, form["obs"])
        _check_keys("stack_axis", stack_axis, form["obs"])
        self.leaves: list[Leaf] = []
        for part in ("obs", "action", "extras", "next_obs"):
            for path, (code, shape) in nested.items(form[part.removeprefix("next_")]):
                leaf = Leaf(nested.describe(part, path), tuple(shape), np.dtype(code))
                if leaf.dtype.kind not in "biufc" or min(shape, default=0) < 0:
                    raise UsageError(f"{leaf.name} cannot have dtype {code} and shape {shape}.")
                depth = _setting_at(frame_stack, path) if part.endswith("obs") else None
                if depth is not None:
                    leaf = _as_stack(leaf, depth, _setting_at(stack_axis, path) or 0)
                self.leaves.append(leaf)
        self.obs_count = len(nested.leaves(form["obs"]))
        first_next = len(self.leaves) - self.obs_count
        self.stacks = [(i, first_next + i) for i in range(self.obs_count) if self.leaves[i].depth]
        """The positions of each compressed part of obs, and of the same part of next_obs."""

    def flatten(self, obs: Nested, action: Nested, extras: Nested, next_obs: Nested) -> list[Any]:
        """A step's arrays in the order of the leaves. Another nesting is refused."""
        values: list[Any] = []
        _flatten(self.form["obs"], obs, "obs", (), values)
        _flatten(self.form["action"], action, "action", (), values)
        _flatten(self.form["extras"], {} if extras is None else extras, "extras", (), values)
        _flatten(self.form["obs"], next_obs, "next_obs", (), values)
        return values

    def nest(self, arrays: list[Array]) -> tuple[Nested, Nested, Nested, Nested]:
        """The inverse of `flatten`."""
        form, remaining = self.form, iter(arrays)
        return (
            _nest(form["obs"], remaining),
            _nest(form["action"], remaining),
            _nest(form["extras"], remaining),
            _nest(form["obs"], remaining),
        )


def form_of(obs: Nested, action: Nested, extras: Nested) -> State:
    """The nesting, dtypes and row shapes of a first step, in a form that can be saved."""
    parts = {"obs": obs, "action": action, "extras": {} if extras is None else extras}
    return {name: _form_of(value, name, ()) for name, value in parts.items()}


def as_numbers(value: Any, name: str, kinds: str = "biufc") -> Array:
    """`value` as an array whose dtype is of one of NumPy's `kinds`, or an error that names it."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{name} is not an array of numbers: {error}") from None
    if array.dtype.kind not in kinds and array.size > 0:
        wanted = "numbers" if "f" in kinds else "whole numbers"
        raise UsageError(f"{name} must hold {wanted}, not values of dtype {array.dtype}.")
    return array


def conform_signals(reward: Any, terminated: Any, truncated: Any, rows: int) -> list[Array]:
    """Reward as float64 and the two flags as bool."""
    signals = []
    for name, value in ("reward", reward), ("terminated", terminated), ("truncated", truncated):
        array = as_numbers(value, name, "biuf")
        if array.shape != (rows,):
            raise UsageError(
                f"{name} has shape {array.shape}, but {(rows,)} is needed: "
                "one value for each environment."
            )
        dtype = np.dtype(np.float64 if name == "reward" else np.bool_)
        signal = np.ascontiguousarray(array, dtype).view(dtype)
        if name == "reward":
            sound, rule = np.abs(signal) <= LARGEST_NUMBER, "finite (as a float32), not NaN or inf"
        else:
            sound, rule = signal == array, "true or false"
        if not sound.all():
            row = int(sound.argmin())
            raise UsageError(f"{name}[{row}] is {array[row]}, but it must be {rule}.")
        signals.append(signal)
    return signals


def _form_of(value: Nested, root: str, path: KeyPath) -> Any:
    if len(path) > _DEEPEST_NESTING:
        raise UsageError(f"{root} is nested more than {_DEEPEST_NESTING} levels deep.")
    name = nested.describe(root, path)
    if isinstance(value, Mapping):
        if not all(isinstance(key, str | int) for key in value):
            raise UsageError(f"The keys of {name} must be text or whole numbers.")
        return {key: _form_of(part, root, (*path, key)) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_form_of(part, root, (*path, index)) for index, part in enumerate(value))
    array = as_numbers(value, name)
    if array.ndim == 0:
        raise UsageError(f"{name} is a scalar, but it needs a leading axis for the environments.")
    return [array.dtype.str, list(array.shape[1:])]


def _flatten(form: Any, value: Nested, root: str, path: KeyPath, values: list[Any]) -> None:
    if type(form) is list:
        if isinstance(value, dict | tuple):
            raise _nesting_error(root, path, "an array", value)
        values.append(value)
    elif type(form) is dict:
        if not (type(value) is dict or isinstance(value, Mapping)) or value.keys() != form.keys():
            raise _nesting_error(root, path, f"a dict with keys {list(form)}", value)
        for key, part in form.items():
            _flatten(part, value[key], root, (*path, key), values)
    else:
        if not isinstance(value, tuple) or len(value) != len(form):
            raise _nesting_error(root, path, f"a tuple of {len(form)}", value)
        for index, part in enumerate(form):
            _flatten(part, value[index], root, (*path, index), values)


def _nesting_error(root: str, path: KeyPath, expected: str, value: Nested) -> UsageError:
    found = (
        f"has keys {list(value)}" if isinstance(value, Mapping) else f"is a {type(value).__name__}"
    )
    return UsageError(
        f"{nested.describe(root, path)} {found}, but in the store's first step it was {expected}."
    )


def _nest(form: Any, arrays: Iterator[Array]) -> Nested:
    if type(form) is list:
        return next(arrays)
    if type(form) is dict:
        return {key: _nest(part, arrays) for key, part in form.items()}
    return tuple([_nest(part, arrays) for part in form])


def _setting_at(setting: Any, path: KeyPath) -> Any:
    """A setting holds for everything below it, unless it is a dict that names the keys."""
    for key in path:
        if isinstance(setting, dict):
            setting = setting.get(key)
    return setting


def _check_keys(name: str, setting: Any, form: Any) -> None:
    if not isinstance(setting, dict):
        return
    if type(form) is list:
        raise UsageError(f"{name} names the keys {list(setting)}, but obs has an array there.")
    keys = list(form) if type(form) is dict else list(range(len(form)))
    for key, part in setting.items():
        if key not in keys:
            hint = suggest(str(key), map(str, keys))
            raise UsageError(f"{name} names {key!r}, which obs does not have. {hint}")
        _check_keys(name, part, form[key])


def _as_stack(leaf: Leaf, depth: int, axis: int) -> Leaf:
    if depth == 1:
        axis = 0  # The whole array is the frame, whatever its shape.
    elif not -len(leaf.shape) <= axis < len(leaf.shape) or leaf.shape[axis] != depth:
        raise UsageError(
            f"frame_stack is {depth}, but {leaf.name} has rows of shape {leaf.shape}, without "
            f"{depth} frames on axis {axis}. Pass whole stacks and set stack_axis; for a dict, "
            f"name the stacked keys, as in frame_stack={{'pixels': {depth}}}."
        )
    if leaf.nbytes // depth > _LARGEST_FRAME:
        raise UsageError(f"{leaf.name} has frames of more than 1 GiB, which is the limit.")
    if leaf.nbytes // depth < SMALLEST_FRAME:
        return leaf
    return Leaf(leaf.name, leaf.shape, leaf.dtype, depth, axis % max(len(leaf.shape), 1))

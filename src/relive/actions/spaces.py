"""Spaces as JSON, and sampled actions as an environment takes them."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from relive.actions.choose import Choose
from relive.base.errors import UsageError
from relive.base.nested import Array, Nested
from relive.base.spaces import EitherLayout, HashedText, LoggedBox, LoggedDiscrete, PaddedSequence


def unsupported(space: object) -> UsageError:
    """The error for a space that relive has no distribution or file format for."""
    return UsageError(
        f"The space {space!r} is not supported. Use Box, Discrete, MultiDiscrete, MultiBinary or "
        "relive.actions.Choose, nested in Dict and Tuple as you like."
    )


def to_json(space: Space[Any]) -> dict[str, Any]:
    """Strict JSON values from which `from_json` makes the same space, key order included."""
    match space:
        case HashedText():
            return {"type": "HashedText", "n": space.n}
        case PaddedSequence():
            layout = {"max_items": space.shape[0], "stacked": space.stacked}
            return {"type": "PaddedSequence", "item": to_json(space.item), **layout}
        case EitherLayout():
            last = space.channels_last
            return {"type": "EitherLayout", "shape": list(space.shape), "channels_last": last}
        case LoggedBox():
            return to_json(Box(space.low, space.high)) | {"logged": True}
        case LoggedDiscrete():
            return to_json(Discrete(space.n, start=space.start)) | {"logged": True}
        case Box():
            bounds = {"low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
        case Discrete():
            n, start = int(space.n), int(space.start)
            return {"type": "Discrete", "n": n, "start": start, "dtype": str(space.dtype)}
        case MultiDiscrete():
            sizes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": str(space.dtype), **sizes}
        case MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case Dict() if all(isinstance(key, str | int) for key in space.spaces):
            return {"type": "Dict", "spaces": [[key, to_json(part)] for key, part in space.items()]}
        case Tuple():
            return {"type": "Tuple", "spaces": [to_json(part) for part in space.spaces]}
        case Choose():
            value = {"type": "Choose", "n": space.n, "k": space.k, "ordered": space.ordered}
            if space.sub_action is not None:
                value["sub_action"] = to_json(space.sub_action)
            return value
    raise unsupported(space)


def from_json(value: Any) -> Space[Any]:
    """The inverse of `to_json`."""
    try:
        return _from_json(value)
    except (AssertionError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise UsageError(f"A stored space is damaged: {error!r}") from error


def _from_json(value: Any) -> Space[Any]:
    match value["type"]:
        case "Box":
            shape, dtype = tuple(value["shape"]), value["dtype"]
            low, high = (_bound_from_json(value[side], shape, dtype) for side in ("low", "high"))
            return (LoggedBox if value.get("logged") else Box)(low, high, shape, dtype)
        case "Discrete":
            # Gymnasium 1.1 has no dtype argument here, and no other dtype.
            options = {} if value["dtype"] == "int64" else {"dtype": value["dtype"]}
            kind = LoggedDiscrete if value.get("logged") else Discrete
            return kind(value["n"], start=value["start"], **options)
        case "MultiDiscrete":
            return MultiDiscrete(value["nvec"], value["dtype"], start=value["start"])
        case "MultiBinary":
            return MultiBinary(value["n"])
        case "HashedText":
            return HashedText(value["n"])
        case "PaddedSequence":
            item = _from_json(value["item"])
            return PaddedSequence(item, value["max_items"], stacked=value["stacked"])
        case "EitherLayout":
            return EitherLayout(tuple(value["shape"]), channels_last=value["channels_last"])
        case "Dict":
            return Dict([(key, _from_json(part)) for key, part in value["spaces"]])
        case "Tuple":
            return Tuple(map(_from_json, value["spaces"]))
        case "Choose":
            sub_action = _from_json(value["sub_action"]) if "sub_action" in value else None
            return Choose(value["n"], value["k"], sub_action, ordered=value["ordered"])
    raise KeyError(value["type"])


def _bound_to_json(bound: Array) -> Any:
    """Axes along which the bound is constant shrink to one entry; infinities become text."""
    for axis in range(bound.ndim):
        if bound.size and (bound == (first := bound.take([0], axis))).all():
            bound = first
    values = bound.astype(object)
    values[bound == np.inf], values[bound == -np.inf] = "inf", "-inf"
    return values.item() if values.size == 1 else values.tolist()


def _bound_from_json(value: Any, shape: tuple[int, ...], dtype: str) -> Array:
    return np.broadcast_to(np.array(value, dtype=object).astype(dtype), shape).copy()


def to_env(space: Space[Any], action: Nested) -> Nested:
    """A sampled action, or a batch of them, with Box parts clipped and the space's dtypes."""
    match space:
        case Discrete():  # First, because this runs at every step and the other tests are slow.
            return np.asarray(action, space.dtype)
        case Box():
            if space.low.dtype.kind != "f":
                action = np.rint(action)
            return np.asarray(np.minimum(np.maximum(action, space.low), space.high), space.dtype)
        case Dict():
            return {key: to_env(part, action[key]) for key, part in space.items()}
        case Tuple():
            return tuple(map(to_env, space.spaces, action))
        case Choose() if space.sub_action is not None:
            sub_actions = to_env(space.sub_action, action["sub_actions"])
            return {"items": np.asarray(action["items"], np.int64), "sub_actions": sub_actions}
    return np.asarray(action, space.dtype)

"""A model's spaces, as gym or Gymnasium stored them, and how an environment must fit them."""

import math
import re
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from relive.base.errors import UsageError
from relive.base.masks import WRAPPED, as_given
from relive.base.nested import Array
from relive.base.spaces import EitherLayout
from relive.interop.from_sb3 import pickles
from relive.interop.from_sb3.archive import Model, class_name, parsed
from relive.policies.policy import Spaces

MOST_VALUES = 1 << 22
"""In one array of a space, and choices in a discrete one."""
WHOLE = ""
"""The key of an observation that is not a dict."""
_KNOWN = re.compile(r"gym(?:nasium)?\.spaces\.\w+\.(Box|Dict|Discrete|MultiBinary|MultiDiscrete)")


def read_spaces(model: Model) -> Spaces:
    """The spaces that the model was trained on. Images have their channels first."""
    observation, action = (_read(model, f"{name}_space") for name in Spaces._fields)
    if isinstance(action, Dict) or (isinstance(action, Box) and action.low.dtype.kind != "f"):
        raise UsageError(f"Its action_space is {action}, for which SB3 gives no valid actions.")
    return Spaces(observation, action)


def parts_of(space: Space[Any]) -> dict[str, Space[Any]]:
    """The arrays of an observation, by key."""
    return dict(space.spaces) if isinstance(space, Dict) else {WHOLE: space}


def channels_first(shape: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """The shape of a `[height, width, channels]` image once SB3 has transposed it."""
    return (shape[2], *shape[:2]) if shape and len(shape) == 3 else None


def is_image(space: Space[Any]) -> bool:
    """By SB3's rule, which is narrower than relive's."""
    if not isinstance(space, Box) or len(space.shape) != 3 or space.dtype != np.uint8:
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


def with_either_layout(saved: Space[Any], found: Space[Any]) -> Space[Any]:
    """`found`, open to both layouts of the model's images, as SB3's `predict` is."""
    if isinstance(found, Dict):
        parts = parts_of(saved)
        if as_given(found) is not found:
            parts = {WRAPPED: saved}
        return Dict(
            [(k, with_either_layout(parts[k], v) if k in parts else v) for k, v in found.items()]
        )
    if is_image(saved) and is_image(found) and found.shape:
        return EitherLayout(found.shape, channels_last=found.shape != saved.shape)
    return found


def require_fit(saved: Spaces, found: Spaces) -> None:
    """Refuse an environment's spaces unless the model's actions would be right for them."""
    wanted, given = parts_of(saved.observation), parts_of(found.observation)
    if wanted.keys() != given.keys() or not all(_reads(wanted[k], given[k]) for k in wanted):
        raise UsageError(
            f"It observes {saved.observation}, but the environment gives {found.observation}. "
            "An SB3 file records no wrappers, such as frame stacking. Give those that it was "
            "trained with: --wrapper, or an environment that has them."
        )
    if not _acts_alike(saved.action, found.action):
        raise UsageError(f"It acts in {saved.action}, but the environment takes {found.action}.")


def _reads(saved: Space[Any], found: Space[Any]) -> bool:
    if isinstance(saved, Box) and isinstance(found, Box):
        # Pixels in [0, 1] have the shape of pixels in bytes, and another meaning.
        pixels = saved.dtype == np.uint8 and found.low.dtype.kind == "f"
        return saved.shape in (found.shape, channels_first(found.shape)) and not pixels
    return _acts_alike(saved, found)


def _acts_alike(saved: Space[Any], found: Space[Any]) -> bool:
    """Equality but for dtypes, which changed between gym and Gymnasium."""
    if not isinstance(found, type(saved)) or saved.shape != found.shape:
        return False
    names = ("low", "high", "n", "nvec", "start")
    pairs = [(getattr(saved, name), getattr(found, name)) for name in names if hasattr(saved, name)]
    return all(np.allclose(*pair, rtol=1e-7, atol=1e-7) for pair in pairs)


def _read(model: Model, name: str) -> Space[Any]:
    stored = model.data.get(name)
    if not isinstance(stored, dict):
        raise UsageError(f"It has no {name}.")
    kind, described = class_name(stored.get(":type:")), parsed(stored)
    try:
        # The pickle has every digit, and the parts of a Dict. The printout beside it may not.
        exact = pickles.class_of(described) == kind
        return _build(name, kind, pickles.entries(described) if exact else stored)
    except UsageError:
        raise
    except (AssertionError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise UsageError(f"Its {name} is damaged: {error!r}.") from error


def _build(name: str, kind: str, fields: dict[str, Any], *, outermost: bool = True) -> Space[Any]:
    known = _KNOWN.fullmatch(kind)
    if not known or (known[1] == "Dict" and not outermost):
        raise UsageError(f"Its {name} is a {kind}, which SB3's standard policies cannot serve.")
    if np.any(_numbers(fields.get("start", 0))):
        raise UsageError(f"Its {name} has a start other than 0, which SB3 disregards.")
    match known[1]:
        case "Box":
            return _box(name, fields)
        case "Discrete":
            return Discrete(_bounded(name, int(_numbers(fields["n"]).item())))
        case "MultiDiscrete":
            sizes = _numbers(fields["nvec"]).astype(np.int64).ravel()
            _bounded(name, sum(sizes.tolist()))
            return MultiDiscrete(sizes)
        case "MultiBinary":
            shape = _shape(name, fields)
            return MultiBinary(shape[0] if len(shape) == 1 else shape)
    parts = [
        (key, _build(f"{name}[{key!r}]", pickles.class_of(v), pickles.entries(v), outermost=False))
        for key, v in pickles.entries(fields["spaces"]).items()
    ]
    return Dict(parts)


def _box(name: str, fields: dict[str, Any]) -> Box:
    shape, stored = _shape(name, fields), fields["dtype"]
    dtype = np.dtype(stored) if isinstance(stored, str) else pickles.as_dtype(stored)
    low, high = (_numbers(fields[side]).astype(dtype) for side in ("low", "high"))
    low, high = (np.resize(bound, shape) if bound.size == 1 else bound for bound in (low, high))
    return Box(low.reshape(shape), high.reshape(shape), shape, dtype.type)


def _shape(name: str, fields: dict[str, Any]) -> tuple[int, ...]:
    stored = fields["_shape"] if "_shape" in fields else fields["shape"]
    shape = tuple(int(_numbers(length).item()) for length in stored)
    _bounded(name, math.prod(shape))
    return shape


def _bounded(name: str, count: int) -> int:
    if not 0 < count <= MOST_VALUES:
        raise UsageError(f"Its {name} must have from 1 to {MOST_VALUES:,} values.")
    return count


def _numbers(value: Any) -> Array:
    """From a pickle, or from NumPy's printout, which cuts a long array down to its ends."""
    if not isinstance(value, str):
        return pickles.as_array(value)
    numbers = np.array(re.sub(r"[][]|\.\.\.", " ", value).split(), float)
    if "..." in value and len(set(numbers)) > 1:
        raise ValueError("its bounds are cut short")
    return numbers[:1] if "..." in value else numbers

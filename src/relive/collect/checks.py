"""Catching an environment that breaks its own spaces, with the key and shape at fault."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.base.errors import UsageError
from relive.base.nested import Array, Nested

logger = logging.getLogger("relive")


def check_observation(
    space: Space[Any],
    obs: Nested,
    batch: tuple[int, ...] = (),
    name: str = "observation",
    *,
    bounds: bool = True,
) -> None:
    """Check one observation, or a batch of shape `batch`, against the space of one."""
    if isinstance(space, spaces.Dict):
        if not isinstance(obs, Mapping) or set(obs) != set(space.spaces):
            found = f"the keys {list(obs)}" if isinstance(obs, Mapping) else "no keys"
            raise _broken(name, f"has {found}", f"the keys {list(space.spaces)}")
        for key, part in space.spaces.items():
            check_observation(part, obs[key], batch, f"{name}[{key!r}]", bounds=bounds)
    elif isinstance(space, spaces.Tuple):
        if not isinstance(obs, tuple | list | np.ndarray) or len(obs) != len(space):
            raise _broken(name, "is another kind of value", f"a tuple of {len(space)}")
        for index, part in enumerate(space.spaces):
            check_observation(part, obs[index], batch, f"{name}[{index}]", bounds=bounds)
    elif space.shape is not None:
        value = np.asarray(obs)
        _check_array(space, value, (*batch, *space.shape), name)
        if bounds and isinstance(space, spaces.Box):
            value = value.astype(space.dtype)
            if ((value < space.low) | (value > space.high)).any():
                _warn_of_bounds(name)


@functools.cache
def _warn_of_bounds(name: str) -> None:
    """Once only. Loose bounds are common and harm nothing here, so they do not stop the run."""
    logger.warning(f"The environment's {name} lies outside the bounds of its space.")


def _check_array(space: Space[Any], value: Array, shape: tuple[int, ...], name: str) -> None:
    if value.dtype.kind not in "biuf":
        raise _broken(name, "is not numeric", f"{space.dtype} numbers")
    if value.shape != shape:
        raise _broken(name, f"has shape {value.shape}", f"shape {shape}")
    if not np.isfinite(value).all():
        raise _broken(name, "holds NaN or infinity", "finite numbers")
    if np.dtype(space.dtype).kind != "f" and (value.astype(space.dtype) != value).any():
        raise _broken(name, f"holds {value.dtype} values", f"values that fit {space.dtype}")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if ((value < space.start) | (value >= space.start + sizes)).any():
            raise _broken(name, f"holds {value}", f"values in {space}")


def check_step(result: Any) -> None:
    if not isinstance(result, tuple) or len(result) != 5:
        raise UsageError(
            "The environment's step() must return (observation, reward, terminated, truncated, "
            "info), as Gymnasium defines it."
        )
    for name, value in zip(("reward", "terminated", "truncated"), result[1:4], strict=True):
        if value is None or np.size(value) != 1:
            raise UsageError(f"The environment's {name} must be a single value, not {value!r}.")


def check_reset(result: Any) -> None:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise UsageError(
            "The environment's reset() must return (observation, info), as Gymnasium defines it."
        )


def _broken(name: str, found: str, declared: str) -> UsageError:
    return UsageError(
        f"The {name} {found}, but the environment's observation_space declares {declared}. "
        "Correct one of the two."
    )

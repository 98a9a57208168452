"""Finding a wrapper that renumbers actions, but passes on the mask of the inner numbering."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from relive.base.errors import UsageError
from relive.base.masks import MASK, mask_of
from relive.collect.layers import down_to_first
from relive.collect.masks import mask_in
from relive.collect.wrapper_copy import InconclusiveError, Step, WrapperCopy, may_transform

_MOST_ACTIONS = 128
_SEEDS = 12
"""An action that all of these move alike is not moved by chance, as sticky actions are."""


def require_own_mask(env: Any, *, in_info: bool) -> None:
    """Refuse such a wrapper around the first environment, whose masks are known to be obeyed."""
    chain = [layer for layer in down_to_first(env) if isinstance(layer, gym.Env)]
    by_method = any(map(_has_mask_method, chain))
    for depth, layer in enumerate(chain):
        if _has_mask_method(layer):
            return
        with suppress(InconclusiveError):
            if (index := _moved_action(layer)) is None:
                continue
            mask = (np.arange(layer.action_space.n) == index).astype(np.int8)  # type: ignore[attr-defined]
            outer = filter(may_transform, chain[: depth + 1])
            if by_method or all(_passes_on(one, mask, in_info) for one in outer):
                raise UsageError(
                    f"The wrapper {type(layer).__name__} renumbers the actions but not their mask, "
                    f"so forbidden actions would be taken. Have it give an {MASK} of its own."
                )


def _has_mask_method(layer: Any) -> bool:
    return hasattr(type(layer), "action_masks") or "action_masks" in vars(layer)


def _moved_action(layer: Any) -> int | None:
    """The index of an action that always arrives as one other. Other sizes fit no mask anyway."""
    if not may_transform(layer):
        return None
    outer, inner = layer.action_space, layer.env.action_space
    if not (isinstance(outer, Discrete) and isinstance(inner, Discrete) and outer.n == inner.n):
        return None
    copy = WrapperCopy(layer)
    for index in range(min(int(outer.n), _MOST_ACTIONS)):
        action = int(outer.start) + index
        if not np.array_equal(first := copy.passed_on(action, 0), inner.start + index) and all(
            np.array_equal(copy.passed_on(action, seed), first) for seed in range(1, _SEEDS)
        ):
            return index
    return None


def _passes_on(layer: Any, mask: Any, in_info: bool) -> bool:
    space = deepcopy(layer.env.observation_space)
    space.seed(0)
    obs = space.sample()
    if not in_info and mask_of(obs) is None:
        return False
    given = Step(obs, 0.0, {MASK: mask}) if in_info else Step({**obs, MASK: mask}, 0.0, {})
    (step,) = WrapperCopy(layer).play([[given]])
    shown: Any = mask_in(step.info) if in_info else mask_of(step.obs)
    return np.array_equal(shown, mask)

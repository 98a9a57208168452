"""Checking masks, and looking up those that depend on earlier choices.

A mask with more axes than its part needs is a table. Its extra leading axes belong to the Discrete
choices just before the part, in their order; an axis of length 1 ignores its choice.
"""

from collections.abc import Sequence

import torch
from gymnasium.spaces import Box, Discrete, MultiBinary
from torch import Tensor

from relive.actions.choose import Choose
from relive.actions.parts import Part
from relive.base.errors import UsageError
from relive.base.nested import Nested


def flags(name: str, mask: Nested, *shape: int) -> Tensor:
    """`mask` as booleans [B, *shape]."""
    if not isinstance(mask, Tensor) or mask.shape[1:] != shape:
        found = tuple(mask.shape[1:]) if isinstance(mask, Tensor) else f"a {type(mask).__name__}"
        raise UsageError(f"{name} must be an array of shape {shape}, not {found}.")
    return mask if mask.dtype == torch.bool else mask != 0


def require_legal(name: str, legal: Tensor, count: int = 1) -> None:
    """Refuse a mask that leaves fewer than `count` choices along its last axis."""
    if torch.compiler.is_compiling():  # An exported graph cannot raise.
        return
    # Unlike `all`, this marks a check that a recording can repeat.
    if not torch._is_all_true(legal.any(-1) if count == 1 else legal.sum(-1) >= count):
        lack = "no legal action" if count == 1 else f"fewer legal items than the {count} to choose"
        raise UsageError(
            f"{name} leaves {lack}. Only an episode's final observation may do that: "
            "end the episode there, or keep a harmless choice legal."
        )


def is_table(part: Part) -> bool:
    """Whether the part's mask depends on earlier choices."""
    return _extra_axes(part) > 0


def look_up(part: Part, earlier: Sequence[Part], values: Sequence[Nested]) -> Part:
    """`part` with the mask that holds after the `earlier` parts took `values`."""
    extra = _extra_axes(part)
    if extra <= 0:
        return part
    table = part.mask["items"] if isinstance(part.mask, dict) else part.mask
    pairs = zip((before.space for before in earlier), values, strict=True)
    choices = [(space, value) for space, value in pairs if isinstance(space, Discrete)][-extra:]
    sizes, axes = [int(space.n) for space, _ in choices], table.shape[1 : 1 + extra]
    if len(sizes) < extra or any(axis not in (1, n) for axis, n in zip(axes, sizes, strict=True)):
        raise UsageError(
            f"{part.name} has the shape {tuple(table.shape[1:])}. Extra leading axes must match "
            f"the Discrete choices just before it, whose sizes are {sizes}. Gymnasium sorts the "
            "keys of a Dict; give it a list of (key, space) pairs to keep your order."
        )
    index = [value.long() - int(space.start) for space, value in choices]
    rows = torch.arange(table.shape[0], device=table.device)
    mask = table.expand(-1, *sizes, *table.shape[1 + extra :])[rows, *index]
    return part._replace(mask=part.mask | {"items": mask} if isinstance(part.mask, dict) else mask)


def _extra_axes(part: Part) -> int:
    _, space, mask = part
    if isinstance(space, Choose) and isinstance(mask, dict):
        mask = mask.get("items")
    if isinstance(mask, tuple):
        return max((entry.ndim - 2 for entry in mask if isinstance(entry, Tensor)), default=0)
    if not isinstance(mask, Tensor) or isinstance(space, Box):
        return 0
    return mask.ndim - 1 - (len(space.shape) if isinstance(space, MultiBinary) else 1)

"""From a space, a network's output and a mask to the distribution over actions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from torch import Tensor

from relive.actions import masks
from relive.actions.choose import Choose
from relive.actions.distributions import Categorical, Chain, Distribution, Gaussian, Independent
from relive.actions.parts import Part, Parts, check_keys, log_std_count, parameter_count
from relive.actions.spaces import unsupported
from relive.actions.subsets import Ordered, Unordered, WithSubActions
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.nested import Nested

__all__ = ["Distribution", "distribution", "parameter_count"]

Adjustment = Callable[[Sequence[Nested]], Tensor]


def distribution(
    space: Space[Any],
    parameters: Tensor,
    mask: Nested = None,
    *,
    log_std: Tensor | None = None,
    adjust: Adjustment | None = None,
) -> Distribution:
    """The distribution over `space` for a batch of raw network outputs.

    Args:
        parameters: [B, parameter_count(space)], the parts in the space's order. A Discrete has a
            logit for each value, a MultiDiscrete those of each entry, a MultiBinary one logit and
            a Box one mean for each value. A Choose has a row for each item: the item's logit,
            then the parameters of its sub-action.
        mask: Tensors [B, ...] nested like the space, nonzero where legal.
        log_std: One for each Box value, in the same order; zeros if left out.
        adjust: Makes later parts depend on earlier ones. It gets the values chosen so far, each
            entry of a MultiDiscrete on its own, and returns what to add to the next part's
            parameters.
    """
    if parameters.shape[1:] != (parameter_count(space),):
        raise UsageError(
            f"{space} needs parameters of shape (batch, {parameter_count(space)}), "
            f"not {tuple(parameters.shape)}."
        )
    if parameters.dtype not in (torch.float32, torch.float64):
        parameters = parameters.float()  # Half precision is too coarse for probability ratios.
    if log_std is None:
        log_std = parameters.new_zeros(log_std_count(space))
    return _joint(Part("action_mask", space, mask), parameters, log_std, adjust)


def _joint(
    whole: Part, parameters: Tensor, log_std: Tensor, adjust: Adjustment | None = None
) -> Distribution:
    layout = Parts(whole.space)
    parts = layout.split(whole.mask, whole.name)
    chained = adjust is not None or any(map(masks.is_table, parts))
    if chained:
        layout = Parts(whole.space, by_entry=True)
        parts = layout.split(whole.mask, whole.name)
    elif not isinstance(whole.space, Dict | Tuple):
        return _single(parts[0], parameters, log_std)
    shares = parameters.split([parameter_count(part.space) for part in parts], 1)
    log_stds = log_std.split([log_std_count(part.space) for part in parts])
    if not chained:
        return Independent(layout, list(map(_single, parts, shares, log_stds)))

    def following(values: Sequence[Nested]) -> Distribution:
        i = len(values)
        share = shares[i] + adjust(values) if adjust and values else shares[i]
        return _single(masks.look_up(parts[i], parts[:i], values), share, log_stds[i])

    return Chain(layout, len(parts), following)


def _single(part: Part, parameters: Tensor, log_std: Tensor) -> Distribution:
    name, space, mask = part
    match space:
        case Discrete():
            legal = None if mask is None else masks.flags(name, mask, int(space.n))
            return Categorical(_masked(name, parameters, legal), int(space.start))
        case MultiDiscrete():
            return _multi_discrete(name, space, parameters, mask)
        case MultiBinary():
            return _multi_binary(name, space, parameters, mask)
        case Choose():
            return _choose(name, space, parameters, mask, log_std)
        case Box() if mask is None:
            return Gaussian(parameters.reshape(-1, *space.shape), log_std.reshape(space.shape))
        case Box():
            raise UsageError(f"{name} is the mask of a Box, which cannot have one. Leave it out.")
    raise unsupported(space)


def _masked(name: str, logits: Tensor, legal: Tensor | None, count: int = 1) -> Tensor:
    if legal is None:
        return logits
    masks.require_legal(name, legal, count)
    return logits.where(legal, -math.inf)


def _multi_discrete(name: str, space: MultiDiscrete, logits: Tensor, mask: Nested) -> Categorical:
    """All entries at once, the short ones padded with illegal values."""
    sizes, legal = space.nvec.ravel().astype(np.int64), None
    if mask is not None:
        entries = enumerate(zip(mask, sizes.tolist(), strict=True))
        legal = torch.cat([masks.flags(f"{name}[{i}]", entry, n) for i, (entry, n) in entries], 1)
    values = np.arange(sizes.max())
    columns = np.minimum(values, sizes[:, None] - 1) + (sizes.cumsum() - sizes)[:, None]
    shape = (*space.shape, len(values))
    index = torch.as_tensor(columns.reshape(shape), device=logits.device)
    real = torch.as_tensor((values < sizes[:, None]).reshape(shape), device=logits.device)
    logits = _masked(name, logits[:, index], real if legal is None else legal[:, index] & real)
    return Categorical(logits, torch.as_tensor(space.start.astype(np.int64), device=logits.device))


def _multi_binary(name: str, space: MultiBinary, logits: Tensor, mask: Nested) -> Categorical:
    """A flag for each bit says that it may be on; a pair of flags, that it may be off and on."""
    logits, legal = logits.reshape(-1, *space.shape), None
    if isinstance(mask, Tensor) and mask.shape[1:] == (2 * math.prod(space.shape),):
        legal = (mask != 0).reshape(-1, *space.shape, 2)
    elif mask is not None:
        may_be_on = masks.flags(name, mask, *space.shape)
        legal = torch.stack([torch.ones_like(may_be_on), may_be_on], -1)
    return Categorical(_masked(name, torch.stack([torch.zeros_like(logits), logits], -1), legal))


def _choose(
    name: str, space: Choose, parameters: Tensor, mask: Nested, log_std: Tensor
) -> Distribution:
    by_key = mask if isinstance(mask, dict) else {"items": mask}
    check_keys(name, by_key, ["items"] if space.sub_action is None else ["items", "sub_actions"])
    legal = None if by_key.get("items") is None else masks.flags(name, by_key["items"], space.n)
    rows = parameters.reshape(-1, space.n, parameters.shape[1] // space.n)
    logits = _masked(name, rows[..., 0], legal, space.k)
    items = Ordered(logits, space.k) if space.ordered else Unordered(logits, space.k)
    if (sub_space := space.sub_action) is None:
        return items
    sub_name = f"{name}['sub_actions']"

    def for_each_item(leaf: Tensor | None) -> Tensor | None:
        if leaf is None:
            return None
        allowed = masks.flags(sub_name, leaf, space.n, *leaf.shape[2:])
        if legal is None:
            return allowed
        # An item that cannot be chosen needs no legal sub-action.
        return allowed | ~legal.reshape(-1, space.n, *[1] * (leaf.ndim - 2))

    sub_mask = nested.apply(for_each_item, by_key.get("sub_actions"))

    def sub_action(chosen: Tensor | None) -> Distribution:
        def select(leaf: Tensor | None) -> Any:
            if leaf is not None and chosen is not None:
                leaf = leaf[torch.arange(chosen.shape[0], device=leaf.device)[:, None], chosen]
            return None if leaf is None else leaf.flatten(0, 1)

        part = Part(sub_name, sub_space, nested.apply(select, sub_mask))
        return _joint(part, select(rows[..., 1:]), log_std)

    return WithSubActions(items, space.n, sub_action)

"""Whether a replay has done what torch did, but for rounding.

No tolerance can settle that alone. Rounding may tip a ReLU at its kink or an argmax at a tie, and
the results then differ by any amount. So a large difference is measured against how far torch's own
results move when its inputs are disturbed a little (Parker, 1997: Monte Carlo arithmetic).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

TIGHT, LOOSE = 1e-4, 1e-2
"""Relative errors: what is usual for rounding, and what it can add up to in a smooth function."""
_FLOOR = 0.01
"""Terms may cancel. So an output counts as at least this, and an effect as this share of all."""
_DISTURBANCE = 1e-4
"""Relative. It is far above float32's rounding, so that each trial tips a tie half of the time."""
_TRIALS = 40
_MARGIN = 4


class Outcome(NamedTuple):
    """What a call returned, and the tensors that it changed, such as gradients."""

    outputs: list[Tensor]
    effects: list[Tensor]


def agrees(found: Outcome, expected: Outcome, tolerance: float) -> bool:
    """Whether each tensor is within the tolerance."""
    return not any(_excesses(found, expected, tolerance))


def is_rounding(found: Outcome, expected: Outcome, disturbed: Callable[[], Outcome]) -> bool:
    """Whether each tensor is close, or no further off than it is in some call of `disturbed`."""
    excesses = _excesses(found, expected, LOOSE)
    for _ in range(_TRIALS):
        if not any(excesses):
            return True
        try:
            spreads = _excesses(disturbed(), expected, 0)
        except (ValueError, RuntimeError):  # Such as probabilities that no longer add up to 1.
            return True
        pairs = zip(excesses, spreads, strict=True)
        excesses = [0 if excess <= _MARGIN * spread else excess for excess, spread in pairs]
    return not any(excesses)


@contextmanager
def disturbing(tensors: Sequence[Tensor], generator: torch.Generator) -> Iterator[None]:
    """Within the block, their fractions are a little off. Whole numbers may be masks or indices."""
    floats = [(tensor, tensor.clone()) for tensor in tensors if tensor.is_floating_point()]
    try:
        for tensor, exact in floats:
            size = max(_DISTURBANCE, torch.finfo(tensor.dtype).eps)
            off = exact * (1 + size * torch.randn(exact.shape, generator=generator))
            tensor.copy_(off.where(exact != exact.round(), exact))
        yield
    finally:
        for tensor, exact in floats:
            tensor.copy_(exact)


def _excesses(found: Outcome, expected: Outcome, tolerance: float) -> list[float]:
    """For each tensor, by how much its error exceeds the tolerance."""
    if _forms(found) != _forms(expected):
        return [math.inf] * (len(expected.outputs) + len(expected.effects) or 1)
    sizes = [_size(tensor) for tensor in expected.effects if tensor.is_floating_point()]
    floors = [_FLOOR * math.sqrt(tensor.numel()) for tensor in expected.outputs]
    floors += [_FLOOR * max(math.hypot(*sizes), TIGHT)] * len(expected.effects)
    tensors = [*found.outputs, *found.effects], [*expected.outputs, *expected.effects]
    triples = zip(*tensors, floors, strict=True)
    return [_excess(ours, theirs, tolerance, floor) for ours, theirs, floor in triples]


def _forms(outcome: Outcome) -> list[tuple[torch.Size, torch.dtype]]:
    return [(tensor.shape, tensor.dtype) for tensor in (*outcome.outputs, *outcome.effects)]


def _excess(found: Tensor, expected: Tensor, tolerance: float, floor: float) -> float:
    if not expected.is_floating_point():
        return float(not torch.equal(found, expected))
    if not torch.equal(found.isfinite(), expected.isfinite()):
        return math.inf
    return max(_size(found - expected) - tolerance * (_size(expected) + floor), 0)


def _size(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor.nan_to_num(0, 0, 0), dtype=torch.float64))

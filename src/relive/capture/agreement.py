"""Whether a program has done what torch did, but for rounding."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_OUTPUT_TOLERANCE = 0.01
_EFFECT_TOLERANCE = 0.05
"""Rounding can tip a ReLU that lies at zero, and that moves a gradient by a percent or so."""
_NOISE = 1e-4
"""What rounding may leave of terms that cancel: of 1 in an output, or of all the effects' size."""


def outputs_agree(found: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    """For what the function returned."""
    return all(
        _close(ours, theirs, _OUTPUT_TOLERANCE, _NOISE * math.sqrt(theirs.numel()))
        for ours, theirs in zip(found, expected, strict=True)
    )


def effects_agree(found: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    """For the tensors that it changed, such as gradients."""
    sizes = [_size(tensor) for tensor in expected if tensor.is_floating_point()]
    noise = _NOISE * max(math.hypot(*sizes), _NOISE)
    return all(
        _close(ours, theirs, _EFFECT_TOLERANCE, noise)
        for ours, theirs in zip(found, expected, strict=True)
    )


def _close(found: Tensor, expected: Tensor, tolerance: float, noise: float) -> bool:
    if not expected.is_floating_point():
        return torch.equal(found, expected)
    if not torch.equal(found.isfinite(), expected.isfinite()):
        return False
    return _size(found - expected) <= tolerance * _size(expected) + noise


def _size(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor.nan_to_num(0, 0, 0), dtype=torch.float64))

"""Merging a ReLU or its gradient into the instruction beside it, to save a pass over memory."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from relive.capture import structure
from relive.capture.rules.products import matrix_of
from relive.capture.scheduling import dependencies
from relive.capture.tracing import Call
from relive.capture.values import Pointwise
from relive.capture.views import Storage, View
from relive.kernels.matmul import GATE, RELU, TILE_LANES, Factors, Product
from relive.kernels.standardization import Standardize, StandardizeBackward

_FURTHEST = 12
"""The most steps that one may be moved up."""


def merge(steps: Sequence[Any], outputs: Sequence[View]) -> list[Any]:
    """Each pair passes an array from the first step to the second, which nothing else uses."""
    users: dict[Storage, list[int]] = defaultdict(list)
    for place, step in enumerate((*steps, outputs)):
        for storage in {view.storage for view in structure.find(step, View)}:
            users[storage].append(place)
    merged = dict(enumerate(steps))
    for storage, (first, *others) in users.items():
        if storage.memory is not None or len(others) != 1 or others[0] - first > _FURTHEST:
            continue
        pair = merged.get(first), merged.get(second := others[0])
        between = [merged[place] for place in range(first + 1, second) if place in merged]
        if (joined := _joined(*pair, storage)) and _can_pass(pair[1], between):
            merged[first] = joined
            del merged[second]
    return list(merged.values())


def _can_pass(step: Any, others: list[Any]) -> bool:
    if any(isinstance(other, Call) for other in others):
        return False
    return not dependencies([*others, step], id)[-1]


def _joined(first: Any, second: Any, passed: Storage) -> Any:
    def passes(written: View, read: View) -> bool:
        return written.storage is passed and _are_same(written, read)

    match first, second:
        case Product(factors), Pointwise("zero_unless_positive", [x, y], out):
            if passes(factors.out.data, x):
                return _gated_product(factors, x, y, out)
        case Standardize(rectifies=0), Pointwise("zero_unless_positive", [x, y], out):
            if passes(first.out, x) and _are_same(x, y) and _is_new_like(out, x, [first.source]):
                return first._replace(out=out, rectifies=1)
        case Pointwise("zero_unless_positive", [x, y], out), StandardizeBackward(is_gated=0):
            if passes(out, second.gradient) and _are_alike(out, x, y):
                return second._replace(gradient=x, gate=y, is_gated=1)
    return None


def _gated_product(factors: Factors, x: View, gate: View, out: View) -> Product | None:
    result, is_relu = factors.out.data, _are_same(x, gate)
    read = [factors.left.data, factors.right.data, factors.addend.data, gate]
    fits = not factors.finish and factors.columns % TILE_LANES == 0
    if not (fits and _are_alike(x, gate) and _is_new_like(out, x, read)):
        return None
    written, tested = (
        matrix_of(view.restride(result.shape, result.strides))
        for view in (out, out if is_relu else gate)
    )
    return Product(factors._replace(out=written, gate=tested, finish=RELU if is_relu else GATE))


def _are_alike(first: View, *others: View) -> bool:
    """Whether views of one shape are floats that lie in the same order, with no gaps."""
    return first.is_compact and all(
        other.dtype == first.dtype and other.lies_like(first.strides) for other in others
    )


def _are_same(first: View, second: View) -> bool:
    """Whether both hold each value of one stretch of memory once."""
    places = ((view.storage, view.dtype, view.extent, view.size) for view in (first, second))
    alike = first.shape != second.shape or _are_alike(first, second)
    return next(places) == next(places) and _are_alike(first) and alike


def _is_new_like(out: View, given: View, read: Sequence[View]) -> bool:
    """Whether `out` can be written in place of `given` while those are being read."""
    return _are_alike(given, out) and all(view.storage is not out.storage for view in read)

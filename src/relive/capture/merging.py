"""Merging an elementwise step into the instruction beside it, which saves a pass over memory."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from relive.capture import structure
from relive.capture.rules.products import matrix_of
from relive.capture.scheduling import dependencies
from relive.capture.tracing import Call
from relive.capture.values import Pointwise
from relive.capture.views import Storage, View
from relive.kernels.matmul import GATE, RELU, TILE_LANES, Product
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
        case Product(factors), Pointwise(formula, [x, y], out) if not factors.finish:
            if passes(factors.out.data, y if formula == "add" else x):
                return _into_product(first, formula, x, y, out)
        case Standardize(rectifies=0), Pointwise("zero_unless_positive", [x, y], out):
            if passes(first.out, x) and _are_same(x, y) and _is_new_like(out, x, [first.source]):
                return first._replace(out=out, rectifies=1)
        case Pointwise("zero_unless_positive", [x, y], out), StandardizeBackward(is_gated=0):
            if passes(out, second.gradient) and _are_alike(out, x, y):
                return second._replace(gradient=x, gate=y, is_gated=1)
    return None


def _into_product(product: Product, formula: str, x: View, y: View, out: View) -> Product | None:
    """A ReLU, its gradient, or the adding of a gradient to what is there."""
    factors = product.factors
    result, read = factors.out.data, [factors.left.data, factors.right.data, factors.addend.data]

    def like_result(view: View) -> Any:
        return matrix_of(view.restride(result.shape, result.strides))

    if formula == "add" and not product.has_addend and _are_same(x, out):
        if _is_new_like(out, y, read):
            return Product(factors._replace(addend=like_result(out), out=like_result(out)), 1)
    elif formula == "zero_unless_positive" and factors.columns % TILE_LANES == 0:
        is_relu = _are_same(x, y)
        if _are_alike(x, y) and _is_new_like(out, x, read if is_relu else [*read, y]):
            gate = like_result(out if is_relu else y)
            finish = RELU if is_relu else GATE
            return Product(factors._replace(out=like_result(out), gate=gate, finish=finish), 1)
    return None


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

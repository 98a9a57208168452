"""What an instruction costs, and splitting it by rows into parts that threads can share.

Each value is worked out as it would be in the whole, so splitting changes no result.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from relive.capture import structure
from relive.capture.views import View
from relive.kernels.elementwise import Chain, Operand
from relive.kernels.formulas import LANES
from relive.kernels.indexing import Gather, Scatter
from relive.kernels.matmul import Dots, Matrix, Product
from relive.kernels.reductions import Extreme, Largest, Sum
from relive.kernels.scattered import ScatteredProduct
from relive.kernels.standardization import Standardize, StandardizeBackward

# Rough nanoseconds on one core. They only guide the schedule.
_CALL, _MULTIPLICATION, _BYTE, _FORMULA, _PACKING, _ENTRY = 60, 1 / 45, 1 / 50, 1 / 8, 1 / 5, 1.5
_SMALLEST_PART = 1500

_ROWS = {
    Sum: "outer",
    Extreme: "outer",
    Largest: "outer",
    Standardize: "rows",
    StandardizeBackward: "rows",
}
"""The instructions whose arrays are all dense and have so many rows, by the field that says so."""


def cost(step: Any) -> float:
    """About how many nanoseconds it takes."""
    match step:
        case Product() | Dots():
            batch, rows, terms, columns = step.factors[4:8]
            packing = terms * _PACKING + rows * 4 * _BYTE
            work = batch * columns * (rows * terms * _MULTIPLICATION + packing)
        case ScatteredProduct():
            work = step.rows * step.terms * step.columns * _MULTIPLICATION
        case Chain():
            work = step.outputs[0].data.size * (step.step_count + step.input_count) * _FORMULA / 2
        case Gather() | Scatter():
            work = step.entries * (_ENTRY + step.run * 4 * _BYTE)
        case _:
            work = sum(view.size for view in structure.find(step, View)) * 8 * _BYTE
    return float(_CALL + work)


def split(step: Any, most: int) -> list[Any]:
    """Up to `most` parts, or the instruction alone if it is small or cannot be split."""
    count = min(most, int(cost(step) / _SMALLEST_PART))
    if count < 2:
        return [step]
    if isinstance(step, Product | Dots):
        return list(_of_product(step, count))
    if isinstance(step, Chain):
        return list(_of_chain(step, count))
    return list(_of_dense(step, count)) if type(step) in _ROWS else [step]


def _shares(length: int, count: int, unit: int = 1) -> Iterator[tuple[int, int]]:
    """The start and the length of each part. All but the last end at a multiple of `unit`."""
    bounds = dict.fromkeys(
        [*(length * part // count // unit * unit for part in range(count)), length]
    )
    return ((start, end - start) for start, end in itertools.pairwise(bounds))


def _of_product(step: Product | Dots, count: int) -> Iterator[Product | Dots]:
    factors = step.factors
    axis, field, shared = (0, "batch", ()) if factors.batch > 1 else (-2, "rows", ("right",))
    for start, length in _shares(getattr(factors, field), count):
        parts: dict[str, Any] = {
            name: matrix._replace(data=matrix.data.narrow(axis, start, length))
            for name, matrix in factors._asdict().items()
            if isinstance(matrix, Matrix) and name not in shared
        }
        parts[field] = length
        yield step._replace(factors=factors._replace(**parts))


def _of_chain(chain: Chain, count: int) -> Iterator[Chain]:
    shape = [*chain.outer, chain.rows, chain.columns]
    axis = next((axis for axis, length in enumerate(shape) if length > 1), 0)
    for start, length in _shares(shape[axis], count, LANES if axis == len(shape) - 1 else 1):
        *outer, rows, columns = (length if at == axis else own for at, own in enumerate(shape))
        inputs, outputs = (
            [_narrowed(operand, axis, start, length) for operand in operands]
            for operands in (chain.inputs, chain.outputs)
        )
        yield chain._replace(
            inputs=inputs, outputs=outputs, outer=outer, rows=rows, columns=columns
        )


def _narrowed(operand: Operand, axis: int, start: int, length: int) -> Operand:
    return operand._replace(data=operand.data.narrow(axis, start, length))


def _of_dense(step: Any, count: int) -> Iterator[Any]:
    rows = getattr(step, field := _ROWS[type(step)])
    for start, length in _shares(rows, count):
        parts = {
            name: view.restride((rows, size := view.size // rows), (size, 1)).narrow(
                0, start, length
            )
            for name, view in step._asdict().items()
            if isinstance(view, View)
        }
        yield step._replace(**parts, **{field: length})

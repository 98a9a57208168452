"""Matrix products: which kernel, and which way round."""

import math

import torch

from relive.capture.rules.table import rule
from relive.capture.values import Value, constant, draft, emit, empty, require
from relive.capture.views import View
from relive.kernels.matmul import ROW_LANES, TILE_LANES, Dots, Factors, Matrix, Product, Repack

_FEW = 3
"""Up to this many rows or columns, most of a tile would be wasted."""


def matrix_of(x: View) -> Matrix:
    """A matrix or a batch of them, as the kernels take it."""
    return Matrix(x, *(x if x.ndim == 3 else x.unsqueeze(0)).strides)


def repacked(x: Value) -> Value:
    """A matrix or a batch of them, with dense rows."""
    if x.strides[-1] == 1 or x.shape[-1] == 1:
        return x
    emit(
        Repack(matrix_of(x), out := empty(x.shape), x.shape[0] if x.ndim == 3 else 1, *x.shape[-2:])
    )
    return out


@rule("mm.default", "bmm.default")
def _multiply(left: Value, right: Value, addend: Value | None = None) -> Value:
    (*batch, rows, terms), columns = left.shape, right.shape[-1]
    require(left.dtype == right.dtype == torch.float32)
    narrow = min(rows, columns) <= _FEW
    by_dots = narrow and terms > _FEW and (left.strides[-1], right.strides[-2]) == (1, 1)
    if not by_dots and columns < min(rows, TILE_LANES // 2):
        product = _multiply(right.transpose(), left.transpose()).transpose()
        return product if addend is None else product + addend
    # The kernel skips zeros only in dense rows, and then wins back the copy.
    if columns > ROW_LANES or (columns == ROW_LANES and left.storage in draft.get().gated):
        left = repacked(left)

    out = empty((*batch, rows, columns))
    addend = constant(torch.zeros(columns)) if addend is None else addend
    factors = Factors(
        matrix_of(left),
        matrix_of(right),
        matrix_of(repacked(addend.expand(out.shape))),
        matrix_of(out),
        math.prod(batch),
        rows,
        terms,
        columns,
        matrix_of(out),
    )
    emit(Dots(factors) if by_dots else Product(factors))
    return out


@rule("addmm.default", "baddbmm.default")
def _add_product(
    addend: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1
) -> Value:
    require(beta == 1)
    return _multiply(left, right, addend) if alpha == 1 else _multiply(left, right) * alpha + addend

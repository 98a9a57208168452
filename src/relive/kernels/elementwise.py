"""A chain of elementwise operations in one pass over memory.

The values are taken a block at a time. Each input's block is a register, and so is the result of
each step; registers stay in the nearest cache, and only the outputs are written back. A block is
some whole rows, or a piece of one row.
"""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from relive.base.compiled import inlined
from relive.kernels.formulas import LANES, evaluate
from relive.kernels.instructions import DONE, address_of_kernel, call, executes
from relive.kernels.pointers import Bytes, Pointer, advance, scratch, scratch_like

MOST_REGISTERS = 40
_MOST_AXES = 64
_BLOCK_BYTES = 2048
WORKING_TYPES = np.dtype("float32"), np.dtype("int64"), np.dtype("float64")
_FLOAT32, _INT64, _FLOAT64 = range(3)
FLOATS_IN_A_BLOCK, WORDS_IN_A_BLOCK = _BLOCK_BYTES // 4, _BLOCK_BYTES // 8
_SCRATCH_BYTES = MOST_REGISTERS * _BLOCK_BYTES
_SHORT = 8  # Rows of fewer values are copied a column at a time.


class Operand(NamedTuple):
    """An array of the shape `[*outer, rows, columns]`, with its strides counted in values."""

    data: Bytes
    item_size: int
    converts: int
    """Whether its type is another than the chain's."""
    copier: int
    """From `copier`: into a register for an input, and out of one for an output."""
    register: int
    outer_strides: list[int]
    row_stride: int
    column_stride: int


class Step(NamedTuple):
    """One of `FORMULAS` and the registers that it reads. It writes the next free register."""

    formula: int
    x: int
    y: int
    z: int


class Chain(NamedTuple):
    """The instruction to work out the steps, in the type at this place in `WORKING_TYPES`."""

    working_type: int
    inputs: list[Operand]
    """They have the first registers."""
    input_count: int
    constants: int
    """This many inputs come first that are the same in every block."""
    steps: list[Step]
    step_count: int
    outputs: list[Operand]
    output_count: int
    direct_outputs: int
    """This many outputs come first that their steps may write to at once."""
    outer: list[int]
    outer_count: int
    rows: int
    columns: int


class _Block(NamedTuple):
    outer: Pointer
    row: int
    column: int
    rows: int
    columns: int


@executes(Chain)
def _run(instruction: Pointer) -> int:
    chain, memory = instruction[0], scratch(_SCRATCH_BYTES, np.uint8)
    registers, outer = scratch_like(MOST_REGISTERS, memory), scratch(_MOST_AXES, np.int64)
    for register in range(chain.input_count + chain.step_count):
        registers[register] = advance(memory, register * _BLOCK_BYTES)
    size = FLOATS_IN_A_BLOCK if chain.working_type == _FLOAT32 else WORDS_IN_A_BLOCK
    width = min(chain.columns, size)
    height = min(chain.rows, size // width)
    for register in range(chain.constants):
        operand = chain.inputs[register]
        source = operand.data, operand.row_stride, operand.column_stride
        call(operand.copier, (height, width, *source, registers[register], width, 1))
    for axis in range(chain.outer_count):
        outer[axis] = 0

    while True:
        for row in range(0, chain.rows, height):
            for column in range(0, chain.columns, width):
                rows, columns = min(height, chain.rows - row), min(width, chain.columns - column)
                _run_block(chain, _Block(outer, row, column, rows, columns), registers, memory)
        if not _count_up(outer, chain.outer, chain.outer_count):
            return DONE


@inlined
def _run_block(chain: Chain, block: _Block, registers: Pointer, memory: Bytes) -> None:
    """An operand's block is its register where it lies, if it `_fits`, and is copied if not."""
    shape, dense = (block.rows, block.columns), (block.columns, 1)
    for register in range(chain.constants, chain.input_count):
        operand, spare = chain.inputs[register], advance(memory, register * _BLOCK_BYTES)
        registers[register] = own = _corner(operand, block, chain.outer_count)
        if not _fits(operand, block):
            registers[register] = spare
            call(operand.copier, (*shape, own, *operand[-2:], spare, *dense))
    for output in range(chain.direct_outputs):
        operand = chain.outputs[output]
        own = _corner(operand, block, chain.outer_count)
        spare = advance(memory, operand.register * _BLOCK_BYTES)
        registers[operand.register] = own if _fits(operand, block) else spare

    for number in range(chain.step_count):
        formula, x, y, z = chain.steps[number]
        pointers = registers[chain.input_count + number], registers[x], registers[y], registers[z]
        if chain.working_type == _FLOAT32:
            evaluate(formula, block.rows * block.columns, np.float32, pointers)
        elif chain.working_type == _INT64:
            evaluate(formula, block.rows * block.columns, np.int64, pointers)
        else:
            evaluate(formula, block.rows * block.columns, np.float64, pointers)

    for output in range(chain.output_count):
        operand = chain.outputs[output]
        if output >= chain.direct_outputs or not _fits(operand, block):
            own = _corner(operand, block, chain.outer_count)
            call(operand.copier, (*shape, registers[operand.register], *dense, own, *operand[-2:]))


@inlined
def _count_up(index: Pointer, shape: Pointer, axes: int) -> bool:
    """Move to the next index within `shape`. Returns whether there is one."""
    for axis in range(axes - 1, -1, -1):
        index[axis] += 1
        if index[axis] < shape[axis]:
            return True
        index[axis] = 0
    return False


@inlined
def _corner(operand: Operand, block: _Block, axes: int) -> Bytes:
    start = block.row * operand.row_stride + block.column * operand.column_stride
    for axis in range(axes):
        start += block.outer[axis] * operand.outer_strides[axis]
    return advance(operand.data, start * operand.item_size)


@inlined
def _fits(operand: Operand, block: _Block) -> bool:
    dense = operand.column_stride == 1 and (block.rows == 1 or operand.row_stride == block.columns)
    return dense and not operand.converts and block.rows * block.columns % LANES == 0


@functools.cache
def copier(source: np.dtype[Any], out: np.dtype[Any]) -> int:
    """The address of the kernel that copies a block from one type to another."""
    matrices = [
        (types.CPointer(numba.from_dtype(dtype)), types.int64, types.int64)
        for dtype in (source, out)
    ]
    return address_of_kernel(_copy, (types.int64, types.int64, *matrices[0], *matrices[1]))


def _copy(
    rows: int,
    columns: int,
    source: Pointer,
    read_row: int,
    read_column: int,
    out: Pointer,
    write_row: int,
    write_column: int,
) -> int:
    """Each of the two matrices comes with the strides of its rows and of its columns."""
    if read_row == columns * read_column and write_row == columns * write_column:
        rows, columns = 1, rows * columns
    if columns < _SHORT:
        rows, read_row, write_row, columns, read_column, write_column = (
            columns,
            read_column,
            write_column,
            rows,
            read_row,
            write_row,
        )
    for row in range(rows):
        read, write = advance(source, row * read_row), advance(out, row * write_row)
        if write_column == 1 and read_column == 1:
            for column in range(columns):
                write[column] = read[column]
        elif write_column == 1 and read_column == 0:
            value = read[0]
            for column in range(columns):
                write[column] = value
        else:
            for column in range(columns):
                write[column * write_column] = read[column * read_column]
    return DONE

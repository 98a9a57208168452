"""Reading and writing floats at places that depend on data."""

from typing import NamedTuple

from relive.kernels.instructions import DONE, FAILED, executes
from relive.kernels.pointers import Floats, Integers, Pointer, advance


class Locate(NamedTuple):
    """The instruction `out = places + stride * indices`. It fails on an index out of range."""

    places: Integers
    indices: Integers
    out: Integers
    entries: int
    stride: int
    lowest: int
    """Negative indices down to this one count from the end."""
    size: int


class Gather(NamedTuple):
    """The instruction to copy `run` values from each of `entries` places to the dense `out`."""

    array: Floats
    places: Integers
    out: Floats
    entries: int
    run: int


class Scatter(NamedTuple):
    """The instruction that is the reverse of `Gather`, and may add to what is there."""

    out: Floats
    places: Integers
    values: Floats
    entries: int
    run: int
    accumulate: int


@executes(Locate)
def _locate(instruction: Pointer) -> int:
    places, indices, out, entries, stride, lowest, size = instruction[0]
    for entry in range(entries):
        index = indices[entry]
        if not lowest <= index < size:
            return FAILED
        out[entry] = places[entry] + stride * (index + size if index < 0 else index)
    return DONE


@executes(Gather)
def _gather(instruction: Pointer) -> int:
    array, places, values, entries, run = instruction[0]
    for entry in range(entries):
        source, out = advance(array, places[entry]), advance(values, entry * run)
        for step in range(run):
            out[step] = source[step]
    return DONE


@executes(Scatter)
def _scatter(instruction: Pointer) -> int:
    array, places, values, entries, run, accumulate = instruction[0]
    for entry in range(entries):
        source, out = advance(values, entry * run), advance(array, places[entry])
        for step in range(run):
            out[step] = out[step] + source[step] if accumulate else source[step]
    return DONE

"""Joining neighbouring elementwise steps into chains, each of which passes over memory once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from relive.capture import structure
from relive.capture.values import READABLE, Pointwise
from relive.capture.views import Storage, View
from relive.kernels.elementwise import (
    FLOATS_IN_A_BLOCK,
    MOST_REGISTERS,
    WORDS_IN_A_BLOCK,
    WORKING_TYPES,
    Chain,
    Operand,
    Step,
    copier,
)
from relive.kernels.formulas import FORMULAS


def fuse(steps: Sequence[Any], outputs: Sequence[View]) -> Iterator[Any]:
    """The steps, with instructions in place of each `Pointwise`."""
    last_use = {
        view.storage: place
        for place, step in enumerate([*steps, outputs])
        for view in structure.find(step, View)
    }
    group = None
    for place, step in enumerate([*steps, None]):
        if group and not (isinstance(step, Pointwise) and group.accepts(step)):
            wanted = {
                each for each in group.written if each.memory is not None or last_use[each] >= place
            }
            if wanted:
                yield group.instruction(wanted)
            group = None
        if isinstance(step, Pointwise):
            group = group or _Group(step)
            group.add(step)
        elif step is not None:
            yield step


class _Place(NamedTuple):
    """What tells apart the views of one shape, without the axes of length 1."""

    storage: Storage
    dtype: Any
    offset: int
    strides: tuple[int, ...]

    @staticmethod
    def of(view: View) -> "_Place":
        pairs = zip(view.shape, view.strides, strict=True)
        strides = tuple(stride for length, stride in pairs if length > 1)
        return _Place(view.storage, view.dtype, view.offset, strides)


def _long_axes(view: View) -> tuple[int, ...]:
    return tuple(length for length in view.shape if length > 1)


class _Group:
    """Steps of one shape. A value is an input's place, or the number of the step that made it."""

    def __init__(self, first: Pointwise) -> None:
        self._shape, self._working = _long_axes(first.out), first.working
        self._inputs: list[_Place] = []
        self._steps: list[tuple[str, list[_Place | int]]] = []
        self.written: dict[Storage, tuple[_Place, int]] = {}

    def accepts(self, step: Pointwise) -> bool:
        """It must not see memory that the group writes in any other way than the group does."""
        room = MOST_REGISTERS - len(self._inputs) - len(self._steps) - len(step.inputs) - 1
        if (_long_axes(step.out), step.working) != (self._shape, self._working) or room < 0:
            return False
        out = _Place.of(step.out)
        return all(
            place.storage not in self.written or self.written[place.storage][0] == place
            for place in (out, *map(_Place.of, step.inputs))
        ) and all(place == out for place in self._inputs if place.storage is out.storage)

    def add(self, step: Pointwise) -> None:
        sources: list[_Place | int] = []
        for place in map(_Place.of, step.inputs):
            if place.storage in self.written:
                sources.append(self.written[place.storage][1])
            else:
                sources.append(place)
                self._inputs += [] if place in self._inputs else [place]
        if step.formula == "copy" and isinstance(sources[0], int):
            value = sources[0]
        else:
            value = len(self._steps)
            self._steps.append((step.formula, sources))
        self.written[step.out.storage] = _Place.of(step.out), value

    def instruction(self, wanted: set[Storage]) -> Chain:
        """It stores what the group wrote to the `wanted` storages, and nothing else."""
        outputs = [pair for storage, pair in self.written.items() if storage in wanted]
        # A step may write at once if it has one output, and no later step reads what was there.
        direct = {
            value: place
            for place, value in outputs
            if not any(place in sources for _, sources in self._steps[value + 1 :])
        }
        outputs.sort(key=lambda pair: direct.get(pair[1]) != pair[0])
        shape, axes = _loops(self._shape, [*self._inputs, *(place for place, _ in outputs)])
        # A block of whole rows does not move along the last axis.
        working = READABLE[self._working]
        whole_rows = shape[-1] <= (FLOATS_IN_A_BLOCK if working.itemsize == 4 else WORDS_IN_A_BLOCK)
        moving = [axis for axis in axes[: -1 if whole_rows else None] if axis is not None]
        constants = [place for place in self._inputs if not any(place.strides[at] for at in moving)]
        inputs = list(dict.fromkeys([*constants, *self._inputs]))

        def register(value: _Place | int) -> int:
            return len(inputs) + value if isinstance(value, int) else inputs.index(value)

        def operand(place: _Place, value: _Place | int) -> Operand:
            strides = tuple(0 if axis is None else place.strides[axis] for axis in axes)
            *outer, row, column = strides
            start = View(place.storage, place.dtype, place.offset, tuple(shape), strides)
            own = READABLE[place.dtype]
            copy = copier(working, own) if isinstance(value, int) else copier(own, working)
            return Operand(
                start, own.itemsize, own != working, copy, register(value), outer, row, column
            )

        steps = [
            Step(FORMULAS[formula], *[*map(register, sources), 0, 0][:3])
            for formula, sources in self._steps
        ]
        *outer, rows, columns = shape
        return Chain(
            working_type=WORKING_TYPES.index(working),
            inputs=[operand(place, place) for place in inputs],
            input_count=len(inputs),
            constants=len(constants),
            steps=steps,
            step_count=len(steps),
            outputs=[operand(*pair) for pair in outputs],
            output_count=len(outputs),
            direct_outputs=len(direct),
            outer=outer,
            outer_count=len(outer),
            rows=rows,
            columns=columns,
        )


def _loops(shape: Sequence[int], places: list[_Place]) -> tuple[list[int], list[int | None]]:
    """Two or more nested loops that cover `shape`: their lengths, and the axis that each steps by.

    The innermost takes the shortest strides. Axes along which every place runs on become one loop.
    """
    lengths: list[int] = [1, 1]
    axes: list[int | None] = [None, None]
    for axis in sorted(range(len(shape)), key=lambda at: -sum(each.strides[at] for each in places)):
        outer = axes[-1]
        if outer is not None and all(
            place.strides[outer] == place.strides[axis] * shape[axis] for place in places
        ):
            lengths[-1], axes[-1] = lengths[-1] * shape[axis], axis
        else:
            lengths.append(shape[axis])
            axes.append(axis)
    count = max(2, len(axes) - 2)
    return lengths[-count:], axes[-count:]

"""The arguments of a store, checked, and in a form that can be saved."""

import numbers
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Annotated, Any

from relive.base.errors import UsageError
from relive.base.settings import Count, Fraction, Natural, Range, Settings
from relive.base.state import State
from relive.replay.layout import DEEPEST_STACK
from relive.replay.samplers import SAMPLERS, Sampler

MOST_ROWS = 2**31 - 1


@dataclass(frozen=True)
class Options(Settings):
    """The arguments of `Replay`, which describes them."""

    capacity: Count
    num_envs: Annotated[int, Range(1, 1_000_000)]
    frame_stack: Any
    stack_axis: Any
    n_step: Annotated[int, Range(1, 10_000)]
    gamma: Fraction
    sampler: Any
    max_bytes: Count | None
    seed: Natural | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.sampler, Sampler):
            raise UsageError(
                "sampler must be Uniform(), Shuffled(), Proportional(), Rank() or Greedy(), "
                f"not {self.sampler!r}."
            )
        if self.frame_stack is not None:
            depths = _by_key("frame_stack", self.frame_stack, Range(1, DEEPEST_STACK))
            object.__setattr__(self, "frame_stack", depths)
        object.__setattr__(
            self, "stack_axis", _by_key("stack_axis", self.stack_axis, Range(-64, 63))
        )

    def as_state(self) -> State:
        """Everything but the seed, whose work the saved random generator goes on with."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        del state["seed"]
        name = next(name for name, kind in SAMPLERS.items() if isinstance(self.sampler, kind))
        return state | {"sampler": {"name": name, **asdict(self.sampler)}}


def arguments_from(state: State) -> dict[str, Any]:
    """The inverse of `Options.as_state`, as the keyword arguments of a store."""
    settings = dict(state["sampler"])
    return state | {"sampler": SAMPLERS[settings.pop("name")](**settings)}


def whole_number(name: str, value: Any, low: int) -> int:
    """`value` as an int of at least `low`, or an error that names it."""
    if type(value) is int and value >= low:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < low:
        raise UsageError(f"{name} must be a whole number of at least {low}, not {value!r}.")
    return int(value)


def _by_key(name: str, value: Any, bounds: Range) -> Any:
    if isinstance(value, Mapping):
        return {key: _by_key(name, part, bounds) for key, part in value.items()}
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or int(value) not in bounds
    ):
        raise UsageError(
            f"{name} must be a whole number ({bounds}), or a dict that gives one for keys of the "
            f"observation, not {value!r}."
        )
    return int(value)

"""The Gymnasium space for k distinct items of n."""

import copy
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import utils as vector

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.nested import Nested


class Choose(spaces.Space[Any]):
    """`k` distinct items of `range(n)`, each with an optional sub-action.

    A value is an int64 array of `k` items. With a `sub_action` it is
    `{"items": items, "sub_actions": values}`, where `values[i]` belongs to `items[i]`.
    Unless the space is `ordered`, order means nothing and samples are sorted.

    A mask is an array of `n` flags, nonzero where the item may be chosen, or a dict with the keys
    of a value, in which `"sub_actions"` holds a mask of the sub-action for each of the `n` items.
    """

    def __init__(
        self,
        n: int,
        k: int,
        sub_action: spaces.Space[Any] | None = None,
        *,
        ordered: bool = False,
        seed: int | None = None,
    ) -> None:
        if not all(isinstance(size, numbers.Integral) for size in (n, k)) or not 1 <= k <= n:
            raise UsageError(f"Choose(n, k) needs whole numbers with 1 <= k <= n, not {n=}, {k=}.")
        if sub_action is not None and not isinstance(sub_action, spaces.Space):
            raise UsageError(f"sub_action must be a space such as Discrete(3), not {sub_action!r}.")
        self.n, self.k, self.ordered = int(n), int(k), bool(ordered)
        self.sub_action = copy.deepcopy(sub_action)
        self._batch_shape: tuple[int, ...] = ()
        # The standard space that has the same arrays but does not keep the items distinct.
        self.arrays: spaces.Space[Any] = spaces.MultiDiscrete([n] * k)
        if sub_action is not None:
            each = vector.batch_space(sub_action, self.k)
            self.arrays = spaces.Dict(items=self.arrays, sub_actions=each)
        super().__init__(self.arrays.shape, self.arrays.dtype, seed)

    @property
    def is_np_flattenable(self) -> bool:
        return self.arrays.is_np_flattenable

    def seed(self, seed: int | None = None) -> Any:
        used = super().seed(seed)
        if self.sub_action is not None:
            self.sub_action.seed(int(self.np_random.integers(2**31)))
        return used

    def sample(self, mask: Nested = None, probability: Nested = None) -> Nested:
        """Draw uniformly among the legal items, then a sub-action for each."""
        if probability is not None:
            raise UsageError("Choose.sample takes a mask, not a probability.")
        return self._sample(self._batch_shape, mask)

    def _sample(self, batch_shape: tuple[int, ...], mask: Nested) -> Nested:
        if batch_shape:
            rows = range(batch_shape[0])
            return nested.stack([self._sample(batch_shape[1:], _row(mask, row)) for row in rows])
        masks = mask if isinstance(mask, dict) else {"items": mask}
        flags = np.ones(self.n) if masks.get("items") is None else np.asarray(masks["items"])
        if flags.shape != (self.n,) or np.count_nonzero(flags) < self.k:
            raise UsageError(f"The mask must have {self.n} flags and allow {self.k}, not {flags}.")
        items = self.np_random.choice(np.flatnonzero(flags), self.k, replace=False)
        if not self.ordered:
            items.sort()
        if self.sub_action is None:
            return items
        each = [self.sub_action.sample(_row(masks.get("sub_actions"), item)) for item in items]
        return {"items": items, "sub_actions": nested.stack(each)}

    def contains(self, x: Any) -> bool:
        if not self.arrays.contains(x):
            return False
        items = np.sort(x if self.sub_action is None else x["items"])
        return bool((items[..., 1:] != items[..., :-1]).all())

    def to_jsonable(self, sample_n: Iterable[Any]) -> Any:
        return self.arrays.to_jsonable(list(sample_n))

    def from_jsonable(self, sample_n: Any) -> list[Any]:
        return self.arrays.from_jsonable(sample_n)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Choose):
            return False
        return (self.ordered, self.arrays) == (other.ordered, other.arrays)

    def __repr__(self) -> str:
        sub_action = "" if self.sub_action is None else f", {self.sub_action}"
        ordered = ", ordered=True" if self.ordered else ""
        batch = "".join(f"{size} x " for size in self._batch_shape)
        return f"{batch}Choose({self.n}, {self.k}{sub_action}{ordered})"


def _row(mask: Nested, index: int) -> Nested:
    """One row of a mask, as the int8 arrays that Gymnasium's spaces insist on."""
    return nested.apply(lambda part: part if part is None else np.int8(part[index]), mask)


@vector.batch_space.register(Choose)
def _batch(space: Choose, n: int = 1) -> Choose:
    """A batch stays a Choose, so that a vector environment's `action_space.sample()` is legal."""
    batch = copy.deepcopy(space)
    batch._batch_shape = (n, *space._batch_shape)
    batch.arrays = vector.batch_space(space.arrays, n)
    batch._shape = batch.arrays.shape
    return batch


def _treat_as_arrays(function: Any) -> None:
    """Let one of Gymnasium's generic functions handle a Choose as it does the plain arrays."""
    function.register(Choose, lambda space, *rest, **named: function(space.arrays, *rest, **named))


for _function in (
    vector.concatenate,
    vector.create_empty_array,
    vector.create_shared_memory,
    vector.iterate,
    vector.read_from_shared_memory,
    vector.write_to_shared_memory,
    spaces.flatdim,
    spaces.flatten,
    spaces.flatten_space,
    spaces.unflatten,
):
    _treat_as_arrays(_function)

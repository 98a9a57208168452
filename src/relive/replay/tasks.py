"""Experience by task: a store for each, filled from one vector step."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeAlias

import numpy as np

from relive.base import nested
from relive.base.archive import open_archive, write_archive
from relive.base.errors import UsageError, suggest
from relive.base.files import PathLike
from relive.base.nested import Array, Nested
from relive.base.state import State
from relive.replay.batch import Batch
from relive.replay.layout import as_numbers
from relive.replay.memory import refuse_beyond_machine
from relive.replay.options import whole_number
from relive.replay.replay import FORMAT_VERSION, Replay

Task: TypeAlias = str | int
_FILE_KIND = "task replay store"


class TaskReplay:
    """A `Replay` for each task. `replay[task]` is that store, with all of its methods.

    Args:
        capacity: The most steps held for each task.
        envs_per_task: How many environments each task has, in the order of the vector step: a
            dict by the tasks' names, or a list for tasks 0, 1, 2 and so on.
        seed: Makes sampling reproducible.
        options: Further arguments of `Replay`, for every task.
    """

    def __init__(
        self,
        capacity: int,
        envs_per_task: Mapping[Any, int] | Iterable[int],
        *,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        groups = _groups(envs_per_task)
        entropy = None if seed is None else whole_number("seed", seed, 0)
        seeds = np.random.SeedSequence(entropy).generate_state(len(groups)).tolist()
        self._stores = {
            task: Replay(capacity, num_envs=count, seed=own_seed, **options)
            for (task, count), own_seed in zip(groups.items(), seeds, strict=True)
        }

    def __getitem__(self, task: Task) -> Replay:
        if task not in self._stores:
            raise UsageError(
                f"There is no task {task!r}. {suggest(str(task), map(str, self.tasks))}"
            )
        return self._stores[task]

    def __len__(self) -> int:
        """The steps held, over all tasks."""
        return sum(map(len, self._stores.values()))

    __iter__ = None  # Iterate over `tasks`.

    @property
    def tasks(self) -> list[Task]:
        """The tasks, in the order of their environments."""
        return list(self._stores)

    @property
    def nbytes(self) -> int:
        """The memory that all the stores have claimed."""
        return sum(store.nbytes for store in self._stores.values())

    def add(
        self,
        obs: Nested,
        action: Nested,
        reward: Any,
        next_obs: Nested,
        terminated: Any,
        truncated: Any,
        *,
        active: Any = None,
        extras: Nested = None,
    ) -> None:
        """Add one vector step to the stores of its tasks, or to none if any part is bad.

        Each argument has a row for every environment, task after task. Where the tasks' shapes
        differ, pass a list with an entry for each task instead. `active` has a flag for each
        environment, or for each task; the rest have finished, as has a task whose `obs` is None.
        """
        counts = [store.num_envs for store in self._stores.values()]
        given = {"obs": obs, "action": action, "reward": reward, "next_obs": next_obs}
        given |= {"terminated": terminated, "truncated": truncated, "extras": extras}
        parts = {name: _split(name, value, counts) for name, value in given.items()}
        prepared = {}
        for index, (task, flags) in enumerate(
            zip(self._stores, _active(active, counts), strict=True)
        ):
            step = {name: parts[name][index] for name in given}
            if step["obs"] is None or not flags.any():
                continue
            try:
                if not flags.all():
                    step = {
                        name: _rows(name, part, flags, len(flags)) for name, part in step.items()
                    }
                prepared[task] = self[task]._prepare_add(**step, envs=np.flatnonzero(flags))
            except UsageError as error:
                raise UsageError(f"Task {task!r}: {error}") from None
        new = [add.storage.nbytes for task, add in prepared.items() if self[task].nbytes == 0]
        if new:
            refuse_beyond_machine(f"A store for {len(counts)} tasks", self.nbytes + sum(new))
        for task, add in prepared.items():
            self[task]._commit(add)

    def end_episode(self) -> None:
        """Truncate the open episodes of every task."""
        for store in self._stores.values():
            store.end_episode()

    def can_sample(self, batch_size: int, task: Task | None = None) -> bool:
        """Whether this task, or else every task, can give a batch."""
        stores = self._stores.values() if task is None else [self[task]]
        return all(store.can_sample(batch_size) for store in stores)

    def sample(self, batch_size: int, task: Task, *, beta: float | None = None) -> Batch:
        """A batch from one task's store, as `Replay.sample` gives it."""
        return self[task].sample(batch_size, beta=beta)

    def sample_all(self, batch_size: int, *, beta: float | None = None) -> dict[Task, Batch]:
        """A batch from each task."""
        lacking = [task for task in self._stores if not self.can_sample(batch_size, task)]
        if lacking:
            raise UsageError(
                f"Too little to sample: tasks {lacking} cannot give {batch_size} steps."
            )
        return {task: self.sample(batch_size, task, beta=beta) for task in self._stores}

    def carry_over(self, previous: "TaskReplay") -> None:
        """Start a round with the last one's stores, for the tasks that both have.

        The stores are taken as they are, not copied. Their open episodes are truncated.
        """
        shared = [task for task in self._stores if task in previous._stores]
        for task in shared:
            before, now = previous[task].num_envs, self[task].num_envs
            if before != now:
                raise UsageError(f"Task {task!r} had {before} environments, and now has {now}.")
            if len(self[task]) > 0 and self[task] is not previous[task]:
                raise UsageError(f"Task {task!r} has steps already. Carry over before adding.")
        for task in shared:
            self._stores[task] = previous[task]
            self[task].end_episode()

    def save(self, path: PathLike) -> None:
        """Write all stores to one file. An earlier file stays whole unless this one is complete."""
        write_archive(path, _FILE_KIND, FORMAT_VERSION, self.state_dict())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Stores that go on exactly as the saved ones would have."""
        with open_archive(path, _FILE_KIND, FORMAT_VERSION) as state:
            replay = cls.__new__(cls)
            replay._stores = _stores_from(state)
        return replay

    def state_dict(self) -> State:
        """Views of the stores' memory, valid until their next call."""
        return {"tasks": {task: store.state_dict() for task, store in self._stores.items()}}

    def load_state_dict(self, state: State) -> None:
        """Take the saved tasks and their stores in place of these."""
        self._stores = _stores_from(state)


def _stores_from(state: State) -> dict[Task, Replay]:
    return {task: Replay._from_state(saved) for task, saved in state["tasks"].items()}


def _groups(envs_per_task: Any) -> dict[Task, int]:
    if not isinstance(envs_per_task, Iterable) or isinstance(envs_per_task, str):
        raise UsageError(
            f"envs_per_task must be a list or a dict of counts, not {envs_per_task!r}."
        )
    pairs = (
        envs_per_task.items() if isinstance(envs_per_task, Mapping) else enumerate(envs_per_task)
    )
    groups = {
        task if isinstance(task, str) else whole_number("A task that has no name", task, 0): (
            whole_number(f"envs_per_task[{task!r}]", count, 1)
        )
        for task, count in pairs
    }
    if not groups:
        raise UsageError("envs_per_task is empty: there must be at least one task.")
    return groups


def _active(active: Any, counts: list[int]) -> list[Array]:
    """For each task, which of its environments are still running."""
    flags = np.ones(len(counts), bool) if active is None else as_numbers(active, "active")
    if flags.dtype != np.bool_ or flags.shape not in ((len(counts),), (sum(counts),)):
        raise UsageError(
            f"active must be true or false for each of the {sum(counts)} environments, or for "
            f"each of the {len(counts)} tasks, not {active!r}."
        )
    return _split("active", flags.repeat(counts) if len(flags) == len(counts) else flags, counts)


def _split(name: str, value: Nested, counts: list[int]) -> list[Nested]:
    if value is None:
        return [None] * len(counts)
    if isinstance(value, list) and not all(map(np.isscalar, value)):
        if len(value) != len(counts):
            raise UsageError(
                f"{name} is a list of {len(value)}, but there are {len(counts)} tasks."
            )
        return value
    ends = itertools.pairwise([0, *itertools.accumulate(counts)])
    return [_rows(name, value, slice(start, end), sum(counts)) for start, end in ends]


def _rows(name: str, value: Nested, chosen: Array | slice, total: int) -> Nested:
    def choose(leaf: Any) -> Array:
        array = as_numbers(leaf, name)
        if array.shape[:1] != (total,):
            raise UsageError(f"{name} has shape {array.shape}, but there are {total} environments.")
        return array[chosen]

    return None if value is None else nested.apply(choose, value)

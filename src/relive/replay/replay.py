"""The experience store."""

from typing import Any, NamedTuple, Self

import numpy as np

from relive.base import nested
from relive.base.archive import open_archive, write_archive
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.nested import Array, Nested
from relive.base.splitmix import random_state
from relive.base.state import State
from relive.replay import table
from relive.replay.batch import Batch, Sequences
from relive.replay.layout import FrameStack, Layout, StackAxis, as_numbers, form_of
from relive.replay.memory import restore
from relive.replay.options import Options, arguments_from, whole_number
from relive.replay.samplers import Sampler, Uniform
from relive.replay.storage import INDEXES, Storage
from relive.replay.table import DRAWABLE, NEXT, NO_STEP

FORMAT_VERSION = 1
_FILE_KIND = "replay store"
_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)


class _CheckedAdd(NamedTuple):
    storage: Storage
    values: list[Array]
    envs: Array


class Replay:
    """Steps from any number of environments, sampled as n-step transitions.

    What you sample is byte for byte what you added. Shapes and dtypes come from the first `add`;
    observations, actions and extras may be nested in dicts and tuples. Bad input raises a
    `ValueError` and changes nothing. Use a store from one thread at a time.

    Args:
        capacity: The most steps held, over all environments. The oldest go first.
        num_envs: The length of the leading axis of what `add` takes.
        frame_stack: The number of frames in an observation, or a dict that gives it for the
            stacked keys. Each frame is then kept once, losslessly compressed. 1 compresses
            observations that are not stacks.
        stack_axis: The axis of one observation that its frames lie on, or a dict of them.
        n_step: The most steps that a sampled reward sums.
        gamma: The discount for one step.
        sampler: `Uniform()`, `Shuffled()`, `Proportional()`, `Rank()` or `Greedy()`.
        max_bytes: A bound on `nbytes`, kept by holding fewer steps.
        seed: Makes sampling reproducible.
    """

    def __init__(
        self,
        capacity: int,
        *,
        num_envs: int = 1,
        frame_stack: FrameStack = None,
        stack_axis: StackAxis = 0,
        n_step: int = 1,
        gamma: float = 0.99,
        sampler: Sampler = Uniform(),  # noqa: B008 (it is frozen)
        max_bytes: int | None = None,
        seed: int | None = None,
    ) -> None:
        self._options = options = Options(
            capacity, num_envs, frame_stack, stack_axis, n_step, gamma, sampler, max_bytes, seed
        )
        self._random = random_state(options.seed)
        self._all_envs = np.arange(options.num_envs, dtype=np.int64)
        self._listed_envs = self._all_envs.tolist()
        self._beta: float = getattr(sampler, "beta", 0.0)
        self._repeats = INDEXES[type(sampler)].repeats
        self._storage: Storage | None = None

    def __len__(self) -> int:
        """The steps held, with those whose n-step window is still open."""
        return 0 if self._storage is None else len(self._storage)

    def __repr__(self) -> str:
        return f"<Replay: {len(self):,} of {self.capacity:,} steps, {self._options.sampler}>"

    @property
    def capacity(self) -> int:
        """The most steps held. With `max_bytes` there may be room for fewer."""
        return self._options.capacity

    @property
    def num_envs(self) -> int:
        """The environments that steps come from."""
        return self._options.num_envs

    @property
    def nbytes(self) -> int:
        """All the memory that the store has claimed. Only compressed frames make it grow."""
        return 0 if self._storage is None else self._storage.nbytes

    def reserve(self, obs: Nested, action: Nested, *, extras: Nested = None) -> None:
        """Take shapes and dtypes from an example, as the first `add` would, and add nothing.

        This refuses a store that cannot fit in memory. Afterwards `nbytes` is the size of the
        full store, apart from compressed frames. The example has a leading axis of any length.
        """
        form = form_of(obs, action, extras)
        if self._storage is None:
            self._storage = Storage(self._options, form, self._random)
        elif form != self._storage.layout.form:
            raise UsageError(f"The store holds steps like {self._storage.layout.form}, not {form}.")

    def add(
        self,
        obs: Nested,
        action: Nested,
        reward: Any,
        next_obs: Nested,
        terminated: Any,
        truncated: Any,
        *,
        env_ids: Any = None,
        extras: Nested = None,
    ) -> None:
        """Add one step for each environment, or for each of `env_ids`, along the leading axis.

        At the end of an episode, `next_obs` is its last observation. An `obs` that is not its
        environment's previous `next_obs` starts a new episode and truncates the old one.
        """
        envs = self._all_envs if env_ids is None else self._envs(env_ids)
        storage = self._storage
        if storage is not None and storage.layout.plain and extras is None:
            storage.add([obs, action, next_obs, reward, terminated, truncated], envs)
        elif storage is not None:
            values = storage.layout.flatten(obs, action, extras, next_obs)
            storage.add([*values, reward, terminated, truncated], envs)
        elif len(envs) > 0:
            self._commit(
                self._prepare_add(
                    obs, action, reward, next_obs, terminated, truncated, extras, envs
                )
            )

    def end_episode(self, env_ids: Any = None) -> None:
        """Truncate the open episodes of these environments, or of all."""
        envs = self._all_envs if env_ids is None else self._envs(env_ids)
        if self._storage is not None:
            self._storage.end_episodes(envs)

    def can_sample(self, batch_size: int) -> bool:
        """Whether enough steps are complete for `sample` to give a batch of this size."""
        return self._drawable() >= self._needed(whole_number("batch_size", batch_size, 1))

    def sample(
        self, batch_size: int, *, beta: float | None = None, out: Batch | None = None
    ) -> Batch:
        """Draw steps whose window is complete or whose episode has ended.

        `beta` replaces the sampler's own. The batch is the caller's; passed back as `out`, its
        arrays are filled again, which is quicker for large ones.
        """
        storage = self._storage_to_sample(batch_size)
        beta = self._beta if beta is None else _checked_beta(beta)
        if out is None:
            arrays = storage.empty(batch_size)
            storage.index.draw(arrays[-1], arrays[-2], beta)
            storage.fill(arrays, True)
            return _as_batch(storage.layout, arrays)
        if not isinstance(out, Batch):
            raise UsageError(f"out must be a batch that this store returned, not {type(out)}.")
        arrays = storage.layout.flatten(out.obs, out.action, out.extras, out.next_obs)
        arrays += out.reward, out.discount, out.terminated, out.steps, out.weight, out.ids
        storage.check_reusable(arrays, batch_size)
        storage.index.draw(out.ids, out.weight, beta)
        storage.fill(arrays, True, reused=True)
        return out

    def sample_sequences(
        self, batch_size: int, length: int, *, beta: float | None = None
    ) -> Sequences:
        """Draw steps as `sample` does, each with those that follow it in its episode."""
        storage = self._storage_to_sample(batch_size)
        beta = self._beta if beta is None else _checked_beta(beta)
        ids = np.full((batch_size, whole_number("length", length, 1)), NO_STEP, np.int64)
        first, weight = np.empty(batch_size, np.int64), np.empty(batch_size, np.float32)
        storage.index.draw(first, weight, beta)
        ids[:, 0] = first
        table.follow(storage.table, ids)
        mask = ids != NO_STEP

        def padded(steps: Array) -> Array:
            runs = np.zeros(ids.shape + steps.shape[1:], steps.dtype)
            runs[mask] = steps
            return runs

        steps = single_steps(storage, ids[mask])
        obs, action, reward, next_obs, discount, terminated, extras = nested.apply(
            padded, (*steps[:6], steps.extras)
        )
        return Sequences(
            obs, action, reward, next_obs, discount, terminated, mask, weight, ids, extras
        )

    def update_priorities(self, ids: Any, td_errors: Any) -> None:
        """Set each step's priority to its absolute error. Steps that have gone are passed over."""
        if type(ids) is not np.ndarray or ids.dtype is not _INT64:
            ids = as_numbers(ids, "ids", "iu").astype(_INT64)
        if type(td_errors) is not np.ndarray or td_errors.dtype.kind != "f":
            td_errors = as_numbers(td_errors, "td_errors", "iuf")
        if ids.shape != td_errors.shape and ids.squeeze().shape != td_errors.squeeze().shape:
            raise UsageError(
                f"ids has shape {ids.shape} and td_errors {td_errors.shape}: give one error a step."
            )
        ids, errors = ids.ravel(), td_errors.astype(_FLOAT64).ravel()
        storage = self._storage
        if storage is None:
            if len(ids) > 0:
                raise UsageError(
                    "The store is empty, so these ids are not from one of its batches."
                )
            return
        bad = storage.first_bad_update(ids, errors)
        if bad < 0:
            storage.index.update(ids, errors)
        elif NO_STEP <= ids[bad] < storage.counters[NEXT]:
            raise UsageError(
                f"td_errors[{bad}] is {errors[bad]}, but a priority must be finite (as a float32), "
                "not NaN or inf."
            )
        else:
            raise UsageError(f"ids[{bad}] is {ids[bad]}, which no step of this store has had.")

    def read(self, latest: int | None = None) -> Batch:
        """Every step held, or the `latest` so many, oldest first, as single steps."""
        count = len(self) if latest is None else min(whole_number("latest", latest, 0), len(self))
        if self._storage is None:
            raise UsageError("The store is empty: nothing has been added to it yet.")
        end = self._storage.counters[NEXT]
        return single_steps(self._storage, np.arange(end - count, end))

    def keep_latest(self, count: int) -> None:
        """Forget all but the latest `count` steps."""
        surplus = len(self) - whole_number("count", count, 0)
        if self._storage is not None and surplus > 0:
            self._storage.evict(surplus)

    def save(self, path: PathLike) -> None:
        """Write the store to one file. An earlier file stays whole unless this one is complete."""
        write_archive(path, _FILE_KIND, FORMAT_VERSION, self.state_dict())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """A store that goes on exactly as the saved one would have."""
        with open_archive(path, _FILE_KIND, FORMAT_VERSION) as state:
            return cls._from_state(state)

    def state_dict(self) -> State:
        """Views of the store's memory, valid until its next call."""
        storage = self._storage
        return {
            "options": self._options.as_state(),
            "random": self._random[:],
            "form": None if storage is None else storage.layout.form,
            "storage": None if storage is None else storage.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        """Take the content of a store with the same arguments. A bad state changes nothing."""
        saved = arguments_from(state["options"])
        for name, value in arguments_from(self._options.as_state()).items():
            if saved[name] != value:
                raise UsageError(f"The store was saved with {name}={saved[name]}, not {value}.")
        random, storage = np.zeros_like(self._random), None
        restore(random, state["random"])
        if state["form"] is not None:
            storage = Storage(self._options, state["form"], random, state["storage"])
        self._random, self._storage = random, storage

    def __getstate__(self) -> State:
        """Copies go through the state, because the kernels hold this store's addresses."""
        return self.state_dict()

    def __setstate__(self, state: State) -> None:
        Replay.__init__(self, **arguments_from(state["options"]))
        self.load_state_dict(state)

    @classmethod
    def _from_state(cls, state: State) -> Self:
        replay = cls.__new__(cls)
        replay.__setstate__(state)
        return replay

    def _prepare_add(
        self,
        obs: Nested,
        action: Nested,
        reward: Any,
        next_obs: Nested,
        terminated: Any,
        truncated: Any,
        extras: Nested,
        envs: Array,
    ) -> _CheckedAdd:
        """Do all of an add that can fail. Even a first step leaves no trace until its commit."""
        storage = self._storage
        if storage is None:
            storage = Storage(self._options, form_of(obs, action, extras), self._random)
        values = storage.layout.flatten(obs, action, extras, next_obs)
        values = storage.conform([*values, reward, terminated, truncated], len(envs))
        return _CheckedAdd(storage, values, envs)

    def _commit(self, add: _CheckedAdd) -> None:
        self._storage = add.storage
        add.storage.add(add.values, add.envs)

    def _envs(self, env_ids: Any) -> Array:
        envs = as_numbers(env_ids, "env_ids", "biu")
        if envs.dtype == np.int64 and envs.tolist() == self._listed_envs:
            return self._all_envs
        if envs.dtype == np.bool_ and envs.shape == self._all_envs.shape:
            return self._all_envs[envs]
        listed = envs.ravel().tolist()
        if (
            envs.ndim > 1
            or envs.dtype == np.bool_
            or len(set(listed)) < len(listed)
            or (listed and not 0 <= min(listed) <= max(listed) < len(self._all_envs))
        ):
            raise UsageError(
                f"env_ids must list different environments from 0 to {self.num_envs - 1}, or be a "
                f"mask over all of them, not {envs}."
            )
        return np.array(listed, np.int64)

    def _drawable(self) -> int:
        return 0 if self._storage is None else self._storage.counters.item(DRAWABLE)

    def _needed(self, batch_size: int) -> int:
        return 1 if self._repeats else batch_size

    def _storage_to_sample(self, batch_size: int) -> Storage:
        storage, needed = self._storage, self._needed(whole_number("batch_size", batch_size, 1))
        if storage is None or storage.counters.item(DRAWABLE) < needed:
            drawable = self._drawable()
            cause = f"the store has {drawable}" if len(self) else "the store is empty"
            if len(self) > drawable:
                cause += f", and {len(self) - drawable} more that wait for their n-step window"
            raise UsageError(
                f"Too few steps to sample: a batch of {batch_size} needs at least {needed}, but "
                f"{cause}. Check can_sample first."
            )
        return storage


def _checked_beta(beta: Any) -> float:
    if not isinstance(beta, (float, int, np.floating)) or not 0 <= beta <= 1:
        raise UsageError(f"beta must be a number from 0 to 1, not {beta!r}.")
    return float(beta)


def single_steps(storage: Storage, ids: Array) -> Batch:
    """These steps, which must be held, without their n-step windows."""
    arrays = storage.empty(len(ids))
    arrays[-2][:], arrays[-1][:] = 1.0, ids
    storage.fill(arrays, False)
    return _as_batch(storage.layout, arrays)


def _as_batch(layout: Layout, arrays: list[Array]) -> Batch:
    if layout.plain:
        obs, action, next_obs, reward, discount, terminated, steps, weight, ids = arrays
        extras: Nested = {}
    else:
        obs, action, extras, next_obs = layout.nest(arrays)
        reward, discount, terminated, steps, weight, ids = arrays[-6:]
    return Batch(obs, action, reward, next_obs, discount, terminated, steps, weight, ids, extras)

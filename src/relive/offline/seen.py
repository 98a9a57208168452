"""Which logged episodes a run has learned from, recognised by their content in any file."""

import hashlib
import io
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.files import PathLike, atomic_write
from relive.base.log import Log
from relive.base.nested import Array, Nested
from relive.offline.logs.dataset import Dataset
from relive.offline.logs.settings import Data
from relive.runs.folder import RunFolder

_HASHES, _PROJECTIONS = 3, 8
_NONE = np.zeros((0, _HASHES + _PROJECTIONS // 2), np.uint64)
_NEIGHBOURS, _NEARER = 512, 0.1
"""A rounded copy is ten times nearer to its original than to any other old episode."""
_DIGEST_BYTES = 32
_RARE = 0.02
"""Where a smaller share of the episodes or steps repeats, a match is taken to be no coincidence."""
_VALUES_AT_ONCE = 1 << 20
_SHUFFLES = 1_000


def fingerprints(log: Log) -> Array:
    """For each episode, hashes of the whole, of its first step and of its last, and its sketch.

    The steps find an episode of which another log has more or less. Where a step could come again
    by chance, its hash is 0.
    """
    steps = _step_hashes(log)
    ends = steps[np.c_[log.starts, log.ends]]
    distinct, counts = np.unique(steps, return_counts=True)
    is_telling = (counts[np.searchsorted(distinct, ends)] == 1) & (_repeated(counts) < _RARE)
    sketches = _sketches(log).view(np.uint64)
    return np.column_stack([_episode_hashes(log, steps), ends * is_telling, sketches])


def note_episodes(folder: RunFolder, dataset: Dataset | None, init_from: PathLike | None) -> None:
    """Keep the fingerprints of all that a new run's weights learn from, in any run."""
    try:
        inherited = _NONE if init_from is None else seen_by(init_from)
    except UsageError:  # Training needs none. An empty file makes `seen_by` look, and refuse, anew.
        folder.episodes.write_bytes(b"")
        return
    if len(seen := _joined(inherited, dataset)):
        np.save(content := io.BytesIO(), seen)
        with atomic_write(folder.episodes) as file:
            file.write(content.getvalue() + hashlib.sha256(content.getvalue()).digest())


def folder_of(run: PathLike) -> RunFolder:
    """That of a run or of one of its weights files, which alone is refused."""
    folder = RunFolder.around(run)
    if not folder.config.is_file() or Path(run) not in (folder.path, folder.best, folder.latest):
        raise UsageError(
            f"A weights file does not tell which episodes it has learned from. In place of {run}, "
            "name its run's folder."
        )
    return folder


def seen_by(run: PathLike, at_hand: Dataset | None = None) -> Array:
    """The fingerprints of the episodes that the weights of a run have learned from.

    Without a whole record of them, they come from the run's log again, which may be `at_hand`.
    """
    folder = folder_of(run)
    if folder.episodes.is_file():
        content = folder.episodes.read_bytes()
        if hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]:
            return np.asarray(np.load(io.BytesIO(content)))
    config = folder.read_env_config()
    if config.data is None and not folder.episodes.exists():
        return _NONE
    try:
        inherited = _NONE if config.init_from is None else seen_by(config.init_from, at_hand)
        if config.data is None:
            return inherited
        data = Data(**config.data)
        if at_hand and at_hand.settings.checksum == data.checksum:
            return _joined(inherited, Dataset(at_hand.log, data))
        return _joined(inherited, Dataset.read(data))
    except (UsageError, RecursionError) as error:
        raise UsageError(
            f"{folder.episodes} is missing or fails its checksum, and the episodes that the run "
            f"learned from cannot be found again. {error} Put back what it was trained on, or "
            "train again."
        ) from error


def unseen_episodes(log: Log, seen: Array) -> Array:
    """A mask of the episodes that are not among those with the fingerprints `seen`.

    With few states and short episodes, a new episode may equal an old one by chance. Leaving out
    all such would leave only the unusual ones, and bias an estimate.
    """
    steps = _step_hashes(log)
    own, old = _episode_hashes(log, steps), seen[:, 0]
    ends, sketches = seen[:, 1:_HASHES], seen[:, _HASHES:].copy().view(np.float32)
    is_new = ~np.logical_or.reduceat(np.isin(steps, ends[ends > 0]), log.starts)
    is_new &= np.isin(own, old) | ~_rounded_copies(_sketches(log), sketches)
    _, kinds = np.unique(np.r_[old, own], return_inverse=True)
    before, now = _counts(kinds, len(old))
    if not len(old) or _repeated(before) < _RARE:
        # One that repeats may have come again by chance, so only as many as were seen are out.
        return np.asarray(is_new & (before[kinds[len(old) :]] != 1) & _beyond(own, old))
    if (now >= before).all():  # The old log is within this one: take it out, copy for copy.
        return _beyond(own, old)
    if not is_new.all() or _share_more_than_chance(kinds, len(old)):
        raise UsageError(
            "This log seems to hold some of the episodes that the run learned from, and they "
            "cannot be told from new ones that went the same way. Give a log of new episodes "
            "only, or one with all of the old ones too."
        )
    return np.asarray(is_new)


def _sketches(log: Log) -> Array:
    """Random projections of each episode's numbers, which rounding them hardly changes."""
    steps = _projected(log.observations, 1)[log.obs_row]
    steps += _projected((log.action, log.reward), 2)
    steps *= _weights(log.lengths.max(), 0)[log.times]
    return np.add.reduceat(steps, log.starts)


def _weights(rows: int, seed: int) -> Array:
    """By a hash, since numpy does not promise the same random numbers in its next version."""
    places = np.arange(rows * _PROJECTIONS, dtype=np.uint64).reshape(rows, -1)
    return (_mixed(places + _mixed(np.array([seed + 1], np.uint64))) / 2**63 - 1).astype(np.float32)


def _projected(values: Nested, seed: int) -> Array:
    weights = _weights(_width(values), seed)
    return np.concatenate([numbers @ weights for numbers in _in_rows(values)])


def _rounded_copies(new: Array, old: Array) -> Array:
    """Lowe's ratio test, among the old sketches that are nearest in their first projection."""
    old = np.unique(old, axis=0)
    found, width = np.zeros(len(new), bool), min(len(old), _NEIGHBOURS)
    if width < 2:
        return found
    first = (np.searchsorted(old[:, 0], new[:, 0]) - width // 2).clip(0, len(old) - width)
    for rows in np.array_split(np.arange(len(new)), len(new) // _NEIGHBOURS + 1):
        apart = old[first[rows, None] + np.arange(width)] - new[rows, None]
        squares = np.partition(np.einsum("nwp,nwp->nw", apart, apart), 1)
        found[rows] = squares[:, 0] < _NEARER**2 * squares[:, 1]
    return found


def _share_more_than_chance(kinds: Array, split: int) -> bool:
    """A permutation test of the number of episodes that two logs have in common."""
    rng = np.random.default_rng(0)
    shuffled = (np.minimum(*_counts(rng.permutation(kinds), split)).sum() for _ in range(_SHUFFLES))
    return bool(np.minimum(*_counts(kinds, split)).sum() > max(shuffled))


def _counts(kinds: Array, split: int) -> tuple[Array, Array]:
    size = kinds.max() + 1
    return np.bincount(kinds[:split], minlength=size), np.bincount(kinds[split:], minlength=size)


def _repeated(counts: Array) -> float:
    return float(counts[counts > 1].sum() / counts.sum())


def _joined(inherited: Array, dataset: Dataset | None) -> Array:
    """An episode that both have counts once."""
    if dataset is None:
        return inherited
    own = fingerprints(dataset.log)[~dataset.held_out]
    return np.concatenate([inherited[_beyond(inherited[:, 0], own[:, 0])], own])


def _beyond(hashes: Array, others: Array) -> Array:
    """A mask of what is left of `hashes` once each of `others` has taken one equal to it."""
    left, kept = Counter(others.tolist()), np.empty(len(hashes), bool)
    for place, value in enumerate(hashes.tolist()):
        left[value] -= 1
        kept[place] = left[value] < 0
    return kept


def _episode_hashes(log: Log, steps: Array) -> Array:
    return np.add.reduceat(_mixed(steps + log.times.astype(np.uint64)), log.starts)


def _step_hashes(log: Log) -> Array:
    observed = _row_hashes(log.observations)[log.obs_row]
    return _mixed(_mixed(observed) + _row_hashes((log.action, log.reward)))


def _row_hashes(values: Nested) -> Array:
    columns = _mixed(np.arange(1, _width(values) + 1, dtype=np.uint64))
    bits = ((part + 0).view(np.uint32) for part in _in_rows(values))  # Adding 0 turns -0 into 0.
    return np.concatenate([_mixed(part + columns).sum(1) for part in bits])


def _width(values: Nested) -> int:
    return sum(math.prod(leaf.shape[1:]) for leaf in nested.leaves(values))


def _in_rows(values: Nested) -> Iterator[Array]:
    """The numbers as float32, however they are shaped, nested or typed, some rows at a time."""
    leaves, stride = nested.leaves(values), _VALUES_AT_ONCE // _width(values) + 1
    for rows in (slice(start, start + stride) for start in range(0, len(leaves[0]), stride)):
        numbers = np.hstack([leaf[rows].reshape(len(leaf[rows]), -1) for leaf in leaves])
        yield numbers.astype(np.float32)


def _mixed(bits: Array) -> Array:
    """The finaliser of SplitMix64."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return np.asarray(bits ^ (bits >> 31))

"""Which logged episodes a run has learned from, recognised by their content in any file."""

import hashlib
import io
import math
from collections import Counter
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

_NONE = np.zeros((0, 3), np.uint64)
_DIGEST_BYTES = 32
_RARE = 0.02
"""Where a smaller share of the episodes or steps repeats, a match is taken to be no coincidence."""
_VALUES_AT_ONCE = 1 << 20
_SHUFFLES = 1_000


def fingerprints(log: Log) -> Array:
    """[episodes, 3]: hashes of each whole episode, of its first step and of its last.

    The steps find an episode of which another log has more or less. Where a step could come again
    by chance, its hash is 0.
    """
    steps = _step_hashes(log)
    ends = steps[np.c_[log.starts, log.ends]]
    distinct, counts = np.unique(steps, return_counts=True)
    is_telling = (counts[np.searchsorted(distinct, ends)] == 1) & (_repeated(counts) < _RARE)
    return np.column_stack([_episode_hashes(log, steps), ends * is_telling])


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
    overlaps = np.isin(steps, seen[:, 1:][seen[:, 1:] > 0])
    is_new = ~np.logical_or.reduceat(overlaps, log.starts)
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
    """Of the numbers as float32, however they are shaped, nested or typed."""
    leaves = nested.leaves(values)
    count, width = len(leaves[0]), sum(math.prod(leaf.shape[1:]) for leaf in leaves)
    columns = _mixed(np.arange(1, width + 1, dtype=np.uint64))
    hashes, stride = np.empty(count, np.uint64), _VALUES_AT_ONCE // width + 1
    for rows in (slice(start, start + stride) for start in range(0, count, stride)):
        numbers = np.hstack([leaf[rows].reshape(len(leaf[rows]), -1) for leaf in leaves])
        bits = (numbers.astype(np.float32) + 0).view(np.uint32)  # Adding 0 turns -0 into 0.
        hashes[rows] = _mixed(bits + columns).sum(1)
    return hashes


def _mixed(bits: Array) -> Array:
    """The finaliser of SplitMix64."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return np.asarray(bits ^ (bits >> 31))

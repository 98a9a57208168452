"""Reading a run in order to go on with it. Its checkpoint stands in for a damaged file."""

import logging
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from relive.base.errors import UsageError
from relive.runs import config_file, migrate
from relive.runs.algorithms import AlgorithmLike, class_name
from relive.runs.checkpoint import read_header
from relive.runs.config import Config, EnvConfig
from relive.runs.folder import RunFolder, set_aside
from relive.runs.weights import Weights

logger = logging.getLogger("relive")

_IN_CHECKPOINT = "seed", "num_envs", "limits", "actors", "exploration_bonus"


class StoredRun(NamedTuple):
    """What it takes to build a run again."""

    folder: RunFolder
    config: Config
    weights: Weights
    """The latest. If their file is damaged, a description without tensors."""
    faults: Mapping[Path, object]

    def repair(self, config: Config) -> None:
        """Set the damaged files aside, which the run will write again, and record its settings."""
        for path, fault in self.faults.items():
            if path.exists():
                logger.warning(f"{fault} Going on from the checkpoint; {set_aside(path)}.")
        if config != self.config or not self.folder.config.exists():
            self.folder.write_config(config)


def recover(folder: RunFolder, algorithm: AlgorithmLike | None) -> StoredRun:
    """Read a run, and change nothing yet."""
    header = read_header(folder.checkpoint) or {}
    if "config" not in header:
        folder.require_run()
    found: dict[Path, Weights] = {}
    faults: dict[Path, object] = {}
    for path in folder.latest, folder.best:
        try:
            found[path] = Weights.read(path, algorithm=algorithm)
        except UsageError as error:
            faults[path] = error
    if "weights" in header:
        description = migrate.weights(header["weights"], folder.checkpoint)
    elif found and (folder.latest in found or folder.checkpoint.is_dir()):
        description = next(iter(found.values())).description
    else:
        raise UsageError(faults[folder.latest])
    if source := description.get("imported_from"):
        raise UsageError(
            f"{folder.path} holds an imported {source} model, which has no checkpoint to go on "
            f"from. To train on: relive train {description['algorithm']} "
            f"{folder.read_config().env or 'ENV'} --init-from {shlex.quote(str(folder.path))}"
        )

    if "config" in header and _is_wrecked(folder.config, header["config"]):
        faults[folder.config] = f"{folder.config} is damaged."
        config = Config.from_toml(header["config"], folder.checkpoint, algorithm)
    else:
        config = _as_edited(folder, algorithm, description["settings"], header.get("config"))
    stored, given = description["algorithm_class"], class_name(type(config.algorithm))
    if stored and stored.partition(":")[2] != type(config.algorithm).__qualname__:
        raise UsageError(
            f"{folder.path} was trained by {stored}, and cannot go on by {given or 'another class'}"
            ". A new run can start from its weights, with init_from."
        )
    latest = found.get(folder.latest) or Weights(folder.latest, {}, description, algorithm)
    return StoredRun(folder, config, latest, faults)


def stored_inputs(folder: RunFolder) -> EnvConfig | None:
    """What a run depends on. None if that cannot be read, which `recover` will explain."""
    with suppress(UsageError):
        return folder.read_env_config()
    with suppress(UsageError, KeyError):
        copy = (read_header(folder.checkpoint) or {})["config"]
        return EnvConfig.without_algorithm(copy, folder.checkpoint)
    return None


def _is_wrecked(path: Path, copy: str) -> bool:
    """Whether the file is missing, cut short or binary, as no edit leaves it."""
    content = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""
    whole = copy.encode()
    is_binary = b"\0" in content and not content.startswith((b"\xff\xfe", b"\xfe\xff"))
    return is_binary or (whole.startswith(content) and content != whole)


def _as_edited(
    folder: RunFolder, algorithm: AlgorithmLike | None, had: Mapping[str, object], copy: str | None
) -> Config:
    """The file's settings: an edit is used or refused, and never passed over."""
    undo = " To go on with the settings that the checkpoint holds, delete the file." if copy else ""
    try:
        config_file.require_whole(folder.config)
        document = config_file.read_document(folder.config)
        section = document.get(str(document.get("algorithm")), {})
        if lost := sorted(name for name in had.keys() - section.keys() if had[name] is not None):
            raise UsageError(f"{folder.config} is damaged: it has lost {', '.join(lost)}.")
    except UsageError as error:
        raise UsageError(f"{error}{undo}") from error
    config = folder.read_config(algorithm)
    if not copy:
        return config
    before = Config.from_toml(copy, folder.checkpoint, algorithm)
    old, new = ({**one.run.values(), **one.algorithm.values()} for one in (before, config))
    edited = [name for name in new if old.get(name) != new[name]]
    fixed = {*_IN_CHECKPOINT, *config.algorithm.fixed()}
    for name in edited:
        if name in fixed:
            raise UsageError(
                f"{folder.config} has another {name} than the checkpoint was made with, and that "
                f"cannot change within a run. A new one can start from its weights, with "
                f"init_from.{undo}"
            )
        if reason := config.unused().get(name):
            raise UsageError(
                f"{folder.config} has another {name}, which has no effect {reason}.{undo}"
            )
    return config

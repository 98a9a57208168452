"""Reading a run in order to go on with it. Its checkpoint stands in for a damaged file."""

import itertools
import logging
import shlex
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from relive.base.errors import UsageError
from relive.runs.checkpoint import read_header
from relive.runs.config import Config, read_document
from relive.runs.folder import RunFolder
from relive.runs.weights import Weights

logger = logging.getLogger("relive")


class StoredRun(NamedTuple):
    """What it takes to build a run again."""

    config: Config
    weights: Weights
    """The latest. If their file is damaged, a description without tensors."""


def recover(folder: RunFolder) -> StoredRun:
    """A damaged file is set aside with a warning, and the run will write it again."""
    header = read_header(folder.checkpoint)
    if not header or "config" not in header:
        folder.require_run()
    found, faults = {}, {}
    for path in folder.latest, folder.best:
        try:
            found[path] = Weights.read(path)
        except UsageError as error:
            faults[path] = error
    description = (header or {}).get("weights") or next((w.description for w in found.values()), {})
    if not description or (header is None and folder.latest in faults):
        raise faults[folder.latest]
    if source := description.get("imported_from"):
        raise UsageError(
            f"{folder.path} holds an imported {source} model, which has no checkpoint to go on "
            f"from. To train on: relive train {description['algorithm']} "
            f"{folder.read_config().env or 'ENV'} --init-from {shlex.quote(str(folder.path))}"
        )

    config = _config(folder, (header or {}).get("config"), description)
    for path, fault in faults.items():
        if path.exists():
            logger.warning(f"{fault} Going on from the checkpoint; {_set_aside(path)}.")
    return StoredRun(config, found.get(folder.latest) or Weights(folder.latest, {}, description))


def _config(folder: RunFolder, copy: str | None, description: dict[str, Any]) -> Config:
    try:
        config = folder.read_config()
        section = read_document(folder.config).get(config.algorithm.name, {})
        if lost := sorted(description["settings"].keys() - section.keys()):
            raise UsageError(f"{folder.config} is damaged: it has lost {', '.join(lost)}.")
    except UsageError as fault:
        if copy is None:
            raise
        kept = f"; {_set_aside(folder.config)}" if folder.config.exists() else ""
        logger.warning(f"{fault} Going on with the settings that the checkpoint holds{kept}.")
        config = Config.from_document(tomllib.loads(copy))
        folder.write_config(config)
    return config


def _set_aside(path: Path) -> str:
    names = (f"{path.name}.damaged{number or ''}" for number in itertools.count())
    free = next(name for name in names if not path.with_name(name).exists())
    path.rename(path.with_name(free))
    return f"the file is kept as {free}"

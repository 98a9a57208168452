"""A scenario is a network with its demand, in the form in which SUMO takes it."""

import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from urllib.parse import unquote
from xml.etree import ElementTree

from relive.base.errors import UsageError

MAX_CONFIG_BYTES = 2**20
_SYNONYMS = {
    "n": "net-file",
    "net": "net-file",
    "r": "route-files",
    "routes": "route-files",
    "a": "additional-files",
    "additional": "additional-files",
    "b": "begin",
    "e": "end",
    "s": "route-steps",
    "srand": "seed",
    "abs-rand": "random",
    "H": "human-readable-time",
    "W": "no-warnings",
    "suppress-warnings": "no-warnings",
    "X": "xml-validation",
}
_INPUTS = {"net-file": "network", "route-files": "route", "additional-files": "additional"}
# Many episodes run side by side, so none may write the user's outputs or wait for a client.
_IGNORED_SECTIONS = {"output", "report", "traci_server", "gui_only"}
_IGNORED_WORDS = {"output", "log", "dump", "remote", "gui", "tripinfo"}


@dataclass(frozen=True)
class Scenario:
    """The options that make SUMO run one network with its demand."""

    name: str
    folder: Path
    """Where SUMO runs; the paths in `options` are relative to it."""
    options: dict[str, str]
    scratch: TemporaryDirectory[str] | None = field(default=None, repr=False)
    """Keeps converted or generated files for as long as the scenario lives."""


def scratch_folder() -> TemporaryDirectory[str]:
    """One with a path that SUMO takes as it is. It splits paths at commas, and expands TIME."""
    for parent in gettempdir(), "/tmp", Path.home():
        if not re.search(r",|TIME|\$\{", str(parent)) and os.access(parent, os.W_OK):
            return TemporaryDirectory(prefix="relive-", dir=parent, ignore_cleanup_errors=True)
    raise UsageError(f"SUMO cannot write to {gettempdir()}. Set TMPDIR to a path of plain words.")


def read_sumocfg(path: Path, routes: Path | None = None) -> Scenario:
    """The scenario of a SUMO configuration, with `routes` in place of its own demand if given."""
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise UsageError(f"{path} is over 1 MB, too large for a SUMO configuration.")
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UsageError(f"{path} is not valid XML: {error}.") from None
    options = {}
    for section in root:
        for option in () if section.tag in _IGNORED_SECTIONS else section.iter():
            value = (option.get("value") or option.get("v") or option.text or "").strip()
            if value and _IGNORED_WORDS.isdisjoint(option.tag.replace(".", "-").split("-")):
                name = _SYNONYMS.get(option.tag, option.tag)
                if name.endswith(("-file", "-files", "load-state")):
                    value = re.sub(r"\$\{(.+?)\}", lambda v: _variable(v[1], path), unquote(value))
                options[name] = value
    # Unless it loads all routes at the start, SUMO drops vehicles that are listed out of order.
    options["route-steps"] = "0"
    if routes:
        options.pop("route-files", None)

    if "net-file" not in options:
        raise UsageError(f"{path} names no net-file.")
    if not routes and options.keys().isdisjoint(["route-files", "additional-files"]):
        raise UsageError(f"{path} names no route-files, so there is no traffic.")
    for key in [key for key in _INPUTS if key in options]:
        names = [name.strip().replace("\\", "/") for name in options[key].split(",")]
        names = [os.path.expanduser(name) for name in names if name]  # noqa: PTH111
        options[key] = ",".join(names)
        for name in names:
            if not (path.parent / name).is_file():
                raise UsageError(f"The {_INPUTS[key]} file '{name}' of {path} does not exist.")
    return _with_files(path.stem, path.parent, options, {"route-files": routes} if routes else {})


def read_network(path: Path, routes: Path | None) -> Scenario:
    """The scenario of a SUMO network with the demand in `routes`."""
    if routes is None:
        raise UsageError(f"{path} is a network without traffic. Name its route file with --flow.")
    files = {"net-file": path, "route-files": routes}
    return _with_files(path.name.partition(".")[0], path.parent, {"route-steps": "0"}, files)


def _with_files(
    name: str, folder: Path, options: dict[str, str], files: dict[str, Path]
) -> Scenario:
    """Each file is named without a comma: from the folder if that will do, and else as a copy."""
    folder, scratch, named = folder.resolve(), None, {}
    for option, given in files.items():
        file = given.resolve()
        named[option] = str(file.relative_to(folder) if file.is_relative_to(folder) else file)
        if "," in named[option]:
            scratch = scratch or scratch_folder()
            copy = Path(scratch.name, option + "".join(file.suffixes).replace(",", ""))
            named[option] = str(shutil.copyfile(file, copy))
    return Scenario(name, folder, options | named, scratch)


def _variable(name: str, path: Path) -> str:
    if name not in os.environ:
        raise UsageError(f"{path} uses the environment variable {name}, which is not set.")
    return os.environ[name]


def sumo_errors(output: str) -> str:
    """The first error messages that a SUMO program has printed, on one line."""
    _, _, errors = output.partition("Error: ")
    lines = [line.strip().removeprefix("Error: ") for line in errors.splitlines()]
    return " ".join([line for line in lines if line and not line.startswith("Quitting")][:4])

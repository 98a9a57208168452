"""What the lines of a Python function read and write, as far as its bytecode tells."""

import dis
from collections.abc import Collection
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, Literal

_ATTRIBUTE_READS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_GLOBAL_READS = {"LOAD_GLOBAL", "LOAD_NAME"}
_FORBIDDEN = {"STORE_GLOBAL", "DELETE_GLOBAL", "DELETE_ATTR"}
_READ_BY_STRING = {"getattr", "hasattr", "vars", "attrgetter"}


@dataclass
class Path:
    """A variable and the attributes that are taken from it in turn, as in `self.config.scale`."""

    scope: Literal["local", "global", "import"]
    variable: str
    line: int
    attributes: list[str] = field(default_factory=list)
    use: Literal["read", "assign", "augment"] = "read"
    """What becomes of the last attribute. To augment is to use an operator such as `+=`."""

    def __str__(self) -> str:
        return ".".join([self.variable, *self.attributes])


@dataclass
class Accesses:
    """Those of one function."""

    paths: list[Path] = field(default_factory=list)
    other_reads: set[str] = field(default_factory=set)
    """The attributes that it takes from the value of an expression, as in `layers[0].gain`."""
    other_writes: list[tuple[str, int]] = field(default_factory=list)
    """The globals and the attributes of such values that it sets, each with the line."""
    reads_by_string: bool = False
    """Whether it names attributes by strings, as with `getattr`."""
    rebound: set[str] = field(default_factory=set)
    """The variables that it assigns to, which may therefore not hold what they were given."""


def accesses(code: CodeType, lines: Collection[int]) -> Accesses:
    """Those on the given lines."""
    found, previous, line = Accesses(), "", code.co_firstlineno
    path: Path | None = None
    augmented: set[str] = set()
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        line = (instruction.positions and instruction.positions.lineno) or line
        if instruction.is_jump_target:
            path = None
        if operation == "EXTENDED_ARG":
            continue
        if line not in lines:
            path = None
        elif operation in _ATTRIBUTE_READS and (path is None or operation == "LOAD_SUPER_ATTR"):
            found.other_reads.add(name)
            path = None
        elif operation in _ATTRIBUTE_READS and path:
            path.attributes.append(name)
            if previous == "COPY":
                path.use, path = "augment", None
                augmented.add(name)
        elif operation == "STORE_ATTR" and path:
            path.attributes.append(name)
            path.use, path = "assign", None
        elif operation == "STORE_ATTR" or operation in _FORBIDDEN:
            if not (previous == "SWAP" and name in augmented):
                found.other_writes.append((name, line))
            path = None
        elif operation != "COPY":
            path = _begin_paths(found, operation, name, line)
        previous = operation
    return found


def _begin_paths(found: Accesses, operation: str, argument: Any, line: int) -> Path | None:
    """Note the variables that an instruction loads. Returns the path of the last."""
    count = len(found.paths)
    names = list(argument) if isinstance(argument, tuple) else [argument]  # Two from Python 3.13.
    if operation.startswith(("STORE_FAST", "STORE_DEREF")):
        found.rebound.update(names)
    if "LOAD_FAST" in operation or operation == "LOAD_DEREF":
        found.paths += [Path("local", name, line) for name in names]
    elif operation in _GLOBAL_READS:
        found.paths.append(Path("global", names[0], line))
    elif operation == "IMPORT_NAME":
        found.paths.append(Path("import", names[0], line))
    if operation == "MATCH_CLASS" or (operation in _GLOBAL_READS and argument in _READ_BY_STRING):
        found.reads_by_string = True
    return found.paths[-1] if len(found.paths) > count and operation != "IMPORT_NAME" else None

"""Whether generated C source acts as the agent that it was made from."""

from __future__ import annotations

import itertools
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.interop import onnx_check

if TYPE_CHECKING:
    from relive.interop.c_source import Port
    from relive.interop.onnx import Exported

_PROGRAM = """#include <stdio.h>
#include <stdlib.h>
#include "agent.h"

{arrays}
int main(int count, char **arguments) {{
    FILE *in = fopen("in", "rb"), *out = fopen("out", "wb");
    {seeding}
    while ({reading}) {{
        {call}
        {writing}
    }}
    return fclose(out);
}}
"""


def check(
    source: str,
    header: str,
    name: str,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    exported: Exported,
    *,
    samples: bool,
) -> bool:
    """Refuse source that acts otherwise. Returns False if no compiler can make a program here."""
    with tempfile.TemporaryDirectory(prefix="relive-") as temporary:
        folder, seeds = Path(temporary), itertools.count()
        if (compiler := _compiler(folder)) is None:
            return False
        program = _program(name, inputs, outputs, samples=samples)
        for file, text in {"agent.c": source, "agent.h": header, "main.c": program}.items():
            (folder / file).write_text(text, encoding="utf-8")
        _run([compiler, "-std=c99", "-O1", "agent.c", "main.c", "-lm", "-o", "agent.exe"], folder)

        def run(batch: dict[str, Array]) -> list[Array]:
            rows = np.empty(len(next(iter(batch.values()))), _record(inputs))
            for port, values in zip(inputs, batch.values(), strict=True):
                rows[port.name] = values
            rows.tofile(folder / "in")
            _run([str(folder / "agent.exe"), str(next(seeds))], folder)
            found = np.fromfile(folder / "out", _record(outputs))
            return [found[port.name] for port in outputs]

        deterministic = exported.deterministic
        if output := onnx_check.differing(run, *exported.cases, deterministic=deterministic):
            raise UsageError(f"As C source, this network gives another '{output}'. Use .onnx.")
    return True


def _compiler(folder: Path) -> str | None:
    """Some systems have a `cc` that only offers to install one, or lacks the C library."""
    (folder / "empty.c").write_text("#include <math.h>\nint main(void) { return 0; }\n")
    for compiler in filter(None, map(shutil.which, ("cc", "gcc", "clang"))):
        try:
            _run([compiler, "empty.c", "-lm", "-o", "empty.exe"], folder)
            _run([str(folder / "empty.exe")], folder)
        except (UsageError, OSError):
            continue
        return compiler
    return None


def _run(command: list[str], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace").splitlines()
        cause = next((line for line in said if "error" in line), f"status {done.returncode}")
        raise UsageError(f"The C source failed its check: {Path(command[0]).name} gave {cause}.")


def _record(ports: Sequence[Port]) -> np.dtype[np.void]:
    return np.dtype([(port.name, port.dtype, tuple(port.shape)) for port in ports])


def _program(name: str, inputs: Sequence[Port], outputs: Sequence[Port], *, samples: bool) -> str:
    """It acts on each record of the file `in`, and writes a record to `out`."""
    ports = [*inputs, *outputs]
    return _PROGRAM.format(
        arrays="".join(f"static {port.declaration};\n" for port in ports),
        seeding=f"{name}_seed(strtoull(arguments[1], NULL, 10));" if samples else "",
        reading=" && ".join(f"fread({one.name}, sizeof {one.name}, 1, in)" for one in inputs),
        call=f"{name}_act({', '.join(f'(void *){port.name}' for port in ports)});",
        writing=" ".join(f"fwrite({one.name}, sizeof {one.name}, 1, out);" for one in outputs),
    )

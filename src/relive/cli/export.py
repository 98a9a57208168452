"""`relive export DIR --out FILE`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from relive.terminal.flags import (
    AlgorithmClass,
    Best,
    Flag,
    Json,
    OverwriteFile,
    algorithm_class,
    parse,
)
from relive.terminal.output import emit
from relive.terminal.start_up import import_libraries


@dataclass(frozen=True)
class Arguments:
    """Write a run's agent as an ONNX file or as C source: raw observations in, actions out."""

    dir: tyro.conf.Positional[Path]
    """The run folder, or a weights file."""
    out: Path
    """The file to write, ending in .onnx, or in .c for a header beside it too."""
    best: Best = True
    agent: str | None = None
    """In a game, the agent to export. It may be left out if they all share a policy."""
    deterministic: Flag = False
    """Take the most likely action, even where evaluation sampled one."""
    algorithm: AlgorithmClass = None
    overwrite: OverwriteFile = False
    json: Json = False


def main(argv: list[str]) -> None:
    """Write the file, and print its inputs and outputs."""
    arguments = parse(Arguments, argv, "relive export")
    import_libraries()
    from relive.api.agents import export

    signature = export(
        arguments.dir,
        arguments.out,
        best=arguments.best,
        agent=arguments.agent,
        deterministic=arguments.deterministic or None,
        algorithm=algorithm_class(arguments.algorithm),
        overwrite=arguments.overwrite,
    )
    rows = [
        f"  {side[:-1]:<7}{name}: {port['dtype']}[{', '.join(map(str, port['shape']))}]"
        for side in ("inputs", "outputs")
        for name, port in signature[side].items()
    ]
    title = f"Wrote {arguments.out}"
    if c := signature.get("c"):
        title += f" and {c['header']}"
        checked = "It was compiled, and acts as the agent does."
        unchecked = "No C compiler was found, so only the graph behind it was checked."
        rows = [f"  {c['prototype']};", checked if c["checked"] else unchecked]
    result = {"out": str(arguments.out), **signature}
    emit(result, title, *rows, as_json=arguments.json)

"""`relive report DIR...`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tyro

from relive.terminal.flags import Flag, Json, parse
from relive.terminal.output import emit


@dataclass(frozen=True)
class Arguments:
    """Write one self-contained HTML page that shows runs and compares them."""

    dirs: tyro.conf.Positional[tuple[Path, ...]]
    """Run folders, or folders that hold runs. They may still be training."""
    out: Path = Path("report.html")
    """The page to write."""
    figures: Path | None = None
    """A folder in which to write each chart as a file too."""
    figure_format: Literal["svg", "pdf"] = "svg"
    """Of those files."""
    csv: Path | None = None
    """A folder in which to write the tables and curves as CSV."""
    overwrite: Flag = False
    """Replace files that are not from an earlier report."""
    json: Json = False


def main(argv: list[str]) -> None:
    """Write the page, and print a line for each group of runs."""
    arguments = parse(Arguments, argv, "relive report")
    from relive.report import unequal_work, write_report

    groups = write_report(
        arguments.dirs,
        arguments.out,
        figures=arguments.figures,
        figure_format=arguments.figure_format,
        csv=arguments.csv,
        overwrite=arguments.overwrite,
    )
    notices = unequal_work(groups)
    written = dict.fromkeys(filter(None, (arguments.out, arguments.figures, arguments.csv)))
    emit(
        {"out": str(arguments.out), "unequal_work": notices, "groups": groups},
        *(notice.encode(errors="replace").decode() for notice in notices),
        *map(_describe, groups),
        f"Wrote {', '.join(map(str, written))}",
        as_json=arguments.json,
    )


def _describe(group: dict[str, Any]) -> str:
    text = f"{group['name']}: {group['finished']} of {len(group['runs'])} finished"
    if group["imported"]:
        text = f"{group['name']}: imported after {group['steps']:,.0f} steps"
    if estimate := group["eval_return"] or group["return"]:
        text += f", {'evaluation' if group['eval_return'] else 'return'} {estimate['iqm']:.5g}"
        text += " of cut episodes" * ("cut" in estimate)
        if estimate["interval"]:
            text += " (95% interval {:.5g} to {:.5g})".format(*estimate["interval"])
    if best := group["best_return"]:
        text += f", best evaluation {best['iqm']:.5g}"
    if success := group["outcomes"].get("eval_success") or group["outcomes"].get("success"):
        text += f", success {success['iqm']:.0%}"
    for remark in group["remarks"]:
        text += "\n  {title} in {run}. {evidence} {advice}".format(**remark)
    return text.encode(errors="replace").decode()

"""`relive report DIR...`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from relive.terminal.flags import Json, parse
from relive.terminal.output import emit


@dataclass(frozen=True)
class Arguments:
    """Write one self-contained HTML page that shows runs and compares them."""

    dirs: tyro.conf.Positional[tuple[Path, ...]]
    """Run folders, or folders that hold runs. They may still be training."""
    out: Path = Path("report.html")
    """The page to write."""
    json: Json = False


def main(argv: list[str]) -> None:
    """Write the page, and print a line for each group of runs."""
    arguments = parse(Arguments, argv, "relive report")
    from relive.report import write_report

    groups = write_report(arguments.dirs, arguments.out)
    emit(
        {"out": str(arguments.out), "groups": groups},
        *map(_describe, groups),
        f"Wrote {arguments.out}",
        as_json=arguments.json,
    )


def _describe(group: dict[str, Any]) -> str:
    text = f"{group['name']}: {group['finished']} of {len(group['runs'])} finished"
    if group["imported"]:
        text = f"{group['name']}: imported after {group['steps']:,.0f} steps"
    if estimate := group["eval_return"] or group["return"]:
        text += f", {'evaluation' if group['eval_return'] else 'return'} {estimate['iqm']:.5g}"
        if estimate["interval"]:
            text += " (95% interval {:.5g} to {:.5g})".format(*estimate["interval"])
    if best := group["best_return"]:
        text += f", best evaluation {best['iqm']:.5g}"
    if success := group["outcomes"].get("eval_success") or group["outcomes"].get("success"):
        text += f", success {success['iqm']:.0%}"
    for remark in group["remarks"]:
        text += "\n  {title} in {run}. {evidence} {advice}".format(**remark)
    return text.encode(errors="replace").decode()

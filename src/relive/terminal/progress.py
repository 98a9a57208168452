"""Showing a run as it trains, and its result."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from relive.base.peers import launched_as
from relive.terminal.output import emit
from relive.training.progress import Show, progress_display

if TYPE_CHECKING:
    from relive.training.run import Run


def progress_bar() -> AbstractContextManager[Show]:
    """A callback for `train` or `resume` that draws a bar, or prints lines into a log file."""
    return progress_display(logs=True)


def outcome(run: "Run") -> tuple[dict[str, Any], str]:
    """How a run ended, for `--json` and in words."""
    from relive.runs.weights import Weights

    result: dict[str, Any] = {"steps": run.steps, "seconds": run.seconds, "out": str(run.folder)}
    summary = f"Trained for {run.steps:,} steps in {run.seconds:.1f} s."
    best = Weights.read(run.folder).description
    if best["score"] is not None:
        result["best_return"] = best["score"]
        summary += f" The best evaluation scored {best['score']:.5g}."
        for key, cost in best.get("costs", {}).items():
            result.setdefault("best_costs", {})[key] = cost["mean"]
            summary += (
                f" Its {key} was {cost['mean']:.4g}, with a limit of {best['limits'][key]:g}."
            )
        if best["step"] == 0:
            summary += " That was before training, so the best weights are the first ones."
    evaluations = {line["step"]: line for line in run.metrics if "eval_return" in line}
    if "eval_success" in (line := evaluations.get(best["step"], {})):
        result["best_success"] = line["eval_success"]
        summary += f" Its success rate was {line['eval_success']:.0%}."
    if 0 in evaluations:
        result["initial_return"] = evaluations[0]["eval_return"]
        summary += f" The first weights scored {result['initial_return']:.5g}."
    if run.verdict:
        result |= {
            "comparison": run.comparison and run.comparison.as_json(),
            "verdict": run.verdict,
        }
        summary += f"\n{run.verdict}"
    return result, summary


def report_run(run: "Run", *, as_json: bool) -> None:
    """Print how a run ended, once for all ranks."""
    if launched_as()[0] == 0:
        emit(*outcome(run), f"The run is in {run.folder}", as_json=as_json)

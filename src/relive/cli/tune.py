"""`relive tune [ALGORITHM] ENV --minutes M`."""

import math
import shlex
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relive.base.errors import import_extra
from relive.cli.arguments import TrainingArguments, parse_training
from relive.runs.algorithms import class_name
from relive.terminal.flags import Flag, Json
from relive.terminal.output import console, emit

if TYPE_CHECKING:
    from relive.tuning.search import Result
    from relive.tuning.verdict import Verdict

_ABOUT = (
    "Searches the few settings that matter, starting from those that train would use. What a flag "
    "or --config names stays fixed, and --steps is the budget of each trial. The same command goes "
    "on with a search that was stopped."
)


@dataclass(frozen=True, kw_only=True)
class Arguments(TrainingArguments):
    """The flags that are not settings."""

    minutes: float
    """The time for the whole command, confirmation included."""
    out: Path | None = None
    """The folder of the search; by default runs/ENV-tune, or runs/ENV-ALGORITHM-tune."""
    overwrite: Flag = False
    """Replace the search that is in that folder, and its best.toml."""
    trials: int = 1_000
    """Stop searching after this many, even if there is time for more."""
    jobs: int | None = None
    """How many runs train at once; by default one for each core, or two for each GPU."""
    json: Json = False


def main(argv: list[str]) -> None:
    """Search, and print how the winner compares with the default."""
    started = time.monotonic()
    arguments, algorithm, options = parse_training("tune", Arguments, argv, _ABOUT)
    import_extra("optuna", "tune")
    from relive import evaluate, train
    from relive.tuning.request import Request
    from relive.tuning.search import tune
    from relive.tuning.trainer import Api

    try:
        result = tune(
            Request(arguments.env, algorithm, options),
            arguments.minutes,
            api=Api(train, evaluate),
            out=arguments.out,
            trials=arguments.trials,
            jobs=arguments.jobs,
            overwrite=arguments.overwrite,
            started=started,
            say=lambda line: console.print(line, soft_wrap=True),
        )
    except KeyboardInterrupt:
        again = "the command without --overwrite" if arguments.overwrite else "the same command"
        console.print(f"Stopped. To go on, run {again}.")
        raise
    figures = _figures(result)
    emit(figures, *_summary(result, figures), as_json=arguments.json)


def _figures(result: "Result") -> dict[str, Any]:
    verdict = result.verdict
    default = verdict.default if verdict else result.record.default_scores()
    return {
        "best_score": statistics.fmean(verdict.winner if verdict and result.changes else default),
        "default_score": statistics.fmean(default),
        "config": str(result.config),
        "changes": result.changes,
        "significant": bool(verdict and verdict.significant),
        "noise": verdict.noise if verdict and math.isfinite(verdict.noise) else None,
        "seeds": len(verdict.default) if verdict else 0,
        "trials": len(result.record.trials),
        "steps": result.record.config({}).run.steps,
        "verdict": _in_words(verdict),
    }


def _summary(result: "Result", figures: dict[str, Any]) -> Iterator[str]:
    record, default = result.record, result.record.config({})
    states = Counter(trial.state for trial in record.trials)
    yield f"Trials: {', '.join(f'{count} {state}' for state, count in sorted(states.items()))}."
    if record.full_steps:
        yield (
            f"To fit the time, the scores are of runs of {default.run.steps:,} steps. The file "
            f"keeps the default's {record.full_steps:,}, for which nothing was confirmed."
        )
    yield figures["verdict"]
    if not result.verdict:
        yield f"The default scored {figures['default_score']:.5g}."
    for name, value in result.changes.items():
        if value != (usual := getattr(default.algorithm, name)):
            yield f"  {name}: {value:g}, from {usual:g}"
    wrappers = ["--wrapper", *default.wrappers] if default.wrappers else []
    algorithm = class_name(type(default.algorithm)) or default.algorithm.name
    words = [algorithm, str(default.env), *wrappers, "--config", str(result.config)]
    yield f"To train with these settings: relive train {shlex.join(words)}"


def _in_words(verdict: "Verdict | None") -> str:
    if verdict is None:
        return "No other settings could be confirmed, so the file holds the default."
    seeds = len(verdict.default)
    sentences = [
        f"On {seeds} fresh seed{'s' if seeds > 1 else ''}, the winner scored "
        f"{_spread(verdict.winner)} and the default {_spread(verdict.default)}."
    ]
    if verdict.winner_failures or verdict.default_failures:
        sentences.append(
            f"On other seeds, the winner failed {verdict.winner_failures} time(s) and the default "
            f"{verdict.default_failures}."
        )
    gain, low, high = verdict.gain
    words = f"{gain:.4g} (95% interval {low:.4g} to {high:.4g})" if seeds > 1 else f"{gain:.4g}"
    if verdict.significant:
        sentences.append(f"The gain, {words}, is beyond the noise.")
    elif low > 0:
        sentences.append("The winner failed more often, so the file holds the default.")
    else:
        sentences.append(
            f"The difference, {words}, is no gain beyond the noise, so the file holds the default."
        )
    return " ".join(sentences)


def _spread(scores: list[float]) -> str:
    ends = f" (from {min(scores):.4g} to {max(scores):.4g})" if len(scores) > 1 else ""
    return f"{statistics.fmean(scores):.5g}{ends}"

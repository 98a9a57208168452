"""`relive train [ALGORITHM] ENV`."""

import shlex
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from relive.base.errors import UsageError
from relive.cli.arguments import TrainingArguments, parse_training
from relive.terminal.flags import (
    Json,
    NewFolder,
    OverwriteRun,
    TrainWrappers,
    find_local_modules,
    wrapper_names,
)
from relive.terminal.output import emit
from relive.terminal.progress import outcome, progress_bar, report_run
from relive.terminal.start_up import import_libraries

if TYPE_CHECKING:
    from relive.training.run import Run

_ABOUT = "A known environment has tuned settings. --config overrides them, and flags override both."


@dataclass(frozen=True, kw_only=True)
class Arguments(TrainingArguments):
    """The flags that are not settings."""

    out: NewFolder = None
    overwrite: OverwriteRun = False
    eval_env: str | None = None
    """Where to evaluate, if not in further copies of the environment."""
    init_from: str | None = None
    """A run folder or weights file to take the first weights from, or a rule to imitate first, as
    module:name."""
    baseline: str | None = None
    """What to compare the agent with: module:rule, a run folder, or none. By default, random."""
    train_wrapper: TrainWrappers = None
    data: str | None = None
    """Logged episodes to learn from as well: a spreadsheet or a Minari dataset."""
    opponents: tuple[str, ...] = ()
    """In a competitive game, further opponents for evaluations: run folders or module:function."""
    seeds: tuple[int, ...] | None = None
    """Train several runs, in OUT/seed-N: how many, counting from --seed, or a list of seeds."""
    jobs: int | None = None
    """How many of those train at once; by default one for each core, or two for each GPU."""
    json: Json = False


def main(argv: list[str]) -> None:
    """Train one run, or one for each seed."""
    arguments, algorithm, options = parse_training("train", Arguments, argv, _ABOUT)
    import_libraries()
    from relive.api.training import train, train_seeds
    from relive.training.seeds import seed_list, summing

    options |= {
        "out": arguments.out,
        "eval_env": arguments.eval_env,
        "init_from": arguments.init_from,
        "baseline": arguments.baseline,
        "train_wrappers": wrapper_names(arguments.train_wrapper) or (),
        "data": arguments.data,
        "overwrite": arguments.overwrite,
    }
    find_local_modules(arguments.eval_env, arguments.baseline, arguments.init_from)
    if arguments.opponents:
        options["opponents"] = arguments.opponents
        find_local_modules(*arguments.opponents)
    if arguments.seeds is not None:
        listed = arguments.seeds[0] if len(arguments.seeds) == 1 else arguments.seeds
        seeds = seed_list(listed, options.pop("seed", None))
        with progress_bar() as show:
            options |= {
                "seeds": seeds,
                "jobs": arguments.jobs,
                "callback": summing(show, len(seeds)),
            }
            runs = train_seeds(arguments.env, algorithm, **options)
        _report_seeds(dict(zip(seeds, runs, strict=True)), as_json=arguments.json)
    elif arguments.jobs is not None:
        raise UsageError("--jobs says how many of --seeds train at once. Give --seeds too.")
    else:
        with progress_bar() as callback:
            run = train(arguments.env, algorithm, callback=callback, **options)
        report_run(run, as_json=arguments.json)


def _report_seeds(runs: "dict[int, Run]", *, as_json: bool) -> None:
    results: list[dict[str, Any]] = []
    lines = []
    for seed, run in runs.items():
        result, summary = outcome(run)
        results.append({"seed": seed, **result})
        lines.append(f"Seed {seed}: {summary}")
    out = str(next(iter(runs.values())).folder.parent)
    totals = {name: sum(result[name] for result in results) for name in ("steps", "seconds")}
    advice = f"To compare them: relive report {shlex.quote(out)}"
    emit({**totals, "out": out, "runs": results}, *lines, advice, as_json=as_json)

"""`relive eval DIR`."""

import statistics
from dataclasses import dataclass
from pathlib import Path

import tyro

from relive.terminal.flags import find_local_modules, parse
from relive.terminal.output import emit


@dataclass(frozen=True)
class Arguments:
    """Score a run's greedy agent on whole episodes."""

    dir: tyro.conf.Positional[Path]
    """The run folder."""
    episodes: int = 10
    """How many to play."""
    seed: int = 0
    """Decides the episodes."""
    best: bool = True
    """Use the weights that evaluated best, not the latest."""
    env: str | None = None
    """Another environment with the same spaces, or your own again as module:factory."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print the result as one JSON object."""


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "relive eval")
    from relive.agents.evaluation import evaluate

    find_local_modules(arguments.env)
    returns = evaluate(
        arguments.dir,
        arguments.env,
        episodes=arguments.episodes,
        seed=arguments.seed,
        best=arguments.best,
    )
    mean = statistics.fmean(returns)
    emit(
        {"mean_return": mean, "returns": returns},
        f"Mean return {mean:.5g} over {len(returns)} episodes "
        f"(from {min(returns):.5g} to {max(returns):.5g}).",
        as_json=arguments.json,
    )

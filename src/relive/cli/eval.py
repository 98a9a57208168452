"""`relive eval DIR`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeAlias

import tyro

from relive.terminal.flags import (
    AlgorithmClass,
    Best,
    Json,
    RunWrappers,
    algorithm_class,
    find_local_modules,
    keyword_arguments,
    parse,
    wrapper_names,
)
from relive.terminal.output import emit

EnvArgs: TypeAlias = Annotated[
    tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]],
    tyro.conf.arg(metavar="KEY=VALUE ...", help="Environment arguments, which win over the run's."),
]


@dataclass(frozen=True)
class Arguments:
    """Score a run's agent on whole episodes."""

    dir: tyro.conf.Positional[Path]
    """The run folder."""
    episodes: int | None = None
    """How many to play: 10, or 200 of a competitive game."""
    seed: int = 0
    """Episode i begins with reset(seed=seed + i)."""
    max_steps: int = 100_000
    """An episode that has not ended by then is scored there."""
    best: Best = True
    env: str | None = None
    """Another environment with the same spaces, or your own again as module:factory."""
    env_args: EnvArgs = ()
    wrapper: RunWrappers = ()
    opponent: str | None = None
    """In a competitive game: random, which is the default, a run folder or module:function."""
    algorithm: AlgorithmClass = None
    json: Json = False


def main(argv: list[str]) -> None:
    """Print the returns, and the means of what `info` reported."""
    arguments = parse(Arguments, argv, "relive eval")
    from relive.agents.playing import means as episode_means
    from relive.api import scored

    find_local_modules(arguments.env, arguments.opponent)
    episodes, seats = scored(
        arguments.dir,
        arguments.env,
        episodes=arguments.episodes,
        seed=arguments.seed,
        best=arguments.best,
        wrappers=wrapper_names(arguments.wrapper),
        max_steps=arguments.max_steps,
        opponent=arguments.opponent,
        env_args=keyword_arguments([pair for group in arguments.env_args for pair in group]),
        algorithm=algorithm_class(arguments.algorithm),
    )
    cut = sum(episode.cut for episode in episodes)
    against = f" against {arguments.opponent or 'random'}" if seats else ""
    returns, means = [episode.total_reward for episode in episodes], episode_means(episodes)
    reported = {name: means[name] for name in means if name not in ("return", "length")}
    emit(
        {"mean_return": means["return"], "returns": returns, "cut_episodes": cut, **reported}
        | ({"seats": seats} if seats else {}),
        f"Mean return {means['return']:.5g} over {len(returns)} episodes{against} "
        f"(from {min(returns):.5g} to {max(returns):.5g})."
        + (f" {cut} of them were cut at {arguments.max_steps:,} steps." if cut else ""),
        *(
            f"  as {seat}: " + ", ".join(f"{outcome} {times}" for outcome, times in counts.items())
            for seat, counts in seats.items()
        ),
        *(f"  {name}: {value:.5g}" for name, value in reported.items()),
        as_json=arguments.json,
    )

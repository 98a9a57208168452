"""`relive eval DIR`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tyro

from relive.terminal.flags import (
    AlgorithmClass,
    Best,
    EpisodeSeed,
    Json,
    Limits,
    OtherEnv,
    OverwriteFile,
    RunEnvArgs,
    RunWrappers,
    Simulations,
    algorithm_class,
    find_local_modules,
    keyword_arguments,
    limits_in,
    parse,
    wrapper_names,
)
from relive.terminal.output import emit
from relive.terminal.start_up import import_libraries

if TYPE_CHECKING:
    from relive.agents.arena import Scores


@dataclass(frozen=True)
class Arguments:
    """Score a run's agent or a rule on whole episodes, alone or against a baseline."""

    dir: tyro.conf.Positional[Path]
    """The run folder, or a rule as module:name."""
    baseline: str | None = None
    """What else plays the same episodes, for a comparison: module:rule, a run folder or random."""
    episodes: int | None = None
    """How many to play: 10, or 100 with a baseline, or 200 of a competitive game."""
    seed: EpisodeSeed = 0
    max_steps: int = 100_000
    """An episode that has not ended by then is scored there."""
    best: Best = True
    env: OtherEnv = None
    env_args: RunEnvArgs = ()
    limit: Limits = None
    """Keys of info to sum over each episode, as in cost=25. The run's own need not be named."""
    wrapper: RunWrappers = None
    opponent: str | None = None
    """In a competitive game: random, which is the default, a run folder or module:function."""
    simulations: Simulations = None
    algorithm: AlgorithmClass = None
    csv: Path | None = None
    """A file to write, with a row for each episode and player."""
    overwrite: OverwriteFile = False
    json: Json = False


def main(argv: list[str]) -> None:
    """Print the returns, the means of what `info` reported, and the comparison."""
    arguments = parse(Arguments, argv, "relive eval")
    import_libraries()
    from relive.agents import episode_table
    from relive.agents.comparison import compared
    from relive.api.agents import arena_for

    given = [str(arguments.dir), *filter(None, [arguments.baseline])]
    find_local_modules(*given, arguments.env, arguments.opponent)
    if arguments.csv:
        episode_table.require_writable(arguments.csv, overwrite=arguments.overwrite)
    env_args = keyword_arguments(arguments.env_args)
    wrappers, limits = wrapper_names(arguments.wrapper), limits_in(arguments.limit)
    loading = {"best": arguments.best, "algorithm": algorithm_class(arguments.algorithm)}
    opponent, simulations = arguments.opponent, arguments.simulations
    arena = arena_for(given, arguments.env, wrappers, env_args, opponent, loading, simulations)
    found = arena.score(arguments.episodes, arguments.seed, arguments.max_steps, limits)

    result, lines = _described(found[0], arguments)
    for name, value in arena.measures().items():
        omitted = isinstance(value, str)
        result[f"{name}_omitted" if omitted else name] = value
        lines.append(f"  {name}: omitted, as {value}" if omitted else f"  {name}: {value:.4g}")
    if arguments.baseline:
        own, other = found
        result["baseline"], others = _described(other, arguments)
        comparison = compared(own.episodes, other.episodes)
        result["comparison"] = comparison.as_json()
        lines = [f"{own.name}: {lines[0]}", *lines[1:], f"{other.name}: {others[0]}", *others[1:]]
        lines.append(comparison.sentence(own.name, other.name))
    if arguments.csv:
        episode_table.write_episodes(arguments.csv, [(one.name, one.episodes) for one in found])
        result["csv"] = str(arguments.csv)
        lines.append(f"Wrote {arguments.csv}")
    emit(result, *lines, as_json=arguments.json)


def _described(scores: "Scores", arguments: Arguments) -> tuple[dict[str, Any], list[str]]:
    """One player's results, for `--json` and in words."""
    from relive.agents.playing import means as episode_means
    from relive.collect.costs import sum_name

    _, episodes, costs, outcomes = scores
    cut, sums = sum(one.cut for one in episodes), [f"info/{sum_name(key)}" for key in costs]
    against = f" against {arguments.opponent or 'random'}" if outcomes else ""
    returns, means = [episode.total_reward for episode in episodes], episode_means(episodes)
    reported = {name: means[name] for name in means if name not in ("return", "length")}
    result = {"mean_return": means["return"], "returns": returns, "cut_episodes": cut, **reported}
    result |= {"limits": {key: cost._asdict() for key, cost in costs.items()}} if costs else {}
    return result | ({"seats": outcomes} if outcomes else {}), [
        f"Mean return {means['return']:.5g} over {len(returns)} episodes{against} "
        f"(from {min(returns):.5g} to {max(returns):.5g})."
        + (f" {cut} of them were cut at {arguments.max_steps:,} steps." if cut else ""),
        *(
            f"  as {side}: " + ", ".join(f"{outcome} {times}" for outcome, times in counts.items())
            for side, counts in outcomes.items()
        ),
        *(f"  {key}: {cost.described()}" for key, cost in costs.items()),
        *(f"  {name}: {value:.5g}" for name, value in reported.items() if name not in sums),
    ]

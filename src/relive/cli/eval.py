"""`relive eval DIR`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from relive.terminal.flags import Best, Json, RunWrappers, find_local_modules, parse, wrapper_names
from relive.terminal.output import emit


@dataclass(frozen=True)
class Arguments:
    """Score a run's greedy agent on whole episodes."""

    dir: tyro.conf.Positional[Path]
    """The run folder."""
    episodes: int | None = None
    """How many to play: 10, or 200 of a competitive game."""
    seed: int = 0
    """Decides the episodes."""
    max_steps: int = 100_000
    """An episode that has not ended by then is scored there."""
    best: Best = True
    env: str | None = None
    """Another environment with the same spaces, or your own again as module:factory."""
    wrapper: RunWrappers = ()
    opponent: str | None = None
    """In a competitive game: random, which is the default, a run folder or module:function."""
    json: Json = False


def main(argv: list[str]) -> None:
    """Print the returns, and the means of what `info` reported."""
    arguments = parse(Arguments, argv, "relive eval")
    from relive.agents.agent import load
    from relive.agents.evaluation import environment_for, evaluated
    from relive.games.matches import Match
    from relive.runs.metrics import episode_means

    find_local_modules(arguments.env, arguments.opponent)
    agent = load(arguments.dir, best=arguments.best)
    env = environment_for(agent, arguments.dir, arguments.env, wrapper_names(arguments.wrapper))
    competitive = agent.traits.lineup and agent.traits.lineup.competitive
    count = (200 if competitive else 10) if arguments.episodes is None else arguments.episodes
    played = evaluated(agent, env, count, arguments.seed, arguments.max_steps, arguments.opponent)
    episodes = played.episodes
    seats = played.outcomes() if competitive and isinstance(played, Match) else {}
    against = f" against {arguments.opponent or 'random'}" if seats else ""
    returns, means = [episode.total_reward for episode in episodes], episode_means(episodes)
    reported = {name: means[name] for name in means if name not in ("return", "length")}
    emit(
        {"mean_return": means["return"], "returns": returns, **reported}
        | ({"seats": seats} if seats else {}),
        f"Mean return {means['return']:.5g} over {len(returns)} episodes{against} "
        f"(from {min(returns):.5g} to {max(returns):.5g}).",
        *(
            f"  as {seat}: " + ", ".join(f"{outcome} {times}" for outcome, times in counts.items())
            for seat, counts in seats.items()
        ),
        *(f"  {name}: {value:.5g}" for name, value in reported.items()),
        as_json=arguments.json,
    )

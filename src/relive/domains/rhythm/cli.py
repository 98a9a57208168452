"""Rhythm games: play, train."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from relive.base.errors import UsageError
from relive.terminal.flags import given, parse, pick_verb
from relive.terminal.output import console, emit
from relive.terminal.progress import progress_bar, report_run


@dataclass(frozen=True, kw_only=True)
class Play:
    """Play a chart, and count the grades."""

    chart: tyro.conf.Positional[Path | None] = None
    """Bestdori JSON, old or new, or an osu!mania file. Without it, a generated chart."""
    player: Literal["learned", "scripted"] = "learned"
    """The scripted player shows how much of the chart can be hit."""
    fingers: int = 2
    """How many lanes can be touched at once."""
    run: Path | None = None
    """A run folder or weights file, in place of the shipped player."""
    out: Path | None = None
    """Write an animation to this .gif or .mp4 file."""
    difficulty: float = 0.7
    """Of the generated chart, from 0 to 1."""
    seed: int = 0
    """Of the generated chart."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print the result as one JSON object."""


@dataclass(frozen=True, kw_only=True)
class Train:
    """Train a player on generated charts. For all options: relive train ppo relive/Rhythm-v0."""

    observation: Literal["notes", "pixels"] = "notes"
    """The upcoming notes as numbers, or the screen."""
    lanes: int = 7
    """Of the generated charts."""
    fingers: int = 2
    """How many lanes can be touched at once."""
    difficulty: float = 1.0
    """Of the generated charts, from 0 to 1. Hard ones hold everything that easy ones do."""
    steps: int | None = None
    """The budget; by default a few minutes' worth."""
    minutes: float | None = None
    """The budget by the clock, in place of steps."""
    seed: int = 0
    """The same seed gives the same weights on the same machine."""
    out: Path | None = None
    """The run folder; by default a new one under runs/."""
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    """Replace the run that is in that folder."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print the result as one JSON object."""


def main(argv: list[str]) -> None:
    """Run `relive rhythm VERB`."""
    verb, words = pick_verb("rhythm", {"play": Play, "train": Train}, argv)
    {"play": _play, "train": _train}[verb](words)


def _play(argv: list[str]) -> None:
    arguments = parse(Play, argv, "relive rhythm play")
    from relive.domains.rhythm import generate_chart, read_chart
    from relive.domains.rhythm.play import SHIPPED_PLAYER, play

    if arguments.run and arguments.player == "scripted":
        raise UsageError("--run is for the learned player. Leave out that or --player scripted.")
    if arguments.chart is None:
        chart = generate_chart(arguments.difficulty, fingers=arguments.fingers, seed=arguments.seed)
    elif "difficulty" in given(arguments, argv):
        raise UsageError("--difficulty is for a generated chart. Leave out that or the file.")
    else:
        chart = read_chart(arguments.chart)
    needed, time = chart.busiest()
    if 0 < arguments.fingers < needed:
        console.print(
            f"This chart needs {needed} fingers (first at {time:.2f} s) and is played with "
            f"{arguments.fingers}, so notes may be lost. Pass --fingers {needed}.",
            soft_wrap=True,
        )
    weights = None if arguments.player == "scripted" else arguments.run or SHIPPED_PLAYER
    score = play(chart, weights, fingers=arguments.fingers, out=arguments.out)
    summary = (
        "{notes} notes, {share:.1%} Perfect: {perfect} Perfect, {great} Great, {good} Good, "
        "{bad} Bad, {miss} Miss.\nLongest combo {max_combo}, {strays} stray touches, life {life}."
    ).format(share=score["perfect"] / score["notes"], **score)
    emit(score | {"fingers_needed": needed}, summary, as_json=arguments.json)


def _train(argv: list[str]) -> None:
    arguments = parse(Train, argv, "relive rhythm train")
    from relive import PPO, train
    from relive.domains.rhythm import ENV_ID

    with progress_bar() as callback:
        run = train(
            ENV_ID,
            PPO(),
            preset=arguments.observation,
            env_args={
                name: getattr(arguments, name) for name in ("lanes", "fingers", "difficulty")
            },
            steps=arguments.steps,
            minutes=arguments.minutes,
            seed=arguments.seed,
            out=arguments.out,
            overwrite=arguments.overwrite,
            callback=callback,
        )
    report_run(run, as_json=arguments.json)

"""Rhythm games: play, train."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from relive.base.errors import UsageError
from relive.base.files import require_replaceable
from relive.domains.rhythm import ENV_ID, Chart, generate_chart, messages
from relive.domains.rhythm.playability import survey
from relive.domains.rhythm.readers import read_quietly
from relive.terminal.flags import Flag, Json, NewFolder, OverwriteRun, parse, pick_verb
from relive.terminal.output import console, emit
from relive.terminal.progress import progress_bar, report_run


@dataclass(frozen=True, kw_only=True)
class Play:
    """Play a chart, and list the notes that were not Perfect."""

    chart: tyro.conf.Positional[Path | None] = None
    """Bestdori JSON, osu!mania's .osu or .osz, StepMania's .sm or .ssc; by default generated."""
    player: Literal["learned", "scripted"] = "learned"
    """The scripted player shows how much of the chart can be hit."""
    fingers: int = 2
    """How many lanes can be touched at once."""
    run: Path | None = None
    """A run folder or weights file, in place of the shipped player."""
    out: Path | None = None
    """Write an animation to this .gif or .mp4 file."""
    overwrite: Flag = False
    """Let --out replace a file that relive did not write."""
    difficulty: str | None = None
    """A chart's name in the file, by default the first; or 0 to 1 (0.7) for a generated chart."""
    seed: int = 0
    """Of the generated chart."""
    json: Json = False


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
    out: NewFolder = None
    overwrite: OverwriteRun = False
    json: Json = False


def main(argv: list[str]) -> None:
    """Run `relive rhythm VERB`."""
    verb, words = pick_verb("rhythm", {"play": Play, "train": Train}, argv)
    {"play": _play, "train": _train}[verb](words)


def _play(argv: list[str]) -> None:
    arguments = parse(Play, argv, "relive rhythm play")
    from relive.agents.animation import require_format
    from relive.domains.rhythm.play import SHIPPED_PLAYER, play

    fingers, out = arguments.fingers, arguments.out
    if fingers < 1:
        raise UsageError(f"fingers must be at least 1, not {fingers}.")
    if arguments.run and arguments.player == "scripted":
        raise UsageError("--run is for the learned player. Leave out that or --player scripted.")
    if out:
        require_format(out)
        require_replaceable(out, overwrite=arguments.overwrite)
    chart = _chart(arguments)
    found = survey(chart, fingers)
    for line in messages.warnings(found, fingers):
        console.print(line, soft_wrap=True)
    weights = None if arguments.player == "scripted" else arguments.run or SHIPPED_PLAYER
    score = play(chart, weights, fingers=fingers, out=out)
    result = score | {
        "fingers_needed": found.fingers_needed,
        "unplayable": [
            {"time": round(time, 3), "lane": lane, "cause": cause}
            for time, lane, cause, _ in found.obstacles
        ],
        "difficulty": chart.difficulty,
        "difficulties": chart.difficulties,
        "remarks": chart.remarks,
    }
    emit(result, "\n".join(messages.summary(chart, score)), as_json=arguments.json)


def _chart(arguments: Play) -> Chart:
    if arguments.chart is not None:
        return read_quietly(arguments.chart, arguments.difficulty)
    try:
        level = 0.7 if arguments.difficulty is None else float(arguments.difficulty)
    except ValueError:
        raise UsageError(
            f"Without a file, --difficulty is a number from 0 to 1, not {arguments.difficulty!r}."
        ) from None
    return generate_chart(level, fingers=arguments.fingers, seed=arguments.seed)


def _train(argv: list[str]) -> None:
    arguments = parse(Train, argv, "relive rhythm train")
    from relive import PPO, train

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

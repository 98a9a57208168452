"""Playing one chart from start to end."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from relive.actions import Choose
from relive.agents.animation import animation
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.nested import Array, Nested
from relive.domains.rhythm.chart import STEP, Chart
from relive.domains.rhythm.env import RhythmEnv
from relive.domains.rhythm.judge import GRADES, PERFECT
from relive.domains.rhythm.rules import STEPS_PER_SECOND, Rules
from relive.domains.rhythm.scripted import ScriptedPlayer

SHIPPED_PLAYER = Path(__file__).with_name("player.safetensors")
_PANEL_HEIGHT, _PANEL_WIDTH = 28, 336
_FONT = ImageFont.load_default(14)

Player = Callable[[Array], Nested]


def play(
    chart: Chart,
    weights: PathLike | None = SHIPPED_PLAYER,
    *,
    fingers: int = 2,
    out: PathLike | None = None,
) -> dict[str, Any]:
    """The count of each grade, stray touches, the longest combo and the life that is left.

    `not_perfect` lists the other notes by time, each with its time, lane, kind, grade and error.

    Args:
        weights: A run folder or weights file, or None for the scripted player.
        fingers: A learned player need not have been trained with as many.
        out: A .gif or .mp4 file for an animation.
    """
    env, act = _scripted(chart, fingers) if weights is None else _learned(chart, fingers, weights)
    with animation(out, STEPS_PER_SECOND) if out else nullcontext() as film:
        (observation, score), ended = env.reset(), False
        while not ended:
            observation, _, ended, _, score = env.step(act(observation))
            if film:
                film(_with_score(env.render(), score))
    kept = (*GRADES, "max_combo", "strays", "life")
    flawed = sorted(_not_perfect(chart, env.verdicts()), key=itemgetter("time", "lane"))
    return {"notes": len(chart.notes), **{key: score[key] for key in kept}, "not_perfect": flawed}


def _not_perfect(chart: Chart, verdicts: list[Array]) -> Iterator[dict[str, Any]]:
    for stroke, points in zip(chart.strokes, verdicts, strict=True):
        for index, note in chart.notes_of(stroke).items():
            by_end = chart.holds_count_once and points[-1]["grade"] > points[index]["grade"]
            grade, error = points[-1 if by_end else index][["grade", "error"]].item()
            if grade != PERFECT:
                yield {
                    "time": round(note.time, 3),
                    "lane": note.lane,
                    "kind": "hold end" if by_end else note.kind,
                    "grade": GRADES[grade],
                    "error_ms": None if math.isnan(error) else round(error * STEP * 1000, 1),
                }


def _scripted(chart: Chart, fingers: int) -> tuple[RhythmEnv, Player]:
    return RhythmEnv(chart=chart, fingers=fingers), ScriptedPlayer(fingers).act


def _learned(chart: Chart, fingers: int, source: PathLike) -> tuple[RhythmEnv, Player]:
    from relive.agents.agent import Agent
    from relive.policies.policy import Spaces
    from relive.runs.weights import PolicyFactory, Weights

    weights = Weights.read(source)
    trained = weights.spaces
    if not isinstance(trained.action, Choose):
        raise UsageError(f"{source} was not trained on the rhythm game. Use relive rhythm train.")
    observation = "pixels" if trained.observation.dtype == np.uint8 else "notes"
    env = RhythmEnv(chart=chart, fingers=fingers, observation=observation)
    spaces = Spaces.of(env)
    policy = PolicyFactory(weights.algorithm(), spaces).build()
    weights.load_into(policy)
    return env, Agent(policy, spaces).act


def _with_score(screen: Array, score: dict[str, int]) -> Array:
    """The screen under a panel with the score and a bar for life."""
    height, width = screen.shape[:2]
    frame = Image.new("RGB", (max(width, _PANEL_WIDTH), _PANEL_HEIGHT + height))
    frame.paste(Image.fromarray(screen), ((frame.width - width) // 2, _PANEL_HEIGHT))
    draw = ImageDraw.Draw(frame)
    judged = sum(score[grade] for grade in GRADES)
    text = f"combo {score['combo']}    perfect {score['perfect']} of {judged}"
    draw.text((6, 4), text, font=_FONT)
    life = frame.width * score["life"] // Rules.life
    draw.rectangle((-1, _PANEL_HEIGHT - 4, life - 1, _PANEL_HEIGHT - 1), fill=(90, 220, 130))
    return np.asarray(frame)

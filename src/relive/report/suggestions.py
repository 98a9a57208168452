"""The settings that a stalled run had off, each with the kind of task that needs it."""

import math
from collections.abc import Iterator
from typing import Any

from relive.report.history import History
from relive.runs.settings import GAME_SETTINGS

EXPLORE = "If the reward is sparse, or a small one hides a larger, set exploration_bonus=1."
_REMEMBER = (
    "If an observation hides part of the state (a noisy sensor, an earlier cue, an action that "
    "acts late), give it memory with history=8."
)
_SCORE_ITEMS = "If an action picks a row of the observation's list, set item_scores=True."
_FIT_IMAGES = 'For a small image and a short budget, set image_encoder="keypoints".'
_FEWEST_ROWS, _FEWEST_PIXELS, _MOST_NUMBERS = 3, 8, 3 * 128 * 128


def suggestions_for(run: History) -> list[str]:
    """A sentence for each one that the algorithm has, and the observation leaves room for."""
    if run.settings.get("data.offline"):
        return []
    settings, parts = run.settings, list(_parts(run.observation_space))
    own_network = settings.get("network", "auto") != "auto" or run.has_own_encoder
    is_game = any(name in settings for name in GAME_SETTINGS)
    no_history = own_network or is_game or settings.get("hindsight") or settings.get("data.path")
    fits = {
        _SCORE_ITEMS: settings.get("item_scores") is False and any(map(_is_table, parts)),
        _FIT_IMAGES: settings.get("image_encoder") == "cnn" and any(map(_is_small_image, parts)),
        _REMEMBER: settings.get("history") == 0 and not (settings.get("memory") or no_history),
        EXPLORE: settings.get("exploration_bonus") == 0,
    }
    return [sentence for sentence, fitting in fits.items() if fitting]


def _parts(space: Any) -> Iterator[dict[str, Any]]:
    """A stored space, and all those within it."""
    if isinstance(space, dict):
        yield space
        space = space.get("spaces")
    for part in space if isinstance(space, list) else ():
        yield from _parts(part)


def _is_table(space: dict[str, Any]) -> bool:
    shape = space.get("shape", ())
    is_sequence = space.get("type") == "PaddedSequence"
    return is_sequence or (len(shape) == 2 and shape[0] >= _FEWEST_ROWS)


def _is_small_image(space: dict[str, Any]) -> bool:
    shape = space.get("shape", ())
    return (
        len(shape) > 2 and sorted(shape)[-2] >= _FEWEST_PIXELS and math.prod(shape) <= _MOST_NUMBERS
    )

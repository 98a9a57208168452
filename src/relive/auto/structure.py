"""What the form of an observation says about the network: a list, a small picture or a grid."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from relive.auto.profile import EnvProfile
from relive.base import nested
from relive.base.masks import MASK, as_given, mask_of
from relive.base.nested import Array
from relive.base.spaces import PaddedSequence, leaf_spaces
from relive.learners.sac import SAC
from relive.policies.inputs import ImageEncoder, is_grid, is_picture
from relive.policies.item_lists import ItemList, find_list, most_choices
from relive.policies.policy import Spaces
from relive.policies.small_images import CODES, sides_of
from relive.runs.layers import Layer, recommended
from relive.runs.settings import RunSettings

_SURE_ROWS = 5
"""Fewer may number as the actions by chance, and an MLP learns so few almost as fast."""
_FEWEST_CELLS, _MOST_CELLS = 25, 1_024
_SMALL_PIXELS, _MEDIUM_PIXELS = 64 * 64, 128 * 128
_CNN_STEPS, _CNN_STEP_SECONDS = 500_000, 0.002
"""The Nature CNN needs about so many steps to pay off, and one core spends so long on each."""


class Structure(NamedTuple):
    """The network's settings."""

    layers: list[Layer]
    images: ImageEncoder
    has_list: bool


def list_to_score(spaces: Spaces) -> ItemList | None:
    """The list that the actions probably choose from."""
    if SAC.takes(spaces.action) or (found := find_list(spaces)) is None:
        return None
    sure = _is_sequence(spaces, found) or mask_of(spaces.observation) is not None
    return found if sure or found.rows >= _SURE_ROWS else None


def _is_sequence(spaces: Spaces, found: ItemList) -> bool:
    leaves = dict(nested.items(leaf_spaces(as_given(spaces.observation))))
    return isinstance(leaves[found.paths[0]], PaddedSequence)


def max_items_for(spaces: Spaces, run: RunSettings) -> int:
    """Room for an item for each action, where those choose from a sequence."""
    is_scored = (found := list_to_score(spaces)) and _is_sequence(spaces, found)
    return max(most_choices(spaces.action), run.max_items) if is_scored else run.max_items


def structure_of(facts: EnvProfile, run: RunSettings) -> Structure:
    """Item scores for a list, and the encoder that fits the images and the budget."""
    layers, found = [], list_to_score(facts.spaces)
    if found:
        layers.append(
            recommended(
                f"the actions fit the rows of {found.name}", algorithm={"item_scores": True}
            )
        )
        if (places := max_items_for(facts.spaces, run)) > run.max_items:
            layers.append(recommended("an item for each action", run={"max_items": places}))
    images, reason = _image_encoder(facts, run, found)
    if images != "cnn":
        layers.append(recommended(reason, algorithm={"image_encoder": images}))
    return Structure(layers, images, found is not None)


def _image_encoder(
    facts: EnvProfile, run: RunSettings, found: ItemList | None
) -> tuple[ImageEncoder, str]:
    leaves = nested.items(leaf_spaces(as_given(facts.spaces.observation)))
    listed = found.paths if found else ()
    seen = {path: leaf for path, leaf in leaves if path[:1] != (MASK,) and path not in listed}
    first = dict(nested.items(as_given(facts.first_obs)))
    grids = {path: leaf for path, leaf in seen.items() if is_grid(leaf)}
    if grids and all(_holds_codes(leaf, first.get(path)) for path, leaf in grids.items()):
        return "codes", "the observation has a grid of small whole numbers"
    sizes = [sides_of(one.shape) for path, one in seen.items() if _is_scene(one, first.get(path))]
    height, width = max(sizes, key=math.prod, default=(0, 0))
    short = facts.steps_within(run, _CNN_STEP_SECONDS) < _CNN_STEPS
    if 0 < height * width <= (_MEDIUM_PIXELS if short else _SMALL_PIXELS):
        return "keypoints", f"the image has only {height} by {width} pixels"
    return "cnn", ""


def _is_scene(space: Any, first: Array | None) -> bool:
    """A plane with a single cell set is a one-hot state, and no picture."""
    one_hot = first is not None and first.ndim == 3 and np.count_nonzero(first) == len(first)
    return is_picture(space) and not one_hot


def _holds_codes(grid: Box, first: Array | None) -> bool:
    """A picture may begin black, and planes of flags suit a convolution."""
    if not _FEWEST_CELLS <= math.prod(sides_of(grid.shape)) <= _MOST_CELLS or grid.high.max() < 2:
        return False
    return bool(grid.high.max() < CODES or (first is not None and 0 < first.max() < CODES))

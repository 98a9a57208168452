"""Turning normalisation on for observations that a network could not learn from as they are."""

import dataclasses
import logging

import numpy as np
from gymnasium.spaces import Box

from relive.base import nested
from relive.base.masks import as_given
from relive.base.nested import Array, Nested
from relive.base.spaces import leaf_spaces
from relive.learners.learner import Algorithm
from relive.policies.inputs import holds_bytes, is_image
from relive.policies.policy import Spaces

logger = logging.getLogger("relive")

_SMALL, _LARGE = 1e-3, 100.0


def needs_normalization(spaces: Spaces, obs: Nested) -> bool:
    """Judged by a batch of first observations, and by the bounds where those are all zero."""
    leaves = leaf_spaces(as_given(spaces.observation))
    return any(nested.leaves(nested.apply(_badly_scaled, leaves, as_given(obs))))


def _badly_scaled(space: object, values: Array) -> bool:
    if not isinstance(space, Box) or not values.size:
        return False
    if holds_bytes(space):  # They are divided by 255, which leaves small codes near zero.
        return not is_image(space) and bool(0 < values.max() < 16)
    sizes = np.abs(values.astype(float)).max(0)
    bounds = np.maximum(np.abs(space.low.astype(float)), np.abs(space.high.astype(float)))
    sizes = np.where((sizes == 0) & (bounds < 1e30), bounds, sizes)
    tiny = (sizes > 0) & (sizes < (_SMALL if sizes.max() < _SMALL else _SMALL**2))
    return bool(sizes.max() > _LARGE or (tiny.any() and not is_image(space)) or tiny.all())


def normalizing(algorithm: Algorithm) -> Algorithm:
    """`algorithm` with normalisation on, unless somebody chose otherwise or brought a network."""
    name = "normalize_observations"
    own_network = algorithm.encoder is not None or algorithm.network != "auto"
    if own_network or name in algorithm.chosen() or getattr(algorithm, name, True):
        return algorithm
    logger.info("The observations are far from unit size, so they will be normalised.")
    return dataclasses.replace(algorithm, **{name: True})  # type: ignore[arg-type]

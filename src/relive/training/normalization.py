"""Turning normalisation on for observations that a network could not learn from as they are."""

import logging
from contextlib import suppress
from copy import deepcopy

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from relive.base import nested
from relive.base.experience import Decision, Waiting
from relive.base.masks import as_given, mask_of
from relive.base.nested import Array, Nested
from relive.base.peers import Peers
from relive.base.spaces import leaf_spaces
from relive.collect.actors.source import Lockstep
from relive.collect.collector import Collector
from relive.collect.environments import EnvFactory
from relive.collect.global_random import seeded_globals
from relive.collect.source import Source, SourceFailedError
from relive.learners.learner import Algorithm, has_own_network
from relive.policies.inputs import holds_bytes, is_image
from relive.policies.policy import Spaces
from relive.runs.layers import Layer, found

logger = logging.getLogger("relive")

_SETTING = "normalize_observations"
_SMALL, _LARGE = 1e-3, 100.0
_ROUNDING = 1e-12
_TRIAL_STEPS, _FEWEST_CALLS = 256, 16


def is_undecided(algorithm: Algorithm) -> bool:
    """Whether normalisation is off, and nobody chose that or brought a network."""
    own_network = has_own_network(algorithm)
    return not (own_network or _SETTING in algorithm.chosen() or getattr(algorithm, _SETTING, True))


def normalization_for(
    algorithm: Algorithm, source: Collector | Lockstep, spare: EnvFactory | None, peers: Peers
) -> list[Layer]:
    """Normalisation, if nobody has decided and the observations need it."""
    if not is_undecided(algorithm):
        return []
    if not peers.broadcast(peers.rank == 0 and _needs_normalization(source, spare)):
        return []
    logger.info("The observations are far from unit size, so they will be normalised.")
    return [found("observations are far from unit size", algorithm={_SETTING: True})]


def _needs_normalization(source: Collector | Lockstep, spare: EnvFactory | None) -> bool:
    """Judged by the first observations, and then by random steps, best taken in a `spare` copy.

    First observations alone are often zeros, and do not show how much a number varies.
    """
    spaces = Spaces.of(source)
    if _misfit(spaces, source.obs, over_time=False):
        return True
    can_draw = mask_of(spaces.observation) is None or isinstance(spaces.action, Discrete)
    if not can_draw or not _has_numbers(spaces):
        return False
    with (
        seeded_globals(0),
        torch.random.fork_rng(devices=[]),
        suppress(SourceFailedError),  # The run will meet that itself, and save before it stops.
        spare.opened(1, 0, training=False) if spare else source.lent(0) as trial,
    ):
        return _misfit(spaces, _seen_at_random(trial), over_time=True)
    return False


def _seen_at_random(source: Source) -> Nested:
    space = deepcopy(source.action_space)
    space.seed(0)

    def act(waiting: Waiting) -> Decision:
        masks = mask_of(waiting.obs)
        legal = [None] * len(waiting.env_ids) if masks is None else (masks != 0).astype(np.int8)
        return Decision(nested.stack([space.sample(mask) for mask in legal]))

    calls = max(_TRIAL_STEPS // source.num_envs, _FEWEST_CALLS)
    return nested.concatenate([source.collect(act).next_obs for _ in range(calls)])


def _has_numbers(spaces: Spaces) -> bool:
    leaves = nested.leaves(leaf_spaces(as_given(spaces.observation)))
    return any(isinstance(one, Box) and not (is_image(one) and holds_bytes(one)) for one in leaves)


def _misfit(spaces: Spaces, obs: Nested, *, over_time: bool) -> bool:
    """Whether some part of a batch needs normalisation."""
    leaves = leaf_spaces(as_given(spaces.observation))
    in_order = nested.leaves(nested.apply(lambda _, values: values, leaves, as_given(obs)))
    return any(
        _badly_scaled(space, values) or (over_time and _faint(space, values))
        for space, values in zip(nested.leaves(leaves), in_order, strict=True)
        if isinstance(space, Box) and values.size
    )


def _badly_scaled(space: Box, values: Array) -> bool:
    """Where the values are all zero, the bounds stand in for them."""
    if holds_bytes(space):  # They are divided by 255, which leaves small codes near zero.
        return not is_image(space) and bool(0 < values.max() < 16)
    sizes = np.abs(values.astype(float)).max(0)
    bounds = np.maximum(np.abs(space.low.astype(float)), np.abs(space.high.astype(float)))
    sizes = np.where((sizes == 0) & (bounds < 1e30), bounds, sizes)
    tiny = (sizes > 0) & (sizes < (_SMALL if sizes.max() < _SMALL else _SMALL**2))
    return bool(sizes.max() > _LARGE or (tiny.any() and not is_image(space)) or tiny.all())


def _faint(space: Box, values: Array) -> bool:
    """Whether a number varies, but by little beside 1 or its own offset. An image counts whole."""
    values = values.astype(float)
    spread, size = np.ptp(values, 0), np.maximum(np.abs(values).max(0), 1)
    if is_image(space):
        spread, size = spread.max(), size.max()
    return bool(((spread > _ROUNDING * size) & (spread < _SMALL * size)).any())

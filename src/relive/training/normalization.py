"""Turning normalisation on for observations that a network could not learn from as they are."""

import logging
from contextlib import suppress
from copy import deepcopy

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from relive.base import nested
from relive.base.experience import Act, Decision, Transitions, Waiting
from relive.base.masks import as_given, mask_of
from relive.base.nested import Array, Nested
from relive.base.peers import Peers
from relive.base.spaces import leaf_spaces
from relive.collect.checks import BadValueError
from relive.collect.environments import EnvFactory
from relive.collect.global_random import seeded_globals
from relive.collect.source import Source
from relive.learners.learner import Algorithm, has_own_network
from relive.learners.off_policy import OffPolicy
from relive.policies.inputs import holds_bytes, is_image
from relive.policies.policy import Spaces
from relive.runs.layers import Layer, found

logger = logging.getLogger("relive")

_SETTING = "normalize_observations"
_SMALL, _LARGE = 1e-3, 100.0
_ROUNDING = 1e-12
_TRIAL_STEPS, _WATCHED_STEPS = 64, 256


def is_undecided(algorithm: Algorithm) -> bool:
    """Whether normalisation is off, and nobody chose that or brought a network."""
    own_network = has_own_network(algorithm)
    return not (own_network or _SETTING in algorithm.chosen() or getattr(algorithm, _SETTING, True))


def normalization_for(
    algorithm: Algorithm, spaces: Spaces, first: Nested, spare: EnvFactory | None, peers: Peers
) -> list[Layer]:
    """Normalisation, if nobody has decided and the observations need it."""
    if not (is_undecided(algorithm) and peers.broadcast(needs_normalization(spaces, first, spare))):
        return []
    logger.info("The observations are far from unit size, so they will be normalised.")
    return [found("observations are far from unit size", algorithm={_SETTING: True})]


def needs_normalization(spaces: Spaces, first: Nested, spare: EnvFactory | None) -> bool:
    """Judged by the first observations, and then by some random steps in a `spare` environment.

    First observations alone are often zeros, and do not show how much a number varies.
    """
    if _misfit(spaces, first, over_time=False):
        return True
    can_draw = mask_of(spaces.observation) is None or isinstance(spaces.action, Discrete)
    if spare is None or not can_draw or not _has_numbers(spaces):
        return False
    with suppress(BadValueError):  # The run will meet that itself, and save before it stops.
        return bool(_misfit(spaces, _seen_at_random(spare), over_time=True))
    return False


def watched(source: Source, algorithm: Algorithm) -> Source:
    """`source`, with a warning if its early steps show that normalisation was needed after all."""
    spaces = Spaces.of(source)
    in_doubt = isinstance(algorithm, OffPolicy) and is_undecided(algorithm) and _has_numbers(spaces)
    return _Watched(source, spaces) if in_doubt else source


class _Watched:
    def __init__(self, source: Source, spaces: Spaces) -> None:
        self._source, self._spaces = source, spaces
        self.observation_space, self.action_space = spaces
        self.num_envs = source.num_envs
        self.pop_episodes, self.close = source.pop_episodes, source.close
        self.state_dict, self.load_state_dict = source.state_dict, source.load_state_dict
        self._seen: list[Nested] = []
        self._left = _WATCHED_STEPS

    def collect(self, act: Act) -> Transitions:
        step = self._source.collect(act)
        if self._left > 0:
            self._seen.append(step.next_obs)
            self._left -= len(step.env_ids)
            if self._left <= 0:
                self._judge()
        return step

    def _judge(self) -> None:
        seen, self._seen = nested.concatenate(self._seen), []
        if name := _misfit(self._spaces, seen, over_time=True):
            logger.warning(
                f"The {name} is far from unit size, or barely varies, so the network may not learn "
                f"from it. Train with {_SETTING}=True (--normalize-observations)."
            )


def _seen_at_random(env_factory: EnvFactory) -> Nested:
    with (
        seeded_globals(0),
        torch.random.fork_rng(devices=[]),
        env_factory.opened(1, 0, training=False) as source,
    ):
        space = deepcopy(source.action_space)
        space.seed(0)

        def act(waiting: Waiting) -> Decision:
            masks = mask_of(waiting.obs)
            legal = [None] * len(waiting.env_ids) if masks is None else (masks != 0).astype(np.int8)
            return Decision(nested.stack([space.sample(mask) for mask in legal]))

        return nested.concatenate([source.collect(act).next_obs for _ in range(_TRIAL_STEPS)])


def _has_numbers(spaces: Spaces) -> bool:
    leaves = nested.leaves(leaf_spaces(as_given(spaces.observation)))
    return any(isinstance(one, Box) and not (is_image(one) and holds_bytes(one)) for one in leaves)


def _misfit(spaces: Spaces, obs: Nested, *, over_time: bool) -> str | None:
    """The name of the first part of a batch that needs normalisation."""
    leaves = leaf_spaces(as_given(spaces.observation))
    in_order = nested.leaves(nested.apply(lambda _, values: values, leaves, as_given(obs)))
    for (path, space), values in zip(nested.items(leaves), in_order, strict=True):
        readable = isinstance(space, Box) and values.size
        if readable and (_badly_scaled(space, values) or (over_time and _faint(space, values))):
            return nested.describe("observation", path)
    return None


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

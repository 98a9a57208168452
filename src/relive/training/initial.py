"""Starting a run from another's weights, so that it first acts as they did."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space, Tuple

from relive.agents.matching import require_key_order, require_meaning
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.masks import as_given
from relive.base.spaces import leaf_spaces
from relive.learners.learner import Algorithm
from relive.policies.actor_critic import ActorCritic
from relive.policies.history import HistoryPolicy
from relive.policies.policy import Policy, Spaces
from relive.policies.scaling import ActionScale, BoxScale
from relive.runs.layers import Layer, Rank
from relive.runs.weights import OtherNetworkError, Weights
from relive.training.progress import announce


def inherited(source: Weights, kind: type[Algorithm]) -> list[Layer]:
    """What a run takes from `source`: its network, and all settings if it goes on alike."""
    if _is_imported(source) and (needed := source.description["algorithm"]) != kind.name:
        raise UsageError(f"Only {needed} can train on from the imported model in {source.path}.")
    stored = source.settings
    network = {name: stored.get(name, usual) for name, usual in kind.architecture().items()}
    settings = stored
    if source.description["algorithm"] != kind.name:
        successor = source.algorithm().continued()
        settings = successor.chosen() if isinstance(successor, kind) else {}
    settings = {name: settings[name] for name in settings.keys() & kind.names()}
    return [
        Layer(Rank.SOURCE, "init_from", algorithm=settings),
        Layer(
            Rank.SOURCE, "chosen: to explore as init_from did", algorithm=kind.fine_tuning(stored)
        ),
        Layer(
            Rank.NETWORK,
            "init_from",
            {"info_mask": source.traits.info_mask or None},
            {name: value for name, value in network.items() if value is not None},
        ),
    ]


def _is_imported(source: Weights) -> bool:
    """Its `network` then describes every layer, for one algorithm and one pair of spaces."""
    return ":" in source.settings["network"]


def start_from(source: Weights, policy: Policy, algorithm: Algorithm, spaces: Spaces) -> None:
    """Give `policy` the weights, or refuse if they would mean something else in it."""
    try:
        source.load_into(policy, new_run=True)
    except OtherNetworkError:
        if (theirs := source.description["algorithm"]) == algorithm.name:
            _require_same(source, algorithm, algorithm.architecture())
            raise
        raise UsageError(
            f"The weights in {source.path} are for another network: {theirs}'s, which "
            f"{algorithm.name} does not build here. Name no algorithm to go on from them, or train "
            f"{algorithm.name} without init_from."
        ) from None
    _require_same(source, algorithm, {"action_gain": 1.0})  # No tensor shows it.
    algorithm.start_exploring(policy)
    found, expected = (
        Spaces(_unmasked(one.observation), one.action) for one in (spaces, source.spaces)
    )
    require_key_order(found, expected)
    # An application's network may serve problems of any size.
    if algorithm.network == "auto" or _is_imported(source):
        require_meaning(found, expected)
    hidden = source.settings.get("hidden")
    if _is_imported(source) and list(algorithm.values().get("hidden", ())) != hidden:
        raise UsageError(f"The model in {source.path} has hidden={hidden}. Leave hidden unset.")
    _keep_action_ranges(source, policy)
    policy = policy.inner if isinstance(policy, HistoryPolicy) else policy
    if not isinstance(policy, ActorCritic):
        return
    activation = source.settings.get("activation", "tanh")
    if getattr(algorithm, "activation", "tanh") != activation:
        raise UsageError(f"The weights in {source.path} need the activation {activation}.")
    if source.description["algorithm"] != algorithm.name:
        _match_action_scale(source, policy, algorithm)


def _require_same(source: Weights, algorithm: Algorithm, usual: Mapping[str, Any]) -> None:
    """Name one of these settings that differs. Its usual value holds where it is missing."""
    stored, own = source.settings, algorithm.values()
    for name, otherwise in usual.items():
        theirs, ours = stored.get(name, otherwise), own.get(name, otherwise)
        if theirs is not None and not np.array_equal(theirs, ours):
            raise UsageError(
                f"The weights in {source.path} are for another network: one with {name}={theirs}, "
                f"not {ours}. Train with their settings, or without init_from."
            ) from None


def _unmasked(space: Space[Any]) -> Space[Any]:
    """Masks reach no network. Each part of a tuple, as for a game's groups, may have its own."""
    return Tuple(map(as_given, space)) if isinstance(space, Tuple) else as_given(space)


def _keep_action_ranges(source: Weights, policy: Policy) -> None:
    """Weights without a stored map scale actions to their own bounds, not to the new ones."""
    scales = {name: one for name, one in policy.named_modules() if isinstance(one, BoxScale)}
    boxes = [
        one for one in nested.leaves(leaf_spaces(source.spaces.action)) if isinstance(one, Box)
    ]
    for (name, scale), box in zip(scales.items(), boxes, strict=False):
        if f"{name}.map" not in source.tensors and box.shape == scale.center.shape:
            theirs = BoxScale(box)
            theirs.load_state_dict({})
            if not np.array_equal(theirs.arrays, scale.arrays):
                scale.set(*theirs.arrays)
                announce(
                    f"Actions keep the range that they have in {source.path}, {box}. For the "
                    "environment's whole range, train on the log with --env."
                )


def _match_action_scale(source: Weights, policy: ActorCritic, algorithm: Algorithm) -> None:
    scale: ActionScale | None = getattr(source.build(encoder=algorithm.encoder), "scale", None)
    if scale is None and policy.scale is not None:
        policy.scale.make_identity()
    elif scale is not None and policy.scale is None and not scale.is_identity:
        raise UsageError(
            f"The weights in {source.path} give actions in [-1, 1], to be scaled to the space's "
            f"bounds, which {algorithm.name} does not do. Go on with the algorithm that they had."
        )

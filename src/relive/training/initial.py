"""Starting a run from another's weights, so that it first acts as they did."""

from typing import Any

from relive.agents.matching import require_key_order, require_meaning
from relive.base.errors import UsageError
from relive.base.masks import as_given
from relive.learners.learner import Algorithm
from relive.policies.actor_critic import ActorCritic
from relive.policies.policy import Policy, Spaces
from relive.policies.scaling import ActionScale
from relive.runs.config import Layer
from relive.runs.weights import Weights

_ARCHITECTURE: dict[str, Any] = {
    "network": "auto",
    "hidden": None,
    "activation": "tanh",
    "memory": 0,
    "autoregressive": False,
    "dueling": False,
    "quantiles": 0,
    "layer_norm": False,
    "bins": 0,
    "advantage_learning": 0.0,
    "normalize_observations": False,
    "normalize_rewards": None,
    "goal_offset": False,
}
"""The settings that shape a network or its outputs, with what holds where one is lacking."""


def inherited(source: Weights, kind: type[Algorithm]) -> Layer:
    """The settings that a run takes from `source`, unless it is given others."""
    if _is_imported(source) and (needed := source.description["algorithm"]) != kind.name:
        raise UsageError(f"Only {needed} can train on from the imported model in {source.path}.")
    names = kind.names()
    shared = {name: value for name, value in _architecture(source).items() if name in names}
    return {
        kind.name: {name: value for name, value in shared.items() if value is not None}
        | kind.fine_tuning(source.settings),
        "run": {"info_mask": source.traits.info_mask or None},
    }


def _is_imported(source: Weights) -> bool:
    """Its `network` then describes every layer, for one algorithm and one pair of spaces."""
    return ":" in _architecture(source)["network"]


def _architecture(source: Weights) -> dict[str, Any]:
    stored = source.settings
    return {name: stored.get(name, otherwise) for name, otherwise in _ARCHITECTURE.items()}


def start_from(source: Weights, policy: Policy, algorithm: Algorithm, spaces: Spaces) -> None:
    """Give `policy` the weights, or refuse if they would mean something else in it."""
    source.load_into(policy)
    algorithm.start_exploring(policy)
    found, expected = (
        Spaces(as_given(one.observation), one.action) for one in (spaces, source.spaces)
    )
    require_key_order(found, expected)
    # An application's network may serve problems of any size.
    if algorithm.network == "auto" or _is_imported(source):
        require_meaning(found, expected)
    hidden = _architecture(source)["hidden"]
    if _is_imported(source) and list(getattr(algorithm, "hidden", hidden)) != hidden:
        raise UsageError(f"The model in {source.path} has hidden={hidden}. Leave hidden unset.")
    if not isinstance(policy, ActorCritic):
        return
    activation = _architecture(source)["activation"]
    if getattr(algorithm, "activation", _ARCHITECTURE["activation"]) != activation:
        raise UsageError(f"The weights in {source.path} need the activation {activation}.")
    if source.description["algorithm"] != algorithm.name:
        _match_action_scale(source, policy, algorithm)


def _match_action_scale(source: Weights, policy: ActorCritic, algorithm: Algorithm) -> None:
    scale: ActionScale | None = getattr(source.build(encoder=algorithm.encoder), "scale", None)
    if scale is None and policy.scale is not None:
        policy.scale.make_identity()
    elif scale is not None and policy.scale is None and not scale.is_identity:
        raise UsageError(
            f"The weights in {source.path} give actions in [-1, 1], to be scaled to the space's "
            f"bounds, which {algorithm.name} does not do. Go on with the algorithm that they had."
        )

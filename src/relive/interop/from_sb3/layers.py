"""Finding the layers of each of SB3's policies in its `state_dict`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from relive.base.errors import UsageError
from relive.interop.from_sb3.archive import Model
from relive.interop.from_sb3.spaces import WHOLE
from relive.policies.encoders import NATURE

_DETERMINISTIC_NOISE = 0.1
"""The deviation with which the actor of TD3 or DDPG explores when it trains on."""
_TYPICAL_UNIT = 0.5
"""The size of a hidden unit's output, from which gSDE's noise is estimated."""
# Target networks, further critics, second names of extractors, and a network for noise alone.
_NOT_NEEDED = (
    "actor_target.",
    "critic_target.",
    "q_net_target.",
    "critic.qf",
    "features_extractor.",
    "sde_features_extractor.",
    "actor.sde_features_extractor.",
)


class Layer(NamedTuple):
    """A linear layer or a convolution."""

    weight: Tensor
    bias: Tensor


@dataclass(frozen=True)
class Layers:
    """A policy's weights, arranged as relive's networks have them."""

    actor_cnns: dict[str, list[Layer]]
    """By key of the observation."""
    actor: list[Layer]
    """Up to logits, means or action values. A squashed policy's log deviations follow its means."""
    critic_cnns: dict[str, list[Layer]] = field(default_factory=dict)
    """Empty if the critic has none of its own."""
    critics: list[list[Layer]] = field(default_factory=list)
    shared: list[Layer] = field(default_factory=list)
    log_std: Tensor | None = None
    """Of an actor-critic's Box actions."""


def read_layers(model: Model, keys: Iterable[str]) -> Layers:
    """The layers of a model whose observation has these keys. Unknown weights are refused."""
    state = _StateDict(model.tensors, list(keys))
    if model.on_policy:
        layers = _actor_critic(state)
    elif model.family == "DQN":
        layers = Layers(state.cnns("q_net.features_extractor"), state.mlp("q_net.q_net"))
    else:
        layers = _squashed(state, _sac_actor(state) if model.family == "SAC" else _td3_actor(state))
    for name in state.unread:
        if not name.startswith(_NOT_NEEDED):
            raise UsageError(f"It has a weight '{name}' that no standard policy has.")
    return layers


class _StateDict:
    def __init__(self, tensors: dict[str, Tensor], keys: list[str]) -> None:
        self.unread, self._keys = dict(tensors), keys

    def has(self, prefix: str) -> bool:
        return f"{prefix}.weight" in self.unread

    def tensor(self, name: str) -> Tensor:
        if name not in self.unread:
            raise UsageError(f"It lacks the weight '{name}' of a standard policy.")
        if not self.unread[name].isfinite().all():
            raise UsageError(f"Its weight '{name}' holds NaN or infinity: its training diverged.")
        return self.unread.pop(name)

    def layer(self, prefix: str, rank: int = 2) -> Layer:
        weight, bias = self.tensor(f"{prefix}.weight"), self.tensor(f"{prefix}.bias")
        if weight.ndim != rank or bias.shape != weight.shape[:1] or not weight.numel():
            raise UsageError(f"Its layer '{prefix}' is not that of a standard policy.")
        return Layer(weight, bias)

    def hidden(self, prefix: str) -> list[Layer]:
        """The linear layers of a `Sequential`, in which an activation follows each."""
        layers: list[Layer] = []
        while self.has(name := f"{prefix}.{2 * len(layers)}"):
            layers.append(self.layer(name))
        return layers

    def mlp(self, prefix: str) -> list[Layer]:
        """As `hidden`, where there must be an output layer at least."""
        return self.hidden(prefix) or [self.layer(f"{prefix}.0")]

    def cnns(self, prefix: str) -> dict[str, list[Layer]]:
        homes = {k: prefix if k == WHOLE else f"{prefix}.extractors.{k}" for k in self._keys}
        return {key: self._cnn(home) for key, home in homes.items() if self.has(f"{home}.cnn.0")}

    def _cnn(self, prefix: str) -> list[Layer]:
        convolutions = [self.layer(f"{prefix}.cnn.{2 * i}", rank=4) for i in range(len(NATURE))]
        weight, bias = self.layer(f"{prefix}.linear.0")
        channels = len(convolutions[-1].bias)
        if weight.shape[1] % channels:
            raise UsageError(f"Its layer '{prefix}.linear.0' is not that of a standard policy.")
        # SB3 flattens the last feature maps with their channels first, and relive with them last.
        reordered = weight.unflatten(1, (channels, -1)).transpose(1, 2).flatten(1)
        return [*convolutions, Layer(reordered, bias)]


def _actor_critic(state: _StateDict) -> Layers:
    # Before SB3 1.7 there was one extractor. Since then it has three names, unless there are two.
    actor_cnns = state.cnns("pi_features_extractor") or state.cnns("features_extractor")
    critic_cnns = state.cnns("vf_features_extractor")
    actor = [*state.hidden("mlp_extractor.policy_net"), state.layer("action_net")]
    log_std = state.tensor("log_std") if "log_std" in state.unread else None
    return Layers(
        actor_cnns,
        actor,
        {} if _same(actor_cnns, critic_cnns) else critic_cnns,
        [[*state.hidden("mlp_extractor.value_net"), state.layer("value_net")]],
        state.hidden("mlp_extractor.shared_net"),
        None if log_std is None else _per_action(log_std, actor[-1]),
    )


def _same(first: dict[str, list[Layer]], second: dict[str, list[Layer]]) -> bool:
    ours, theirs = (
        [t for cnn in c.values() for layer in cnn for t in layer] for c in (first, second)
    )
    return len(ours) == len(theirs) and all(map(torch.equal, ours, theirs))


def _sac_actor(state: _StateDict) -> list[Layer]:
    hidden = state.hidden("actor.latent_pi")
    mean = state.layer("actor.mu.0" if state.has("actor.mu.0") else "actor.mu")
    if state.has("actor.log_std"):
        return [*hidden, _joined(mean, state.layer("actor.log_std"))]
    return [*hidden, _with_constant_noise(mean, _per_action(state.tensor("actor.log_std"), mean))]


def _td3_actor(state: _StateDict) -> list[Layer]:
    *hidden, mean = state.mlp("actor.mu")
    log_std = torch.full_like(mean.bias, math.log(_DETERMINISTIC_NOISE))
    return [*hidden, _with_constant_noise(mean, log_std)]


def _squashed(state: _StateDict, actor: list[Layer]) -> Layers:
    first = state.mlp("critic.qf0")
    twins = [first, state.hidden("critic.qf1") or first]
    actor_cnns = state.cnns("actor.features_extractor")
    return Layers(actor_cnns, actor, state.cnns("critic.features_extractor") or actor_cnns, twins)


def _per_action(log_std: Tensor, mean: Layer) -> Tensor:
    """gSDE has a deviation for each hidden unit, whose variances add up. relive has no gSDE."""
    if log_std.ndim == 2:
        log_std = (2 * log_std).logsumexp(0) / 2 + math.log(_TYPICAL_UNIT)
    if log_std.shape not in (mean.bias.shape, (1,)):
        raise UsageError("Its log_std does not fit its actions.")
    return log_std.expand_as(mean.bias)


def _with_constant_noise(mean: Layer, log_std: Tensor) -> Layer:
    return _joined(mean, Layer(torch.zeros_like(mean.weight), log_std))


def _joined(mean: Layer, log_std: Layer) -> Layer:
    if mean.weight.shape != log_std.weight.shape:
        raise UsageError("Its log_std does not fit its actions.")
    return Layer(torch.cat([mean.weight, log_std.weight]), torch.cat([mean.bias, log_std.bias]))

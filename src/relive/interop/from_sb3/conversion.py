"""From an SB3 model to relive's settings, and to a policy that acts as the model does."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from relive.base.errors import UsageError
from relive.base.masks import as_given
from relive.interop.from_sb3.architecture import Activation, Architecture, Part
from relive.interop.from_sb3.archive import Model, class_name
from relive.interop.from_sb3.layers import Layer, Layers, read_layers
from relive.interop.from_sb3.networks import (
    FixedStandardization,
    ImportedActorCritic,
    ImportedSquashedPolicy,
    PartReader,
)
from relive.interop.from_sb3.spaces import channels_first, is_image, parts_of
from relive.interop.from_sb3.vecnormalize import Normalization, Statistics
from relive.learners.dqn import DQN
from relive.learners.learner import Algorithm
from relive.learners.ppo import PPO
from relive.learners.sac import SAC
from relive.policies.policy import Policy, Spaces

_LACKING = {"normalize_rewards": False, "layer_norm": False, "bins": 0, "actor_every": 1}
"""The parts of relive's DQN and SAC that SB3's lack."""
# SB3's settings that mean the same as one of relive's.
_COMMON = {name: name for name in ("gamma", "learning_rate", "batch_size", "max_grad_norm")}
_OFF_POLICY = _COMMON | {"buffer_size": "capacity", "n_steps": "n_step"}
_SETTINGS: dict[str, dict[str, str]] = {
    "ppo": _COMMON
    | {
        "n_steps": "rollout_steps",
        "n_epochs": "epochs",
        "gae_lambda": "gae_lambda",
        "ent_coef": "entropy_weight",
        "vf_coef": "value_weight",
    },
    "dqn": _OFF_POLICY | {"exploration_final_eps": "final_epsilon"},
    "sac": _OFF_POLICY | {"tau": "tau"},
}


def convert(
    model: Model, normalization: Normalization, saved: Spaces, spaces: Spaces
) -> tuple[Algorithm, Policy]:
    """The model for an environment with `spaces`, which fit those that it was `saved` with."""
    trained_on, given = parts_of(saved.observation), parts_of(as_given(spaces.observation))
    if not normalization.observations.keys() <= trained_on.keys():
        raise UsageError("The VecNormalize file is for other observations than the model's.")
    activation = _activation(model)
    layers = read_layers(model, trained_on)
    parts = [
        Part(
            key=key,
            image=(space.shape or ()) if is_image(space) else (),
            channels_last=not is_image(space) and given[key].shape != space.shape,
            normalized=key in normalization.observations,
            frames=_frames(normalization.observations.get(key), space),
            pixels=is_image(space) and bool(model.policy_kwargs.get("normalize_images", True)),
            cnn_features=_cnn_features(layers.actor_cnns.get(key), space),
        )
        for key, space in trained_on.items()
    ]
    architecture = _architecture(model, layers, parts, activation, saved)
    algorithm = _algorithm(model, architecture, normalization)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        policy = algorithm.make_policy(spaces).eval()
        _fill_layers(policy, layers)
        _fill_statistics(policy, normalization.observations)
    return algorithm, policy


def _frames(statistics: Statistics | None, space: Space[Any]) -> int:
    """Over 1 for `VecFrameStack(VecNormalize(env))`, whose statistics are those of one frame."""
    one, stack = statistics.mean.shape if statistics else (), space.shape or ()
    is_stack = one and stack and one[:-1] == stack[:-1] and one[-1] and stack[-1] % one[-1] == 0
    return stack[-1] // one[-1] if is_stack else 1


def _cnn_features(cnn: list[Layer] | None, space: Space[Any]) -> int:
    if cnn and not (space.shape and len(space.shape) == 3 and min(space.shape[1:]) >= 36):
        raise UsageError(f"Its CNN cannot have read {space}.")
    return len(cnn[-1].bias) if cnn else 0


def _architecture(
    model: Model, layers: Layers, parts: list[Part], activation: Activation, saved: Spaces
) -> Architecture:
    sizes = {key: flatdim(space) for key, space in parts_of(saved.observation).items()}
    features = sum(part.cnn_features or sizes[part.key] for part in parts)
    shared = _widths(features, layers.shared)
    features = (features, *shared)[-1]
    critic_inputs = features + (0 if model.on_policy else flatdim(saved.action))
    options = model.policy_kwargs
    # With gSDE, and only then, a Hardtanh follows the layer of SAC's means.
    clips_mean = model.family == "SAC" and "actor.mu.0.weight" in model.tensors
    return Architecture(
        algorithm="ppo" if model.on_policy else "dqn" if model.family == "DQN" else "sac",
        activation=activation,
        parts=tuple(parts),
        shared=shared,
        actor=_widths(features, layers.actor)[:-1],
        critic=_widths(critic_inputs, layers.critics[0])[:-1] if layers.critics else (),
        separate_cnns=model.on_policy and bool(layers.critic_cnns),
        squash=model.on_policy and bool(options.get("squash_output") and model.data.get("use_sde")),
        clip_mean=options.get("clip_mean", 2.0) if clips_mean else 0.0,
    )


def _widths(inputs: int, layers: Sequence[Layer]) -> tuple[int, ...]:
    widths = [inputs]
    for layer in layers:
        outputs, found = layer.weight.shape
        if found != widths[-1]:
            raise UsageError(f"One of its layers reads {found} values where {widths[-1]} arrive.")
        widths.append(outputs)
    return tuple(widths[1:])


def _activation(model: Model) -> Activation:
    if "activation_fn" not in model.policy_kwargs:
        return "Tanh" if model.on_policy else "ReLU"
    found = class_name(model.policy_kwargs["activation_fn"])
    known: tuple[Activation, ...] = get_args(Activation)
    for name in known:
        if found == f"{getattr(nn, name).__module__}.{name}":
            return name
    raise UsageError(f"Its activation_fn is {found}, not one of torch.nn's {', '.join(known)}.")


def _algorithm(model: Model, architecture: Architecture, normalization: Normalization) -> Algorithm:
    kinds: dict[str, type[Algorithm]] = {"ppo": PPO, "dqn": DQN, "sac": SAC}
    kind = kinds[architecture.algorithm]
    settings: dict[str, Any] = {
        **{name: off for name, off in _LACKING.items() if kind.off_policy and name in kind.names()},
        "network": architecture.to_setting(),
        "hidden": architecture.shared + architecture.actor,
        "normalize_observations": bool(normalization.observations),
    }
    if kind is DQN:
        settings |= {"advantage_learning": 0.0, "dueling": False, "huber": True}
    if model.on_policy:
        settings["normalize_rewards"] = normalization.reward_scale != 1
        settings["activation"] = "tanh" if architecture.activation == "Tanh" else "relu"
    algorithm = kind(**settings)
    for theirs, ours in _SETTINGS[architecture.algorithm].items():
        # A schedule is code, and is left behind.
        with contextlib.suppress(KeyError, OverflowError, UsageError):
            algorithm = dataclasses.replace(algorithm, **{ours: model.data[theirs]})
    return algorithm


def _fill_layers(policy: Policy, layers: Layers) -> None:
    actor_cnns, critic_cnns = (
        [layer for cnn in cnns.values() for layer in cnn]
        for cnns in (layers.actor_cnns, layers.critic_cnns)
    )
    actor = actor_cnns + layers.shared + layers.actor
    critics = critic_cnns + [layer for critic in layers.critics for layer in critic]
    if isinstance(policy, ImportedActorCritic):
        _fill(nn.ModuleList([policy.trunk, policy.actor, policy.head]), actor)
        _fill(policy.critic, critics)
        if policy.head.log_std is not None and layers.log_std is not None:
            _copy(policy.head.log_std, layers.log_std)
    elif isinstance(policy, ImportedSquashedPolicy):
        _fill(policy.actor, actor)
        _fill(policy.critics, critics)
    else:
        _fill(policy, actor)


def _fill(network: nn.Module, layers: list[Layer]) -> None:
    modules = [module for module in network.modules() if isinstance(module, nn.Linear | nn.Conv2d)]
    if len(modules) != len(layers):
        raise UsageError("Its layers are not those of a standard policy.")
    for module, layer in zip(modules, layers, strict=True):
        assert module.bias is not None
        _copy(module.weight, layer.weight)
        _copy(module.bias, layer.bias)


def _copy(target: Tensor, source: Tensor) -> None:
    if target.shape != source.shape:
        raise UsageError(
            f"It has a weight of shape {list(source.shape)} where its spaces call for "
            f"{list(target.shape)}."
        )
    target.copy_(source)


def _fill_statistics(policy: Policy, statistics: dict[str, Statistics]) -> None:
    for reader in policy.modules():
        if isinstance(reader, PartReader) and reader.part.normalized:
            mean, deviation, clip = statistics[reader.part.key]
            mean, deviation = (np.tile(each, reader.part.frames) for each in (mean, deviation))
            if mean.shape != reader.shape == channels_first(mean.shape):
                mean, deviation = np.moveaxis(mean, 2, 0), np.moveaxis(deviation, 2, 0)
            if mean.shape != reader.shape or not isinstance(reader.convert, FixedStandardization):
                raise UsageError(
                    f"The VecNormalize file is for observations of shape {mean.shape}, but the "
                    f"model's have {reader.shape}. Pass the file that was saved with this model."
                )
            values = {"mean": mean, "deviation": deviation, "clip": np.array(clip)}
            reader.convert.load_state_dict({name: torch.tensor(v) for name, v in values.items()})

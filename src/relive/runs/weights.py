"""Weights files: safetensors whose metadata says how to rebuild the network around them."""

import dataclasses
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import safetensors
import safetensors.torch
import torch
from torch import nn

from relive.actions.spaces import from_json, to_json
from relive.base.errors import UsageError
from relive.base.files import PathLike, atomic_write
from relive.base.nested import Array
from relive.learners.history import policy_for
from relive.learners.learner import Algorithm
from relive.policies.inputs import StandardizedImage
from relive.policies.policy import Policy, Spaces
from relive.runs import attributes, migrate
from relive.runs.algorithms import AlgorithmLike, class_name, stored_class, stored_settings
from relive.runs.folder import RunFolder
from relive.runs.weights_file import RawTensor, checked, checksum, naming_damage

_KNOWN_MASKS = "relive.known_masks"


class OtherNetworkError(UsageError):
    """Weights have other layers than the policy that was to take them."""


@dataclass
class Traits:
    """What an agent needs from its training, besides its policy."""

    info_mask: bool | None = False
    """Whether its masks came in `info`. None if there were none to obey or to ignore."""
    known_masks: Array | None = None
    """The table of `agents.known_masks`, if it has one."""
    reward_scale: float = 1.0
    """What its values are multiplied by, to be in the units of the reward."""
    gap_scale: float = 1.0
    """What an action's gap to the best is multiplied by, to undo advantage learning."""
    limits: Mapping[str, float] | None = None
    """Those that it was trained within."""
    samples: bool = False
    """Whether it keeps them with sampled actions, and not with the likeliest."""
    most_steps: int | None = None
    """With a history: more steps than this are unlikely to be a single episode."""


@dataclass(frozen=True)
class PolicyFactory:
    """What it takes to build a policy."""

    algorithm: Algorithm
    spaces: Spaces
    traits: Traits = field(default_factory=Traits)
    reward_scale: Callable[[], float] = lambda: 1.0
    most_steps: Callable[[], int | None] = lambda: None
    """These two give their traits as they are at the time of saving."""
    adapted: Callable[[], Mapping[str, Any]] = dict
    """Gives the settings that the learner has changed, such as a raised discount."""
    imported_from: str | None = None
    """The other library's algorithm, for weights that relive has not trained."""

    def build(self) -> Policy:
        """A policy with fresh weights."""
        policy = policy_for(self.algorithm, self.spaces).eval()
        for module in policy.modules():
            if isinstance(module, StandardizedImage):
                module.register_load_state_dict_pre_hook(migrate.image_statistics)  # type: ignore[no-untyped-call]
        return policy

    def describe(self, step: int, score: float | None = None) -> dict[str, Any]:
        """The metadata of a weights file."""
        return {
            "format": migrate.FORMAT_VERSION,
            "algorithm": self.algorithm.name,
            "algorithm_class": class_name(type(self.algorithm)),
            "settings": {**stored_settings(self.algorithm), **self.adapted()},
            "own_encoder": self.algorithm.encoder is not None,
            "observation_space": to_json(self.spaces.observation),
            "action_space": to_json(self.spaces.action),
            "info_mask": self.traits.info_mask,
            "reward_scale": self.reward_scale(),
            "step": step,
            "score": score,
            **({"limits": dict(self.traits.limits)} if self.traits.limits else {}),
            **({"samples": True} if self.traits.samples else {}),
            **({"most_steps": most} if (most := self.most_steps()) else {}),
            **({"imported_from": self.imported_from} if self.imported_from else {}),
        }

    def snapshot(self, policy: Policy, step: int, score: float | None = None) -> "Weights":
        """A copy of the policy's weights as they are now."""
        tensors = {
            name: tensor.to("cpu", copy=True).contiguous()
            for name, tensor in policy.state_dict().items()
        }
        if self.algorithm.encoder is not None:
            tensors |= attributes.attributes_of(policy)
        return self.with_known_masks(Weights(Path(), tensors, self.describe(step, score)))

    def with_known_masks(self, weights: "Weights") -> "Weights":
        """Earlier weights, with what has been learned of the environment's masks since."""
        if self.traits.known_masks is None:
            return weights
        table = {_KNOWN_MASKS: torch.tensor(self.traits.known_masks)}
        return dataclasses.replace(weights, tensors=weights.tensors | table)

    def save(self, path: Path, policy: Policy, step: int, score: float | None = None) -> None:
        """Write a weights file."""
        self.snapshot(policy, step, score).write(path)

    def restored(self, weights: "Weights") -> Policy:
        """A new policy with these weights. The user's encoder and torch's generator are left."""
        with torch.random.fork_rng(devices=[]):
            policy = dataclasses.replace(self, algorithm=deepcopy(self.algorithm)).build()
        weights.load_into(policy)
        return policy


def _raw(tensors: dict[str, torch.Tensor]) -> Iterator[RawTensor]:
    for name, tensor in tensors.items():
        content = tensor.reshape(-1).view(torch.uint8).numpy().data
        yield RawTensor(name, str(tensor.dtype), list(tensor.shape), content)


def _require_latest_will_do(folder: RunFolder) -> None:
    """A run has no best weights before its first evaluation, and an imported model has none."""
    latest, instead = Weights.read(folder.latest), "the latest weights with best=False (--no-best)"
    if limits := latest.traits.limits:
        raise UsageError(
            f"{folder.path} has no weights that are known to keep its limits, {limits}. Train on "
            f"with relive resume, or take {instead}, which may break them."
        )
    if folder.metrics.exists():
        is_lost = b'"eval_return"' in folder.metrics.read_bytes()
    else:
        is_lost = latest.step > 0 and "imported_from" not in latest.description
    if is_lost:
        raise UsageError(f"{folder.best} is missing. Copy it too, or take {instead}.")


@dataclass(frozen=True)
class Weights:
    """The content of a weights file."""

    path: Path
    tensors: dict[str, torch.Tensor]
    description: dict[str, Any]
    given_class: AlgorithmLike | None = None
    """The algorithm's class, if the user has passed it."""

    @classmethod
    def read(
        cls, source: PathLike, *, best: bool = True, algorithm: AlgorithmLike | None = None
    ) -> Self:
        """From a file, or from a run folder: its best weights, or its latest."""
        if not isinstance(source, str | os.PathLike):
            raise UsageError(
                f"Expected a run folder or a weights file, not a {type(source).__name__}. What "
                "train returns has its folder as .folder, and its agent as .agent."
            )
        path = Path(source)
        if path.is_dir():
            folder = RunFolder(path)
            if best and not folder.best.exists() and folder.latest.exists():
                _require_latest_will_do(folder)
            path = folder.best if best and folder.best.exists() else folder.latest
        if not path.is_file():
            raise UsageError(f"There is no run at {source}: {path} does not exist.")
        with naming_damage(path), safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            description = checked(path, file.metadata(), _raw(tensors))
        return cls(path, tensors, description, algorithm)

    def write(self, path: Path) -> None:
        """Write them as a weights file."""
        description = {key: value for key, value in self.description.items() if key != "checksum"}
        description["checksum"] = checksum(description, _raw(self.tensors))
        with atomic_write(path) as file:
            file.write(safetensors.torch.save(self.tensors, {"relive": json.dumps(description)}))

    @property
    def step(self) -> int:
        """How long they had trained."""
        return int(self.description["step"])

    @property
    def score(self) -> float:
        """Their mean return in evaluation, or minus infinity if they had none."""
        return -math.inf if (score := self.description["score"]) is None else float(score)

    @property
    def of_a_game(self) -> bool:
        """Whether they are for several agents, and so for `relive.games` to build."""
        return bool(self.description.get("lineup"))

    @property
    def spaces(self) -> Spaces:
        """The spaces that the policy was built for."""
        return Spaces(*(from_json(self.description[f"{name}_space"]) for name in Spaces._fields))

    @property
    def traits(self) -> Traits:
        """What the file holds besides the policy."""
        table = self.tensors.get(_KNOWN_MASKS)
        masks = None if table is None else table.numpy().copy()
        scales = self.description["reward_scale"], 1 - self.settings.get("advantage_learning", 0.0)
        limits, samples = self.description.get("limits"), self.description.get("samples", False)
        most_steps = self.description.get("most_steps")
        return Traits(self.description["info_mask"], masks, *scales, limits, samples, most_steps)

    @property
    def settings(self) -> dict[str, Any]:
        """The algorithm's settings."""
        return dict(self.description["settings"])

    def algorithm(self) -> Algorithm:
        """The algorithm, with the settings that it had."""
        name, stored = self.description["algorithm"], self.description["algorithm_class"]
        kind, settings = stored_class(name, stored, self.given_class), self.settings
        if stored and self.given_class and class_name(kind) is None:  # It stands in for a subclass.
            settings = {name: settings[name] for name in settings.keys() & kind.names()}
        try:
            algorithm = kind(**settings)
        except (TypeError, UsageError) as error:
            raise UsageError(f"{self.path} is damaged, or from a newer relive. {error}") from error
        return algorithm

    def with_encoder(self, algorithm: Algorithm, encoder: nn.Module | None) -> Algorithm:
        """`algorithm` with the user's encoder, which these weights need exactly if they had one."""
        if self.description["own_encoder"] and encoder is None:
            raise UsageError(
                f"{self.path} was trained with an encoder of your own. In Python, pass a module "
                "like it again, as encoder=."
            )
        if encoder is not None and not self.description["own_encoder"]:
            raise UsageError(f"{self.path} was trained without an encoder of your own. Pass none.")
        return dataclasses.replace(algorithm, encoder=encoder)

    def build(self, algorithm: Algorithm | None = None, encoder: nn.Module | None = None) -> Policy:
        """A new policy with these weights, by default from the settings that they had.

        `encoder` and torch's generator stay as they are.
        """
        algorithm = self.with_encoder(algorithm or self.algorithm(), encoder)
        return PolicyFactory(algorithm, self.spaces, self.traits).restored(self)

    def load_into(self, policy: Policy, *, new_run: bool = False) -> None:
        """Give a policy these weights. In a `new_run`, the user's encoder keeps its settings."""
        own = {name: tensor for name, tensor in self.tensors.items() if name != _KNOWN_MASKS}
        held = {name: own.pop(name) for name in list(own) if name.startswith(attributes.PREFIX)}
        if spoilt := [name for name, tensor in own.items() if tensor.isnan().any()]:
            raise UsageError(f"The weights in {self.path} hold NaN, in {spoilt[0]}.")
        try:
            policy.load_state_dict(own)
        except RuntimeError as error:
            raise OtherNetworkError(
                f"The weights in {self.path} are for another network. Use the same spaces, "
                f"encoder and layer settings. {error}"
            ) from error
        if held:
            attributes.set_attributes(policy, held, arrays_only=new_run)

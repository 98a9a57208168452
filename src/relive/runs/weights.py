"""Weights files: safetensors whose metadata says how to rebuild the network around them."""

import dataclasses
import json
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors
import safetensors.torch
import torch
from torch import nn

from relive.actions.spaces import from_json, to_json
from relive.base import plugins
from relive.base.errors import UsageError
from relive.base.files import PathLike, atomic_write
from relive.learners.learner import Algorithm
from relive.policies.policy import Policy, Spaces
from relive.runs.config import stored_settings
from relive.runs.folder import RunFolder

FORMAT_VERSION = 1


@dataclass(frozen=True)
class PolicyFactory:
    """What it takes to build a policy."""

    algorithm: Algorithm
    spaces: Spaces

    def build(self) -> Policy:
        return self.algorithm.make_policy(self.spaces).eval()

    def save(self, path: Path, policy: Policy, step: int, score: float | None = None) -> None:
        description = {
            "format": FORMAT_VERSION,
            "algorithm": self.algorithm.name,
            "settings": stored_settings(self.algorithm),
            "own_encoder": self.algorithm.encoder is not None,
            "observation_space": to_json(self.spaces.observation),
            "action_space": to_json(self.spaces.action),
            "step": step,
            "score": score,
        }
        tensors = {
            name: tensor.to("cpu", copy=True).contiguous()
            for name, tensor in policy.state_dict().items()
        }
        with atomic_write(path) as file:
            file.write(safetensors.torch.save(tensors, {"relive": json.dumps(description)}))


@dataclass(frozen=True)
class Weights:
    """The content of a weights file."""

    path: Path
    tensors: dict[str, torch.Tensor]
    description: dict[str, Any]

    @classmethod
    def read(cls, source: PathLike, *, best: bool = True) -> Self:
        """From a file, or from a run folder: its best weights if it has any, or its latest."""
        path = Path(source)
        if path.is_dir():
            folder = RunFolder(path)
            path = folder.best if best and folder.best.exists() else folder.latest
        if not path.is_file():
            raise UsageError(f"There is no run at {source}: {path} does not exist.")
        try:
            with safetensors.safe_open(path, "pt") as file:
                description = json.loads((file.metadata() or {})["relive"])
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            version = description["format"]
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UsageError(f"{path} is damaged, or is not relive's: {error!r}") from error
        if version != FORMAT_VERSION:
            raise UsageError(f"{path} has format {version}. Upgrade relive to read it.")
        return cls(path, tensors, description)

    @property
    def spaces(self) -> Spaces:
        return Spaces(*(from_json(self.description[f"{name}_space"]) for name in Spaces._fields))

    def algorithm(self) -> Algorithm:
        kind = plugins.load("algorithm", self.description["algorithm"])
        algorithm: Algorithm = kind(**self.description["settings"])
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

    def build(self, algorithm: Algorithm, encoder: nn.Module | None = None) -> Policy:
        """A new policy with these weights. `encoder` and torch's generator stay as they are."""
        with torch.random.fork_rng(devices=[]):
            policy = PolicyFactory(
                self.with_encoder(algorithm, deepcopy(encoder)), self.spaces
            ).build()
        self.load_into(policy)
        return policy

    def load_into(self, policy: Policy) -> None:
        try:
            policy.load_state_dict(self.tensors)
        except RuntimeError as error:
            raise UsageError(
                f"The weights in {self.path} are for another network. Use the same spaces, "
                f"encoder and layer settings. {error}"
            ) from error

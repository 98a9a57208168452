"""The zip file that an SB3 model's `save` writes."""

import base64
import json
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self, TypeAlias

from torch import Tensor

from relive.base.errors import UsageError
from relive.interop.from_sb3 import pickles
from relive.interop.from_sb3.pickles import Call, Name
from relive.interop.from_sb3.tensors import read_state_dict

Family: TypeAlias = Literal["PPO", "A2C", "DQN", "SAC", "TD3", "DDPG"]

LARGEST_DATA, LARGEST_WEIGHTS = 256 << 20, 1 << 30
_DATA, _WEIGHTS = "data", "policy.pth"
_FAMILIES: dict[str, Family] = {
    "stable_baselines3.common.policies": "A2C",
    "stable_baselines3.dqn.policies": "DQN",
    "stable_baselines3.sac.policies": "SAC",
    "stable_baselines3.td3.policies": "TD3",
}
_EXTRACTORS = [
    f"stable_baselines3.common.torch_layers.{name}"
    for name in ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
]


@dataclass(frozen=True)
class Model:
    """A model of a known algorithm, with one of SB3's own policies."""

    family: Family
    data: dict[str, Any]
    """The model's attributes. One that JSON cannot hold is a dict: its pickle and a printout."""
    policy_kwargs: dict[str, Any]
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the file, and refuse a policy whose code is not SB3's."""
        with path.open("rb") as file:
            data, weights = _members(file)
        policy_kwargs = data.get("policy_kwargs") or {}
        if not isinstance(policy_kwargs, dict):
            raise UsageError("Its policy_kwargs are damaged.")
        family = _family(data, policy_kwargs)
        extractor = class_name(policy_kwargs.get("features_extractor_class", _EXTRACTORS[0]))
        if extractor not in _EXTRACTORS:
            raise UsageError(
                f"It has a features_extractor_class of its own, {extractor}, whose code is not "
                "among its weights. Only SB3's own extractors can be imported."
            )
        return cls(family, data, policy_kwargs, _tensors(weights))

    @property
    def on_policy(self) -> bool:
        """Whether the policy is an actor-critic."""
        return self.family in ("PPO", "A2C")

    @property
    def steps(self) -> int:
        """The steps that it was trained for."""
        steps = self.data.get("num_timesteps")
        return steps if isinstance(steps, int) and 0 < steps < 2**63 else 0


def class_name(printed: Any) -> str:
    """`a.B` for `<class 'a.B'>`."""
    return re.sub(r"^<class '(.*)'>$", r"\1", str(printed)[:200])


def parsed(attribute: dict[str, Any]) -> Any:
    """What the pickle of one of the model's attributes describes, or None if it is unreadable."""
    try:
        return pickles.parse(base64.b64decode(attribute[":serialized:"]))
    except (KeyError, TypeError, ValueError):
        return None


def _members(file: BinaryIO) -> tuple[dict[str, Any], bytes]:
    try:
        with zipfile.ZipFile(file) as archive:
            folder = _folder(archive.namelist())
            data = json.loads(_member(archive, folder + _DATA, LARGEST_DATA))
            weights = _member(archive, folder + _WEIGHTS, LARGEST_WEIGHTS)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise UsageError(f"It is damaged, or is not a zip file from SB3 ({error}).") from error
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"Its member '{_DATA}' is not readable JSON ({error}).") from error
    except RuntimeError as error:  # A password, or an unknown compression.
        raise UsageError(f"It cannot be unpacked: {error}.") from error
    if not isinstance(data, dict):
        raise UsageError(f"Its member '{_DATA}' is not a JSON object.")
    return data, weights


def _folder(names: list[str]) -> str:
    """Where the members lie: in a folder, if the model was unpacked and zipped again."""
    folders = [name.removesuffix(_WEIGHTS) for name in names if f"/{name}".endswith(f"/{_WEIGHTS}")]
    if len(folders) > 1:
        raise UsageError(f"It holds {len(folders)} models. Import each from a file of its own.")
    return folders[0] if folders else ""


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    if name not in archive.namelist():
        raise UsageError(f"It has no member '{name}', so it is not a model that SB3 saved.")
    size = archive.getinfo(name).file_size
    if size > limit:
        raise UsageError(f"Its member '{name}' is over {limit >> 20:,} MB, the limit.")
    with archive.open(name) as file:
        return file.read(size + 1)  # Without a size, it would unpack more than the header admits.


def _family(data: dict[str, Any], policy_kwargs: dict[str, Any]) -> Family:
    policy = data.get("policy_class")
    if not isinstance(policy, dict):
        raise UsageError("It names no policy_class, so it is not a model that SB3 saved.")
    module = str(policy.get("__module__"))[:200]
    if module not in _FAMILIES:
        match parsed(policy):
            # cloudpickle stores a script's own class whole, with its name as the second argument.
            case Name(name=name) | Call(arguments=(_, str(name), *_)):
                module += f".{name[:200]}"
            case Call(arguments=(Call(arguments=(_, str(name), *_)), *_)):
                module += f".{name[:200]}"
        raise UsageError(
            f"Its policy_class is {module}. Only the standard policies of SB3's PPO, A2C, DQN, "
            "SAC, TD3 and DDPG can be imported."
        )
    family = _FAMILIES[module]
    if family == "A2C" and "clip_range" in data:
        return "PPO"
    if family == "TD3" and data.get("policy_delay") == policy_kwargs.get("n_critics") == 1:
        return "DDPG"
    return family


def _tensors(content: bytes) -> dict[str, Tensor]:
    try:
        return read_state_dict(content, LARGEST_WEIGHTS)
    except pickles.UnreadableError as error:
        raise UsageError(f"Its member '{_WEIGHTS}' {error}.") from error

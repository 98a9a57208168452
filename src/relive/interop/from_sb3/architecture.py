"""The shape of an imported network, which a run keeps as its `network` setting."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

from relive.base.errors import UsageError
from relive.base.settings import Count, Natural, NonNegative, Settings

Activation: TypeAlias = Literal[
    "CELU",
    "ELU",
    "GELU",
    "Hardswish",
    "Hardtanh",
    "Identity",
    "LeakyReLU",
    "Mish",
    "ReLU",
    "ReLU6",
    "SELU",
    "SiLU",
    "Sigmoid",
    "Softplus",
    "Softsign",
    "Tanh",
]
"""Classes of `torch.nn` that have no weights."""
NETWORK = "sb3"
"""Its entry point among `relive.networks`."""


@dataclass(frozen=True, kw_only=True)
class Part(Settings):
    """What happens to one array of the observation, in this order."""

    key: str = ""
    image: tuple[Count, ...] = ()
    """An image's shape with its channels first. If it arrives in another, it is transposed."""
    channels_last: bool = False
    """Any other array with three axes is transposed likewise."""
    normalized: bool = False
    """It is standardised as by VecNormalize."""
    frames: Count = 1
    """Along its last axis lie this many frames, which were stacked after they were standardised."""
    pixels: bool = False
    """It is divided by 255."""
    cnn_features: Natural = 0
    """It passes through a Nature CNN with this many outputs. With 0 it is flattened."""


@dataclass(frozen=True, kw_only=True)
class Architecture(Settings):
    """All that it takes to build the network, but for the spaces."""

    algorithm: Literal["ppo", "dqn", "sac"]
    """The one of relive's that can train it."""
    activation: Activation
    parts: tuple[Part, ...] = (Part(),)
    """In the order in which their features are joined."""
    shared: tuple[Count, ...] = ()
    """The widths of layers that come before both the actor and the critic."""
    actor: tuple[Count, ...] = ()
    """The hidden widths of the actor, or of the Q-network."""
    critic: tuple[Count, ...] = ()
    separate_cnns: bool = False
    """PPO's actor and critic have CNNs of their own, as SAC's always do."""
    squash: bool = False
    """PPO's actions pass through tanh and are scaled to their bounds, not clipped to them."""
    clip_mean: NonNegative = 0.0
    """SAC's means are clamped to this size before the tanh. 0 is no limit."""

    def to_setting(self) -> str:
        """`sb3:` and the fields as JSON."""
        return f"{NETWORK}:{json.dumps(self, default=_changed_fields, separators=(',', ':'))}"

    @classmethod
    def from_json(cls, text: str) -> Self:
        """From what follows `sb3:` in the setting."""
        try:
            fields = json.loads(text)
            return cls(**fields | {"parts": [Part(**part) for part in fields.get("parts", [{}])]})
        except (AttributeError, RecursionError, TypeError, ValueError) as error:
            raise UsageError(
                f"The network '{NETWORK}' takes the description that relive import wrote for it. "
                "To train on from an imported model, name its folder as init_from."
            ) from error


def _changed_fields(settings: Settings) -> dict[str, Any]:
    values = {field: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    return {field.name: value for field, value in values.items() if value != field.default}

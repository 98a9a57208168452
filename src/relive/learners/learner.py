"""The two interfaces of an algorithm: its settings, and the learner that they build."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Protocol, SupportsFloat, TypeAlias

import numpy as np
import torch
import tyro
from torch import nn

from relive.base import plugins
from relive.base.errors import UsageError
from relive.base.experience import Decision, Transitions, Waiting
from relive.base.goals import GoalFunctions
from relive.base.log import Log
from relive.base.peers import Peers
from relive.base.settings import PartialSettings
from relive.base.state import State, Stateful
from relive.capture import Capture
from relive.policies.encoders import cover_edges
from relive.policies.policy import Policy, Spaces

if TYPE_CHECKING:
    from relive.learners.penalty import Penalty

Metrics: TypeAlias = Mapping[str, SupportsFloat]
"""Tensors may stay on their device: they are read only when a line is logged."""


@dataclass(frozen=True)
class Context:
    """What a learner knows of its run."""

    spaces: Spaces
    num_envs: int
    seed: int
    peers: Peers = field(default_factory=Peers)
    capture: Capture = field(default_factory=Capture)
    """Makes a loss, or a function that acts, fast."""
    goals: GoalFunctions | None = field(default=None, kw_only=True)
    """What hindsight needs of a goal environment."""
    log: Log | None = field(default=None, kw_only=True)
    """Logged steps to learn from as well."""
    offline: bool = field(default=False, kw_only=True)
    """Whether they are all that there is to learn from."""
    fine_tuning: bool = field(default=False, kw_only=True)
    """Whether the run began with another's weights."""
    reward_scale: float | None = field(default=None, kw_only=True)
    """The unit of the policy's values, if its weights came from a file."""
    penalty: "Penalty | None" = field(default=None, kw_only=True)
    """With limits, what has been charged to the rewards of the steps that the learner gets."""


class Learner(Stateful, Protocol):
    """Its state is all but the policy's weights, which the run saves."""

    def act(self, waiting: Waiting) -> Decision:
        """Choose actions for training, exploration included."""

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """Take in a step, and update if it is time. `progress` runs from 0 to 1."""


def reward_scale_of(learner: Learner) -> Callable[[], float]:
    """The learner's optional method `reward_scale`: what it divides rewards by."""
    return getattr(learner, "reward_scale", lambda: 1.0)


def adapted_settings_of(learner: Learner) -> Callable[[], Mapping[str, Any]]:
    """The learner's optional method `adapted_settings`: those that it has changed by itself."""
    return getattr(learner, "adapted_settings", dict)


@dataclass(frozen=True)
class Architecture:
    """Marks a setting that shapes the network or its outputs: `Annotated[int, Architecture()]`.

    A run that starts from other weights takes the setting from them.
    """

    otherwise: Any = None
    """What holds for the weights of an algorithm that lacks the setting, if that is known."""


@dataclass(frozen=True)
class AtStart:
    """Marks a setting that sets up state which a checkpoint holds. A resumed run keeps it."""


@dataclass(frozen=True, kw_only=True)
class Algorithm(PartialSettings):
    """The settings of a way to learn, which build its policy and its learner."""

    name: ClassVar[str]
    """Its entry point, its section in a config file and its name on the command line."""
    default_envs: ClassVar[int] = 1
    off_policy: ClassVar[bool] = False
    """Whether it learns from the steps of much older weights, so that actors may lag far."""
    data_parallel: ClassVar[bool] = False
    """Whether its updates follow from its count of steps, so that several ranks stay in step."""
    takes_data: ClassVar[bool] = False
    """Whether it learns from `Context.log`."""
    takes_goals: ClassVar[bool] = False
    """Whether it has the setting `hindsight`, and relabels with `Context.goals`."""

    encoder: tyro.conf.Suppress[nn.Module | None] = None
    """Your own module, from a batch of float observations to features. It is trained in place."""
    network: Annotated[str, Architecture("auto")] = "auto"
    """An installed encoder or whole network by name; auto builds one from the observation space."""
    pad_images: Annotated[bool, Architecture(False)] = True
    """Zero-pad an image whose last rows or columns the strides of a built-in CNN would miss."""

    def make_policy(self, spaces: Spaces) -> Policy:
        """A new network for these spaces."""
        raise NotImplementedError

    def make_learner(self, policy: Any, context: Context) -> Learner:
        """`policy` comes from `make_policy`, and is on its device."""
        raise NotImplementedError

    @property
    def reads_state(self) -> bool:
        """Whether the policy needs a game's `state()` beside the observation."""
        return False

    @classmethod
    def fixed(cls) -> Collection[str]:
        """The settings that cannot change within a run."""
        return cls.marked(Architecture, AtStart).keys()

    @classmethod
    def online_settings(cls) -> Collection[str]:
        """Those that matter only where there is an environment to learn from."""
        return ()

    def first_update(self, num_envs: int) -> int:
        """The steps that one rank takes, at the least, before the first update."""
        return 1

    def shorter_warm_up(self, steps: int, num_envs: int) -> Mapping[str, Any]:
        """Settings with which the first update comes about halfway through `steps`."""
        return {}

    @classmethod
    def architecture(cls) -> dict[str, Any]:
        """The settings that are marked as `Architecture`, each with its `otherwise`."""
        return {name: marker.otherwise for name, marker in cls.marked(Architecture).items()}

    @classmethod
    def marked(cls, *markers: type) -> dict[str, Any]:
        """The settings that have one of these markers in any base class, each with its marker."""
        return {
            name: marker
            for kind in reversed(cls.__mro__)
            for name, hint in inspect.get_annotations(kind, eval_str=True).items()
            for marker in getattr(hint, "__metadata__", ())
            if isinstance(marker, markers)
        }

    @classmethod
    def fine_tuning(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Defaults with which a run explores on from where one with `stored` settings ended."""
        return {}

    def start_exploring(self, policy: Policy) -> None:
        """Apply the settings that overrule a part of `init_from`'s weights."""

    def continued(self) -> "Algorithm":
        """What goes on from this algorithm's weights in an environment."""
        return replace(self, **self.fine_tuning(self.values()))

    def custom_network(self, spaces: Spaces) -> nn.Module | None:
        """The user's module or the named one, if any: an encoder, or a whole `Policy`."""
        if self.encoder is not None and not isinstance(self.encoder, nn.Module):
            raise UsageError(f"encoder must be an instance of nn.Module, not {self.encoder!r}.")
        if self.encoder is not None or self.network == "auto":
            return self.encoder
        name, *description = self.network.split(":", 1)  # As in `sb3:{...}`, from an import.
        network: nn.Module = plugins.load("network", name)(*spaces, *description)
        if self.pad_images and not isinstance(network, Policy):
            cover_edges(network)
        return network


def has_own_network(algorithm: Algorithm) -> bool:
    """Whether the user gave an encoder or named a network."""
    return algorithm.encoder is not None or algorithm.network != "auto"


def anneal(start: float, end: float, progress: float) -> float:
    """A straight line from `start` to `end`, which it then keeps."""
    return start + (end - start) * min(progress, 1.0)


Part: TypeAlias = Stateful | nn.Module | np.random.Generator


def snapshot(parts: Mapping[str, Part]) -> State:
    """The state of a learner's parts, by name."""

    def state_of(part: Part) -> Any:
        if isinstance(part, nn.Module):
            return {name: tensor.numpy(force=True) for name, tensor in part.state_dict().items()}
        return (
            part.bit_generator.state if isinstance(part, np.random.Generator) else part.state_dict()
        )

    return {name: state_of(part) for name, part in parts.items()}


def restore(parts: Mapping[str, Part], state: State) -> None:
    """The inverse of `snapshot`."""
    for name, part in parts.items():
        if isinstance(part, nn.Module):
            part.load_state_dict({key: torch.tensor(array) for key, array in state[name].items()})
        elif isinstance(part, np.random.Generator):
            part.bit_generator.state = state[name]
        else:
            part.load_state_dict(state[name])

"""What every trained network offers, and how arrays get to it and back."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from relive.actions.masks import flags, require_legal
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.masks import MASK
from relive.base.nested import Array, Nested


class Spaces(NamedTuple):
    """The spaces of one environment."""

    observation: Space[Any]
    action: Space[Any]

    @classmethod
    def of(cls, source: Any) -> "Spaces":
        """Those of an environment, or of a source of steps."""
        return cls(source.observation_space, source.action_space)


class Policy(nn.Module):
    """A network that picks actions. Its `state_dict` is all that a weights file holds."""

    memory_size = 0

    def decide(self, obs: Nested, memory: Tensor, *, deterministic: bool) -> tuple[Nested, Tensor]:
        """Actions for a batch of observations, and the next `[batch, memory_size]` memory."""
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device


def legal_actions(mask: Nested, count: int) -> Array:
    """A NumPy batch of masks for a Discrete space, checked. Only a faulty one waits for torch."""
    if not (isinstance(mask, np.ndarray) and mask.shape[1:] == (count,) and mask.any(1).all()):
        require_legal(MASK, flags(MASK, to_tensors(mask, torch.device("cpu")), count))
    return np.asarray(mask)


def require_numbers(outputs: Tensor) -> None:
    """Refuse NaN, which an argmax would turn into the first action."""
    if not torch.compiler.is_compiling() and not torch._is_all_true(outputs == outputs):
        raise UsageError(
            "The network gave NaN for this observation. Look in its encoder for a division by "
            "zero, or attention over a row that is all masked."
        )


def to_tensors(arrays: Nested, device: torch.device) -> Nested:
    """Tensors of the same dtypes, so that frames cross to a GPU as bytes, through pinned memory."""

    def convert(array: Array) -> Tensor:
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)

    return nested.apply(convert, arrays)


def to_arrays(tensors: Nested) -> Nested:
    """NumPy arrays, which share memory with tensors on the CPU."""
    return nested.apply(lambda tensor: tensor.numpy(force=True), tensors)


def has_many_weights(network: nn.Module) -> bool:
    """Whether it has over a million, from where torch gains from threads or a GPU."""
    return sum(parameter.numel() for parameter in network.parameters()) > 1_000_000

"""Saying what to change when a network does not fit in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from relive.base.errors import UsageError
from relive.replay.memory import machine_bytes

_ADVICE = "Lower hidden, memory, quantiles or batch_size, or make the spaces smaller."
_COPIES = 4
"""The weights, their gradient and Adam's two averages."""


@contextmanager
def refusing_huge_networks() -> Iterator[None]:
    """Count weights as they are made, before filling them could get the process killed."""
    needed, available = 0, machine_bytes()

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal needed
        needed += 0 if nn.parameter.is_lazy(parameter) else _COPIES * parameter.nbytes
        if needed > available:
            raise UsageError(
                f"The network needs over {needed / 1e9:,.1f} GB of memory to train, and this "
                f"machine has {available / 1e9:,.1f} GB. {_ADVICE}"
            )

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


@contextmanager
def explaining_allocation() -> Iterator[None]:
    """Turn an allocator's refusal into a message."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        refused = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not (refused or "DefaultCPUAllocator" in str(error)):
            raise
        raise UsageError(f"The run needs more memory than there is. {_ADVICE} ({error})") from error

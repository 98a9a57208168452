"""Torch's modes: training mode for a part of a loss, and attention that is not fused."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

import torch
from torch import nn

_trained: ContextVar[list[nn.Module] | None] = ContextVar("trained", default=None)


@contextmanager
def training(network: nn.Module) -> Iterator[None]:
    """Dropout and batch statistics are on inside this block. A network rests in eval mode.

    Within a loss given to `Capture.gradients`, they are on again for the backward pass, in which
    `torch.utils.checkpoint` repeats the forward pass.
    """
    if (trained := _trained.get()) is not None:
        trained.append(network)
    network.train()
    try:
        yield
    finally:
        network.eval()


@contextmanager
def noting_training() -> Iterator[list[nn.Module]]:
    """Gives the list of the networks that enter `training` within the block."""
    networks: list[nn.Module] = []
    token = _trained.set(networks)
    try:
        yield networks
    finally:
        _trained.reset(token)


@contextmanager
def training_all(networks: list[nn.Module]) -> Iterator[None]:
    """`training`, for each."""
    with ExitStack() as stack:
        for network in networks:
            stack.enter_context(training(network))
        yield


@contextmanager
def without_fused_attention() -> Iterator[None]:
    """Without gradients, torch would take a path that gives NaN for a row that is all masked."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)

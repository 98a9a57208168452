"""Fitting a policy to the machine: its device, its precision and torch's threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from relive.base.errors import UsageError
from relive.policies.encoders import use_bfloat16
from relive.policies.policy import Policy
from relive.runs.config import RunSettings


@contextmanager
def private_torch(seed: int) -> Iterator[None]:
    """Seed torch, and afterwards leave its generator and its threads as the caller had them."""
    threads = torch.get_num_threads()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def place(policy: Policy, settings: RunSettings) -> None:
    large = sum(parameter.numel() for parameter in policy.parameters()) > 1_000_000 or any(
        isinstance(module, nn.Conv2d | nn.Conv3d) for module in policy.modules()
    )
    device = _device(settings.device, large)
    policy.to(device)
    if settings.precision == "bf16" or (
        settings.precision == "auto" and device.type == "cpu" and _has_bfloat16()
    ):
        use_bfloat16(policy)
    spare = max(1, torch.get_num_threads() - settings.overlap)
    torch.set_num_threads(settings.threads or (spare if large else 1))


def _device(name: str, large: bool) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if large and torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise UsageError(f"device must be auto, cpu, cuda or cuda:N, not '{name}'.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"There is no device {name}: torch finds {torch.cuda.device_count()} CUDA devices. "
            "Use the device cpu."
        )
    return torch.device(name)


def _has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Emulated, it is slower than float32."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()

"""Fitting a policy to the machine: its device, its precision and torch's threads."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from relive.base.allocator import reuse_freed_memory
from relive.base.cores import usable_cores
from relive.base.errors import UsageError
from relive.base.state import State
from relive.policies.encoders import use_bfloat16
from relive.policies.policy import Policy, has_many_weights
from relive.runs.settings import RunSettings


def forked_generators(device: torch.device) -> AbstractContextManager[None]:
    """After the block, the CPU's generator and the device's are as they were before it."""
    fork: AbstractContextManager[None] = torch.random.fork_rng(
        devices=[device] if device.type == "cuda" else []
    )
    return fork


@contextmanager
def reproducible_on(device: torch.device, seed: int) -> Iterator[None]:
    """Seed a GPU and choose its exact kernels, and afterwards undo both."""
    if device.type != "cuda":
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with exact_gpu_kernels(), forked_generators(device), torch.cuda.device(device):
        torch.cuda.manual_seed(seed)
        yield


@contextmanager
def exact_gpu_kernels() -> Iterator[None]:
    """Deterministic kernels in true float32, not TF32.

    An operation that has no deterministic kernel runs, with torch's warning. In that mode the
    backward pass of fused attention is not deterministic either, so attention is left unfused.
    """
    cudnn = torch.backends.cudnn
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    before = cudnn.benchmark, cudnn.allow_tf32
    cudnn.benchmark = cudnn.allow_tf32 = False
    torch.use_deterministic_algorithms(True, warn_only=warn_only or not enabled)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
        cudnn.benchmark, cudnn.allow_tf32 = before


class TorchRandom:
    """The generators that torch draws from for a policy on this device."""

    def __init__(self, device: torch.device) -> None:
        self._gpu = device if device.type == "cuda" else None

    def state_dict(self) -> State:
        cuda = torch.cuda.get_rng_state(self._gpu).numpy() if self._gpu else None
        return {"cpu": torch.get_rng_state().numpy(), "cuda": cuda}

    def load_state_dict(self, state: State) -> None:
        torch.set_rng_state(torch.from_numpy(state["cpu"]))
        if self._gpu and state["cuda"] is not None:
            torch.cuda.set_rng_state(torch.from_numpy(state["cuda"]), self._gpu)


def is_large(policy: Policy) -> bool:
    """Whether torch gains from a GPU, or from several threads."""
    return has_many_weights(policy) or any(
        isinstance(module, nn.Conv2d | nn.Conv3d) for module in policy.modules()
    )


def place(policy: Policy, settings: RunSettings) -> int:
    """Move the policy to its device, and set its precision and torch's threads.

    Returns the threads that the kernels may use.
    """
    large = is_large(policy)
    device = _device(settings.device, large)
    policy.to(device)
    if large:
        reuse_freed_memory()
    # auto is float32: bfloat16 goes through torch, at about half the speed of relive's kernels.
    native = "native" if device.type == "cpu" and _has_bfloat16() else "bf16"
    if settings.precision in ("bf16", native):
        use_bfloat16(policy)
    busy = settings.actors * settings.asynchronous if settings.actors else settings.overlap
    spare = max(1, min(torch.get_num_threads(), usable_cores()) - busy)
    torch.set_num_threads(settings.threads or (spare if large else 1))
    return settings.threads or spare


def _device(name: str, large: bool) -> torch.device:
    if name == "auto":
        name = "cuda" if large and torch.cuda.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        name = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise UsageError(f"device must be auto, cpu, cuda or cuda:N, not '{name}'.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"There is no device {name}: torch finds {torch.cuda.device_count()} CUDA devices. "
            "Use the device cpu: --device cpu, or device= in Python."
        )
    return torch.device(name)


def _has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Emulated, it is slower than float32."""
    supported = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)  # Private, so it may go.
    return bool(torch.backends.mkldnn.is_available() and supported())

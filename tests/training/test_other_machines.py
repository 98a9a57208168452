"""What differs on a GPU, on Windows and under a scheduler, with those stood in for."""

from types import SimpleNamespace

import pytest
import torch

from relive.base.errors import UsageError
from relive.policies.allocation import explaining_allocation
from relive.policies.encoders import CNN
from relive.replay import memory
from relive.training import devices


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": "5000"}),
        (
            "0::/slurm/job/task",
            {"slurm/job/memory.max": "5000", "slurm/job/task/memory.max": "max"},
        ),
        ("5:cpu:/a\n4:memory:/slurm/job", {"memory/slurm/job/memory.limit_in_bytes": "5000"}),
        ("4:memory:/docker/unmounted", {"memory/memory.limit_in_bytes": "5000"}),
    ],
)
@pytest.mark.skipif(not hasattr(memory.os, "sysconf"), reason="Windows has no cgroups.")
def test_the_memory_limit_is_that_of_the_process(membership, limits, tmp_path, monkeypatch):
    for name, text in (limits | {"self": membership, "other/memory.max": "1"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "self")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.machine_bytes() == 5000


@pytest.mark.parametrize("words", ["not enough memory", "can't allocate memory"])
def test_the_allocators_refusal_is_explained_on_windows_too(words):
    with pytest.raises(UsageError, match="Lower hidden"), explaining_allocation():
        raise RuntimeError(f"DefaultCPUAllocator: {words}: you tried to allocate 9 bytes.")


def test_a_gpu_takes_true_float32_and_deterministic_attention_for_the_run_only():
    def inexact():
        cuda = torch.backends.cuda
        fused = cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled()
        return torch.backends.cudnn.allow_tf32, fused

    with devices.exact_gpu_kernels():
        assert inexact() == (False, False)
        assert torch.are_deterministic_algorithms_enabled()
    assert inexact() == (True, True)


@pytest.mark.parametrize(
    ("precision", "has_bfloat16", "dtype"),
    [
        ("auto", True, torch.float32),
        ("native", True, torch.bfloat16),
        ("native", False, torch.float32),
        ("bf16", False, torch.bfloat16),
    ],
)
def test_bfloat16_is_taken_only_when_asked_for(precision, has_bfloat16, dtype, monkeypatch):
    monkeypatch.setattr(devices, "_has_bfloat16", lambda: has_bfloat16)
    alone = {"actors": 0, "overlap": False, "threads": torch.get_num_threads()}
    network = CNN((1, 8, 8))
    devices.place(network, SimpleNamespace(device="cpu", precision=precision, **alone))
    assert network.dtype == dtype

"""Drawing from torch's generator without disturbing the caller's."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def private_torch(seed: int) -> Iterator[None]:
    """Seed torch, and afterwards leave its generator and its threads as the caller had them."""
    threads = torch.get_num_threads()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would seed every GPU too.
        try:
            yield
        finally:
            torch.set_num_threads(threads)


@contextmanager
def one_thread() -> Iterator[None]:
    """For small work, and for results that must not depend on the number of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)

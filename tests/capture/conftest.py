import pytest
import torch
from replaying import threads


@pytest.fixture(autouse=True)
def one_thread():
    """With more, one large operation without a kernel leaves all large ones to torch."""
    with threads(1), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield

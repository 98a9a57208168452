"""Threads and queues change no bit of any result."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from relive.base.errors import UsageError
from relive.base.peers import Peers
from relive.capture import Capture, scheduling, splitting
from relive.kernels.stream import CAPACITY
from relive.optim import Adam, Target
from relive.policies.encoders import CNN, mlp


@pytest.fixture(scope="module", autouse=True)
def finely_split():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduling, "_WORTH_THREADS", 0)
        patch.setattr(scheduling, "_SIGNAL", 0)
        patch.setattr(scheduling, "_BYTE_BETWEEN_CORES", 0)
        patch.setattr(splitting, "_SMALLEST_PART", 30)
        yield


class Twins(nn.Module):
    def __init__(self, width, layer_norm):
        super().__init__()
        self.table = nn.Embedding(5, 6)
        self.twins = nn.ModuleList(
            mlp(6, (width, width), "relu", layer_norm=layer_norm) for _ in range(2)
        )

    def forward(self, x):
        x = x + self.table((x[:, 0] > 0).long() + 2)
        both = torch.stack([twin(x) for twin in self.twins], 1).log_softmax(2)
        return (both @ both.mT).amax(1)


def td_loss(network, target, x):
    return ((network(x) - 0.5 * target(x)).square().mean(),)


def chosen(network, x, index):
    return (network(x).gather(1, index).sum(),)


def trained(make, shape, threads, *, workers=True, updates=3):
    """The losses, the weights and the target's weights, and the lanes of the loss."""
    torch.manual_seed(0)
    network, capture = make(), Capture(private=True, threads=threads)
    if not workers:  # The caller then takes each lane as far as it can, ahead of all the others.
        capture.stream._without_worker.clear()
    optimizer = Adam(network.parameters(), Peers(), max_norm=1.0, stream=capture.stream)
    target, rng = Target(network, optimizer), np.random.default_rng(0)

    loss = partial(td_loss, network, target.network)
    gradients, losses = capture.gradients(loss, network), []
    for _ in range(updates):
        losses += gradients.start(rng.standard_normal(shape, "f"))
        optimizer.step(0.01)
        target.follow(0.1)
    assert capture.stream.pending
    capture.stream.wait()
    tensors = [*network.parameters(), *target.network.parameters()]
    numbers = np.concatenate([losses, *(each.detach().flatten() for each in tensors)])
    return numbers, gradients.programs[0]._schedule.lane_count


@settings(max_examples=8)
@given(
    st.sampled_from([16, 37, 64, 128]),
    st.booleans(),
    st.sampled_from([5, 33, 64]),
    st.sampled_from([2, 3, 16]),
    st.booleans(),
)
def test_dense_networks(width, layer_norm, batch, threads, workers):
    run = partial(trained, partial(Twins, width, layer_norm), (batch, 6))
    numbers, lanes = run(threads, workers=workers)
    assert lanes > 1
    np.testing.assert_array_equal(numbers, run(1)[0])


@pytest.mark.parametrize("workers", [False, True])
def test_convolutions(workers):
    layers = (16, 4, 2), (32, 3, 1)
    make = partial(CNN, (4, 18, 18), layers, 32, layer_norm=True, channel_norm=True)
    numbers, lanes = trained(make, (19, 4, 18, 18), 4, workers=workers)
    assert lanes == 4
    np.testing.assert_array_equal(numbers, trained(make, (19, 4, 18, 18), 1)[0])


def test_more_updates_than_the_queue_holds_match_torchs_adam():
    make, count = partial(mlp, 6, (16,), "tanh"), 2 * CAPACITY
    found, _ = trained(make, (8, 6), 2, updates=count)
    torch.manual_seed(0)
    network, target, rng = make(), make().requires_grad_(False), np.random.default_rng(0)
    target.load_state_dict(network.state_dict())
    optimizer, losses = torch.optim.Adam(network.parameters(), 0.01), []
    for _ in range(count):
        x = torch.from_numpy(rng.standard_normal((8, 6), "f"))
        optimizer.zero_grad()
        (loss := td_loss(network, target, x)[0]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
        for own, online in zip(target.parameters(), network.parameters(), strict=True):
            own.lerp_(online.detach(), 0.1)
    tensors = [*network.parameters(), *target.parameters()]
    expected = np.concatenate([losses, *(each.detach().flatten() for each in tensors)])
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("bad", "error"), [((np.nan, 0), UsageError), ((1.0, 7), (IndexError, RuntimeError))]
)
def test_a_queued_job_that_fails_raises_its_own_error_and_stops_those_behind_it(bad, error):
    network, capture = nn.Linear(1, 3), Capture(private=True, threads=2)
    optimizer = Adam(network.parameters(), Peers(), stream=capture.stream)
    gradients = capture.gradients(partial(chosen, network), network)

    def update(value, index):
        gradients.start(np.full((4, 1), value, "f"), np.full((4, 1), index))
        optimizer.step(0.1)

    for _ in range(3):
        update(1.0, 0)
    capture.stream.wait()
    before = optimizer.weights.clone()
    update(*bad)
    update(1.0, 0)
    with pytest.raises(error):
        capture.stream.wait()
    assert torch.equal(optimizer.weights, before)


def test_a_network_that_the_user_holds_is_never_in_use_after_a_call():
    network, capture = nn.Linear(2, 2), Capture(threads=2)
    values = capture.inference(lambda x: (network(x),), network)
    for _ in range(3):
        (found,) = values.start(np.ones((1, 2), "f"))
    assert not capture.stream.pending
    np.testing.assert_allclose(found, network(torch.ones(1, 2)).detach(), atol=1e-6)

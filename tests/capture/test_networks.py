"""Random networks give autograd's outputs and gradients when they are replayed."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from replaying import assert_replays, threads
from torch import nn

ACTIVATIONS = [
    nn.ReLU, lambda: nn.ReLU(inplace=True), nn.Tanh, nn.Sigmoid, nn.SiLU, nn.GELU, nn.ELU, nn.SELU,
    nn.LeakyReLU, nn.Softplus, nn.Mish, nn.PReLU, nn.ReLU6, lambda: nn.GELU("tanh"),
]  # fmt: skip
TOKENS = 3


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.inner = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, x):
        return x + self.inner(x)


class Gate(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.both = nn.Linear(width, 2 * width, bias=False)

    def forward(self, x):
        value, gate = self.both(x).chunk(2, -1)
        return value * gate.sigmoid()


class Embedded(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.table = nn.Embedding(4, width, padding_idx=1)

    def forward(self, x):
        return x + self.table((x[:, 0] > 0).long() + 2 * (x[:, -1] > 0).long())


class OverTokens(nn.Module):
    """Spreads a row over a few tokens, for a layer that reads a sequence."""

    def __init__(self, width, layer):
        super().__init__()
        self.spread, self.layer, self.join = (
            nn.Linear(width, TOKENS * 8),
            layer,
            nn.Linear(8, width),
        )

    def forward(self, x):
        tokens = self.spread(x).unflatten(1, (TOKENS, 8))
        attends = isinstance(self.layer, nn.MultiheadAttention)
        out = self.layer(*[tokens] * (3 if attends else 1))
        return self.join((out[0] if isinstance(out, tuple) else out).mean(1))


BLOCKS = [
    lambda width: nn.Linear(width, width),
    nn.LayerNorm,
    lambda width: nn.LayerNorm(width, elementwise_affine=False),
    nn.RMSNorm,
    nn.BatchNorm1d,
    lambda width: nn.GroupNorm(1, width),
    lambda width: nn.Dropout(0.3),
    lambda width: nn.Softmax(1),
    Residual,
    Gate,
    Embedded,
    lambda width: OverTokens(width, nn.MultiheadAttention(8, 2, batch_first=True)),
    lambda width: OverTokens(width, nn.TransformerEncoderLayer(8, 2, 12, batch_first=True)),
    lambda width: OverTokens(width, nn.GRU(8, 8, batch_first=True)),
    lambda width: OverTokens(width, nn.LSTM(8, 8, batch_first=True)),
]


def check(network, shape, seed, outputs=3):
    rng = np.random.default_rng(seed)

    def loss(x, target):
        out = network(x)
        return (out - target).square().mean(), out

    def arguments():
        return rng.standard_normal(shape, "f"), rng.standard_normal((shape[0], outputs), "f")

    network.eval()
    assert_replays(network, network, lambda: arguments()[:1], gradients=False)
    network.train()
    return assert_replays(loss, network, arguments)


@pytest.mark.parametrize("block", range(len(BLOCKS)))
def test_each_kind_of_block(block):
    check(nn.Sequential(nn.Linear(5, 20), BLOCKS[block](20), nn.Linear(20, 3)), (9, 5), 0)


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.sampled_from(BLOCKS), st.sampled_from(ACTIVATIONS)), min_size=1, max_size=3
    ),
    st.sampled_from([7, 16, 37, 64, 130]),
    st.sampled_from([5, 8, 33, 70]),
    st.integers(0, 2**16),
)
def test_random_networks(layers, width, batch, seed):
    torch.manual_seed(seed)
    middle = [
        module
        for block, activation in layers
        for module in (block(width), nn.Linear(width, width), activation())
    ]
    check(nn.Sequential(nn.Linear(6, width), *middle, nn.Linear(width, 3)), (batch, 6), seed)


convolutions = st.fixed_dictionaries(
    {
        "out_channels": st.sampled_from([5, 16, 32, 48]),
        "kernel_size": st.sampled_from([1, 3, 4, (2, 3)]),
        "stride": st.sampled_from([1, 2, (1, 2)]),
        "padding": st.sampled_from([0, 1, (0, 2)]),
        "bias": st.booleans(),
    }
)
after_convolutions = st.sampled_from(
    [lambda _: nn.ReLU(), lambda _: nn.Tanh(), nn.BatchNorm2d, lambda _: nn.MaxPool2d(2, 1)]
)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(convolutions, after_convolutions), min_size=1, max_size=2),
    st.sampled_from([1, 3, 4]),
    st.sampled_from([2, 19]),
    st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_random_convolutions(layers, channels, batch, memory_format):
    torch.manual_seed(0)
    shape, network = (batch, channels, 17, 16), nn.Sequential()
    for options, after in layers:
        network.append(nn.Conv2d(channels, **options)).append(after(options["out_channels"]))
        channels = options["out_channels"]
    network.append(nn.Flatten()).append(nn.Linear(network(torch.zeros(shape)).shape[1], 3))
    check(network.to(memory_format=memory_format), shape, 0)


def test_common_layers_need_nothing_of_torch():
    network = nn.Sequential(
        nn.Conv2d(4, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Flatten(),
        nn.Linear(128, 64), nn.LayerNorm(64), nn.SiLU(), Residual(64), Gate(64), Embedded(64),
        OverTokens(64, nn.GRU(8, 8, batch_first=True)), nn.Linear(64, 3),
    )  # fmt: skip
    assert check(network, (12, 4, 8, 8), 0).left_to_torch == []


def test_large_operations_are_left_to_torch_only_if_it_needs_its_threads_for_one():
    def left_to_torch(dilation):
        first = nn.Conv2d(1, 16, 3, padding=dilation - 1, dilation=dilation)
        network = nn.Sequential(first, nn.Flatten(), nn.Linear(576, 512), nn.Linear(512, 3))
        with threads(2):
            return check(network, (64, 1, 8, 8), 0).left_to_torch

    assert left_to_torch(1) == []
    assert {"convolution.default", "addmm.default"} <= set(left_to_torch(2))

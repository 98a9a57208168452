import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from torch import nn

import relive
from relive.base.errors import UsageError
from relive.base.peers import Peers
from relive.policies.encoders import CNN, Encoder, use_bfloat16
from relive.policies.inputs import Inputs
from relive.policies.policy import Spaces, to_tensors

CPU = torch.device("cpu")


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "size", "channels"),
    [
        (spaces.Box(0, 1, ()), 1, None),
        (spaces.Box(0, 1, (4, 17)), 68, None),
        (spaces.MultiDiscrete([[2, 3], [4, 5]]), 14, None),
        (image(128), 128, None),
        (image(4, 84, 84), 512, 4),
        (image(40, 50, 3), 512, 3),
        (image(32, 32), 512, 1),
        (image(2, 20, 20, 3), 512, 6),
        (spaces.Box(0, 1, (8, 8, 12)), 512, 8),
        (
            spaces.Dict(a=image(1, 9, 9), b=spaces.Discrete(3), action_mask=spaces.MultiBinary(7)),
            515,
            1,
        ),
    ],
)
def test_the_encoder_follows_the_space(space, size, channels):
    encoder = Encoder(space, normalize=True)
    assert encoder(to_tensors(batch_space(space, 3).sample(), CPU)).shape == (3, size)
    first = next((m for m in encoder.modules() if isinstance(m, nn.Conv2d)), None)
    assert (first and first.in_channels) == channels


def test_inputs_are_scaled_bytes_and_one_hot_numbers():
    inputs = Inputs(spaces.Tuple([image(2), spaces.MultiDiscrete([2, 3], start=[-1, 5])]))
    scaled, hot = inputs((torch.tensor([[0, 255]], dtype=torch.uint8), torch.tensor([[-1, 7]])))
    assert (scaled.tolist(), hot.tolist()) == ([[0, 1]], [[1, 0, 0, 0, 1]])


def test_statistics_of_several_batches_are_those_of_the_whole():
    rng = np.random.default_rng(0)
    obs = rng.normal(1000, 5, (50, 2)), rng.integers(0, 256, (50, 1, 8, 8), np.uint8)
    inputs = Inputs(
        spaces.Tuple([spaces.Box(-np.inf, np.inf, (2,)), image(1, 8, 8)]), normalize=True
    )
    for rows in (slice(0, 7), slice(7, 50)):
        inputs.update((obs[0][rows], obs[1][rows]), Peers())
    numbers, pixels = inputs(to_tensors(obs, CPU))
    np.testing.assert_allclose(numbers, (obs[0] - obs[0].mean(0)) / obs[0].std(0), atol=1e-4)
    np.testing.assert_allclose(pixels, (obs[1] - obs[1].mean(0)) / 32, atol=1e-4)


def test_bfloat16_is_close_and_keeps_float32_outside():
    torch.manual_seed(0)
    network, images = CNN((3, 16, 16)), torch.rand(2, 3, 16, 16)
    exact = network(images)
    use_bfloat16(network)
    assert not torch.equal(network(images), exact)
    torch.testing.assert_close(network(images), exact, atol=0.01, rtol=0.05)


@pytest.mark.parametrize(
    ("space", "module", "message"),
    [
        (spaces.Box(0, 1, (4,)), nn.Linear(5, 2), r"failed on .* shape \[2, 4\]"),
        (spaces.Box(0, 1, (4, 3)), nn.Linear(3, 2), r"\[batch, features\] tensor, not \[2, 4, 2\]"),
        (spaces.Dict(name=spaces.Text(5)), None, r"obs\['name'\], which is a Text space"),
    ],
)
def test_a_misfit_is_named(space, module, message):
    with pytest.raises(UsageError, match=message):
        Encoder(space, module)


def unseen_pixels(encoder, shape):
    """With positive weights no ReLU is off, so a pixel without a gradient is never read."""
    (network,) = (module for module in encoder.modules() if isinstance(module, CNN))
    layers = [layer for layer in network.convolutions if isinstance(layer, nn.Conv2d)]
    pixels = maps = torch.ones(1, *shape, requires_grad=True)
    for layer in layers:
        maps = nn.functional.conv2d(
            maps, torch.ones(1, 1, *layer.kernel_size), None, layer.stride, layer.padding
        )
    assert maps.numel() * layers[-1].out_channels == network.linear.in_features
    return int((torch.autograd.grad(maps.sum(), pixels)[0] == 0).sum())


@pytest.mark.parametrize(
    ("network", "least"), [("auto", 8), ("atari-small", 18), ("atari-normalized", 18)]
)
def test_every_pixel_is_seen_at_every_size(network, least):
    def unseen(shape, **settings):
        given = Spaces(image(*shape), spaces.Discrete(2))
        return unseen_pixels(relive.DQN(network=network, **settings).make_encoder(given), shape)

    assert [side for side in range(least, 46) if unseen((1, side, side + 3))] == []
    assert unseen((1, 39, 39), pad_images=False) > 0

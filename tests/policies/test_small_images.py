"""The encoders of small pictures and of grids of categories."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch import nn

from relive.policies.encoders import Encoder
from relive.policies.small_images import CodeGrid, Keypoints


@pytest.mark.parametrize(
    "shape", [(8, 8, 1), (12, 13), (30, 40), (3, 25, 31), (47, 53, 3), (2, 19, 23, 3), (127, 101)]
)
def test_keypoints_see_every_pixel(shape):
    images = torch.rand(1, *shape, requires_grad=True)
    Keypoints(shape)(images).sum().backward()
    assert images.grad.all()


@pytest.mark.parametrize(("row", "column"), [(0, 0), (35, 0), (17, 47), (10, 22)])
def test_a_keypoint_is_where_its_object_is(row, column):
    encoder, image = Keypoints((36, 48)), torch.zeros(1, 36, 48)
    nn.init.ones_(encoder.convolution.weight)
    image[0, row, column] = 1_000  # Also far beyond what exp can hold.
    features = encoder(image)[0].detach()
    cell = np.array([row // 3 / 11, column // 3 / 15])
    np.testing.assert_allclose(features[[0, 16]], 4 * cell - 2, atol=1e-4)
    assert features.isfinite().all()


def test_a_code_changes_only_its_own_cell_and_is_no_amount():
    torch.manual_seed(0)
    encoder = Encoder(Box(0, 255, (7, 7, 3), np.uint8), images="codes", normalize=True)
    assert isinstance(encoder.module.parts[0], CodeGrid)
    grids = torch.zeros(5, 7, 7, 3, dtype=torch.uint8)
    grids[:, 2, 5, 1] = torch.tensor([0, 1, 2, 254, 255])
    cells = encoder(grids).detach().reshape(5, 7, 7, -1)
    assert (cells != cells[0]).any(3).any(0).nonzero().tolist() == [[2, 5]]
    zero, one, two, high, highest = cells[:, 2, 5]
    assert (one - (zero + two) / 2).norm() > 0.3
    assert 0 < (highest - high).norm() < 0.05

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from stand_in_device import DEVICE, stand_in_device
from torch import nn

from relive.base.errors import UsageError
from relive.base.peers import Peers
from relive.capture import Capture
from relive.optim import Adam, Target
from relive.optim.orthogonal import OrthogonalFilters


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4, affine=False), nn.Flatten(), nn.Linear(16, 2)
    result = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    result[0].bias.requires_grad_(False)
    return result


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(("max_norm", "decay", "momentum"), [(0.0, 0.0, 0.9), (0.1, 0.5, 0.3)])
def test_adam_matches_torch(max_norm, decay, momentum, compiled):
    ours = network()
    theirs = copy.deepcopy(ours)
    optimizer = Adam(
        ours.parameters(), Peers(), max_norm=max_norm, epsilon=1e-3, weight_decay=decay
    )
    optimizer.beta1 = momentum
    if not compiled:
        del optimizer._job  # This fails if it is renamed.
        optimizer._job = None  # The path that a GPU takes.
    reference = torch.optim.AdamW(theirs.parameters(), 0.01, (momentum, 0.999), 1e-3, decay)
    for images in torch.randn(10, 5, 3, 3, 3):
        reference.zero_grad()
        for model in (ours, theirs):
            model(images).square().sum().backward()
        if max_norm:
            nn.utils.clip_grad_norm_(theirs.parameters(), max_norm)
        reference.step()
        optimizer.step(0.01)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("private", [True, False])
def test_filters_step_along_the_polar_factor_of_adams_step_and_frozen_ones_stay(private, caplog):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 1), nn.Flatten(), nn.Linear(72, 2))
    theirs, capture = copy.deepcopy(ours), Capture(private=private)
    optimizer = OrthogonalFilters(ours, Peers(), capture, weight_decay=0.5)
    reference = torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=0.5)
    for step, images in enumerate(torch.randn(4, 32, 3, 5, 5)):
        theirs.load_state_dict(ours.state_dict())
        reference.zero_grad()
        for model in ours, theirs:
            model[1].requires_grad_(private or step < 3)
            model(images).square().sum().backward()
        start = (0.995 * ours[0].weight).detach().flatten(1)
        reference.step()
        optimizer.step(0.01)
        capture.stream.wait()
        left, _, right = torch.linalg.svd(theirs[0].weight.flatten(1) - start, full_matrices=False)
        taken = left.T @ (ours[0].weight.flatten(1) - start) @ right.T / (0.01 * 0.2 * 27**0.5)
        torch.testing.assert_close(taken, taken.diag().diag(), atol=1e-3, rtol=0)
        assert ((taken.diag() > 0.65) & (taken.diag() < 1.25)).all()
        torch.testing.assert_close(ours[3].state_dict(), theirs[3].state_dict())
    assert private or torch.equal(ours[1].weight, theirs[1].weight)
    assert not caplog.text


def test_layers_that_get_no_gradient_do_not_decay():
    ours = nn.Sequential(nn.Conv2d(1, 8, 3), nn.Flatten(), nn.Linear(8, 2))
    before = copy.deepcopy(ours)
    optimizer = OrthogonalFilters(ours, Peers(), Capture(), weight_decay=0.5)
    for images in torch.randn(3, 4, 1, 3, 3):
        ours[1:](ours[0](images).detach()).sum().backward()
        optimizer.step(0.1)
    torch.testing.assert_close(ours[0].state_dict(), before[0].state_dict(), atol=0, rtol=0)
    assert not torch.equal(ours[2].weight, before[2].weight)


def test_a_gradient_that_is_not_finite_is_an_error_that_spares_the_weights():
    optimizer = Adam(network().parameters(), Peers())
    before = optimizer.weights.clone()
    optimizer.gradient[3] = torch.inf
    with pytest.raises(UsageError, match=r"not finite.*Lower learning_rate"):
        optimizer.step(0.01)
    assert torch.equal(optimizer.weights, before)


def test_a_target_follows_weights_by_its_rate_and_buffers_at_once():
    online = network()
    target = Target(online, Adam(online.parameters(), Peers()))
    before = target.network[3].bias.clone()
    online(torch.randn(5, 3, 3, 3))
    with torch.no_grad():
        online[3].bias += 1
    target.follow(0.25)
    torch.testing.assert_close(target.network[3].bias, before + 0.25)
    assert torch.equal(target.network[1].running_mean, online[1].running_mean)


def test_unfrozen_and_rescaled_parameters_learn_as_under_torchs_adam():
    ours, theirs = network(), network()
    theirs.load_state_dict(ours.state_dict())
    for each in ours, theirs:
        next(each.parameters()).requires_grad_(False)
    optimizer, reference = Adam(ours.parameters(), Peers()), torch.optim.Adam(theirs.parameters())
    target, generator = Target(ours, optimizer), torch.Generator().manual_seed(0)
    for step in range(12):
        for each in ours, theirs:
            first, *_, last = each.parameters()
            first.requires_grad_(3 <= step < 9)
            if step == 5:
                last.data = last.data * 0.5
            each.zero_grad()
        for own, twin in zip(ours.parameters(), theirs.parameters(), strict=True):
            noise = torch.randn(own.shape, generator=generator)
            if own.requires_grad:
                ((own + twin) * noise).sum().backward()
        optimizer.step(0.001)
        reference.step()
    target.follow()
    for each in ours, target.network:
        torch.testing.assert_close(each.state_dict(), theirs.state_dict(), rtol=0, atol=1e-6)


def test_on_a_device_a_gradient_that_is_not_finite_changes_no_weight():
    with stand_in_device():
        optimizer = Adam(network().to(DEVICE).parameters(), Peers())
        assert not optimizer.weights.is_cpu
        before = optimizer.weights.clone()
        optimizer.gradient.fill_(torch.nan)
        with pytest.raises(UsageError, match="not finite"):
            optimizer.step(0.1)
        assert torch.equal(optimizer.weights, before)


class Configured(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.config = SimpleNamespace(gains={"in": 1.0}, offsets=[0.0], parts=[self.weight])
        self.scale, self.shift = torch.ones(1), torch.zeros(1)

    def forward(self, x):
        x = x * self.config.gains["in"] + self.config.offsets[0]
        return (x * self.config.parts[0]).sum() * self.scale + self.shift


def test_a_target_follows_config_objects_and_plain_tensors_but_keeps_its_weights():
    online = Configured()
    online.weight.data.fill_(1)
    target, x = Target(online, Adam(online.parameters(), Peers())), torch.ones(1)
    online.weight.data.fill_(100)
    online.config.gains["in"], online.config.offsets[0], online.scale = (
        2.0,
        3.0,
        torch.tensor([7.0]),
    )
    online.shift += 11
    np.testing.assert_array_equal(target.network(x), [(2 + 3) * 7 + 11])

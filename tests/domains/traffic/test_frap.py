import pytest
import torch

from relive.domains.traffic import observation
from relive.domains.traffic.env import spaces
from relive.domains.traffic.frap import Frap, PublishedFrap
from relive.domains.traffic.observation import Timing


def random_signals(lanes=6, phases=3):
    torch.manual_seed(0)
    seen = {
        key: torch.rand(part.shape) for key, part in observation.blank(4, lanes, phases).items()
    }
    seen["action_mask"][:] = seen["phases"][..., Timing.EXISTS] = 1
    seen["phases"][..., Timing.CURRENT] = torch.arange(phases) == 1
    seen["service"] /= 2
    return seen


def test_the_published_network_has_the_published_size():
    assert sum(weights.numel() for weights in PublishedFrap(*spaces(6, 3)).parameters()) == 1369


@pytest.mark.parametrize("kind", [Frap, PublishedFrap])
def test_values_do_not_depend_on_order_or_padding(kind):
    seen, network = random_signals(), kind(*spaces(6, 3))
    lanes, phases = torch.tensor([7, 0, 3, 1, 8, 4]), torch.tensor([4, 0, 2])
    moved = {
        key: torch.from_numpy(part).float() for key, part in observation.blank(4, 9, 5).items()
    }
    moved["backlog"], moved["lanes"][:, lanes] = seen["backlog"], seen["lanes"]
    moved["action_mask"][:, phases], moved["phases"][:, phases] = 1, seen["phases"]
    moved["service"][:, phases[:, None], lanes] = seen["service"]
    values = network(seen)
    assert values.std(1).min() > 1e-5
    torch.testing.assert_close(network(moved)[:, phases], values)


def test_what_detectors_cannot_see_does_not_sway_the_choice():
    seen, network = random_signals(), Frap(*spaces(6, 3))
    change = network(seen | {"backlog": seen["backlog"] + 500}) - network(seen)
    assert change.abs().min() > 1e-3
    torch.testing.assert_close(change, change[:, :1].expand(-1, 3))

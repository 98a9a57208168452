"""What cannot be replayed runs through autograd, with one line that says why."""

import copy
import itertools
import random

import numpy as np
import pytest
import torch
from replaying import assert_close
from torch import nn

from relive.capture import Capture
from relive.capture.function import MOST_CHANGES, MOST_RECORDINGS
from relive.capture.rules import RULES

GAIN = 1.0
SEEN = []


class Layer(nn.Module):
    def __init__(self, change=lambda self, x: x):
        super().__init__()
        self.linear, self.change = nn.Linear(3, 3), change
        self.calls, self.gain, self.table = 0, 1.0, np.ones(3, "f")
        self.rng, self.ticks = np.random.default_rng(0), itertools.count(1)
        self.register_buffer("average", torch.zeros(3))

    def forward(self, x):
        return self.change(self, self.linear(x))

    def loss(self, x):
        out = self(x)
        return out.square().sum(), out


class ThroughNumpy(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return torch.from_numpy(gradient.numpy() * 2)


def counts(self, x):
    self.calls += 1
    return x * 2 if self.calls > 4 else x


def keeps_an_average(self, x):
    self.average = 0.5 * self.average + 0.5 * x.detach().mean(0)
    return x - self.average


def remembers(self, x):
    previous, self.last = getattr(self, "last", 0), x.detach()
    return x + previous


def appends(self, x):
    SEEN.append(1)
    return x


def changes_an_array(self, x):
    self.table += 1
    return x * torch.tensor(self.table)


def swaps_its_weights(self, x):
    self.linear.bias.data = self.linear.bias.data * 0.9
    return x


UNFAITHFUL = [
    (lambda self, x: x if x.sum() > 0 else -x, "into Python (test_faithfulness.py, line"),
    (lambda self, x: x if (x > -9).all() else -x, "branches on a tensor's value"),
    (lambda self, x: x / x.abs().max().item(), "reads one into Python"),
    (lambda self, x: x * torch.tensor([x[0, 0], x[0, 1], x[0, 2]]), "reads a tensor's numbers"),
    (lambda self, x: x * max(x[0].tolist()), "by tolist"),
    (lambda self, x: x * float(x.detach().numpy().max()), "by numpy"),
    (lambda self, x: ThroughNumpy.apply(x), "by numpy"),
    (lambda self, x: x[x > 0], "depends on the data"),
    (lambda self, x: x[(x[:, 0] > 0).nonzero()[:, 0]], "depends on the data"),
    (lambda self, x: x.to_sparse().to_dense(), "special kind"),
    (counts, "Python state: Layer.calls"),
    (keeps_an_average, "Python state: Layer._buffers"),
    (remembers, "Python state: Layer.last"),
    (appends, "SEEN"),
    (changes_an_array, "Python state: Layer.table"),
    (swaps_its_weights, "bias"),
    (lambda self, x: x * self.rng.random(), "Python state: Layer.rng"),
    (lambda self, x: x * np.random.rand(), "np.random's generator"),
    (lambda self, x: x * 2 if random.random() < 0.3 else x, "random's generator"),
]


def outcomes(layer, capture, between=lambda layer, call: None, calls=8):
    layer, rng = copy.deepcopy(layer), np.random.default_rng(0)
    random.seed(0)
    np.random.seed(0)
    gradients, found = capture.gradients(layer.loss, layer), []
    for call in range(calls):
        layer.zero_grad()
        result = gradients(rng.standard_normal((4, 3), "f"))
        found.append((result, layer.linear.weight.grad.numpy().copy()))
        between(layer, call)
    return found


def assert_as_autograd(layer, *arguments):
    capture = Capture()
    assert_close(*(outcomes(layer, each, *arguments) for each in (capture, Capture(enabled=False))))
    return capture.refusals


@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
@pytest.mark.parametrize(("change", "reason"), UNFAITHFUL)
def test_it_runs_through_autograd_and_says_why(change, reason, caplog):
    assert_as_autograd(Layer(change))
    (line,) = caplog.messages
    assert line.startswith("Layer.loss runs through autograd")
    assert reason in line


def test_state_that_cannot_be_watched_is_found_by_a_second_trace(caplog):
    outcomes(Layer(lambda self, x: x * next(self.ticks)), Capture())
    assert "does not do the same at every call" in caplog.text


def set_gain(layer, value):
    layer.gain = value


def set_global(layer, value):
    globals()["GAIN"] = value


CHANGES = [
    (lambda self, x: x * self.gain, set_gain),
    (lambda self, x: x * GAIN, set_global),
    (lambda self, x: x * torch.tensor(self.table), lambda layer, value: layer.table.fill(value)),
    (
        lambda self, x: x + self.average,
        lambda layer, value: setattr(layer, "average", torch.full((3,), value)),
    ),
    (lambda self, x: x * 2 if self.training else x, lambda layer, value: layer.train(value == 1)),
    (
        lambda self, x: x,
        lambda layer, value: setattr(layer.linear.bias, "data", torch.full((3,), value)),
    ),
    (
        lambda self, x: x,
        lambda layer, value: layer.linear.register_forward_hook(lambda *io: io[2] * value),
    ),
]


@pytest.mark.parametrize(("change", "set_to"), CHANGES)
def test_a_value_changed_from_outside_gets_a_new_recording(change, set_to):
    def between(layer, call):
        if call in (3, 7):
            set_to(layer, 3.0 if call == 3 else 1.0)

    assert not assert_as_autograd(Layer(change), between)


def test_a_value_that_keeps_changing_is_left_to_autograd():
    layer = Layer(lambda self, x: x * self.gain)
    refusals = assert_as_autograd(
        layer, lambda layer, call: set_gain(layer, call), MOST_CHANGES + 4
    )
    assert refusals == {"Layer.loss": "it reads Layer.gain, which keeps changing"}


def test_state_that_only_other_methods_read_is_not_watched():
    class Learner(Layer):
        def sum(self):
            return self.calls

    assert not assert_as_autograd(Learner(), lambda layer, call: setattr(layer, "calls", call), 20)


def test_a_recording_that_disagrees_with_autograd_is_not_used(monkeypatch):
    monkeypatch.setitem(RULES, "tanh_backward", lambda gradient, y: gradient * 1.0)
    refusals = assert_as_autograd(Layer(lambda self, x: x.tanh()))
    assert refusals == {"Layer.loss": "its recording gave other numbers than autograd did"}


def test_each_shape_has_a_recording_up_to_a_limit():
    capture = Capture()
    double = capture.inference(lambda x: x * 2, nn.Identity())
    for size in range(MOST_RECORDINGS + 2):
        assert len(double.programs) == size % (MOST_RECORDINGS + 1)
        assert double(np.ones(size, "f")).tolist() == [2] * size
    assert "shapes" in next(iter(capture.refusals.values()))


def test_a_refusal_is_saved():
    first, second = Capture(), Capture()
    outcomes(Layer(counts), first)
    second.load_state_dict(first.state_dict())
    layer = Layer()
    gradients = second.gradients(layer.loss, layer)
    gradients(np.ones((4, 3), "f"))
    assert not gradients.programs


def test_floats_may_vary_and_other_values_have_their_own_recording():
    scale = Capture().inference(lambda x, by, times: {"y": x["a"] * by * times}, nn.Identity())
    for by, times in (2.0, 1), (3.0, 1), (np.float64(4), 1), (3.0, 2):
        assert scale({"a": np.ones(1, "f")}, by, times)["y"] == by * times
    assert len(scale.programs) == 2
    with pytest.raises(TypeError, match="not a set"):
        scale({"a": {1}}, 1.0, 1)


def test_results_and_arguments_are_not_shared_with_the_recording():
    add_one, x = Capture().inference(lambda x: x.add_(1), nn.Identity()), np.zeros(2, "f")
    results = [add_one(x + call) for call in range(3)] + [add_one(x)]
    assert [result[0] for result in results] == [1, 2, 3, 1]
    assert not x.any()


def test_errors_are_torchs_own():
    pick = Capture().inference(lambda x, i: x[i], nn.Identity())
    chance = Capture().inference(
        lambda p: torch.distributions.Categorical(p).entropy(), nn.Identity()
    )
    for _ in range(3):
        assert pick(np.arange(3, dtype="f"), np.array([-1])) == 2
        assert chance(np.full(2, 0.5, "f")) == pytest.approx(np.log(2))
    assert pick.programs
    assert chance.programs
    with pytest.raises(IndexError, match="out of bounds"):
        pick(np.arange(3, dtype="f"), np.array([3]))
    with pytest.raises(ValueError, match="Simplex"):
        chance(np.array([-1, 2], "f"))


def test_torchs_own_optimisers_train_a_captured_loss():
    layer, x = Layer(), np.eye(3, dtype="f")
    gradients, optimizer = (
        Capture().gradients(layer.loss, layer),
        torch.optim.SGD(layer.parameters(), 0.1),
    )
    for _ in range(50):
        optimizer.zero_grad()
        loss, _ = gradients(x)
        optimizer.step()
    assert loss < 1e-6
    assert len(gradients.programs) == 1

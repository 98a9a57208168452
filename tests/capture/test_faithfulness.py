"""What cannot be replayed runs through autograd, with one line that says why."""

import copy
import itertools
import logging
import os
import random
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from gymnasium.spaces import Discrete
from replaying import assert_close
from torch import nn
from torch.utils.checkpoint import checkpoint

from relive.base.errors import UsageError
from relive.capture import Capture, pure, tracing
from relive.capture.function import COMPARE_EVERY, MOST_CHANGES, MOST_RECORDINGS
from relive.capture.rules import RULES

GAIN = 1.0
SEEN = []
SPACE, GENERATOR = Discrete(1, start=1), torch.Generator()


@dataclass(slots=True)
class Config:
    scale: float = 1.0

    @property
    def double(self):
        return 2 * self.scale


class Layer(nn.Module):
    temperature = 1.0

    def __init__(self, change=lambda self, x: x):
        super().__init__()
        self.linear, self.change = nn.Linear(3, 3), change
        self.calls, self.gain, self.table = 0, 1.0, np.ones(3, "f")
        self.rng, self.ticks = np.random.default_rng(0), itertools.count(1)
        self.config, self.options, self.act = Config(), {"gains": [Config()]}, torch.tanh
        self.long = np.ones(10_000, "f")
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
    (lambda self, x: x * torch.FloatTensor([1 + (x[0, 0] < 0).float()]), "a tensor's numbers"),
    (lambda self, x: x[:, [(x[0, 0] < 0).long()]], "a list of tensors"),
    (counts, "assigns to self.calls (test_faithfulness.py, line"),
    (keeps_an_average, "assigns to self.average"),
    (remembers, "assigns to self.last"),
    (appends, "changes SEEN"),
    (changes_an_array, "assigns to self.table"),
    (swaps_its_weights, "assigns to self.linear.bias.data"),
    (lambda self, x: x * self.rng.random(), "reads self.rng"),
    (lambda self, x: x * (1 + next(self.ticks) // 5), "reads self.ticks"),
    (lambda self, x: x * [self][0].rng.random(), "reads Layer.rng"),
    (lambda self, x: x * np.random.rand(), "np.random.rand"),
    (lambda self, x: x * 2 if random.random() < 0.3 else x, "random.random"),
    (lambda self, x: x * (time.time() > 0), "time.time"),
    (lambda self, x: x * float(os.environ.get("GAIN", "1")), "os.environ"),
    (lambda self, x: x * SPACE.sample(), "SPACE.sample"),
    (lambda self, x: setattr(self, "calls", 1) or x, "setattr"),
    (lambda self, x: x * torch.rand(3, generator=GENERATOR.manual_seed(0)), "manual_seed"),
    (lambda self, x: checkpoint(F.dropout, x, use_reentrant=False), "torch's generator"),
]


def outcomes(layer, capture, between=lambda layer, call: None, calls=8):
    layer, rng = copy.deepcopy(layer), np.random.default_rng(0)
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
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


@pytest.mark.parametrize(
    "register",
    [
        lambda layer: layer.linear.register_forward_hook(lambda *io: io[2] * 2),
        lambda layer: layer.linear.weight.register_hook(lambda gradient: gradient * 2),
        lambda layer: layer.linear.register_full_backward_pre_hook(lambda _, out: (out[0] * 2,)),
    ],
)
@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_a_hook_takes_effect_from_the_next_call(register):
    refusals = assert_as_autograd(Layer(), lambda layer, call: call == 3 and register(layer))
    assert "has a hook" in refusals["Layer.loss"]


def test_a_replaced_layer_is_an_error():
    def replace(layer, call):
        if call == 3:
            layer.linear = nn.Linear(3, 3)

    for capture in Capture(), Capture(enabled=False):
        with pytest.raises(UsageError, match=r"linear\.weight was replaced"):
            outcomes(Layer(), capture, replace)


def test_a_function_that_is_declared_pure_is_replayed():
    def logged(self, x):
        logging.getLogger("mine").debug("forward")
        return x * 2

    assert assert_as_autograd(Layer(logged))
    assert not assert_as_autograd(Layer(pure(logged)))


@pytest.mark.parametrize(("changed_at", "stopped_at"), [(20, 64), (70, COMPARE_EVERY)])
def test_a_false_declaration_is_found_on_schedule_also_after_resuming(changed_at, stopped_at):
    gain, calls, x = [1.0], 0, np.ones(3, "f")
    function, first, capture = pure(lambda x: x * gain[0]), Capture(), Capture()
    scaled = first.inference(function, nn.Identity())
    with pytest.raises(UsageError, match="--no-capture"):  # noqa: PT012
        for calls in itertools.count(1):
            if calls == 11:
                capture.load_state_dict(first.state_dict())
                scaled = capture.inference(function, nn.Identity())
            gain[0] = 1.001 if calls >= changed_at else 1.0
            scaled(x)
            assert calls < stopped_at
    assert calls == stopped_at


def test_a_kernel_that_fails_on_later_data_stops_the_run(monkeypatch):
    monkeypatch.setitem(RULES, "abs", lambda x: x * 1.0)
    capture = Capture()
    size = capture.inference(lambda x: x.abs(), nn.Identity())
    for value in 0.5, 0.7, -0.5:
        size(np.full(3, value, "f"))
    with pytest.raises(UsageError, match="--no-capture"):
        capture.verify()


def test_ties_and_kinks_that_rounding_tips_are_no_mismatch():
    weights = torch.randn(64, 1) * 30

    def tipped(x):
        rest = x @ weights - (x.flip(1) * weights.flip(0).T).sum(1, keepdim=True)
        return torch.cat([rest, -rest], 1).argmax(1), (rest > 0).float()

    capture, rng = Capture(), np.random.default_rng(0)
    replayed, differences = capture.inference(tipped, nn.Identity()), 0
    for _ in range(40):
        x = rng.standard_normal((1, 64), "f")
        differences += replayed(x)[0].item() != tipped(torch.from_numpy(x))[0].item()
        capture.verify()
    assert differences > 5
    assert replayed.programs


def test_without_torchs_private_interfaces_autograd_runs(monkeypatch):
    monkeypatch.delattr(torch._C, "DisableTorchFunction")
    tracing.can_trace.cache_clear()
    try:
        assert "lacks an interface" in assert_as_autograd(Layer())["Layer.loss"]
    finally:
        tracing.can_trace.cache_clear()


def test_an_object_that_is_returned_is_this_calls():
    chances = Capture().inference(torch.distributions.Bernoulli, nn.Identity())
    assert [chances(chance).probs for chance in (0.25, 0.5, 0.75)] == [0.25, 0.5, 0.75]


@pytest.mark.parametrize("width", [20, 256])
@pytest.mark.parametrize("transposed", [False, True])
def test_zero_times_nan_is_nan(width, transposed):
    sparse, dense = np.zeros((width, 40), "f"), np.ones((40, width), "f")
    sparse[:, :4] = 0.25
    product = Capture().inference(lambda a, b: b.T @ a.T if transposed else a @ b, nn.Identity())
    for value in 1.0, 1.0, np.nan, np.inf:
        dense[30, 3] = value
        assert np.isnan(product(sparse, dense)).sum() == (0 if value == 1 else width)
    assert product.programs[0].left_to_torch == []


def test_exp_underflows_where_torchs_does():
    x = np.arange(-110, -80, 0.37, "f")
    found, expected = Capture().inference(torch.exp, nn.Identity())(x), torch.tensor(x).exp()
    np.testing.assert_array_equal(found > 0, expected > 0)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=2e-45)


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
    (lambda self, x: x / self.temperature, lambda layer, to: setattr(layer, "temperature", to)),
    (lambda self, x: x / self.temperature, lambda layer, to: setattr(Layer, "temperature", to)),
    (
        lambda self, x: x / self.__class__.temperature,
        lambda layer, value: setattr(Layer, "temperature", value),
    ),
    (lambda self, x: x * getattr(self, "new", 1), lambda layer, to: setattr(layer, "new", to)),
    (lambda self, x: x * self.config.double, lambda layer, to: setattr(layer.config, "scale", to)),
    (
        lambda self, x: sum(x * each.scale for each in self.options["gains"]),
        lambda layer, value: setattr(layer.options["gains"][0], "scale", value),
    ),
    (lambda self, x: x * torch.as_tensor(self.long)[1:4], lambda layer, to: layer.long.put(2, to)),
    (
        lambda self, x: self.act(x),
        lambda layer, value: setattr(layer, "act", partial(torch.mul, other=value)),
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


@pytest.mark.parametrize("resumed_at", [None, 3, 4])
def test_a_resumed_run_gives_up_on_a_changing_value_at_the_same_call(resumed_at):
    layer, capture, x = Layer(lambda self, x: x * self.gain), Capture(), np.ones(3, "f")
    function = capture.inference(layer, layer)
    for call in itertools.count():
        if call == resumed_at:
            state, capture = capture.state_dict(), Capture()
            capture.load_state_dict(state)
            function = capture.inference(layer, layer)
        layer.gain = call // 2
        function(x)
        if capture.refusals:
            break
    assert call == 2 * (MOST_CHANGES + 1)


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
    root = Capture().inference(torch.linalg.cholesky, nn.Identity())
    for _ in range(3):
        assert root(4 * np.eye(2, dtype="f")).trace() == 4
        assert pick(np.arange(3, dtype="f"), np.array([-1])) == 2
        assert chance(np.full(2, 0.5, "f")) == pytest.approx(np.log(2))
    assert pick.programs
    assert chance.programs
    with pytest.raises(torch.linalg.LinAlgError):
        root(-np.eye(2, dtype="f"))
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

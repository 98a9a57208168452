"""Each rule against torch, with its gradient, on arguments that lie in memory in several ways."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from replaying import assert_close, assert_replays
from torch import nn
from torch.nn import functional

from relive.capture import Capture

# Each gets floats `x` and `y` of [6, 5, 4], and integers `i` of [6, 5] from 0 to 3.
WITH_KERNELS = {
    "arithmetic": lambda x, y, i: (
        x + y,
        x - 2,
        3 - x,
        x * y[0],
        x / (y.abs() + 1),
        -x,
        1 / (x * x + 1),
    ),
    "alpha": lambda x, y, i: (
        x.add(y, alpha=2),
        x.sub(y, alpha=0.5),
        x.addcmul(x, y, value=3),
        x.addcdiv(y, x.exp()),
    ),
    "powers": lambda x, y, i: [(x.abs() + 0.5) ** p for p in (2, 3, -1, -2, 0.5, -0.5)],
    "roots": lambda x, y, i: ((x * x + 1).sqrt(), (x * x + 1).rsqrt(), x.floor(), x.sign()),
    "logarithms": lambda x, y, i: (x.exp(), (x * x + 0.1).log(), (x * x).log1p(), x.tanh()),
    "extremes": lambda x, y, i: (
        x.maximum(y),
        x.minimum(y[0, 0]),
        x.clamp(-0.5, 0.7),
        x.clamp(min=y),
        x.clamp(max=0.1),
    ),
    "comparisons": lambda x, y, i: (
        x < y,
        x <= 0,
        x > y[0],
        x >= 1,
        i == 2,
        i != 0,
        x[..., 0] < i,
        x.isnan(),
    ),
    "logic": lambda x, y, i: (
        (x > 0) & (y > 0),
        (x > 0) | (y > 0),
        ~(x > 0),
        (x > 0) + (y > 0),
        (x > 0) * (y > 0),
    ),
    "selection": lambda x, y, i: (
        x.where(y > 0, y),
        x.masked_fill(y > 0, -3),
        torch.where(x > 0, 1.5, y),
        torch.where(i > 1, i, -i),
    ),
    "integers": lambda x, y, i: (
        i * 2**40 + 1,
        i - i[0],
        (i - 2).abs(),
        i.clamp(1, 2),
        i / 2,
        (i > 0) * 3,
        i * 0.5,
    ),
    "conversions": lambda x, y, i: (
        (9 * x).long(),
        i.float(),
        x.bool(),
        i.bool(),
        (x > 0).float(),
        (x > 0).long(),
    ),
    "activations": lambda x, y, i: [
        f(3 * x)
        for f in (
            functional.relu,
            functional.silu,
            functional.gelu,
            functional.elu,
            functional.selu,
            functional.softplus,
            functional.hardtanh,
            functional.leaky_relu,
            torch.sigmoid,
        )
    ],
    "losses": lambda x, y, i: [
        f(x, y, reduction=how)
        for f in (functional.mse_loss, functional.huber_loss, functional.smooth_l1_loss)
        for how in ("none", "mean", "sum")
    ],
    "sums": lambda x, y, i: (
        x.sum(),
        x.sum(1),
        x.sum((0, 2), True),
        x.mean(-1),
        x.mean((0, 1)),
        (x > 0).sum(1),
        x.var(1),
        x[:, :1].sum(1),
    ),
    "largest": lambda x, y, i: (
        x.amax(),
        x.amin((0, 2)),
        *x.max(1),
        *x.min(-1, True),
        x.argmax(),
        x.argmin(0),
        x.max(),
    ),
    "truth": lambda x, y, i: ((x > 1).any(1), (x > -1).all(-1), (x > 9).any(), (x < 9).all()),
    "softmax": lambda x, y, i: (x.softmax(1), x.log_softmax(-1), (50 * x).log_softmax(0)),
    "layer_norm": lambda x, y, i: (
        functional.layer_norm(x, (5, 4), y[0], y[1]),
        functional.layer_norm(x, (4,)),
    ),
    "joining": lambda x, y, i: (
        torch.cat([x, y[:, :2], y.new_zeros(6, 0, 4)], 1),
        torch.stack([x, y], -1),
        torch.stack([i, i + 1]),
        functional.pad(x, (1, 2, 0, 1), value=2),
    ),
    "slicing": lambda x, y, i: (
        x[1:5:2] * 2,
        x[:, -2] * 2,
        x[..., -3:] * 2,
        x.split(2, 1)[1] * 2,
        x.unbind(2)[1] * 2,
        x.mT.reshape(-1),
    ),
    "filling": lambda x, y, i: (
        torch.zeros_like(x) + x.new_ones(4),
        torch.full((2, 2), 3),
        torch.arange(4) * x,
        torch.eye(4) @ x[0].T,
        torch.tensor([1.0, 2.0]).add_(x[0, 0, :2]),
    ),
    "gather": lambda x, y, i: (
        x.gather(2, i[..., None]),
        x.gather(1, i[:3, :2, None].expand(3, 2, 4)),
    ),
    "scatter": lambda x, y, i: (
        x.scatter_add(2, i[..., None].expand(6, 5, 3), y[..., :3]),
        x.scatter(2, i[..., None], 7.0),
        x.scatter(2, i[..., None], y[..., :1]),
    ),
    "index": lambda x, y, i: (
        x[i],
        x[:, i[0] - 4],
        x[i[0], :, i[1]],
        x[:, i[:, :1], i[0]],
        x[torch.arange(6), i[:, 0]],
        (x > 0)[i],
    ),
    "index_select": lambda x, y, i: (
        x.index_select(1, i[0]),
        x.index_add(1, i[0], y),
        functional.embedding(i, x[0], padding_idx=2),
    ),
    "products": lambda x, y, i: (
        x @ y.mT,
        x[0] @ y[0].T,
        x @ y[0].T,
        functional.linear(x, y[0], y[1, :, 0]),
        torch.baddbmm(x[..., :1], x, y.mT, alpha=0.5),
    ),
    "in_place": lambda x, y, i: (
        (x + 0).mul_(2).add_(y).clamp_(-1, 1),
        changed_through_a_view(x, y),
    ),
}
WITHOUT_KERNELS = {
    "ordering": lambda x, y, i: (*x.sort(1), *x.topk(2), x.cumsum(1), x.flip(0), x.sin()),
    "doubles": lambda x, y, i: (
        x.double().exp().float(),
        (x.double() + 1e-12 > x.double()),
        i.int() + 1,
    ),
    "masked": lambda x, y, i: (
        (x + 0).index_put_((y > 0,), torch.tensor(2.0)),
        functional.one_hot(i, 4),
    ),
    "random": lambda x, y, i: (
        x + torch.randn_like(x),
        torch.rand(3),
        torch.multinomial(x[0].exp(), 1),
    ),
    "distributions": lambda x, y, i: (
        torch.distributions.Categorical(logits=x).log_prob(i),
        torch.distributions.Normal(x, y.exp()).rsample(),
    ),
    "narrow": lambda x, y, i: ((x.bfloat16() @ y.bfloat16().mT).float(), x.abs().pow(1.7)),
}
LAYOUTS = {
    "dense": lambda x: x[:6, :5, :4].contiguous(),
    "strided": lambda x: x[::2, 1:6, 2:6],
    "permuted": lambda x: x[:4, :5, :6].contiguous().permute(2, 1, 0),
}


def changed_through_a_view(x, y):
    z = x * 2
    doubled = z * 2
    z[:, 1:3] += y[:, :2]
    z[0] = z[1] * 3
    return z + doubled + z[:1]


def check(function, layout):
    rng, arrange = np.random.default_rng(0), LAYOUTS[layout]
    offsets = nn.ParameterList(torch.randn(12, 6, 6) for _ in range(2))

    def loss(x, y, i):
        results = function(arrange(x + offsets[0]), arrange(y + offsets[1]), i)
        weights = [torch.linspace(-1, 2, each.numel()).view(each.shape) for each in results]
        terms = [(each * weight).sum() for each, weight in zip(results, weights, strict=True)]
        return sum(terms) + offsets[0].sum() * 0, list(results)

    def arguments():
        return *rng.standard_normal((2, 12, 6, 6), "f"), rng.integers(4, size=(6, 5))

    return assert_replays(loss, offsets, arguments, tolerance=2e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", WITH_KERNELS)
def test_operations_with_kernels(name, layout):
    assert check(WITH_KERNELS[name], layout).left_to_torch == []


@pytest.mark.parametrize("name", WITHOUT_KERNELS)
def test_the_others_run_through_torch(name):
    assert check(WITHOUT_KERNELS[name], "permuted").left_to_torch


def replay(function, *arguments):
    capture = Capture()
    captured = capture.inference(function, nn.Identity())
    captured(*(np.ones_like(array) for array in arguments))
    result = captured(*arguments)
    assert not capture.refusals
    assert captured.programs[0].left_to_torch == []
    return result


SPECIAL = [0, -0.0, 1, -1, 1e-40, 1e-30, 88.5, 89, -104, 3e38, -3e38, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "tanh", "sigmoid", "sqrt", "relu"])
def test_elementary_functions_over_their_whole_range(name):
    sizes = np.concatenate([np.geomspace(1e-37, 1e38, 5000), np.linspace(0, 86, 20_000)])
    x = np.concatenate([sizes, -sizes, SPECIAL]).astype(np.float32)
    exact = getattr(torch, name)(torch.from_numpy(x).double()).float().numpy()
    np.testing.assert_allclose(replay(getattr(torch, name), x), exact, rtol=1e-6, atol=3e-38)


def test_nan_and_infinity_are_treated_as_torch_treats_them():
    def function(x):
        flipped = x[torch.arange(len(x) - 1, -1, -1)]
        return x.maximum(flipped), x.clamp(-1, 1), *x.max(1), *x.min(0), x.log_softmax(1), x < 0

    x = np.array([[1, math.nan, 2], [-math.inf, 0, 0], [math.nan, math.inf, math.nan]], "f")
    assert_close(replay(function, x), [each.numpy() for each in function(torch.from_numpy(x))])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int32", "int64", "float64"])
def test_observations_of_any_type_are_converted(dtype):
    x = np.random.default_rng(0).integers(-100, 100, (3, 700)).astype(dtype)
    assert_close(replay(lambda x: (x.float(), x.T.long()), x), (x.astype("f"), x.T.astype(int)))


sides = st.sampled_from([1, 2, 3, 5, 8, 16, 17, 64, 65, 128, 200, 270])


@settings(max_examples=30)
@given(sides, sides, st.sampled_from([0, 100]))
def test_layer_norm_and_its_gradient_for_rows_of_any_length(rows, length, offset):
    rng = np.random.default_rng(0)
    x, along = rng.standard_normal((2, rows, length), "f")
    x += offset

    def function(x, along):
        y, center, scale = torch.native_layer_norm(x, (length,), None, None, 0.1)
        arguments = along, x, (length,), center, scale, None, None, (True, False, False)
        return y, torch.ops.aten.native_layer_norm_backward(*arguments)[0]

    exact = function(*(torch.from_numpy(each).double() for each in (x, along)))
    for found, expected in zip(replay(function, x, along), exact, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3 if offset else 1e-5)


@settings(max_examples=120)
@given(sides, sides, sides, st.booleans(), st.booleans(), st.sampled_from([0.0, 0.2, 1.0]))
def test_products_of_any_shape_layout_and_sparsity(rows, terms, columns, flip, flop, density):
    rng = np.random.default_rng(0)
    left = rng.standard_normal((rows, terms), "f") * (rng.random((rows, terms)) < density)
    right, bias = rng.standard_normal((terms, columns), "f"), rng.standard_normal(columns, "f")

    def product(left, right, bias):
        return torch.addmm(bias, left.T if flip else left, right.T if flop else right)

    found = replay(product, left.T if flip else left, right.T if flop else right, bias)
    assert_close(found, (left.astype(float) @ right + bias).astype("f"), 2e-6)

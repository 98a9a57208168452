"""The ways in which people write networks and losses are replayed without being declared."""

import enum
import functools
import math
from collections import OrderedDict
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple, cast

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from gymnasium.spaces import Box, Dict
from replaying import assert_replays
from torch import nn

from relive.capture import training

WIDTH = 8
KEYS = ["a", "b"]


class Pooling(enum.Enum):
    MEAN = 1
    MAX = 2


@dataclass(frozen=True)
class Halves:
    left: torch.Tensor
    right: torch.Tensor


class Pair(NamedTuple):
    first: torch.Tensor
    second: torch.Tensor


class Squashed:
    def __init__(self, mean):
        self.mean = mean
        self.normal = torch.distributions.Normal(mean, 1.0)

    def sample(self):
        return self.normal.rsample().tanh()


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x, strength):
        context.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -context.strength * gradient, None


class Scaled(nn.Linear):
    def forward(self, x):
        return super().forward(x) / self.in_features**0.5


def checked(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Encoder(nn.Module):
    HEADS = 2

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.by_key = nn.ModuleDict({key: nn.Linear(WIDTH, WIDTH) for key in KEYS})
        self.named = nn.Sequential(OrderedDict(scaled=Scaled(WIDTH, WIDTH), act=nn.GELU()))
        self.fc0, self.fc1 = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(WIDTH, WIDTH))
        self.token = nn.Parameter(torch.randn(WIDTH))
        self.register_buffer("seen", torch.zeros(()))
        self.space = Dict({key: Box(-2, 2, (WIDTH,)) for key in KEYS})
        self.config = SimpleNamespace(pooling=Pooling.MEAN, sizes=[3, 5], debug=False)
        self.activation, self.slope = functools.partial(F.leaky_relu, negative_slope=0.2), 0.5
        self.squash = lambda x: torch.tanh(x * self.slope)
        self.mask, self.rng = torch.ones(WIDTH), np.random.default_rng(0)

    @property
    def device(self):
        return next(self.parameters()).device

    @staticmethod
    def heads(x, count):
        return x.view(*x.shape[:-1], count, -1)

    @torch.no_grad()
    def centre(self, x):
        return x.mean(0)

    def loops(self, obs):
        x, outputs = obs["a"], []
        for depth, layer in enumerate(self.layers):
            x = self.activation(layer(x)) if depth < len(self.layers) - 1 else layer(x)
            outputs.append(x)
        for depth in range(2):
            x = getattr(self, f"fc{depth}")(x)
        return torch.stack([x, *outputs]).sum(0) + self.layers[0].bias

    def dicts(self, obs):
        parts = {key: layer(obs[key]) for key, layer in self.by_key.items()}
        high = torch.as_tensor(self.space["a"].high, device=self.device)
        flat = obs["b"].reshape(-1, int(np.prod(self.space["b"].shape)))
        return torch.cat([parts[key] for key in sorted(KEYS)] + [flat / high], dim=-1)

    def attention(self, obs):
        query, key = (self.heads(self.fc0(obs[name]), self.HEADS) for name in KEYS)
        scores = torch.einsum("bhd,bgd->bhg", query, key) / math.sqrt(query.size(-1))
        mixed = scores.softmax(-1) @ key + F.scaled_dot_product_attention(query, key, key)
        return mixed.flatten(1) * np.sqrt(2) + self.token.expand(len(query), -1)

    @checked
    def branches(self, obs, scale=2.0):
        x = cast("torch.Tensor", self.named(obs["a"]))
        assert isinstance(x, torch.Tensor), f"got {x}"
        if self.config.debug:
            print(x, self.rng.random())
        if x.dim() != 2:
            raise ValueError("a batch")
        left, right = x.split(self.config.sizes, 1)
        pooled = right.mean(1, True) if self.config.pooling is Pooling.MEAN else right.amax(1, True)
        return F.dropout(left + pooled, 0.1, self.training) * scale

    def objects(self, obs):
        halves, pair = Halves(*self.fc0(obs["a"]).chunk(2, 1)), Pair(obs["a"], obs["b"])
        drawn = Squashed(halves.left * halves.right).sample()
        return Reverse.apply(drawn, self.slope) + pair.second[:, :4]

    def helpers(self, obs):
        from torch.nn.functional import silu

        def block(x):
            return silu(self.normed(x)) * self.mask

        self.seen += 1
        x = self.squash(block(obs["a"] - self.centre(obs["b"]))).clone()
        x[:, 0] = torch.finfo(x.dtype).eps
        return x + sum(each.square().sum() for each in self.fc1.parameters())


@pytest.mark.parametrize("style", ["loops", "dicts", "attention", "branches", "objects", "helpers"])
def test_it_is_replayed(style):
    encoder, rng = Encoder().eval(), np.random.default_rng(0)

    class Learner:
        def __init__(self):
            self.encode, self.rng, self.log = getattr(encoder, style), rng, print
            self.weights = {"size": 0.5}

        def loss(self, obs):
            with training(encoder):
                features = self.encode(obs)
            sizes = features.square() + 1
            return self.weights["size"] * sizes.log().mean()

    def arguments():
        return ({key: rng.standard_normal((5, WIDTH), "f") for key in KEYS},)

    assert_replays(Learner().loss, encoder, arguments)

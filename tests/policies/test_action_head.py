import itertools

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from relive.actions import Choose
from relive.actions.spaces import to_env
from relive.base import nested
from relive.policies.action_head import ActionHead

EVERYTHING = Dict(
    a=Choose(4, 2, Tuple([Discrete(2, start=3), Box(-1, 1, (2,))]), ordered=True),
    b=Box(0, 1, ()),
    c=Choose(3, 2, Discrete(2)),
    d=MultiBinary((2, 2)),
    e=MultiDiscrete([2, 3], start=[-1, 1]),
    f=Discrete(2),
)


@pytest.mark.parametrize("autoregressive", [False, True])
def test_a_plain_space_gets_one_linear_layer(autoregressive):
    def shapes(space):
        head = ActionHead(space, 5, autoregressive=autoregressive)
        return {name: tuple(value.shape) for name, value in head.state_dict().items()}

    linear = {"linear.weight": (3, 5), "linear.bias": (3,)}
    assert shapes(Discrete(3)) == linear
    assert shapes(Box(-1, 1, (3,))) == linear | {"log_std": (3,)}


@pytest.mark.parametrize("autoregressive", [False, True])
def test_actions_are_legal_and_every_weight_learns(autoregressive):
    torch.manual_seed(0)
    head = ActionHead(EVERYTHING, 5, autoregressive=autoregressive)
    policy = head(torch.randn(6, 5), {"c": torch.tensor([[1, 0, 1]] * 6)})
    sample = policy.sample()
    for action in (sample, policy.mode()):
        batch = to_env(EVERYTHING, nested.apply(lambda leaf: leaf.detach().numpy(), action))
        assert all(nested.take(batch, (row, ...)) in EVERYTHING for row in range(6))
        assert batch["c"]["items"].tolist() == [[0, 2]] * 6
    (policy.log_prob(sample) + policy.entropy(sample)).sum().backward()
    assert all(0 < weight.grad.abs().max() < np.inf for weight in head.parameters())


@pytest.mark.parametrize(("autoregressive", "best"), [(False, 1 / 9), (True, 1 / 3)])
def test_only_an_autoregressive_head_can_make_two_parts_agree(autoregressive, best):
    torch.manual_seed(0)
    head = ActionHead(MultiDiscrete([3, 3]), 1, autoregressive=autoregressive)
    optimiser = torch.optim.SGD(head.parameters(), lr=0.1)
    for _ in range(60):
        optimiser.zero_grad()
        head(torch.ones(3, 1)).log_prob(torch.arange(3).expand(2, 3).T).mean().neg().backward()
        optimiser.step()
    every = torch.tensor(list(itertools.product(range(3), repeat=2)))
    policy = head(torch.ones(9, 1))
    chances = policy.log_prob(every).exp()
    assert chances[[0, 4, 8]].tolist() == pytest.approx([best] * 3, abs=0.02)
    assert chances.sum().item() == pytest.approx(1)
    torch.testing.assert_close(chances @ policy.entropy(every), -chances @ chances.log())

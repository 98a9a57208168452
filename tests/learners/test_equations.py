"""Each expected number is worked out by hand in the test."""

import math

import numpy as np
import pytest
import torch
from torch import tensor

from relive.learners import equations
from relive.learners.minibatches import sequences
from relive.learners.rollout import link, running_returns
from relive.policies.heads import QuantileHead, ScalarHead, SoftBackup
from relive.policies.squashed import squashed_gaussian

NEXT = tensor([[1.0, 5.0, 3.0]])


@pytest.mark.parametrize(
    ("chooser", "mask", "discount", "expected"),
    [
        (NEXT, None, 0.5, 2 + 0.5 * 5),
        (tensor([[9.0, 0.0, 0.0]]), None, 0.5, 2 + 0.5 * 1),
        (NEXT, tensor([[1, 0, 1]]), 0.5, 2 + 0.5 * 3),
        (NEXT, tensor([[0, 0, 0]]), 0.0, 2),
        (NEXT, tensor([[0, 0, 0]]), 0.5, 2 + 0.5 * 5),
    ],
)
def test_q_target(chooser, mask, discount, expected):
    assert equations.q_target(tensor([2.0]), tensor([discount]), NEXT, chooser, mask) == expected


def test_quantile_target_takes_the_action_of_the_best_mean():
    values = tensor([[[0.0, 10.0], [5.0, 7.0]]])
    target = equations.q_target(tensor([1.0]), tensor([0.5]), values, values, None)
    assert target.tolist() == [[3.5, 4.5]]


@pytest.mark.parametrize(
    ("action", "mask", "expected"),
    [(0, None, 5 - 1), (1, None, 0), (0, tensor([[1, 0, 1]]), 3 - 1)],
)
def test_action_gap(action, mask, expected):
    assert equations.action_gap(NEXT, tensor([action]), mask).tolist() == [expected]


def test_the_gap_between_quantiles_is_that_of_their_means():
    values = tensor([[[0.0, 10.0], [5.0, 7.0]]])
    assert equations.action_gap(values, tensor([0]), None).tolist() == [[6 - 5]]


def test_td_loss():
    value, target = tensor([0.5, 3.0]), torch.zeros(2)
    assert ScalarHead(huber=True).loss(value, target).tolist() == [0.125, 2.5]
    assert ScalarHead().loss(value, target).tolist() == [0.125, 4.5]


def test_quantile_loss():
    low = 0.25 * 0.125 + 0.25 * 2.5  # The level 1/4 at 0 lies under both 0.5 and 3.
    high = (1 - 0.75) * 0.125 + 0.75 * 1.5  # The level 3/4 at 1 lies between them.
    loss = QuantileHead().loss(tensor([[0.0, 1.0]]), tensor([[0.5, 3.0]]))
    assert loss.item() == pytest.approx((low + high) / 4)


def test_soft_target():
    backup = SoftBackup(tensor([1.0]), tensor([0.9]), tensor([-2.0]), tensor(0.5))
    assert backup.of_twins(tensor([[4.0, 3.0]])).item() == pytest.approx(1 + 0.9 * (3 + 1))
    assert backup.of_support(tensor([0.0, 3.0]))[0].tolist() == pytest.approx([1.9, 4.6])


def test_squashed_gaussian_is_the_change_of_variables():
    action, log_prob = squashed_gaussian(tensor([[0.5, math.log(2)]]), tensor([[0.25]]))
    density = math.exp(-(0.25**2) / 2) / (2 * math.sqrt(2 * math.pi)) / (1 - math.tanh(1) ** 2)
    assert (action.item(), log_prob.item()) == pytest.approx((math.tanh(1), math.log(density)))
    assert squashed_gaussian(tensor([[80.0, 0.0]]), tensor([[0.0]]))[1].isfinite()


def test_clipped_surrogate():
    ratio, advantage = tensor([1.5, 0.5, 0.5, 1.5, 10.0]), tensor([2.0, 2.0, -2.0, -2.0, -2.0])
    plain = equations.clipped_surrogate(ratio, advantage, 0.2, 0)
    assert plain.tolist() == pytest.approx([2.4, 1.0, -1.6, -3.0, -20.0])
    dual = equations.clipped_surrogate(ratio, advantage, 0.2, 3)
    assert dual.tolist() == pytest.approx([2.4, 1.0, -1.6, -3.0, -6.0])


def test_clipped_value_loss():
    value, old, target = tensor([2.0, -2.0]), torch.zeros(2), tensor([3.0, 3.0])
    assert equations.clipped_value_loss(value, old, target, 0).tolist() == [1, 25]
    assert equations.clipped_value_loss(value, old, target, 0.5).tolist() == [6.25, 25]


def test_standardize():
    assert equations.standardize(np.float32([1, 2, 3])) == pytest.approx([-1, 0, 1])
    assert equations.standardize(np.float32([7])) == [7]


# Environment 0 ends an episode in row 2. Environment 1 is restarted, unended, before row 5.
ENV_IDS = np.array([0, 1, 0, 0, 1, 1, 0])
FIRST = np.array([1, 0, 0, 1, 0, 1, 0], bool)
FOLLOWING = np.array([2, 4, -1, 6, -1, -1, -1])


def test_rows_are_linked_within_episodes_only():
    assert link(ENV_IDS, FIRST, np.arange(7) == 2, 2).tolist() == FOLLOWING.tolist()


def test_generalized_advantages():
    advantage = equations.generalized_advantages(np.arange(1.0, 5.0), np.array([1, 3, -1, -1]), 0.5)
    assert advantage.tolist() == [1 + 0.5 * 2 + 0.25 * 4, 2 + 0.5 * 4, 3, 4]


def test_running_returns_restart_with_episodes_and_carry_over():
    carry = np.array([8.0, 8.0])
    returns = running_returns(np.ones(7), ENV_IDS, FIRST, carry, 0.5)
    assert (returns.tolist(), carry.tolist()) == ([1, 5, 1.5, 1, 3.5, 1, 1.5], [1.5, 1])


def test_sequences_cover_each_row_once():
    assert list(sequences(FOLLOWING, 9)) == [[0, 2], [1, 4], [3, 6], [5]]
    assert list(sequences(np.array([1, 2, -1]), 2)) == [[0, 1], [2]]

"""Gumbel MCTS on small trees, against their exact values."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.games.mcts import Estimates, gumbel_search
from relive.games.rules import OVER, Position

ACTIONS = 3


def position(path, player, rewards, legal=(True,) * ACTIONS, by_chance=False):
    return Position(path, player, np.array(path), np.array(legal), rewards, by_chance)


def ignorant(players):
    def evaluate(positions):
        count = len(positions)
        return Estimates(np.full((count, ACTIONS), -math.log(ACTIONS)), np.zeros((count, players)))

    return evaluate


def random_tree(seed, players):
    """Any player may move next, any move may pay, and some are illegal."""

    def at(path):
        rng = np.random.default_rng([seed, len(path), *path])
        legal = rng.random(ACTIONS) < 0.7
        legal[rng.integers(ACTIONS)] = True
        over = len(path) == 3 or (len(path) > 0 and rng.random() < 0.2)
        player = OVER if over else int(rng.integers(players))
        return position(path, player, rng.normal(size=players).tolist(), legal)

    return at(()), lambda before, action: at((*before.state, action))


def exact(at, step):
    """The best action and each player's return, by the max-n rule."""
    if at.player == OVER:
        return None, np.zeros(len(at.rewards))
    children = {action: step(at, action) for action in np.flatnonzero(at.legal).tolist()}
    returns = {action: one.rewards + exact(one, step)[1] for action, one in children.items()}
    return max(returns.items(), key=lambda pair: pair[1][at.player])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.integers(1, 3))
def test_a_search_with_the_true_values_plays_the_best_move(seed, players):
    root, step = random_tree(seed, players)

    def evaluate(positions):
        values = np.array([exact(one, step)[1] for one in positions])
        return ignorant(players)(positions)._replace(values=values)

    (found,) = gumbel_search([root], step, evaluate, ACTIONS)
    assert found.action == exact(root, step)[0]
    assert not found.policy[~root.legal].any()


def test_an_ignorant_search_finds_the_best_move_in_most_trees():
    trees = [random_tree(seed, 2) for seed in range(40)]
    found = [gumbel_search([root], step, ignorant(2), 300)[0].action for root, step in trees]
    best = [exact(*tree)[0] for tree in trees]
    assert np.mean(np.equal(found, best)) >= 0.9  # The first legal move is right in about half.


def nim(before, action):
    stones, player = before.state[0] - action - 1, before.player
    if not stones:
        return position((0,), OVER, [1 - 2 * player, 2 * player - 1])
    return position((stones,), 1 - player, [0, 0], np.arange(ACTIONS) < stones)


def test_proofs_solve_nim_in_a_batch_as_they_do_alone():
    piles = [3, 5, 6, 7, 9, 10, 11]
    roots = [position((stones,), stones % 2, [0, 0]) for stones in piles]
    together = gumbel_search(roots, nim, ignorant(2), 2_000, win=1)
    assert [one.action for one in together] == [stones % 4 - 1 for stones in piles]
    for root, one in zip(roots, together, strict=True):
        (alone,) = gumbel_search([root], nim, ignorant(2), 2_000, win=1)
        assert np.array_equal(alone.policy, one.policy)


def test_the_improved_policy_is_that_of_the_paper():
    """Two simulations visit actions 0 and 1, and action 2 gets the mixed value."""
    prior, q = np.array([0.5, 0.3, 0.2]), [0.1, 0.5]

    def evaluate(positions):
        values = [[q[one.state[0]] if one.state else 0.4] for one in positions]
        return Estimates(np.log([prior] * len(positions)), np.array(values))

    def step(_, action):
        return position((action,), 0, [0])

    (found,) = gumbel_search([position((), 0, [0])], step, evaluate, 2)
    # The mixed value is (0.4 + 2 * 0.25) / 3 = 0.3, halfway between the two. Sigma's scale is 5.1.
    expected = prior * np.exp([0, 5.1, 2.55])
    assert found.policy == pytest.approx(expected / expected.sum())
    assert found.action == 1


@pytest.mark.parametrize("simulations", [0, 1, 2, 7, 50])
def test_it_spends_its_simulations_and_no_more(simulations):
    steps = []

    def step(before, action):
        steps.append(action)
        return position((*before.state, action), 0, [0])

    gumbel_search([position((), 0, [0])], step, ignorant(1), simulations)
    assert len(steps) == simulations


@pytest.mark.parametrize(("sure", "best"), [(0.2, 1), (0.8, 0)])
def test_chance_is_averaged_and_the_move_after_it_is_searched(sure, best):
    """Action 1 rolls a die. After half the rolls, one reply wins 1, so it is worth 0.5."""
    rng = np.random.default_rng(0)

    def step(before, action):
        if before.state:
            return position((9,), OVER, [float(action == before.state[0])])
        if action == 0:
            return position((9,), OVER, [sure])
        return position((int(rng.integers(6)),), 0, [0], by_chance=True)

    root = position((), 0, [0], (True, True, False))
    assert gumbel_search([root], step, ignorant(1), 400, win=1)[0].action == best

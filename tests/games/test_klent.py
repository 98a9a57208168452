"""KLENT: its equations, its transitions from ply to ply, and what it learns."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from toy_games import Nim, Pennies, Pig, perfect_nim

import relive
from relive.base.errors import UsageError
from relive.base.experience import Decision
from relive.collect.environments import EnvFactory
from relive.games import KLENT
from relive.games.batch import GameBatch
from relive.games.boards import Board, board_in
from relive.games.groups import AgentGroups
from relive.games.klent import improved_logits
from relive.games.policy_and_q import retrace
from relive.games.source import AgentSource
from relive.games.turns import ADAPTER
from relive.runs.weights import Weights


def test_the_improved_policy_maximises_its_objective():
    logits, q = torch.tensor([0.3, -1.0, 0.5]), torch.tensor([0.2, 0.6, -0.1])
    found = improved_logits(logits, q, 0.2, 0.5).requires_grad_()
    own = found.log_softmax(0)
    (own.exp() * (q - 0.2 * own - 0.5 * (own - logits.log_softmax(0)))).sum().backward()
    assert found.grad.abs().max() < 1e-6


def test_retrace_turns_the_sign_and_cuts_the_trace():
    reward, discount = np.array([0.0, 0.5, 1.0]), np.array([-1.0, 1.0, -1.0])
    next_value, q = np.array([0.2, 0.4, 0.0]), np.array([9.0, 0.3, 0.6])
    found = retrace(reward, discount, next_value, q, np.array([9, 0.5, 0.25]), np.array([1, 2, -1]))
    # 0.5 + 0.4 + 0.25 * (1 - 0.6) = 1, and -(0.2 + 0.5 * (1 - 0.3)) = -0.55.
    assert found == pytest.approx([-0.55, 1.0, 1.0])


class PaidPig(Pig):
    """Each roll also pays its points at once, from the other player."""

    def move(self, agent, action):
        before = self.pot
        super().move(agent, action)
        gain = max(self.pot - before, 0)
        self.rewards = {agent: gain, self.other(agent): -gain}


def test_a_ply_has_the_movers_reward_and_says_who_moves_next():
    groups, rng = AgentGroups(Pig.possible_agents, (0, 0), (0, 1)), np.random.default_rng(0)

    def act(waiting):
        return Decision(rng.integers(1, 3, len(waiting.env_ids)), waiting.first)

    with EnvFactory(PaidPig, adapter=ADAPTER).opened(4, seed=0) as turns:
        source = AgentSource(GameBatch(turns), groups, 0, negamax=True)
        steps = [source.collect(act) for _ in range(200)]
    for step in steps:
        gain = np.maximum(step.next_obs[:, 2] - step.obs[:, 2], 0)
        assert np.array_equal(step.reward, gain)
        assert np.array_equal(step.extras[0][~step.terminated] == 1, gain[~step.terminated] > 0)
    assert sum(step.terminated.sum() for step in steps) > 5


def test_with_no_settings_it_solves_nim(tmp_path):
    run = relive.train(Nim, steps=12_000, eval_episodes=0, out=tmp_path / "klent")
    winnable = [stones for stones in range(1, 11) if stones % 4]
    assert Weights.read(run.folder).settings["negamax"]
    assert [run.agent.act(stones) for stones in winnable] == list(map(perfect_nim, winnable))
    assert run.agent.values(5) > 0.5 > -0.5 > run.agent.values(4)
    with pytest.raises(UsageError, match=r"klent's, which ppo does not build.*init_from\.$"):
        relive.train(Nim, relive.PPO(), steps=500, init_from=run.folder, out=tmp_path / "ppo")


def test_resume_is_exact_on_a_board(tmp_path):
    env, algorithm = "openspiel/hex(board_size=4)", KLENT(channels=8, blocks=1)
    settings = {"steps": 800, "num_envs": 8, "eval_episodes": 0, "log_every": 250}
    whole = relive.train(env, algorithm, out=tmp_path / "whole", **settings)
    relive.train(
        env, algorithm, out=tmp_path / "cut", callback=lambda m: m["step"] < 400, **settings
    )
    resumed = relive.resume(tmp_path / "cut")
    first, second = (Weights.read(run.folder).tensors for run in (whole, resumed))
    assert "encoder.stem.weight" in first
    assert all(first[name].equal(second[name]) for name in first)


@pytest.mark.parametrize(
    ("space", "board"),
    [
        (Box(0, 1, (6, 7, 2)), Board((), 6, 7, 2, channels_last=True)),
        (Box(0, 1, (9, 7, 7)), Board((), 7, 7, 9)),
        (Box(0, 1, (8, 8, 111)), Board((), 8, 8, 111, channels_last=True)),
        (Dict(cells=Box(-1, 1, (5, 4), np.int8)), Board(("cells",), 5, 4, 3, lowest_piece=-1)),
        (Box(0, 1, (3, 3, 2)), None),
        (Box(0, 255, (84, 84, 3), np.uint8), None),
    ],
)
def test_a_board_is_found_in_any_layout(space, board):
    assert board_in(space) == board


class Unfair(Nim):
    def move(self, agent, action):
        super().move(agent, action)
        self.rewards = {name: max(reward, 0) for name, reward in self.rewards.items()}


@pytest.mark.parametrize(("game", "message"), [(Unfair, "zero-sum"), (Pennies, "take turns")])
def test_negamax_is_refused_where_it_would_be_wrong(game, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        relive.train(game, KLENT(negamax=True), steps=500, num_envs=8, out=tmp_path)

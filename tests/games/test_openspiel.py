"""OpenSpiel's games as environments, and the exploitability of agents in them."""

import json

import numpy as np
import pyspiel
import pytest
import torch
from pettingzoo.test import api_test, parallel_api_test

import relive
from relive import PPO
from relive.base.errors import UsageError
from relive.cli.main import main
from relive.games.exploitability import exploitability
from relive.games.openspiel import make_spiel


def uniform_agent(name, out, **settings):
    settings |= {"steps": 1, "num_envs": 2, "eval_episodes": 0, "capture": False}
    agent = relive.train(f"openspiel/{name}", PPO(hidden=(8,)), out=out, **settings).agent
    with torch.no_grad():
        for parameter in agent.policy.parameters():
            parameter.zero_()
    return agent


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["othello", "leduc_poker", "pig(players=3)", "goofspiel"])
def test_a_game_keeps_pettingzoos_interface(name):
    (parallel_api_test if name == "goofspiel" else api_test)(make_spiel(name), 100)


@pytest.mark.parametrize("name", ["leduc_poker", "2048", "backgammon"])
def test_rewards_add_up_to_the_returns_and_a_seed_repeats_a_game(name):
    game, histories = make_spiel(name), []
    for _ in range(2):
        game.reset(seed=3)
        totals, rng = dict.fromkeys(game.agents, 0), np.random.default_rng(0)
        for agent in game.agent_iter():
            obs, reward, ended, *_ = game.last()
            totals[agent] += reward
            game.step(None if ended else rng.choice(np.flatnonzero(obs["action_mask"])))
        assert list(totals.values()) == game.spiel_state.returns()
        histories.append(game.spiel_state.history())
    assert histories[0] == histories[1]


def test_parameters_come_in_the_name_or_as_arguments():
    for game in make_spiel("hex(board_size=5)"), make_spiel("hex(board_size=9)", board_size=5):
        assert game.action_space("player_0").n == 25


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("conect_four", {}, "connect_four"),
        ("hex", {"size": 7}, "no parameter 'size'"),
        ("hex", {"board_size": "large"}, "cannot load"),
        ("mfg_crowd_modelling", {}, "mean-field"),
    ],
)
def test_mistakes_are_named(name, arguments, message):
    with pytest.raises(UsageError, match=message):
        make_spiel(name, **arguments)


@pytest.mark.parametrize(("name", "known"), [("kuhn_poker", 11 / 24), ("matrix_brps", None)])
def test_the_exploitability_of_uniform_play_is_the_known_one(name, known, tmp_path):
    game = pyspiel.load_game(name)
    known = known or pyspiel.load_matrix_game(name).row_utilities().mean(1).max()
    assert exploitability(uniform_agent(name, tmp_path), game) == pytest.approx(known)


@pytest.mark.parametrize(
    ("name", "actors", "expected"),
    [
        ("kuhn_poker", 1, {"exploitability": pytest.approx(11 / 24, abs=0.05)}),
        ("phantom_ttt", 0, {"exploitability_omitted": "the game has over 500,000 histories"}),
        ("nim", 0, {}),
    ],
)
def test_eval_gives_exploitability_or_the_reason_why_not(name, actors, expected, tmp_path, capsys):
    uniform_agent(name, tmp_path, actors=actors)
    main(["eval", str(tmp_path), "--episodes", "2", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert {key: found[key] for key in found if "exploitability" in key} == expected

"""The guess of whether agents compete, and its check as a run sees more."""

import re

import numpy as np
import pytest
from toy_games import AtOnce, Doorway

import relive
from relive.base.errors import UsageError
from relive.cli.main import main
from relive.games.batch import Result
from relive.games.rivalry import RivalryCheck
from relive.games.teams import TeamEvidence

QUICK = {"num_envs": 16, "eval_episodes": 0}


def stops(returns, *, competitive=False, earlier=20):
    check = RivalryCheck(returns[:earlier], competitive=competitive)
    try:
        for game in returns[earlier:]:
            check.note(Result(0, game, 50, {}))
    except UsageError:
        return True
    return False


def noise(seed, agents=2):
    return np.random.default_rng(seed).normal(size=(2_000, agents))


@pytest.mark.parametrize("seed", range(3))
def test_agents_with_rewards_of_their_own_are_not_taken_for_rivals(seed):
    drifting_apart = np.linspace(0, 30, 2_000)[:, None] * [1, -1]
    rare = (noise(seed) > 2) * [1.0, -1.0]
    rare[0] = 1, 0
    for returns in noise(seed), noise(seed, 200) ** 3, noise(seed) + drifting_apart, rare:
        assert not stops(returns)


@pytest.mark.parametrize("seed", range(3))
def test_rivalry_that_shows_late_stops_the_run(seed):
    lead = np.sign(noise(seed, 1)) * (np.arange(2_000) >= 500)[:, None]
    assert stops(lead * [1, -1] + 0.2 * noise(seed + 9))
    assert stops(lead * [1, 1, -1, -1] + 0.2 * noise(seed + 9, 4))
    assert stops(np.maximum(lead * [1, -1], 0) - 0.1)
    assert stops((lead * [1, -1] - 0.25)[:521])


def test_agents_taken_for_rivals_that_earn_alike_stop_the_run():
    assert stops(noise(0, 1) * [1, 1], competitive=True, earlier=0)
    assert not stops(noise(0, 1) * [1, -1], competitive=True, earlier=0)


class Unpaid(Doorway):
    def pay(self, left, right):
        return {}


def test_a_game_without_rewards_names_flags_that_work(tmp_path, capsys):
    words = f"train ppo {__name__}:Unpaid --steps 128 --num-envs 64 --eval-episodes 0".split()
    assert main([*words, "--out", str(tmp_path)]) == 2
    flags = re.findall(r"\((--.*?)\)", " ".join(capsys.readouterr().err.split()))
    for flag, competitive in zip(flags, (True, False), strict=True):
        assert main([*words, *flag.split(), "--out", str(tmp_path / flag)]) == 0
        assert "competitive = " + str(competitive).lower() in (
            tmp_path / flag / "config.toml"
        ).read_text("utf-8")


def test_training_stops_once_a_game_is_won(tmp_path):
    class Late(AtOnce):
        games = 0

        def pay(self, left, right):
            Late.games += 1
            lead = (left - right) * (Late.games > 400)
            return {"left": lead - 0.1, "right": -lead - 0.1}

    with pytest.raises(UsageError, match=r"taken to cooperate.*--competitive"):
        relive.train(Late, relive.PPO(epochs=1), steps=3_000, out=tmp_path, **QUICK)


@pytest.mark.parametrize("zero_sum", [False, True])
def test_a_crowd_is_probed_once_and_briefly(zero_sum, tmp_path):
    class Crowd(AtOnce):
        possible_agents, moves = tuple(f"a{index}" for index in range(300)), 0

        def pay(self, **actions):
            Crowd.moves += len(actions)
            level = np.mean(list(actions.values())) * zero_sum
            return {agent: action - level for agent, action in actions.items()}

    run = relive.train(Crowd, steps=600, eval_episodes=0, out=tmp_path)
    assert Crowd.moves < 5_000 + 600
    assert run.agent.traits.lineup.competitive == zero_sum


@pytest.mark.parametrize("seed", range(3))
def test_teams_are_joined_and_parted_by_who_wins_together(seed):
    def revised(returns, sides):
        evidence = TeamEvidence(len(sides))
        for game in returns[:100]:
            evidence.note(game)
        return evidence.revised(sides)

    doubles = np.sign(noise(seed, 1)) * [1, -1, 1, -1] + 0.1 * noise(seed + 9, 4)
    for guess in (0, 1, 2, 3), (0, 0, 1, 1), (0, 1, 0, 1):
        assert revised(doubles, guess) == (0, 1, 0, 1)
    one_winner, never_beaten = np.eye(4)[noise(seed, 4).argmax(1)], np.eye(4)[[0] * 100]
    for returns in one_winner, never_beaten, noise(seed, 4):
        assert revised(returns, (0, 1, 2, 3)) == (0, 1, 2, 3)


def test_teams_that_random_play_does_not_show_are_found_in_training(tmp_path):
    class Doubles(AtOnce):
        possible_agents, games = ("a", "b", "c", "d"), 0

        def pay(self, a, b, c, d):
            Doubles.games += 1
            lead = self.rng.choice([-1, 1]) * (Doubles.games > 260)
            return {"a": lead, "b": lead, "c": -lead, "d": -lead}

    options = {"competitive": True, "num_envs": 4, "eval_episodes": 4, "eval_every": 64}
    run = relive.train(Doubles, relive.PPO(epochs=1), steps=512, out=tmp_path, **options)
    assert "eval_wins/random/a" in run.metrics[0]
    assert "eval_wins/random/a+b" in run.metrics[-1]
    for best in True, False:
        assert relive.load(tmp_path, best=best).traits.lineup.sides == (0, 0, 1, 1)

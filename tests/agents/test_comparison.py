"""Two players on the same episodes, in Python and with `relive eval`."""

import csv
import json
from functools import partial

import numpy as np
import pytest
from stranger_envs import Cue, tiny
from toy_games import Nim, perfect_nim
from toy_rules import Hold, Market, buy

import relive
from relive.agents.comparison import compared
from relive.agents.costs import costs_of
from relive.agents.playing import PlayedEpisode
from relive.cli.main import main


def episodes(returns):
    return [PlayedEpisode(seed, float(x), 1, {}, False) for seed, x in enumerate(returns)]


@pytest.mark.parametrize(("sums", "is_signed"), [([0] * 9 + [7], False), ([-1] * 9 + [7], True)])
def test_the_interval_of_a_rare_cost_starts_at_zero(sums, is_signed):
    played = [PlayedEpisode(0, 0.0, 1, {"cost_sum": one}, False) for one in sums]
    cost = costs_of(played, {"cost": 1})["cost"]
    assert cost.low < 0 if is_signed else cost.low == 0


def test_pairs_show_a_gain_that_luck_would_hide():
    found = relive.compare(buy, Hold, Market, episodes=20, seed=7, env_args={"edge": 0.5})
    assert found[:3] == pytest.approx((0.5, 0.5, 0.5), abs=1e-4)
    assert found.second == pytest.approx(
        np.mean(relive.evaluate(Hold, Market, episodes=20, seed=7))
    )
    assert (found.verdict, relive.compare(Hold, buy, Market).verdict) == ("better", "worse")
    assert relive.compare("random", Hold, Market).difference == pytest.approx(0.5, abs=0.15)
    assert relive.compare(buy, Hold, Market, episodes=1).as_json()["low"] is None


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (lambda rng, n: rng.normal([[1], [0]], 3, (2, n)), 1),
        (lambda rng, n: rng.exponential([[2], [1]], (2, n)), 1),
        (lambda rng, n: rng.random((1, n)) < [[0.55], [0.5]], 0.05),
    ],
    ids=["normal", "skewed", "rarely different"],
)
def test_the_interval_holds(draw, truth):
    rng = np.random.default_rng(0)
    found = [compared(*map(episodes, draw(rng, 20))) for _ in range(200)]
    assert np.mean([one.low <= truth <= one.high for one in found]) >= 0.93


def test_copies_that_ignore_their_seeds_are_not_counted_as_evidence(tmp_path):
    class SeedsItself(Cue):
        def __init__(self):
            super().__init__(length=20)
            self.np_random = np.random.default_rng(0)

        def reset(self, *, seed=None, options=None):
            return super().reset()

    agent = tiny(Cue, tmp_path).agent
    found = relive.compare(agent, lambda observation: agent.act(observation), SeedsItself)
    assert found[:3] == (0, 0, 0)


def test_a_method_named_act_is_reset_with_its_object():
    class Counting:
        def reset(self):
            self.steps = 0

        def act(self, observation):
            self.steps += 1
            return int(observation[0]) ^ (self.steps > 3)

    assert relive.evaluate(Counting().act, Cue, episodes=2) == [3, 3]


def test_in_a_game_both_meet_the_same_opponent(tmp_path):
    tiny(Nim, tmp_path, num_envs=2, eval_episodes=0)
    found = relive.compare(perfect_nim, tmp_path, Nim, episodes=60)
    assert found.verdict == "better"
    assert found.second == pytest.approx(np.mean(relive.evaluate(tmp_path, Nim, episodes=60)))


def test_a_rule_is_recorded(tmp_path):
    class Drawn(Cue):
        def render(self):
            return np.full((8, 8, 3), 200 * self.cue, np.uint8)

    assert relive.record(lambda seen: int(seen[0]), tmp_path / "rule.gif", Drawn) == ([4], 4)


def test_eval_writes_each_episode_of_each_player(tmp_path, capsys):
    tiny(partial(Market, edge=5), tmp_path, eval_episodes=0)
    table, env = tmp_path / "episodes.csv", ["--env", "toy_rules:Market"]
    flags = [*env, "--env-args", "edge=2", "--episodes", "3", "--seed", "5", "--csv", str(table)]
    assert main(["eval", str(tmp_path), "--baseline", "random", *flags]) == 0
    assert "random play" in capsys.readouterr().out
    command = ["eval", "toy_rules:buy", "--baseline", "toy_rules:Hold", *flags]
    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["comparison"]["difference"] == pytest.approx(2, abs=1e-4)
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["return"]) for row in rows] == result["returns"] + result["baseline"][
        "returns"
    ]
    assert [(row["player"], row["seed"], row["info/why"]) for row in rows[2:4]] == [
        ("buy", "7", "'=1+1"),
        ("Hold", "5", 'a, "b"\nü'),
    ]

    table.write_text(annotated := table.read_text("utf-8").replace("why", "why,note", 1), "utf-8")
    assert (main(command), table.read_text("utf-8")) == (2, annotated)
    assert main([*command, "--overwrite"]) == 0


def test_eval_sums_a_cost_and_refuses_a_key_that_never_comes(capsys):
    command = ["eval", "toy_rules:buy", "--env", "toy_rules:Market", "--json", "--limit"]
    assert main([*command, "luck=5"]) == 0
    result = json.loads(capsys.readouterr().out)
    sums, found = np.array(result["returns"]) - 1, result["limits"]["luck"]
    assert [found["mean"], found["share"]] == pytest.approx([sums.mean(), np.mean(sums > 0)])
    assert main([*command, "lick=5"]) == 2
    assert "'lick'" in capsys.readouterr().err

import itertools
import json
from dataclasses import replace

import gymnasium as gym
import pytest
from PIL import Image

import relive
from relive.base.errors import UsageError
from relive.cli.main import main
from relive.domains.rhythm import ENV_ID, Chart, generate_chart, messages, read_chart
from relive.domains.rhythm.chart import Point
from relive.domains.rhythm.play import play
from relive.domains.rhythm.rules import DOWN, UP
from relive.domains.rhythm.scripted import ScriptedPlayer

CHORD = [{"type": "Single", "time": 1, "lane": lane} for lane in (1, 3, 5)]


@pytest.fixture
def chart(tmp_path):
    (tmp_path / "chord.json").write_text(json.dumps(CHORD))
    return str(tmp_path / "chord.json")


def run_json(capsys, *words):
    assert main(["rhythm", *map(str, words), "--json"]) == 0
    output = capsys.readouterr()
    return json.loads(output.out), output.err


@pytest.mark.parametrize(("lanes", "fingers"), [(7, 2), (4, 4), (50, 5)])
def test_the_shipped_player_plays_any_number_of_lanes_and_fingers(lanes, fingers):
    chart = generate_chart(0.8, seconds=8, lanes=lanes, fingers=fingers, seed=1)
    score = play(chart, fingers=fingers)
    assert score["perfect"] >= 0.98 * score["notes"] > 20


def test_the_shipped_player_on_a_real_chart(data):
    song = read_chart(data / "rhythm/bestdori/487.special.json")
    score = play(replace(song, strokes=song.strokes[-300:]))
    assert score["perfect"] >= 0.98 * score["notes"]


def test_play_reports_grades_and_writes_an_animation(capsys, chart, tmp_path):
    result, warnings = run_json(capsys, "play", chart, "--fingers", 3, "--out", tmp_path / "a.gif")
    expected = {
        "notes": 3,
        "perfect": 3,
        "great": 0,
        "good": 0,
        "bad": 0,
        "miss": 0,
        "max_combo": 3,
    }
    assert expected.items() <= result.items()
    assert not warnings
    with Image.open(tmp_path / "a.gif") as film:
        assert film.n_frames > 10


def test_play_says_when_a_chart_needs_more_fingers(capsys, chart):
    result, warnings = run_json(capsys, "play", chart, "--player", "scripted")
    assert "needs 3 fingers (first at 1.00 s)" in warnings
    assert result["fingers_needed"] == 3
    assert result["unplayable"] == [{"time": 1, "lane": 4, "cause": "chord_too_wide"}]


@pytest.mark.parametrize(
    ("once", "release"),
    [(False, (4, 0, "release", "good", -100)), (True, (3, 0, "hold end", "good", -100))],
)
def test_each_note_that_was_not_perfect_is_listed(monkeypatch, once, release):
    steps = itertools.count(30)  # A game starts half a second before its first note.
    down = {60, 123, *range(180, 234)}
    monkeypatch.setattr(
        ScriptedPlayer,
        "act",
        lambda *_: {"items": [0], "sub_actions": [DOWN if next(steps) in down else UP]},
    )
    strokes = (Point(1, 0),), (Point(2, 0),), (Point(2.5, 1),), (Point(3, 0), Point(4, 0))
    chart = Chart(2, strokes, holds_count_once=once)
    score = play(chart, None, fingers=1)
    listed = [tuple(note.values()) for note in score["not_perfect"]]
    assert listed == [(2, 0, "tap", "great", 50), (2.5, 1, "tap", "miss", None), release]
    rows = [" ".join(line.split()) for line in messages.summary(chart, score)]
    assert rows[1:3] == ["2.000 s 0 tap Great 50 ms late", "2.500 s 1 tap Miss not hit"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["paly"], "Did you mean 'play'"),
        (["play", "absent.osu"], "absent.osu"),
        (["play", "--fingers", "0"], "fingers must be at least 1"),
        (["play", "--difficulty", "Hard"], "a number from 0 to 1"),
        (["play", "--seed", "-1"], "seed must be at least 0"),
        (["play", "--player", "scripted", "--run", "x"], "--run is for the learned player"),
        (["play", "--player", "scripted", "--out", "a.txt"], ".gif or .mp4"),
        (["train", "--difficulty", "3"], "difficulty must be"),
    ],
)
def test_mistakes_exit_with_their_cause(capsys, words, message):
    assert main(["rhythm", *words]) == 2
    assert message in capsys.readouterr().err


def test_train_learns_and_its_run_can_be_played(capsys, tmp_path):
    out = tmp_path / "run"
    run_json(capsys, "train", "--lanes", 2, "--fingers", 1, "--steps", 100_000, "--out", out)
    result, _ = run_json(capsys, "play", "--run", out, "--difficulty", 0)
    assert result["perfect"] > 0.5 * result["notes"]


def test_the_lane_network_learns_from_pixels(tmp_path):
    settings = {"steps": 40_000, "num_envs": 32, "eval_episodes": 0, "out": tmp_path / "run"}
    game = {"lanes": 1, "seconds": 3}
    algorithm = relive.PPO(batch_size=256)
    run = relive.train(ENV_ID, algorithm, preset="pixels", env_args=game, **settings)
    score = play(generate_chart(0.5, seconds=10, lanes=1, seed=0), run.folder)
    assert score["perfect"] > 0.5 * score["notes"]


def test_networks_and_runs_of_other_tasks_are_refused(tmp_path):
    with pytest.raises(UsageError, match="is for the environment relive/Rhythm"):
        relive.train("CartPole-v1", relive.PPO(network="rhythm"), out=tmp_path / "a")
    run = relive.train(gym.make("CartPole-v1"), relive.PPO(), steps=1, out=tmp_path / "b")
    with pytest.raises(UsageError, match="not trained on the rhythm game"):
        play(generate_chart(seconds=1), run.folder)

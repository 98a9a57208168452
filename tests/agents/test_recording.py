import json
import sys

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image, ImageSequence
from stranger_envs import tiny
from toy_envs import Counter, Match

import relive
from relive import record
from relive.base.errors import UsageError
from relive.cli.main import main

OWN_ENV = """
import numpy as np
from toy_envs import Counter

class Drawn(Counter):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def render(self):
        if self.render_mode == "rgb_array":
            return np.full((4, 4, 3), self.buffer[0], np.uint8)

def make(length):
    return Drawn(length)
"""


def barely_trained(env, folder, **options):
    return tiny(env, folder, steps=4, num_envs=1, eval_episodes=0, **options).folder


def frames_of(path):
    with Image.open(path) as film:
        return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(film)]


def test_a_classic_task_is_filmed_in_the_episode_that_eval_scores(tmp_path):
    run = barely_trained("CartPole-v1", tmp_path)
    returns, steps = record(run, tmp_path / "a.gif", seed=5)
    assert returns == [steps] == relive.evaluate(run, episodes=1, seed=5)
    first, *_, last = frames_of(tmp_path / "a.gif")
    assert first.shape == (400, 600, 3)
    assert (first != last).any()


def test_the_command_films_ones_own_environment_from_first_state_to_last(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "drawn", raising=False)
    (tmp_path / "drawn.py").write_text(OWN_ENV)
    barely_trained("drawn:make", "run", env_args={"length": 2})
    command = ["watch", "run", "--out", "a.gif", "--episodes", "2", "--json"]
    assert main(command) == 2
    assert "--env drawn:make" in capsys.readouterr().err

    assert main([*command, "--env", "drawn:make"]) == 0
    assert json.loads(capsys.readouterr().out) == {"out": "a.gif", "steps": 4, "returns": [3, 3]}
    assert [frame[0, 0, 0] for frame in frames_of("a.gif")] == [0, 1, 2, 100, 101, 102]

    assert main([*command, "--env", "drawn:make", "--max-steps", "3"]) == 0
    assert json.loads(capsys.readouterr().out) == {"out": "a.gif", "steps": 3, "returns": [3]}


class DrawnMatch(Match):
    def render(self):
        return np.full((4, 4, 3), self.cue, np.uint8)


@pytest.mark.parametrize("masks", ["key", "method"])
def test_the_filmed_agent_keeps_to_its_masks(tmp_path, masks):
    run = barely_trained(lambda: DrawnMatch(masks=masks), tmp_path)
    returns, _ = record(run, tmp_path / "a.gif", lambda: DrawnMatch(masks=masks), episodes=30)
    assert len(returns) == 30  # An illegal action is an error in this environment.


def test_an_environment_that_cannot_draw_is_refused(tmp_path):
    gym.register("Undrawn-v0", Counter)
    run = barely_trained("Undrawn-v0", tmp_path / "run")
    with pytest.raises(UsageError, match="cannot draw itself"):
        record(run, tmp_path / "a.gif")
    assert list(tmp_path.iterdir()) == [run]


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_only_an_earlier_recording_is_replaced_unasked(name, tmp_path):
    run, out = barely_trained(DrawnMatch, tmp_path), tmp_path / name
    out.write_bytes(b"a holiday")
    with pytest.raises(UsageError, match="--overwrite"):
        record(run, out, DrawnMatch)
    assert out.read_bytes() == b"a holiday"
    record(run, out, DrawnMatch, overwrite=True)
    assert record(run, out, DrawnMatch, episodes=2).steps == 2

"""What evaluation may cost, and what it reports."""

import signal
import time
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stranger_envs import TINY, Cue, tiny
from toy_envs import Counter

import relive
from relive.runs.weights import Weights


class Endless(Cue):
    """Pays 1 at every step, for ever."""

    def step(self, action):
        return super().step(action)[0], 1.0, False, False, {}


def scores(run):
    return [line["eval_return"] for line in run.metrics if "eval_return" in line]


def test_endless_episodes_are_evaluated_in_proportion_to_the_budget(tmp_path, caplog):
    run = relive.train(Endless, TINY, steps=200, out=tmp_path)
    assert (scores(run), run.metrics[-1]["eval_cut_episodes"]) == ([1000, 1000], 1)
    assert ["eval_max_steps" in message for message in caplog.messages] == [True]


def test_an_episode_is_played_to_its_declared_time_limit(tmp_path):
    line = tiny(lambda: gym.wrappers.TimeLimit(Endless(), 1200), tmp_path, eval_episodes=1).metrics[
        -1
    ]
    assert (line["eval_return"], line.get("eval_cut_episodes", 0)) == (1200, 0)


@pytest.mark.parametrize("length", [1, 30, 200])
def test_evaluation_takes_a_small_share_of_the_simulators_steps(length, tmp_path):
    env = Cue(length=length)
    run = relive.train(Cue, relive.PPO(hidden=(8,)), steps=1000, eval_env=env, out=tmp_path)
    assert len(scores(run)) >= 2
    assert env.total <= 500


def test_a_resumed_run_scores_its_best_weights_in_the_new_conditions(tmp_path):
    tiny(Cue, tmp_path, eval_env=partial(Endless), eval_max_steps=9, eval_episodes=1)
    assert Weights.read(tmp_path).score == 9
    halved = partial(gym.wrappers.TransformReward, func=lambda reward: reward / 2)
    relive.resume(tmp_path, env=Cue, steps=128, eval_env=lambda: halved(Endless()))
    assert (Weights.read(tmp_path).step, Weights.read(tmp_path).score) == (128, 4.5)


def test_the_clock_fixes_the_cap_in_a_budget_of_minutes(tmp_path, monkeypatch):
    monkeypatch.setattr("relive.training.evaluator._FREE_SECONDS", 0.1)
    pauses = iter([0, 0.002, 0.005])  # The first is for the check of its spaces.

    def slower():
        pause = next(pauses, 0)
        return Endless(show=lambda cue, _: time.sleep(pause) or [cue])

    options = {"minutes": 0.01, "eval_env": slower, "eval_every": 8, "eval_episodes": 1}
    run = relive.train(Cue, TINY, out=tmp_path, callback=lambda line: line["step"] < 16, **options)
    assert 1 <= max(scores(run)) == min(scores(run)) <= 51


def test_every_capped_episode_starts_afresh(tmp_path):
    env = Endless()
    run = tiny(Cue, tmp_path, eval_env=env, eval_episodes=3, eval_max_steps=7)
    assert (scores(run), env.time, env.total) == ([7], 7, 21)
    assert relive.evaluate(run.agent, Endless, episodes=2, max_steps=5) == [5, 5]


@pytest.mark.parametrize("steps", [64, 128], ids=["the last", "an earlier one"])
def test_a_signal_ends_an_evaluation_which_resume_then_does(steps, tmp_path):
    env = Endless(show=lambda cue, total: (total == 3 and signal.raise_signal(15)) or [cue])
    with pytest.raises(KeyboardInterrupt):
        tiny(Cue, tmp_path / "stopped", steps=steps, eval_env=env)
    assert env.total == 3
    resumed = relive.resume(tmp_path / "stopped", env=Cue, eval_env=lambda: Cue())
    whole = tiny(Cue, tmp_path, steps=steps)
    assert scores(resumed) == scores(whole)
    assert [line["episodes"] for line in resumed.metrics] == [16] * (steps // 64)


@pytest.mark.parametrize("false", [np.False_, np.array([False])])
def test_numpys_false_ends_a_run(false, tmp_path):
    assert tiny(Cue, tmp_path, log_every=32, callback=lambda _: false).steps == 32


@pytest.mark.parametrize("actors", [0, 1])
def test_success_and_other_numbers_reach_the_metrics(actors, tmp_path):
    def info(env):  # Every other episode succeeds, and the others do not mention it.
        return {"cost": env.time} | ({"is_success": True} if env.total % 8 == 4 else {})

    run = tiny(partial(Cue, info=info), tmp_path, actors=actors, num_envs=2, eval_episodes=2)
    expected = {"success": 0.5, "info/cost": 4, "eval_success": 1, "eval_info/cost": 4}
    assert run.metrics[-1].items() >= expected.items()


def test_wrappers_apply_everywhere_and_must_be_passed_again(tmp_path):
    wrappers = [partial(gym.wrappers.TimeLimit, max_episode_steps=3), "gymnasium:Wrapper"]
    run = tiny("CartPole-v1", tmp_path, wrappers=wrappers)
    assert run.metrics[-1]["return"] == run.metrics[-1]["eval_return"] == 3
    for use in relive.evaluate, relive.resume:
        with pytest.raises(ValueError, match=r"--wrapper gymnasium\S*:TimeLimit gymnasium:Wrapper"):
            use(tmp_path)
    assert relive.evaluate(tmp_path, wrappers=wrappers, episodes=1) == [3]


@pytest.mark.parametrize("screen", ["pipe", "terminal", "notebook"])
def test_progress_shows_where_somebody_looks(screen, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("rich.console.Console.is_terminal", screen == "terminal")
    monkeypatch.setattr("rich.console._is_jupyter", lambda: screen == "notebook")
    tiny(partial(Cue, info=lambda _: {"success": 1}), tmp_path)
    shown = "".join(capsys.readouterr())
    assert shown == "" if screen == "pipe" else "64 steps" in shown
    assert screen != "notebook" or "success 100%" in shown


@pytest.mark.parametrize(("last", "holder", "kept"), [(3, 2, 256), (2, 3, 128)])
def test_a_lucky_best_must_hold_against_the_last_weights(last, holder, kept, tmp_path):
    # The check of its spaces, two evaluations, and each side of the comparison.
    lengths = iter([1, *[5] * 5, *[1] * 5, *[last] * 10, *[holder] * 10])
    options = {"steps": 256, "eval_every": 128, "eval_episodes": 5}
    relive.train(Counter, TINY, out=tmp_path, eval_env=lambda: Counter(next(lengths)), **options)
    assert Weights.read(tmp_path).description["step"] == kept

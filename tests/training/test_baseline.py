"""A run beside the user's rule, or beside random play, and wrappers for training alone."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stranger_envs import TINY, Cue
from toy_games import Doorway, Nim, perfect_nim
from toy_rules import perfect

import relive
from relive.base.errors import ReliveError, UsageError
from relive.cli.main import main
from relive.runs.weights import Weights

QUICK = relive.PPO(hidden=(8,), learning_rate=0.02, rollout_steps=16)
TIMED = "seconds", "steps_per_second"


def contrary(observation):
    return 1 - int(observation[0])


def untimed(run):
    return [{key: x for key, x in line.items() if key not in TIMED} for line in run.metrics]


def tensors(run, *, best):
    return {name: x.tolist() for name, x in Weights.read(run.folder, best=best).tensors.items()}


def test_a_baseline_changes_nothing_in_training_and_gets_its_verdict(tmp_path):
    def noisy(observation):
        np.random.rand()
        return contrary(observation)

    alone, beside_rule, beside_random = (
        relive.train(Cue, QUICK, steps=2048, baseline=baseline, out=tmp_path / str(number))
        for number, baseline in enumerate(["none", noisy, None])
    )
    for run in beside_rule, beside_random:
        assert all(tensors(run, best=b) == tensors(alone, best=b) for b in (True, False))
        assert all(a.items() >= b.items() for a, b in zip(*map(untimed, (run, alone)), strict=True))
        assert run.comparison.verdict == "better"
    assert (alone.comparison, alone.verdict) == (None, "")
    assert beside_rule.comparison[:5] == (4, 4, 4, 4, 0)
    assert beside_rule.verdict.startswith("The agent beats noisy by 4 (95% interval 4 to 4)")
    assert beside_rule.metrics[-1].items() >= {"baseline_return": 0, "comparison/low": 4}.items()
    assert 1 < beside_random.metrics[-1]["random_return"] < 3


def test_the_verdict_is_of_episodes_that_chose_no_weights(tmp_path):
    class Noting(Cue):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    seeds = []
    run = relive.train(Cue, TINY, steps=512, eval_env=Noting(), baseline=perfect, out=tmp_path)
    count = run.comparison.episodes
    fresh, earlier = seeds[-count:], seeds[: -2 * count]
    assert seeds[-2 * count : -count] == fresh == list(range(fresh[0], fresh[0] + count))
    assert earlier
    assert set(fresh).isdisjoint(earlier)
    again = relive.compare(run.agent, perfect, Cue, episodes=count, seed=fresh[0])
    assert again == run.comparison


@pytest.mark.parametrize("length", [1, 10, 30])
def test_it_takes_a_small_share_of_the_simulators_steps(length, tmp_path):
    env, algorithm = Cue(length=length), relive.PPO(hidden=(8,))
    run = relive.train(Cue, algorithm, steps=1000, eval_env=env, baseline=perfect, out=tmp_path)
    assert env.total <= 500 + 4
    assert run.comparison.episodes > 1


def test_without_room_for_fresh_episodes_it_says_so(tmp_path):
    run = relive.train(partial(Cue, length=30), TINY, steps=64, baseline=perfect, out=tmp_path)
    assert (run.comparison, run.metrics[-1]["baseline_return"]) == (None, 30)
    assert run.verdict.startswith("Cannot tell whether the agent beats perfect")


def test_a_resumed_run_needs_its_baseline_and_wrappers_and_ends_alike(tmp_path):
    doubled = partial(gym.wrappers.TransformReward, func=lambda reward: 2 * reward + 10)
    given = {"baseline": perfect, "train_wrappers": [doubled]}
    options = {"steps": 512, "eval_every": 128, **given}
    whole = relive.train(Cue, TINY, out=tmp_path / "whole", **options)
    assert whole.metrics[-1]["return"] >= 40 > 4 >= whole.metrics[-1]["eval_return"]
    assert max(relive.evaluate(whole.folder, Cue)) <= 4

    stop = {"callback": lambda line: line["step"] < 256, "out": tmp_path}
    assert relive.train(Cue, TINY, **options, **stop).comparison.second == 4
    for change, flag in [
        ({"baseline": None}, "--baseline"),
        ({"baseline": contrary}, "it is contrary, not perfect"),
        ({"train_wrappers": []}, "--train-wrapper"),
    ]:
        with pytest.raises(UsageError, match=flag):
            relive.resume(tmp_path, env=Cue, **given | change)
    resumed = relive.resume(tmp_path, env=Cue, **given)
    assert (untimed(resumed), resumed.comparison) == (untimed(whole), whole.comparison)


def test_the_command_with_actors(tmp_path, capsys):
    flags = ["--baseline", "toy_rules:buy", "--train-wrapper", "toy_rules:Shaped"]
    flags += ["--steps", "512", "--rollout-steps", "8", "--actors", "1", "--num-envs", "2"]
    assert main(["train", "ppo", "toy_rules:Market", "--out", str(tmp_path), "--json", *flags]) == 0
    result = json.loads(capsys.readouterr().out)
    assert -1.001 < result["comparison"]["difference"] < 0.001
    assert "buy" in result["verdict"]
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["return"] > 5000 > last["baseline_return"] >= last["eval_return"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"baseline": lambda _: 7}, "The rule chose 7"),
        ({"baseline": "stranger_envs:absent"}, "no function or class absent"),
        ({"baseline": perfect, "eval_episodes": 0}, "this run has none"),
        ({"train_wrappers": [partial(gym.wrappers.FrameStackObservation, stack_size=2)]}, "spaces"),
    ],
)
def test_a_mistake_stops_the_run_before_it_starts(options, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        relive.train(Cue, TINY, steps=64, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_rule_that_fails_late_loses_no_training(tmp_path):
    calls = iter(range(60))

    def rule(observation):
        return 1 // (next(calls, 60) < 60)

    with pytest.raises(ReliveError, match=r"ZeroDivisionError.*test_baseline.py.*step 512"):
        relive.train(Cue, TINY, steps=512, baseline=rule, out=tmp_path)
    calls = iter([0] * 1000)
    assert relive.resume(tmp_path, env=Cue, baseline=rule).comparison.episodes > 1


def test_a_rule_plays_in_the_one_copy_that_a_simulator_allows(tmp_path):
    env = Cue()
    run = relive.train(lambda: env, TINY, steps=256, num_envs=1, baseline=perfect, out=tmp_path)
    assert run.comparison.second == 4


def test_in_a_game_it_plays_the_whole_team_or_points_to_opponents(tmp_path):
    options = {"steps": 512, "num_envs": 2, "out": tmp_path}
    with pytest.raises(UsageError, match="--opponents"):
        relive.train(Nim, TINY, baseline=perfect_nim, **options)
    run = relive.train(Doorway, TINY, baseline=lambda _: 0, **options)
    assert run.metrics[-1]["baseline_return"] == run.comparison.second == 0

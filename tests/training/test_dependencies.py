"""A run goes on with what it depended on, or refuses."""

import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import ClipReward, TimeLimit

import relive
from relive.base.errors import UsageError
from relive.runs.dependencies import name_of
from relive.runs.weights import Weights

SMALL = {"hidden": (8,), "rollout_steps": 8, "batch_size": 8, "epochs": 1}
SHORT = {"steps": 32, "num_envs": 2, "eval_episodes": 1, "eval_every": 16}


class Market(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, pay=1.0, key=""):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.pay, True, False, {}


class Other(Market):
    pass


def train(out, env=Market, kind=relive.PPO, **options):
    return relive.train(env, kind(**SMALL), out=out, **SHORT | options)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


LIMIT, CLIP = partial(TimeLimit, max_episode_steps=5), partial(ClipReward, max_reward=9)


@pytest.mark.parametrize(
    ("had", "given", "cause"),
    [
        ({}, {"env": Other}, "it is Other, not Market"),
        ({"env": partial(Market, pay=2)}, {"env": Market}, "lacks the arguments that it had: pay"),
        ({"eval_env": Other}, {}, "eval_env"),
        ({"eval_env": Other}, {"eval_env": Market}, "it is Market, not Other"),
        ({"wrappers": [LIMIT]}, {}, "wrappers"),
        ({"wrappers": [LIMIT]}, {"wrappers": [CLIP]}, "wrappers"),
        ({"wrappers": [LIMIT]}, {"wrappers": [LIMIT, CLIP]}, "wrappers"),
        ({"wrappers": [LIMIT, CLIP]}, {"wrappers": [CLIP, LIMIT]}, "wrappers"),
        ({}, {"wrappers": [CLIP]}, "wrappers"),
    ],
)
def test_resume_refuses_something_else_and_changes_nothing(had, given, cause, tmp_path):
    train(tmp_path, **had)
    before = files_of(tmp_path)
    with pytest.raises(UsageError, match=cause):
        relive.resume(tmp_path, steps=64, **{"env": Market} | given)
    assert files_of(tmp_path) == before
    assert relive.resume(tmp_path, steps=64, **{"env": Market} | had).steps == 64


def test_a_registered_eval_env_need_not_be_passed_again(tmp_path):
    train(tmp_path, "CartPole-v1", eval_env="CartPole-v0")
    assert "eval_return" in relive.resume(tmp_path, steps=64).metrics[-1]
    assert tomllib.loads((tmp_path / "config.toml").read_text())["eval_env"] == "CartPole-v0"


@pytest.mark.parametrize(
    "given", [{"env": partial(Market, pay=-3)}, {"env": Market, "env_args": {"pay": -3}}]
)
def test_what_the_caller_passes_wins_and_the_best_weights_are_scored_anew(given, tmp_path):
    train(tmp_path, env_args={"pay": 1})
    assert relive.evaluate(tmp_path, episodes=1, **given) == [-3]
    assert relive.resume(tmp_path, steps=64, **given).metrics[-1]["eval_return"] == -3
    assert Weights.read(tmp_path).score == -3


def test_names_tell_functions_apart_and_hold_no_text():
    def maker(level, seed):
        return lambda: Market(level + seed)

    made = [maker(1, 0), maker(2, 0), lambda: Other(), partial(Market, key="hunter2"), Market]
    assert len({*map(name_of, made), name_of(partial(Market, key="hunter3"))}) == 6
    assert name_of(maker(1, 5)) == name_of(maker(1, 0))
    assert name_of(Market()) == name_of(Market)
    assert "hunter" not in name_of(made[3])


def local_class():
    @dataclass(frozen=True, kw_only=True)
    class Frozen(relive.PPO):
        patience: int | None = 3

        def make_learner(self, policy, context):
            learner = super().make_learner(policy, context)
            made.append(self.patience)
            return learner

    made = []
    return Frozen, made


def test_a_subclass_goes_on_as_itself_or_is_asked_for(tmp_path):
    kind, made = local_class()
    train(tmp_path, kind=partial(kind, patience=None))
    before = files_of(tmp_path)
    for call in (relive.load, partial(relive.resume, env=Market, steps=64)):
        with pytest.raises(UsageError, match=r"Frozen.*algorithm="):
            call(tmp_path)
    with pytest.raises(UsageError, match=r"patience|Frozen"):
        relive.resume(tmp_path, env=Market, steps=64, algorithm=relive.PPO)
    assert files_of(tmp_path) == before

    relive.resume(tmp_path, env=Market, steps=64, algorithm=kind)
    assert made == [None, None]
    own, plain = (relive.load(tmp_path, algorithm=one) for one in (kind, relive.PPO))
    assert own.values([0.5]) == plain.values([0.5])


def edit(folder, old, new, *, keep_checksum=False):
    text = (folder / "config.toml").read_text()
    assert old in text
    text = text.replace(old, new)
    (folder / "config.toml").write_text(text if keep_checksum else text.partition("\n")[2])


def test_an_edited_config_is_used_or_refused(tmp_path):
    train(tmp_path / "run")
    cases = {
        "also delete its first line": ("epochs = 1", "epochs = 2", True),
        "another seed": ("seed = 0", "seed = 1", False),
        "not valid TOML": ("epochs = 1", "epochs = two", False),
    }
    for index, (cause, (old, new, keep)) in enumerate(cases.items()):
        copy = shutil.copytree(tmp_path / "run", tmp_path / str(index))
        edit(copy, old, new, keep_checksum=keep)
        before = files_of(copy)
        with pytest.raises(UsageError, match=cause):
            relive.resume(copy, env=Market, steps=64)
        assert files_of(copy) == before
    (copy / "config.toml").unlink()
    assert relive.resume(copy, env=Market, steps=64).steps == 64

    edit(tmp_path / "run", "steps = 32", "steps = 48")
    assert relive.resume(tmp_path / "run", env=Market).steps == 48


def test_a_default_warm_up_fits_the_budget_and_the_users_own_is_refused(tmp_path):
    for name, algorithm in {"dqn": relive.DQN(), "ppo": relive.PPO()}.items():
        run = relive.train(Market, algorithm, steps=200, eval_episodes=0, out=tmp_path / name)
        assert run.metrics[-1]["learning_rate"] > 0
    with pytest.raises(UsageError, match="learn nothing in 200"):
        relive.train(Market, relive.DQN(learning_starts=999), steps=200, out=tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_a_list_of_callbacks_is_called_in_turn(tmp_path):
    seen = []
    assert train(tmp_path / "run", callback=[lambda _: False, seen.append]).steps == 16
    assert len(seen) == 1
    with pytest.raises(UsageError, match="A callback is a function"):
        train(tmp_path / "none", callback=[object()])


def test_train_needs_no_feature(tmp_path):
    """A None in `sys.modules` makes the import fail, as if the folder were deleted."""
    script = f"""
import sys
features = ["relive.games", "relive.offline", "relive.starting", "relive.tuning"]
sys.modules.update(dict.fromkeys(features))
import relive
from relive.cli.main import main
assert main("train CartPole-v1 --preset none --steps 150 --eval-episodes 1 --out run".split()) == 0
assert main("resume run --steps 200".split()) == main("eval run".split()) == 0
relive.train("Pendulum-v1", relive.PPO(**{SMALL}), out="ppo", steps=64, eval_episodes=1).agent
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

import errno
import functools
import os
import random
import shutil
import signal

import gymnasium as gym
import numpy as np
import pytest
import torch
from goal_environments import BitFlipping, Reaching
from toy_envs import Match, Recall
from unruly_envs import (
    Faulty,
    GlobalWalk,
    SavedWalk,
    UnseededWalk,
    Walk,
    ragged_vector,
    stacked_film,
)

import relive
from relive.base.errors import ReliveError, UsageError
from relive.runs.weights import Weights

RUN = {"steps": 300, "log_every": 40, "checkpoint_every": 70, "eval_every": 100, "eval_episodes": 2}
dqn = functools.partial(
    relive.DQN,
    hidden=(8,),
    learning_starts=40,
    batch_size=8,
    capacity=120,
    target_every=7,
    n_step=3,
)
ppo = functools.partial(relive.PPO, hidden=(8,), rollout_steps=16, batch_size=16, epochs=2)
sac = functools.partial(relive.SAC, hidden=(8,), learning_starts=40, batch_size=8, train_every=3)


class CrashError(Exception):
    pass


def at(step, event):
    """A callback that makes `event` happen at the first line from that step on."""
    pending = [event]
    return lambda line: pending.pop()() if line["step"] >= step and pending else None


def crash():
    raise CrashError


def outcome(folder):
    """All that a run leaves behind, but its timings."""
    lines = relive.runs.metrics.read_metrics(folder / "metrics.jsonl")
    return [
        [{name: line[name] for name in line if "second" not in name} for line in lines],
        (folder / "weights.safetensors").read_bytes(),
        (folder / "best.safetensors").read_bytes(),
    ]


def broken_run(folder, env, algorithm, step=190, **options):
    with pytest.raises(CrashError):
        relive.train(env, algorithm, out=folder, callback=at(step, crash), **RUN | options)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return relive.train(Walk, dqn(), out=tmp_path_factory.mktemp("unbroken"), **RUN).folder


SAMPLERS = ["uniform", "shuffled", "proportional", "rank", "greedy"]
CASES = {
    **{name: (Walk, dqn(sampler=name), {"num_envs": 3}) for name in SAMPLERS},
    "frame stacks": (stacked_film, dqn(frame_stack=3, train_every=16), {"num_envs": 2}),
    "normalised dqn": ("CartPole-v1", dqn(normalize_observations=True), {"preset": None}),
    "overlap": (Walk, dqn(), {"num_envs": 3, "overlap": True}),
    "ppo": (Walk, ppo(), {"num_envs": 3}),
    "overlapped ppo": (GlobalWalk, ppo(), {"num_envs": 3, "overlap": True}),
    "memory, masks and structure": (Recall, ppo(memory=4, sequence_length=3), {"num_envs": 3}),
    "mask method": (lambda: Match("nested", "method"), ppo(), {"num_envs": 3}),
    "sac": (Walk, sac(), {"env_args": {"continuous": True, "drift": 0.5}}),
    "dqn with memory": (Walk, dqn(memory=4, sampler="rank", noise_hold=9), {"num_envs": 3}),
    "sac with memory": (Walk, sac(memory=4, noise_hold=9), {"env_args": {"continuous": True}}),
    "hindsight": (BitFlipping, dqn(sampler="rank", hindsight=0.8), {"num_envs": 3}),
    "sac with hindsight": (Reaching, sac(hindsight=0.8), {"num_envs": 3}),
    "stateful": (SavedWalk, ppo(), {"num_envs": 3}),
    "global generators": (GlobalWalk, dqn(), {"num_envs": 3}),
    "sync vector": (lambda: gym.vector.SyncVectorEnv([GlobalWalk] * 3), dqn(), {}),
    "actors": (GlobalWalk, ppo(), {"num_envs": 3, "actors": 2}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_resumed_run_is_the_unbroken_one(case, tmp_path, caplog):
    env, algorithm, options = CASES[case]
    relive.train(env, algorithm, out=tmp_path / "whole", **RUN | options)
    broken_run(tmp_path / "broken", env, algorithm, **options)
    saved = Weights.read(tmp_path / "broken", best=False).description["step"]
    assert 140 <= saved < 190
    np.random.seed(), random.seed(), torch.seed()
    relive.resume(tmp_path / "broken", env=env)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
    assert not caplog.messages


@pytest.mark.parametrize("step", [1, 190], ids=["before a checkpoint", "after one"])
def test_an_encoder_with_dropout_and_batch_norm_resumes(step, tmp_path):
    def encoder(seed):
        torch.manual_seed(seed)
        nn = torch.nn
        return nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Dropout(0.3))

    relive.train(Walk, dqn(encoder=encoder(0), train_every=8), out=tmp_path / "whole", **RUN)
    broken_run(tmp_path / "broken", Walk, dqn(encoder=encoder(0), train_every=8), step)
    with pytest.raises(UsageError, match="encoder="):
        relive.resume(tmp_path / "broken", env=Walk)
    relive.resume(tmp_path / "broken", env=Walk, encoder=encoder(1))
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (UnseededWalk, {"num_envs": 3}),
        (ragged_vector, {"actors": 2}),
        (Walk, {"actors": 2, "asynchronous": True}),
    ],
    ids=["unseeded", "vectors in actors", "asynchronous"],
)
def test_what_cannot_be_restored_says_so_once_and_goes_on(env, options, tmp_path, caplog):
    broken_run(tmp_path, env, dqn(), eval_episodes=0, **options)
    run = relive.resume(tmp_path, env=env)
    assert ["fresh episodes" in message for message in caplog.messages] == [True]
    assert [line["step"] // 40 for line in run.metrics] == [1, 2, 3, 4, 5, 6, 7, 7]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(number, unbroken, tmp_path, caplog):
    def signal_twice():
        signal.raise_signal(number)
        signal.raise_signal(number)

    with pytest.raises(KeyboardInterrupt):
        relive.train(Walk, dqn(), out=tmp_path, callback=at(120, signal_twice), **RUN)
    assert Weights.read(tmp_path, best=False).description["step"] in (120, 121)
    assert f"relive resume {tmp_path}" in caplog.text
    relive.resume(tmp_path, env=Walk)
    assert outcome(tmp_path) == outcome(unbroken)


@pytest.mark.parametrize("room", range(5))
def test_a_full_disk_leaves_the_last_checkpoint_usable(room, unbroken, tmp_path, monkeypatch):
    real, left = os.fsync, iter(range(room))

    def fsync(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    fill = at(200, lambda: monkeypatch.setattr(os, "fsync", fsync))
    with pytest.raises(OSError, match=r"No space.*relive resume"):
        relive.train(Walk, dqn(), out=tmp_path, callback=fill, **RUN)
    monkeypatch.undo()
    with (tmp_path / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 2')
    relive.resume(tmp_path, env=Walk)
    assert outcome(tmp_path) == outcome(unbroken)


def test_a_second_writer_is_refused(unbroken, tmp_path):
    def intrude():
        with pytest.raises(UsageError, match="Another process"):
            relive.resume(tmp_path, env=Walk)
        with pytest.raises(UsageError, match="Another process"):
            relive.train(Walk, dqn(), out=tmp_path, overwrite=True)

    relive.train(Walk, dqn(), out=tmp_path, callback=at(100, intrude), **RUN)
    assert outcome(tmp_path) == outcome(unbroken)


def test_a_finished_run_stays_as_it_is_or_is_extended(unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    relive.resume(tmp_path, env=Walk)
    assert outcome(tmp_path) == outcome(unbroken)
    with pytest.raises(UsageError, match="300 steps already"):
        relive.resume(tmp_path, env=Walk, steps=100)
    with pytest.raises(CrashError):
        relive.resume(tmp_path, env=Walk, steps=400, callback=at(360, crash))
    lines = relive.resume(tmp_path, env=Walk).metrics
    assert [line["step"] for line in lines[-4:]] == [300, 320, 360, 400]
    assert [line["learning_rate"] for line in lines[-3:]] == pytest.approx([1e-4] * 3)


def test_a_run_that_lost_its_checkpoint_is_not_started_over(unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "checkpoint")
    with pytest.raises(UsageError, match="lost its checkpoint"):
        relive.resume(tmp_path, env=Walk)
    assert outcome(tmp_path) == outcome(unbroken)


def test_a_start_that_was_cut_short_does_not_block_the_folder(unbroken, tmp_path, monkeypatch):
    monkeypatch.setattr(relive.runs.folder.RunFolder, "write_config", lambda *_: crash())
    broken_run(tmp_path, Walk, dqn())
    monkeypatch.undo()
    relive.train(Walk, dqn(), out=tmp_path, **RUN)
    assert outcome(tmp_path) == outcome(unbroken)


def test_repeated_failure_of_an_actor_stops_with_a_checkpoint(tmp_path, caplog):
    with pytest.raises(ReliveError, match=r"failed 4 times.*Saved at step 36\b"):
        relive.train(lambda: Faulty("die"), dqn(), out=tmp_path, actors=1, **RUN)
    assert len(caplog.messages) == 3
    assert relive.resume(tmp_path, env=Walk, steps=60).steps == 60


def test_the_callers_global_generators_are_left_alone(tmp_path):
    def draws(between):
        np.random.seed(1), random.seed(1)
        between()
        return np.random.random(), random.random()

    assert draws(lambda: relive.train(GlobalWalk, dqn(), out=tmp_path, **RUN)) == draws(list)

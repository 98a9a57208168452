"""A game's trained agent acts as it was scored."""

import shutil
from collections import Counter

import numpy as np
import onnxruntime
import pytest
import torch
from toy_games import Nim, Pennies

import relive
from relive.base.errors import UsageError
from relive.runs.weights import Weights

ZERO = np.zeros(1, np.float32)
SHORT = {"num_envs": 4, "eval_episodes": 4, "competitive": True}


def small(**settings):
    return relive.PPO(hidden=(8,), rollout_steps=8, epochs=1, **settings)


def test_a_mixed_strategy_is_loaded_and_exported(tmp_path):
    agent = relive.train(Pennies, small(), steps=100, out=tmp_path, **SHORT).agent
    chance = agent.probabilities(ZERO, agent="left")[1]
    many = np.tile(ZERO, (4_000, 1))
    assert 0.3 < chance < 0.7
    assert agent.act(many, agent="left").mean() == pytest.approx(chance, abs=0.05)
    assert len(Counter(agent.act(many, deterministic=True, agent="left"))) == 1

    relive.export(tmp_path, tmp_path / "left.onnx", agent="left")
    session = onnxruntime.InferenceSession(tmp_path / "left.onnx")
    moves = [session.run(None, {"observation": ZERO[None]})[0] for _ in range(4_000)]
    assert np.mean(moves) == pytest.approx(chance, abs=0.05)


def test_recurrent_agents_never_share_a_state(tmp_path):
    agent = relive.train(Pennies, small(memory=4), steps=100, out=tmp_path, **SHORT).agent
    blank = agent.values(ZERO + 1, agent="right")
    agent.act(ZERO + 1, agent="left")
    assert agent.values(ZERO + 1, agent="right") == blank
    with pytest.raises(UsageError, match=r"RNN state.*left, right"):
        agent.act(ZERO)


def test_a_resumed_run_does_not_play_against_weights_from_after_its_checkpoint(tmp_path):
    whole, crashed = tmp_path / "whole", tmp_path / "crashed"

    def crash(line):
        if 500 <= line["step"] < 600:
            shutil.copytree(whole, crashed)

    periods = {"steps": 600, "eval_every": 100, "checkpoint_every": 290}
    run = relive.train(Nim, small(learning_rate=0.05), out=whole, callback=crash, **SHORT | periods)
    ahead, steps = Weights.read(crashed).step, []
    assert ahead >= 400
    resumed = relive.resume(
        crashed, env=Nim, callback=lambda _: steps.append(Weights.read(crashed).step)
    )
    for line, again in zip(run.metrics, resumed.metrics, strict=True):
        assert all(again[key] == line[key] for key in line if "second" not in key.split("/")[0])
    assert Weights.read(crashed).description == Weights.read(whole).description
    assert min(steps) == ahead


def test_a_run_that_died_before_its_first_checkpoint_repeats_itself(tmp_path):
    whole, crashed = tmp_path / "whole", tmp_path / "crashed"

    def crash(line):
        if not crashed.exists():
            shutil.copytree(whole, crashed)

    relive.train(Nim, small(), steps=200, out=whole, callback=crash, **SHORT)
    assert not (crashed / "checkpoint").exists()
    relive.resume(crashed, env=Nim)
    found, wanted = (Weights.read(folder, best=False) for folder in (crashed, whole))
    torch.testing.assert_close(found.tensors, wanted.tensors, rtol=0, atol=0)


@pytest.mark.parametrize("groups", [None, ("each",)])
def test_every_copy_of_an_encoder_follows_a_callback(groups, tmp_path):
    used = []

    class Encoder(torch.nn.Linear):
        gain = 1.0

        def forward(self, x):
            if torch.is_grad_enabled():
                used.append((self.gain, self.weight.requires_grad))
            return super().forward(x) * self.gain

    def anneal(line):
        if encoder.gain == 1:
            encoder.requires_grad_(False).gain = 0.5
            used.clear()

    encoder, options = Encoder(1, 4), SHORT | {"log_every": 64, "capture": False, "groups": groups}
    relive.train(
        Pennies, small(encoder=encoder), steps=256, out=tmp_path, callback=anneal, **options
    )
    assert set(used) == {(0.5, False)}

"""What a user's encoder holds outside its `state_dict` is saved with its weights."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

import relive
from relive.runs.attributes import attributes_of, set_attributes
from relive.runs.weights import Weights

SEEN = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
QUICK = {"steps": 96, "log_every": 32, "num_envs": 2, "eval_episodes": 0, "capture": False}


@dataclasses.dataclass(frozen=True)
class Options:
    shift: float = 0.0


class Encoder(nn.Module):
    gain = 1.0

    def __init__(self):
        super().__init__()
        self.layer, self.projection = nn.Linear(4, 4), torch.randn(4, 4)
        self.layer.weight.data, self.layer.bias.data = torch.eye(4), torch.zeros(4)
        self.options, self.scales, self.mode = Options(), {"by_layer": [1.0]}, "soft"
        self.act, self.table = nn.LeakyReLU(0.1), np.ones(4, np.float32)
        self.device, self.token = "cpu", "k-1f9a77c2"

    def forward(self, x):
        x = self.act(self.layer(x) @ self.projection + self.options.shift)
        x = x * self.gain * self.scales["by_layer"][0] * torch.as_tensor(self.table)
        return x.tanh() if self.mode == "soft" else x


def train(out, encoder, callback, **options):
    algorithm = relive.PPO(encoder=encoder, rollout_steps=16, hidden=(8,), epochs=1)
    return relive.train("CartPole-v1", algorithm, out=out, callback=callback, **QUICK | options)


def test_every_kind_comes_back_but_no_device_or_credential():
    used, fresh = Encoder(), Encoder()
    used.gain, used.options, used.mode = 0.3, Options(0.5), "hard"
    used.scales["by_layer"][0], used.table[1], used.act.negative_slope = 2.0, 3.0, 0.4
    used.device, used.token = "cuda", "k-55e0b1d3"
    set_attributes(fresh, attributes_of(used), arrays_only=False)
    assert torch.equal(fresh(torch.tensor(SEEN)), used(torch.tensor(SEEN)))
    assert (fresh.device, fresh.token, Encoder.gain) == ("cpu", "k-1f9a77c2", 1.0)


def test_weights_act_with_the_attributes_of_their_own_time(tmp_path):
    encoder = Encoder()
    run = train(tmp_path / "a", encoder, lambda line: setattr(encoder, "gain", line["step"] / 10))
    wanted = run.agent.probabilities(SEEN)
    encoder.gain = 0.0
    for given in encoder, Encoder():
        agent = relive.load(run.folder, encoder=given)
        np.testing.assert_array_equal(agent.probabilities(SEEN), wanted)
        assert [one.gain for one in agent.policy.modules() if hasattr(one, "gain")] == [9.6]
    assert encoder.gain == 0.0

    successor = Encoder()
    train(tmp_path / "b", successor, None, init_from=run.folder)
    assert successor.gain == 1.0
    assert torch.equal(successor.projection, encoder.projection)


def test_a_resumed_run_goes_on_with_them(tmp_path):
    def annealing(encoder, stop=None):
        def callback(line):
            encoder.gain *= 0.5
            return line["step"] != stop

        return callback

    whole, cut, fresh = Encoder(), Encoder(), Encoder()
    cut.projection = whole.projection
    train(tmp_path / "whole", whole, annealing(whole))
    train(tmp_path / "cut", cut, annealing(cut, stop=32))
    relive.resume(tmp_path / "cut", encoder=fresh, callback=annealing(fresh))
    assert fresh.gain == whole.gain == pytest.approx(1 / 8)
    found, wanted = (Weights.read(tmp_path / name).tensors for name in ("cut", "whole"))
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)

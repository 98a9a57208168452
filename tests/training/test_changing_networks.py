"""What a callback does to an encoder takes effect, or stops the run."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import relive
from relive.base.errors import UsageError
from relive.capture import pure

RUN = {"steps": 240, "log_every": 40, "num_envs": 1, "eval_episodes": 0}


class Encoder(nn.Module):
    gain = 1.0

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Linear(4, 8).requires_grad_(False), nn.Linear(8, 8)

    def forward(self, x):
        return self.second(self.first(x).tanh()) * self.gain


def train(encoder, out, callback=None, **options):
    algorithm = relive.DQN(
        encoder=encoder, hidden=(8,), learning_starts=20, batch_size=8, train_every=2
    )
    return relive.train("CartPole-v1", algorithm, out=out, callback=callback, **RUN | options)


def test_annealing_and_unfreezing_take_effect_and_resume_exactly(tmp_path):
    def schedule(encoder, stop=None):
        def callback(line):
            encoder.gain = 1 + line["progress"]
            encoder.first.requires_grad_(line["step"] >= 80)
            return line["step"] != stop

        return callback

    train(whole := Encoder(), tmp_path / "whole", schedule(whole))
    train(cut := Encoder(), tmp_path / "cut", schedule(cut, stop=160))
    schedule(again := Encoder())({"progress": cut.gain - 1, "step": 160})
    relive.resume(tmp_path / "cut", encoder=again, callback=schedule(again))
    assert not torch.equal(whole.first.weight, Encoder().first.weight)
    torch.testing.assert_close(again.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_a_replaced_layer_stops_the_run(tmp_path):
    encoder = Encoder()
    with pytest.raises(UsageError, match=r"second\.weight was replaced"):
        train(encoder, tmp_path, lambda _: setattr(encoder, "second", nn.Linear(8, 8)))


def test_no_checkpoint_is_written_after_a_replay_has_gone_wrong(tmp_path):
    gains = [1.0]

    class Declared(Encoder):
        @pure
        def forward(self, x):
            return super().forward(x) * gains[0]

    def callback(line):
        gains[0] = 2.0 if line["step"] >= 200 else 1.0

    with pytest.raises(UsageError, match="--no-capture"):
        train(Declared(), tmp_path, callback, checkpoint_every=80)
    steps = []
    relive.resume(tmp_path, encoder=Declared(), callback=lambda line: steps.append(line["step"]))
    assert steps == [200, 240]


def test_an_encoder_with_activation_checkpointing_and_dropout_trains(tmp_path):
    class Checkpointed(Encoder):
        def forward(self, x):
            return checkpoint(self.block, x, use_reentrant=False)

        def block(self, x):
            return nn.functional.dropout(super().forward(x), 0.1, self.training)

    train(encoder := Checkpointed(), tmp_path, steps=40)
    assert not torch.equal(encoder.second.weight, Encoder().second.weight)

"""Train rl4co on 20 uniform stops for a budget of CPU time, and print its greedy tour lengths.

rl4co pins versions of its own, so this file imports nothing from relive and can run in another
virtual environment. `routing_policy.py --rl4co PYTHON` calls it.
"""

import argparse
import json
import sys
import time

import lightning
import numpy as np
import torch
from rl4co.envs import TSPEnv
from rl4co.models import POMO, AttentionModel
from tensordict import TensorDict


class CpuBudget(lightning.Callback):
    """Stops training when its time is up, and lets the learning rate fall linearly until then."""

    def __init__(self, seconds: float, learning_rate: float) -> None:
        self.seconds, self.learning_rate = seconds, learning_rate

    def on_train_start(self, trainer, module) -> None:
        self.start = time.process_time()

    def on_train_batch_end(self, trainer, module, *_) -> None:
        left = 1 - (time.process_time() - self.start) / self.seconds
        trainer.should_stop = left <= 0
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = self.learning_rate * max(left, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instances", help="an .npy file of shape (count, 20, 2) to score on")
    parser.add_argument("--model", choices=["pomo", "attention"], default="pomo")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--learning-rate", type=float, default=5e-4)
    parser.add_argument("--precision", default="32-true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    torch.set_num_threads(1)
    lightning.seed_everything(options.seed, verbose=False)
    env = TSPEnv(generator_params={"num_loc": 20})
    common = {
        "batch_size": options.batch,
        "train_data_size": 400 * options.batch,
        "val_data_size": 256,
        "test_data_size": 1,
        "optimizer_kwargs": {"lr": options.learning_rate},
    }
    if options.model == "pomo":
        model = POMO(env, policy_kwargs={"num_encoder_layers": 3}, **common)
    else:
        model = AttentionModel(env, baseline="rollout", **common)
    trainer = lightning.Trainer(
        accelerator="cpu",
        precision=options.precision,
        max_epochs=10_000,
        gradient_clip_val=1.0,
        reload_dataloaders_every_n_epochs=1,
        limit_val_batches=0,
        callbacks=[CpuBudget(60 * options.minutes, options.learning_rate)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model)

    points = torch.from_numpy(np.load(options.instances)).float()
    with torch.inference_mode():
        state = env.reset(TensorDict({"locs": points}, batch_size=[len(points)]))
        result = model.policy.eval()(state, env, phase="test", decode_type="greedy")
    print(f"rl4co: {trainer.global_step} updates", file=sys.stderr)
    print(json.dumps({"mean_length": -result["reward"].mean().item()}))


if __name__ == "__main__":
    main()

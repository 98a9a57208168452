"""Two real ranks under torchrun, on the loopback interface. One job serves all the tests."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from torch.distributed import HashStore
from unruly_envs import Walk

import relive
from relive.base.errors import UsageError
from relive.runs.checkpoint import read_checkpoint
from relive.training import ranks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")

SCRIPT = """
import os, signal
from pathlib import Path
import torch
from torch import nn
import relive
from relive.cli.main import main
from unruly_envs import Walk, ragged_vector

RANK, ATTEMPT = os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]

class Mortal(Walk):
    steps = 0
    def step(self, action):
        self.steps += 1
        if (RANK, ATTEMPT, self.steps) == ("1", "0", 70):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)

def dqn(**settings):
    return relive.DQN(hidden=(8,), learning_starts=0, n_step=3, train_every=12, **settings)

options = dict(steps=400, num_envs=2, checkpoint_every=100, log_every=40, eval_episodes=1)
lines = []
relive.train(Mortal, dqn(), callback=lines.append, **options)
if lines:
    Path("first step").write_text(str(lines[0]["step"]))
relive.train(Walk, dqn(), out="whole", **options)
relive.train(Walk, dqn(), out="stopped", callback=lambda line: line["step"] < 200, **options)
relive.resume("stopped", env=Walk)

def ragged():
    return ragged_vector(drift=0.8 * int(RANK))

torch.manual_seed(int(RANK))
encoder = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4))
settings = {"sampler": "shuffled", "batch_size": 16, "normalize_observations": True}
relive.train(ragged, dqn(encoder=encoder, **settings), out="ragged dqn", **options)
ppo = relive.PPO(rollout_steps=30, epochs=2, target_kl=1e-4, hidden=(300, 300))  # A large sum.
relive.train(ragged, ppo, out="ragged ppo", **options)
sac = relive.SAC(hidden=(8,), learning_starts=4, batch_size=2, train_every=8)
relive.train(lambda: Walk(True), sac, out="timed", minutes=0.01, eval_episodes=0)

command = "train ppo CartPole-v1 --steps 60000 --eval-episodes 3 --out cartpole --json"
raise SystemExit(main(command.split()))
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    (folder / "script.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1"),
        *("--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"),
        *(f"--log-dir={folder}/logs", "script.py"),
    ]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(Path(__file__).parents[1])}
    result = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return folder, result.stdout


def test_ranks_agree_on_a_new_prefix_whatever_an_earlier_attempt_left(monkeypatch):
    store = HashStore()
    monkeypatch.setattr(ranks, "_store", lambda: store)
    with ThreadPoolExecutor(3) as pool:
        first, second = (
            set(pool.map(lambda rank: ranks._fresh_prefix(0, rank, 3), range(3))) for _ in range(2)
        )
    assert len(first) == len(second) == 1
    assert first != second


def test_two_ranks_train_one_agent(job):
    """The checks are in one test so that parallel test workers do not each launch the job."""
    folder, printed = job

    # The command reports once, counts the steps of both ranks and solves CartPole.
    assert json.loads(printed)["steps"] == 60_000
    assert np.mean(relive.evaluate(folder / "cartpole", episodes=10, seed=1)) >= 475

    # Both ranks hold the same weights, from different experience.
    for name in ("cartpole", "whole", "ragged dqn", "ragged ppo", "timed"):
        first, second = read_checkpoint(folder / name / "checkpoint")
        np.testing.assert_equal(first["policy"], second["policy"], name)
        assert str(first["source"]) != str(second["source"])
        assert "learning_rate" in (folder / name / "metrics.jsonl").read_text()

    # After a rank was killed, the job found its run and went on from the checkpoint.
    (restarted,) = (folder / "runs").iterdir()
    assert 200 < int((folder / "first step").read_text()) < 280
    for run in (restarted, folder / "stopped"):
        for name in ("weights.safetensors", "best.safetensors"):
            assert (run / name).read_bytes() == (folder / "whole" / name).read_bytes()

    with pytest.raises(UsageError, match="2 rank"):
        relive.resume(folder / "whole", env=Walk)

import json
import signal
import subprocess
import sys

import pytest
from processes import alive, descendants, eventually
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import relive
from relive.base.errors import UsageError
from relive.cli.main import main
from relive.runs.metrics import read_metrics
from relive.runs.weights import Weights
from relive.training.seeds import seed_list

TRAIN = ["train", "ppo", "CartPole-v1", "--steps", "48", "--eval-episodes", "1"]


def test_seeds_train_as_they_would_alone_and_make_one_group(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        main([*TRAIN, "--hidden", "8", "--seeds", "3", "--seed", "4", "--jobs", "2", "--json"]) == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert (result["out"], result["steps"]) == ("runs/CartPole-v1-ppo-1", 3 * 48)
    assert [run["seed"] for run in result["runs"]] == [4, 5, 6]

    relive.train("CartPole-v1", relive.PPO(hidden=(8,)), steps=48, eval_episodes=1, seed=6, out="6")
    weights = [
        (tmp_path / run["out"] / "weights.safetensors").read_bytes() for run in result["runs"]
    ]
    assert len(set(weights)) == 3
    assert weights[2] == (tmp_path / "6" / "weights.safetensors").read_bytes()

    assert main(["report", "runs", "--json"]) == 0
    (group,) = json.loads(capsys.readouterr().out)["groups"]
    assert (group["name"], group["finished"]) == ("CartPole-v1-ppo-1", 3)

    assert main([*TRAIN, "--seeds", "3", "6", "--out", result["out"]]) == 2
    assert "seed-6 already holds a run" in capsys.readouterr().err
    assert not (tmp_path / result["out"] / "seed-3").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--seeds 0", "from 1 to"),
        ("--seeds 1 2 --seed 3", "a list without --seed"),
        ("--seeds 1 1", "must differ"),
        ("--seeds 5000", "1,000 seeds"),
        ("--seeds 2 --jobs 0", "jobs must be"),
        ("--jobs 2", "Give --seeds too"),
    ],
)
def test_mistakes_are_refused_before_any_work(tmp_path, capsys, flags, cause):
    assert main([*TRAIN, *flags.split(), "--out", str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


SCRIPT = """
import dataclasses
import gymnasium as gym, numpy as np, torch
import relive

class Lever(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return np.ones(2, "f"), {}
    def step(self, action):
        return np.ones(2, "f"), float(action), True, False, {}

class Own(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 4)
    def forward(self, obs):
        return self.layer(obs)

@dataclasses.dataclass(frozen=True, kw_only=True)
class Mine(relive.PPO):
    def marker(self): ...

print("the script runs", flush=True)
options = dict(jobs=1, log_every=16, eval_episodes=0, capture=False)
options["callback"] = lambda line: print("seed", line["seed"], flush=True)
algorithm, marker = Mine(encoder=Own(), rollout_steps=2, epochs=1), Mine.marker
runs = relive.train_seeds(Lever, algorithm, seeds=[3, 5], steps=16, out="short", **options)
assert Mine.marker is marker
print([(run.folder.name, run.steps, int(run.agent.act(np.ones(2, "f"))) < 2) for run in runs])
relive.train_seeds(Lever, algorithm, seeds=[7, 8], steps=10**9, out="endless", **options)
"""


def test_a_scripts_own_classes_train_without_a_main_guard_and_are_saved_if_it_dies(tmp_path):
    command = [sys.executable, "-c", SCRIPT]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as parent:
        lines = [parent.stdout.readline().strip() for _ in range(5)]
        workers = descendants(parent.pid)
        parent.kill()
    runs = "[('seed-3', 16, True), ('seed-5', 16, True)]"
    assert lines == ["the script runs", "seed 3", "seed 5", runs, "seed 7"]
    assert workers
    assert eventually(lambda: not any(map(alive, workers)))
    assert [folder.name for folder in (tmp_path / "endless").iterdir()] == ["seed-7"]
    assert Weights.read(tmp_path / "endless" / "seed-7").description["step"] >= 16


def test_ctrl_c_saves_the_runs_under_way_and_starts_no_more(tmp_path):
    options = {"out": tmp_path, "jobs": 1, "log_every": 16, "eval_episodes": 0, "steps": 10**9}
    options["callback"] = lambda line: line["step"] > 16 or signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        relive.train_seeds("CartPole-v1", relive.PPO(), seeds=2, **options)
    assert [folder.name for folder in tmp_path.iterdir()] == ["seed-0"]
    assert Weights.read(tmp_path / "seed-0").description["step"] >= 16


@pytest.mark.parametrize(
    ("seeds", "first", "listed"), [(2, None, [0, 1]), (2, 5, [5, 6]), ((7,), None, [7])]
)
def test_seeds_are_a_count_or_a_list(seeds, first, listed):
    assert seed_list(seeds, first) == listed


@pytest.mark.parametrize("seeds", [0, 2.5, "12", [], [1, 1], [-1], [0.5], 10**12])
def test_other_seeds_are_refused(seeds):
    with pytest.raises(UsageError, match=r"[Ss]eeds"):
        seed_list(seeds)


def test_tensorboard_reads_the_same_numbers_also_after_a_resume(tmp_path):
    assert main([*TRAIN, "--log-every", "16", "--tensorboard", "--out", str(tmp_path)]) == 0
    assert main(["resume", str(tmp_path), "--steps", "80"]) == 0
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    lines = read_metrics(tmp_path / "metrics.jsonl")
    assert lines[-1]["step"] == 80
    for name in "progress", "eval_return":
        wanted = [(line["step"], pytest.approx(line[name])) for line in lines if name in line]
        assert [(event.step, event.value) for event in events.Scalars(name)] == wanted

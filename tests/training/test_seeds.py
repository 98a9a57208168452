import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import relive
from relive.cli.main import main
from relive.runs.metrics import read_metrics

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
        ("--seeds 0", "how many seeds"),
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


def test_tensorboard_reads_the_same_numbers_also_after_a_resume(tmp_path):
    assert main([*TRAIN, "--log-every", "16", "--tensorboard", "--out", str(tmp_path)]) == 0
    assert main(["resume", str(tmp_path), "--steps", "80"]) == 0
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    lines = read_metrics(tmp_path / "metrics.jsonl")
    assert lines[-1]["step"] == 80
    for name in "progress", "eval_return":
        wanted = [(line["step"], pytest.approx(line[name])) for line in lines if name in line]
        assert [(event.step, event.value) for event in events.Scalars(name)] == wanted

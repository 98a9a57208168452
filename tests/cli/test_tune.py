import json
import subprocess
import sys
import tomllib
from pathlib import Path

from processes import alive, eventually

import relive
from relive.cli.main import main
from relive.tuning import schedule

OWN_MODULE = """
import os
import gymnasium as gym
from toy_envs import Match

class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

def make(shown):
    open(f"pids/{os.getpid()}", "w").close()
    return Match(shown)
"""
TASK = "ppo tuned_env:make --wrapper tuned_env:Doubled"
TUNE = (
    f"tune {TASK} --env-args shown=vector --steps 512 --rollout-steps 8 --hidden 8 "
    "--minutes 60 --trials 5 --jobs 1 --out search --json"
)


def test_a_killed_search_goes_on_and_its_file_trains(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    Path("tuned_env.py").write_text(OWN_MODULE)
    Path("pids").mkdir()

    command = [sys.executable, "-m", "relive", *TUNE.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        assert any(line.startswith("Trial 2") for line in first.stderr)
        first.kill()
    (worker,) = Path("pids").iterdir()
    assert eventually(lambda: not alive(worker.name))
    before = json.loads(Path("search/search.json").read_text())["trials"]

    monkeypatch.setattr(schedule, "MOST_SEEDS", 2)
    monkeypatch.setattr(schedule, "PLAYOFF_SEEDS", 1)
    assert main(TUNE.split()) == 0
    result = json.loads(capsys.readouterr().out)
    record = json.loads(Path("search/search.json").read_text())
    assert record["trials"][: len(before)] == before
    assert result["trials"] == 5
    assert [stage for stage, _ in before[0]["scores"]] == [1, 2, 3, 4]
    assert 1 < result["default_score"] <= result["best_score"] <= 2
    assert {path.name for path in Path("search").iterdir()} == {".lock", "best.toml", "search.json"}
    assert {path.name for path in Path().iterdir()} - {"__pycache__"} == {
        "pids",
        "search",
        "tuned_env.py",
    }

    # The file repeats a confirmation exactly.
    assert main(f"train {TASK} --config {result['config']} --seed 1 --out run".split()) == 0
    settings = tomllib.loads(Path("run/config.toml").read_text())["ppo"]
    assert settings == settings | result["changes"] | {"rollout_steps": 8, "hidden": [8]}
    returns = relive.evaluate("run", "tuned_env:make", seed=10, wrappers=["tuned_env:Doubled"])
    assert [sum(returns) / 10] == [
        one["score"]
        for one in record["confirmations"]
        if (one["seed"], one["changes"]) == (1, result["changes"])
    ]


def test_a_missing_extra_is_one_line(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert main(["tune", "ppo", "CartPole-v1", "--minutes", "1"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "pip install 'relive[tune]'" in line

"""Every Python block of the docs runs, a page at a time, with shorter budgets."""

import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from exact_problems import corridor

import relive
from relive.cli.main import main
from relive.replay import Replay

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks_of(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8").lower())
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def shortened(block):
    block = re.sub(r"\b(steps=[\d_]+|minutes=\d+)", "steps=600, eval_episodes=1", block)
    block = block.replace("seeds=2", "seeds=1")
    return block.replace("episodes=100", "episodes=2").replace("seconds=1", "seconds=0.1")


def run(block, names):
    Path("block.py").write_text(block, "utf-8")
    return runpy.run_path("block.py", names)


def briefly_trained(out, algorithm):
    return relive.train("CartPole-v1", algorithm, steps=64, eval_episodes=0, out=out)


class Given:
    """For each page, the files and names that its text leaves to the reader."""

    @staticmethod
    def actions():
        return {"Dict": gym.spaces.Dict, "np": np, "torch": torch}

    @staticmethod
    def architecture():
        from relive.learners.learner import Context
        from relive.policies.policy import Spaces

        source, settings = relive.Collector(gym.make_vec("CartPole-v1", 2), seed=0), relive.DQN()
        spaces = Spaces(source.observation_space, source.action_space)
        learner = settings.make_learner(settings.make_policy(spaces), Context(spaces, 2, seed=0))
        return {"source": source, "learner": learner, "progress": 0.0, "make": gym.make_vec}

    @staticmethod
    def capture():
        network = torch.nn.Linear(3, 1)

        def loss(batch, target):
            errors = network(batch) - target
            return errors.square().mean(), errors

        return {"network": network, "loss": loss, "batch": np.ones((4, 3), np.float32)}

    @staticmethod
    def export():
        def encoder():
            return torch.nn.Linear(4, 8)

        briefly_trained("runs/plain", relive.DQN())
        briefly_trained("runs/mine", relive.DQN(encoder=encoder()))
        assert main(["export", "runs/plain", "--out", "agent.onnx"]) == 0
        return {"MyEncoder": encoder}

    @staticmethod
    def offline():
        corridor().write(Path("shop.csv"), episodes=400)
        return {}

    @staticmethod
    def rhythm():
        notes = [{"type": "BPM", "beat": 0, "bpm": 120}, {"type": "Single", "beat": 2, "lane": 3}]
        Path("song.json").write_text(json.dumps(notes))
        return {}

    @staticmethod
    def routing():
        shutil.copytree(ROOT / "examples", "examples")
        return {}

    @staticmethod
    def training():
        collector = relive.Collector(gym.make_vec("CartPole-v1", 2), seed=0)
        names = {"collector": collector, "replay": Replay(100, num_envs=2), "relive": relive}
        return names | {"observation": np.zeros(4), "choose_actions": lambda obs: np.zeros(2, int)}

    @staticmethod
    def tutorial():
        Path("bakery.py").write_text(blocks_of(ROOT / "docs/tutorial.md")[0], "utf-8")
        assert main(["train", "bakery:Bakery", "--steps", "300", "--out", "runs/bakery"]) == 0
        assert main(["export", "runs/bakery", "--out", "bakery.onnx"]) == 0
        return {}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("bakery", None)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks_of(page) and page.stem != "store"],
    ids=lambda p: p.stem,
)
def test_a_pages_blocks_run_in_order(page, monkeypatch):
    monkeypatch.setattr("relive.offline.task._FEWEST_UPDATES", 50)
    names = getattr(Given, page.stem, dict)()
    for block in blocks_of(page):
        names = run(shortened(block), names)
    assert "__builtins__" in names


def test_the_stores_blocks_run():
    from stable_baselines3 import DQN

    def step(envs, *shape):
        obs, ended = np.zeros((envs, *shape), np.uint8), np.ones(envs, bool)
        names = {"obs": obs, "next_obs": obs, "terminated": ended, "truncated": ~ended}
        return names | {"action": np.zeros(envs, int), "reward": np.ones(envs)}

    own, tasks, drop_in = blocks_of(ROOT / "docs/store.md")
    zeros = {"value": lambda obs: np.zeros(len(obs)), "q": lambda obs, action: np.zeros(len(obs))}
    assert len(run(own, step(16, 4, 8, 8) | zeros)["batch"].ids) == 32
    assert len(run(tasks, step(5, 2) | {"still_running": np.ones(5, bool)})["batches"]) == 2
    env = gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"),
        lambda _: np.zeros((1, 40, 40), np.uint8),
        gym.spaces.Box(0, 255, (1, 40, 40), np.uint8),
    )
    assert (
        "relive" in type(run(drop_in, {"DQN": DQN, "env": env})["model"].replay_buffer).__module__
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)", page.read_text("utf-8"))
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [path for path, _ in targets if not path.exists()] == []
    assert [anchor for path, anchor in targets if anchor and anchor not in anchors_of(path)] == []

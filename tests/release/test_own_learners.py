import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from release.own_learners import Gradient, Soft

import relive
from relive.base import plugins


class Echo(gym.Env):
    """Three steps, each of which costs the distance from the action to the number shown."""

    observation_space = Box(-1, 1, (1,), np.float32)

    def __init__(self, discrete):
        self.action_space = Discrete(3, start=-1) if discrete else Box(-2, 2, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.time += 1
        cost = np.abs(action - self.shown).item()
        return self._observe(), -cost, self.time == 3, False, {}

    def _observe(self):
        self.shown = self.np_random.choice([-1, 1])
        return np.float32([self.shown])


_STORE = {"learning_starts": 100, "sampler": "proportional", "normalize_observations": True}
LEARNERS = {
    "on the store": (
        Soft(hidden=(32,), learning_rate=1e-2, gamma=0.5, batch_size=32, capacity=500, **_STORE),
        lambda: Echo(discrete=False),
        400,
    ),
    "on rollouts": (Gradient(hidden=(16,), learning_rate=3e-2), lambda: Echo(discrete=True), 2400),
}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Gives the learners entry points, as installing their package would."""
    info = tmp_path / "site" / "own_learners-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: own-learners\nVersion: 1\n")
    lines = [f"{kind.name} = {kind.__module__}:{kind.__name__}" for kind in (Soft, Gradient)]
    (info / "entry_points.txt").write_text("\n".join(["[relive.algorithms]", *lines]))
    monkeypatch.syspath_prepend(info.parent)
    plugins.installed.cache_clear()
    yield
    plugins.installed.cache_clear()


@pytest.mark.parametrize("name", LEARNERS)
def test_a_subclassed_learner_learns_with_no_entry_point(name, tmp_path):
    algorithm, env, steps = LEARNERS[name]
    run = relive.train(env, algorithm, steps=steps, log_every=100, eval_episodes=0, out=tmp_path)
    assert run.metrics[0]["return"] < -2 < -1.2 < run.metrics[-1]["return"]
    shown = np.float32([[-1], [1]])
    np.testing.assert_allclose(np.ravel(run.agent.act(shown)), shown.ravel(), atol=0.3)


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize("name", LEARNERS)
def test_with_an_entry_point_it_loads_and_resumes_exactly(name, tmp_path):
    algorithm, env, _ = LEARNERS[name]
    options = {"steps": 200, "log_every": 136, "eval_episodes": 0}
    whole = relive.train(env, algorithm, out=tmp_path / "whole", **options)
    cut = relive.train(env, algorithm, out=tmp_path / "cut", callback=lambda _: False, **options)
    assert cut.steps == 136
    relive.resume(cut.folder, env=env)
    weights = [relive.load(run.folder).policy.state_dict() for run in (whole, cut)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)

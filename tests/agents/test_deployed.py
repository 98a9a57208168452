"""`act` on one observation is replayed, and a program cannot tell."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch import nn
from untrained import saved

import relive
from relive.capture.program import Program

SEEN = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)


@pytest.fixture
def agent(tmp_path, monkeypatch):
    monkeypatch.setattr("relive.agents.acting.PLAIN_CALLS", 0)
    return relive.load(saved(tmp_path, relive.SAC(hidden=(8,)), Box(-9, 9, (3,)), Box(-2, 2, (2,))))


def assert_acts_as_torch(agent):
    np.testing.assert_allclose([agent.act(row) for row in SEEN], agent.act(SEEN), atol=1e-5)


def test_it_is_replayed_and_follows_every_change_to_the_policy(agent, monkeypatch):
    runs, run = [], Program.run
    monkeypatch.setattr(Program, "run", lambda *arguments: runs.append(1) or run(*arguments))
    assert_acts_as_torch(agent)
    assert len(runs) >= len(SEEN)
    layer = next(one for one in agent.policy.actor.modules() if isinstance(one, nn.Linear))
    for change in (
        lambda: layer.weight.data.mul_(-1),
        lambda: setattr(layer.weight, "data", layer.weight.data.flip(0)),
        lambda: layer.register_forward_hook(lambda _, inputs, output: -output),
    ):
        before = agent.act(SEEN)
        change()
        assert not np.allclose(agent.act(SEEN), before)
        assert_acts_as_torch(agent)


def test_copies_threads_and_inference_mode(agent):
    assert_acts_as_torch(agent)
    wanted = agent.act(SEEN)
    for other in copy.deepcopy(agent), pickle.loads(pickle.dumps(agent)):
        for parameter in other.policy.parameters():
            parameter.data.mul_(2)
        with torch.inference_mode():
            assert_acts_as_torch(other)
        assert_acts_as_torch(other)
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(agent.act, np.tile(SEEN, (40, 1))))
    np.testing.assert_allclose(found, np.tile(wanted, (40, 1)), atol=1e-5)


def test_it_draws_what_torch_draws(agent):
    drawn = []
    for agent.capture in True, False:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            drawn.append([agent.act(SEEN[0], deterministic=False) for _ in range(10)])
    np.testing.assert_allclose(*drawn, atol=1e-5)
    assert len(np.unique(drawn[0], axis=0)) == 10

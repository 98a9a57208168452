"""The setting `history`, in training and in the agent that comes of it."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hidden_envs import Echo, Tank
from torch import nn

import relive
from relive.base.errors import UsageError
from relive.base.experience import Decision
from relive.collect import Collector
from relive.learners.history import HistoryLearner
from relive.learners.learner import Context
from relive.policies.history import PAST, HistoryFilter
from relive.policies.policy import Spaces

QUIET = {"progress": False, "eval_episodes": 0, "baseline": "none"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    ppo = relive.PPO(history=3, gamma=0.5, learning_rate=0.003, rollout_steps=32, epochs=4)
    return relive.train(Echo, ppo, steps=4_000, out=tmp_path_factory.mktemp("run"), **QUIET)


def test_it_learns_what_only_the_past_shows(run):
    assert np.mean(relive.evaluate(run.agent, Echo, episodes=20)) > 9.5  # Chance is 5, of 10.


def test_a_program_that_resets_only_once_is_warned(run, caplog):
    agent = relive.load(run.folder)
    for _ in range(5):
        agent.reset()
        for _ in range(agent.traits.most_steps // 2):
            agent.act(0)
    assert not caplog.records
    for _ in range(100):
        agent.act(0)
    (record,) = caplog.records
    assert "steps since reset()" in record.message


def test_a_time_limit_bounds_the_steps_between_resets(tmp_path):
    run = relive.train("CartPole-v1", relive.PPO(history=1), steps=64, out=tmp_path, **QUIET)
    assert relive.load(run.folder).traits.most_steps == 500


def test_a_program_that_never_resets_is_told(run):
    agent = relive.load(run.folder)
    for method in agent.act, agent.values, agent.probabilities:
        with pytest.raises(UsageError, match=r"agent\.reset\(\).*history=0"):
            method(0)
    for symbol in 0, 1:
        agent.reset()
        for shown in symbol, 1 - symbol:
            agent.act(shown)
        assert agent.probabilities(0).argmax() == symbol == agent.act(0)


def test_the_exported_graph_carries_the_history(run, tmp_path):
    signature = relive.export(run.folder, tmp_path / "agent.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    memory = np.zeros((1, signature["inputs"]["memory"]["shape"][1]), np.float32)
    shown, named = [0, 1, 1, 0, 0, 1, 0], []
    for symbol in shown:
        action, memory = session.run(None, {"observation": np.array([symbol]), "memory": memory})
        named += action.tolist()
    assert named[2:] == shown[:-2]


class Noting:
    """Acts wildly, and keeps the steps that it is given."""

    def __init__(self):
        self.rng, self.steps = np.random.default_rng(0), []

    def act(self, waiting):
        return Decision(self.rng.uniform(-300, 900, (len(waiting.env_ids), 1)).astype("f4"))

    def learn(self, step, progress):
        self.steps.append(step)


def test_it_remembers_the_action_that_was_taken_and_forgets_at_the_end():
    collector, inner = Collector([Tank(), Tank()], seed=0), Noting()
    learner = HistoryLearner(inner, HistoryFilter(Spaces.of(collector), 2), 2)
    for _ in range(51):
        learner.learn(collector.collect(learner.act), 0.0)
    for step, following in zip(inner.steps, inner.steps[1:], strict=False):
        taken = step.action[:, 0].clip(0, 600)
        np.testing.assert_allclose(300 + 300 * step.next_obs[PAST][:, 1], taken, atol=1e-3)
        if not step.truncated.any():  # Bit for bit, or the store would see a new episode.
            np.testing.assert_equal(step.next_obs, following.obs)
    assert not inner.steps[50].obs[PAST][:, :4].any()


@pytest.mark.parametrize(
    ("algorithm", "env", "more"),
    [
        (relive.DQN(history=2, learning_starts=20, sampler="proportional"), Echo, {"actors": 1}),
        (relive.SAC(history=2, learning_starts=20, memory=4, hidden=(8,)), Tank, {}),
    ],
    ids=["dqn in an actor", "sac with a GRU"],
)
def test_a_run_that_stops_within_an_episode_resumes_exactly(algorithm, env, more, tmp_path):
    options = {"steps": 60, "log_every": 31, **QUIET, **more}
    whole = relive.train(env, algorithm, out=tmp_path / "whole", **options)
    half = relive.train(env, algorithm, out=tmp_path / "half", callback=lambda _: False, **options)
    assert half.steps == 31
    resumed = relive.resume(half.folder, env=env, progress=False)
    torch.testing.assert_close(
        resumed.agent.policy.state_dict(), whole.agent.policy.state_dict(), rtol=0, atol=0
    )


def test_it_is_refused_where_it_would_be_ignored(tmp_path):
    with pytest.raises(UsageError, match="history needs the default network"):
        relive.train(Tank, relive.PPO(history=2, encoder=nn.Linear(1, 4)), out=tmp_path)
    dqn, spaces = relive.DQN(history=2), Spaces(Box(0, 1, (1,)), Discrete(2))
    with pytest.raises(UsageError, match=r"history is for relive\.train"):
        dqn.make_learner(dqn.make_policy(spaces), Context(spaces, 1, 0))

"""Scoring the items of a list."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple
from torch import nn
from untrained import observations, saved

import relive
from relive import export
from relive.actions import Choose
from relive.base.errors import UsageError
from relive.base.masks import MASK, join_mask
from relive.base.peers import Peers
from relive.base.spaces import array_space
from relive.policies.inputs import update_statistics
from relive.policies.item_lists import find_list
from relive.policies.policy import Spaces, to_tensors
from relive.testing.problems import Problem, Trial

CPU = torch.device("cpu")


def numbers(*shape):
    return Box(-np.inf, np.inf, shape, np.float32)


def sequence(max_items):
    return array_space(Sequence(numbers(2), stack=True), max_items)


@pytest.mark.parametrize(
    ("seen", "action", "links"),
    [
        (numbers(5, 2), Discrete(5), [(0, 5, 1)]),
        (numbers(5, 2), Discrete(6), [(0, 5, 1), (1, 5, 1)]),
        (numbers(5, 2), Choose(5, 2, Discrete(3)), [(0, 5, 4)]),
        (numbers(5, 2), MultiBinary(5), [(0, 5, 1)]),
        (numbers(5, 2), MultiDiscrete([3] * 5), [(0, 5, 3)]),
        (numbers(5, 2), MultiDiscrete([2, 5]), [(2, 5, 1)]),
        (numbers(5, 2), Tuple([numbers(2), Discrete(5), numbers(5)]), [(2, 5, 1), (7, 5, 1)]),
        (Dict(due=numbers(5), size=numbers(5), time=numbers(1)), Discrete(5), [(0, 5, 1)]),
        (sequence(8), Choose(6, 2), [(0, 6, 1)]),
        (sequence(8), Discrete(6), [(0, 6, 1), (1, 5, 1), (2, 4, 1)]),
        (numbers(5), Discrete(5), None),
        (numbers(5, 2), Discrete(4), None),
        (numbers(5, 2), Discrete(8), None),
        (Box(0, 255, (16, 16), np.uint8), Discrete(16), None),
    ],
)
def test_rows_are_linked_to_the_parameters_that_they_fit(seen, action, links):
    found = find_list(Spaces(seen, action))
    assert (found and list(found.links)) == links


def test_an_observation_without_a_list_is_refused():
    with pytest.raises(UsageError, match="item_scores needs a list"):
        relive.PPO(item_scores=True).make_policy(Spaces(numbers(4), Discrete(2)))


@pytest.mark.parametrize("padding", [0, -1, 999])
def test_items_share_statistics_that_leave_out_padding(padding):
    space = Dict(join_mask(numbers(4, 2), MultiBinary(4)))
    policy = relive.PPO(item_scores=True).make_policy(Spaces(space, Discrete(4)))
    pad = [padding] * 2
    rows = np.float32([[[1, 10], [3, 30], pad, pad], [[5, 50], [7, 70], [9, 90], pad]])
    mask = np.int8([[1, 1, 0, 0], [1, 0, 1, 0]])  # One item is there, and cannot be chosen.
    update_statistics(policy, obs := join_mask(rows, mask), Peers())
    read = policy.encode(to_tensors(obs, CPU))[1, :16].reshape(4, 4)
    standard = np.array([0, 2, 4]) / 8**0.5
    np.testing.assert_allclose(read[:3], np.c_[[1] * 3, standard, standard, [1, 0, 1]], atol=1e-6)


@pytest.mark.parametrize("quantiles", [0, 3])
def test_shuffling_the_items_shuffles_their_values(quantiles):
    space = Dict(jobs=numbers(7, 3), time=numbers(2))
    dqn = relive.DQN(item_scores=True, quantiles=quantiles)
    policy = dqn.make_policy(Spaces(space, Discrete(7)))
    nn.init.normal_(policy.layers[0].scores.weight)
    nn.init.zeros_(policy.layers[1].linear.weight)
    obs, order = to_tensors(observations(space, 5, seed=0), CPU), [3, 0, 6, 1, 2, 5, 4]
    values = policy(obs)
    shuffled = policy(obs | {"jobs": obs["jobs"][:, order]})
    torch.testing.assert_close(shuffled, values[:, order], atol=1e-4, rtol=0)
    assert values.std(1).min() > 0.1
    assert not torch.allclose(policy(obs | {"time": obs["time"] + 1}), values, atol=0.01)


class Offers(gym.Env):
    """Take the best of up to 40 offers, or with action 0 a fixed one."""

    action_space = Discrete(41)
    observation_space = Dict({"offers": Sequence(numbers(2), stack=True), MASK: MultiBinary(41)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.np_random.integers(41)
        self.offers = self.np_random.uniform(0, 500, (count, 2)).astype(np.float32)
        self.seen = {"offers": self.offers, MASK: np.int8(np.arange(41) <= count)}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(gains(self.seen)[action]), True, False, {}


def gains(obs):
    return np.r_[100, obs["offers"] @ [1, -1]]


class Sensors(gym.Env):
    """Its rows are in different units, and the right action is not the row that says so."""

    action_space, observation_space = Discrete(5), numbers(5, 1)
    UNITS = 10.0 ** np.arange(-2, 3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.float32(self.np_random.normal(size=5) * self.UNITS)[:, None]
        return self.seen, {}

    def step(self, action):
        return self.seen, float(readings(self.seen)[action]), True, False, {}


def readings(obs):
    return np.roll(obs[:, 0] / Sensors.UNITS, 2)


def share(run, env, values):
    """Of the way from random play to the best."""
    seen = [env.reset(seed=seed)[0] for seed in range(100)]
    taken = np.mean([values(obs)[run.agent.act(obs)] for obs in seen])
    mean, best = (np.mean([of(values(obs)) for obs in seen]) for of in (np.mean, np.max))
    return (taken - mean) / (best - mean)


def test_with_no_settings_a_long_list_with_an_extra_first_action_is_learned(tmp_path):
    run = relive.train(Offers, steps=6_000, eval_episodes=0, out=tmp_path, progress=False)
    assert share(run, Offers(), gains) > 0.9


def test_dqn_learns_where_rows_are_neither_alike_nor_the_actions(tmp_path):
    dqn = relive.DQN(
        item_scores=True, normalize_observations=True, hidden=(32,), learning_rate=5e-3
    )
    run = relive.train(Sensors, dqn, steps=5_000, eval_episodes=0, out=tmp_path, progress=False)
    assert share(run, Sensors(), readings) > 0.85


@pytest.mark.parametrize(
    "algorithm",
    [
        relive.DQN(item_scores=True, memory=4, bins=24, learning_starts=16, batch_size=8),
        relive.PPO(item_scores=True, memory=4, rollout_steps=8, epochs=1),
        relive.PPO(item_scores=True, history=2, rollout_steps=8, epochs=1),
    ],
)
def test_it_combines_with_memory_and_resumes(algorithm):
    problem = Problem(Box(-3, 5, (4, 2)), Discrete(4), masked=True)
    whole = Trial(algorithm, problem)
    assert whole.updates
    assert not whole.forbidden
    assert Trial(algorithm, problem, resume_at=13).outcome == whole.outcome


@pytest.mark.parametrize("kind", [relive.PPO, relive.DQN])
def test_values_take_the_mask_that_the_network_reads(kind, tmp_path):
    space = Dict(join_mask(numbers(4, 2), MultiBinary(4)))
    agent = relive.load(saved(tmp_path, kind(item_scores=True), space, Discrete(4)))
    rows = np.float32([[1, 2], [-1, 0], [2, 1], [0, -2]])
    with pytest.raises(UsageError, match="Pass mask="):
        agent.values(rows)
    assert not np.allclose(agent.values(rows, [1, 1, 1, 1]), agent.values(rows, [1, 1, 0, 0]))


@pytest.mark.parametrize(
    ("kind", "encoder", "jobs", "action"),
    [
        (relive.PPO, "keypoints", numbers(6, 2), Choose(6, 2)),
        (relive.DQN, "codes", sequence(7), Discrete(6)),
    ],
)
def test_it_is_exported_beside_an_image(kind, encoder, jobs, action, tmp_path):
    space = Dict({"image": Box(0, 255, (14, 17), np.uint8), "jobs": jobs, MASK: MultiBinary(6)})
    algorithm = kind(hidden=(16,), item_scores=True, image_encoder=encoder)
    export(weights := saved(tmp_path, algorithm, space, action), file := tmp_path / "agent.onnx")
    obs = observations(space, 40, seed=0)
    obs["jobs"][::2, 3:] = 0
    inputs = {f"observation.{key}": part for key, part in obs.items()}
    [found] = onnxruntime.InferenceSession(file).run(None, inputs)
    policy = relive.load(weights).policy
    wanted, _ = policy.decide(to_tensors(obs, CPU), torch.zeros(40, 0), deterministic=True)
    assert found.tolist() == wanted.tolist()
    assert len(np.unique(found, axis=0)) > 1

"""The store against a plain Python model of its promises, under random sequences of calls."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from store_model import GAMMA, Model

from relive.replay import Greedy, Proportional, Rank, Replay, Shuffled, Uniform


class World:
    """Environments whose observations are stacks of frames, mostly shifted copies of the last."""

    def __init__(self, random, num_envs, shape):
        self.random, self.shape = random, shape
        self.stacks = [self.fresh() for _ in range(num_envs)]

    def fresh(self):
        stack = self.random.integers(256, size=self.shape, dtype=np.uint8)
        stack[:-1] = [0, stack[-1], stack[:-1]][self.random.integers(3)]
        return stack

    def following(self, stack):
        if self.random.random() < 0.05:
            return self.fresh()
        frame = stack[-1].copy()
        changed = self.random.random(frame.shape) < self.random.choice([0, 0.002, 0.03, 0.2, 1])
        frame[changed] = self.random.integers(256, size=changed.sum())
        return np.concatenate([stack[1:], [frame]])

    def step(self, env):
        obs = self.stacks[env]
        next_obs = self.following(obs)
        terminated, truncated, restarts = self.random.random(3) < 0.06
        # An episode may end while the stack goes on (a lost life), or restart unannounced.
        restarts |= (terminated or truncated) and self.random.random() < 0.7
        self.stacks[env] = self.fresh() if restarts else next_obs
        return obs, float(self.random.integers(-9, 10)), next_obs, terminated, truncated


def check_rows(model, batch, length):
    for row, id in enumerate(batch.ids):
        window = model.window(model.held[id], length)
        first, last = window[0], window[-1]
        reward = sum(GAMMA**k * step.reward for k, step in enumerate(window))
        assert batch.obs[row].tobytes() == first.obs.tobytes()
        assert batch.next_obs[row].tobytes() == last.next_obs.tobytes()
        assert (batch.action[row], batch.steps[row]) == (id, len(window))
        assert batch.terminated[row] == last.terminated
        assert abs(batch.reward[row] - reward) < 1e-5
        assert abs(batch.discount[row] - GAMMA ** len(window) * (not last.terminated)) < 1e-6


def check_choice(model, ids, weights):
    sampler, ranking = model.sampler, model.ranking()
    assert set(ids) <= set(ranking)
    expected = np.ones(len(ids))
    if isinstance(sampler, Greedy):
        assert list(ids) == ranking[: len(ids)]
    elif isinstance(sampler, Rank):
        expected = np.array([ranking.index(id) + 1.0 for id in ids]) ** (
            sampler.alpha * sampler.beta
        )
    elif isinstance(sampler, Proportional):
        priorities = np.array([model.held[id].priority for id in ids])
        expected = priorities ** (-sampler.alpha * sampler.beta)
    elif isinstance(sampler, Shuffled):
        assert len(set(ids)) == len(ids)
        for id in ids:
            if all(model.held[other].seen for other in ranking):
                for other in ranking:
                    model.held[other].seen = False
            assert not model.held[id].seen
            model.held[id].seen = True
    np.testing.assert_allclose(weights, expected / expected.max(), rtol=1e-5)


def check_sequences(model, runs):
    for row, first in enumerate(runs.ids[:, 0]):
        window = model.window(model.held[first], runs.ids.shape[1])
        assert list(runs.ids[row][runs.mask[row]]) == [step.id for step in window]
        for t, step in enumerate(window):
            assert runs.obs[row, t].tobytes() == step.obs.tobytes()
            assert runs.next_obs[row, t].tobytes() == step.next_obs.tobytes()
            assert runs.reward[row, t] == step.reward
    assert not runs.obs[~runs.mask].any()


@pytest.mark.parametrize(
    "sampler", [Uniform(), Shuffled(), Proportional(), Rank(), Greedy()], ids=str
)
@settings(max_examples=40)
@given(
    capacity=st.integers(1, 90),
    num_envs=st.integers(1, 5),
    n_step=st.integers(1, 6),
    depth=st.integers(1, 5),
    frame=st.sampled_from([(3,), (17,), (6, 7), (2051,)]),
    compressed=st.booleans(),
    bounded=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_store_agrees_with_model(
    sampler, capacity, num_envs, n_step, depth, frame, compressed, bounded, seed
):
    random = np.random.default_rng(seed)
    world, model = World(random, num_envs, (depth, *frame)), Model(capacity, n_step, sampler)
    max_bytes = 20_000 + (3 * num_envs + 2) * (depth + 2) * np.prod(frame) if bounded else None
    replay = Replay(
        capacity,
        num_envs=num_envs,
        n_step=n_step,
        gamma=GAMMA,
        frame_stack=depth if compressed else None,
        sampler=sampler,
        max_bytes=max_bytes,
        seed=seed,
    )
    activity, given_out = random.random(num_envs) ** 2 + 0.1, []
    for call in random.choice(7, size=90, p=[0.64, 0.16, 0.05, 0.08, 0.03, 0.02, 0.02]):
        size = int(random.integers(1, 8))
        needed = size if isinstance(sampler, Shuffled | Greedy) else 1
        can_sample = len(model.drawable()) >= needed
        assert replay.can_sample(size) == can_sample
        envs = random.permutation(np.flatnonzero(random.random(num_envs) < activity))
        if call == 0 and len(envs):
            steps = [world.step(env) for env in envs]
            obs, *rest = (np.array(column) for column in zip(*steps, strict=True))
            replay.add(obs, model.count + np.arange(len(envs)), *rest, env_ids=envs)
            for env, step in zip(envs, steps, strict=True):
                model.add(env, *step)
            if bounded:
                assert replay.nbytes <= max_bytes
                assert len(replay) > 0
                model.keep_latest(len(replay))
        elif call == 1 and can_sample:
            batch = replay.sample(size)
            check_choice(model, batch.ids, batch.weight)
            check_rows(model, batch, n_step)
            given_out += list(batch.ids)
        elif call == 2 and can_sample:
            runs = replay.sample_sequences(size, 5)
            check_choice(model, runs.ids[:, 0], runs.weight)
            check_sequences(model, runs)
        elif call == 3 and given_out:
            ids, errors = random.choice(given_out, size), random.choice([-3, 0.5, 1, 2, 7], size)
            replay.update_priorities(ids, errors)
            model.update(ids, errors)
        elif call == 4:
            replay.end_episode(envs)
            for env in envs:
                model.end_episode(env)
        elif call == 5:
            replay.keep_latest(3 * (size - 1))
            model.keep_latest(3 * (size - 1))
        elif call == 6:
            replay = copy.deepcopy(replay)
        assert len(replay) == len(model.held)
    if model.count:
        everything = replay.read()
        assert list(everything.ids) == list(model.held)
        check_rows(model, everything, 1)

"""The store against a plain Python model of its promises, under random sequences of calls."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.replay import Greedy, Proportional, Rank, Replay, Shuffled, Uniform

GAMMA = 0.9


@dataclass
class Step:
    id: int
    obs: np.ndarray
    reward: float
    next_obs: np.ndarray
    terminated: bool
    episode: "Episode"
    priority: float | None = None
    seen: bool = False


@dataclass(eq=False)
class Episode:
    steps: list
    open: bool = True


class Model:
    def __init__(self, capacity, n_step, sampler):
        self.capacity, self.n_step, self.sampler = capacity, n_step, sampler
        self.held, self.episodes, self.count = {}, {}, 0
        self.highest = np.inf if isinstance(sampler, Greedy) else 1.0

    def add(self, env, obs, reward, next_obs, terminated, truncated):
        episode = self.episodes.get(env)
        if not (episode and episode.open and np.array_equal(episode.steps[-1].next_obs, obs)):
            self.end_episode(env)
            episode = self.episodes[env] = Episode([])
        step = self.held[self.count] = Step(self.count, obs, reward, next_obs, terminated, episode)
        self.count += 1
        episode.steps.append(step)
        episode.open = not (terminated or truncated)
        self.keep_latest(self.capacity)

    def end_episode(self, env):
        if env in self.episodes:
            self.episodes[env].open = False

    def keep_latest(self, count):
        while len(self.held) > count:
            del self.held[min(self.held)]

    def window(self, step, length):
        return [later for later in step.episode.steps if later.id >= step.id][:length]

    def drawable(self):
        ready = [
            step
            for step in self.held.values()
            if not step.episode.open or len(self.window(step, self.n_step)) == self.n_step
        ]
        for step in ready:
            step.priority = self.highest if step.priority is None else step.priority
        return ready

    def ranking(self):
        steps = sorted(self.drawable(), key=lambda step: (step.priority, step.id), reverse=True)
        return [step.id for step in steps]

    def update(self, ids, errors):
        for id, error in zip(ids, errors, strict=True):
            if id in self.held:
                self.held[id].priority = abs(error)
                self.highest = max(self.highest, abs(error))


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

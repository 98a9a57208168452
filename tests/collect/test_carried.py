"""What an environment carries between episodes is restored with them."""

import itertools
from collections import deque

import gymnasium as gym
import numpy as np
import pytest
from stranger_envs import Cue
from toy_games import Doorway
from vector_forms import FORMS, walk

from relive.base.experience import Decision
from relive.base.state import decode, encode
from relive.collect import Collector
from relive.collect.actors.factory import ActorEnvFactory
from relive.collect.environments import EnvFactory
from relive.collect.stepper import ObservationOptions
from relive.games.turns import TurnEnv
from relive.runs.settings import RunSettings


class Curriculum:
    def __init__(self):
        self.level, self.recent, self.best = 0, deque(maxlen=3), -np.inf


class Course(Cue):
    """Pays by a level that rises with success, and draws from a generator that no seed resets."""

    workers = itertools.count()

    def __init__(self, pay=1.0):
        super().__init__(length=5)
        self.curriculum, self.pay, self.rng = Curriculum(), pay, np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        self.worker = next(self.workers)
        if sum(self.curriculum.recent) >= 2:
            self.curriculum.level += 1
            self.curriculum.recent.clear()
        return super().reset(seed=seed)

    def step(self, action):
        obs, reward, terminated, *rest = super().step(action)
        if terminated:
            self.curriculum.recent.append(reward)
        return obs, self.pay * self.curriculum.level + self.rng.random(), terminated, *rest


def test_a_curriculum_goes_on_exactly():
    envs = [Course(), Course()]
    original, twin = Collector(envs, seed=0), Collector([Course(), Course()], seed=0)
    walk(original, 93)
    assert envs[0].curriculum.level > 1
    twin.load_state_dict(decode(encode(original.state_dict(), np.copy), np.copy))
    np.testing.assert_equal(walk(twin, 60), walk(original, 60))


def test_a_changed_argument_stays_and_the_level_survives_fresh_episodes():
    old, new = Course(), Course(pay=2.0)
    original, twin = Collector(old, seed=0), Collector(new, seed=0)
    walk(original, 93)
    twin.load_state_dict(original.state_dict())
    assert twin.waiting.first.all()  # The replayed rewards differ.
    assert (new.pay, new.curriculum.level) == (2.0, old.curriculum.level)
    assert new.worker > old.worker


def test_lending_leaves_the_curriculum_as_it_was():
    lender, plain = Collector(Course(), seed=0), Collector(Course(), seed=0)
    walk(lender, 33), walk(plain, 33)
    with lender.lent(5):
        walk(lender, 100)
    np.testing.assert_equal(walk(lender, 60), walk(plain, 60))


class Ladder(Doorway):
    level = 0

    def pay(self, left, right):
        self.level += 1
        return dict.fromkeys(self.agents, self.level)


class SavedLadder(Ladder):
    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


@pytest.mark.parametrize("kind", [Ladder, SavedLadder])
def test_a_games_curriculum_goes_on(kind):
    old, new = kind(), kind()
    original, twin = (Collector(TurnEnv(game, ObservationOptions()), seed=0) for game in (old, new))

    def play(collector, turns):
        return [collector.step(np.zeros(1, int)) for _ in range(turns)]

    play(original, 41)
    twin.load_state_dict(decode(encode(original.state_dict(), np.copy), np.copy))
    assert new.level == old.level == 10
    np.testing.assert_equal(play(twin, 20), play(original, 20))


def test_saved_state_is_loaded_even_if_the_replay_ends_early():
    class Growing(Cue):
        def state_dict(self):
            return {"length": self.length}

        def load_state_dict(self, state):
            self.length = state["length"]

    envs = [Growing(length=50), Growing(length=2)]
    original, twin = (Collector(gym.wrappers.RecordEpisodeStatistics(env)) for env in envs)
    walk(original, 10)
    twin.load_state_dict(original.state_dict())
    assert envs[1].length == 50


def test_a_restored_array_stays_shared_with_its_views():
    class Body(Cue):
        def __init__(self):
            super().__init__(gym.spaces.Box(0, np.inf, (1,)), lambda *_: self.position)
            self.state = np.zeros(2, np.float32)
            self.position = self.state[:1]

        def step(self, action):
            self.state += 1
            return super().step(action)

    original, twin = Collector(Body(), seed=0), Collector(Body(), seed=0)
    walk(original, 10)
    twin.load_state_dict(original.state_dict())
    assert [step.next_obs.item() for step in walk(twin, 3)] == [11, 12, 13]


def counting():
    return Cue(gym.spaces.Box(0, np.inf, (1,)), lambda _, total: np.float32([total]))


@pytest.mark.parametrize("form", ["SAME_STEP", "sb3"])
def test_a_vector_environments_curriculum_goes_on(form):
    original, twin = (Collector(FORMS[form](counting), seed=0) for _ in range(2))
    walk(original, 10)
    twin.load_state_dict(decode(encode(original.state_dict(), np.copy), np.copy))
    assert twin.obs.tolist() == [[10], [10]]


def test_asynchronous_actors_keep_their_curriculum_and_lose_no_step_to_a_checkpoint():
    plan = RunSettings(actors=1).actor_plan(0)
    factory, state, seen = (
        ActorEnvFactory.around(EnvFactory(counting), plan=plan, max_lag=4),
        {},
        [],
    )
    for _ in range(2):
        with factory.opened(1, 0) as source:
            if state:
                source.load_state_dict(state)
            for _ in range(5):
                step = source.collect(lambda waiting: Decision(np.zeros(1, int)))
                seen.append(step.next_obs.item())
                state = source.state_dict()
    assert seen == [1, 2, 3, 4, 5, 7, 8, 9, 10, 11]

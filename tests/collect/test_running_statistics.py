"""Wrappers that keep running statistics are refused, and other stateful ones are not."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper
from stranger_envs import Cue, tiny
from toy_games import Doorway, Nim
from vector_forms import FORMS, sb3, walk

from relive.base.errors import UsageError
from relive.collect.environments import EnvFactory
from relive.collect.stepper import ObservationOptions
from relive.games.batch import GameBatch
from relive.games.matches import serving
from relive.games.players import RandomPlayer
from relive.games.turns import ADAPTER


class RunningMax(gym.ObservationWrapper):
    largest = 1e-3

    def observation(self, obs):
        self.largest = max(self.largest, float(np.abs(obs).max()))
        return obs / self.largest - 0.5


class CentredByEpisode(gym.Wrapper):
    """Renews its mean only when an episode ends."""

    def __init__(self, env):
        super().__init__(env)
        self.seen, self.mean = [], 0.0

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.seen.append(obs)
        if terminated:
            self.mean = np.mean(self.seen)
        return obs - self.mean, reward, terminated, truncated, info


def centred_in_a_closure(env):
    total = np.zeros(1, np.float32)

    def centre(obs):
        total[:] += 0.01 * (obs - total)
        return obs - total

    return wrappers.TransformObservation(env, centre, None)


class VectorBaseline(gym.vector.VectorRewardWrapper):
    mean = 0.0

    def rewards(self, rewards):
        self.mean += 0.01 * (rewards.mean() - self.mean)
        return rewards - self.mean


class Noisy(gym.ObservationWrapper):
    """Draws from the environment's generator and its own, and more with each episode."""

    def __init__(self, env):
        super().__init__(env)
        self.rng, self.episodes = np.random.default_rng(0), 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def observation(self, obs):
        return obs + self.episodes * self.rng.normal() + self.unwrapped.np_random.normal()


class Difference(gym.ObservationWrapper):
    """Forgets to clear its last observation at a reset."""

    last = 0

    def observation(self, obs):
        self.last, change = obs, obs - self.last
        return change


class SharedMean(gym.ObservationWrapper):
    mean = 0.0

    def observation(self, obs):
        SharedMean.mean += 0.01 * (obs - SharedMean.mean)
        return obs - SharedMean.mean


BASELINE, PAID = {"mean": 0.0}, []


def less_baseline(reward):
    BASELINE["mean"] += 0.01 * (reward - BASELINE["mean"])
    return reward - BASELINE["mean"]


class Logged(gym.RewardWrapper):
    def reward(self, reward):
        PAID.append(reward)
        return reward / 10


def from_sb3(name, **options):
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    return getattr(vec_env, name)(sb3(Cue), **options)


def vector(*inner):
    return FORMS["NEXT_STEP"](lambda: inner[0](Cue()) if inner else Cue())


KEEPERS = {
    "gymnasium": (lambda: wrappers.NormalizeObservation(Cue()), "observations"),
    "reward": (lambda: wrappers.ClipReward(wrappers.NormalizeReward(Cue()), -1, 1), "rewards"),
    "maximum": (lambda: wrappers.FrameStackObservation(RunningMax(Cue()), 2), "observations"),
    "by episode": (lambda: CentredByEpisode(Cue(length=30)), "observations"),
    "closure": (lambda: centred_in_a_closure(Cue()), "observations"),
    "class": (lambda: SharedMean(Cue()), "observations"),
    "global": (lambda: wrappers.TransformReward(Cue(), less_baseline), "rewards"),
    "vector": (lambda: wrappers.vector.NormalizeObservation(vector()), "observations"),
    "own vector": (lambda: VectorBaseline(vector()), "rewards"),
    "member": (lambda: vector(RunningMax), "observations"),
    "subprocess": (
        lambda: gym.vector.AsyncVectorEnv([lambda: wrappers.NormalizeReward(Cue())]),
        "rewards",
    ),
    "sb3": (partial(from_sb3, "VecNormalize"), "observations"),
    "sb3 reward": (partial(from_sb3, "VecNormalize", norm_obs=False), "rewards"),
}
HARMLESS = {
    "stack": lambda: wrappers.FrameStackObservation(Cue(length=50), 40),
    "noise": lambda: Noisy(Cue()),
    "difference": lambda: Difference(Cue()),
    "clock": lambda: wrappers.RecordEpisodeStatistics(
        wrappers.TimeAwareObservation(wrappers.TimeLimit(Cue(), 9))
    ),
    "sb3 stack": partial(from_sb3, "VecFrameStack", n_stack=3),
    "frozen": partial(from_sb3, "VecNormalize", training=False),
}


@pytest.mark.parametrize("name", KEEPERS)
def test_a_wrapper_with_running_statistics_is_refused(name):
    make, kind = KEEPERS[name]
    with pytest.raises(UsageError, match=f"_{kind}"), EnvFactory(make).opened(1, 0) as source:
        walk(source, 80)


@pytest.mark.parametrize("name", HARMLESS)
def test_other_state_passes_and_the_watch_changes_no_step(name):
    factory = EnvFactory(HARMLESS[name])
    with factory.opened(1, 0) as watched, EnvFactory(HARMLESS[name]).opened(1, 0) as plain:
        plain.watch = None
        np.testing.assert_equal(walk(watched, 80), walk(plain, 80))


def test_the_refusal_comes_before_the_folder_and_can_be_turned_off(tmp_path):
    make = KEEPERS["gymnasium"][0]
    with pytest.raises(UsageError, match="check_env=False"):
        tiny(make, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert tiny(make, tmp_path / "run", check_env=False).steps == 64


def test_invented_steps_do_not_reach_a_wrappers_globals():
    PAID.clear()
    with EnvFactory(lambda: Logged(Cue())).opened(1, 0) as source:
        assert [step.reward.item() * 10 for step in walk(source, 80)] == PAID


def test_an_environment_may_have_attributes_named_as_a_vector_environments():
    def make():
        env = Cue()
        env.venv, env.envs = "/opt/simulator", [Cue()] * 2
        return env

    with EnvFactory(make).opened(2, 0) as source:
        assert len(walk(source, 10)[-1].reward) == 2


class TeamBaseline(BaseParallelWrapper):
    mean, rate = 0.0, 0.1

    def step(self, actions):
        obs, rewards, *rest = super().step(actions)
        self.mean += self.rate * (rewards["left"] - self.mean)
        return obs, {agent: (own - self.mean) / 2 for agent, own in rewards.items()}, *rest


class TurnMean(BaseWrapper):
    mean, rate = 0.0, 0.1

    def observation_space(self, agent):
        return gym.spaces.Box(-np.inf, np.inf, (1,))

    def observe(self, agent):
        stones = super().observe(agent)
        self.mean += self.rate * (stones - self.mean)
        return np.float32([(stones - self.mean) / 3])


@pytest.mark.parametrize(("wrapper", "game"), [(TeamBaseline, Doorway), (TurnMean, Nim)])
def test_a_games_wrapper_is_refused_only_if_it_keeps_statistics(wrapper, game, monkeypatch):
    def moves():
        with EnvFactory(game, {}, (wrapper,), ObservationOptions(None), ADAPTER).opened(
            1, 0
        ) as source:
            games = GameBatch(source)
            serve = serving(games, [RandomPlayer()], 0)
            return sum(result.moves for _ in range(80) for result in games.advance(serve))

    with pytest.raises(UsageError, match=wrapper.__name__):
        moves()
    monkeypatch.setattr(wrapper, "rate", 0.0)
    assert moves() > 20

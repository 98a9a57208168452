"""The automatic choice for lists, pictures and grids."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence

import relive
from relive.actions import Choose
from relive.api.training import choose
from relive.auto.profile import EnvProfile
from relive.auto.recommendation import recommend
from relive.base.masks import MASK
from relive.policies.policy import Spaces
from relive.runs.layers import resolve
from relive.runs.settings import RunSettings

TWO_MINUTES = RunSettings(minutes=2)


def table(*shape):
    return Box(-np.inf, np.inf, shape)


def pixels(*shape, high=255):
    return Box(0, high, shape, np.uint8)


def chosen(seen, action, run=TWO_MINUTES, **facts):
    profile = EnvProfile(Spaces(seen, action), **{"step_seconds": 1e-4} | facts)
    return resolve(*recommend(profile, run, cores=1)).algorithm


@pytest.mark.parametrize(
    ("seen", "action", "name", "scored"),
    [
        (table(12, 4), Discrete(12), "ppo", True),
        (Box(0, 1, (40, 24)), Discrete(40), "ppo", True),
        (table(10, 2), Choose(10, 2), "ppo", True),
        (Dict({"jobs": table(3, 4), MASK: MultiBinary(3)}), Discrete(3), "ppo", True),
        (table(4, 4), Discrete(4), "dqn", False),
        (Dict(position=table(3), speed=table(3)), Discrete(3), "dqn", False),
        (table(12), Discrete(12), "dqn", False),
    ],
)
def test_lists_are_told_from_other_arrays(seen, action, name, scored):
    algorithm = chosen(seen, action)
    assert (algorithm.name, algorithm.item_scores) == (name, scored)


def test_the_discount_is_lowered_only_for_long_episodes_of_one_length():
    def gamma(*lengths):
        return chosen(table(6, 2), Discrete(6), episode_lengths=lengths).gamma

    assert [gamma(60, 60), gamma(60, 61), gamma(8, 8), gamma()] == [0.95, 0.99, 0.99, 0.99]


@pytest.mark.parametrize(
    ("seen", "first", "encoder"),
    [
        (pixels(24, 24, 3), 200, "keypoints"),
        (pixels(24, 24, 3), 0, "keypoints"),
        (pixels(30, 40), 200, "keypoints"),
        (pixels(10, 10, 4, high=1), 1, "keypoints"),
        (pixels(84, 84, 3), 200, "keypoints"),
        (pixels(210, 160, 3), 200, "cnn"),
        (pixels(7, 7, 3), 10, "codes"),
        (pixels(9, 9, high=5), 0, "codes"),
        (table(30, 40), 1, "cnn"),
    ],
)
def test_the_encoder_fits_the_image(seen, first, encoder):
    first_obs = np.full((1, *seen.shape), first)
    assert chosen(seen, Discrete(3), first_obs=first_obs).image_encoder == encoder


def test_a_long_budget_gives_a_larger_image_the_cnn():
    assert chosen(pixels(84, 84, 3), Discrete(3), RunSettings(minutes=60)).image_encoder == "cnn"


def test_a_one_hot_plane_is_no_picture():
    first_obs = np.eye(400)[:1].reshape(1, 20, 20)
    algorithm = chosen(Box(0, 1, (20, 20)), Discrete(2), first_obs=first_obs)
    assert (algorithm.name, algorithm.image_encoder) == ("dqn", "cnn")


class Spot(gym.Env):
    """Say whether a green pixel is left of a red one."""

    observation_space, action_space = pixels(17, 19, 3), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.image = self.np_random.integers(0, 40, (17, 19, 3), np.uint8)
        columns = self.np_random.choice(19, 2, replace=False)
        self.image[self.np_random.integers(17, size=2), columns, [0, 1]] = 255
        self.answer = columns[1] < columns[0]
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.answer), True, False, {}


def test_with_no_settings_single_pixels_are_found(tmp_path):
    run = relive.train(Spot, steps=10_000, eval_episodes=0, out=tmp_path, progress=False)
    assert np.mean(relive.evaluate(run.agent, Spot, episodes=100)) > 0.8


class LongQueue(gym.Env):
    """Its list opens with `first` items and then has 40. Nothing is ever paid."""

    action_space, observation_space = Discrete(40), Sequence(table(2), stack=True)

    def __init__(self, first=40):
        self.first = first

    def reset(self, *, seed=None, options=None):
        return np.ones((self.first, 2), np.float32), {}

    def step(self, action):
        return np.ones((40, 2), np.float32), 0.0, False, False, {}


@pytest.mark.parametrize("first", [1, 40])
def test_random_play_has_room_for_a_long_sequence(first):
    config = resolve(*choose(LongQueue, steps=10_000, env_args={"first": first}))
    assert (config.run.max_items, config.algorithm.exploration_bonus) == (40, 1)

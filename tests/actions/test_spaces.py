import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from relive.actions import Choose
from relive.actions.spaces import from_json, to_env, to_json
from relive.base import nested
from relive.base.errors import UsageError

CHOICES = [
    Choose(4, 3),
    Choose(4, 3, Discrete(3, start=-1), ordered=True),
    Choose(3, 2, Dict(force=Box(-1, 1, (2,)), targets=Choose(3, 2))),
    Tuple([Discrete(2), Choose(3, 3, MultiDiscrete([2, 3]))]),
]


class Echo(gym.Env):
    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return action, float(action in self.action_space), False, False, {}


@pytest.mark.parametrize("space", CHOICES, ids=repr)
@pytest.mark.parametrize("vectorise", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_choose_passes_through_vector_environments(space, vectorise):
    envs = vectorise([lambda: Echo(space)] * 2)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(5):
        action = envs.action_space.sample()
        observation, legal, *_ = envs.step(action)
        assert legal.all()
        assert observation in envs.observation_space
        nested.apply(np.testing.assert_array_equal, observation, action)
    envs.close()


def test_choose_holds_only_distinct_items():
    space = Choose(4, 2)
    assert [3, 1] in space
    assert not any(value in space for value in ([1, 1], [1, 4], [1], [0, 1, 2], "ab", None))
    assert {"items": np.array([0, 1])} not in Choose(4, 2, Discrete(2))


def test_choose_samples_follow_the_seed_and_the_mask():
    mask = {"items": [1, 0, 1, 1], "sub_actions": np.eye(4, dtype=bool)}
    first, second = (Choose(4, 2, Discrete(4), seed=1) for _ in range(2))
    samples = [first.sample(mask) for _ in range(30)]
    assert {tuple(sample["items"]) for sample in samples} == {(0, 2), (0, 3), (2, 3)}
    for sample in samples:
        np.testing.assert_array_equal(sample["sub_actions"], sample["items"])
        np.testing.assert_equal(second.sample(mask), sample)
    with pytest.raises(UsageError, match="allow 2"):
        first.sample(np.array([0, 0, 1, 0]))


@pytest.mark.parametrize("arguments", [(2, 7), (3, 0), (3.5, 2), (3, 2, 4)])
def test_choose_refuses_impossible_arguments(arguments):
    with pytest.raises(UsageError):
        Choose(*arguments)


@pytest.mark.parametrize(
    "space",
    [
        *CHOICES,
        Box(np.float32([-np.inf, 0.1]), np.float32([1e-7, np.inf])),
        Box(-np.inf, 1 / 3, (), np.float64),
        Box(0, np.array([[2**62 + 1, 5]] * 2), dtype=np.int64),
        Box(0, 1, (2,), np.bool_),
        MultiDiscrete([[2, 3], [4, 5]], np.int16, start=[[0, -1], [2, 0]]),
        Dict([("z", MultiBinary(3)), ("a", MultiBinary((2, 2))), (7, Discrete(2))]),
    ],
    ids=repr,
)
def test_a_space_survives_strict_json(space):
    copy = from_json(json.loads(json.dumps(to_json(space), allow_nan=False)))
    assert copy == space
    assert repr(copy) == repr(space)
    if isinstance(space, Box):  # Gymnasium compares bounds with a tolerance.
        np.testing.assert_array_equal([copy.low, copy.high], [space.low, space.high], strict=True)


def test_the_json_of_an_image_is_small():
    high = np.broadcast_to(np.uint8([1, 2, 255]), (210, 160, 3))
    assert len(json.dumps(to_json(Box(0, high, dtype=np.uint8)))) < 150


def test_other_spaces_and_damaged_json_are_refused():
    with pytest.raises(UsageError, match="Text"):
        to_json(Dict(name=Text(4)))
    with pytest.raises(UsageError, match="damaged"):
        from_json({"type": "Box", "shape": [2]})


def test_to_env_clips_rounds_and_casts():
    space = Tuple([Choose(3, 1, Box(-1, 1, (), np.float64)), Box(0, 9, (2,), np.uint8)])
    choice = {"items": np.int32([[2]]), "sub_actions": np.float32([[-4]])}
    choice, levels = to_env(space, (choice, np.float32([[-3, 2.7]])))
    np.testing.assert_array_equal(choice["items"], np.int64([[2]]), strict=True)
    np.testing.assert_array_equal(choice["sub_actions"], np.float64([[-1]]), strict=True)
    np.testing.assert_array_equal(levels, np.uint8([[0, 3]]), strict=True)

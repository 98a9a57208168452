import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

import relive
from relive.policies.augmentation import Shifts
from relive.policies.encoders import Encoder
from relive.policies.q_network import QNetwork, takes_shifts

HEIGHT_AXIS = {(33, 35): 0, (4, 9, 11): 1, (9, 11, 3): 0, (2, 9, 11, 3): 1}


@settings(max_examples=20)
@given(st.sampled_from(list(HEIGHT_AXIS)), st.integers(1, 3), st.integers(1, 2), st.integers(0, 99))
def test_each_sequence_of_images_moves_by_its_own_shift(shape, most, length, seed):
    random, axis = np.random.default_rng(seed), HEIGHT_AXIS[shape]
    images, moves = random.random((3 * length, *shape)), random.integers(-most, most + 1, (2, 3))
    spaces = {"image": Box(0, 255, shape, np.uint8), "numbers": Box(0, 1, (2,))}
    inputs = {"image": torch.tensor(images), "numbers": torch.ones(3 * length, 2)}
    moved = Shifts(*torch.tensor(moves), most).apply(spaces, inputs)
    assert moved["numbers"] is inputs["numbers"]
    for row, image in enumerate(images):
        planes, expected = np.moveaxis(image, (axis, axis + 1), (0, 1)), np.zeros(shape)
        into, (down, right) = (
            np.moveaxis(expected, (axis, axis + 1), (0, 1)),
            moves[:, row // length],
        )
        for y, x in np.ndindex(planes.shape[:2]):
            if 0 <= y + down < len(planes) and 0 <= x + right < planes.shape[1]:
                into[y + down, x + right] = planes[y, x]
        np.testing.assert_array_equal(moved["image"][row], expected)


class Sides(gym.Env):
    """Say on which side of the picture a dot is."""

    observation_space, action_space = Box(0, 255, (1, 12, 12), np.uint8), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, picture = self.np_random.integers(2), np.zeros((1, 12, 12), np.uint8)
        picture[0, self.np_random.integers(2, 10), 2 + 7 * self.side] = 255
        return picture, {}

    def step(self, action):
        reward = float(action == self.side)
        return self.reset()[0], reward, True, False, {}


@pytest.mark.parametrize("memory", [0, 4])
def test_dqn_learns_from_shifted_images_and_replays_all_of_it(memory, tmp_path, caplog):
    pixels = {"image_shift": 1, "orthogonal_filters": True, "weight_decay": 0.1}
    small = {"hidden": (), "learning_starts": 64, "batch_size": 16, "train_every": 4}
    algorithm = relive.DQN(**pixels, **small, memory=memory, normalize_observations=True)
    run = relive.train(Sides, algorithm, steps=400, eval_episodes=0, out=tmp_path)
    assert np.mean(relive.evaluate(run.agent, Sides, episodes=20)) == 1
    assert "autograd" not in caplog.text


def test_settings_for_pixels_say_when_there_are_none(tmp_path, caplog):
    algorithm = relive.DQN(image_shift=1, orthogonal_filters=True, learning_starts=16)
    relive.train("CartPole-v1", algorithm, steps=64, eval_episodes=0, out=tmp_path)
    assert "image_shift=1 has no effect" in caplog.text
    assert "orthogonal_filters has no effect" in caplog.text


def test_a_subclass_is_not_shifted_since_that_would_bypass_its_forward():
    def network(kind=QNetwork, encoder=Encoder):
        return kind(encoder(Sides.observation_space), Sides.action_space, ())

    assert takes_shifts(network())
    assert not takes_shifts(network(kind=type("Own", (QNetwork,), {})))
    assert not takes_shifts(network(encoder=type("Own", (Encoder,), {})))

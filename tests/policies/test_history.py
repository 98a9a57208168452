"""The fixed filter over past observations and actions."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from gymnasium.vector.utils import batch_space

from relive.actions import Choose
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.masks import MASK, join_mask, mask_of
from relive.base.spaces import array_space
from relive.policies.history import HistoryFilter, with_past, without_past
from relive.policies.policy import Spaces, to_tensors

METER = Box(-np.inf, np.inf, (1,))


def after(history, observations, actions):
    """The taps and the clock that the policy sees beside the last observation."""
    memory = np.zeros((1, history.memory_size), np.float32)
    for obs, action in zip(observations[:-1], actions, strict=True):
        memory = history.write(memory, nested.stack([obs]), nested.stack([action]))
    features = history.read(memory, nested.stack(observations[-1:]))[0]
    return features[:-2].reshape(-1, history.channels), features[-2:]


def test_the_taps_after_five_steps():
    history = HistoryFilter(Spaces(METER, Box(0, 600, (1,))), 2)
    readings = np.float32([[100], [104], [96], [108], [0], [110]])
    taps, clock = after(history, readings, np.float32([[0], [300], [900], [450], [300]]))
    expected = [
        [0 - 110, 0],
        [108 - 110, 0.5],
        [0.75 * 102, 0.75 * 0.125],  # The first four steps' mean, and a quarter of the way to 0.
        [408 / 5, 0.5 / 5],
        [408 / 5, 0.5 / 5],
        [100, -1],
        [108, 0.5],
    ]
    np.testing.assert_allclose(taps, expected, rtol=1e-6)
    np.testing.assert_allclose(clock, [5 / 9, 5 / 69], rtol=1e-6)


def test_a_blank_memory_is_no_reading_of_zero():
    history = HistoryFilter(Spaces(METER, Discrete(2)), 3)
    first, _ = after(history, np.float32([[1e4]]), [])
    assert first.tolist() == [[0, 0, 0]] * 3 + [[1e4, 0, 0]] * 5
    later, _ = after(history, np.float32([[1234.567]] * 3), [0, 1])
    assert later[:, 0].tolist() == [0] * 3 + [np.float32(1234.567)] * 5
    assert later[:3, 1:].tolist() == [[0, 1], [1, 0], [0, 0]]


def test_a_cue_is_held_for_the_whole_episode():
    history = HistoryFilter(Spaces(Discrete(3, start=1), Discrete(1)), 1)
    taps, _ = after(history, [2, 1, 3, *[1] * 500], [0] * 502)
    assert taps[-2:, :3].tolist() == [[0, 1, 0], [1, 1, 1]]


@pytest.mark.parametrize("shape", [(3, 9, 10), (9, 10, 3)])
def test_every_pixel_counts_towards_a_cell_of_its_channel(shape):
    history = HistoryFilter(Spaces(Box(0, 255, shape, np.uint8), Discrete(1)), 1)
    cells = history.observation(np.eye(270, dtype=np.uint8).reshape(-1, *shape))
    lit = cells.reshape(270, 3, 16).any(2)
    channel = np.indices(shape)[shape.index(3)].ravel()
    assert (lit == np.eye(3, dtype=bool)[channel]).all()


OBSERVATIONS = [
    Box(1000, 3000, (2, 3), np.float64),
    Dict(z=Discrete(3), a=Tuple([MultiBinary(2), MultiDiscrete([2, 3])]), **{MASK: MultiBinary(2)}),
    Dict(join_mask(Tuple([METER, Discrete(2)]), MultiBinary(2))),
    array_space(Dict(jobs=Sequence(Box(0, 9, (2,))), order=Text(5)), 3),
]
ACTIONS = [
    Discrete(2, start=-1),
    Box(np.float32([0, -np.inf]), np.float32([np.inf, np.inf])),
    Dict(keys=Tuple([MultiDiscrete([3, 4]), MultiBinary(2)]), turns=Box(-3, 3, (2,), np.int16)),
    Choose(5, 2, Dict(speed=Box(0, 9, (2,)), gear=Discrete(3))),
]


@pytest.mark.parametrize("spaces", list(map(Spaces, OBSERVATIONS, ACTIONS)))
def test_training_and_acting_see_the_same_past(spaces):
    history, batches = HistoryFilter(spaces, 3), [batch_space(space, 4) for space in spaces]
    for batch in batches:
        batch.seed(0)
    memory = np.zeros((4, history.memory_size), np.float32)
    for _ in range(6):
        obs, action = (batch.sample() for batch in batches)
        tensors = to_tensors((memory, obs, action), torch.device("cpu"))
        past, memory = history.read(memory, obs), history.write(memory, obs, action)
        np.testing.assert_allclose(history.read(*tensors[:2]), past, atol=1e-5)
        np.testing.assert_allclose(history.write(*tensors), memory, atol=1e-5)
        seen = with_past(obs, past)
        assert nested.take(seen, 0) in history.spaces.observation
        assert mask_of(seen) is mask_of(obs)
        np.testing.assert_equal(without_past(seen), obs)


def test_an_observation_with_nothing_to_remember_is_refused():
    with pytest.raises(UsageError, match="neither masks nor text"):
        HistoryFilter(Spaces(array_space(Text(5), 1), Discrete(2)), 1)

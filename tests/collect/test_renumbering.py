"""A wrapper that renumbers actions must renumber their mask."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from stranger_envs import Cue

from relive.base.errors import UsageError
from relive.collect.environments import EnvFactory
from relive.collect.stepper import ObservationOptions

LEGAL = np.int8([1, 0])


class ByMethod(Cue):
    def action_masks(self):
        return LEGAL


def in_info():
    return Cue(info=lambda _: {"action_mask": LEGAL})


def in_observation():
    space = spaces.Dict(cue=spaces.Discrete(2), action_mask=spaces.MultiBinary(2))
    return Cue(space, lambda cue, _: {"cue": cue, "action_mask": LEGAL})


class Mirror(gym.Wrapper):
    def step(self, action):
        return self.env.step(1 - action)


class MirrorMethod(gym.Wrapper):
    def action_masks(self):
        return self.env.get_wrapper_attr("action_masks")()[::-1]


class MirrorInfo(gym.Wrapper):
    def reset(self, **options):
        obs, info = self.env.reset(**options)
        return obs, {"action_mask": info["action_mask"][::-1]}

    def step(self, action):
        *rest, info = self.env.step(action)
        return *rest, {"action_mask": info["action_mask"][::-1]}


class Slip(gym.ActionWrapper):
    def action(self, action):
        return 1 - action if self.np_random.random() < 0.5 else action


def first_mask(make, *around):
    with EnvFactory(make, {}, around, ObservationOptions(None)).opened(1, 0) as source:
        return source.obs["action_mask"][0].tolist()


@pytest.mark.parametrize("make", [ByMethod, in_info, in_observation])
def test_the_inner_mask_is_refused(make):
    with pytest.raises(UsageError, match="Mirror renumbers"):
        first_mask(make, Mirror, wrappers.RecordEpisodeStatistics)


def test_a_renumbered_mask_and_actions_that_change_by_chance_pass():
    assert first_mask(ByMethod, Mirror, MirrorMethod) == [0, 1]
    assert first_mask(in_info, Mirror, MirrorInfo) == [0, 1]
    assert first_mask(in_info, Slip, lambda env: wrappers.StickyAction(env, 0.9)) == [1, 0]


def test_a_mask_may_be_a_property_but_not_a_bias_for_logits():
    class ByProperty(Cue):
        action_masks = property(lambda _: LEGAL)

    assert first_mask(ByProperty) == [1, 0]
    with pytest.raises(UsageError, match="added to logits"):
        first_mask(lambda: Cue(info=lambda _: {"action_mask": np.array([0, -np.inf])}))

"""Masks hold, wherever an environment gives them."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from stranger_envs import Cue
from vector_forms import FORMS, walk

from relive.actions import Choose
from relive.actions.build import distribution, parameter_count
from relive.actions.spaces import to_env
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Decision
from relive.collect import Collector
from relive.collect.actors.factory import ActorEnvFactory
from relive.collect.actors.pool import Plan
from relive.collect.environments import EnvFactory
from relive.collect.legality import require_legal
from relive.collect.stepper import ObservationOptions


class Coupon(gym.Env):
    """Action 1 is legal at the first of two steps only, after which the episode is truncated."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, in_info=lambda time: True):
        self.in_info = in_info

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), self.info()

    def step(self, action):
        assert not (self.time and action and self.in_info(0))
        self.time += 1
        return np.float32([0]), 0.0, False, self.time == 2, self.info()

    def info(self):
        return {"action_mask": np.int8([1, not self.time])} if self.in_info(self.time) else {}


class CouponByMethod(Coupon):
    def info(self):
        return {}

    def action_masks(self):
        return [True, not self.time]


@pytest.mark.parametrize("make", [Coupon, CouponByMethod])
@pytest.mark.parametrize("form", FORMS)
def test_a_mask_holds_by_default_up_to_a_truncated_episodes_last_observation(form, make):
    collector = Collector(FORMS[form](make), info_mask=None, final_masks=True)
    first = collector.step(np.ones(2, int))
    with pytest.raises(UsageError, match="action 1 was chosen, but action_mask forbids"):
        collector.step(np.array([0, 1]))
    last = collector.step(np.zeros(2, int))
    assert first.obs["action_mask"].all()
    assert last.next_obs["action_mask"].tolist() == [[True, False]] * 2
    assert collector.obs["action_mask"].all()


def test_an_actor_does_not_take_a_forbidden_action():
    plain = EnvFactory(Coupon, options=ObservationOptions(None))
    with ActorEnvFactory.around(plain, plan=Plan(1, 1, 60)).opened(1, 0) as source:
        source.collect(lambda _: Decision(np.ones(1, int)))
        with pytest.raises(UsageError, match="forbids"):
            source.collect(lambda _: Decision(np.ones(1, int)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("in_info", "message"), [(lambda t: t > 0, "had none after"), (lambda t: t == 0, "but not now")]
)
def test_a_mask_that_comes_or_goes_stops_the_run_unless_it_is_ignored(form, in_info, message):
    make = partial(Coupon, in_info)
    with pytest.raises(UsageError, match=f"{message}.*--info-mask False"):
        walk(Collector(FORMS[form](make), info_mask=None), 1)
    assert walk(Collector(FORMS[form](make), info_mask=False), 2)[-1].truncated.all()


@pytest.mark.parametrize("library", ["gymnasium", "sb3"])
def test_the_mask_of_a_vector_wrapper_counts_at_any_depth(library):
    if library == "sb3":
        vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
        base, env = vec_env.VecMonitor, vec_env.DummyVecEnv([CouponByMethod] * 2)
    else:
        base, env = VectorWrapper, FORMS["SAME_STEP"](CouponByMethod)

    class Stricter(base):
        def action_masks(self):
            return np.tile([True, False], (2, 1))

    collector = Collector(base(Stricter(env)), final_masks=True)
    assert collector.obs["action_mask"].tolist() == [[True, False]] * 2
    with pytest.raises(UsageError, match="last mask went with the same-step reset"):
        walk(collector, 2)


def test_a_wrapper_may_not_hide_the_mask_of_an_observation():
    space = spaces.Dict(x=spaces.Discrete(2), action_mask=spaces.MultiBinary(2))
    env = gym.wrappers.FlattenObservation(
        Cue(space, lambda cue, _: {"x": cue, "action_mask": [1, 0]})
    )
    with pytest.raises(UsageError, match="takes the observation's 'action_mask' away"):
        Collector(env, info_mask=None)
    assert Collector(env, info_mask=False).obs.shape == (1, 4)


D, MD = spaces.Discrete, spaces.MultiDiscrete
LAYOUTS = [
    (D(4, start=-1), [4]),
    (MD([2, 3], start=[1, 0]), [5]),
    (MD([3, 3]), [2, 3]),
    (MD([2, 3]), ([2], [2, 3])),
    (spaces.MultiBinary(3), [3]),
    (spaces.MultiBinary(2), [4]),
    (Choose(5, 2), [5]),
    (Choose(4, 2, D(3), ordered=True), {"items": [4], "sub_actions": [4, 3]}),
    (spaces.Tuple([D(2), spaces.Box(0, 1), D(3)]), ([2], [2, 3])),
    (spaces.Dict([("b", D(2)), ("a", D(3)), ("c", Choose(4, 2))]), {"c": [2, 1, 4]}),
]


@pytest.mark.parametrize(("space", "shapes"), LAYOUTS, ids=str)
def test_the_guard_refuses_exactly_what_the_policy_gives_no_probability(space, shapes):
    torch.manual_seed(0)
    zeros, verdicts = torch.zeros(1, parameter_count(space)), set()
    while len(verdicts) < 40:
        mask = nested.apply(lambda shape: torch.rand(1, *shape) < 0.7, shapes)
        action = distribution(space, zeros).sample()
        try:
            possible = bool(distribution(space, zeros, mask).log_prob(action) > -1e9)
        except UsageError:  # The mask leaves no action.
            continue
        action, mask = nested.apply(torch.Tensor.numpy, (action, mask))
        try:
            require_legal(space, to_env(space, action), mask)
            assert possible
        except UsageError:
            assert not possible
        verdicts.add((len(verdicts), possible))
    assert {possible for _, possible in verdicts} == {False, True}


def test_one_environment_may_not_fill_several_slots():
    env = Cue()
    for mode in AutoresetMode:
        with pytest.raises(UsageError, match="same environment"):
            Collector(VectorWrapper(SyncVectorEnv([lambda: env] * 2, autoreset_mode=mode)))


def test_a_vector_environment_that_edits_its_actions_leaves_the_record_alone():
    class Flips(VectorWrapper):
        def step(self, actions):
            actions[:] = 1 - actions
            return super().step(actions)

    assert walk(Collector(Flips(SyncVectorEnv([Cue] * 2))), 1)[0].action.tolist() == [0, 0]


def test_a_vector_wrappers_info_is_kept_under_same_step_autoreset_and_the_resets_is_not():
    make = partial(Cue, info=lambda env: {"time": env.time} if env.time else {"level": 1})
    collector = Collector(gym.wrappers.vector.RecordEpisodeStatistics(FORMS["SAME_STEP"](make)))
    walk(collector, 4)
    info = collector.pop_episodes()[0].info
    assert (info["time"], info["episode/l"], "level" in info) == (4, 4, False)


def test_observation_wrappers_reach_the_final_observation_of_a_same_step_environment():
    make = partial(Cue, spaces.Box(0, 99, (1,)), lambda _, total: np.float32([total]))
    make = partial(make, info=lambda env: {"time": env.time})
    wrappers = (
        lambda env: gym.wrappers.vector.TransformObservation(env, lambda obs: 2 * obs),
        gym.wrappers.vector.RecordEpisodeStatistics,
    )
    with EnvFactory(FORMS["SAME_STEP"](make), wrappers=wrappers).opened(2, 0) as source:
        steps = walk(source, 8)
        assert [step.next_obs[0, 0] for step in steps] == [2, 4, 6, 8, 10, 12, 14, 16]
        assert [(one.length, one.info["time"]) for one in source.pop_episodes()] == [(4, 4)] * 4

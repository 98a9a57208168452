"""What other people's environments give."""

import select
import time
import tracemalloc
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformReward
from stranger_envs import Cue, tiny
from vector_forms import FORMS, sb3, walk

import relive
from relive.base.errors import UsageError
from relive.collect import Collector, open_episode
from relive.collect.infos import numbers_in


def going_bad(space, good, bad, after=6):
    return Cue(spaces.Dict(x=space), lambda _, total: {"x": bad if total >= after else good})


@pytest.mark.parametrize(
    ("space", "good", "bad", "message"),
    [
        (spaces.Box(0, 1, (2,)), np.zeros(2), 1.0, r"has shape \(\)"),
        (spaces.Box(0, 1, (2,)), np.zeros(2), np.zeros(3), r"has shape \(3,\)"),
        (spaces.Box(0, 1, (2,)), np.zeros(2), [0, np.inf], "holds NaN or infinity"),
        (spaces.Box(0, 1, (2,)), np.zeros(2), [0, 1e300], "holds float64 .* fit float32"),
        (spaces.Box(0, 255, (1,), np.uint8), [0], [256], "holds int64 .* fit uint8"),
        (spaces.Discrete(2, start=1), 1, 0, "holds 0"),
        (spaces.MultiDiscrete([2, 3]), [1, 2], [2, 2], r"holds \[2 2\]"),
        (spaces.MultiBinary(2), [1, 0], [2, 0], r"holds \[2 0\]"),
        (spaces.Text(4), "a", 3, "is a int"),
        (spaces.Sequence(spaces.Discrete(2)), (), (0,) * 33, "holds 33 items.*max_items"),
    ],
)
def test_a_late_bad_observation_is_named_with_its_key_and_step(space, good, bad, message):
    collector = Collector([going_bad(space, good, bad, after) for after in (99, 6)])
    for _ in range(5):
        collector.step(np.zeros(2, int))
    with pytest.raises(UsageError, match=rf"observation\['x'\] {message}.*step 2 of an episode"):
        collector.step(np.zeros(2, int))


@pytest.mark.parametrize("after", [4, 6], ids=["final", "later"])
@pytest.mark.parametrize("form", FORMS)
def test_a_vector_environment_is_checked_at_every_step(form, after):
    make = partial(Cue, show=lambda _, total: np.float32([np.nan if total == after else 0]))
    with pytest.raises(UsageError, match="observation holds NaN"):
        walk(Collector(FORMS[form](make)), 9)


@pytest.mark.parametrize("options", [{}, {"overlap": True}, {"actors": 1}], ids=str)
def test_a_bad_value_saves_the_run_which_goes_on_once_it_is_corrected(options, tmp_path):
    make = partial(going_bad, spaces.Box(0, 1, ()), 0.0, np.inf)
    with pytest.raises(UsageError, match=r"\['x'\] holds NaN.*Saved at step \d+\."):
        tiny(make, tmp_path, num_envs=2, eval_episodes=0, **options)
    run = relive.resume(tmp_path, env=partial(make, 999))
    assert run.steps == 64
    assert all(tensor.isfinite().all() for tensor in run.agent.policy.state_dict().values())


@pytest.mark.parametrize(
    "form", [torch.tensor, lambda reward: torch.tensor([reward], requires_grad=True), np.atleast_2d]
)
def test_a_reward_may_be_a_tensor(form):
    env = TransformReward(Cue(), lambda _: form(0.5))
    assert walk(Collector([env, TransformReward(Cue(), lambda _: 2)]), 1)[0].reward.tolist() == [
        0.5,
        2,
    ]


def test_a_vector_environments_rewards_may_be_a_column():
    env = gym.wrappers.vector.TransformReward(gym.make_vec("CartPole-v1", 2), lambda r: r[:, None])
    assert walk(Collector(env), 1)[0].reward.tolist() == [1, 1]


@pytest.mark.parametrize("reward", ["1.5", None, 1j])
def test_a_reward_that_is_no_number_is_named(reward):
    with pytest.raises(UsageError, match="reward must be a number"):
        walk(Collector(TransformReward(Cue(), lambda _: reward)), 1)


@pytest.mark.parametrize("form", FORMS)
def test_an_episode_carries_the_numbers_of_its_last_info_and_its_final_observation(form):
    def info(env):
        return {"is_success": env.time == 4, "cost": {"fuel": env.time}, "note": "text"}

    make = partial(Cue, show=lambda _, total: np.float32([total % 5 / 8]), info=info)
    collector = Collector(FORMS[form](make))
    assert walk(collector, 4)[-1].terminated.all()
    infos = [episode.info for episode in collector.pop_episodes()]
    assert infos == [{"is_success": 1, "cost/fuel": 4}] * 2


@pytest.mark.parametrize("form", FORMS)
def test_a_mask_in_info_belongs_to_the_waiting_observation(form):
    make = partial(Cue, info=lambda env: {"action_mask": np.int8([1 - env.cue, env.cue])})
    collector = Collector(FORMS[form](make), info_mask=True, seed=0)
    for _ in range(12):
        assert collector.step(collector.obs["action_mask"].argmax(1)).reward.all()


def test_sb3s_time_limit_is_a_truncation_with_its_real_last_observation():
    make = partial(Cue, spaces.Box(0, 9, (1,)), lambda _, total: np.float32([total]))
    step = walk(Collector(sb3(lambda: gym.wrappers.TimeLimit(make(), 2))), 2)[-1]
    assert (step.truncated[0], step.terminated[0], step.next_obs[0, 0]) == (True, False, 2)


def deep(levels):
    space = spaces.Discrete(2)
    for _ in range(levels):
        space = spaces.Tuple([space])
    return space


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Dict(g=spaces.Graph(spaces.Box(0, 1), None)), r"\['g'\].*Graph.*Sequence"),
        (spaces.OneOf([spaces.Discrete(2)]), "OneOf.*Dict"),
        (deep(400), "nested more than 32"),
        (spaces.Discrete(10**10), "too many"),
    ],
    ids=["graph", "one of", "deep", "huge"],
)
def test_a_space_that_cannot_train_is_refused_before_anything_is_written(space, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        tiny(lambda: Cue(space, lambda cue, _: cue), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_endless_episode_does_not_grow(monkeypatch, caplog):
    monkeypatch.setattr(open_episode, "LONGEST_REPLAY", 600)
    collector = Collector(Cue(length=None))
    walk(collector, 1024)
    tracemalloc.start()
    for _ in range(2048):
        walk(collector, 1)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 8 * 2048
    collector.load_state_dict(collector.state_dict())
    assert "over 600 steps" in caplog.text


def test_normalising_wrappers_and_a_long_episode_are_restored():
    def make(seed):
        envs = Cue(length=7), Cue(length=None)
        wrappers = gym.wrappers.NormalizeReward, gym.wrappers.NormalizeObservation
        return Collector([wrappers[0](wrappers[1](env)) for env in envs], seed=seed)

    original, twin = make(0), make(1)
    walk(original, 530)
    twin.load_state_dict(original.state_dict())
    np.testing.assert_equal(walk(twin, 9), walk(original, 9))


def test_actors_without_poll_point_to_wsl(monkeypatch, tmp_path):
    monkeypatch.delattr(select, "poll")
    with pytest.raises(UsageError, match="WSL"):
        tiny(Cue, tmp_path, actors=1)


def test_a_number_in_info_that_no_float_can_sum_is_left_out():
    info = {"hash": 10**400, "most": 1.7e308, "nan": np.nan, "fuel": np.float32(2)}
    assert numbers_in(info) == {"fuel": 2}


def test_an_evaluation_does_not_draw_from_a_step_in_another_thread(tmp_path):
    class Drawing(Cue):
        def __init__(self, pause):
            super().__init__()
            self.pause = pause

        def step(self, action):
            time.sleep(self.pause)
            obs, _, *rest = super().step(action)
            return obs, np.random.random(), *rest

    options = {"steps": 2, "num_envs": 1, "eval_episodes": 1, "eval_env": lambda: Drawing(0.02)}
    runs = [
        tiny(lambda: Drawing(0.05), tmp_path / str(overlap), overlap=overlap, **options)
        for overlap in (False, True)
    ]
    assert runs[0].metrics[-1]["eval_return"] == runs[1].metrics[-1]["eval_return"]

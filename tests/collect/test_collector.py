from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from toy_envs import Aim, Counter, Match

from relive.base.errors import UsageError
from relive.base.experience import Decision
from relive.collect import Collector
from relive.collect.collector import Overlapped
from relive.replay import Replay

MAKERS = [partial(Counter, 2), partial(Counter, 3, truncates=True), partial(Counter, 1)]


def opaque(makers, mode, **options):
    """A vector environment that the collector cannot take apart."""
    return VectorWrapper(SyncVectorEnv(makers, autoreset_mode=mode, **options))


def zeros(waiting):
    return Decision(np.zeros(len(waiting.env_ids), int))


def histories(source, calls):
    rows = [[] for _ in range(source.num_envs)]
    for step in [source.collect(zeros) for _ in range(calls)]:
        columns = step.obs[:, 0], step.reward, step.next_obs[:, 0], step.terminated, step.truncated
        for env, *row in zip(step.env_ids, *columns, strict=True):
            rows[env].append(tuple(row))
    return rows


ENVS = {
    "list": lambda: [make() for make in MAKERS],
    "sync": lambda: SyncVectorEnv(MAKERS),
    "next-step": lambda: opaque(MAKERS, AutoresetMode.NEXT_STEP, copy=False),
    "disabled": lambda: opaque(MAKERS, AutoresetMode.DISABLED, copy=False),
    "same-step": lambda: opaque(
        [
            lambda make=make: gym.wrappers.TransformObservation(make(), np.copy, None)
            for make in MAKERS
        ],
        AutoresetMode.SAME_STEP,
    ),
}


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("kind", ENVS)
def test_every_mode_gives_the_same_real_steps(kind, overlap):
    collector = Collector(ENVS[kind]())
    first, second, third = histories(Overlapped(collector) if overlap else collector, 8)
    assert first[:3] == [(0, 1, 1, 0, 0), (1, 2, 2, 1, 0), (100, 1, 101, 0, 0)]
    assert second[:4] == [(0, 1, 1, 0, 0), (1, 2, 2, 0, 0), (2, 3, 3, 0, 1), (100, 1, 101, 0, 0)]
    assert third[:3] == [(0, 1, 1, 1, 0), (100, 1, 101, 1, 0), (200, 1, 201, 1, 0)]


@pytest.mark.parametrize("kind", ENVS)
def test_first_marks_exactly_the_openings_and_episodes_add_up(kind):
    collector = Collector(ENVS[kind]())
    for _ in range(12):
        assert collector.waiting.first.tolist() == (collector.obs[:, 0] % 100 == 0).tolist()
        collector.collect(zeros)
    assert {one[:3] for one in collector.pop_episodes()} == {(0, 3, 2), (1, 6, 3), (2, 1, 1)}
    assert collector.pop_episodes() == []


def test_a_lone_next_step_environment_never_gives_an_empty_step():
    (rows,) = histories(Collector(opaque([Counter], AutoresetMode.NEXT_STEP)), 4)
    assert [(row[0], row[2]) for row in rows] == [(0, 1), (1, 2), (100, 101), (101, 102)]


def test_the_mode_is_not_taken_from_shared_metadata():
    env = opaque(MAKERS, AutoresetMode.NEXT_STEP)
    env.unwrapped.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    assert histories(Collector(env), 4)[0][2] == (100, 1, 101, 0, 0)


def test_steps_go_straight_into_a_store_where_only_truncation_bootstraps():
    collector, replay = Collector(ENVS["next-step"]()), Replay(100, num_envs=3, gamma=0.9)
    for _ in range(12):
        replay.add(**collector.step(np.zeros(len(collector.obs), int))._asdict())
    held = replay.read()
    assert (held.next_obs == held.obs + 1).all()
    assert held.discount[held.reward == 3] == pytest.approx([0.9] * 3)
    endings = [episode for episode in collector.pop_episodes() if episode.env_id != 1]
    assert (held.discount == 0).sum() == len(endings) > 0


def test_the_environment_gets_a_clipped_action_and_the_step_keeps_the_sampled_one():
    step = Collector(Aim(), seed=0).step(np.array([[5.0, 5.0]]))
    assert step.action.tolist() == [[5, 5]]


@pytest.mark.parametrize(
    "vectorise",
    [
        lambda makers: [make() for make in makers],
        lambda makers: opaque(makers, AutoresetMode.NEXT_STEP),
        lambda makers: opaque(makers, AutoresetMode.SAME_STEP),
        lambda makers: AsyncVectorEnv(makers, autoreset_mode=AutoresetMode.DISABLED),
    ],
)
def test_masks_from_a_method_belong_to_the_waiting_observation(vectorise):
    collector = Collector(vectorise([partial(Match, masks="method")] * 2), seed=0)
    for _ in range(20):
        assert collector.obs["action_mask"].sum(1).tolist() == [2, 2]
        collector.step(5 + collector.obs["action_mask"].argmax(1))  # Match asserts legality.
    collector.close()


def test_episodes_in_flight_are_restored_by_replay():
    def make(seed):
        return Collector(
            [gym.make("CartPole-v1", max_episode_steps=7) for _ in range(2)], seed=seed
        )

    original, twin = make(0), make(1)
    histories(original, 10)
    twin.load_state_dict(original.state_dict())
    assert histories(twin, 30) == histories(original, 30)


def test_a_reward_may_be_an_array_of_one_entry():
    env = gym.wrappers.TransformReward(Counter(), lambda reward: np.array([reward]))
    assert Collector(env).step(np.zeros(1, int)).reward.tolist() == [1]


class Broken(gym.Env):
    observation_space = spaces.Dict(
        lanes=spaces.Tuple([spaces.Box(0, 1, (3,))]), phase=spaces.Discrete(2)
    )
    action_space = spaces.Discrete(2)
    GOOD = {"lanes": (np.zeros(3),), "phase": 0}  # noqa: RUF012

    def __init__(self, result):
        self.result = result

    def reset(self, *, seed=None, options=None):
        return self.GOOD, {}

    def step(self, action):
        return self.result


def stepping(obs, reward=0.0):
    return Broken.GOOD | obs, reward, False, False, {}


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (stepping({"lanes": (np.zeros(1),)}), r"\['lanes'\]\[0\] has shape \(1,\).*shape \(3,\)"),
        (stepping({"lanes": (np.full(3, np.nan),)}), r"\['lanes'\]\[0\] holds NaN"),
        (stepping({"phase": 2}), r"\['phase'\] holds 2"),
        (stepping({"phase": 0.5}), r"\['phase'\] holds float64"),
        (stepping({"phase": "red"}), r"\['phase'\] is not numeric"),
        (stepping({"extra": 1}), "keys.*'extra'"),
        (stepping({}, reward=np.nan), "reward that is NaN"),
        (stepping({}, reward=np.ones(2)), "reward must be a single value"),
        (stepping({})[:4], r"step\(\) must return"),
    ],
)
def test_an_environment_that_breaks_its_spaces_is_caught_at_the_first_step(result, message):
    with pytest.raises(UsageError, match=message):
        Collector(Broken(result)).step(np.zeros(1, int))

"""Hindsight against a plain Python model. A step's place is its number, so it names its source."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from store_model import GAMMA, Model

from relive.replay import Greedy, Hindsight, Proportional, Replay, Uniform


def reward_of(achieved, desired, info):
    return -np.abs(achieved - desired).sum(-1) / 8


def ends_at(achieved, desired, info):
    """For one step only, and true near the goal too, so that a window can end before its source."""
    return bool(abs(achieved[0] - desired[0]) <= 1)


def observation(place, goal):
    return {"achieved_goal": np.float32([[place]]), "desired_goal": np.float32([[goal]])}


class Game:
    """Feeds a store and its model alike."""

    def __init__(self, capacity, n_step, sampler, envs=3):
        arguments = {"n_step": n_step, "gamma": GAMMA, "sampler": sampler, "seed": 0}
        self.replay = Replay(capacity, num_envs=envs, **arguments)
        self.model = Model(capacity, n_step, sampler)
        self.open, self.costs, self.crashes = {}, {}, set()

    def step(self, env, goal_ahead=100, cost=0, crash=False, truncated=False):
        place = self.model.count
        before, goal = self.open.pop(env, (-1 - place, place + goal_ahead))
        self.costs[place] = cost
        self.crashes |= {place} if crash and abs(place - goal) > 1 else set()
        reward, terminated = -abs(place - goal) / 8 - cost, crash or abs(place - goal) <= 1
        obs, next_obs = observation(before, goal), observation(place, goal)
        self.replay.add(obs, [place], [reward], next_obs, [terminated], [truncated], env_ids=[env])
        self.model.add(env, (before, goal), reward, (place, goal), terminated, truncated)
        if not (terminated or truncated):
            self.open[env] = place, goal

    def expected(self, id, goal):
        """The reward, the last step, the length and the termination of a window under a goal."""
        total = 0.0
        for length, step in enumerate(self.model.window(self.model.held[id], self.model.n_step), 1):
            total += GAMMA ** (length - 1) * (-abs(step.id - goal) / 8 - self.costs[step.id])
            if terminated := step.id in self.crashes or abs(step.id - goal) <= 1:
                break
        return total, step.id, length, terminated


seldom = st.sampled_from([False] * 7 + [True])
steps = st.tuples(st.integers(0, 2), st.integers(2, 40), st.sampled_from([0, 0.5]), seldom, seldom)


@settings(max_examples=60)
@given(
    st.integers(4, 30),
    st.integers(1, 4),
    st.sampled_from([Uniform(), Proportional(), Greedy()]),
    st.lists(steps, min_size=10, max_size=70),
)
def test_relabelled_windows_are_the_models(capacity, n_step, sampler, script):
    game = Game(capacity, n_step, sampler)
    hindsight = Hindsight(game.replay, reward_of, ends_at, share=1)
    for step in script:
        game.step(*step)
        if not game.replay.can_sample(3):
            continue
        drawn = game.replay.sample(3)
        batch = hindsight.relabel(drawn)
        for row, id in enumerate(batch.ids.tolist()):
            held, goal = game.model.held[id], batch.obs["desired_goal"][row, 0]
            assert goal in [later.id for later in game.model.window(held, capacity)]
            reward, last, length, terminated = game.expected(id, goal)
            assert batch.reward[row] == pytest.approx(reward, abs=1e-5)
            assert (batch.steps[row], batch.terminated[row]) == (length, terminated)
            assert batch.discount[row] == pytest.approx(0 if terminated else GAMMA**length)
            assert batch.next_obs["achieved_goal"][row] == last
            assert batch.next_obs["desired_goal"][row] == goal
            assert (batch.obs["achieved_goal"][row], batch.action[row]) == (held.obs[0], id)
            assert drawn.obs["desired_goal"][row] == held.obs[1]
        assert np.array_equal(batch.weight, drawn.weight)
        game.replay.update_priorities(batch.ids, batch.reward)


def interleaved(count=12):
    game = Game(100, 1, Uniform())
    for index in range(count):
        game.step([0, 1, 1][index % 3])
    return game.replay


def test_goals_are_spread_evenly_over_the_future_for_the_given_share():
    replay = interleaved()
    batch = Hindsight(replay, reward_of, share=0.6).relabel(replay.sample(60_000))
    goals = Counter(batch.obs["desired_goal"][batch.ids == 3, 0].tolist())
    shares = {goal: count / goals.total() for goal, count in goals.items()}
    assert shares == pytest.approx({3: 0.2, 6: 0.2, 9: 0.2, 100: 0.4}, abs=0.025)


def test_a_saved_store_goes_on_to_the_same_goals(tmp_path):
    replay = interleaved()
    hindsight = Hindsight(replay, reward_of)
    hindsight.relabel(replay.sample(8))
    replay.save(tmp_path / "store")
    loaded = Replay.load(tmp_path / "store")
    again = Hindsight(loaded, reward_of).relabel(loaded.sample(50))
    assert again.reward.tolist() == hindsight.relabel(replay.sample(50)).reward.tolist()


def test_loading_an_earlier_state_forgets_the_later_steps():
    replay = interleaved(30)
    hindsight = Hindsight(replay, reward_of, share=1)
    hindsight.relabel(replay.sample(200))
    replay.load_state_dict(interleaved(6).state_dict())
    assert hindsight.relabel(replay.sample(200)).obs["desired_goal"].max() == 5


@pytest.mark.parametrize(
    "function",
    [
        lambda achieved, desired, info: -float(np.abs(achieved - desired).sum()) / 8,
        lambda achieved, desired, info: -np.abs(achieved - desired).sum(0) / 8,
        lambda achieved, desired, info: -abs(achieved[0] - desired[0]) / 8 + info.get("bonus", 0),
        lambda achieved, desired, info: np.where(
            achieved.size > 1, 0, reward_of(achieved, desired, 0)
        ),
    ],
)
def test_a_function_for_one_step_gives_the_same(function):
    first, second = interleaved(), interleaved()
    one_step, batched = Hindsight(first, function), Hindsight(second, reward_of)
    for size in 1, 20, 20:
        expected = batched.relabel(second.sample(size)).reward
        assert one_step.relabel(first.sample(size)).reward.tolist() == expected.tolist()


def test_without_compute_terminated_only_the_old_goals_end_is_undone():
    replay = Replay(10, n_step=2, gamma=0.5, seed=0)
    for before, after, goal, ends in (0, 1, 2, 0), (1, 2, 2, 1), (5, 6, 9, 0), (6, 7, 9, 1):
        step = observation(before, goal), [0], [after == goal], observation(after, goal)
        replay.add(*step, [bool(ends)], [False])
    hindsight = Hindsight(replay, lambda a, d, _: (a == d).all(-1), share=1)
    batch = hindsight.relabel(replay.sample(200))
    found = zip(
        batch.ids, batch.obs["desired_goal"][:, 0], batch.reward, batch.discount, strict=True
    )
    reached = {(0, 1, 1, 0.25), (0, 2, 0.5, 0), (1, 2, 1, 0)}
    crashed = {(2, 6, 1, 0), (2, 7, 0.5, 0), (3, 7, 1, 0)}
    assert set(found) == reached | crashed


def sparse(achieved, desired, info):
    return (achieved == desired).all(-1) - 1.0


def walked(pay, ends, capacity=1_000):
    """A store of random walks towards 2. `pay` and `ends` are functions of the distance."""
    replay, rng, place, time = Replay(capacity, seed=0), np.random.default_rng(0), 0, 0
    for _ in range(900):
        before, place, time = place, place + rng.choice([-1, 1]), time + 1
        distance, cost = abs(place - 2), rng.random() / 10
        step = observation(before, 2), [cost], [pay(distance, cost)], observation(place, 2)
        replay.add(*step, [ends(distance)], [time == 8])
        if ends(distance) or time == 8:
            place = time = 0
    return replay


@pytest.mark.parametrize(
    ("function", "pay", "ends"),
    [
        (sparse, lambda distance, _: -1.0 * (distance > 0), lambda distance: distance == 0),
        (sparse, lambda distance, _: -10.0 * (distance > 0), lambda _: False),
        (sparse, lambda distance, cost: (5 if distance == 0 else -1) - cost, lambda d: d == 0),
        (sparse, lambda distance, cost: -1.0 * (distance > 0) - cost, lambda _: False),
        (reward_of, lambda distance, _: -3.0 * distance, lambda distance: distance <= 1),
    ],
    ids=["success ends", "scaled", "bonus", "cost of acting", "dense with a radius"],
)
def test_a_new_goal_is_paid_and_ends_as_the_stored_goals_were(function, pay, ends):
    replay = walked(pay, ends)
    batch = Hindsight(replay, function, share=1).relabel(replay.sample(300))
    distances = np.abs(batch.next_obs["achieved_goal"] - batch.next_obs["desired_goal"])[:, 0]
    assert batch.reward == pytest.approx(list(map(pay, distances, batch.action)), abs=0.02)
    assert batch.terminated.tolist() == list(map(ends, distances))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda achieved, desired, info: info["speed"], r"info\['speed'\]"),
        (lambda achieved, desired, info: None, "NaN, infinity or None"),
        (lambda achieved, desired, info: [0, 0], "one number"),
    ],
)
def test_a_bad_function_is_named(function, cause):
    replay = interleaved()
    with pytest.raises(ValueError, match=cause):
        Hindsight(replay, function).relabel(replay.sample(8))


def test_batches_that_cannot_be_relabelled_are_refused():
    replay, plain = interleaved(), Replay(4)
    plain.add([0], [0], [0], [1], [False], [False])
    with pytest.raises(ValueError, match="achieved_goal"):
        Hindsight(plain, reward_of).relabel(plain.sample(2))
    batch = replay.sample(50)
    replay.keep_latest(2)
    with pytest.raises(ValueError, match="does not hold"):
        Hindsight(replay, reward_of).relabel(batch)

"""Runs that have limits on costs."""

import json
import re
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import relive
from relive import DQN, PPO, SAC
from relive.agents.playing import Cutoffs, Solo, play
from relive.base.errors import UsageError
from relive.base.experience import Decision, Transitions
from relive.cli.main import main
from relive.collect.collector import Collector
from relive.collect.environments import EnvFactory
from relive.learners.learner import Context
from relive.learners.penalty import Penalty
from relive.policies.policy import Spaces
from relive.runs.weights import Weights
from relive.training.limits import KeptOpen, PenalizedSource
from relive.training.selection import Bounds, Candidate, Estimate, select


class Orders(gym.Env):
    """Four orders, worth 1 to 4. Each that is taken costs `price`, so the last are the best."""

    observation_space = gym.spaces.Box(0, 5, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, price=1.0, fee=0.0):
        self.price, self.fee = price, fee

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.worth = 1
        return np.float32([1]), {}

    def step(self, action):
        taken = float(np.sum(action))
        reward, self.worth = taken * self.worth, self.worth + 1
        info = {"cost": self.price * taken**2 + self.fee, "taken": taken}
        return np.float32([self.worth]), reward, self.worth == 5, False, info


class Amounts(Orders):
    """With a limit of 1.2, the best amounts are a fifth of the worth, and earn 6."""

    action_space = gym.spaces.Box(0, 1, (1,))


def played(agent, env):
    """The return and the cost of an episode, summed here."""
    observation, _ = env.reset()
    totals = np.zeros(2)
    for _ in range(4):
        observation, reward, _, _, info = env.step(agent.act(observation))
        totals += reward, info["cost"]
    return totals.tolist()


def report_on(folder):
    """The words of the page."""
    main(["report", str(folder), "--out", str(folder / "report.html")])
    return " ".join(re.sub("<.*?>", " ", (folder / "report.html").read_text("utf-8")).split())


def small(kind, **more):
    own = {"rollout_steps": 8} if kind is PPO else {"learning_starts": 100, "batch_size": 32}
    own |= {} if kind is DQN else {"learning_rate": 3e-3}
    return kind(hidden=(32,), normalize_observations=True, **own | more)


def test_dqn_takes_only_the_best_orders_at_any_scale_of_cost(tmp_path):
    env = partial(Orders, price=1000.0)
    run = relive.train(env, small(DQN), limits={"cost": 2000}, steps=2400, out=tmp_path)
    assert played(relive.load(tmp_path), env()) == [7, 2000]
    best = Weights.read(tmp_path)
    assert (best.score, best.description["costs"]["cost"]["mean"]) == (7, 2000)
    assert {"info/cost_sum", "eval_info/cost_sum", "multiplier/cost"} <= run.metrics[-1].keys()
    assert "cost 2,000 2,000" in report_on(tmp_path)


@pytest.mark.parametrize("algorithm", [small(PPO), small(SAC, train_every=2)])
def test_continuous_actions_come_close_to_the_constrained_optimum(tmp_path, algorithm):
    run = relive.train(Amounts, algorithm, limits={"cost": 1.2}, steps=4000, out=tmp_path)
    earned, cost = played(run.agent, Amounts())
    assert earned > 0.93 * 6
    assert cost <= 1.2001


class Coin(Orders):
    """All orders look alike, so the likeliest action takes all of them or none."""

    def reset(self, *, seed=None, options=None):
        return np.zeros_like(super().reset(seed=seed)[0]), {}

    def step(self, action):
        observation, *rest = super().step(action)
        return np.zeros_like(observation), *rest


def test_the_agent_samples_where_only_a_mix_of_actions_can_use_the_limit(tmp_path):
    algorithm = small(PPO, rollout_steps=16, epochs=2, entropy_weight=0.1)
    relive.train(Coin, algorithm, limits={"cost": 2}, steps=12_000, out=tmp_path)
    agent = relive.load(tmp_path)
    assert not agent.deterministic
    assert 0.4 < agent.probabilities(np.float32([0]))[1] < 0.525


def test_a_slack_limit_has_no_price_and_changes_nothing(tmp_path):
    run = relive.train(Orders, small(PPO), limits={"cost": 9}, steps=1600, out=tmp_path)
    assert run.metrics[-1]["multiplier/cost"] == 0
    assert run.agent.deterministic
    assert played(run.agent, Orders()) == [10, 4]


def test_a_limit_of_zero_is_kept_in_a_vector_environment_that_cannot_be_copied(tmp_path):
    envs = VectorWrapper(SyncVectorEnv([Orders] * 4, autoreset_mode=AutoresetMode.SAME_STEP))
    run = relive.train(envs, small(PPO), limits={"cost": 0, "taken": 9}, steps=800, out=tmp_path)
    assert played(run.agent, Orders()) == [0, 0]


def test_a_limit_that_cannot_be_kept_is_an_error_and_leaves_no_best_weights(tmp_path):
    with pytest.raises(UsageError, match=r"No weights kept the limits.*cost \d.*\(limit 3\)"):
        relive.train(
            partial(Orders, fee=1), small(PPO), limits={"cost": 3}, steps=200, out=tmp_path
        )
    with pytest.raises(UsageError, match="no weights that are known to keep its limits"):
        relive.load(tmp_path)
    assert played(relive.load(tmp_path, best=False), Orders(fee=1))[1] >= 4
    assert "cost 3 no weights are known to keep the limits" in report_on(tmp_path)


def test_a_key_that_never_comes_is_an_error_and_leaves_no_best_weights(tmp_path):
    with pytest.raises(UsageError, match=r"no info had that key.*Did you mean 'cost'"):
        relive.train(Orders, small(PPO), limits={"costs": 3}, steps=200, out=tmp_path)
    assert not (tmp_path / "best.safetensors").exists()


class Silent(Orders):
    def step(self, action):
        return *super().step(action)[:4], {}


class Charged(gym.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:4], {"cost": 1.0}


class Endless(Orders):
    def step(self, action):
        return np.float32([1]), 1.0, False, False, {"cost": 0.0001}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"eval_env": Silent}, "only training's info"),
        ({"env": Silent, "train_wrappers": [Charged]}, "without train_wrappers"),
        ({"env": Endless}, "their episodes did not end"),
        ({"eval_episodes": 0}, "Leave eval_episodes above 0"),
        ({"limits": 25}, "a dict from names to finite numbers"),
        ({"limits": {"cost": float("nan")}}, "a dict from names to finite numbers"),
    ],
)
def test_what_would_leave_a_limit_unchecked_is_refused(tmp_path, arguments, message):
    usual = {"env": Orders, "limits": {"cost": 9}, "steps": 128, "out": tmp_path}
    with pytest.raises(UsageError, match=message):
        relive.train(algorithm=small(PPO), **usual | arguments)


@pytest.mark.parametrize(
    "algorithm", [small(PPO), small(DQN, sampler="proportional", capacity=150)]
)
def test_a_stopped_run_goes_on_exactly(tmp_path, algorithm):
    settings = {"limits": {"cost": 2}, "steps": 400, "log_every": 50}
    relive.train(Orders, algorithm, out=tmp_path / "whole", **settings)
    stop = lambda line: line["step"] < 250  # noqa: E731
    assert (
        relive.train(Orders, algorithm, out=tmp_path / "parts", callback=stop, **settings).steps
        < 400
    )
    relive.resume(tmp_path / "parts", env=Orders)
    for best in False, True:
        whole, parts = (Weights.read(tmp_path / run, best=best) for run in ("whole", "parts"))
        assert whole.description == parts.description  # It holds the checksum.


@pytest.mark.parametrize(("given", "kept"), [(None, {"cost": 9}), ({}, None), ({"taken": 8},) * 2])
def test_a_run_has_the_limits_of_its_init_from_unless_given_others(tmp_path, given, kept):
    relive.train(Orders, small(PPO), limits={"cost": 9}, steps=128, out=tmp_path / "first")
    relive.train(Orders, init_from=tmp_path / "first", limits=given, steps=128, out=tmp_path / "on")
    assert Weights.read(tmp_path / "on").traits.limits == kept


def test_a_presets_few_evaluations_give_way_to_those_that_steer(tmp_path):
    class Paying(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"cost": 1}

    settings = {"limits": {"cost": 999}, "steps": 128, "wrappers": [Paying], "out": tmp_path}
    relive.train("CartPole-v1", PPO(rollout_steps=8), **settings)
    assert "eval_every" not in (tmp_path / "config.toml").read_text()


def test_kept_environments_are_made_once_and_play_the_same_episodes():
    made, plain = [], EnvFactory("CartPole-v1")
    kept = KeptOpen.around(EnvFactory(lambda: made.append(gym.make("CartPole-v1")) or made[-1]))
    with plain.opened(1, 0) as source:
        player = Solo(lambda _: lambda waiting: Decision(0 * waiting.env_ids), Spaces.of(source))
    with closing(kept):
        for count, seed in (5, 0), (3, 10), (5, 0):
            own, usual = (list(play(player, one, count, seed, Cutoffs())) for one in (kept, plain))
            assert own == usual
    assert len(made) == 5


def test_the_command_takes_limits(tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    words = f"train ppo test_limits:Orders --steps 200 --out {tmp_path} --json --limit cost=4"
    main([*words.split(), "--limit", "taken=5"])
    assert json.loads(capsys.readouterr().out)["best_costs"].keys() == {"cost", "taken"}
    assert relive.load(tmp_path).traits.limits == {"cost": 4, "taken": 5}


@pytest.mark.parametrize("memory", [0, 4])
def test_replayed_windows_are_penalised_by_the_present_multipliers(memory):
    """The ring wraps round, and a step's reward and cost both follow from its observation."""
    envs = Collector([Orders(price=5.0) for _ in range(3)], costs=("cost",))
    source = PenalizedSource(envs, {"cost": 1}, clip_rewards=False)
    settings = DQN(
        capacity=40, batch_size=16, gamma=0.5, memory=memory, burn_in=1, sequence_length=2
    )
    context = Context(Spaces.of(source), 3, seed=0, penalty=source.penalty)
    policy = settings.make_policy(context.spaces)
    buffer = settings.make_batches(policy, context, np.random.default_rng(0)).buffer

    def act(waiting):
        takes_odd_orders = waiting.obs[:, 0].astype(int) % 2
        return Decision(takes_odd_orders, (np.zeros((3, memory), np.float32), waiting.first))

    for _ in range(30):
        buffer.add(source.collect(act))
    source.penalty.weights[:] = 0.1, 2
    steps = 0.1 * np.array([1, 0, 3, 0]) - 2 * np.array([5, 0, 5, 0])
    windows = [steps[0] + steps[2] / 4, steps[2] / 2, steps[2], 0]
    assert set(buffer.sample(200, 0).reward.astype(float).round(4)) == set(np.round(windows, 4))


@pytest.mark.parametrize(
    ("lengths", "least", "most"),
    [((20, 20), 0.99, 1.01), ((*[20] * 9, 19), 150, 220), ((20, 10), 1000, 1e4)],
)
def test_an_offset_in_the_rewards_raises_the_first_multiplier_as_lengths_differ(
    lengths, least, most
):
    def first_multiplier(offset):
        penalty, random = Penalty(1, 1), np.random.default_rng(0)
        for ends in np.concatenate([np.arange(length)[::-1] == 0 for length in lengths * 5]):
            reward, flags = offset + random.random(1), (np.array([ends]), np.array([False]))
            step = Transitions(None, None, reward, None, *flags, np.array([0]))
            penalty.apply(step, random.random((1, 1)))
        return penalty.multipliers[0]

    assert least < first_multiplier(1000) / first_multiplier(0) < most


def test_the_multiplier_finds_the_limit_of_a_plant_that_lags():
    penalty, felt = Penalty(1, 2), np.ones(2)
    for count in range(100):
        felt += 0.4 * (penalty.relative - felt)
        costs = np.array([20, 1e-4]) / felt
        penalty.steer(costs, np.array([1, 1e-3]), np.zeros(2), count / 100, 0.01)
    np.testing.assert_allclose(felt, [20, 0.1], rtol=0.05)


def test_a_large_excess_at_first_does_not_keep_the_multiplier_up_unless_it_may_be_chance():
    penalty = Penalty(1, 2)
    for count, cost in enumerate([80, 25, *[0] * 18]):
        penalty.steer(np.full(2, cost), np.full(2, 0.2), np.array([0, 50]), count / 100, 0.01)
    assert penalty.relative[0] < 0.1 < 0.5 < penalty.relative[1]


def weights_at(step):
    return Weights(Path(), {}, {"step": step, "info_mask": None, "reward_scale": 1, "settings": {}})


@pytest.mark.parametrize("episodes", [0, 25, 200, 5000])
def test_a_race_keeps_to_its_budget(episodes):
    played = []

    def trial(entrants, count):
        played.append(len(entrants) * count)
        return [np.tile([one.step, one.step], (count, 1)) for one in entrants]

    known = [Estimate.of(np.full((2, 2), step)) for step in range(12)]
    candidates = [Candidate(weights_at(step), known[step]) for step in range(12)]
    winner, _ = select(candidates, Bounds(np.array([7.0]), np.ones(1)), trial, episodes, 10)
    assert winner.weights.step == 7
    assert sum(played) <= max(episodes, 30)


@pytest.mark.parametrize(("episodes", "is_sure"), [(100, False), (400, True)])
def test_episodes_without_an_accident_prove_a_limit_only_if_they_are_many(episodes, is_sure):
    bounds, estimate = Bounds(np.array([0.01]), np.ones(1)), Estimate.of(np.zeros((episodes, 2)))
    assert bounds.kept(estimate)
    assert bounds.surely_kept(estimate) == is_sure


def test_selection_is_not_fooled_by_weights_whose_costs_were_lucky():
    """Accidents have a chance from 6% to 17%, and the return rises with it. The limit is 10%."""
    chances, rng, chosen = np.linspace(0.06, 0.17, 12), np.random.default_rng(0), []

    def results(weights, count):
        chance = chances[weights.step]
        return np.stack([rng.normal(chance, 0.01, count), rng.random(count) < chance], 1)

    def trial(entrants, count):
        return [results(one, count) for one in entrants]

    every = list(map(weights_at, range(12)))
    for _ in range(100):
        candidates = [Candidate(one, Estimate.of(results(one, 50))) for one in every]
        winner, _ = select(candidates, Bounds(np.array([0.1]), np.ones(1)), trial, 20_000, 10)
        chosen.append(chances[winner.weights.step])
    assert np.mean(np.array(chosen) > 0.105) <= 0.02
    assert np.mean(chosen) > 0.083

"""A run that starts from a rule acts like it at first, improves on it, and then stands alone."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence, Text, Tuple

import relive
from relive import DQN, PPO, SAC, offline
from relive.actions import Choose
from relive.base.errors import UsageError
from relive.base.experience import Transitions, Waiting
from relive.base.spaces import array_space
from relive.collect.observations import ObservationReader
from relive.learners.noise_size import spread_of
from relive.policies.policy import Spaces
from relive.runs.weights import Weights
from relive.starting.teacher import Teacher
from relive.starting.trust import Ended, Trust

SMALL = {"hidden": (32, 32)}


class Valve(gym.Env):
    """The best action is 6x, in a space that is far wider."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-50, 50, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        self.x = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.x

    def step(self, action):
        reward, self.steps = self.reward(action), self.steps + 1
        return self.observe(), reward, self.steps == 5, False, {"cost": 0.0}

    def reward(self, action):
        return -abs(float(action[0] - 6 * self.x[0]))


def valve_rule(obs):
    return 4 * obs


class Switch(Valve):
    """The best action is the sign of x. The third is never legal."""

    observation_space = Dict(x=Box(-1, 1, (1,)), action_mask=MultiBinary(3))
    action_space = Discrete(3, start=1)

    def observe(self):
        return {"x": super().observe(), "action_mask": np.int8([1, 1, 0])}

    def reward(self, action):
        return float(action - 1 == (self.x[0] > 0))


def switch_rule(obs):
    return 1 + int(obs["x"][0] > 0.5)


class Panel(Valve):
    action_space = Dict(pair=Choose(4, 2), rest=Tuple([MultiBinary(2), Box(0, 10, (1,))]))

    def reward(self, action):
        return 0.0


def panel_rule(obs):
    high = bool(obs[0] > 0)
    return {"pair": [3, 0] if high else [1, 2], "rest": ([high, not high], 5 + 2 * obs)}


class Lagging:
    """Its action is the observation before this one."""

    def reset(self):
        self.last = np.zeros(1, np.float32)

    def act(self, obs):
        action, self.last = 10 * self.last, obs
        return action


def train(path, env, rule, algorithm=None, **options):
    options = {"steps": 2_000, "eval_episodes": 4, "progress": False} | options
    return relive.train(env, algorithm, init_from=rule, out=path, **options)


def imitation(path, env, rule, algorithm=None, **options):
    return train(path, env, rule, algorithm, callback=lambda line: False, **options)


@pytest.mark.parametrize(
    ("env", "rule", "algorithm", "steps"),
    [
        (Valve, valve_rule, PPO(**SMALL), 10_000),
        (Valve, valve_rule, SAC(**SMALL, batch_size=64, gamma=0.5, train_every=2), 5_000),
        (Switch, switch_rule, DQN(**SMALL, gamma=0.5), 5_000),
    ],
    ids=["ppo", "sac", "dqn"],
)
def test_it_acts_like_the_rule_and_then_beats_it(tmp_path, env, rule, algorithm, steps):
    run = train(tmp_path, env, rule, algorithm, steps=steps, eval_episodes=20, num_envs=8)
    first = run.metrics[0]
    assert first["eval_return"] == pytest.approx(first["baseline_return"], rel=0.1)
    assert run.comparison.verdict == "better"
    rule_return = run.comparison.second
    lowest = min(line["return"] for line in run.metrics if line["episodes"] > 50)
    assert lowest > rule_return - abs(rule_return) / 4


def test_a_replay_takes_the_steps_of_the_rule_with_float64_actions(tmp_path):
    class Precise(Valve):
        action_space = Box(-50, 50, (1,), np.float64)

    assert train(tmp_path, Precise, valve_rule, SAC(**SMALL), steps=200).steps == 200


def test_the_steps_of_the_rule_count_towards_the_budget(tmp_path):
    taken = []

    class Counted(Valve):
        def reward(self, action):
            taken.append(action)
            return 0.0

    run = train(tmp_path, Counted(), valve_rule, PPO(**SMALL), steps=600)
    assert len(taken) == run.steps == 600


def test_its_config_also_trains_without_the_rule(tmp_path):
    config = train(tmp_path / "first", Valve, valve_rule, PPO(**SMALL), steps=200).folder
    for rule, std in (None, 1.0), (valve_rule, 0.0):
        run = train(tmp_path / str(std), Valve, rule, config=config / "config.toml", steps=200)
        assert Weights.read(run.folder).settings["initial_std"] == std


def test_a_run_that_cannot_compare_with_the_rule_says_so(tmp_path, caplog):
    train(tmp_path / "asked", Valve(), valve_rule, PPO(**SMALL), steps=200, eval_episodes=0)
    assert "will not compare" not in caplog.text
    train(tmp_path / "unasked", Valve(), valve_rule, PPO(**SMALL), steps=200)
    assert "will not compare" in caplog.text


def test_it_imitates_structured_actions(tmp_path):
    agent = imitation(tmp_path, Panel, panel_rule).agent
    for x, pair, flags in (0.6, {0, 3}, [1, 0]), (-0.6, {1, 2}, [0, 1]):
        action = agent.act(np.float32([x]))
        assert (set(action["pair"].tolist()), action["rest"][0].tolist()) == (pair, flags)
        assert action["rest"][1] == pytest.approx(5 + 2 * x, abs=0.2)


@pytest.mark.parametrize("algorithm", [PPO(**SMALL), None], ids=["named", "chosen"])
def test_a_rule_with_state_gets_a_history(tmp_path, algorithm, caplog):
    with caplog.at_level("INFO", "relive"):
        imitation(tmp_path, Valve, Lagging, algorithm, steps=4_000)
    assert "memory is on (history=4)" in caplog.text
    agent = relive.load(tmp_path)
    agent.reset()
    actions = [agent.act(np.float32([x]))[0] for x in (0.5, -0.4, 0.2)]
    assert actions == pytest.approx([0, 5, -4], abs=1)


def test_an_imitation_that_falls_short_is_reported(tmp_path, caplog):
    class Echo(Valve):
        def reset(self, **options):
            self.rule = Lagging()
            self.rule.reset()
            return super().reset(**options)

        def reward(self, action):
            return -abs(float(action[0] - self.rule.act(self.x)[0]))

    imitation(tmp_path, Echo, Lagging, PPO(**SMALL, history=0), steps=600)
    assert "falls short of the rule" in caplog.text


def test_weights_that_win_by_luck_give_way_to_the_imitation(tmp_path):
    class Fickle(Valve):
        """The first four seeds that it sees, those of the evaluations, favour larger actions."""

        seeds = set()  # noqa: RUF012

        def reset(self, *, seed=None, options=None):
            if len(self.seeds) < 4:
                self.seeds.add(seed)
            self.gain = 6 if seed in self.seeds else 4
            return super().reset(seed=seed)

        def reward(self, action):
            return -abs(float(action[0] - self.gain * self.x[0]))

    options = {"eval_env": Fickle, "steps": 8_000, "baseline": "none"}
    run = train(tmp_path, Valve, valve_rule, PPO(**SMALL), **options)
    assert run.metrics[-1]["eval_return"] > run.metrics[0]["eval_return"]
    assert Weights.read(tmp_path).step == run.metrics[0]["step"]


@pytest.mark.parametrize(
    ("env", "rule", "algorithm", "options"),
    [
        (Valve, Lagging, PPO(**SMALL, rollout_steps=8), {"actors": 1, "num_envs": 2}),
        (
            Valve,
            valve_rule,
            SAC(**SMALL, learning_starts=0, train_every=8),
            {"limits": {"cost": 1}},
        ),
        (Switch, switch_rule, DQN(**SMALL, learning_starts=0, train_every=8, memory=4), {}),
    ],
    ids=["actors", "limits", "memory"],
)
def test_it_resumes_exactly_without_the_rule(tmp_path, env, rule, algorithm, options):
    options = options | {"steps": 600, "log_every": 100}
    train(tmp_path / "whole", env, rule, algorithm, **options)
    options["callback"] = lambda line: line["step"] < 400
    assert train(tmp_path / "parts", env, rule, algorithm, **options).steps < 600
    relive.resume(tmp_path / "parts", env=env, progress=False)
    whole, parts = (Weights.read(tmp_path / name, best=False) for name in ("whole", "parts"))
    torch.testing.assert_close(parts.tensors, whole.tensors, rtol=0, atol=0)


def test_a_function_that_keeps_state_is_refused_for_several_environments(tmp_path):
    total = np.zeros(1, np.float32)

    def integrating(obs):
        total[:] += obs
        return total.copy()

    with pytest.raises(UsageError, match="num_envs=1"):
        train(tmp_path, Valve, integrating, PPO())


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("item", [Box(0, 1, (2,)), Discrete(3), Dict(a=Discrete(2), b=Box(0, 1))])
def test_the_rule_sees_sequences_as_they_were_given(item, stack):
    space, seen = Dict(items=Sequence(item, stack=stack), count=Discrete(3), seed=0), []
    padded = array_space(space, 8)
    teacher = Teacher(lambda obs: seen.append(obs) or 0, Spaces(padded, Discrete(2)))
    for length in 1, 3:
        given = space.sample({"items": (length, None), "count": None})
        teacher(Waiting(ObservationReader(padded).stack([given]), np.zeros(1, int), np.ones(1)))
        np.testing.assert_equal(seen[-1], given)


def test_text_is_refused():
    with pytest.raises(UsageError, match="text"):
        Teacher(valve_rule, Spaces(array_space(Text(4), 8), Discrete(2)))


def radius_after(trust, total, count, **options):
    one = np.ones(1, bool)
    step = Transitions(None, None, np.array([total]), None, one, ~one, np.zeros(1, int))
    for _ in range(count):
        trust.follow(step, trust.progress + 1 / 500, 0.0, **options)
    return trust.radius


@pytest.mark.parametrize(
    ("total", "radius"), [(-100, 0.01 * np.e), (-110, 0.01), (-120, 0.01 / np.e)]
)
def test_the_radius_follows_the_return(total, radius):
    trust = Trust(1)
    trust.measure_by([Ended(-100.0, 1)], [])
    trust.recent = total
    assert radius_after(trust, total, 500) == pytest.approx(radius)


def test_a_lower_return_is_allowed_only_as_far_as_a_limit_has_needed():
    trust = Trust(1)
    trust.measure_by([Ended(-100.0, 1)], [])
    assert radius_after(trust, -150.0, 1_000, over_limit=True) == pytest.approx(0.01 * np.e**2)
    assert radius_after(trust, -150.0, 500) == pytest.approx(0.01 * np.e**3, rel=0.01)
    assert radius_after(trust, -200.0, 500) < 0.01


@pytest.mark.parametrize(("total", "keeps"), [(-115.0, True), (-130.0, False)])
def test_a_shortfall_within_the_noise_leaves_the_unused_radius(total, keeps):
    trust = Trust(1)
    trust.measure_by([Ended(-80.0, 50), Ended(-120.0, 50)], [])  # 20 / sqrt(7) is 7.6.
    trust.radius, trust.recent = 1.0, total
    assert (radius_after(trust, total, 1) > 0.9) == keeps


def test_the_spread_of_constant_actions_comes_from_their_size():
    actions = np.float32([[0.1, 0.4, 0], [0.3, 0.4, 0]])
    assert spread_of(actions, np.zeros(3)) == pytest.approx([0.1, 0.2, 0.5])


def test_ppo_improves_on_a_clone_of_a_deterministic_controller(tmp_path):
    xs = np.random.default_rng(0).uniform(-1, 1, 300)
    rows = [f"{row},{x},{4 * x},{-2 * abs(x)},1" for row, x in enumerate(xs)]
    log = tmp_path / "log.csv"
    log.write_text("\n".join(["episode,obs_x,action_u,reward,terminated", *rows]))
    cloning = offline.Cloning(**SMALL, learning_rate=0.01)
    offline.train(log, cloning, env=Valve, steps=1_000, out=tmp_path / "clone", progress=False)
    start = tmp_path / "clone" / "weights.safetensors"
    lines = train(tmp_path / "on", Valve, start, steps=6_000).metrics
    assert max(line.get("kl", 0) for line in lines) < 0.1
    assert lines[-1]["eval_return"] > lines[0]["eval_return"]

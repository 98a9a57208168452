"""The runner of episodes, with agents and with users' rules."""

import json
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stranger_envs import Cue, tiny
from untrained import saved

import relive
from relive.actions import Choose
from relive.agents.contenders import contender
from relive.agents.playing import Cutoffs, play
from relive.agents.rules import rule_acting, rule_player
from relive.base.errors import UsageError
from relive.base.experience import Waiting
from relive.cli.main import main
from relive.collect.environments import EnvFactory


class Seeded(Cue):
    """Lasts `seed % 5 + 1` steps, and pays `pay` times its seed at the first."""

    def __init__(self, pay=1):
        super().__init__(info=lambda env: {"time": env.time})
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.seed, self.length = seed, seed % 5 + 1
        return super().reset(seed=seed)

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, float(self.pay * self.seed * (self.time == 1)), *rest


class Lottery(Cue):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, np.random.random(), *rest


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tiny(Seeded, tmp_path_factory.mktemp("run"), env_args={"pay": 0}, eval_episodes=1)


@pytest.mark.parametrize("count", [1, 7, 70])
def test_episode_i_begins_with_seed_plus_i(run, count):
    for player in run.agent, lambda obs: 0:
        assert relive.evaluate(player, Seeded, episodes=count, seed=7) == list(range(7, 7 + count))


def test_an_agent_and_a_rule_meet_the_same_luck_from_a_global_generator(run):
    returns = relive.evaluate(run.agent, Lottery)
    assert returns == relive.evaluate(lambda obs: np.random.randint(2), Lottery)
    assert len(set(returns)) == 10


def test_each_episode_has_its_seed_length_info_and_whether_it_was_cut():
    player, env_factory = rule_player(lambda obs: 0, EnvFactory(Seeded))
    found = [episode[:5] for episode in play(player, env_factory, 3, 2, Cutoffs(4))]
    assert found == [
        (2, 2, 3, {"time": 3}, False),
        (3, 3, 4, {"time": 4}, False),
        (4, 4, 4, {}, True),
    ]


def test_the_callers_env_args_win_and_cut_episodes_are_counted(run, capsys):
    assert relive.evaluate(run.folder, Seeded, episodes=2, seed=1) == [0, 0]
    assert relive.evaluate(run.folder, Seeded, episodes=2, seed=1, env_args={"pay": 3}) == [3, 6]
    words = ["eval", str(run.folder), "--env", f"{__name__}:Seeded", "--env-args", "pay=-1"]
    assert main([*words, "--episodes", "5", "--max-steps", "3", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["returns"], found["cut_episodes"]) == ([0, -1, -2, -3, -4], 2)


class Tiring:
    """Repeats the cue twice in an episode, and then contradicts it."""

    def reset(self):
        self.steps = 0

    def act(self, obs):
        self.steps += 1
        return int(obs[0]) if self.steps <= 2 else 1 - int(obs[0])


@pytest.mark.parametrize("rule", [Tiring, Tiring()], ids=["class", "instance"])
@pytest.mark.parametrize("vector", [False, True])
def test_a_rule_with_state_is_reset_for_each_episode(rule, vector):
    env = gym.vector.SyncVectorEnv([Cue] * 3) if vector else Cue
    assert relive.evaluate(rule, env, episodes=5) == [2] * 5


@pytest.mark.parametrize("rule", [Tiring, Tiring(), Tiring().act], ids=["class", "one", "method"])
def test_each_environment_has_its_own_copy_of_a_rule_with_state(rule):
    act, obs, envs = rule_acting(rule, spaces.Discrete(2)), np.ones((3, 1)), np.arange(3)
    actions = [act(Waiting(obs, envs, np.full(3, step == 0))).action for step in range(3)]
    assert np.array_equal(actions, [[1] * 3, [1] * 3, [0] * 3])


def test_an_act_method_is_named_after_its_class():
    assert contender(Tiring().act, relive.load).name == "Tiring"


def test_a_rule_that_cannot_be_copied_serves_as_a_class():
    class Locked(Tiring):
        def __init__(self):
            self.lock = threading.Lock()

    waiting = Waiting(np.ones((2, 1)), np.arange(2), np.ones(2, bool))
    assert rule_acting(Locked, spaces.Discrete(2))(waiting).action.tolist() == [1, 1]
    with pytest.raises(UsageError, match="cannot be copied"):
        rule_acting(Locked(), spaces.Discrete(2))(waiting)


def test_a_method_whose_object_would_never_be_reset_is_refused():
    class Controller(Tiring):
        def update(self, obs):
            return 0

    relive.evaluate(Controller().act, Cue, episodes=1)
    relive.evaluate(lambda obs: Controller().update(obs), Cue, episodes=1)
    with pytest.raises(UsageError, match="never be reset"):
        relive.evaluate(Controller().update, Cue, episodes=1)
    with pytest.raises(UsageError, match="never be reset"):  # As a teacher or an opponent.
        rule_acting(Controller().update, spaces.Discrete(2))


def test_a_rule_gets_the_observation_as_the_environment_gave_it_and_its_mask():
    words = partial(Cue, spaces.Text(3), lambda cue, _: ["no", "yes"][cue])
    assert relive.evaluate(lambda word: word == "yes", words, episodes=2) == [4, 4]
    masked = partial(
        Cue,
        spaces.Discrete(1),
        lambda *_: 0,
        info=lambda env: {"action_mask": np.int8([1 - env.cue, env.cue])},
    )
    assert relive.evaluate(lambda obs, mask: mask.argmax(), masked, episodes=2) == [4, 4]
    with pytest.raises(UsageError, match="may not play"):
        relive.evaluate(lambda obs: 0, masked)


@pytest.mark.parametrize("action", [None, 2, 0.5, "left", [0, 1]])
def test_a_rule_that_gives_no_action_of_the_space_is_refused(action):
    with pytest.raises(UsageError, match="may not play"):
        relive.evaluate(lambda obs: action, Cue)


class Panel(gym.Env):
    """One step, which pays the speed. It checks nothing, like most simulators."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=1),
        speed=spaces.Box(0, 1, ()),
        lamps=spaces.Tuple([spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(2)]),
        crew=Choose(3, 2, spaces.Box(0, 1, (1,))),
    )

    def reset(self, *, seed=None, options=None):
        return 0, {"action_mask": {"gear": np.int8([1, 1, 0])}}

    def step(self, action):
        return 0, float(action["speed"]), True, False, self.reset()[1]


SETTING = {
    "gear": 1,
    "speed": 5,
    "lamps": [[0, 1], [True, False]],
    "crew": {"items": [2, 0], "sub_actions": [[0.5], [2.0]]},
}


def test_a_structured_action_may_be_made_of_lists_and_is_clipped():
    assert relive.evaluate(lambda obs: SETTING, Panel, episodes=1) == [1]


@pytest.mark.parametrize(
    "fault",
    [
        {"gear": 0},
        {"gear": 1.7},
        {"gear": 3},
        {"speed": np.nan},
        {"sped": 1},
        {"lamps": ([0, 2], [0, 0])},
        {"lamps": ([0, 0.5], [0, 0])},
        {"lamps": ([0, 1],)},
        {"crew": {"items": [2, 2], "sub_actions": [[0], [0]]}},
    ],
    ids=str,
)
def test_each_part_of_a_structured_action_is_checked(fault):
    with pytest.raises(UsageError, match="may not play"):
        relive.evaluate(lambda obs: SETTING | fault, Panel)


@pytest.mark.parametrize(("width", "expected"), [(8, 1), (1_024, 2)])
def test_only_a_large_network_is_evaluated_on_several_threads(width, expected, tmp_path):
    env, seen, before = gym.make("CartPole-v1"), set(), torch.get_num_threads()
    algorithm = relive.DQN(hidden=(width, width))
    agent = relive.load(saved(tmp_path, algorithm, env.observation_space, env.action_space))
    agent.policy.register_forward_hook(lambda *_: seen.add(torch.get_num_threads()))
    torch.set_num_threads(2)
    try:
        relive.evaluate(agent, env, episodes=1)
        assert (seen, torch.get_num_threads()) == ({expected}, 2)
    finally:
        torch.set_num_threads(before)

"""The transitions of games, against a plain model and against what other libraries get wrong."""

import itertools
from collections import defaultdict

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_games import AtOnce, ChaosAtOnce, ChaosInTurn, Doorway, InTurn, Nim, Unlike

from relive.base.errors import UsageError
from relive.base.experience import Decision
from relive.base.masks import IDENTITY, as_given, mask_of
from relive.collect.environments import EnvFactory
from relive.collect.stepper import ObservationOptions
from relive.games.batch import GameBatch
from relive.games.groups import AgentGroups, grouped
from relive.games.source import AgentSource
from relive.games.turns import ADAPTER


def source_of(make, copies=1, seed=0, groups=(), anonymous_share=1.0, info_mask=None):
    factory = EnvFactory(make, options=ObservationOptions(info_mask), adapter=ADAPTER)
    games = GameBatch(factory.collector(factory.build(copies), seed))
    agents = games.spec.agents
    who = AgentGroups(agents, grouped(games.spec, groups), (0,) * len(agents), anonymous_share)
    return AgentSource(games, who, seed)


def first_action(waiting):
    return Decision(np.zeros(len(waiting.env_ids), np.int64))


def test_a_forbidden_move_does_not_reach_the_game():
    class Locked(Doorway):
        def reset(self, seed=None, options=None):
            obs, _ = super().reset(seed)
            return obs, {agent: {"action_mask": np.int8([0, 1])} for agent in obs}

    with pytest.raises(UsageError, match="forbids it"):
        source_of(Locked).collect(first_action)


def modelled(log):
    """By observation, the transition that starts there; and the mean return of each game."""
    transitions, returns, open_moves, earned = {}, [], {}, {}
    for event, agent, value in log:
        if event == "reset":
            returns += [np.mean(list(earned.values()))] if earned else []
            open_moves, earned = {}, {}
        elif event == "paid":
            earned[agent] = earned.get(agent, 0) + value
            if agent in open_moves:
                open_moves[agent][2] += value
        else:
            obs, outcome = tuple(value[0]), (value[1] if event == "ended" else 0)
            if agent in open_moves:
                start, action, reward, first = open_moves.pop(agent)
                transitions[start] = action, reward, obs, outcome == 1, outcome == 2, first
                first = False
            else:
                first = True
            if event == "moved":
                open_moves[agent] = [obs, value[1], 0, first]
    return transitions, returns


@settings(max_examples=30)
@given(
    kind=st.sampled_from([ChaosInTurn, ChaosAtOnce]),
    names=st.sampled_from(["a", "ab", "abcde"]),
    listed=st.booleans(),
    groups=st.sampled_from([(), ("each",), ("a",)]),
    copies=st.integers(1, 3),
    seed=st.integers(0, 1000),
)
def test_transitions_match_a_plain_model(kind, names, listed, groups, copies, seed):
    games, rng = [], np.random.default_rng(seed)

    def make():
        games.append(kind(len(games), names, listed))
        return games[-1]

    def act(waiting):
        return Decision(rng.integers(4, size=len(waiting.env_ids)), (waiting.obs, waiting.first))

    source, found, streams = source_of(make, copies, seed, groups), {}, defaultdict(list)
    for _ in range(80):
        step = source.collect(act)
        assert len(set(step.env_ids)) == len(step.env_ids)
        np.testing.assert_array_equal(step.extras[0], step.obs)
        for obs, action, reward, after, *flags, env, first in zip(
            *step[:7], step.extras[1], strict=True
        ):
            assert tuple(obs) not in found
            found[tuple(obs)] = action, reward, tuple(after), *flags, first
            streams[env].append((tuple(obs), tuple(after), any(flags)))

    episodes, so_far = source.pop_episodes(), [modelled(game.log) for game in games]
    for _ in range(20):  # A parallel game logs a round's moves only once it has them all.
        source.collect(act)
    for copy, (game, (expected, returns)) in enumerate(zip(games, so_far, strict=True)):
        own = {start: step for start, step in found.items() if start[0] == copy}
        assert own.items() <= modelled(game.log)[0].items()
        assert len(own) >= len(expected) - len(names)  # Some final turns are still to come.
        reported = [episode.total_reward for episode in episodes if episode.env_id == copy]
        assert reported == pytest.approx(returns)
    for stream in streams.values():
        for (_, after, ended), (obs, _, _) in itertools.pairwise(stream):
            assert ended or after == obs


def test_a_reward_on_the_opponents_turn_arrives():
    source = source_of(Nim)
    steps = [source.collect(first_action) for _ in range(200)]
    final = [step.reward[0] for step in steps if step.terminated[0]]
    assert abs(final.count(1) - final.count(-1)) <= 1 < final.count(-1)
    assert not any(step.reward[0] for step in steps if not step.terminated[0])


def test_the_final_observation_is_not_the_next_games_first():
    source = source_of(Nim)
    steps = [source.collect(first_action) for _ in range(50)]
    assert {as_given(step.next_obs)[0] for step in steps if step.terminated[0]} == {0}


def test_copies_play_different_games():
    step = source_of(ChaosAtOnce, copies=8).collect(first_action)
    assert len(set(step.obs[:, 1])) == len(step.obs) > 1


def test_masks_come_from_the_info_of_either_kind_of_game():
    class Masked(Doorway):
        def reset(self, seed=None, options=None):
            masks = {"left": {"action_mask": [1, 0]}, "right": {"action_mask": [0, 1]}}
            return super().reset(seed)[0], masks

    source = source_of(Masked)

    def first_legal(waiting):
        return Decision(mask_of(waiting.obs).argmax(1))

    masks = [mask_of(source.collect(first_legal).obs).tolist() for _ in range(2)]
    assert masks == [[[True, False]], [[False, True]]]
    source = source_of(Nim)
    for step in (source.collect(first_action) for _ in range(20)):
        assert mask_of(step.obs).sum() == min(as_given(step.obs)[0], 3)


def test_a_mask_that_comes_late_is_not_ignored():
    class Late(Nim):
        def reset(self, seed=None, options=None):
            super().reset(seed)
            self.infos["first"] = {}

    with pytest.raises(UsageError, match=r"info_mask=True \(--info-mask\)"):
        source_of(Late).collect(first_action)
    assert mask_of(source_of(Late, info_mask=True).collect(first_action).obs).all()


class Yard:
    """Two kinds of agents, of which the truck may take the values 1 and 2 of its two entries."""

    possible_agents, actions = ("crane", "truck"), spaces.MultiDiscrete([2, 3])
    masks = {"crane": ([1, 0], [1, 0, 0]), "truck": ([0, 1], [0, 0, 1])}  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Discrete(2 if agent == "crane" else 3)


class YardAtOnce(Yard, AtOnce):
    def see(self):
        return dict.fromkeys(self.agents, 0)

    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], {a: {"action_mask": m} for a, m in self.masks.items()}

    def pay(self, **actions):
        return {}


class YardInTurn(Yard, InTurn):
    def reset(self, seed=None, options=None):
        self.begin(self.possible_agents)
        self.infos["crane"] = {"action_mask": self.masks["crane"]}

    def observe(self, agent):
        return 0

    def move(self, agent, action):
        self.agent_selection, self.infos["truck"] = "truck", {"action_mask": self.masks["truck"]}
        self.terminations = dict.fromkeys(self.agents, agent == "truck")


@pytest.mark.parametrize("info_mask", [None, True])
@pytest.mark.parametrize(
    ("base", "mask"),
    [
        (YardAtOnce, Yard.masks["truck"]),
        (YardInTurn, Yard.masks["truck"]),
        (YardInTurn, np.int8([0, 1, 0, 0, 1])),
        (YardInTurn, np.int8([[0, 1, 0], [0, 0, 1]])),
    ],
)
def test_every_kind_of_agent_has_its_mask(base, mask, info_mask):
    def only_legal(waiting):
        return Decision(np.stack([entry.argmax(1) for entry in mask_of(waiting.obs)], 1))

    game = type("Game", (base,), {"masks": Yard.masks | {"truck": mask}})
    source = source_of(game, info_mask=info_mask)
    assert {tuple(source.collect(only_legal).action[0]) for _ in range(4)} == {(0, 0), (1, 2)}


def test_a_mask_that_cannot_be_read_stops_even_with_info_mask():
    class Late(YardAtOnce):
        def reset(self, seed=None, options=None):
            obs, infos = super().reset(seed)
            return obs, infos if seed else {"crane": infos["crane"]}

    with pytest.raises(UsageError, match=r"truck has an action_mask.*from reset\(\) too"):
        source_of(Late, info_mask=True).collect(lambda _: Decision(np.zeros((1, 2), int)))


class Cab(Doorway):
    """`right` is away after steps 1 and 2, and for good from step 4. Step t pays it t."""

    def reset(self, seed=None, options=None):
        self.time = 0
        return super().reset(seed)

    def step(self, actions):
        self.time += 1
        self.agents = ["left", "right"] if self.time == 3 else ["left"] * (self.time < 6)
        return self.see(), {"right": self.time}, {"left": self.time == 6}, {}, {}


class CabInTurn(InTurn):
    possible_agents, observed, actions = ("right", "left"), spaces.Discrete(1), Cab.actions

    def reset(self, seed=None, options=None):
        self.begin(self.possible_agents)
        self.time = 0

    def observe(self, agent):
        return 0

    def move(self, agent, action):
        self.time += 1
        self.agents = ["right", "left"] if self.time == 3 else ["left"]
        self.agent_selection, self.rewards["right"] = self.agents[0], self.time
        self.terminations["left"] = self.time == 6


@pytest.mark.parametrize("game", [Cab, CabInTurn])
def test_an_agent_that_is_away_keeps_what_it_earns(game):
    source = source_of(game)
    steps = [source.collect(first_action) for _ in range(16)]
    own = [(s.reward[0], s.terminated[0]) for s in steps if s.reward[0]]
    assert own[:2] == [(1 + 2 + 3, False), (4 + 5 + 6, True)]


def test_an_agent_that_is_paid_on_returning_from_its_end_is_named():
    class Truncated(Cab):
        def step(self, actions):
            return *super().step(actions)[:3], {"right": self.time == 1}, {}

    source = source_of(Truncated)
    with pytest.raises(UsageError, match="right had ended"):
        [source.collect(first_action) for _ in range(8)]


@pytest.mark.parametrize("spelling", ["own/door_v0", "own/door-v0", "own/door"])
def test_every_id_that_pettingzoo_takes_is_found(spelling):
    pettingzoo.register("parallel", "own/door_v0", entry_point=Doorway)
    try:
        assert source_of(spelling).num_envs == 2
    finally:
        del pettingzoo.parallel_registry["own/door-v0"]


def test_a_mask_that_the_space_leaves_out_is_read():
    class Tutorial(Doorway):
        def see(self):
            return {a: {"observation": [0.5], "action_mask": [1, 0]} for a in self.agents}

    assert mask_of(source_of(Tutorial).collect(first_action).obs).tolist() == [[1, 0]]


def test_identity_comes_as_flags_and_is_withheld_from_whole_games():
    source = source_of(Doorway, anonymous_share=0.5)
    flags = [source.collect(first_action).obs[IDENTITY][0].tolist() for _ in range(40)]
    games = {(*left, *right) for left, right in zip(flags[::2], flags[1::2], strict=True)}
    assert games == {(1, 0, 0, 1), (0, 0, 0, 0)}


def test_unequal_spaces_need_no_padding():
    source = source_of(Unlike)
    assert source.observation_space == spaces.Tuple([spaces.Discrete(3), Unlike.observed])


def test_agents_that_are_dropped_without_a_final_turn_keep_their_rewards():
    class Abrupt(Nim):
        def step(self, action):
            super().step(action)
            self.agents = self.agents if self.stones else []

    source = source_of(Abrupt)
    steps = [source.collect(first_action) for _ in range(30)]
    assert {step.reward[0] for step in steps if step.terminated[0]} == {1, -1}


@pytest.mark.parametrize(
    ("base", "changes", "message"),
    [
        (Nim, {"reset": lambda self: None}, "must take seed"),
        (Nim, {"_was_dead_step": lambda self, action: None}, "did not remove"),
        (Nim, {"observation_space": spaces.Discrete(2)}, r"observation_space\(agent\)"),
        (Nim, {"observe": lambda self, agent: 99}, "first or second"),
        (Nim, {"possible_agents": range(5000)}, "up to 4,096 agents"),
        (Doorway, {"step": lambda self, actions: ({}, {}, {}, {})}, "five dicts"),
        (Doorway, {"see": lambda self: {"left": [0]}}, "right .* has no observation"),
        (Doorway, {"pay": lambda self, **_: {"left": np.nan}}, "NaN"),
    ],
)
def test_a_broken_game_is_named(base, changes, message):
    def play():
        source = source_of(type("Broken", (base,), changes))
        for _ in range(20):
            source.collect(first_action)

    with pytest.raises(UsageError, match=message):
        play()


@pytest.mark.parametrize(
    ("make", "groups", "message"),
    [
        (Unlike, ["left,right"], "different spaces"),
        (Doorway, ["lefy"], "Did you mean 'left'"),
        (Doorway, ["left", "*"], "two of the groups"),
    ],
)
def test_bad_groups_are_refused(make, groups, message):
    with pytest.raises(UsageError, match=message):
        source_of(make, groups=groups)

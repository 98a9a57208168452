"""Small PettingZoo games."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class InTurn(AECEnv):
    """The bookkeeping that every turn-based game needs."""

    metadata = {"name": "toy"}  # noqa: RUF012

    def observation_space(self, agent):
        return self.observed

    def action_space(self, agent):
        return self.actions

    def begin(self, agents):
        self.agents, self.rewards, self._cumulative_rewards = [], {}, {}
        self.terminations, self.truncations, self.infos = {}, {}, {}
        for agent in agents:
            self.join(agent)
        self.agent_selection = self.agents[0]

    def join(self, agent):
        self.agents.append(agent)
        self.rewards[agent] = self._cumulative_rewards[agent] = 0
        self.terminations[agent] = self.truncations[agent] = False
        self.infos[agent] = {}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        self._cumulative_rewards[agent] = 0
        self._clear_rewards()
        self.move(agent, action)
        self._accumulate_rewards()
        return self._deads_step_first()


class Nim(InTurn):
    """Take one to three stones; the last one wins. The loser is paid on the winner's turn."""

    possible_agents = ("first", "second")
    observed, actions = spaces.Discrete(11), spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.begin(self.possible_agents)
        self.stones = int(np.random.default_rng(seed).integers(5, 11))
        self.infos["first"] = {"action_mask": np.ones(3, np.int8)}

    def observe(self, agent):
        return self.stones

    def move(self, agent, action):
        assert action < self.stones
        self.stones -= action + 1
        other = self.agent_selection = "second" if agent == "first" else "first"
        self.infos[other] = {"action_mask": (np.arange(3) < self.stones).astype(np.int8)}
        if not self.stones:
            self.rewards = {agent: 1, other: -1}
            self.terminations = dict.fromkeys(self.agents, True)


def perfect_nim(stones):
    return max(stones % 4 - 1, 0)


class AtOnce(ParallelEnv):
    """One round, in which `see` gives the observations and `pay` the rewards."""

    metadata = {"name": "toy"}  # noqa: RUF012
    possible_agents = ("left", "right")
    observed, actions = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def observation_space(self, agent):
        return self.observed

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.agents, self.rng = list(self.possible_agents), np.random.default_rng(seed)
        self.seen = self.see()
        return self.seen, {agent: {} for agent in self.agents}

    def see(self):
        return {agent: np.zeros(1, np.float32) for agent in self.agents}

    def step(self, actions):
        rewards, ended = self.pay(**actions), dict.fromkeys(self.agents, True)
        self.agents = []
        return self.seen, rewards, ended, dict.fromkeys(ended, False), {a: {} for a in ended}


class Doorway(AtOnce):
    """Two agents see the same, and are paid only if they choose differently."""

    def pay(self, left, right):
        return dict.fromkeys(self.agents, float(left != right))


class Pennies(AtOnce):
    """Matching pennies."""

    def pay(self, left, right):
        return {"left": 1 if left == right else -1, "right": -1 if left == right else 1}


class Aim(AtOnce):
    """Each agent is to repeat the number that it sees. They share the error."""

    actions = spaces.Box(-1, 1, (1,))

    def see(self):
        return {agent: self.rng.uniform(-1, 1, 1).astype(np.float32) for agent in self.agents}

    def state(self):
        return np.concatenate(list(self.seen.values()))

    def pay(self, **actions):
        error = sum(abs(actions[agent][0] - self.seen[agent][0]) for agent in actions)
        return dict.fromkeys(self.agents, -float(error))


class Unlike(AtOnce):
    """One agent names the digit that it sees, and the other repeats a number."""

    def observation_space(self, agent):
        return spaces.Discrete(3) if agent == "left" else self.observed

    def action_space(self, agent):
        return spaces.Discrete(3) if agent == "left" else Aim.actions

    def see(self):
        return {"left": self.rng.integers(3), "right": self.rng.uniform(-1, 1, 1).astype("f4")}

    def pay(self, left, right):
        miss = abs(right[0] - self.seen["right"][0])
        return dict.fromkeys(self.agents, float(left == self.seen["left"]) - float(miss))


class _Chaos:
    """Agents that join, act in any order, are paid at any time and end one by one.

    `log` has every event. An observation is the copy, the game, the clock and the agent.
    """

    observed, actions = spaces.Box(0, np.inf, (4,), np.float64), spaces.Discrete(4)

    def __init__(self, copy=0, names="abcd", listed=True):
        self.copy, self.names, self.log, self.game = copy, list(names), [], 0
        if listed:
            self.possible_agents = self.names

    def start(self, seed):
        self.rng, self.clock = np.random.default_rng(seed), 0
        self.game = seed % 1_000_003
        count = self.rng.integers(1, len(self.names) + 1)
        self.outside = self.names[count:]
        self.log.append(("reset", None, None))
        return self.names[:count]

    def observe(self, agent):
        return np.array([self.copy, self.game, self.clock, self.names.index(agent)], float)

    def events(self, agents):
        """Who joins, what all earn, and who is terminated or truncated."""
        self.clock += 1
        joining = [self.outside.pop()] if self.outside and self.rng.random() < 0.3 else []
        rewards = {agent: int(self.rng.integers(-3, 4)) for agent in agents + joining}
        ends = {agent: self.rng.choice(3, p=[0.8, 0.1, 0.1]) for agent in agents}
        self.log += [("paid", agent, reward) for agent, reward in rewards.items()]
        self.log += [("ended", a, (self.observe(a), end)) for a, end in ends.items() if end]
        return joining, rewards, ends


class ChaosInTurn(_Chaos, InTurn):
    def reset(self, seed=None, options=None):
        self.begin(self.start(seed))

    def move(self, agent, action):
        self.log.append(("moved", agent, (self.observe(agent), action)))
        joining, rewards, ends = self.events(list(self.agents))
        for other in joining:
            self.join(other)
        self.rewards |= rewards
        self.terminations |= {other: end == 1 for other, end in ends.items()}
        self.truncations |= {other: end == 2 for other, end in ends.items()}
        alive = [other for other in self.agents if not ends.get(other)] or self.agents
        self.agent_selection = alive[self.rng.integers(len(alive))]


class ChaosAtOnce(_Chaos, AtOnce):
    def __init__(self, copy=0, names="abcd", listed=True):
        super().__init__(copy, names, listed)
        self.possible_agents = self.names if listed else None

    def reset(self, seed=None, options=None):
        self.agents = self.start(seed)
        return {a: self.observe(a) for a in self.agents} | {"common": None}, {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.log += [("moved", a, (self.observe(a), action)) for a, action in actions.items()]
        _, rewards, ends = self.events(self.agents)
        self.agents = [agent for agent in rewards if not ends.get(agent)]
        flags = ({agent: ends.get(agent) == end for agent in rewards} for end in (1, 2))
        return {a: self.observe(a) for a in rewards} | {"common": None}, rewards, *flags, {}


class Pig(InTurn):
    """Roll again or hold, in a race to 6. A 0 loses the turn's points, and 1 or 2 adds to them."""

    possible_agents = ("first", "second")
    observed, actions = spaces.Box(0, 8, (3,)), spaces.Discrete(2, start=1)
    ROLL, HOLD = 1, 2

    def reset(self, seed=None, options=None):
        self.begin(self.possible_agents)
        self.rng, self.pot = np.random.default_rng(seed), 0
        self.banked = dict.fromkeys(self.agents, 0)

    def other(self, agent):
        return self.possible_agents[agent == "first"]

    def observe(self, agent):
        return np.array([self.banked[agent], self.banked[self.other(agent)], self.pot], np.float32)

    def die(self):
        return int(self.rng.integers(3))

    def move(self, agent, action):
        if action == self.HOLD:
            self.banked[agent] += self.pot
        rolled = self.die() if action == self.ROLL else 0
        self.pot = self.pot + rolled if rolled else 0
        self.agent_selection = agent if rolled else self.other(agent)
        if self.banked[agent] + self.pot >= 6:
            self.rewards = {agent: 1, self.other(agent): -1}
            self.terminations = dict.fromkeys(self.agents, True)

"""Self-play on Kuhn poker, written as a PettingZoo environment, and how near it gets to perfect.

    python examples/kuhn_poker.py [MINUTES]

Each player antes one chip and gets one of three cards. They pass or bet one more chip in turn; a
pass after a bet folds, and otherwise the higher card wins.
"""

import itertools
import sys

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

import relive

ACTIONS = "pb"  # pass, bet
DECISIONS = ("", "p", "b", "pb")
"""The histories after which someone must act."""
DEALS = list(itertools.permutations(range(3), 2))


def observation(card, history):
    """The player's own card, and the betting so far."""
    flags = np.zeros(7, np.int8)
    flags[card] = 1
    if history in DECISIONS:
        flags[3 + DECISIONS.index(history)] = 1
    return flags


def payoff(cards, history):
    """What the first player wins in a finished hand."""
    if history.endswith("bp"):
        return 1 if history == "bp" else -1
    stake = 2 if "b" in history else 1
    return stake if cards[0] > cards[1] else -stake


class KuhnPoker(AECEnv):
    def __init__(self):
        self.metadata = {"name": "kuhn_poker"}
        self.possible_agents = ["first", "second"]
        self._spaces = spaces.MultiBinary(7), spaces.Discrete(2)

    def observation_space(self, agent):
        return self._spaces[0]

    def action_space(self, agent):
        return self._spaces[1]

    def reset(self, seed=None, options=None):
        self.cards, self.history = DEALS[np.random.default_rng(seed).integers(len(DEALS))], ""
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return observation(self.cards[self.possible_agents.index(agent)], self.history)

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.history += ACTIONS[action]
        self.agent_selection = self.possible_agents[len(self.history) % 2]
        if self.history not in DECISIONS:
            won = payoff(self.cards, self.history)
            self.rewards = {"first": won, "second": -won}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


def exploitability(probabilities):
    """What a best response wins from a strategy, averaged over the two seats. 0 is perfect.

    `probabilities(observation)` gives the chances of passing and of betting.
    """

    def best_value(seat, card, history, reach):
        """`reach` has, for each card of the other player, the chance of having come here."""
        if history not in DECISIONS:
            if seat == 0:
                return sum(p * payoff((card, other), history) for other, p in reach.items())
            return -sum(p * payoff((other, card), history) for other, p in reach.items())
        if len(history) % 2 == seat:
            return max(best_value(seat, card, history + move, reach) for move in ACTIONS)
        chances = {other: probabilities(observation(other, history)) for other in reach}
        return sum(
            best_value(seat, card, history + move, {o: p * chances[o][i] for o, p in reach.items()})
            for i, move in enumerate(ACTIONS)
        )

    values = [
        best_value(seat, card, "", {other: 1 / 6 for other in range(3) if other != card})
        for seat in range(2)
        for card in range(3)
    ]
    return float(sum(values)) / 2


def main(minutes=2.0):
    agent = relive.train(KuhnPoker, minutes=float(minutes)).agent
    print("The chance of a bet, by card and by the betting so far:")
    for card, name in enumerate(("Jack", "Queen", "King")):
        bets = (
            f"{h or '-':>2} {agent.probabilities(observation(card, h))[1]:4.0%}" for h in DECISIONS
        )
        print(f"  {name:<6}", *bets, sep="   ")
    print(f"Exploitability: {exploitability(agent.probabilities):.4f}. Random play has 0.4583.")


if __name__ == "__main__":
    main(*sys.argv[1:])

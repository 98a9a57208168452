"""Problems with continuous states, whose returns are known from many simulated episodes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass
class Simulated:
    """Each function works on a batch of episodes."""

    start: Callable  # (rng, count) -> states
    step: Callable  # (rng, states, actions) -> states, rewards, terminations
    rule: Callable  # states -> actions
    horizon: int
    actions: int = 0  # 0 for one continuous action from -1 to 1
    noise: float = 0.4  # epsilon, or the standard deviation of the logged action
    seen: slice | None = None

    def _play(self, act, episodes, rng):
        alive, states = np.arange(episodes), self.start(rng, episodes)
        for time in range(self.horizon):
            obs = states[:, self.seen or slice(None)]
            actions, *chance = act(obs)
            states, rewards, ended = self.step(rng, states, actions)
            ended = np.broadcast_to(ended, len(alive))
            yield np.column_stack([alive, 0 * alive + time, actions, rewards, ended, *chance, obs])
            alive, states = alive[~ended], states[~ended]
            if not len(alive):
                return

    def score(self, agent):
        """The mean return, and its standard error."""
        episodes = 400_000 // self.horizon

        def act(obs):
            return [agent.act(obs.astype(np.float32)).reshape(-1)]

        table = np.concatenate(list(self._play(act, episodes, np.random.default_rng(1))))
        returns = np.bincount(table[:, 0].astype(int), table[:, 3])
        return returns.mean(), returns.std() / episodes**0.5

    def rows(self, episodes, seed):
        """A header, and a row for each step of the rule with noise."""
        rng = np.random.default_rng(seed)

        def act(obs):
            usual, count = self.rule(obs), len(obs)
            if not self.actions:
                return [(usual + self.noise * rng.normal(size=count)).clip(-1, 1)]
            strays = rng.random(count) < self.noise
            taken = np.where(strays, rng.integers(self.actions, size=count), usual)
            return taken, (1 - self.noise) * (taken == usual) + self.noise / self.actions

        table = np.concatenate(list(self._play(act, episodes, rng)))
        header = [
            "episode",
            "step",
            "action" if self.actions else "action_0",
            "reward",
            "terminated",
        ]
        header += ["probability"] * bool(self.actions)
        header += [f"obs_{number}" for number in range(table.shape[1] - len(header))]
        table = table[np.argsort(table[:, 0], kind="stable")].tolist()
        return [header, *([f"{cell:.6g}" for cell in row] for row in table)]


def pricing():
    """One offer to each customer, at one of three prices."""

    def step(rng, states, actions):
        keen = states[:, 0] + np.sin(2 * states[:, 1]) - 0.8 * actions
        return states, (1 + actions) * (keen > rng.logistic(size=len(states))), True

    return Simulated(lambda rng, n: rng.normal(size=(n, 4)), step, lambda s: 0 * s[:, 0], 1, 3)


def tank(horizon=30, delay=0):
    """Refill a tank against random demand. With a delay, what is on its way is not observed."""

    def step(rng, states, actions):
        coming = np.c_[states[:, 1:], actions]
        level = np.minimum(states[:, 0] + coming[:, 0], 5)
        sold = np.minimum(level, rng.gamma(2, 0.5, len(states)))
        return np.c_[level - sold, coming[:, 1:]], 3 * sold - actions - 0.3 * (level - sold), False

    def start(rng, count):
        return np.c_[rng.uniform(0, 2, count), np.ones((count, delay))]

    return Simulated(start, step, lambda s: 1 * (s[:, 0] < 0.3), horizon, 3, seen=slice(1))


def heating():
    """Keep a room at its set point for a day, against the weather."""

    def step(rng, states, actions):
        room, outside = states.T
        room = 0.8 * room + 0.2 * outside + 0.5 * actions + 0.1 * rng.normal(size=len(room))
        outside = 0.9 * outside + 0.4 * rng.normal(size=len(room))
        return np.c_[room, outside], -(room**2) - 0.1 * actions**2, False

    return Simulated(lambda rng, n: rng.normal(size=(n, 2)), step, lambda s: -0.1 * s[:, 0], 24)


def pole(horizon):
    """Balance an inverted pendulum, which ends the episode by falling."""

    def step(rng, states, actions):
        angle, speed = states.T
        speed = speed + 0.1 * (6 * np.sin(angle) + 3 * actions) + 0.05 * rng.normal(size=len(angle))
        angle = angle + 0.1 * speed
        return np.c_[angle, speed], 1 - angle**2, np.abs(angle) > 0.7

    def start(rng, count):
        return 0.1 * rng.normal(size=(count, 2))

    return Simulated(start, step, lambda s: -2.2 * s[:, 0] - 0.15 * s[:, 1], horizon)


def maintenance():
    """Run, service or replace a machine, whose breakdown ends the episode."""

    def step(rng, states, actions):
        wear, load = states.T
        wear = wear * np.choose(actions, [1, 0.6, 0]) + load * rng.exponential(0.15, len(wear))
        broken = rng.random(len(wear)) < 0.05 * wear**3
        rewards = load * (1 - 0.4 * wear) - np.choose(actions, [0, 0.4, 1.5]) - 5 * broken
        return np.c_[wear, rng.uniform(0.5, 1.5, len(wear))], rewards, broken

    def start(rng, count):
        return np.c_[rng.random(count), rng.uniform(0.5, 1.5, count)]

    return Simulated(start, step, lambda s: 2 * (s[:, 0] > 1.2), 40, 3, noise=0.3)


def docking():
    """Bring a cart to rest at the origin."""

    def step(rng, states, actions):
        speed = 0.95 * states[:, 1] + 0.3 * actions + 0.03 * rng.normal(size=len(states))
        place = states[:, 0] + 0.3 * speed
        return np.c_[place, speed], -np.abs(place) - 0.05 * actions**2, False

    return Simulated(lambda rng, n: rng.normal(size=(n, 2)), step, lambda s: -0.2 * s.sum(1), 20)


def loans(noise):
    """Grant a loan or not, from ten figures. Without noise the rule never explores."""

    def step(rng, states, actions):
        repaid = states[:, :3].sum(1) + states[:, 5] > rng.logistic(size=len(states))
        return states, actions * np.where(repaid, 1, -2), True

    def start(rng, count):
        return rng.normal(size=(count, 10))

    return Simulated(start, step, lambda s: 1 * (s[:, :4].sum(1) > 0), 1, 2, noise)


def swing():
    """Pump a slow pendulum up, which takes most of the episode."""

    def step(rng, states, actions):
        angle = np.arctan2(states[:, 1], states[:, 0])
        speed = 0.99 * states[:, 2] + 0.1 * (actions - 3 * np.sin(angle))
        angle = angle + 0.1 * speed + 0.01 * rng.normal(size=len(angle))
        return np.c_[np.cos(angle), np.sin(angle), speed], 1 - np.cos(angle), False

    def start(rng, count):
        angle = rng.normal(size=count)
        return np.c_[np.cos(angle), np.sin(angle), 0.5 * rng.normal(size=count)]

    return Simulated(start, step, lambda s: 0.3 * np.tanh(s[:, 2]), 50)


SIMULATED = {
    "pricing": pricing,
    "tank": tank,
    "long-tank": lambda: tank(horizon=150),
    "delayed-tank": lambda: tank(delay=2),
    "heating": heating,
    "pole": lambda: pole(25),
    "long-pole": lambda: pole(120),
    "loans": lambda: loans(0.2),
    "strict-loans": lambda: loans(0),
    "swing": swing,
    "maintenance": maintenance,
    "docking": docking,
}

"""A plain Python model of the store's promises."""

from dataclasses import dataclass

import numpy as np

from relive.replay import Greedy

GAMMA = 0.9


@dataclass
class Step:
    id: int
    obs: np.ndarray
    reward: float
    next_obs: np.ndarray
    terminated: bool
    episode: "Episode"
    priority: float | None = None
    seen: bool = False


@dataclass(eq=False)
class Episode:
    steps: list
    open: bool = True


class Model:
    def __init__(self, capacity, n_step, sampler):
        self.capacity, self.n_step, self.sampler = capacity, n_step, sampler
        self.held, self.episodes, self.count = {}, {}, 0
        self.highest = np.inf if isinstance(sampler, Greedy) else 1.0

    def add(self, env, obs, reward, next_obs, terminated, truncated):
        episode = self.episodes.get(env)
        if not (episode and episode.open and np.array_equal(episode.steps[-1].next_obs, obs)):
            self.end_episode(env)
            episode = self.episodes[env] = Episode([])
        step = self.held[self.count] = Step(self.count, obs, reward, next_obs, terminated, episode)
        self.count += 1
        episode.steps.append(step)
        episode.open = not (terminated or truncated)
        self.keep_latest(self.capacity)

    def end_episode(self, env):
        if env in self.episodes:
            self.episodes[env].open = False

    def keep_latest(self, count):
        while len(self.held) > count:
            del self.held[min(self.held)]

    def window(self, step, length):
        return [later for later in step.episode.steps if later.id >= step.id][:length]

    def drawable(self):
        ready = [
            step
            for step in self.held.values()
            if not step.episode.open or len(self.window(step, self.n_step)) == self.n_step
        ]
        for step in ready:
            step.priority = self.highest if step.priority is None else step.priority
        return ready

    def ranking(self):
        steps = sorted(self.drawable(), key=lambda step: (step.priority, step.id), reverse=True)
        return [step.id for step in steps]

    def update(self, ids, errors):
        for id, error in zip(ids, errors, strict=True):
            if id in self.held:
                self.held[id].priority = abs(error)
                self.highest = max(self.highest, abs(error))

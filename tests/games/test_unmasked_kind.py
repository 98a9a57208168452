"""A game whose second kind of agent trained without masks, though the first had them."""

import numpy as np
from gymnasium import spaces
from stranger_envs import tiny
from toy_games import Nim

import relive
from relive.games import turns
from relive.games.masks import everything_legal


class Uneven(Nim):
    def action_space(self, agent):
        return self.actions if agent == "first" else spaces.MultiDiscrete([2, 2])

    def move(self, agent, action):
        super().move(agent, min(int(np.sum(action)), self.stones - 1))
        self.infos["second"] = {}


def test_it_plays_resumes_and_starts_a_new_run(tmp_path, monkeypatch):
    def only_discrete(space):
        return everything_legal(space) if isinstance(space, spaces.Discrete) else None

    options = {"capture": False, "competitive": True, "eval_episodes": 2}
    with monkeypatch.context() as patched:
        patched.setattr(turns, "everything_legal", only_discrete)
        run = tiny(Uneven, tmp_path / "run", **options).folder
        returns = relive.evaluate(run, Uneven, opponent=run)
    assert relive.evaluate(run, Uneven, opponent=run) == returns
    assert relive.resume(run, env=Uneven, steps=200).steps >= 200
    assert tiny(Uneven, tmp_path / "new", init_from=run, **options).steps >= 64

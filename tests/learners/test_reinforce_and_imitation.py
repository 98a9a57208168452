from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toy_envs import Match

import relive
from relive.base.errors import UsageError
from relive.learners.imitation import Imitation
from relive.learners.reinforce import Reinforce, last_rows, shared_advantages
from relive.optim.orthogonal import orthogonalize


class Quiz(gym.Env):
    """Name three cues in turn; the pay comes at the end. A task is played four times in a row,
    and adds a bonus of up to `luck` that no action changes and no observation shows."""

    observation_space = spaces.Dict(
        cue=spaces.Discrete(3), teacher=spaces.Discrete(3), task=spaces.Discrete(10**9)
    )
    action_space = spaces.Discrete(3)

    def __init__(self, luck=0.0, teaches=True):
        self.luck, self.teaches, self.episodes = luck, teaches, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.episodes % 4 == 0:
            self.task = int(self.np_random.integers(10**9))
        self.episodes, self.answers = self.episodes + 1, []
        return self._ask(), {}

    def step(self, action):
        self.answers.append(action == self.cue)
        over = len(self.answers) == 3
        reward = over * (np.mean(self.answers) + self.luck * self.task / 10**9)
        return self._ask(), reward, over, False, {}

    def _ask(self):
        self.cue = int(self.np_random.integers(3))
        return {"cue": self.cue, "teacher": self.cue * self.teaches, "task": self.task}


def score(env, algorithm, steps, out, **options):
    relive.train(env, algorithm, steps=steps, out=out, eval_episodes=0, **options)
    return np.mean(relive.evaluate(out, partial(Quiz, teaches=False), episodes=30))


def test_shared_advantages_compare_with_the_others_on_the_task():
    returns, tasks = np.array([1.0, 10, 2, 6, 20, 5]), np.array([7, 3, 7, 7, 3, 9])
    assert shared_advantages(returns, tasks).tolist() == [-3, -10, -1.5, 4.5, 10, 0]


def test_last_rows_follow_interleaved_episodes():
    assert last_rows(np.array([2, 4, 3, -1, -1, -1])).tolist() == [3, 4, 3, 3, 4, 5]


def test_orthogonalize_keeps_directions_and_evens_out_sizes():
    left, _, right = torch.linalg.svd(torch.arange(24.0).reshape(6, 4).sin(), full_matrices=False)
    matrix = left @ torch.diag(torch.tensor([50.0, 10, 3, 1])) @ right
    sizes = left.T @ orthogonalize(matrix[None])[0] @ right.T
    assert (sizes - torch.diag(sizes.diagonal())).abs().max() < 1e-3
    assert ((sizes.diagonal() > 0.6) & (sizes.diagonal() < 1.25)).all()


@pytest.mark.parametrize("baseline", ["critic", "shared"])
def test_reinforce_learns_from_a_delayed_reward(baseline, tmp_path):
    assert score(Quiz, Reinforce(baseline=baseline, rollout_size=96), 3_000, tmp_path) == 1


def test_a_shared_baseline_cancels_what_the_task_alone_pays(tmp_path):
    algorithm = Reinforce(baseline="shared", rollout_size=96)
    assert score(partial(Quiz, luck=1e4), algorithm, 3_000, tmp_path) == 1


def test_reinforce_obeys_masks_and_needs_no_tasks(tmp_path):
    env, algorithm = partial(Match, masks="method"), Reinforce(baseline="shared", rollout_size=32)
    relive.train(env, algorithm, steps=1_500, out=tmp_path, eval_episodes=0)
    assert np.mean(relive.evaluate(tmp_path, env, episodes=30)) == 1


@pytest.mark.parametrize("settings", [{}, {"own_actions": 1, "optimizer": "orthogonal"}])
def test_imitation_learns_without_seeing_the_label_and_can_be_continued(settings, tmp_path):
    assert score(Quiz, Imitation(batch_size=32, **settings), 800, tmp_path / "first") == 1
    assert score(Quiz, Reinforce(), 8, tmp_path / "second", init_from=tmp_path / "first") == 1


def test_imitation_says_where_it_expects_the_teacher(tmp_path):
    with pytest.raises(UsageError, match="under 'teacher'"):
        relive.train(Match, Imitation(), steps=10, out=tmp_path)

"""DQN and SAC with a memory, and the sequences that they learn from."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import relive
from relive.learners.sequences import as_batch, sequence_priorities
from relive.policies.memory import HISTORY, History, RecurrentEncoder
from relive.replay import Replay


class Cue(gym.Env):
    """A sign shows in the first step only, and must be given in the fourth. Guessing scores 0.5.

    With discrete actions, a third one would pay more, but is masked.
    """

    def __init__(self, discrete):
        numbers = {"cue": spaces.Box(-1, 1, (2,))}
        self.mask = {"action_mask": np.int8([1, 1, 0])} if discrete else {}
        masks = {name: spaces.MultiBinary(3) for name in self.mask}
        self.observation_space = spaces.Dict(numbers | masks)
        self.action_space = spaces.Discrete(3, start=5) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.time = self.np_random.choice([-1, 1]), 0
        return {"cue": np.float32([self.sign, 0]), **self.mask}, {}

    def step(self, action):
        assert not self.mask or action != 7
        answer = 2 * (action - 5) - 1 if self.mask else np.sign(action[0])
        self.time += 1
        obs, ended = {"cue": np.float32([0, self.time / 4]), **self.mask}, self.time == 4
        return obs, float(ended and answer == self.sign), ended, False, {}


@pytest.mark.parametrize("kind", [relive.DQN, relive.SAC])
def test_a_memory_solves_what_cannot_be_solved_without(kind, tmp_path):
    def env():
        return Cue(discrete=kind is relive.DQN)

    quick = {"hidden": (32,), "learning_starts": 200, "learning_rate": 5e-3, "batch_size": 64}
    algorithm = kind(
        memory=16, sequence_length=4, burn_in=1, sampler="proportional", train_every=2, **quick
    )
    run = relive.train(env, algorithm, steps=2_000, num_envs=4, out=tmp_path, eval_episodes=0)
    assert np.mean(relive.evaluate(tmp_path, env, episodes=50)) > 0.95
    assert np.all(np.isfinite(run.agent.values(env().reset(seed=0)[0])))


def stored(lengths, gamma):
    """Episodes whose observations count up, and whose every other one terminates."""
    replay, model, number = Replay(1_000, gamma=gamma, seed=0), {}, 1
    for episode, length in enumerate(lengths):
        for time in range(length):
            last = time == length - 1
            ends = [last and episode % 2 == 0], [last and episode % 2 == 1]
            extras = np.float32([[-number]]), np.array([time == 0])
            obs = np.float32([[number]])
            replay.add(obs, [number], [number / 2], obs + 1, *ends, extras=extras)
            model[number] = time, length - time, episode % 2 == 0
            number += 1
        number += 1
    return replay, model


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 9), min_size=4, max_size=6),
    *[st.integers(low, 4) for low in (0, 1, 1)],
)
def test_a_batch_has_the_steps_after_the_burn_in_with_their_windows(lengths, burn_in, length, n):
    replay, model = stored(lengths, gamma=0.5)
    sequences = replay.sample_sequences(4, burn_in + length + n - 1)
    batch = as_batch(sequences, burn_in, length, n)
    now, then = batch.obs[HISTORY], batch.next_obs[HISTORY]
    assert now.memory.tolist() == (-sequences.obs[:, 0]).tolist()
    for row in range(4 * length):
        first = int(sequences.obs[row // length, 0, 0])
        time, left, terminates = model[first]
        ahead = (burn_in if time else 0) + row % length
        assert batch.weight[row] == (ahead < left)
        if ahead < left:
            number, steps = first + ahead, min(n, left - ahead)
            assert now.obs[now.rows[row]] == batch.action[row] == number
            assert then.obs[then.rows[row]] == number + steps
            assert batch.reward[row] == sum(0.5**k * (number + k) / 2 for k in range(steps))
            assert batch.discount[row] == (
                0 if terminates and ahead + steps == left else 0.5**steps
            )


def test_a_sequences_priority_is_mostly_its_largest_error():
    replay, _ = stored([9], gamma=1.0)
    batch = as_batch(replay.sample_sequences(2, 3), 0, 3, 1)
    batch = batch._replace(weight=np.float32([1, 1, 0, 0, 0, 0]))
    priorities = sequence_priorities(batch, np.float32([1, -3, 50, 50, 50, 50]))
    assert priorities == pytest.approx([0.9 * 3 + 0.1 * 2, 0])


def test_no_gradient_reaches_the_burn_in_unless_the_sequence_starts_its_episode():
    encoder = RecurrentEncoder(spaces.Box(-1, 1, (1,)), None, normalize=False, size=4, burn_in=2)
    obs, memory = torch.rand(8, 1, requires_grad=True), torch.rand(2, 4)
    history = History(obs, memory, torch.tensor([True, False]), torch.tensor([3, 7]))
    features = encoder({HISTORY: history})
    features.sum().backward()
    assert (obs.grad[:, 0] != 0).tolist() == [True] * 4 + [False, False, True, True]
    for step in obs.unflatten(0, (2, 4)).unbind(1):
        acting, memory = encoder.perceive(step, memory)
    torch.testing.assert_close(features, acting)

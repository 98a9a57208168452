"""A run with `init_from` first acts as its source last did."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import relive
from relive import DQN, PPO, SAC, offline
from relive.runs.weights import Weights

OBS = np.zeros(1, np.float32)
SMALL = {"hidden": (8,), "batch_size": 8}


class Valve(gym.Env):
    observation_space = Box(-1, 1, (1,))

    def __init__(self, action_space, sent):
        self.action_space, self.sent = action_space, sent

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return OBS, {}

    def step(self, action):
        self.sent.append(np.ravel(action)[0])
        return OBS, -abs(float(self.sent[-1]) - 2), True, False, {}


def trained(out, action_space, algorithm, **options):
    sent = []
    env = partial(Valve, action_space, sent)
    run = relive.train(env, algorithm, steps=200, out=out, eval_episodes=0, **options)
    return run, np.array(sent)


@pytest.mark.parametrize("named", [DQN(learning_starts=200), None])
def test_dqn_takes_no_random_warm_up_and_goes_on_at_its_last_epsilon(named, tmp_path):
    first, _ = trained(tmp_path / "a", Discrete(9), DQN(**SMALL, learning_starts=190))
    _, sent = trained(tmp_path / "b", Discrete(9), named, init_from=first.folder)
    assert np.mean(sent[:40] == first.agent.act(OBS)) > 0.9


def test_sac_warms_up_with_its_policy(tmp_path):
    sac = SAC(**SMALL, learning_starts=20, learning_rate=0.01, actor_every=1)
    first, warm_up = trained(tmp_path / "a", Box(0, 10, (1,)), sac)
    _, sent = trained(
        tmp_path / "b", Box(0, 10, (1,)), SAC(learning_starts=200), init_from=first.folder
    )
    assert np.mean(sent > 7) < 0.05 < np.mean(warm_up[:20] > 7)


def test_sac_keeps_the_unit_of_its_values_and_so_its_policy(tmp_path):
    sac = SAC(**SMALL, learning_starts=20, learning_rate=0.01, actor_every=1)
    first, _ = trained(tmp_path / "a", Box(0, 10, (1,)), sac)
    second, sent = trained(tmp_path / "b", Box(0, 10, (1,)), SAC(), init_from=first.folder)
    units = [Weights.read(run.folder).description["reward_scale"] for run in (first, second)]
    assert units[1] >= units[0] * 0.999 > 1
    assert np.mean(sent > 7) < 0.05


def test_initial_std_overrules_the_weights_only_if_it_is_set(tmp_path):
    box, ppo = Box(-1, 1, (1,)), PPO(**SMALL, rollout_steps=20, epochs=1, initial_std=0.1)
    first, _ = trained(tmp_path / "a", box, ppo)
    for name, algorithm, std in ("b", PPO(), 0.1), ("c", PPO(initial_std=0.01), 0.01):
        _, sent = trained(tmp_path / name, box, algorithm, init_from=first.folder)
        assert sent[:160].std() == pytest.approx(std, rel=0.2)
    with pytest.raises(ValueError, match="initial_std must be above 0"):
        trained(tmp_path / "d", box, PPO(initial_std=0, rollout_steps=8))


@pytest.mark.parametrize(
    ("kind", "waiting"), [(offline.IQL, SAC(learning_starts=500)), (offline.Cloning, PPO())]
)
def test_actions_keep_the_scale_of_a_log_within_wider_bounds(kind, waiting, tmp_path):
    rows = [f"{i},{x},{35 + 5 * x},0,1" for i, x in enumerate(np.linspace(-1, 1, 20))]
    log = tmp_path / "log.csv"
    log.write_text("\n".join(["episode,obs_x,action_u,reward,terminated", *rows]))
    first = offline.train(log, kind(**SMALL), steps=2, out=tmp_path / "a")
    second, sent = trained(tmp_path / "b", Box(0, 100, (1,)), waiting, init_from=first.folder)
    assert second.agent.act(OBS) == pytest.approx(first.agent.act(OBS), abs=1e-4)
    assert 30 < sent.mean() < 40

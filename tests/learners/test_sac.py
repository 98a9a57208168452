from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box
from toy_envs import Aim, Forever

import relive

QUICK = {"hidden": (32, 32), "learning_starts": 200, "batch_size": 64, "learning_rate": 5e-3}


def test_it_learns_an_off_centre_box_and_reaches_its_target_entropy(tmp_path):
    algorithm = relive.SAC(**QUICK, sampler="proportional", final_learning_rate_scale=1.0)
    run = relive.train(Aim, algorithm, steps=3_000, out=tmp_path, eval_episodes=0, log_every=500)
    assert np.mean(relive.evaluate(tmp_path, Aim, episodes=50)) > -0.1  # A constant scores -0.45.
    assert run.metrics[-1]["entropy"] == pytest.approx(-1, abs=0.2)


@pytest.mark.parametrize(("truncates", "expected"), [(True, 1 / (1 - 0.5)), (False, 1)])
@pytest.mark.parametrize("bins", [0, 21])
def test_truncation_bootstraps_and_termination_does_not(truncates, expected, bins, tmp_path):
    no_entropy = {"temperature": 1e-6, "learn_temperature": False}
    algorithm = relive.SAC(**QUICK, **no_entropy, gamma=0.5, tau=0.1, bins=bins)
    env = partial(Forever, truncates, Box(-1, 1, (1,), np.float64))
    run = relive.train(env, algorithm, steps=600, out=tmp_path, eval_episodes=0)
    assert run.agent.values(np.ones(1, np.float32)) == pytest.approx(expected, abs=0.1)


def test_it_swings_the_pendulum_up(tmp_path):
    algorithm = relive.SAC(hidden=(64, 64), batch_size=128, learning_rate=3e-3, n_step=3)
    relive.train("Pendulum-v1", algorithm, steps=7_000, out=tmp_path, eval_episodes=0)
    assert np.mean(relive.evaluate(tmp_path, episodes=20)) > -250  # Random actions score -1,200.

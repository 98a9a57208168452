"""Which rewards count as sparse, and what is then chosen."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import relive
from relive import DQN, PPO
from relive.auto.evidence import weigh
from relive.auto.probe import Play
from relive.auto.profile import EnvProfile
from relive.auto.recommendation import recommend
from relive.auto.rewards import has_changing_maps, why_sparse
from relive.base.experience import Transitions
from relive.capture import Capture
from relive.policies.policy import Spaces
from relive.runs.layers import resolve
from relive.runs.settings import RunSettings

COUNT = 2_000
rng = np.random.default_rng(0)
CHOICE, TORQUE, STATE = rng.integers(4, size=COUNT), *rng.uniform(-40, 40, (2, COUNT))
RARE, NEVER = rng.random(COUNT) < 0.02, np.zeros(COUNT, bool)


def steps(reward, action=CHOICE, terminated=NEVER, obs=STATE):
    first, envs = np.arange(COUNT) % 50 == 0, np.zeros(COUNT, int)
    return Transitions(obs, action, np.float32(reward), obs, terminated, NEVER, envs, first)


SPARSE = {
    "nothing": steps(0 * STATE),
    "a decoy": steps(2 * RARE, terminated=RARE),
    "a decoy that keeps paying": steps(0.1 * (np.arange(COUNT) % 50 > 35) - 0.01),
    "a cost of time": steps(0 * STATE - 1, terminated=RARE),
    "a cost of effort": steps(5 * RARE - 1e-5 * TORQUE**2, TORQUE[:, None]),
    "effort and crashes": steps(-5 * RARE - 1e-3 * np.abs(TORQUE), TORQUE[:, None]),
    "a sure income": steps(0.5 * (CHOICE == 3)),
    "a toll on some moves": steps(-0.001 * (STATE > 0)),
}
DENSE = {
    "a distance": steps(-np.abs(STATE)),
    "a distance and effort": steps(-np.abs(STATE) - np.abs(TORQUE), TORQUE[:, None]),
    "staying alive": steps(0 * STATE + 1, terminated=RARE),
    "an income that wear spoils": steps(np.where(CHOICE < 2, 100 - 60 * RARE, -200)),
    "right or wrong at each step": steps(np.where(STATE.astype(int) % 4 == CHOICE, 1, -1)),
}


@pytest.mark.parametrize("name", [*SPARSE, *DENSE])
def test_sparse_rewards_are_told_from_dense_ones(name):
    assert bool(why_sparse((SPARSE | DENSE)[name])) == (name in SPARSE)


@pytest.mark.parametrize("episodes", [150, 500, 2_000])
@pytest.mark.parametrize("is_new", [False, True])
def test_new_maps_are_told_from_random_starts_however_long_the_play(episodes, is_new):
    """Of new maps, two thirds open with one of the 30 views that random starts have."""
    draws = np.random.default_rng(0).integers([30, 3, 10**9], size=(episodes, 3)).T
    views = np.where(is_new & (draws[1] == 0), draws[2], draws[0])
    grids = np.uint8(views[:, None] >> np.arange(147) % 32 & 1).reshape(-1, 7, 7, 3)
    played = steps(STATE, obs=grids)._replace(extras=np.ones(episodes, bool))
    assert (
        has_changing_maps(played, Spaces(Box(0, 255, (7, 7, 3), np.uint8), Discrete(4))) == is_new
    )


def chosen(space, played, **given):
    facts = EnvProfile(Spaces(space, Discrete(4)))
    evidence = weigh(facts.spaces, Play([played], 1), Capture(), given)
    return resolve(*recommend(facts, RunSettings(), 1, evidence)), evidence.decisions[-1]


def test_the_decision_is_recorded_with_its_reason():
    resolved, line = chosen(Box(-40, 40, ()), SPARSE["nothing"])
    assert resolved.algorithm.exploration_bonus == 1
    assert resolved.origins["algorithm", "exploration_bonus"].endswith("random steps earn 0")
    assert "100% of random steps earn 0" in line
    assert chosen(Box(-40, 40, ()), DENSE["a distance"])[0].algorithm.exploration_bonus == 0


def test_a_given_bonus_needs_no_algorithm(tmp_path):
    options = {"log_every": 8, "callback": lambda _: False, "eval_episodes": 0}
    run = relive.train("MountainCar-v0", exploration_bonus=0, steps=10_000, out=tmp_path, **options)
    assert "exploration_bonus = 0.0  # given" in (run.folder / "config.toml").read_text()


@pytest.mark.parametrize(("maps", "kind"), [(50, DQN), (COUNT, PPO)])
def test_ppo_takes_maps_that_change(maps, kind):
    obs = np.resize(np.random.default_rng(0).integers(5, size=(maps, 7, 7)), (COUNT, 7, 7))
    algorithm = chosen(Box(0, 255, (7, 7), np.uint8), steps(0 * STATE, obs=obs))[0].algorithm
    assert type(algorithm) is kind
    assert algorithm.exploration_bonus > 0

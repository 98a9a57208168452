import subprocess
import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from relive.base.errors import UsageError
from relive.domains.traffic.env import Signals
from relive.domains.traffic.generator import MOST_LANES, MOST_PHASES, generate, generate_city
from relive.domains.traffic.loading import load_scenario
from relive.domains.traffic.observation import Lane
from relive.domains.traffic.process import Remote
from relive.domains.traffic.signals import Control


def test_two_intersections_in_one_process_do_not_disturb_each_other(sumocfg):
    def make():
        return gym.make("relive/TrafficSignal-v0", scenario=sumocfg(), signal="J1")

    with make() as first, make() as second:
        assert data_equivalence(first.reset(seed=3), second.reset(seed=3), exact=True)
        steps = [[env.step(number % 2) for env in (first, second)] for number in range(30)]
        assert all(first.observation_space.contains(own[0]) for own, _ in steps)
    assert all(data_equivalence(*pair, exact=True) for pair in steps)
    assert [own[3] for own, _ in steps] == [False] * 29 + [True]
    assert sum(own[1] for own, _ in steps) < 0
    with pytest.raises(UsageError, match="has 3 signals"):
        gym.make("relive/TrafficSignal-v0", scenario=sumocfg())


def test_scenarios_of_different_sizes_and_lengths_step_together(sumocfg, cityflow, roadnet, flow):
    with closing(Signals([cityflow(roadnet, flow), sumocfg()], scored=True)) as env:
        env.reset(seed=0)
        for _ in range(30):
            seen, _, _, over, info = env.step(np.zeros(4, int))
    assert env.observation_space.contains(seen)
    assert over.tolist() == [False, True, True, True]
    assert np.count_nonzero(seen["lanes"][0, :, Lane.LENGTH]) == 4
    assert info["final_obs"][1]["lanes"][:, Lane.FLOW].any()
    assert not seen["lanes"][1:, :, Lane.FLOW].any()
    assert len(env.scores) == 1


def test_generated_junctions_vary_and_can_serve_every_link():
    with Remote(generate(seed=0, signals=40, seconds=10), Control(), 0) as simulation:
        signals = simulation.call("signals")
    assert len(signals) == 40
    assert {2, 3, 4, 6} <= {len(s.phases) for s in signals} <= set(range(MOST_PHASES + 1))
    assert max(len(signal.lanes) for signal in signals) <= MOST_LANES
    for signal in signals:
        for letters in zip(*(phase.state for phase in signal.phases), strict=True):
            assert set(letters) & set("Gg")


def test_a_grid_joins_its_junctions_in_both_directions():
    with Remote(load_scenario("grid:2x3:0"), Control(), 0) as simulation:
        signals = simulation.call("signals")
        simulation.call("run_programmes", 60)
    exits = {link.exit.rpartition("_")[0] for signal in signals for link in signal.links}
    assert len(signals) == 6
    assert {"J0-J1", "J1-J0", "J4-J5", "J0-J3", "J3-J0"} <= exits
    assert "J2-J3" not in exits
    with pytest.raises(UsageError, match="from 1 to 400 signals"):
        load_scenario("grid:0x4:1")


def test_a_city_fits_the_spaces_of_training():
    with Remote(generate_city(seed=0, signals=30, seconds=10), Control(), 0) as simulation:
        signals = simulation.call("signals")
    assert len(signals) == 30
    assert max(len(signal.phases) for signal in signals) <= MOST_PHASES
    assert max(len(signal.lanes) for signal in signals) <= MOST_LANES


def test_a_jam_is_the_same_street_as_a_town_with_more_traffic():
    seen = {}
    for name in ("towns:1", "jams:1"):
        with closing(Signals(name)) as env:
            env.reset(seed=0)
            seen[name] = [env.step(np.zeros(1, int))[0]["lanes"][0] for _ in range(100)][-1]
    town, jam = seen.values()
    np.testing.assert_array_equal(town[:, Lane.LENGTH], jam[:, Lane.LENGTH])
    assert jam[:, Lane.STANDING].sum() > 1.5 * town[:, Lane.STANDING].sum() > 0


def test_the_environments_and_the_shipped_controller_do_not_import_torch():
    code = (
        "import sys, relive.domains.traffic.env, relive.domains.traffic.learned as learned;"
        "learned.compare('demo', end=30, seeds=1, controllers=['learned']);"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_reward_in_hours_adds_up_to_the_delay_that_sumo_reports(cityflow, roadnet, flow):
    flow[1] |= {"endTime": 200}
    with closing(Signals(cityflow(roadnet, flow), scored=True, reward="hours")) as env:
        env.reset(seed=0)
        hours = -sum(env.step(np.zeros(1, int))[1].item() for _ in range(env.episode_steps))
    (score,) = env.scores
    assert hours * 3600 == pytest.approx(score.delay * score.vehicles, rel=0.15)


def test_each_episode_is_of_a_scenario_drawn_at_random(cases):
    names = [cases / "plain.sumocfg", cases / "pedestrian-stage.sumocfg"]
    with closing(Signals(names, draw=1, end=4)) as env:
        assert env.num_envs == 1
        seen = [env.reset(seed=seed)[0] for seed in range(8)]
    assert {each["phases"][0, :, 0].sum() for each in seen} == {2, 3}

import pytest
import torch

import relive
from relive.domains.traffic.comparison import verdict
from relive.domains.traffic.training import SHIPPED, adapt, compare, fit


def weights(run):
    return relive.load(run).policy.state_dict()


@pytest.mark.parametrize("preset", ["adapt", "meta-train"])
def test_training_resumes_exactly_in_mid_episode(preset, sumocfg, tmp_path):
    config = tmp_path / "short.toml"
    config.write_text("learning_starts = 10\nbatch_size = 8\ntrain_every = 5\nlog_every = 45")
    options = {"steps": 120, "config": config, "init_from": SHIPPED}
    whole = fit(preset, [sumocfg()], out=tmp_path / "whole", **options)
    cut = fit(preset, [sumocfg()], out=tmp_path / "cut", callback=lambda _: False, **options)
    assert cut.steps == 45
    relive.resume(cut.folder)
    torch.testing.assert_close(weights(cut.folder), weights(whole.folder), rtol=0, atol=0)
    assert not torch.equal(*(weights(run)["phase.weight"] for run in (whole.folder, SHIPPED)))


def test_the_published_method_runs_from_meta_training_to_a_verdict(sumocfg, tmp_path):
    config = tmp_path / "short.toml"
    config.write_text("learning_starts = 2\nindividual_updates = 2")
    start = fit("published", [sumocfg()], episodes=1, config=config, out=tmp_path / "meta")
    run = adapt(sumocfg(), start.folder, out=tmp_path / "adapted")
    assert run.steps == start.steps == 3 * 60 / 10
    assert "loss" in start.metrics[-1]
    assert compare(sumocfg(), run=run.folder, seeds=1, controllers=["learned"]).scores["learned"]


def test_the_shipped_weights_beat_fixed_plans_on_a_real_crossing(data):
    scenario = data / "traffic/sumo/cologne1"
    scores = compare(scenario, seeds=1, controllers=["webster", "learned"]).scores
    assert scores["learned"][0].vehicles == 2015
    assert scores["learned"][0].delay < 0.7 * scores["webster"][0].delay


def test_the_shipped_weights_do_not_starve_an_overloaded_approach(data):
    scenario = data / "traffic/cityflow/ngsim_lsr_inter_4_3600_1364"
    scores = compare(scenario, seeds=1, controllers=["actuated", "learned"]).scores
    assert scores["learned"][0].delay < 1.5 * scores["actuated"][0].delay


def test_the_verdict_is_plain_whoever_wins():
    text = verdict({"fixed": [50, 52], "actuated": [20, 22], "learned": [30, 31]})
    assert "beats the existing plan: 30.5 s of delay a vehicle against 51.0 s" in text
    assert "loses to actuated control, the best baseline" in text
    assert text.endswith("Lowest mean delay: actuated control, 21.0 s.")
    assert "not clearly better or worse" in verdict({"fixed": [50, 52], "learned": [20, 60]})


def test_adapting_keeps_the_first_weights_unless_it_improves_on_them(sumocfg, tmp_path):
    config = tmp_path / "ruinous.toml"
    config.write_text("learning_rate = 1\nbatch_size = 8\neval_episodes = 3")
    run = adapt(sumocfg(end=200), config=config, out=tmp_path / "run")
    torch.testing.assert_close(weights(run.folder), weights(SHIPPED), rtol=0, atol=0)
    assert sum(relive.evaluate(run.folder, episodes=3)) > sum(
        relive.evaluate(run.folder, episodes=3, best=False)
    )

import itertools
import signal
from dataclasses import replace

import pytest
import torch

import relive
from relive.domains.traffic.hooks import causes_less_delay
from relive.domains.traffic.learned import MARGIN, SHIPPED, compare, sensing_of
from relive.domains.traffic.networks import policy_of
from relive.domains.traffic.scores import Score
from relive.domains.traffic.training import adapt_network, fit
from relive.domains.traffic.verdicts import is_clear_gain, judge, verdict
from relive.runs.folder import RunFolder
from relive.training.evaluator import Evaluator


def weights(run):
    return relive.load(run).policy.state_dict()


@pytest.mark.parametrize("preset", ["adapt", "meta-train"])
def test_training_resumes_exactly_in_mid_episode(preset, sumocfg, tmp_path):
    config = tmp_path / "short.toml"
    config.write_text("learning_starts = 10\nbatch_size = 8\ntrain_every = 5\nlog_every = 45")
    options = {"steps": 120, "config": config, "init_from": SHIPPED, "eval_episodes": 0}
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
    run = adapt_network(sumocfg(), start.folder, out=tmp_path / "adapted")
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
    text = verdict({"fixed": [50, 52], "actuated": [20.5, 21.5], "learned": [30, 31]})
    assert "beats the existing plan: 30.5 s of delay a vehicle against 51.0 s" in text
    assert "loses to actuated control, the best baseline" in text
    assert text.endswith("Lowest mean delay: actuated control, 21.0 s.")
    assert "not clearly better or worse" in verdict({"fixed": [50, 52], "learned": [20, 60]})
    assert "not clearly better or worse" in verdict(
        {"fixed": [50, 52, 51], "learned": [20, 51, 50]}
    )


def test_adapting_keeps_the_first_weights_unless_it_improves_on_them(sumocfg, tmp_path):
    config = tmp_path / "ruinous.toml"
    config.write_text("learning_rate = 1\nbatch_size = 8\neval_episodes = 3")
    run = adapt_network(
        sumocfg(end=200), config=config, out=tmp_path / "run", control={"margin": 100}
    )
    torch.testing.assert_close(weights(run.folder), weights(SHIPPED), rtol=0, atol=0)
    assert sum(relive.evaluate(run.folder, episodes=3)) > sum(
        relive.evaluate(run.folder, episodes=3, best=False)
    )


def test_a_controller_at_fault_has_no_win():
    plain = Score(20, 40, 100, 0, 0, 1, 0, 0, {})
    for fault, words in [
        ({"violations": {"short walks at 'C'": 1}}, "short walks at 'C'"),
        ({"removed": 5}, "SUMO removed 5 vehicles"),
        ({"left_waiting": 3}, "3 were left waiting"),
    ]:
        text = judge({"fixed": [plain], "learned": [replace(plain, delay=10, **fault)]})
        assert "beats" not in text
        assert words in text
        assert "of the others: the existing plan" in text


def test_a_gain_at_the_pedestrians_expense_is_none():
    fair = Score(20, 40, 100, 0, 0, 1, 0, 0, {}, pedestrians=25, pedestrian_delay=20)
    text = judge({"fixed": [fair], "learned": [replace(fair, delay=10, pedestrian_delay=110)]})
    assert "loses to the existing plan, the best baseline: 30.0 s" in text


@pytest.mark.parametrize("interrupted", [False, True])
def test_weights_that_won_their_trials_by_luck_are_not_kept(
    interrupted, sumocfg, tmp_path, monkeypatch
):
    rising = itertools.count()
    monkeypatch.setattr(Evaluator, "_score", lambda *_: {"eval_return": float(next(rising))})
    config = tmp_path / "ruinous.toml"
    config.write_text("learning_rate = 1\nbatch_size = 8\nlog_every = 60")
    options = {"config": config, "out": tmp_path / "run", "control": {"margin": 100}}
    if interrupted:
        with pytest.raises(KeyboardInterrupt):
            adapt_network(
                sumocfg(end=100), callback=lambda _: signal.raise_signal(signal.SIGINT), **options
            )
        relive.resume(tmp_path / "run")
    else:
        adapt_network(sumocfg(end=100), **options)
    torch.testing.assert_close(weights(tmp_path / "run"), weights(SHIPPED), rtol=0, atol=0)


def test_the_final_check_runs_on_generated_towns(monkeypatch):
    monkeypatch.setattr("relive.domains.traffic.env.TOWN_SECONDS", 40)
    shipped = policy_of(SHIPPED)
    assert not causes_less_delay({"scenarios": ["towns:1"]}, shipped, shipped)


def test_python_gets_the_settings_of_the_command(sumocfg, tmp_path):
    options = {"steps": 30, "env_args": {"scenarios": [str(sumocfg())]}}
    direct = relive.train("relive/Traffic-v0", out=tmp_path / "direct", **options)
    command = fit("train", [sumocfg()], steps=30, out=tmp_path / "command")
    ours, theirs = (RunFolder(run.folder).read_config() for run in (direct, command))
    assert (ours.algorithm, ours.env_args) == (theirs.algorithm, theirs.env_args)
    assert (ours.algorithm.train_every, ours.env_args["margin"]) == (3, MARGIN)


def test_a_gain_must_stand_out_from_the_seeds_spread():
    assert is_clear_gain([19, 28, 38, 19], [20, 30, 40, 20])
    assert not is_clear_gain([19, 31, 10, 21], [20, 30, 40, 20])
    assert not is_clear_gain([20, 30], [20, 30])


@pytest.mark.parametrize("stored", ["", "final_learning_rate_scale = 0"])
def test_an_extended_run_learns(stored, sumocfg, tmp_path):
    config = tmp_path / "short.toml"
    config.write_text(f"learning_starts = 10\nbatch_size = 8\n{stored}")
    run = fit("train", [sumocfg()], steps=60, config=config, out=tmp_path / "run")
    before, after = weights(run.folder), weights(relive.resume(run.folder, steps=120).folder)
    assert not torch.equal(before["phase.weight"], after["phase.weight"])


def test_a_run_from_before_the_margin_keeps_its_free_choice(sumocfg, tmp_path):
    run = fit("train", [sumocfg()], steps=30, out=tmp_path / "run")
    assert sensing_of(run.folder) == {"margin": MARGIN}
    config = run.folder / "config.toml"
    config.write_text(config.read_text().partition("\n")[2].replace(f"margin = {MARGIN}", ""))
    further = fit("train", [sumocfg()], steps=30, init_from=run.folder, out=tmp_path / "further")
    assert sensing_of(run.folder) == sensing_of(further.folder) == {}


def test_webster_beats_the_existing_plan_of_the_demo():
    scores = compare("demo", seeds=1, controllers=["fixed", "webster"]).scores
    assert scores["webster"][0].delay < scores["fixed"][0].delay

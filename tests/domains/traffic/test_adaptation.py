import json
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch

import relive
from relive.base.errors import UsageError
from relive.cli.main import main
from relive.domains.traffic import actor_critic, adaptation
from relive.domains.traffic.adaptation import adapt
from relive.domains.traffic.coefficients import from_table, merged, names_for, to_table
from relive.domains.traffic.learned import MARGIN, SHIPPED, compare, sensing_of, watch
from relive.domains.traffic.rounds import Rounds
from relive.domains.traffic.scores import Score
from relive.domains.traffic.signals import Control
from relive.domains.traffic.training import adapt_network, fit
from relive.domains.traffic.verdicts import is_improvement

RESTLESS = {"margin": 0, "interval": 2, "coefficients": {"stay": -1.5}}


def test_adapting_mends_a_poor_start_and_the_run_holds_the_result(cases, sumocfg, tmp_path):
    scenario, out = sumocfg(end=300), tmp_path / "run"
    result = adapt(scenario, control=RESTLESS, episodes=24, out=out)
    assert (result.kept, result.episodes) == (True, 24)
    before, after = (
        compare(scenario, seeds=1, controllers=["learned"], **options)
        for options in (RESTLESS, {"run": out})
    )
    assert after.scores["learned"][0].delay < 0.9 * before.scores["learned"][0].delay
    assert not after.notices()
    torch.testing.assert_close(*(relive.load(run).policy.state_dict() for run in (out, SHIPPED)))

    elsewhere = compare(cases / "plain.sumocfg", run=out, seeds=1, controllers=["learned"])
    assert "not adapted to 1 of the signals" in elsewhere.notices()[0]
    with pytest.raises(UsageError, match="is the run to start from"):
        adapt(scenario, out, out=out, overwrite=True)
    with pytest.raises(UsageError, match="already holds a run"):
        adapt(scenario, out=out)


def test_coefficients_that_are_worse_are_not_kept(sumocfg, tmp_path, monkeypatch, capsys):
    def ruin(self, _):
        self.table = -self.table

    monkeypatch.setattr(actor_critic.ActorCritic, "learn", ruin)
    words = [str(sumocfg(end=100)), "--episodes", "1", "--out", str(tmp_path / "run"), "--json"]
    assert main(["traffic", "adapt", *words]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["delay_after"] > result["delay_before"]
    assert not result["kept"]
    assert sensing_of(tmp_path / "run") == sensing_of(None)


def test_an_interrupt_ends_the_learning_and_saves_a_run(sumocfg, tmp_path, caplog):
    options = {"control": {"margin": 0}, "show": lambda _: signal.raise_signal(signal.SIGINT)}
    result = adapt(sumocfg(), episodes=40, out=tmp_path / "run", **options)
    assert result.episodes == 4
    assert "Another Ctrl-C would discard it" in caplog.text
    with pytest.raises(UsageError, match="To learn further: relive traffic adapt SCENARIO --run"):
        relive.resume(result.folder)


def test_adapting_some_signals_keeps_the_others(town, sumocfg, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(adaptation, "is_improvement", lambda *_: True)
    monkeypatch.setattr(adaptation, "FINAL_SEEDS", range(1))
    signals = Rounds(town, Control()).signals
    own = from_table(signals[:1], to_table(signals[:1], {"stay": 0.7, "lane 0: waiting": 2}, False))
    control = {"margin": 0, "coefficients": own, "signals": (signals[1].id,)}
    run = adapt(sumocfg(), control=control, episodes=1, out=tmp_path / "run").folder
    stored = sensing_of(run)["coefficients"]
    assert len(stored["signals"]) == 2
    assert from_table(signals[:1], to_table(signals[:1], stored, False)) == own
    caplog.clear()
    watch(sumocfg(), tmp_path / "film.gif", run=run, seconds=2)
    assert "not adapted to 1 of the signals" in caplog.text


def test_merged_coefficients_leave_each_signal_as_it_was():
    earlier = {"signals": ["a", "b"], "stay": [1, 2], "yields": 3, "lane 9: waiting": [4, 5]}
    own = {"signals": ["a"], "stay": [6], "yields": [7], "lane 0: waiting": [8]}
    assert merged(earlier, own, routes=False) == {
        "signals": ["a", "b"],
        "stay": [6, 2],
        "yields": [7, 3],
        "lane 0: waiting": [8, 0],
        "lane 9: waiting": [0, 5],
    }


@pytest.mark.parametrize("verb", ["compare", "adapt", "adapt --network", "watch --out film.gif"])
def test_weights_without_their_config_are_refused(verb, sumocfg, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    copy = shutil.copy(SHIPPED, tmp_path)
    assert main(["traffic", *verb.split(), str(sumocfg()), "--run", copy]) == 2
    assert "config.toml" in capsys.readouterr().err


def test_weights_without_their_config_run_with_a_given_margin(sumocfg, tmp_path):
    copied, shipped = (
        compare(sumocfg(), seeds=1, controllers=["learned"], margin=MARGIN, **options).scores
        for options in ({"run": shutil.copy(SHIPPED, tmp_path)}, {})
    )
    assert copied == shipped


def test_a_network_never_trains_under_an_adapted_margin_of_0(sumocfg, tmp_path):
    options = {"control": {"margin": 0}, "eval_episodes": 0, "out": tmp_path / "run"}
    run = fit("adapt", [sumocfg()], steps=3, **options).folder
    with pytest.raises(UsageError, match="the network has no say"):
        adapt_network(sumocfg(), run, out=tmp_path / "refused")
    further = fit("train", [sumocfg()], steps=3, init_from=run, out=tmp_path / "further")
    assert sensing_of(further.folder) == {"margin": MARGIN}


def test_less_delay_does_not_make_up_for_a_fault():
    before = [Score(delay, 40, 100, 0, 0, 1, 0, 0, {}) for delay in (20, 21, 22)]
    after = [replace(score, delay=score.delay / 2) for score in before]
    assert is_improvement(after, before)
    for fault in {"left_waiting": 1}, {"violations": {"long reds": 1}}, {"removed": 9}:
        assert not is_improvement([*after[:2], replace(after[2], **fault)], before)


def test_the_horizon_follows_how_long_a_deviation_lasts():
    noise = np.random.default_rng(0).standard_normal((10_000, 2, 200))
    costs = actor_critic.discounted(noise, np.array([[0.5], [0.98]]))
    # The second's autocorrelation sums to 1 / (1 - 0.98 * (1 - 1 / 600)), which is 46.
    assert actor_critic.horizons(costs, interval=1) == pytest.approx([20, 2.5 * 46], rel=0.1)


def test_advantages_are_the_surprises_of_a_linear_system():
    shocks = np.random.default_rng(0).standard_normal((5_000, 1, 4, 1))
    found = actor_critic.advantages(actor_critic.discounted(shocks, 0.8), np.array([5.0]))
    # With a discount of 0.95, a shock costs 1 / (1 - 0.95 * 0.8) in all. GAE's factor is 0.8.
    expected = actor_critic.discounted(-shocks[:0:-1, ..., 0] / 0.24, 0.8)[::-1]
    np.testing.assert_allclose(found, expected, atol=0.1 * expected.std())


def test_coefficients_survive_storage_and_mistakes_are_named(town):
    signals = Rounds(town, Control()).signals
    table = np.random.default_rng(0).normal(size=(3, len(names_for(signals)))).round(3)
    stored = from_table(signals, table)
    np.testing.assert_array_equal(to_table(signals[::-1], stored, False), table[::-1])
    for given, words in [
        ({"stai": 1}, "Did you mean 'stay'"),
        ({"stay": "1"}, "must be a number"),
        ({"stay": float("nan")}, "must be a number"),
        (stored | {"stay": [1, 2]}, "one for each"),
    ]:
        with pytest.raises(UsageError, match=words):
            to_table(signals, given, False)

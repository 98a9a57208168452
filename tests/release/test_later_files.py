"""What f6ceb6f wrote still loads, means the same, and goes on."""

import json
import shutil
import tomllib

import numpy as np
import pytest
from release.cases import flat, unflat
from release.later_cases import CASES, LATER, LOG, WEIGHTS_ONLY, answers_of

import relive
from relive.cli.main import main


def settings_of(folder, section):
    return tomllib.loads((folder / "config.toml").read_text())[section]


@pytest.mark.parametrize("name", CASES)
def test_an_agent_acts_and_values_as_it_did(name):
    with np.load(LATER / f"{name}.npz") as file:
        arrays = dict(file)
    found = answers_of(relive.load(LATER / name), unflat("observation", arrays), CASES[name].seats)
    expected = flat("answer", unflat("answer", arrays))
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_allclose(found[key], array, rtol=1e-4, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", [name for name in CASES if name not in WEIGHTS_ONLY])
def test_a_run_resumes_with_its_settings(name, tmp_path):
    case, copy = CASES[name], shutil.copytree(LATER / name, tmp_path / name)
    before = [json.loads(line) for line in (copy / "metrics.jsonl").read_text().splitlines()]
    again = {"env": case.env} if case.env else {"data": LOG}
    run = relive.resume(copy, steps=before[-1]["step"] + 128, **again)
    assert run.steps >= before[-1]["step"] + 128
    assert run.metrics[: len(before)] == before
    old, new = (settings_of(folder, case.algorithm) for folder in (LATER / name, copy))
    old.pop("final_learning_rate_scale")  # An extended run keeps some of its rate.
    assert {key: old[key] for key in old.keys() & new.keys()}.items() <= new.items()
    latest = [(folder / "weights.safetensors").read_bytes() for folder in (LATER / name, copy)]
    assert latest[0][-256:] != latest[1][-256:]


def test_an_estimate_leaves_out_the_episodes_that_the_run_learned_from():
    assert relive.offline.estimate(LATER / "bcq", LOG).episodes == 5


def test_a_search_goes_on(tmp_path):
    copy = shutil.copytree(LATER / "search", tmp_path / "search")
    before = json.loads((copy / "search.json").read_text())["trials"]
    tune = "tune ppo CartPole-v1 --minutes 5 --trials 2 --steps 256 --eval-episodes 1 --jobs 1"
    assert main([*tune.split(), "--out", str(copy)]) == 0
    assert json.loads((copy / "search.json").read_text())["trials"] == before
    assert relive.train("CartPole-v1", config=copy / "best.toml", out=tmp_path / "run").steps == 256

"""What the release wrote still loads, means the same, and goes on."""

import json
import shutil
import tomllib
from copy import deepcopy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from release.cases import CASES, FIXTURES, actions_of, draws_from, flat, policy_routes, unflat

import relive
from relive.base.peers import Peers
from relive.domains.routing.labels import Labelling, Labels
from relive.learners.imitation import Imitation
from relive.policies.inputs import update_statistics
from relive.policies.policy import Spaces
from relive.replay import Replay
from relive.runs.weights import PolicyFactory

STORES = ["uniform", "shuffled", "proportional", "rank", "greedy", "frames"]


def stored(name):
    with np.load(FIXTURES / f"{name}.npz") as arrays:
        return dict(arrays)


def assert_same(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        close = {"rtol": tolerance, "atol": tolerance} if array.dtype.kind == "f" else {"rtol": 0}
        np.testing.assert_allclose(found[key], array, err_msg=key, strict=True, **close)


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("which", ["best", "latest"])
@pytest.mark.parametrize("name", CASES)
def test_an_agent_acts_as_it_did(name, which):
    arrays, encoder = stored(f"runs/{name}"), CASES[name].make_encoder()
    agent = relive.load(FIXTURES / "runs" / name, encoder=encoder, best=which == "best")
    found = actions_of(agent, unflat("observation", arrays))
    assert_same(found, flat("action", unflat(f"{which}/action", arrays)), 1e-5)


@pytest.mark.parametrize("name", CASES)
def test_a_run_resumes_with_its_settings_and_open_episodes(name, tmp_path, caplog):
    case, original = CASES[name], FIXTURES / "runs" / name
    copy = shutil.copytree(original, tmp_path / name)
    before = metrics(original)
    steps = before[-1]["step"] * 3 // 2
    env = None if isinstance(case.env, str) else case.env
    run = relive.resume(copy, steps=steps, env=env, encoder=case.make_encoder())

    assert run.steps == steps
    assert run.metrics[: len(before)] == before
    assert not [message for message in caplog.messages if "fresh episodes" in message]
    old, new = (
        tomllib.loads((folder / "config.toml").read_text())[case.algorithm]
        for folder in (original, copy)
    )
    assert {key: new.get(key) for key in old} == old
    old, new = (
        torch.nn.utils.parameters_to_vector(agent.policy.parameters())
        for folder in (original, copy)
        for agent in [relive.load(folder, encoder=case.make_encoder(), best=False)]
    )
    assert new.isfinite().all()
    assert not torch.equal(old, new)


def test_a_float_image_that_was_stored_without_statistics_stays_raw():
    spaces = Spaces(Box(0, 9, (1, 8, 8)), Discrete(2))
    built = PolicyFactory(relive.DQN(normalize_observations=True, hidden=()), spaces).build()
    stored = {name: one for name, one in built.state_dict().items() if ".inputs." not in name}
    images = np.random.default_rng(0).uniform(0, 9, (50, 1, 8, 8)).astype(np.float32)
    for policy in deepcopy(built), built:  # A target network is a copy.
        policy.load_state_dict(stored)
        update_statistics(policy, images, Peers())
        assert policy.encoder.inputs(torch.tensor(images)).equal(torch.tensor(images))


def test_a_config_trains_as_it_did_under_a_preset_with_later_settings(tmp_path):
    pytest.importorskip("ale_py")
    config = FIXTURES / "runs/dqn-priorities/config.toml"
    short = {"steps": 48, "num_envs": 1, "eval_episodes": 0}
    algorithm = relive.DQN(clip_rewards=True)
    run = relive.train("ALE/Pong-v5", algorithm, config=config, out=tmp_path, **short)
    settings = tomllib.loads((run.folder / "config.toml").read_text())["dqn"]
    assert (settings["bins"], settings["noise_hold"], settings["layer_norm"]) == (0, 1, False)
    assert not any(settings[name] for name in ("image_shift", "orthogonal_filters", "weight_decay"))


@pytest.mark.parametrize("name", STORES)
def test_a_store_holds_and_draws_what_it_did(name):
    replay = Replay.load(FIXTURES / "stores" / f"{name}.replay")
    assert_same(draws_from(replay), stored(f"stores/{name}"), 1e-6)


def test_labels_read_as_they_did_and_count_as_finished(tmp_path):
    labels = Labels(FIXTURES / "labels")
    points, tours = zip(*(labels[index] for index in range(len(labels))), strict=True)
    assert_same({"points": np.stack(points), "tours": np.stack(tours)}, stored("labels"), 0)

    copy, labelled = shutil.copytree(FIXTURES / "labels", tmp_path / "labels"), []
    Labelling(count=12, stops=14).write(copy, labelled.append)
    assert not labelled


def test_labels_train_a_policy(tmp_path):
    run = relive.train(
        "relive/Route-v0",
        Imitation(batch_size=8, capacity=64, reuse=0.5),
        env_args={"labels": str(FIXTURES / "labels")},
        steps=64,
        num_envs=2,
        eval_episodes=0,
        out=tmp_path,
    )
    assert np.isfinite(run.metrics[-1]["policy_loss"])


def test_routing_weights_give_the_routes_that_they_gave():
    assert_same(policy_routes(FIXTURES / "pointer.safetensors"), stored("pointer"), 0)

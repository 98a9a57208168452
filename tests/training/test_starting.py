"""Settings, spaces and first weights that must go together."""

import dataclasses
import inspect
import tomllib
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stranger_envs import TINY, Cue, tiny
from toy_envs import Aim

import relive
from relive.base.errors import UsageError
from relive.learners.reinforce import Reinforce
from relive.training import devices


def config_of(run):
    return tomllib.loads((run.folder / "config.toml").read_text())


def test_init_from_takes_the_layers_and_reports_its_source_and_score(tmp_path):
    ppo = dataclasses.replace(TINY, activation="relu", normalize_observations=False)
    first, seen = tiny(Cue, tmp_path / "first", ppo), []
    second = tiny(
        Cue, tmp_path / "second", relive.PPO(), init_from=first.folder, callback=seen.append
    )
    assert seen == second.metrics[1:]
    assert config_of(second)["init_from"] == str(first.folder)
    assert config_of(second)["ppo"]["hidden"] == [8]
    assert second.metrics[0]["step"] == 0
    assert second.metrics[0]["eval_return"] == first.metrics[-1]["eval_return"]
    with pytest.raises(UsageError, match="need the activation relu"):
        tiny(Cue, tmp_path / "third", relive.PPO(activation="tanh"), init_from=first.folder)


def test_init_from_names_the_setting_that_does_not_fit(tmp_path):
    start = partial(tiny, Aim, steps=8, eval_episodes=0)
    first = start(tmp_path / "first", relive.SAC(hidden=(8,), damp_spikes=True, action_gain=3))
    for name, other in {"action_gain": 1.0, "damp_spikes": False}.items():
        with pytest.raises(UsageError, match=f"one with {name}=.*, not {other}"):
            start(tmp_path / name, relive.SAC(**{name: other}), init_from=first.folder)


def test_init_from_keeps_the_action_scale_or_refuses(tmp_path):
    start = partial(tiny, Aim, eval_episodes=0)
    first = start(tmp_path / "first", Reinforce())
    second = start(tmp_path / "second", relive.PPO(), init_from=first.folder, steps=1)
    obs = np.float32([1500, 2500])
    assert second.agent.act(obs).tolist() == first.agent.act(obs).tolist()
    scaled = start(tmp_path / "scaled", relive.PPO(normalize_observations=False))
    with pytest.raises(UsageError, match="to be scaled"):
        start(tmp_path / "third", Reinforce(), init_from=scaled.folder)


def keyed(order="za", start=0):
    space = spaces.Dict([(key, spaces.Discrete(3, start=start)) for key in order])
    return Cue(space, lambda cue, _: {"a": 1 - cue, "z": cue})


def test_spaces_are_matched_by_key_and_meaning(tmp_path):
    run = tiny(keyed, tmp_path / "run")
    reordered, shifted = partial(keyed, "az"), partial(keyed, start=-1)
    assert relive.evaluate(run.agent, reordered) == relive.evaluate(run.folder, keyed)
    with pytest.raises(UsageError, match="was made for"):
        relive.evaluate(run.agent, shifted)
    for env, message in (reordered, "in that order"), (shifted, "was made for"):
        with pytest.raises(UsageError, match=message):
            relive.resume(run.folder, env=env)
        with pytest.raises(UsageError, match=message):
            tiny(env, tmp_path / "next", init_from=run.folder)


def test_replace_chooses_only_what_it_changes():
    changed = dataclasses.replace(relive.PPO(clip=0.2), gamma=0.9, epochs=10)
    assert changed.chosen() == {"clip": 0.2, "gamma": 0.9, "epochs": 10}


@pytest.mark.parametrize(
    ("make", "own"),
    [
        (lambda: relive.PPO(n_steps=64), "rollout_steps"),
        (lambda: relive.DQN(n_steps=3), "n_step"),
        (lambda: relive.DQN(buffer_size=9), "capacity"),
        (lambda: relive.SAC(ent_coef=1), "temperature"),
        (lambda: relive.train("CartPole-v1", total_timesteps=9), "steps"),
    ],
)
def test_an_sb3_name_gets_relives(make, own):
    with pytest.raises(UsageError, match=f"is '{own}' here"):
        make()


@pytest.mark.parametrize("name", ["PPO", "DQN", "SAC"])
def test_every_argument_of_sb3s_is_a_setting_or_gets_advice(name):
    theirs = inspect.signature(getattr(pytest.importorskip("stable_baselines3"), name)).parameters
    kind = getattr(relive, name)
    for argument in theirs.keys() - {
        *inspect.signature(kind.__init__).parameters,
        "_init_setup_model",
    }:
        with pytest.raises(UsageError, match=r"'\. (?!Choose from|Did you mean)"):
            kind(**{argument: 1})
    with pytest.raises(UsageError, match=r"relive\.train\(env"):
        kind("MlpPolicy", "CartPole-v1")


def test_none_is_passed_on_also_on_resume(tmp_path):
    seen = []
    make = lambda size=3: seen.append(size) or Cue()  # noqa: E731
    tiny(make, tmp_path, env_args={"size": None})
    relive.resume(tmp_path, env=make, steps=96)
    assert set(seen) == {None}


def test_first_weights_do_not_depend_on_the_callers_threads(tmp_path):
    before, runs = torch.get_num_threads(), []
    for count in 1, 2:
        torch.set_num_threads(count)
        runs.append(tiny(Cue, tmp_path / str(count), relive.PPO(hidden=(256, 256)), steps=1))
    torch.set_num_threads(before)
    assert len({(run.folder / "weights.safetensors").read_bytes() for run in runs}) == 1
    assert "threads" not in config_of(runs[1])["run"]


def test_a_network_beyond_the_machine_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"memory.*Lower hidden"):
        tiny(Cue, tmp_path / "run", relive.PPO(hidden=(10**6, 10**6)))
    assert not (tmp_path / "run").exists()


def test_a_torch_without_its_private_test_trains_in_float32(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert not devices._has_bfloat16()


def test_a_gpu_is_deterministic_within_a_run_and_gets_its_generator_back(monkeypatch):
    generator = ["the caller's"]
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr(torch.cuda, "device", lambda _: torch.no_grad())
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda _: generator[-1])
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, _: generator.append(state))
    monkeypatch.setattr(torch.cuda, "manual_seed", generator.append)
    with devices.reproducible_on(torch.device("cuda:0"), 7):
        assert torch.are_deterministic_algorithms_enabled()
    assert not torch.are_deterministic_algorithms_enabled()
    assert generator == ["the caller's", 7, "the caller's"]

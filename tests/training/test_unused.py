"""What the user sets, in a call, a file or a stored run's config, is used or refused."""

import re

import pytest
from exact_problems import corridor, write_rows

import relive
from relive import DQN, PPO, SAC, offline
from relive.base.errors import UsageError

BRIEF = {"steps": 8, "eval_episodes": 0, "preset": None}


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        (DQN(priority_alpha=0.7), {}, "priority_alpha has no effect with sampler='uniform'"),
        (DQN(sampler="rank", priority_aging=1), {}, "priority_aging has no effect"),
        (DQN(burn_in=2), {}, "burn_in has no effect with memory=0"),
        (DQN(quantiles=5, huber=True), {}, "huber has no effect with quantiles=5"),
        (DQN(logged_share=0.2), {}, "logged_share has no effect without data"),
        (PPO(sequence_length=4), {}, "sequence_length has no effect"),
        (PPO(), {"actor_timeout": 5}, "actor_timeout has no effect with actors=0"),
    ],
)
def test_a_setting_without_effect_is_refused(algorithm, options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        relive.train("CartPole-v1", algorithm, out=tmp_path / "run", **BRIEF, **options)
    assert not (tmp_path / "run").exists()


def test_an_offline_run_refuses_the_settings_of_a_replay_buffer(tmp_path):
    log = write_rows(tmp_path / "log.csv", corridor().rows(20, 0))
    with pytest.raises(UsageError, match="train_every has no effect in an offline run"):
        offline.train(log, offline.BCQ(train_every=4), steps=2, out=tmp_path / "run")


def test_a_default_an_ablation_and_a_runs_own_config_are_taken(tmp_path):
    (file := tmp_path / "per.toml").write_text('[dqn]\nsampler = "rank"\npriority_alpha = 0.7')
    ablation = DQN(sampler="uniform", burn_in=DQN.burn_in)
    first = relive.train("CartPole-v1", ablation, config=file, out=tmp_path / "first", **BRIEF)
    own = first.folder / "config.toml"
    assert "priority_alpha = 0.7" in own.read_text()
    assert relive.train("CartPole-v1", config=own, out=tmp_path / "second").steps == 8
    assert relive.resume(first.folder, steps=12).steps == 12


@pytest.mark.parametrize(
    ("env", "algorithm", "edits"),
    [
        ("Pendulum-v1", PPO(), {"initial_std": 0.1, "activation": '"relu"', "actors": 1}),
        ("Pendulum-v1", SAC(), {"temperature": 0.5, "burn_in": 1, "exploration_bonus": 1}),
        ("CartPole-v1", DQN(), {"normalize_rewards": "false", "hidden": [3]}),
    ],
)
def test_an_edit_that_a_checkpoint_cannot_follow_is_refused(env, algorithm, edits, tmp_path):
    file = relive.train(env, algorithm, out=tmp_path / "run", **BRIEF).folder / "config.toml"
    text = file.read_text().partition("\n")[2]
    for name, value in edits.items():
        file.write_text(re.sub(f"(?m)^{name} = .*", f"{name} = {value}", text))
        with pytest.raises(UsageError, match=f"has another {name}"):
            relive.resume(file.parent, steps=16)

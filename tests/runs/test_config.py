import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relive import DQN, PPO
from relive.base import plugins
from relive.base.errors import UsageError
from relive.runs.config import Config
from relive.runs.config_file import read_layer
from relive.runs.layers import Layer, Rank, found, preset_layers

CLEAN = '[run]\nsteps = 500\n[dqn]\nlearning_rate = 0.01\nsampler = "rank"\n'


def resolve(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Config.resolve(
        DQN, [*preset_layers("CartPole-v1", "dqn", "default"), read_layer(path, DQN)]
    )


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "# My settings\n\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.upper(),
        'steps = 5e2\nlearning-rate = 1e-2\nsampler = "rank"',
        CLEAN + "[ppo]\nclip = 0.1",
    ],
)
def test_a_file_as_people_type_it_reads_like_the_clean_one(content, tmp_path):
    config = resolve(tmp_path / "typed.toml", content)
    assert config == resolve(tmp_path / "clean.toml", CLEAN)
    assert (config.run.steps, config.algorithm.learning_rate) == (500, 0.01)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[dqn]\nlerning_rate = 1", "no setting 'lerning_rate'. Did you mean 'learning_rate'"),
        ("[dqn]\nsteps = 1", r"steps belongs to .*\[run\]"),
        ("[dqm]\ngamma = 1", r"no section \[dqm\]. Did you mean 'dqn'"),
        ("[ppo]\ngamma = 1", "none for dqn"),
        ('algorithm = "ppo"', "is for ppo"),
        ("gamma = 0,9", "line 1.*decimal point"),
        ("My settings\ngamma = 1", "line 1.*# before comments"),
        ("gamma = 2", "gamma must be at least 0 and at most 1"),
        ("gamma = 1\n[dqn]\nGamma = 0", "gamma is set twice"),
        ("steps = 5\nminutes = 5", "not both"),
        ("format = 3", "Upgrade relive"),
        ("hidden = " + "[" * 5000, "too deeply|not valid TOML"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (b"#" * 2_000_000, "over 1 MB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_names_its_fault(content, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        resolve(tmp_path / "bad.toml", content)


names = st.sampled_from(
    ["steps", "hidden", "sampler", "run", "dqn", "env_args", "format", "env", "x"]
)
values = st.sampled_from(
    ["1", "-1", "1e999", "nan", '"a"', "[1]", "[[]]", "{a=1}", "true", "1979-05-27"]
)


@given(
    st.lists(
        st.builds("{} = {}".format, names, values) | names.map("[{}]".format) | st.text(),
        max_size=4,
    )
)
def test_any_text_gives_a_config_that_round_trips_or_a_message(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "fuzzed.toml"
    config = None
    with contextlib.suppress(UsageError):
        config = resolve(path, "\n".join(lines))
    if config:
        path.write_text(config.to_toml())
        assert Config.read(path).to_toml() == config.to_toml()


def with_preset(kind, *layers, env="CartPole-v1", preset="default"):
    return Config.resolve(kind, [*preset_layers(env, kind.name, preset), *layers])


def test_later_layers_win_and_a_budget_replaces_the_other_kind():
    caller = Layer(Rank.CALLER, "given", {"minutes": 2}, {"epochs": 4})
    config = with_preset(PPO, caller, Layer(Rank.FILE, "file", {}, {"epochs": 3, "clip": 0.3}))
    ppo = config.algorithm
    assert (ppo.epochs, ppo.clip, ppo.gamma) == (4, 0.3, 0.98)
    assert (config.run.steps, config.run.minutes) == (None, 2)
    assert with_preset(PPO, preset=None).algorithm == PPO()
    with pytest.raises(UsageError, match="no ppo preset 'tund'"):
        with_preset(PPO, preset="tund")


def test_the_file_says_where_each_value_came_from_and_keeps_that():
    given = Layer(Rank.CALLER, "file a\n#b.toml", {"seed": 3}, env_args={"a b": {"c": [None]}})
    text = with_preset(PPO, given, found("it is odd", algorithm={"memory": 2})).to_toml()
    assert {
        "seed = 3  # file a b.toml",
        "gamma = 0.98  # preset tuned",
        "memory = 2  # chosen: it is odd",
        "dual_clip = 0.0  # default",
        "num_envs = 8  # default for ppo",
    } <= set(text.splitlines())
    assert Config.from_toml(text).env_args == {"a b": {"c": [None]}}
    assert Config.from_toml(text).origins["algorithm", "memory"] == "chosen: it is odd"


def test_a_conflict_drops_the_presets_value_and_never_the_users():
    def on_atari(**settings):
        given = Layer(Rank.CALLER, "given", algorithm=DQN(**settings).chosen())
        return with_preset(DQN, given, env="ALE/Pong-v5").algorithm

    assert on_atari(bins=51, normalize_rewards=False).bins == 51
    assert on_atari().bins > on_atari(quantiles=8).bins == 0
    with pytest.raises(UsageError, match="bins"):
        on_atari(bins=51, quantiles=8)


@pytest.mark.parametrize("name", plugins.installed("algorithm"))
def test_naming_a_default_changes_nothing(name):
    kind = plugins.load("algorithm", name)
    for setting, value in kind().values().items():
        given = Layer(Rank.CALLER, "given", algorithm={setting: value})
        assert Config.resolve(kind, [given]).algorithm == kind(), setting


def test_actors_never_change_a_number_of_environments_that_the_user_set():
    assert with_preset(DQN, Layer(Rank.CALLER, "given", {"actors": 64})).run.num_envs == 64
    with pytest.raises(UsageError, match="4 actors need as many environments"):
        with_preset(DQN, Layer(Rank.CALLER, "given", {"actors": 4, "num_envs": 2}))


@pytest.mark.parametrize("prefix", plugins.installed("application"))
def test_every_preset_is_valid(prefix):
    for algorithm, presets in plugins.load("application", prefix).presets.items():
        for name, preset in presets.items():
            config = with_preset(plugins.load("algorithm", algorithm), env=prefix, preset=name)
            assert config.algorithm.chosen().keys() == preset.get(algorithm, {}).keys()

import json
import subprocess
import sys
import tomllib

import pytest

from relive.cli.eval import Arguments
from relive.cli.main import main
from relive.domains.routing.cli import Solve
from relive.terminal.flags import parse

OWN_ENV = """
import gymnasium as gym
from toy_envs import Counter

gym.register("Counting-v0", Counter)

def make(length, truncates):
    assert truncates is True
    return Counter(length)
"""


@pytest.fixture
def relive(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder. Returns its JSON, or its message if it is refused."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, status=0):
        with pytest.raises(SystemExit) as ended:
            sys.exit(main([*line.split(), "--json"]))
        assert ended.value.code == status
        out, err = capsys.readouterr()
        assert "Traceback" not in err
        return " ".join(err.split()) if status else json.loads(out)

    return run


def test_train_then_eval(relive):
    trained = relive("train dqn CartPole-v1 --steps 100 --eval-episodes 0")
    assert (trained["steps"], trained["out"]) == (100, "runs/CartPole-v1-dqn-1")
    assert trained["seconds"] > 0
    scores = relive("eval runs/CartPole-v1-dqn-1 --episodes 3 --seed 1")
    assert scores["mean_return"] == pytest.approx(sum(scores["returns"]) / 3)
    assert scores == relive("eval runs/CartPole-v1-dqn-1 --episodes 3 --seed 1")


def test_flags_override_the_file_which_overrides_the_preset(relive, tmp_path):
    (tmp_path / "own.toml").write_text("epochs = 2\nclip = 0.3\nsteps = 8")
    relive(
        "train ppo --epochs=10 --hidden 8 4 --no-normalize-advantages CartPole-v1"
        " --config own.toml --out a"
    )
    config = tomllib.loads((tmp_path / "a/config.toml").read_text())
    expected = {
        "epochs": 10,
        "hidden": [8, 4],
        "normalize_advantages": False,
        "clip": 0.3,
        "gamma": 0.98,
    }
    assert config["ppo"].items() >= expected.items()

    relive("train ppo CartPole-v1 --config a/config.toml --out b")
    assert tomllib.loads((tmp_path / "b/config.toml").read_text()) == config


@pytest.mark.parametrize("env", ["own_env:make", "own_env:Counting-v0"])
def test_an_environment_of_ones_own_with_arguments(env, relive, tmp_path):
    (tmp_path / "own_env.py").write_text(OWN_ENV)
    relive(f"train ppo {env} --env-args length=4 truncates=True --steps 8 --out run")
    assert f"--env {env}" in relive("eval run", status=2)
    assert relive(f"eval run --env {env}")["mean_return"] == 1 + 2 + 3 + 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train dqm CartPole-v1", "Did you mean 'dqn'"),
        ("train dqn Nothing-v0", "Unknown environment 'Nothing-v0'"),
        ("train dqn nowhere:make", "No module named 'nowhere'"),
        ("train dqn Pendulum-v1", "needs a Discrete action space"),
        ("train dqn CartPole-v1 --gamma 1.5", "gamma must be at least 0 and at most 1"),
        ("train dqn CartPole-v1 --steps 5 --minutes 5", "not both"),
        ("train dqn CartPole-v1 --config absent.toml", "absent.toml"),
        ("train dqn CartPole-v1 --env-args wind", "name=value"),
        ("train ppo CartPole-v1 --n-steps 64", "--rollout-steps"),
        ("train ppo CartPole-v1 --wrapper gymnasium:Nothing", "no class or function Nothing"),
        ("train ppo CartPole-v1 --wrapper gymnasium.wrappers:TimeLimit", "needs more than"),
        ("eval absent", "no run at absent"),
    ],
)
def test_a_mistake_exits_with_2_and_its_cause(line, message, relive):
    assert message in relive(line, status=2)


def test_wrappers_and_what_they_report(relive):
    names = "gymnasium.wrappers:RecordEpisodeStatistics", "gymnasium.wrappers:FlattenObservation"
    relive("train ppo CartPole-v1 --steps 8 --out run --wrapper {} --wrapper {}".format(*names))
    assert "--wrapper" in relive("eval run", status=2)
    scores = relive("eval run --wrapper {} {}".format(*names))
    assert scores["info/episode/r"] == scores["mean_return"]


def test_a_missing_extra_says_what_to_install(relive, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    assert "[atari]" in relive("train dqn ALE/Pong-v5", status=2)


def test_a_list_flag_that_is_repeated_loses_no_value():
    words = "run --env-args a=1 b=2 --seed 1 --wrapper=m:A --env_args=c=3 --wrapper m:B --seed 2"
    found = parse(Arguments, words.split(), "")
    assert (found.env_args, found.wrapper, found.seed) == (("a=1", "b=2", "c=3"), ("m:A", "m:B"), 2)
    words = "stops.csv --ignore a --out b.csv --ignore c --out d.png --depot e --depot f"
    found = parse(Solve, words.split(), "")
    assert (found.reading.ignore, found.reading.depot) == (("a", "c"), ("e", "f"))
    assert list(map(str, found.out)) == ["b.csv", "d.png"]


def test_help_and_what_environments_and_actors_use_do_not_import_torch():
    program = (
        "import sys, relive.collect, relive.actions.spaces, relive.domains.rhythm.env;"
        "from relive.replay import Hindsight; import relive.cli.main as cli;"
        "cli.main(['--help']); sys.exit('torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, "train" in result.stdout) == (0, True)

import json

import pytest

from relive.cli.main import main


def test_compare_reports_every_controller_on_the_same_vehicles(sumocfg, tmp_path, capsys):
    picture = tmp_path / "pictures/delay.svg"
    words = [str(sumocfg(end=300)), "--seeds", "1", "--json", "--plot", str(picture)]
    assert main(["traffic", "compare", *words]) == 0
    result = json.loads(capsys.readouterr().out)
    controllers = result["controllers"]
    assert list(controllers) == ["fixed", "webster", "actuated", "max_pressure", "learned"]
    assert len({figures["vehicles"] for figures in controllers.values()}) == 1
    delays = {name: figures["mean_delay"] for name, figures in controllers.items()}
    assert max(delays, key=delays.get) == "fixed"
    assert delays["learned"] < delays["webster"]
    assert "beats the existing plan" in result["verdict"]
    assert "max_pressure" in picture.read_text()


def test_a_run_is_trained_with_its_limits_and_extended(sumocfg, tmp_path, capsys):
    run = tmp_path / "run"
    words = [str(sumocfg()), "--steps", "30", "--yellow", "4", "--out", str(run)]
    assert main(["traffic", "train", *words]) == 0
    assert "yellow = 4" in (run / "config.toml").read_text()
    assert main(["resume", str(run), "--steps", "60", "--json"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["steps"] == 60


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compare nowhere.sumocfg", "does not exist"),
        ("compare demo --seeds 0", "seeds must be"),
        ("compare demo --plot delay.txt", "must be a .png"),
        ("adapt demo --steps 5 --episodes 1", "one budget"),
        ("adpat demo", "Did you mean 'adapt'"),
    ],
)
def test_mistakes_exit_with_a_message(words, message, capsys):
    assert main(["traffic", *words.split()]) == 2
    assert message in capsys.readouterr().err

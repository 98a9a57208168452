import csv
import json

import numpy as np
import pytest
from PIL import Image

from relive.cli.main import main
from relive.domains.traffic.learned import compare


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
    assert controllers["learned"]["knows"] == controllers["max_pressure"]["knows"]
    assert "within 150 m of each signal, and turning shares" in controllers["learned"]["knows"]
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
        ("adapt demo --minutes 0", "minutes must be"),
        ("adapt demo --actors 2", "add --network"),
        ("compare demo --dead-detectors nowhere_0", "has a lane 'nowhere_0'"),
        ("compare demo --end 0", "end must be"),
        ("compare demo --sheet plan.xlsx", "must end in .csv"),
        ("watch demo --out film.gif --junction J00", "Did you mean 'J0'"),
        ("train towns:2 --end 60", "takes no flow or end"),
        ("train demo --margin 0", "the network has no say"),
        ("adpat demo", "Did you mean 'adapt'"),
    ],
)
def test_mistakes_exit_with_a_message(words, message, capsys):
    assert main(["traffic", *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_sumo_runs_the_exported_webster_plan_with_the_same_delay(cases, capsys):
    config, plan, sheet = cases / "plain.sumocfg", cases / "webster.add.xml", cases / "webster.csv"
    for name in "cross.net.xml", "cars.rou.xml":  # A spreadsheet would take this for a formula.
        (cases / name).write_text((cases / name).read_text().replace("NC", "=NC"))
    words = ["traffic", "compare", str(config), "--seeds", "1", "--json"]
    assert main([*words, "--webster", str(plan), "--sheet", str(sheet)]) == 0
    webster = json.loads(capsys.readouterr().out)["controllers"]["webster"]["mean_delay"]
    given = f'<additional-files value="{plan.name}"/></input>'
    config.write_text(config.read_text().replace("</input>", given))
    assert compare(config, seeds=1, controllers=["fixed"]).scores["fixed"][0].delay == webster

    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    assert [row["Stage"] for row in rows] == ["Phase 1", "Change", "Phase 2", "Change"]
    assert sum(int(row["Length (s)"]) for row in rows) == int(rows[0]["Cycle (s)"])
    assert rows[2]["Green"] == rows[3]["Yellow"] == "'=NC to CS; SC to CN"
    assert main([*words, "--sheet", str(sheet)]) == 2
    assert "--overwrite" in capsys.readouterr().err


def halves(path):
    """The last frame's two junctions, without their captions."""
    with Image.open(path) as film:
        film.seek(film.n_frames - 1)
        frame = np.asarray(film.convert("RGB"))[50:]
    return frame[:, :400], frame[:, -400:]


def test_watch_shows_the_existing_plan_beside_the_controller(sumocfg, tmp_path):
    scenario, run, film = str(sumocfg()), str(tmp_path / "run"), tmp_path / "film.gif"
    assert main(["traffic", "watch", scenario, "--out", str(film), "--junction", "J1"]) == 0
    assert 0 < (np.not_equal(*halves(film))).mean() < 0.05
    assert main(["traffic", "train", scenario, "--steps", "30", "--out", run]) == 0
    assert main(["watch", run, "--out", str(tmp_path / "run.gif")]) == 0
    assert 0 < (np.not_equal(*halves(tmp_path / "run.gif"))).mean() < 0.05


def test_actors_share_out_the_episodes(sumocfg, tmp_path, capsys):
    words = [str(sumocfg()), "--episodes", "2", "--actors", "2", "--out", str(tmp_path / "run")]
    assert main(["traffic", "adapt", *words, "--network", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["steps"] == 2 * 3 * 30

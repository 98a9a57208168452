import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.cli.main import main
from relive.report import write_report


def make_run(folder, scores=(1, 2), *, seed=0, env="Toy-v0", algorithm="ppo", of=None, **own):
    """A run with one evaluation for each score, out of `of` in all."""
    folder.mkdir(parents=True)
    config = {
        "format": 1,
        "algorithm": algorithm,
        "env": env,
        "run": {"seed": seed},
        algorithm: own,
    }
    (folder / "config.toml").write_text(tomli_w.dumps(config), encoding="utf-8")
    lines = [
        {"step": 100 * n, "seconds": n, "progress": n / (of or len(scores)), "eval_return": score}
        for n, score in enumerate(scores, 1)
    ]
    write_metrics(folder, lines)
    return folder


def write_metrics(folder, lines):
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def report(folder):
    groups = write_report([folder], folder / "report.html")
    return groups, (folder / "report.html").read_text(encoding="utf-8")


def parsed(page):
    body = re.search("<main>.*</main>", page, re.DOTALL)[0]
    return ElementTree.fromstring(re.sub("(<input[^>]*)>", r"\1/>", body))


def rows(table):
    return [["".join(cell.itertext()) for cell in row] for row in table.iter("tr")]


def test_seeds_are_pooled_and_only_the_settings_that_differ_are_shown(tmp_path):
    for seed, score in enumerate([0, 10, 20, 1000]):
        make_run(tmp_path / "a" / f"seed-{seed}", [0, score], seed=seed, gamma=0.9, clip=0.2)
    make_run(tmp_path / "b", algorithm="dqn", gamma=0.5, dueling=True)
    make_run(tmp_path / "c", env="Other-v0")
    groups, page = report(tmp_path)
    assert [(group["name"], len(group["runs"])) for group in groups] == [
        ("a", 4),
        ("b", 1),
        ("c", 1),
    ]
    assert groups[0]["eval_return"] == {"iqm": 15, "interval": [0, 1000], "seeds": 4}

    toy, other = parsed(page).findall("section")
    results, differing = toy.findall("div/table")
    assert rows(results)[1][:2] == ["a", "15 [0, 1,000]"]
    assert rows(differing) == [
        ["", "a", "b"],
        ["algorithm", "ppo", "dqn"],
        ["gamma", "0.9", "0.5"],
    ]
    assert len(other.findall("div/table")) == 1


def test_a_curve_lies_where_its_axes_say(tmp_path):
    make_run(tmp_path / "a", [-40, 0, 60])
    plot = parsed(report(tmp_path)[1]).find(".//figure/svg")
    points = plot.find(".//path").get("d")[1:].split()

    def tick(axis, label):
        (text,) = [t for t in plot.findall(f"text[@class='{axis}']") if t.text == label]
        return round(10 * float(text.get(axis).rstrip("%")))

    wanted = [("100", "-40"), ("200", "0"), ("300", "60")]
    assert points == [f"{tick('x', x)},{tick('y', y)}" for x, y in wanted]
    assert tick("y", "60") < tick("y", "0")


def test_runs_that_share_settings_and_a_seed_are_not_pooled(tmp_path):
    for name in "cnn/seed-0", "cnn/seed-1", "mlp/seed-0", "mlp/seed-1":
        make_run(tmp_path / name, seed=int(name[-1]))
    for name, seed, clip in ("try-9", 0, 1), ("try-10", 0, 1), ("s1-low", 1, 0), ("s2-low", 2, 0):
        make_run(tmp_path / name, seed=seed, clip=clip)
    names = [group["name"] for group in report(tmp_path)[0]]
    assert names == ["cnn", "mlp", "s*-low", "try-9", "try-10"]


def test_runs_that_are_still_training_are_drawn_but_do_not_lower_the_result(tmp_path):
    make_run(tmp_path / "a" / "seed-0", [1, 2, 30])
    live = make_run(tmp_path / "a" / "seed-1", [1], seed=1, of=3)
    with (live / "metrics.jsonl").open("a") as file:
        file.write('{"step": 200, "sec')
    make_run(tmp_path / "a" / "seed-2", [], seed=2)
    (group,), page = report(tmp_path)
    assert (group["finished"], group["eval_return"]["iqm"]) == (1, 30)
    assert "3 (2 unfinished)" in page
    assert [row[2] for row in rows(parsed(page).find(".//details//table"))[1:]] == [
        "finished",
        "at 33%",
        "at 0%",
    ]


def test_a_run_without_a_finished_episode_still_shows_its_losses(tmp_path):
    write_metrics(make_run(tmp_path / "a"), [{"step": 5, "episodes": 0, "loss": 0.5}])
    (group,), page = report(tmp_path)
    assert group["return"] is group["eval_return"] is None
    assert "No episode has ended yet" in page
    assert [caption.text for caption in parsed(page).iter("figcaption")] == ["loss"]


def test_names_stay_text_and_the_page_loads_nothing(tmp_path):
    name = "\"'><img src=x onerror=alert(1)> $body &amp; 走"
    run = make_run(tmp_path / name, env=f"</title>{name}", **{name: f"</style>{name}"})
    write_metrics(run, [{"step": 1, name: 2}])
    page = report(tmp_path)[1]
    assert not re.search(r"<(img|script|link|iframe|a)\b|url\(|@import|https?:", page)
    assert page.count("</title>") == page.count("<title>")
    main_part = parsed(page)
    assert main_part.find(".//label/span").text == main_part.find(".//figcaption").text == name
    assert [name, f"</style>{name}"] in rows(main_part)


NUMBERS = st.floats() | st.integers(-(10**400), 10**400) | st.integers(0, 3)
METRICS = st.sampled_from(["seconds", "progress", "episodes", "return", "eval_return", "loss"])
LINE = st.builds(
    lambda step, rest: {"step": step} | rest, NUMBERS, st.dictionaries(METRICS, NUMBERS)
)


@settings(max_examples=60)
@given(st.lists(st.lists(LINE, max_size=4), min_size=1, max_size=3))
def test_any_numbers_give_a_page_whose_lines_stay_in_their_charts(tmp_path_factory, runs):
    folder = tmp_path_factory.mktemp("runs")
    for seed, lines in enumerate(runs):
        write_metrics(make_run(folder / str(seed), seed=seed), lines)
    groups, page = report(folder)
    json.dumps(groups, allow_nan=False)
    for path in parsed(page).findall(".//figure//path"):
        assert all(0 <= int(n) <= 1000 for n in re.split("[, h]", path.get("d")[1:]))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "at least one run folder"),
        ("a missing", "no run in or under missing"),
        ("a/metrics.jsonl", "is a file"),
        ("a --out a/metrics.jsonl", "must end in .html"),
        ("broken", "line 1"),
    ],
)
def test_mistakes_name_their_cause(tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    make_run(tmp_path / "a")
    (make_run(tmp_path / "broken") / "metrics.jsonl").write_text("step,loss\n")
    assert main(["report", *words.split()]) == 2
    assert cause in capsys.readouterr().err


def test_the_command_needs_no_torch(tmp_path):
    make_run(tmp_path / "a")
    program = (
        "import sys; from relive.cli.main import main\n"
        "assert main(['report', 'a']) == 0 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert (tmp_path / "report.html").exists()

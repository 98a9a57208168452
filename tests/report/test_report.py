import csv
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import safetensors.numpy
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.base.statistics import interquartile_mean
from relive.cli.main import main
from relive.report import write_report


def make_run(
    folder, scores=(1, 2), *, seed=0, env="Toy-v0", algorithm="ppo", of=None, top=(), **own
):
    """A run with one evaluation for each score, out of `of` in all."""
    folder.mkdir(parents=True)
    config = {
        "format": 1,
        "algorithm": algorithm,
        **({"env": env} if env else {}),
        **dict(top),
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


def write_weights(folder, **described):
    names = "own_encoder", "observation_space", "action_space", "step", "score"
    description = dict.fromkeys(names) | {"format": 1, "algorithm": "ppo", "settings": {}}
    metadata = {"relive": json.dumps(description | described)}
    safetensors.numpy.save_file({}, folder / "best.safetensors", metadata)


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
    _, low, high = interquartile_mean([0, 10, 20, 1000])
    assert groups[0]["eval_return"] == {"iqm": 15, "interval": [low, high], "seeds": 4}

    toy, other = parsed(page).findall("section")
    results, differing = toy.findall("div/table")
    assert rows(results)[1][:2] == ["a", f"15 [{low:,.0f}, {high:,.0f}]"]
    assert rows(differing) == [
        ["", "a", "b"],
        ["algorithm", "ppo", "dqn"],
        ["gamma", "0.9", "0.5"],
    ]
    assert len(other.findall("div/table")) == 1


def test_the_score_of_the_weights_that_load_gives_comes_first(tmp_path):
    make_run(tmp_path / "a", [1, 9, 4])
    started_well = make_run(tmp_path / "b", [1, 9, 4], clip=0.1)
    write_weights(started_well, score=12.0)
    assert [row[:3] for row in rows(parsed(report(tmp_path)[1]).find(".//table"))] == [
        ["Group", "Best evaluation (load)", "Final evaluation"],
        ["a", "9", "4"],
        ["b", "12", "4"],
    ]


def test_the_index_leads_to_every_heading(tmp_path):
    make_run(tmp_path / "a")
    make_run(tmp_path / "b", env="Other-v0")
    page = parsed(report(tmp_path)[1])
    headings = [part for part in page.iter() if part.tag in ("h1", "h2", "summary")]
    links = {link.get("href"): link.text for link in page.iterfind("nav//a")}
    assert list(links.items()) == [(f"#{part.get('id')}", part.text) for part in headings]
    assert len(links) == 8


def test_success_info_and_explained_variance_are_shown(tmp_path):
    numbers = ["success", "eval_success", "info/<cost>", "eval_info/<cost>", "explained_variance"]
    lines = [[0, 0, 9, 8, -900], [0.5, 0.75, 3, 2, 0.9]]
    named = [dict(zip(numbers, line, strict=True)) for line in lines]
    write_metrics(make_run(tmp_path / "a"), [{"step": n} | v for n, v in enumerate(named, 1)])
    (group,), page = report(tmp_path)
    assert group["outcomes"]["eval_success"]["iqm"] == 0.75
    table = rows(parsed(page).findall("section/div/table")[1])[1:]
    assert table == [
        ["Success rate in evaluation", "0.75"],
        ["Success rate in training", "0.5"],
        ["<cost> in evaluation", "2"],
        ["<cost> in training", "3"],
    ]
    *others, variance = parsed(page).iter("figure")
    assert [figure[0].text for figure in others] == [title for title, _ in table]
    assert variance[0].text.startswith("Explained variance")
    assert [t.text for t in variance.iterfind(".//text[@class='y']")][::4] == ["-1", "1"]


TIME = np.linspace(0, 1, 60)
NOISE = np.random.default_rng(0).normal(size=60)
RISING = 20 + 480 * (2 * TIME).clip(max=1) + 10 * NOISE
NO_ENTROPY = 0.7 * np.exp(-20 * TIME)
SETTINGS = {"gamma": 0.99, "learning_rate": 0.01, "entropy_weight": 0.0, "rollout_steps": 64}


@pytest.mark.parametrize(
    ("columns", "kind", "setting"),
    [
        ({"return": 9 + NOISE, "entropy": NO_ENTROPY}, "entropy_gone", "entropy_weight (now 0)"),
        ({"return": 9 + NOISE, "entropy": 1.4 - 6 * TIME}, "entropy_gone", "entropy_weight"),
        ({"return": RISING, "entropy": 0 * TIME, "kl": 20 - TIME}, "entropy_gone", "learning_rate"),
        ({"return": RISING, "value": 10 ** (9 * TIME)}, "diverging_values", "learning_rate"),
        ({"return": RISING, "value_loss": 10 ** (12 * TIME)}, "diverging_values", "gamma"),
        ({"return": np.where(TIME < 0.8, RISING, 30)}, "late_collapse", "learning_rate"),
        ({"eval_return": np.where(TIME < 0.9, -80, -500)}, "late_collapse", "learning_rate"),
        ({"return": 0 * TIME - 200}, "constant_reward", "entropy_weight"),
        ({"step": 50 * TIME, "return": 9 + NOISE}, "never_updated", "rollout_steps"),
        # A task that is mastered, noise, a dip that passes, values past a time limit, and SAC.
        ({"return": RISING, "entropy": NO_ENTROPY}, None, None),
        ({"return": RISING, "entropy": 0 * TIME, "kl": TIME / 99}, None, None),  # Tight masks.
        ({"return": 100 * NOISE, "eval_return": 100 * NOISE[::-1]}, None, None),
        ({"return": np.where(abs(TIME - 0.7) < 0.1, 30, RISING)}, None, None),
        ({"return": 2 + NOISE / 9, "length": 2 + 0 * TIME, "value": 100 * TIME}, None, None),
        ({"return": NOISE, "entropy": 0.6 - 1.7 * TIME, "temperature": 1 - TIME}, None, None),
    ],
)
def test_a_sick_run_gets_its_remark_and_a_healthy_one_none(tmp_path, columns, kind, setting):
    columns = {"step": 1000 + 59_000 * TIME, "progress": TIME} | columns
    lines = [{name: float(values[row]) for name, values in columns.items()} for row in range(60)]
    write_metrics(make_run(tmp_path / "a", **SETTINGS), lines)
    (group,), page = report(tmp_path)
    assert [remark["kind"] for remark in group["remarks"]] == ([kind] if kind else [])
    shown = ["".join(item.itertext()) for item in parsed(page).iterfind("section/ul/li")]
    assert [setting in text for text in shown] == ([True] if kind else [])


QUEUE = {"type": "Dict", "spaces": [["jobs", {"type": "Box", "shape": [8, 3]}]]}
CAMERA = {"type": "Box", "shape": [32, 32, 3]}
PIECES = {"history": 0, "exploration_bonus": 0.0, "item_scores": False, "image_encoder": "cnn"}


@pytest.mark.parametrize(
    ("returns", "success", "space", "on", "named"),
    [
        (9 + NOISE, 0, None, {}, {"history", "exploration_bonus"}),
        (9 + NOISE, 0, QUEUE, {"history": 8}, {"item_scores", "exploration_bonus"}),
        (9 + NOISE, 0, CAMERA, {"exploration_bonus": 1.0}, {"image_encoder", "history"}),
        (9 + NOISE, 0, None, {"hindsight": 0.8}, {"exploration_bonus"}),
        (0 * TIME, 0, None, {}, {"exploration_bonus"}),
        (9 + NOISE, 1, QUEUE, {}, set()),
        (50 * TIME + NOISE, 0, QUEUE, {}, set()),
    ],
    ids=["flat", "list", "image", "goals", "no reward", "mastered", "still rising"],
)
def test_a_stalled_run_is_told_what_it_had_off(returns, success, space, on, named, tmp_path):
    run = make_run(tmp_path / "a", **PIECES | on)
    write_weights(run, observation_space=space)
    columns = zip(range(1, 61), TIME, returns, strict=True)
    write_metrics(
        run, [{"step": n, "progress": t, "return": r, "success": success} for n, t, r in columns]
    )
    advice = " ".join(remark["advice"] for remark in report(tmp_path)[0][0]["remarks"])
    assert {name for name in PIECES if f"{name}=" in advice} == named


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
    assert not re.search(r"<(img|script|link|iframe)\b|url\(|@import|https?:", page)
    assert len(re.findall(r"<a\b", page)) == len(re.findall(r'<a href="#part-[\d-]+">', page))
    assert page.count("</title>") == page.count("<title>")
    main_part = parsed(page)
    assert main_part.find(".//label/span").text == main_part.find(".//figcaption").text == name
    assert [name, f"</style>{name}"] in rows(main_part)


NUMBERS = st.floats() | st.integers(-(10**400), 10**400) | st.integers(0, 3)
METRICS = st.sampled_from(
    [
        "seconds",
        "progress",
        "episodes",
        "return",
        "eval_return",
        "loss",
        "length",
        "entropy",
        "success",
        "explained_variance",
    ]
)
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


def test_secrets_are_hidden_in_every_file_and_still_tell_runs_apart(tmp_path):
    for seed, key in enumerate(["k-1f9a77c2", "k-55e0b1d3"]):
        arguments = {"level": "hard", "feed": {"url": f"https://example.org/?k={key}"}}
        signed = f"mine:Signed('{key}')"
        top = {"env_args": arguments, "wrappers": [signed], "train_wrappers": [signed]}
        top["compared_with"] = signed
        make_run(tmp_path / "runs" / str(seed), seed=seed, top=top)
    out = tmp_path / "out"
    groups = write_report([tmp_path / "runs"], out / "report.html", csv=out)
    assert len(groups) == 2
    assert not re.search(
        "1f9a77c2|55e0b1d3", str(groups) + str([f.read_bytes() for f in out.iterdir()])
    )
    shown = rows(parsed((out / "report.html").read_text(encoding="utf-8")))
    assert ["env_args.level", "hard", "hard"] in shown
    assert any(row[0] == "env_args.feed" and row[1] != row[2] for row in shown)


def test_other_environments_and_algorithm_classes_are_not_pooled(tmp_path):
    tops = [{"env_name": "mine:shop"}, {"env_name": "mine:plant"}]
    tops += [tops[0] | {"algorithm_class": "mine:Mine"}, tops[0], tops[0]]
    for seed, top in enumerate(tops):
        run = make_run(tmp_path / str(seed), seed=seed, env=None, top=top)
        write_weights(run, action_space=3 if seed == 4 else 2)
    groups, page = report(tmp_path)
    assert sorted([run[-1] for run in group["runs"]] for group in groups) == [
        ["0", "3"],
        ["1"],
        ["2"],
        ["4"],
    ]
    assert [title.text for title in parsed(page).iter("h1")] == ["mine:shop", "mine:plant"]


def test_scores_of_cut_episodes_are_marked(tmp_path):
    lines = [{"step": 1, "eval_return": 9, "eval_cut_episodes": 2}, {"step": 2, "eval_return": 4}]
    write_metrics(make_run(tmp_path / "a"), lines)
    (group,), page = report(tmp_path)
    assert [remark["kind"] for remark in group["remarks"]] == ["cut_evaluation"]
    assert rows(parsed(page))[1][1:3] == ["9 (cut)", "4"]


@pytest.mark.parametrize("updates", [1, 8])
def test_unequal_work_is_said_first(updates, tmp_path, capsys):
    make_run(tmp_path / "mine", algorithm="mine", train_every=4, updates=1)
    config = (
        make_run(tmp_path / "dqn", algorithm="dqn", train_every=4, updates=updates) / "config.toml"
    )
    config.write_text(config.read_text().replace("every = 4", "every = 4  # preset tuned"))
    out = tmp_path / "r.html"
    assert main(["report", str(tmp_path), "--out", str(out), "--json"]) == 0
    notices = json.loads(capsys.readouterr().out)["unequal_work"]
    first = parsed(out.read_text(encoding="utf-8"))[0]
    assert notices == ([first.text] if updates > 1 else [])
    assert all("400 for dqn, 50 for mine. A preset chose settings for dqn" in n for n in notices)


def test_figures_and_spreadsheets_hold_the_pages_curves_and_keep_names_as_text(tmp_path):
    name, out = "=$a^$+<b>", tmp_path / "out"
    for seed in range(3):
        make_run(tmp_path / name / f"seed-{seed}", [-1 - seed, 5 + seed], seed=seed, env="../Toy")
    for kind in "svg", "pdf", "svg", "pdf":
        options = {"figures": out, "figure_format": kind, "csv": out}
        (group,) = write_report([tmp_path / name], out / "report.html", **options)
    assert group["curves"]["eval_return"]["iqm"] == [-2, 6]
    assert name in ElementTree.parse(out / "Toy-eval_return.svg").getroot().itertext()
    assert (out / "Toy-eval_return.pdf").read_bytes().startswith(b"%PDF")
    with (out / "curves.csv").open(encoding="utf-8-sig") as file:
        found = [(row["group"], row["step"], row["iqm"]) for row in csv.DictReader(file)]
    assert found == [(f"'{name}", "100.0", "-2.0"), (f"'{name}", "200.0", "6.0")]


@pytest.mark.parametrize("name", ["report.html", "results.csv", "Toy-v0-eval_return.svg"])
def test_a_users_file_is_kept_and_nothing_is_written(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_run(tmp_path / "a")
    (tmp_path / name).write_text("mine")
    words = ["report", "a", "--csv", ".", "--figures", "."]
    assert main(words) == 2
    assert {path.name for path in tmp_path.iterdir()} == {"a", name}
    assert main([*words, "--overwrite"]) == 0
    assert (tmp_path / name).read_bytes() != b"mine"


@pytest.mark.parametrize(
    ("key", "low", "high", "cost", "kinds"),
    [
        ("baseline", -9, -7, 0, ["behind_baseline"]),
        ("baseline", -9, -7, 5, []),
        ("baseline", -9, 1, 0, []),
        ("random", -9, 1, 0, ["no_better_than_random"]),
        ("random", 1, 2, 0, []),
    ],
)
def test_a_baseline_is_a_line_and_may_earn_a_remark(key, low, high, cost, kinds, tmp_path):
    top = {"compared_with": "mine:<b>pid"} if key == "baseline" else {}
    run = make_run(tmp_path / "run", top=top, limits={"cost": 3})
    figures = {"difference": (low + high) / 2, "low": low, "high": high, "first": 2, "second": 10}
    figures |= {"episodes": 50, "cut_episodes": 0}
    first = {"step": 1, "progress": 0.5, "eval_return": 1, "eval_info/cost_sum": 1}
    first |= {f"{key}_return": 10, f"{key}_info/cost_sum": cost}
    last = {"step": 2, "progress": 1, "eval_return": 2}
    write_metrics(run, [first, last | {f"comparison/{name}": x for name, x in figures.items()}])

    (group,), page = report(tmp_path)
    assert [remark["kind"] for remark in group["remarks"]] == kinds
    assert group["comparisons"][0].items() >= figures.items()
    levels = [one.text for one in parsed(page).iter("text") if one.get("class") == "level"]
    of_rule = ["<b>pid: 10", "limit: 3", f"<b>pid: {cost}"]
    assert levels == (of_rule if key == "baseline" else ["limit: 3"])

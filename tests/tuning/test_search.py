"""The search's decisions, on a made-up task and a made-up clock."""

import json
import math
import random
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

import relive
from relive.base.errors import ReliveError
from relive.cli import tune as verb
from relive.cli.main import main
from relive.runs.config import Config
from relive.runs.config_file import read_layer
from relive.runs.layers import Layer, Rank, preset_layers
from relive.training.workers import OverdueError
from relive.tuning import budget, search
from relive.tuning.space import dimensions
from relive.tuning.study import Study
from relive.tuning.trainer import STAGES, Pilot, Scored, Trainer

USUAL_RATE = relive.PPO().learning_rate


class World:
    """One worker, for which training only moves the clock. Thrice the usual rate is the best."""

    count, most, pace, noise = 1, 1, 1_000, 0.01

    def __init__(self):
        self.now, self.trained, self.interrupt_at = 0.0, [], math.inf
        self.quality = lambda ppo: -abs(math.log(ppo.learning_rate / (3 * USUAL_RATE)))

    def run(self, jobs):
        for job in jobs:
            try:
                end = job.work(job.on_report)
            except ReliveError as error:
                end = error
            if self.now >= self.interrupt_at:
                self.interrupt_at = math.inf
                raise KeyboardInterrupt
            if self.now > job.deadline:
                self.now, end = job.deadline, OverdueError("It ran out of time.")
            job.on_end(end)

    def close(self):
        pass

    def pilot(self, request, seconds):
        self.now += 5 + seconds
        file = request.options["config"]
        run = {name: request.options.get(name) for name in ("steps", "eval_episodes")}
        given = Layer(Rank.CALLER, "", run, request.algorithm.chosen() if request.algorithm else {})
        layers = [*preset_layers(request.env, "ppo", "default"), given]
        layers += [read_layer(file, relive.PPO)] if file else []
        config = Config.resolve(relive.PPO, layers, env=request.env)
        return Pilot(config, self.pace, box_actions=False)

    def trial(self, config, report, *, warn):
        self.trained.append(config.algorithm)
        started = self.now
        for stage in range(1, STAGES + 1):
            if not report((stage, self._train(config, stage, 1 / STAGES))):
                break
        return self.now - started

    def rerun(self, config, seed, _):
        started = self.now
        return Scored(self._train(config, -seed, 1), self.now - started)

    def _train(self, config, seed, share):
        self.now += share * config.run.steps / self.pace * config.algorithm.epochs / 10
        luck = random.Random(f"{config.algorithm} {seed}").gauss(0, self.noise)
        return self.quality(config.algorithm) + luck


@pytest.fixture
def world(monkeypatch, tmp_path):
    world = World()
    clock = SimpleNamespace(monotonic=lambda: world.now)
    monkeypatch.setattr(budget, "time", clock)
    monkeypatch.setattr(verb, "time", clock)
    monkeypatch.setattr(search, "Workers", lambda _: world)
    monkeypatch.setattr(Trainer, "pilot", lambda own, seconds, _: world.pilot(own.request, seconds))
    monkeypatch.setattr(Trainer, "trial", world.trial)
    monkeypatch.setattr(Trainer, "rerun", world.rerun)
    monkeypatch.chdir(tmp_path)
    return world


@pytest.fixture
def tune(capsys):
    """Runs the command, and returns its result, or its message if it must fail."""

    def run(flags="", status=0):
        command = f"tune ppo Made-v0 --minutes 10 --jobs 1 --json {flags}"
        assert main(command.split()) == status
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run


FOLDER = Path("runs/Made-v0-ppo-tune")


def trials():
    return json.loads((FOLDER / "search.json").read_text())["trials"]


def written():
    return tomllib.loads((FOLDER / "best.toml").read_text())


def test_it_starts_from_the_default_prunes_and_confirms_within_the_time(world, tune):
    result = tune()
    assert 0.85 * 600 < world.now < 600
    assert world.trained[0] == relive.PPO()
    assert {trial["state"] for trial in trials()} == {"complete", "pruned"}
    assert all(len(one["scores"]) < STAGES for one in trials() if one["state"] == "pruned")

    assert result["seeds"] >= 5
    record = json.loads((FOLDER / "search.json").read_text())
    choosing = {0, *(run["seed"] for run in record["playoff"])}
    assert not choosing & {run["seed"] for run in record["confirmations"]}
    assert result["significant"]
    assert result["default_score"] == pytest.approx(-math.log(3), abs=0.02)
    assert result["best_score"] > -0.3
    assert result["config"] == str(FOLDER / "best.toml")
    assert result["best_score"] == pytest.approx(
        world.quality(relive.PPO(**written()["ppo"])), abs=0.02
    )
    assert result["steps"] == 14_000  # A fortieth of the time that the pilot left.
    assert written()["run"]["steps"] == 100_000


def test_the_algorithm_may_be_left_out(world, capsys):
    assert main(["tune", "Made-v0", "--minutes", "10", "--trials", "2"]) == 0
    assert "train ppo Made-v0 --config runs/Made-v0-tune/best.toml" in capsys.readouterr().out


def test_luck_is_not_taken_for_a_gain(world, tune):
    world.quality, world.noise = lambda _: 0.0, 1.0
    result = tune()
    assert not result["significant"]
    assert "noise" in result["verdict"]
    assert result["changes"] == {}


def test_a_gain_within_the_noise_is_not_written(world, tune):
    def rerun(_, config, seed, report):
        return Scored(0.0 if config.algorithm == relive.PPO() else (3.0, -2.0)[seed % 2], 1.0)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "rerun", rerun)
        result = tune("--trials 4")
    assert (result["seeds"], result["changes"]) == (10, {})
    assert "The difference, 0.5 " in result["verdict"]
    assert relive.PPO(**written()["ppo"]) == relive.PPO()


def test_a_trial_that_collapses_is_pruned():
    study = Study(relive.PPO(), dimensions(relive.PPO(), box_actions=False), [], 0)
    for _ in range(3):
        trial = study.ask()
        assert all(study.report(trial, stage, 100) for stage in (1, 2, 3, 4))
        study.tell(trial)
    for scores, goes_on in (((101, 0), [True, False]), ((0, 100), [True, True])):
        trial = study.ask()
        assert [study.report(trial, *news) for news in enumerate(scores, 1)] == goes_on


def test_windows_is_told_what_to_do(world, tune, monkeypatch):
    monkeypatch.delattr("os.killpg")
    assert "WSL" in tune(status=2)
    assert not FOLDER.exists()


def test_a_lucky_trial_loses_the_playoff(world, tune):
    def quality(ppo, usual=world.quality):
        return 0.5 if len(world.trained) == 2 else usual(ppo)

    world.quality = quality
    result = tune("--trials 12")
    best = max(trials(), key=lambda trial: trial["scores"][-1][1])
    assert best == trials()[1]
    assert result["changes"] not in ({}, best["changes"])


def test_a_default_that_is_best_is_kept(world, tune):
    world.quality = lambda ppo: float(ppo == relive.PPO())
    result = tune()
    assert (result["changes"], result["best_score"]) == ({}, result["default_score"])
    assert relive.PPO(**written()["ppo"]) == relive.PPO()


def test_what_the_user_names_stays_fixed(world, tune):
    Path("own.toml").write_text("gamma = 0.9")
    tune("--epochs 3 --config own.toml --steps 30000 --trials 8")
    assert {(one.epochs, one.gamma) for one in world.trained} == {(3, 0.9)}
    assert len({one.learning_rate for one in world.trained}) > 4
    assert (written()["ppo"]["gamma"], written()["run"]["steps"]) == (0.9, 30_000)


def test_trials_that_diverge_or_hang_are_survived(world, tune):
    def quality(ppo, usual=world.quality):
        if ppo.learning_rate > 2 * USUAL_RATE:
            raise ReliveError("The loss is not finite.")
        world.now += 1e9 * (len(world.trained) == 2)
        return usual(ppo)

    world.quality = quality
    result = tune()
    errors = {trial["error"] for trial in trials()}
    assert errors == {None, "The loss is not finite.", "It ran out of time."}
    assert result["significant"]
    assert USUAL_RATE < written()["ppo"]["learning_rate"] <= 2 * USUAL_RATE
    assert world.now < 600


def test_a_search_in_which_everything_fails_gives_up(world, tune):
    def quality(_):
        raise ReliveError("The simulator is gone.")

    world.quality = quality
    assert "The simulator is gone." in tune(status=1)
    assert world.now < 100
    assert not (FOLDER / "best.toml").exists()


@pytest.mark.parametrize("moment", [60, 550])
def test_the_same_command_goes_on_with_the_time_that_is_left(world, tune, moment):
    world.interrupt_at = moment
    assert "same command" in tune(status=130)
    before = trials()
    result = tune()
    assert trials()[: len(before)] == before
    assert len({json.dumps(trial["changes"]) for trial in trials()}) == len(trials())
    assert result["seeds"] >= 5
    assert world.now < 660

    ended = world.now
    assert tune() == result
    assert world.now == ended
    assert tune("--minutes 15")["trials"] > result["trials"]
    assert world.now < ended + 330


def test_nothing_of_the_users_is_replaced_unasked(world, tune):
    FOLDER.mkdir(parents=True)
    (FOLDER / "notes.txt").write_text("mine")
    (FOLDER / "best.toml").write_text("# mine")
    assert "would be replaced" in tune(status=2)
    assert (FOLDER / "best.toml").read_text() == "# mine"
    tune("--overwrite --trials 2")

    assert "differs in gamma" in tune("--gamma 0.9", status=2)
    (FOLDER / "best.toml").write_text("# edited")
    assert "would be replaced" in tune(status=2)
    (FOLDER / "search.json").write_text("[]")
    assert "damaged" in tune(status=2)
    assert [(FOLDER / name).read_text() for name in ("notes.txt", "best.toml")] == [
        "mine",
        "# edited",
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--minutes 0", "above 0"),
        ("--minutes nan", "above 0"),
        ("--minutes 0.05", "Give more --minutes"),
        ("--trials 1", "trials must be"),
        ("--steps 1000000", "One trial would take about 1,000 s"),
        ("--eval-episodes 0", "eval_episodes must be"),
        ("--config all.toml", "Nothing is left to search"),
        ("--out all.toml", "is a file"),
    ],
)
def test_mistakes_are_refused_and_leave_no_folder(world, tune, flags, cause):
    Path("all.toml").write_text(Config.resolve(relive.PPO, []).to_toml())
    assert cause in tune(flags, status=2)
    assert not FOLDER.exists()

import shutil

import numpy as np
import pytest
from exact_problems import corridor, write_rows
from simulated_problems import loans, tank

from relive import offline
from relive.base.errors import UsageError
from relive.offline.estimation import DeclinedError
from relive.offline.logs.dataset import Dataset
from relive.offline.seen import fingerprints, seen_by, unseen_episodes

HEADER = ["episode", "step", "obs_a", "action", "reward", "terminated"]


def trained(path, steps=10, **options):
    out = path.with_suffix("")
    return offline.train(path, offline.BCQ(hidden=(32,)), steps=steps, out=out, **options)


def noise(count, seed, length=3):
    rng = np.random.default_rng(seed)
    return [
        [
            [t, rng.normal(), rng.integers(2), rng.normal(), int(t == length - 1)]
            for t in range(length)
        ]
        for _ in range(count)
    ]


def write(path, episodes):
    rows = [[name, *step] for name, steps in enumerate(episodes) for step in steps]
    return write_rows(path, [HEADER, *rows])


def read(path):
    return Dataset.of(path).log


def without_probabilities(rows):
    at = rows[0].index("probability")
    return [row[:at] + row[at + 1 :] for row in rows]


@pytest.mark.parametrize("seed", range(3))
def test_old_episodes_are_known_in_any_order_and_in_part(seed, tmp_path):
    old, new, rng = noise(60, seed, length=5), noise(20, 9 + seed), np.random.default_rng(seed)
    seen = fingerprints(read(write(tmp_path / "old.csv", [*old[:-1], old[-1][:2]])))
    episodes = [old[0][2:], *old[10:], old[20], *new]
    order = rng.permutation(len(episodes))
    log = read(write(tmp_path / "new.csv", [episodes[place] for place in order]))
    assert unseen_episodes(log, seen).tolist() == (order >= len(episodes) - len(new)).tolist()


@pytest.mark.parametrize(("count", "length", "form"), [(60, 5, ".2f"), (2_000, 1, ".6g")])
def test_old_episodes_are_known_with_other_rounding(count, length, form, tmp_path):
    old, new = noise(count, 0, length), noise(200, 1, length)
    seen = fingerprints(read(write(tmp_path / "old.csv", old)))
    rounded = [
        [[t, format(x, form), action, format(r, form), end] for t, x, action, r, end in steps]
        for steps in old + new
    ]
    unseen = unseen_episodes(read(write(tmp_path / "new.csv", rounded)), seen)
    assert not unseen[:count].any()
    assert unseen[count:].mean() > 0.97


def test_episodes_that_repeat_by_chance_are_neither_reused_nor_dropped(tmp_path):
    def log(*seeds, part=None):
        rows = [corridor().rows(300, seed)[1:] for seed in seeds]
        named = [[f"{n}-{row[0]}", *row[1:]] for n, each in enumerate(rows) for row in each]
        return read(write_rows(tmp_path / "log.csv", [corridor().rows(1, 0)[0], *named[part:]]))

    seen = fingerprints(log(0))
    assert unseen_episodes(log(1), seen).all()
    both = log(1, 0)
    assert sorted(both.returns[unseen_episodes(both, seen)]) == sorted(log(1).returns)
    with pytest.raises(UsageError, match="new episodes only"):
        unseen_episodes(log(0, 1, part=400), seen)


def test_a_run_knows_what_it_and_its_source_have_seen_or_refuses(tmp_path):
    old = noise(60, 0)
    first = trained(write(tmp_path / "old.csv", old), holdout=0)
    newer = write(tmp_path / "newer.csv", old + noise(60, 1))
    second = trained(newer, init_from=first.folder)
    held_out = Dataset.of(newer, holdout=0.2).held_out
    assert offline.estimate(second.folder, newer).episodes == held_out[60:].sum()

    with pytest.raises(UsageError, match="name its run's folder"):
        offline.estimate(shutil.copy(first.folder / "best.safetensors", tmp_path), newer)
    right, file = seen_by(first.folder), first.folder / "episodes.npy"
    file.write_bytes(file.read_bytes().replace(b"(60,", b"(20,"))
    assert np.array_equal(seen_by(first.folder), right)
    (tmp_path / "old.csv").unlink()
    with pytest.raises(UsageError, match=r"episodes\.npy"):
        seen_by(first.folder)


def test_a_rule_that_never_explores_gives_no_estimate_of_another(tmp_path):
    run = trained(write_rows(tmp_path / "tried.csv", loans(0.5).rows(600, 0)), steps=300)
    strict = write_rows(tmp_path / "strict.csv", without_probabilities(loans(0).rows(1_500, 1)))
    with pytest.raises(DeclinedError, match="explores more"):
        offline.estimate(run.folder, strict)
    found = offline.estimate(run.folder, write_rows(strict, loans(0.3).rows(1_500, 1)))
    assert found.low < loans(0).score(run.agent)[0] < found.high < found.low + 0.3


def test_a_state_that_the_columns_do_not_show_is_noticed(tmp_path):
    run = trained(write_rows(tmp_path / "log.csv", tank(delay=2).rows(400, 0)), steps=300)
    with pytest.raises(DeclinedError, match="earlier actions"):
        offline.estimate(run.folder, tmp_path / "log.csv")
    for seed in range(1, 4):
        with pytest.raises(DeclinedError):
            offline.estimate(
                run.folder, write_rows(tmp_path / "few.csv", tank(delay=2).rows(8, seed))
            )


@pytest.mark.parametrize("persists", [False, True])
def test_long_episodes_are_declined_only_where_errors_add_up(persists, tmp_path):
    """One of two actions earns 1, whatever is seen."""
    rng = np.random.default_rng(0)
    actions, seen = rng.integers(2, size=(70, 100)), rng.normal(size=(70, 100))
    seen = seen.cumsum(1) if persists else seen
    episodes = [
        [[t, seen[n, t], actions[n, t], actions[n, t], 0] for t in range(100)] for n in range(70)
    ]
    run = trained(path := write(tmp_path / "log.csv", episodes), steps=300)
    if persists:
        with pytest.raises(DeclinedError, match="errors add up"):
            offline.estimate(run.folder, path)
        for steps in episodes:
            for step, action in zip(steps, run.agent.act(np.float32(steps)[:, 1:2]), strict=True):
                step[2:4] = action, 2 * action
        found = offline.estimate(run.folder, write(tmp_path / "own.csv", episodes))
        assert found.estimate == found.logged
    else:
        found = offline.estimate(run.folder, path)
        assert found.logged < found.low < 100 < found.high

"""Logs in spreadsheets, as people save them."""

import csv
import random

import numpy as np
import pytest
from exact_problems import corridor, write_rows
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.base.errors import UsageError
from relive.offline.logs.dataset import Dataset
from relive.offline.logs.settings import Data

HEADER = ["episode", "step", "obs_stock", "action", "reward", "terminated"]
ROWS = [
    ["a", 0, 1.5, 0, 1.0, 0],
    ["a", 1, 2.5, 1, 2.25, 0],
    ["a", 2, 3.5, 2, 4.0, 1],
    ["b", 0, 4.5, 1, 8.0, 0],
    ["b", 1, 5.5, 0, 16.0, 0],
    ["b", 2, 6.5, 0, 32.0, 0],
]


def read(tmp_path, rows, **options):
    return Dataset.read(Data(path=str(write_rows(tmp_path / "log.csv", rows)), **options))


def steps(log):
    """Each step: observation, action, reward, next observation or None, terminated."""
    return [
        (
            log.observations[here].tolist(),
            int(action),
            float(reward),
            None if ended or there < 0 else log.observations[there].tolist(),
            bool(ended),
        )
        for here, there, action, reward, ended in zip(
            log.obs_row, log.next_row, log.action, log.reward, log.terminated, strict=True
        )
    ]


CLEAN = [
    ([1.5], 0, 1.0, [2.5], False),
    ([2.5], 1, 2.25, [3.5], False),
    ([3.5], 2, 4.0, None, True),
    ([4.5], 1, 8.0, [5.5], False),
    ([5.5], 0, 16.0, [6.5], False),
    ([6.5], 0, 32.0, None, False),
]


def test_a_cut_off_episode_is_not_terminated(tmp_path):
    log = read(tmp_path, [HEADER, *ROWS]).log
    assert steps(log) == CLEAN
    assert log.returns.tolist() == [7.25, 56]
    assert log.action_space == Discrete(3)


def text_of(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


TEXT = text_of([HEADER, *ROWS])
SAVED = {
    "semicolons and decimal commas": text_of([HEADER, *ROWS], ";").replace(".", ",").encode(),
    "tabs in UTF-16": text_of([HEADER, *ROWS], "\t").encode("utf-16"),
    "a byte order mark and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "capitals": TEXT.upper().encode(),
    "a title and empty rows": ("Shop log\n\n" + TEXT.replace("b,0", ",,,,,\nb,0")).encode(),
    "spaces": TEXT.replace(",", ", ").encode(),
    "words for flags": TEXT.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_the_way_of_saving_does_not_matter(tmp_path, way):
    (path := tmp_path / "log.csv").write_bytes(SAVED[way])
    assert steps(Dataset.read(Data(path=str(path))).log) == CLEAN


def test_a_guess_at_the_code_page_is_named(tmp_path, caplog):
    (path := tmp_path / "log.csv").write_bytes(TEXT.replace("b,", "café,").encode("cp1252"))
    assert steps(Dataset.read(Data(path=str(path), encoding="cp1252")).log) == CLEAN
    assert steps(Dataset.read(Data(path=str(path))).log) == CLEAN


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 1_000), st.sampled_from(",;\t"), st.booleans())
def test_the_order_of_rows_and_columns_does_not_matter(tmp_path_factory, seed, separator, quoted):
    folder, rng = tmp_path_factory.mktemp("log"), random.Random(seed)
    header, *rows = corridor().rows(6, seed)
    clean = read(folder, [header, *rows]).log
    columns = rng.sample(range(len(header)), len(header))
    mixed = [[row[at] for at in columns] for row in [header, *rng.sample(rows, len(rows))]]
    quoting = csv.QUOTE_ALL if quoted else csv.QUOTE_MINIMAL
    path = write_rows(folder / "mixed.csv", mixed, delimiter=separator, quoting=quoting)
    assert steps(Dataset.read(Data(path=str(path))).log) == steps(clean)


def test_no_step_leads_across_a_gap(tmp_path, caplog):
    log = read(tmp_path, [HEADER, ROWS[0], *ROWS[2:]]).log
    assert steps(log) == [([1.5], 0, 1.0, None, False), *CLEAN[2:]]
    assert "after row 2" in caplog.text


def test_a_missing_value_is_named_or_left_out_on_request(tmp_path, caplog):
    rows = [HEADER, ROWS[0], ["a", 1, "", 1, 2.25, 0], *ROWS[2:]]
    with pytest.raises(UsageError, match=r"(?i)row 3.*obs_stock.*--skip-incomplete"):
        read(tmp_path, rows)
    log = read(tmp_path, rows, skip_incomplete=True).log
    assert steps(log) == [([1.5], 0, 1.0, None, False), *CLEAN[2:]]
    assert "left out" in caplog.text


def test_text_becomes_categories(tmp_path):
    rows = [[0, "wet", "wait", 0, 0], [0, "dry", "go", 1, 1]]
    log, found = read(tmp_path, [["episode", "obs_road", *HEADER[3:]], *rows])
    assert list(found.labels("obs_road")) == ["dry", "wet"]
    assert steps(log) == [([0, 1], 1, 0, [1, 0], False), ([1, 0], 0, 1, None, True)]


def test_quantities_take_their_logged_range(tmp_path):
    header = ["episode", "obs", "action_heat", "action_fan", "reward", "terminated"]
    log = read(tmp_path, [header, [0, 1, 0.5, 10, 0, 0], [0, 2, -1, 30, 1, 1]]).log
    assert log.action_space == Box(np.float32([-1, 10]), np.float32([0.5, 30]))


def test_unused_columns_are_named(tmp_path, caplog):
    read(tmp_path, [[*HEADER, "weather"], *([*row, 3] for row in ROWS)])
    assert "weather" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([HEADER, ROWS[0], *ROWS], "both step 0"),
        ([HEADER, *ROWS[:3], ["a", 3, 1, 0, 0, 0]], "ends its episode"),
        ([HEADER, ["a", 0, 1, 0, 0, 2]], "terminated"),
        ([HEADER, *ROWS[:2], ["a", 2, "inf", 0, 0, 1]], "obs_stock"),
        ([HEADER[:-1], *(row[:-1] for row in ROWS)], "terminated"),
        (ROWS, "No row names the columns"),
    ],
)
def test_a_fault_is_named(tmp_path, rows, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, rows)

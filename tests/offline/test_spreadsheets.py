"""Logs in spreadsheets, as people save them."""

import csv
import random

import numpy as np
import pytest
from exact_problems import corridor, write_rows
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.base.errors import UsageError
from relive.offline.logs.dataset import Dataset, fitted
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


def test_a_code_page_is_named_or_detected(tmp_path):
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
    assert (log.missing.tolist(), log.whole.tolist()) == ([1, 0], [False, True])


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


def test_a_column_without_a_role_stops_until_it_is_settled(tmp_path):
    rows = [[*HEADER, "air temp", "clerk", "order id"], *([*row, 3, "Ann", 17] for row in ROWS)]
    with pytest.raises(UsageError, match=r"--ignore 'air temp'$"):
        read(tmp_path, rows)
    assert steps(read(tmp_path, rows, ignore=("Air Temp",)).log) == CLEAN
    seen = read(tmp_path, rows, observations=("obs_stock", "air temp")).log.observations
    assert seen[0].tolist() == [1.5, 3]


def test_roles_can_be_named(tmp_path):
    rows = [["shop", "day", "obs_stock", "order", "profit", "done"], *reversed(ROWS)]
    roles = "episode=shop", "step=day", "action=order", "reward=profit", "terminated=done"
    assert steps(read(tmp_path, rows, columns=roles).log) == CLEAN
    with pytest.raises(UsageError, match="--columns terminated=done"):
        read(tmp_path, rows, columns=roles[:-1])


def timed(times, heading="time"):
    return [["episode", heading, *HEADER[2:]], *([row[0], times[row[1]], *row[2:]] for row in ROWS)]


@pytest.mark.parametrize(
    "times",
    [
        ["30.03.2031", "31.03.2031", "01.04.2031"],
        ["3/31/31 11:00 AM", "3/31/31 1:00 PM", "4/1/31 9:00 AM"],
        ["01/02/2031", "02/02/2031", "03/02/2031"],  # The order is the same either way.
        ["2031-10-26 02:30+02:00", "2031-10-26 02:10+01:00", "2031-10-26 02:40+01:00"],
        ["2031-01-01T08:00:00.1Z", "2031-01-01T08:00:00.2Z", "2031-01-01T08:00:00.3Z"],
        ["9:00", "10:00", "11:00"],
    ],
)
def test_a_log_with_the_newest_first_is_put_in_order(tmp_path, times):
    header, *rows = timed(times)
    assert steps(read(tmp_path, [header, *reversed(rows)]).log) == CLEAN


def test_times_that_do_not_settle_the_order_are_not_guessed_at(tmp_path):
    assert steps(read(tmp_path, timed(["23:00", "00:00", "01:00"])).log) == CLEAN
    header, *rows = timed(["11/01/2031", "12/01/2031", "01/02/2031"])
    with pytest.raises(UsageError, match="--date-order"):
        read(tmp_path, [header, *rows])
    assert steps(read(tmp_path, [header, *rows], date_order="dmy").log) == CLEAN
    header, *rows = timed(["2031-01-01", "2031-01-01", "2031-01-02"])
    with pytest.raises(UsageError, match="does not settle the order"):
        read(tmp_path, [header, *reversed(rows)])


def numbered(heading, cells):
    """One episode, whose observation is the row's place in the file."""
    header = ["episode", heading, *HEADER[2:]]
    return [header, *([0, cell, at, 0, 1, 0] for at, cell in enumerate(cells))]


@pytest.mark.parametrize(
    "cells",
    [
        "49,50,51,52,1,2",
        "29032031,30032031,31032031,01042031,02042031,03042031",
        "25-03-29,25-03-30,25-03-31,25-04-01,25-04-02,25-04-03",
        ",".join(
            f"2031-10-26 0{time}" for time in ("1:30", "1:55", "2:20", "2:45", "2:10", "2:35")
        ),
    ],
)
def test_a_clock_that_starts_again_does_not_shuffle_the_rows(tmp_path, cells):
    rows = numbered("date", cells.split(","))
    with pytest.raises(UsageError, match=r"does not settle the order.*--ignore date"):
        read(tmp_path, rows)
    assert read(tmp_path, rows, ignore=("date",)).log.observations.ravel().tolist() == [*range(6)]


def test_a_late_row_with_a_full_date_is_put_in_its_place(tmp_path):
    rows = numbered("date", [f"2031-03-0{day}" for day in "134562"])
    assert read(tmp_path, rows).log.observations.ravel().tolist() == [0, 5, 1, 2, 3, 4]


def test_columns_that_the_user_chose_not_to_see_ride_along(tmp_path):
    for cells in [3.5, 1, 8], [1, 0, 1], ["2031-03-01", "2031-03-02", "2031-03-04"]:
        log = read(tmp_path, numbered("extra", cells), observations=("obs_stock",)).log
        assert log.observations.ravel().tolist() == [0, 1, 2]
        assert steps(Dataset.of(tmp_path / "log.csv", has_env=True).log) == steps(log)


@pytest.mark.parametrize(
    "cells", [[3, 1, 2], ["Week 10", "Week 8", "Week 9"], ["1.4.2031", "30.3.2031", "31.3.2031"]]
)
def test_an_unused_column_that_gives_another_order_stops(tmp_path, cells):
    rows, seen = numbered("extra", cells), ("obs_stock",)
    with pytest.raises(UsageError, match="--columns time=extra"):
        read(tmp_path, rows, observations=seen)
    with pytest.raises(UsageError, match="--columns time=extra"):
        Dataset.of(tmp_path / "log.csv", read(tmp_path.parent, [HEADER, *ROWS]).settings)
    log = read(tmp_path, rows, observations=seen, columns=("time=extra",)).log
    assert log.observations.ravel().tolist() == [1, 2, 0]


@pytest.mark.parametrize("form", ["R$ {},25", "{}kWh", "${}.5M", "[0 ... {}]"])
def test_numbers_that_cannot_be_read_do_not_become_categories(tmp_path, form):
    rows = numbered("obs_x", map(form.format, range(8)))
    with pytest.raises(UsageError, match="--columns category=obs_x"):
        read(tmp_path, rows)
    assert len(read(tmp_path, rows, columns=("category=obs_x",)).settings.labels("obs_x")) == 8


def test_a_choice_printed_as_an_array_is_discrete(tmp_path):
    rows = [HEADER, *([*row[:3], f"tensor([{row[3]}])", *row[4:]] for row in ROWS)]
    assert steps(read(tmp_path, rows).log) == CLEAN


def test_a_newer_log_is_matched_by_name_category_and_unit(tmp_path):
    header = ["episode", "obs_road", "obs_load", "action_a", "action_b", "reward", "terminated"]
    rows = [[0, "dry", "900 kg", 0.5, 7, 0, 0], [0, "wet", "800 kg", 0.25, 8, 1, 1]]
    old = read(tmp_path, [header, *rows])
    newer = [header[::-1], [1, 1, 8, 0.25, "0.8 t", "Wet.", 0]]
    log = Dataset.of(write_rows(tmp_path / "new.csv", newer), old.settings).log
    assert log.observations.tolist() == [[0, 1, 800]]
    assert log.action.tolist() == [[0.25, 8]]


def test_cells_become_the_numbers_that_they_hold(tmp_path):
    header = ["episode", "obs_price", "obs_pose", "obs_meter", "obs_bay", *HEADER[3:]]
    rows = [
        [0, "$4.25", "[0.5 -1. ]", 1_700_000_000, "007", "wait", "5%", 0],
        [0, "$1,200.00", "[2, 3]", 1_700_000_001, "A7", "wait.", 1, 0],
        [0, "$4.50", "[2, 3]", 1_700_000_002, "B7", "go", 1, 1],
    ]
    log, found = read(tmp_path, [header, *rows])
    assert log.observations[1].tolist() == [1200, 2, 3, 1_700_000_001, 0, 1, 0]
    assert (log.action.tolist(), log.reward[0]) == ([1, 1, 0], 0.05)
    assert found.labels("obs_bay") == ["007", "a7", "b7"]
    assert Dataset.read(found).settings == found


def test_a_long_log_is_judged_on_all_of_its_rows(tmp_path):
    def rows(early, late):
        cells = [early] * 9_000 + [late] * 11_000
        return [HEADER, *([at // 5, at % 5, cell, 0, 1, 0] for at, cell in enumerate(cells))]

    assert read(tmp_path, rows("38", "S")).settings.labels("obs_stock") == ["38", "s"]
    assert read(tmp_path, rows("NA", "EU")).settings.labels("obs_stock") == ["eu", "na"]
    assert np.signbit(read(tmp_path, rows("1", "-0")).log.observations[9_000:]).all()
    with pytest.raises(UsageError, match=r"Row 9002.*--decimal"):
        read(tmp_path, rows("800", "1.000"))


def test_next_observations_complete_a_cut_episode_and_expose_shuffled_rows(tmp_path):
    header = ["episode", "obs_x", "action", "reward", "next_obs_x", "terminated"]
    rows = [[0, at, 0, 1, at + 1, 0] for at in range(3)]
    assert [step[3] for step in steps(read(tmp_path, [header, *rows]).log)] == [[1], [2], [3]]
    assert len(read(tmp_path, [header, *rows[:2], [0, 2, 0, 1, 3, 1]]).log) == 3
    with pytest.raises(UsageError, match="not that row's next observation"):
        read(tmp_path, [header, *reversed(rows)])


@pytest.mark.parametrize("suffix", ["csv", "npz", "hdf5"])
def test_flags_mark_the_episodes_in_the_layout_of_d4rl(tmp_path, suffix):
    places = np.arange(12)
    arrays = {
        "observations": np.c_[places, -places] / 2,
        "actions": places[:, None] / 8,
        "rewards": np.ones(12),
        "terminals": places == 3,
        "timeouts": places == 9,
    }
    path = tmp_path / f"log.{suffix}"
    if suffix == "csv":
        header = ["obs_1", "obs_0", *list(arrays)[1:]]
        write_rows(path, [header, *np.column_stack(list(arrays.values()))[:, [1, 0, 2, 3, 4, 5]]])
    elif suffix == "npz":
        np.savez(path, **arrays)
    else:
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.update(arrays)
    log = Dataset.of(path).log
    assert log.lengths.tolist() == [4, 6, 2]
    assert np.flatnonzero(log.terminated).tolist() == [3]
    assert log.observations.tolist() == arrays["observations"].tolist()


def test_without_a_column_episode_any_names_may_be_it(tmp_path):
    with pytest.raises(UsageError, match="--columns episode=HEADING"):
        read(tmp_path, [["customer", *HEADER[1:]], *ROWS])


def test_a_data_frame_is_the_same_log_as_its_file(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame(ROWS, columns=HEADER)
    dataset = Dataset.of(frame.astype({"episode": "category", "terminated": bool}))
    assert steps(dataset.log) == steps(Dataset.of(frame.set_index("episode")).log) == CLEAN
    with pytest.raises(UsageError, match="data="):
        Dataset.read(dataset.settings)
    frame.to_csv(path := tmp_path / "log.csv")
    assert steps(Dataset.read(dataset.settings, path).log) == CLEAN
    with pytest.raises(UsageError, match="has changed"):
        Dataset.read(dataset.settings, frame[1:])


def test_actions_outside_the_space_are_left_out_or_refused(tmp_path):
    header = ["episode", "obs", "action_0", "reward", "terminated"]
    log = read(tmp_path, [header, *([at, 0, at / 18, 1, 1] for at in range(20))]).log
    assert fitted(log, log.observation_space, Box(0, 1, (1,))).complete.tolist() == [*range(19)]
    with pytest.raises(UsageError, match="In 10 steps"):
        fitted(log, log.observation_space, Box(0, 0.5, (1,)))


def test_columns_go_to_the_keys_that_they_name(tmp_path):
    log = read(tmp_path, [["episode", "obs_stock", "obs_day", *HEADER[3:]], [0, 9, 2, 0, 1, 1]]).log
    space = Dict(day=Box(0, 9, (1,)), stock=Box(0, 9, (1,)))
    assert fitted(log, space, Discrete(2)).observations == {"day": 2, "stock": 9}


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS", "MAX_ONE_HOT"])
def test_a_log_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(f"relive.offline.logs.spreadsheet.{limit}", 10)
    with pytest.raises(UsageError, match=r"limit|holds up to"):
        read(tmp_path, [HEADER, *([*row[:2], row[0], *row[3:]] for row in ROWS)])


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


@pytest.mark.parametrize(
    ("first", "message"),
    [("store", "starts again in row 14"), ("week", "--ignore store"), ("day", "--ignore store")],
)
def test_episodes_that_each_store_numbers_anew_are_not_joined(first, message, tmp_path):
    days = [{"store": s, "week": w, "day": d} for s in "AB" for w in range(3) for d in range(4)]
    days.sort(key=lambda day: day[first])
    header = ["store", "episode", "obs_stock", "action", "reward", "terminated"]
    rows = [[day["store"], day["week"], at + 0.5, at % 2, 1, 0] for at, day in enumerate(days)]
    with pytest.raises(UsageError, match=message):
        read(tmp_path, [header, *rows])
    named = [[store, f"{store}{week}", *rest] for store, week, *rest in rows]
    assert read(tmp_path, [header, *named]).log.lengths.tolist() == [4] * 6

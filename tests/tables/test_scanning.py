import csv
import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.tables.files import sheets_in
from relive.tables.reading import Reading
from relive.tables.scanning import scan

seeded = settings(derandomize=True, deadline=None, max_examples=300)


def numbers(cells, mark="."):
    found = scan("\n".join(cells), len(cells), 1, ";", {0: mark})
    return found and found[0]


@pytest.mark.parametrize("form", ["{!r}", "{:.18e}", "{:.16g}", "{:+.7E}", " {:.3g} ", '"{!r}"'])
def test_numbers_have_the_bits_that_python_gives_them(form):
    random = np.random.default_rng(0)
    powers = np.r_[random.integers(-170, 12, 15_000), random.integers(45, 170, 5_000)]
    cells = list(map(form.format, (random.normal(size=20_000) * 10.0**powers).tolist()))
    expected = np.array([float(cell.strip('"')) for cell in cells]).tobytes()
    assert numbers(cells).tobytes() == expected
    assert numbers([cell.replace(".", ",") for cell in cells], ",").tobytes() == expected


def test_odd_spellings_of_plain_numbers():
    cells = ["-0", "-0.0", ".5", "5.", "007", "0." + "0" * 30 + "1", "9" * 19, "NaN", "nan", "1e0"]
    assert numbers(cells).tobytes() == np.array(list(map(float, cells))).tobytes()


@pytest.mark.parametrize(
    "cell",
    [
        *("", "-", ".", "e5", "1e", "1e+", "1.2.3", "1,5", "1 5", "1_0", "0x1", "nap", "inf"),
        *("1e400", "1e-320", "1e18446744073709551617", "18446744073709551616", "1" + "0" * 70),
        *(str(2**53 + 1), "4503599627370496.5"),  # Ties
    ],
)
def test_other_cells_are_declined(cell):
    assert numbers(["1", cell, "2"]) is None


def test_a_column_of_whole_numbers_takes_no_mark():
    assert numbers(["1", "1.250"], "") is None


@seeded
@given(st.text("0123456789+-.eE ", max_size=8))
def test_whatever_passes_for_a_number_is_one(cell):
    if (found := numbers([cell])) is not None:
        assert found.tobytes() == np.float64(cell).tobytes()
    else:
        assert not re.fullmatch(r" *[+-]?(\d+\.?\d*|\.\d+) *", cell)


@seeded
@given(st.lists(st.text('a"é, \r', max_size=6), min_size=1, max_size=3))
def test_rows_are_declined_or_split_as_csv_splits_them(ends):
    lines = [f"1,{end}\n" for end in ends]
    if found := scan("".join(lines), len(lines), 3, ",", {0: "", 1: None, 2: None}):
        rows = csv.reader(lines, skipinitialspace=True, strict=True)
        assert [["1", *cells] for cells in zip(found[1], found[2], strict=True)] == list(rows)


@seeded
@given(st.lists(st.lists(st.text('a"é,', max_size=4), min_size=3, max_size=3), min_size=1))
def test_text_that_csv_wrote_is_read_back(rows):
    csv.writer(file := io.StringIO(), lineterminator="\n").writerows(rows)
    found = scan(file.getvalue(), len(rows), 3, ",", {2: None, 0: None})
    assert found == {at: [row[at] for row in rows] for at in (0, 2)}


@pytest.mark.parametrize("odd", [None, '7;7,25;"two\nlines"', "7; 7,25 ;name\n"])
@pytest.mark.parametrize("at", [19_999, 25_000])
def test_a_long_table_is_whole_around_an_odd_row(odd, at):
    lines = [f"{row};{row},25;name" for row in range(30_000)]
    expected = np.arange(30_000)
    if odd:
        lines[at], expected[at] = odd, 7
    (sheet,) = sheets_in("\n".join(["a;b;c", *lines]), Reading())
    header = sheet.header(lambda cells, _: cells[0] == "a")
    table = sheet.fill(header, {0: np.float64, 1: np.float64, 2: None}, sheet.height)
    assert np.array_equal(table[0].numbers(), expected)
    assert np.array_equal(table[1].numbers(), expected + 0.25)
    assert table.lines[-1] == 30_001 + bool(odd)
    assert table.column(2).count("name") == 30_000 - ("two" in (odd or ""))

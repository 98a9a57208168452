import contextlib
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.base.errors import UsageError
from relive.domains.rhythm import read_chart


def notes_tag(rows, difficulty="Easy", style="dance-single", description=""):
    lines = "\n".join(rows.split())
    return f"#NOTES:\n {style}:\n {description}:\n {difficulty}:\n 2:\n 0,0,0,0,0:\n{lines}\n;\n"


HEADER = "#TITLE:Fen Lights;\n#OFFSET:-1.000;\n#BPMS:0.000=120.000,4.000=240.000;\n#STOPS:2=0.25;\n"
STEPS = HEADER + notes_tag("1000 0100 0010 0001 , 2000 00M0 3000 0101")
FOUR = notes_tag("1000 0100 0010 0001")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("charts") / "steps.txt"

    def read(text, difficulty=None, encoding="utf-8"):
        file.write_bytes(text.encode(encoding))
        return read_chart(file, difficulty)

    return read


def spans(chart):
    return [(round(s[0].time, 6), round(s[-1].time, 6), s[0].lane) for s in chart.strokes]


def test_offset_tempos_stops_holds_and_mines(read):
    chart = read(STEPS)
    taps = [(1, 1, 0), (1.5, 1.5, 1), (2, 2, 2), (2.75, 2.75, 3)]
    assert spans(chart) == [*taps, (3.25, 3.75, 0), (4, 4, 1), (4, 4, 3)]
    assert (chart.lanes, len(chart.notes)) == (4, 7)
    assert chart.remarks == ("Mines are left out: 1, first at 3.50 s.",)


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        ("\n", "\r\n", "utf-8-sig"),
        ("\n", " \r\r", "utf-16"),
        ("Fen Lights", "Café", "cp1252"),
        ("Fen Lights", "夜の能", "cp932"),
        ("Fen Lights;", "http://fen", "ascii"),
        ("Fen Lights", r"Re\:Fen\; #2", "ascii"),
        ("-1.000;", "-1.000", "ascii"),
        (",4.000=240.000", "\n, 4 = 240,\n", "ascii"),
        ("#STOPS", "#freezes", "ascii"),
        ("\n,\n", "\n,  // measure 2; #loud, fast\n", "ascii"),
        ("\n;", "\n,\n;", "ascii"),
        ("0101", "01[12]01{dizzy:2.5}", "ascii"),
        (" :\n", " A\\: B:\n", "ascii"),
    ],
)
def test_a_file_as_it_is_really_saved_is_the_same_chart(read, old, new, encoding):
    assert old in STEPS
    assert read(STEPS.replace(old, new), encoding=encoding) == read(STEPS)


@pytest.mark.parametrize(
    ("timing", "times"),
    [
        ("#BPMS:0=60;#DELAYS:1=0.5;#STOPS:1=0.25;", [0, 1.5, 2.75, 3.75]),
        ("#BPMS:2=120,-4=999,0=60;", [0, 1, 2, 2.5]),
        ("#BPMS:2=60;#OFFSET:0.5;", [-0.5, 0.5, 1.5, 2.5]),
        ("#BPMS:0=60;#STOPS:1=-1;", [0, 1, 2]),
        ("#BPMS:0=60;#STOPS:1=-0.5;#DELAYS:1=1;", [0, 2, 2.5, 3.5]),
        ("#BPMS:0=60,0.5=-60,1.5=60;", [0, 1]),
        ("#BPMS:0=60,1=-60,1.5=60;#STOPS:1=0.5;", [0, 1, 1.5, 2.5]),
    ],
)
def test_timing_worked_out_by_hand(read, timing, times):
    chart = read(timing + FOUR)
    assert [note.time for note in chart.notes] == pytest.approx(times)
    assert (f"inside warps are left out: {4 - len(times)}," in str(chart.remarks)) == (
        len(times) < 4
    )


def test_what_is_changed_or_left_out_is_said(read):
    chart = read("#BPMS:0=60;#WARPS:1=1;" + notes_tag("4L00 00FK 3000 0000").rstrip(";\n"))
    assert spans(chart) == [(0, 0, 1), (0, 2, 0)]
    starts = {remark.split()[0] for remark in chart.remarks}
    assert starts == {"Rolls", "Lifts", "Fakes", "Keysounds", "#WARPS", "The"}


def test_both_parts_of_a_routine_are_played(read):
    chart = read("#BPMS:0=60;" + notes_tag("100 , 010 & 001", style="any-routine"))
    assert (chart.lanes, spans(chart)) == (3, [(0, 0, 0), (0, 0, 2), (4, 4, 1)])


def test_a_chart_is_chosen_by_the_words_of_its_name(read, caplog):
    song = HEADER + notes_tag("0000", "Beginner") + FOUR + notes_tag("1000", "Hard")
    song += notes_tag("10000001", "Hard", "dance-double") + notes_tag("1110", "Edit", "x", "Mine")
    chart = read(song)
    assert chart.difficulties == {
        "dance-single Easy": 4,
        "dance-single Hard": 1,
        "dance-double Hard": 2,
        "x Edit Mine": 3,
    }
    assert "Read 'dance-single Easy', the first" in caplog.text
    assert "'dance-single Beginner' cannot be played: The chart has no notes." in chart.remarks
    assert [len(read(song, name).notes) for name in ("easy", "hard double", "Mine")] == [4, 2, 3]
    with pytest.raises(UsageError, match=r"Several .* 'dance-single Hard', 'dance-double Hard'"):
        read(song, "Hard")
    with pytest.raises(UsageError, match="Beginner: The chart has no notes"):
        read(song, "Beginner")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("#BPMS", "#TEMPO", "#BPMS must give"),
        ("240.000", "0", "none of 0"),
        ("0.25", "0,25", "line 4: #STOPS: '25' is not beat=value"),
        ("-1.000", "-1,000", "'#OFFSET' must be a number"),
        ("120.000", "0.001", "line 12: It lies at .* 7200 s"),
        ("\n,\n", "\n;\n", "line 16: '2000' lies outside every tag"),
        (" 2:\n", "", "line 5: #NOTES needs five fields"),
        ("#NOTES", "#LYRICS", "no #NOTES"),
        pytest.param("0101", "1111\n" * 130_000, "at most 500,000 notes", id="many notes"),
        pytest.param("#TITLE", FOUR * 256 + "#TITLE", "at most 256 charts", id="many charts"),
    ],
)
def test_a_fault_is_named_with_its_place(read, old, new, message):
    with pytest.raises(UsageError, match=message):
        read(STEPS.replace(old, new))


@pytest.mark.parametrize(
    ("rows", "lanes", "remark"),
    [
        ("1000 0Y00 0010 0001", [0, 2, 3], "Unknown symbols are left out: 1, first at 1.00 s."),
        ("1000 01001 0010 0001", [0, 1, 2, 3], "beyond the last lane"),
        ("1000 01 0010 0001", [0, 1, 2, 3], "Short rows"),
        ("1000 0300 0010 0001", [0, 2, 3], "Tails without a hold"),
        ("1000 0200 0010 0001", [0, 2, 3], "Holds without a tail"),
        ("2000 2000 3010 0001", [0, 2, 3], "Holds without a tail"),
    ],
)
def test_rows_are_read_as_leniently_as_stepmania_reads_them(read, rows, lanes, remark):
    chart = read("#BPMS:0=60;" + notes_tag(rows))
    assert [note.lane for note in chart.notes] == lanes
    assert remark in " ".join(chart.remarks)


@pytest.mark.parametrize(
    ("song", "own", "times"),
    [
        ("#STOPS:1=1;", "", [0, 1, 3, 4]),
        ("#STOPS:1=1;#OFFSET:-1;", "#BPMS:0=120;#STOPS:;", [1, 1.5, 2, 2.5]),
        ("#VERSION:0.6;", "#BPMS:0=120;", [0, 1, 2, 3]),
        ("#WARPS:1=1.5;", "", [0, 1.5]),
        ("#WARPS:0.5=1,1=1;", "", [0, 0.5, 1.5]),
        ("#WARPS:0.5=1;#STOPS:1=2;", "", [0, 0.5, 3, 4]),
        ("#VERSION:0.6;#WARPS:1=2;", "", [0, 1, 2]),
        ("", "#BPMS:0=60;#FAKES:1=2;", [0, 3]),
    ],
)
def test_ssc_timing_worked_out_by_hand(read, song, own, times):
    steps = "#NOTEDATA:;#STEPSTYPE:dance-single;#DIFFICULTY:{};{}#NOTES:\n1000\n0100\n0010\n0001\n;"
    text = f"#BPMS:0=60;{song}" + steps.format("Easy", "#BPMS:0=7;") + steps.format("Hard", own)
    assert [note.time for note in read(text, "hard").notes] == pytest.approx(times)


TWELFTHS = st.integers(1, 12 * 12)


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from([1, 4, 12, 16, 48]), min_size=1, max_size=3),
    st.dictionaries(TWELFTHS, st.integers(30, 400), max_size=4),
    st.dictionaries(TWELFTHS, st.integers(1, 2000), max_size=4),
)
def test_times_equal_those_of_a_clock_that_ticks_through_the_song(read, measures, bpms, stops):
    clock, bpm, expected = Fraction(0), 100, []
    for tick in range(48 * len(measures)):
        if tick % (48 // measures[tick // 48]) == 0:
            expected.append(float(clock))
        bpm = bpms.get(tick, bpm)
        clock += Fraction(stops.get(tick, 0), 1000) + Fraction(60, 12 * bpm)
    tempos = "".join(f",{tick / 12:.3f}={value}" for tick, value in bpms.items())
    pauses = ",".join(f"{tick / 12:.3f}={value / 1000}" for tick, value in stops.items())
    rows = ", ".join("0100 " * count for count in measures)
    chart = read(f"#BPMS:0=100{tempos};#STOPS:{pauses};{notes_tag(rows)}")
    assert [note.time for note in chart.notes] == pytest.approx(expected)


@settings(max_examples=60)
@given(st.integers(0, len(STEPS)), st.integers(0, 4), st.text("0123-e.,:;=#&/\\\n[{M", max_size=3))
def test_any_damage_gives_a_chart_or_a_usage_error(read, start, length, text):
    with contextlib.suppress(UsageError):
        chart = read(STEPS[:start] + text + STEPS[start + length :])
        assert all(0 <= note.lane < chart.lanes for note in chart.notes)

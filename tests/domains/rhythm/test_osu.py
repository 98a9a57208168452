import contextlib
import io
import json
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.base.errors import UsageError
from relive.cli.main import main
from relive.domains.rhythm import read_chart
from relive.domains.rhythm.readers import osz

SLIDER = "192,192,1500,2,0,L|192:52,1,140"


def beatmap(*objects, timing="0,500,4,1,0,100,1,0", version="Easy", mode=3):
    return (
        f"osu file format v14\n[General]\nMode: {mode}\n[Metadata]\nVersion:{version}\n"
        f"[Difficulty]\nCircleSize:4\nSliderMultiplier:1.4\n[TimingPoints]\n{timing}\n"
        "[HitObjects]\n" + "\n".join(objects)
    )


def taps(count, **more):
    return beatmap(*(f"64,192,{1000 + 250 * index},1,0" for index in range(count)), **more)


def archive(files, method=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method) as packed:
        for name, text in files.items():
            packed.writestr(name, text)
    return content.getvalue()


SET = {"a.osu": taps(2), "b.osu": taps(3, version="Hard")}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("charts") / "song"

    def read(content, difficulty=None):
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_chart(file, difficulty)

    return read


@pytest.mark.parametrize(
    ("row", "timing", "end"),
    [
        (SLIDER, "0,500", 2),
        (SLIDER, "9000,500", 2),
        (SLIDER, "0,500\n1000,-50\n1501,100", 1.75),
        (SLIDER, "0,500\n500,-50\n1000,400", 1.9),
        (SLIDER, "0,500\n1500,-200\n1500,400", 2.3),
        ("192,192,1500,6,0,B|1:2|3:4,3,70,2|0|0|2,0:0|0:0,0:0:0:0:", "0,500", 2.25),
        ("192,192,1500,12,0,4000,0:0:0:0:", "", 4),
    ],
)
def test_sliders_and_spinners_are_holds(read, row, timing, end):
    chart = read(beatmap(row, timing=timing))
    assert chart.notes == [(1.5, 1, "hold")]
    assert chart.strokes[0][-1].time == pytest.approx(end)


@settings(max_examples=25)
@given(st.integers(100, 1000), st.integers(10, 400), st.integers(1, 4), st.integers(1, 900))
def test_a_slider_covers_its_length_at_its_speed(read, beat, percent, slides, length):
    row = f"0,0,1000,2,0,L|0:9,{slides},{length}"
    head, tail = read(beatmap(row, timing=f"0,{beat}\n10,-{percent}")).strokes[0]
    pixels_a_second = 140 * (100 / percent) * (1000 / beat)
    assert (tail.time - head.time) * pixels_a_second == pytest.approx(slides * length)


def test_an_archive_gives_the_charts_that_it_would_unpacked(read):
    extras = {
        "audio.mp3": b"\xff" * 9,
        "__MACOSX/._a.osu": b"\0\5\x16\7",
        "taiko.osu": taps(1, version="Oni", mode=1),
        "more/c.OSU": taps(4, version="Hard").encode("utf-16"),
    }
    packed = archive(extras | SET)
    assert read(packed, "easy") == read(taps(2))
    chart = read(packed, "Hard (2)")
    assert chart == read(taps(3))
    assert chart.difficulties == {"Hard": 4, "Easy": 2, "Hard (2)": 3}
    assert chart.remarks[0].startswith("'Oni' cannot be played: This is no osu!mania")


@pytest.mark.parametrize("name", ["Légère", "★ 夜", "4K // 1.2x: [Top]"])
def test_a_difficulty_is_chosen_by_its_name_in_any_script(read, name):
    assert read(archive(SET | {"c.osu": taps(1, version=name)}), name).difficulty == name


def test_the_command_offers_the_choice_and_names_stay_text(tmp_path, capsys):
    file = tmp_path / "set.osz"
    file.write_bytes(archive(SET | {"c.osu": taps(1, version="[red]Hard \x1b[2J")}))
    command = ["rhythm", "play", str(file), "--player", "scripted"]
    assert main(command) == 0
    choice = r"'Easy' (2 notes), 'Hard' (3 notes), '[red]Hard \x1b[2J' (1 note)."
    assert f"Played 'Easy'. Choose with --difficulty: {choice}" in capsys.readouterr().out
    assert main([*command, "--difficulty", "hard", "--json"]) == 0
    output = capsys.readouterr()
    assert (json.loads(output.out)["perfect"], output.err) == (3, "")
    assert main([*command, "--difficulty", "Insane"]) == 2
    assert "no difficulty 'Insane'. Choose from: 'Easy', 'Hard'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (beatmap(SLIDER, timing="0,-100"), "line 12: A slider needs a tempo"),
        (beatmap(SLIDER, timing="0,fast"), "line 10: 'beat length' must be a number"),
        (beatmap(SLIDER.removesuffix(",140")), "line 12: 'length' is missing"),
        (beatmap("0,0,0,4,0"), "line 12: Type 4 is no note"),
        (archive({"audio.mp3": "x"}), "holds no .osu file"),
        (archive(SET)[:-30], "damaged or cut off"),
        (archive(SET, zipfile.ZIP_BZIP2), "a.osu: It is not packed with Deflate"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_fault_is_named_with_its_place(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("limit", "message"),
    [("MAX_ARCHIVE_BYTES", "An archive may have"), ("MAX_UNPACKED_BYTES", "MiB together")],
)
def test_an_archive_past_a_limit_is_refused(read, monkeypatch, limit, message):
    monkeypatch.setattr(osz, limit, 300)
    with pytest.raises(UsageError, match=message):
        read(archive(SET))


@settings(max_examples=60)
@given(st.sampled_from([archive(SET), beatmap(SLIDER).encode()]), st.data())
def test_any_damaged_byte_gives_a_chart_or_a_usage_error(read, content, data):
    damaged = bytearray(content)
    damaged[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(UsageError):
        chart = read(bytes(damaged))
        assert all(0 <= note.lane < chart.lanes for note in chart.notes)

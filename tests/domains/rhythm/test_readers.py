import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.base.errors import UsageError
from relive.domains.rhythm import generate_chart, read_chart
from relive.domains.rhythm.chart import Point

BPM = {"type": "BPM", "beat": 0, "bpm": 60}
OSU = """osu file format v14

[General]
Mode: 3

[Difficulty]
CircleSize:4

[HitObjects]
448,192,2000,128,0,2500:0:0:0:0:
64,192,1000,5,0,0:0:0:0:
512,192,1500,1,0
"""
# The count of notes, the time of the last and the most at once, as published with the files.
REAL = {
    "bestdori/570.easy.json": (106, 108.800, 1),
    "bestdori/125.easy.json": (173, 89.314, 2),
    "bestdori/644.normal.json": (268, 110.651, 2),
    "bestdori/77.hard.json": (476, 124.714, 3),
    "bestdori/1.expert.json": (459, 117.405, 2),
    "bestdori/477.expert.json": (835, 135.494, 2),
    "bestdori/243.expert.json": (2331, 320.470, 2),
    "bestdori/128.expert.json": (895, 101.053, 2),
    "bestdori/487.special.json": (1070, 101.053, 2),
    "bestdori/689.special.json": (1064, 111.000, 5),
    "timed/1.easy.json": (63, 115.622, 2),
    "timed/87.normal.json": (276, 114.908, 2),
    "timed/1.expert.json": (459, 117.405, 2),
    "timed/128.expert.json": (895, 101.053, 2),
    "osu/CheckItOut.osu": (379, 105.600, 3),
    "osu/DoppelGanger.osu": (3569, 144.951, 7),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("charts")

    def read(content, name="chart.txt"):
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_bytes(text.encode())
        return read_chart(folder / name)

    return read


def single(beat, lane, **more):
    return {"type": "Single", "beat": beat, "lane": lane, **more}


def slide(*points):
    return {"type": "Slide", "connections": list(points)}


def timed(kind, time, lane):
    return {"type": kind, "time": time, "lane": lane}


@pytest.mark.parametrize("name", REAL)
def test_real_charts_have_their_published_counts(data, name):
    chart = read_chart(data / "rhythm" / name)
    last = max(stroke[-1].time for stroke in chart.strokes)
    assert (len(chart.notes), last, chart.busiest()[0]) == pytest.approx(REAL[name], abs=1e-3)


@pytest.mark.parametrize("song", ["1.expert.json", "128.expert.json"])
def test_both_json_formats_give_the_same_song(data, song):
    new, old = (read_chart(data / "rhythm" / kind / song) for kind in ("bestdori", "timed"))
    for ours, theirs in zip(new.notes, old.notes, strict=True):
        assert (ours.lane, ours.kind) == (theirs.lane, theirs.kind)
        assert ours.time == pytest.approx(theirs.time, abs=1e-3)


def test_beats_follow_every_change_of_tempo(read):
    directional = {"type": "Directional", "beat": 6, "lane": 2, "direction": "Left", "width": 2}
    tempo = [{"type": "BPM", "beat": 4, "bpm": 240}, {"type": "BPM", "beat": 0, "bpm": 120}]
    chart = read([directional, single(2, 0), *tempo, single(4, 6, flick=True), {"type": "System"}])
    assert chart.notes == [(1, 0, "tap"), (2, 6, "flick"), (2.5, 2, "flick")]


def test_slides_are_sorted_and_trimmed(read):
    points = [single(3, 4, flick=True), single(2, 6.5, hidden=True), single(1, 0)]
    hidden_end = single(9, 1, hidden=True)
    chart = read([BPM, slide(*points, hidden_end), slide(single(5, 5), hidden_end), slide()])
    bent = (Point(1, 0), Point(2, 6.5, hidden=True), Point(3, 4, flick=True))
    assert chart.strokes == (bent, (Point(5, 5),))
    assert chart.notes == [(1, 0, "hold"), (3, 4, "flick"), (5, 5, "tap")]


def test_timed_holds_that_touch_stay_apart(read):
    bars = [timed("Bar", [2, 3], [1, 1]), timed("Bar", [1, 2.0002], [1, 1])]
    notes = [timed("Skill", 1, 1), timed("Long", 2, 1), timed("Long", 2, 1), timed("Flick", 3, 1)]
    chart = read([timed("Single", 2, 1), *bars, *notes, timed("Sim", 2, [1, 1])])
    holds = (Point(1, 0), Point(2, 0)), (Point(2, 0), Point(3, 0, flick=True))
    assert chart.strokes == (holds[0], (Point(2, 0),), holds[1])


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.floats(0, 1), st.randoms(use_true_random=True))
def test_a_chart_survives_both_json_formats_in_any_order(read, seed, difficulty, random):
    chart = generate_chart(difficulty, seconds=5, seed=seed)
    in_beats, in_seconds = [BPM], []
    for stroke in chart.strokes:
        points = [single(p.time, p.lane, flick=p.flick, hidden=p.hidden) for p in stroke]
        in_beats.append(slide(*points) if len(points) > 1 else points[0])
        visible = [p for p in stroke if not p.hidden]
        kinds = ["Long", *["Tick"] * (len(visible) - 2), "Long"] if stroke[1:] else ["Single"]
        for kind, p, after in zip(kinds, visible, [*visible[1:], None], strict=True):
            in_seconds.append(timed("Flick" if p.flick else kind, p.time, p.lane + 1))
            if after:
                in_seconds.append(timed("Bar", [p.time, after.time], [p.lane + 1, after.lane + 1]))
    random.shuffle(in_beats)
    random.shuffle(in_seconds)
    assert read(in_beats) == chart
    assert read(in_seconds).notes == chart.notes


@pytest.mark.parametrize(
    "text",
    [OSU, "\ufeff" + OSU.replace("\n", "\r\n"), OSU.lower().replace(",", ", ") + "\n// end\n"],
    ids=["clean", "windows", "typed"],
)
def test_an_osu_hold_is_one_note(read, text):
    chart = read(text)
    assert (chart.lanes, chart.notes) == (4, [(1, 0, "tap"), (1.5, 3, "tap"), (2, 3, "hold")])
    assert chart.strokes[-1][-1].time == 2.5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "neither osu!mania nor"),
        ("[" * 100_000, "neither osu!mania nor"),
        ({"notes": []}, "JSON array"),
        ([], "no notes"),
        ([BPM, 3], "entry 1: 3 is no object"),
        ([single(1, 0)], "no BPM entry"),
        ([BPM | {"bpm": 0}], r"entry 0 \(BPM\): 'bpm' must be above 0"),
        ([BPM, single(1, 7)], r"entry 1 \(Single\): 'lane' must be a whole number from 0 to 6"),
        ([BPM, single(float("nan"), 1)], "entry 1.*'beat' must be a number"),
        ([BPM, single(1e9, 1)], "entry 1.*7200 s"),
        ([BPM, single(1, 1, flick="no")], "entry 1.*'flick' must be true or false"),
        ([BPM, single(1, 1) | {"type": "single"}], "entry 1.*Did you mean 'Single'"),
        ([BPM, slide(single(1, 1), {"beat": 2})], "entry 1.*connection 1: 'lane' is missing"),
        ([BPM, *[single(1, 1)] * 200], "200 notes overlap"),
        ([timed("Single", 1, 0)], "entry 0.*from 1 to 7"),
        ([timed("Long", 1, 1), timed("Bar", [1, 2], [1, 1])], "entry 1.*no note in lane 1 at 2"),
        (OSU.replace("Mode: 3", "Mode: 0"), "Mode: 3"),
        (OSU.replace("CircleSize:4", ""), "'CircleSize' is missing"),
        (OSU.replace("2500", "1900"), "line 10: The hold ends before"),
        (OSU.replace("1000", "soon"), "line 11: 'time' must be a number, not 'soon'"),
        (OSU + "64,192", "line 13: A hit object starts"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_named_with_its_place(read, content, message):
    with pytest.raises(UsageError, match=f"chart.txt: .*{message}"):
        read(content)


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 8) | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)


@given(st.data(), ANYTHING)
def test_any_damaged_field_gives_a_chart_or_a_usage_error(read, data, value):
    point = single(2, 2, hidden=False)
    in_beats = [dict(BPM), single(1, 1, flick=True), slide(single(1, 2), point)]
    in_seconds = [timed("Long", 1, 1), timed("Long", 2, 1), timed("Bar", [1, 2], [1, 1])]
    entry = data.draw(st.sampled_from([*in_beats, point, *in_seconds]))
    entry[data.draw(st.sampled_from(sorted(entry)))] = value
    for entries in (in_beats, in_seconds):
        with contextlib.suppress(UsageError):
            assert all(0 <= note.lane < 7 for note in read(entries).notes)

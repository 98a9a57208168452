"""StepMania's `.sm` and `.ssc` files: tags of the form `#NAME:value;`.

A `.sm` file has one `#NOTES` tag for each chart. In a `.ssc` file each chart begins with
`#NOTEDATA`, and may have a timing of its own. Rows are read as leniently as StepMania reads them.
"""

import bisect
import functools
import itertools
import math
import re
import reprlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from relive.base.errors import UsageError
from relive.domains.rhythm.chart import MAX_LANES, Chart, Point, Stroke
from relive.domains.rhythm.readers.fields import as_name, blame, number, parsed, seconds
from relive.domains.rhythm.readers.song import Source
from relive.domains.rhythm.readers.tempo import Tempo

MAX_SYMBOLS = 500_000
_BEATS_PER_MEASURE = 4
_ROWS_PER_BEAT = 48  # StepMania rounds to these, so a stop at 2.333 lies on the note at 2 1/3.
_LANES = {
    **{"dance-threepanel": 3, "dance-single": 4, "dance-solo": 6, "kb7-single": 7},
    **{"dance-double": 8, "dance-couple": 8, "dance-routine": 8},
    **{"pump-single": 5, "pump-halfdouble": 6},
    **{"pump-double": 10, "pump-couple": 10, "pump-routine": 10},
}
_TIMING = {"OFFSET", "BPMS", "STOPS", "DELAYS", "WARPS", "FAKES"}
_LOOKS = {"TIMESIGNATURES", "TICKCOUNTS", "COMBOS", "SPEEDS", "SCROLLS", "LABELS"}
_OWN_TIMING_SINCE = 0.7  # Before this version a warp gives its end, and not its length.

# A tag whose semicolon was forgotten ends where the next line starts with a tag.
_TAG = re.compile(r"#(\w+)[ \t]*:((?:[^;\\\n]+|\\.?|\n(?![ \t]*#))*+)(;?)")
_STRAY_DATA = re.compile(r"^[ \t,]*([0-4MLFK]{3,}|[\d.]+=[-\d.]+[,;]?)[ \t]*$", re.MULTILINE)
_FIELD = r"((?:[^:\\]+|\\.)*+):"
_NOTES = re.compile(5 * _FIELD, re.DOTALL)  # style, description, difficulty, meter, radar
_SOUND_OR_ATTACK = re.compile(r"\[\d*\]|\{[^{}\n]*\}")

_TAPS, _HEADS, _TAIL = "1L", "24", "3"
_ENDLESS, _UNKNOWN, _SURPLUS = "endless", "unknown", "surplus"
_CHANGED = {"4": "Rolls are played as holds", "L": "Lifts are played as taps"}
_LEFT_OUT = {
    "M": "Mines are left out",
    "F": "Fakes are left out",
    "K": "Keysounds are left out",
    "A": "Attacks are left out",
    _TAIL: "Tails without a hold are left out",
    _ENDLESS: "Holds without a tail are left out",
    _UNKNOWN: "Unknown symbols are left out",
    _SURPLUS: "Notes beyond the last lane are left out",
}
_SYMBOLS = {"0", _TAIL, *_TAPS, *_HEADS, *"MFKA"}
_NO_NOTE = str.maketrans("", "", "0,& \t\n")


class _Tag(NamedTuple):
    name: str
    value: str
    line: int
    closed: bool


class _Steps(NamedTuple):
    """A chart, whose `rows` start on `line`."""

    style: str
    description: str
    difficulty: str
    rows: str
    line: int
    closed: bool
    timing: dict[str, _Tag]


class _Symbol(NamedTuple):
    kind: str
    lane: int
    beat: float
    line: int


def simfile_charts(text: str) -> list[Source]:
    """The name of each chart, and a function that reads it."""
    tags = list(_tags(re.sub(r"//.*", "", text)))
    starts = [at for at, tag in enumerate(tags) if tag.name == "NOTEDATA"]
    song, *parts = (tags[a:b] for a, b in itertools.pairwise([0, *starts, len(tags)]))
    timing = _filled(song)
    if parts:
        charts = [steps for part in parts if (steps := _ssc_steps(_filled(part), timing))]
    else:
        charts = [_sm_steps(tag, timing) for tag in tags if tag.name in ("NOTES", "NOTES2")]
    if not charts:
        raise UsageError("This StepMania file has no #NOTES.")
    if sum(len(steps.rows.translate(_NO_NOTE)) for steps in charts) > MAX_SYMBOLS:
        raise UsageError(f"A StepMania file may have at most {MAX_SYMBOLS:,} notes.")
    with_style = len({steps.style for steps in charts}) > 1
    read = functools.partial(_chart, is_ssc=bool(parts))
    return [(_name(steps, with_style), functools.partial(read, steps)) for steps in charts]


def _filled(tags: list[_Tag]) -> dict[str, _Tag]:
    return {tag.name: tag for tag in tags if tag.value.strip()}


def _tags(text: str) -> Iterator[_Tag]:
    line, position = 1, 0
    for match in _TAG.finditer(text):
        _refuse_stray_data(text[position : match.start()], line)
        line += text.count("\n", position, match.start())
        yield _Tag(match[1].upper(), match[2], line, bool(match[3]))
        line, position = line + match[0].count("\n"), match.end()
    _refuse_stray_data(text[position:], line)


def _refuse_stray_data(between_tags: str, line: int) -> None:
    if stray := _STRAY_DATA.search(between_tags):
        line += between_tags.count("\n", 0, stray.start())
        raise UsageError(
            f"line {line}: {reprlib.repr(stray[1])} lies outside every tag. "
            "Is there a ';' too many before it?"
        )


def _sm_steps(tag: _Tag, timing: dict[str, _Tag]) -> _Steps:
    if not (header := _NOTES.match(tag.value)):
        raise UsageError(
            f"line {tag.line}: #NOTES needs five fields before its rows, each ending in ':': "
            "style, description, difficulty, meter and radar values."
        )
    rows = tag._replace(value=tag.value[header.end() :], line=tag.line + header[0].count("\n"))
    return _steps(header.group(1, 2, 3), rows, timing)


def _ssc_steps(own: dict[str, _Tag], song: dict[str, _Tag]) -> _Steps | None:
    """A chart with any timing of its own has none of the song's stops, delays, warps or fakes."""
    if (rows := own.get("NOTES", own.get("NOTES2"))) is None:
        return None
    names = "STEPSTYPE", "CHARTNAME" if "CHARTNAME" in own else "DESCRIPTION", "DIFFICULTY"
    timing = song
    if own.keys() & (_TIMING | _LOOKS) and _version(song) >= _OWN_TIMING_SINCE:
        timing = {name: song[name] for name in song.keys() & {"OFFSET", "BPMS", "VERSION"}} | own
    return _steps([own[name].value if name in own else "" for name in names], rows, timing)


def _steps(fields: Sequence[str], rows: _Tag, timing: dict[str, _Tag]) -> _Steps:
    style, description, difficulty = (re.sub(r"\\(.)", r"\1", field).strip() for field in fields)
    symbols = _SOUND_OR_ATTACK.sub("", rows.value).upper()
    return _Steps(style.lower(), description, difficulty, symbols, rows.line, rows.closed, timing)


def _version(tags: dict[str, _Tag]) -> float:
    return number(parsed(tags["VERSION"].value), "#VERSION") if "VERSION" in tags else math.inf


def _name(steps: _Steps, with_style: bool) -> str:
    """A song has one chart of each style and difficulty, and any number of edits."""
    is_edit = steps.difficulty.lower() in ("edit", "")
    return as_name(f"{steps.style * with_style} {steps.difficulty} {steps.description * is_edit}")


class _Timing:
    """When each beat is due, and which beats are not judged."""

    def __init__(self, tags: dict[str, _Tag], is_ssc: bool) -> None:
        bpms = _changes(tags.get("BPMS"))
        if not bpms or 0 in bpms.values():
            raise UsageError("#BPMS must give at least one tempo, and none of 0.")
        stops = _changes(tags.get("STOPS", tags.get("FREEZES")))
        # Of the tempos before beat 0, only the last counts.
        bpms = {max(beat, 0): bpms[beat] for beat in sorted(bpms)}
        warps, fakes = (_changes(tags.get(name) if is_ssc else None) for name in ("WARPS", "FAKES"))
        if warps and _version(tags) < _OWN_TIMING_SINCE:
            warps = {beat: end - beat for beat, end in warps.items()}
        warps = {beat: _on_row(beats) for beat, beats in warps.items() if beats > 0}
        self._tempo = Tempo(bpms, stops, _changes(tags.get("DELAYS")), warps)
        self._offset = number(parsed(tags["OFFSET"].value), "#OFFSET") if "OFFSET" in tags else 0
        self._fakes = sorted(fakes)
        self._fake_ends = list(
            itertools.accumulate((_on_row(b + fakes[b]) for b in self._fakes), max)
        )

    def point(self, symbol: _Symbol) -> Point:
        return Point(seconds(self._tempo.seconds(symbol.beat) - self._offset), symbol.lane)

    def why_unjudged(self, beat: float) -> str | None:
        if self._tempo.jumps_over(beat, 0.5 / _ROWS_PER_BEAT):
            return "Notes inside warps are left out"
        begun = bisect.bisect_right(self._fakes, beat)
        return _LEFT_OUT["F"] if begun and beat < self._fake_ends[begun - 1] else None


def _chart(steps: _Steps, is_ssc: bool) -> Chart:
    timing, rows = _Timing(steps.timing, is_ssc), list(_rows(steps))
    widths = Counter(len(row) for row, _, _ in rows)
    lanes = _LANES.get(steps.style) or max(widths, key=widths.__getitem__, default=1)
    if lanes > MAX_LANES:
        raise UsageError(f"line {rows[0][2]}: A row may have at most {MAX_LANES} lanes.")
    strokes: list[Stroke] = []
    changes: dict[str, list[float]] = defaultdict(list)
    for head, tail in _paired(_symbols(rows, lanes)):
        with blame(f"line {head.line}"):
            start, end = timing.point(head), timing.point(tail)
        if why := _LEFT_OUT.get(head.kind) or timing.why_unjudged(head.beat):
            changes[why].append(start.time)
        else:
            strokes.append((start, end) if end > start else (start,))
            if head.kind in _CHANGED:
                changes[_CHANGED[head.kind]].append(start.time)
    remarks = [f"{what}: {len(at)}, first at {min(at):.2f} s." for what, at in changes.items()]
    if short := [line for row, _, line in rows if len(row) < lanes]:
        remarks.append(f"Short rows end in empty lanes: {len(short)}, first on line {short[0]}.")
    if not steps.closed:
        remarks.append("The chart does not end in ';', so it may be cut off.")
    for name in () if is_ssc else sorted(steps.timing.keys() & {"WARPS", "FAKES"}):
        remarks.append(f"#{name} is passed over, as StepMania does in a .sm file.")
    return Chart(lanes, tuple(strokes), True, remarks=tuple(remarks))


def _changes(tag: _Tag | None) -> dict[float, float]:
    """A list of `beat=value`."""
    if tag is None:
        return {}
    changes = {}
    with blame(f"line {tag.line}: #{tag.name}"):
        for entry in filter(str.strip, tag.value.split(",")):
            beat, equals, value = entry.partition("=")
            if not equals:
                raise UsageError(
                    f"{reprlib.repr(entry.strip())} is not beat=value, as in 4.000=0.250."
                )
            changes[_on_row(number(parsed(beat), "beat"))] = number(parsed(value), "value")
    return changes


def _on_row(beat: float) -> float:
    return round(beat * _ROWS_PER_BEAT) / _ROWS_PER_BEAT


def _rows(steps: _Steps) -> Iterator[tuple[str, float, int]]:
    """Each row's text, beat and line. The rows of a measure share its four beats evenly."""
    line = steps.line
    for player in steps.rows.split("&"):  # A routine has a part for each of two players.
        for index, measure in enumerate(filter(None, player.split(","))):
            lines = enumerate(map(str.strip, measure.split("\n")), line)
            rows = [(row, row_line) for row_line, row in lines if row]
            for position, (row, row_line) in enumerate(rows):
                yield row, _on_row((index + position / len(rows)) * _BEATS_PER_MEASURE), row_line
            line += measure.count("\n")


def _symbols(rows: list[tuple[str, float, int]], lanes: int) -> Iterator[_Symbol]:
    for row, beat, line in rows:
        for lane, kind in enumerate(row):
            if kind != "0":
                known = kind if kind in _SYMBOLS else _UNKNOWN
                yield _Symbol(known if lane < lanes else _SURPLUS, lane, beat, line)


def _paired(symbols: Iterator[_Symbol]) -> Iterator[tuple[_Symbol, _Symbol]]:
    """The head and tail of each hold or roll. Any other symbol is both."""
    held: dict[int, _Symbol] = {}
    endless = []
    for symbol in symbols:
        if symbol.kind in _HEADS:
            if symbol.lane in held:
                endless.append(held[symbol.lane])
            held[symbol.lane] = symbol
        elif symbol.kind == _TAIL and symbol.lane in held:
            yield held.pop(symbol.lane), symbol
        else:
            yield symbol, symbol
    for head in *endless, *held.values():
        yield head._replace(kind=_ENDLESS), head

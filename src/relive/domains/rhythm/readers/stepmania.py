"""StepMania's `.sm` files: tags of the form `#NAME:value;`, with a `#NOTES` tag for each chart."""

import functools
import re
import reprlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from relive.base.errors import UsageError
from relive.domains.rhythm.chart import MAX_LANES, Chart, Point, Stroke
from relive.domains.rhythm.readers.fields import as_name, blame, number, parsed, seconds
from relive.domains.rhythm.readers.song import Source
from relive.domains.rhythm.readers.tempo import Tempo

MAX_SYMBOLS = 500_000
_BEATS_PER_MEASURE = 4
_ROWS_PER_BEAT = 48  # StepMania rounds to these, so a stop at 2.333 lies on the note at 2 1/3.
_LANES = {"dance-single": 4, "dance-double": 8, "pump-single": 5, "pump-double": 10}

# A tag whose semicolon was forgotten ends where the next line starts with a tag.
_TAG = re.compile(r"#(\w+)[ \t]*:((?:[^;\\\n]+|\\.?|\n(?![ \t]*#))*+)(;?)")
_STRAY_DATA = re.compile(r"^[ \t,]*([0-4MLFK]{3,}|[\d.]+=[-\d.]+[,;]?)[ \t]*$", re.MULTILINE)
_FIELD = r"((?:[^:\\]+|\\.)*+):"
_NOTES = re.compile(5 * _FIELD, re.DOTALL)  # style, description, difficulty, meter, radar
_SOUND_OR_ATTACK = re.compile(r"\[\d*\]|\{[^{}\n]*\}")

_TAPS, _HEADS, _TAIL = "1L", "24", "3"
_CHANGED = {"4": "Rolls are played as holds", "L": "Lifts are played as taps"}
_LEFT_OUT = {
    "M": "Mines are left out",
    "F": "Fakes are left out",
    "K": "Keysounds are left out",
    "A": "Attacks are left out",
}
_SYMBOLS = {"0", _TAIL, *_TAPS, *_HEADS, *_LEFT_OUT}


class _Tag(NamedTuple):
    name: str
    value: str
    line: int
    closed: bool


class _Steps(NamedTuple):
    """A `#NOTES` tag, whose `rows` start on `line`."""

    style: str
    description: str
    difficulty: str
    rows: str
    line: int
    closed: bool


class _Symbol(NamedTuple):
    kind: str
    lane: int
    beat: float
    line: int


def simfile_charts(text: str) -> list[Source]:
    """The name of each chart, and a function that reads it."""
    tags = list(_tags(re.sub(r"//.*", "", text)))
    if any(tag.name == "NOTEDATA" for tag in tags):
        raise UsageError("This is a .ssc file. Play the .sm file that StepMania saves beside it.")
    charts = [_steps(tag) for tag in tags if tag.name in ("NOTES", "NOTES2")]
    if not charts:
        raise UsageError("This StepMania file has no #NOTES.")
    if sum(steps.rows.count(kind) for steps in charts for kind in _SYMBOLS - {"0"}) > MAX_SYMBOLS:
        raise UsageError(f"A StepMania file may have at most {MAX_SYMBOLS:,} notes.")
    file = _Simfile({tag.name: tag for tag in tags if tag.value.strip()})
    with_style = len({steps.style for steps in charts}) > 1
    return [(_name(steps, with_style), functools.partial(file.chart, steps)) for steps in charts]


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


def _steps(tag: _Tag) -> _Steps:
    if not (header := _NOTES.match(tag.value)):
        raise UsageError(
            f"line {tag.line}: #NOTES needs five fields before its rows, each ending in ':': "
            "style, description, difficulty, meter and radar values."
        )
    style, description, difficulty = (re.sub(r"\\(.)", r"\1", header[i]).strip() for i in (1, 2, 3))
    rows = _SOUND_OR_ATTACK.sub("", tag.value[header.end() :]).upper()
    line = tag.line + header[0].count("\n")
    return _Steps(style.lower(), description, difficulty, rows, line, tag.closed)


def _name(steps: _Steps, with_style: bool) -> str:
    """A song has one chart of each style and difficulty, and any number of edits."""
    is_edit = steps.difficulty.lower() in ("edit", "")
    return as_name(f"{steps.style * with_style} {steps.difficulty} {steps.description * is_edit}")


class _Simfile:
    """Reads the charts of a file, with the timing that they share."""

    def __init__(self, tags: dict[str, _Tag]) -> None:
        bpms = _changes(tags.get("BPMS"))
        if not bpms or 0 in bpms.values():
            raise UsageError("#BPMS must give at least one tempo, and none of 0.")
        stops = _changes(tags.get("STOPS", tags.get("FREEZES")))
        # Of the tempos before beat 0, only the last counts.
        bpms = {max(beat, 0): bpms[beat] for beat in sorted(bpms)}
        self._tempo = Tempo(bpms, stops, _changes(tags.get("DELAYS")))
        self._offset = number(parsed(tags["OFFSET"].value), "#OFFSET") if "OFFSET" in tags else 0
        self._remarks = [
            f"#{name} is passed over, as StepMania does in a .sm file."
            for name in ("WARPS", "FAKES")
            if name in tags
        ]

    def chart(self, steps: _Steps) -> Chart:
        rows = list(_rows(steps))
        lanes = _LANES.get(steps.style) or (len(rows[0][0]) if rows else 1)
        if lanes > MAX_LANES:
            raise UsageError(f"line {rows[0][2]}: A row may have at most {MAX_LANES} lanes.")
        strokes: list[Stroke] = []
        changes: dict[str, list[float]] = defaultdict(list)
        for head, tail in _paired(_symbols(rows, lanes)):
            with blame(f"line {head.line}"):
                start, end = (self._point(symbol) for symbol in (head, tail))
            if head.kind in _LEFT_OUT:
                changes[_LEFT_OUT[head.kind]].append(start.time)
            elif self._tempo.jumps_over(head.beat, 0.5 / _ROWS_PER_BEAT):
                changes["Notes inside warps are left out"].append(start.time)
            else:
                strokes.append((start, end) if end > start else (start,))
                if head.kind in _CHANGED:
                    changes[_CHANGED[head.kind]].append(start.time)
        remarks = [f"{what}: {len(at)}, first at {min(at):.2f} s." for what, at in changes.items()]
        if not steps.closed:
            remarks.append("The chart does not end in ';', so it may be cut off.")
        return Chart(lanes, tuple(strokes), True, remarks=(*remarks, *self._remarks))

    def _point(self, symbol: _Symbol) -> Point:
        return Point(seconds(self._tempo.seconds(symbol.beat) - self._offset), symbol.lane)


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
        if len(row) != lanes or not _SYMBOLS.issuperset(row):
            raise UsageError(
                f"line {line}: A row has {lanes} of the symbols {''.join(sorted(_SYMBOLS))}, "
                f"not {reprlib.repr(row)}."
            )
        yield from (_Symbol(kind, lane, beat, line) for lane, kind in enumerate(row) if kind != "0")


def _paired(symbols: Iterator[_Symbol]) -> Iterator[tuple[_Symbol, _Symbol]]:
    """The head and tail of each hold or roll. Any other symbol is both."""
    held: dict[int, _Symbol] = {}
    for symbol in symbols:
        head = held.get(symbol.lane)
        if symbol.kind in _HEADS:
            if head:
                raise _endless(head)
            held[symbol.lane] = symbol
        elif symbol.kind != _TAIL:
            yield symbol, symbol
        elif head:
            yield held.pop(symbol.lane), symbol
        else:
            raise UsageError(f"line {symbol.line}: The 3 on lane {symbol.lane} ends no hold.")
    for head in held.values():
        raise _endless(head)


def _endless(head: _Symbol) -> UsageError:
    return UsageError(f"line {head.line}: The hold on lane {head.lane} has no 3 that ends it.")

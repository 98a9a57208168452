"""Chart files: Bestdori's JSON, osu!mania's `.osu` and `.osz`, and StepMania's `.sm` and `.ssc`."""

import logging
import re
from pathlib import Path, PurePosixPath

from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.text import decode
from relive.domains.rhythm.chart import Chart
from relive.domains.rhythm.readers.bestdori import bestdori_chart
from relive.domains.rhythm.readers.fields import as_name, blame
from relive.domains.rhythm.readers.osu import Beatmap
from relive.domains.rhythm.readers.osz import unpack_charts
from relive.domains.rhythm.readers.song import Song, Source
from relive.domains.rhythm.readers.stepmania import simfile_charts

MAX_BYTES = 16 * 2**20
_ZIP_MAGIC = b"PK\x03\x04"

logger = logging.getLogger("relive")


def read_chart(path: PathLike, difficulty: str | None = None) -> Chart:
    """Read a chart in any of the formats, which is told from the content.

    Args:
        difficulty: Which chart of a file that has several: its name, or words that only its name
            has. Without it the first is read, with a warning if there are others.
    """
    chart = read_quietly(path, difficulty)
    if difficulty is None and len(chart.difficulties) > 1:
        logger.warning(
            f"Read '{chart.difficulty}', the first of {list(chart.difficulties)}. "
            "Choose one with read_chart(path, difficulty)."
        )
    return chart


def read_quietly(path: PathLike, difficulty: str | None) -> Chart:
    """`read_chart` for a caller that shows the choice of difficulties itself."""
    file = Path(path)
    with blame(str(file)):
        return Song(_sources(file)).choose(difficulty)


def _sources(file: Path) -> list[Source]:
    with file.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    suffix = file.suffix.lower()
    if content.startswith(_ZIP_MAGIC) or suffix == ".osz":
        return [_packed_beatmap(*member) for member in unpack_charts(file)]
    if len(content) > MAX_BYTES:
        raise UsageError(f"A chart may have at most {MAX_BYTES // 2**20} MiB.")
    text = decode(content, None, [])
    if suffix == ".osu" or text.lstrip().startswith("osu file format"):
        beatmap = Beatmap(text)
        return [(beatmap.name, beatmap.chart)]
    if suffix in (".sm", ".ssc") or re.search(r"^[ \t]*#\w+:", text, re.MULTILINE):
        return simfile_charts(text)
    return [("", lambda: bestdori_chart(text))]


def _packed_beatmap(name: str, content: bytes) -> Source:
    with blame(name):
        beatmap = Beatmap(decode(content, None, []))
    return beatmap.name or as_name(PurePosixPath(name).stem), beatmap.chart

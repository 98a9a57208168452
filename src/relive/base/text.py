"""What readers of files share: a file's text, pieces of it, and a way to warn."""

import codecs
import logging
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer

from relive.base.errors import UsageError

MAX_BYTES = 256 * 2**20
# A few names cannot tell one Windows code page from another, so the others must be asked for.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\ufeff\ud800-\udfff]")
_FORMULA = re.compile(r"\s*(?!-[0-9]*[.,]?[0-9]+\Z)[=+@-]")  # A negative number is only a number.
_SAMPLE_BYTES = 2**20
_UNKNOWN_ENCODING = "This is not text in a known encoding. Save it as UTF-8, or give --encoding."


def as_cell(text: str) -> str:
    """For a CSV file. A spreadsheet would run a cell such as "=1+1" as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def read_bytes(path: Path) -> bytes:
    """A file's content, unless it is too large."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"The file is larger than the limit of {MAX_BYTES >> 20} MB.")
    return path.read_bytes()


def decode(content: bytes, encoding: str | None, notes: list[str]) -> str:
    """Text with plain line ends. A guess at its encoding is added to `notes`."""
    match = _recognised(content, encoding, notes.append)
    return str(match).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def line_reader(path: Path, encoding: str | None) -> Callable[[], Iterator[str]]:
    """A function that gives a file's lines one by one. The file's start tells its encoding."""
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
    if len(start) == _SAMPLE_BYTES:
        start = start.rstrip(bytes(range(128, 256)))  # It may end within a character.
    found = _recognised(start, encoding, warn).encoding

    def lines() -> Iterator[str]:
        with path.open(encoding="utf-8-sig" if found == "utf_8" else found) as file:
            try:
                yield from (line.rstrip("\x1a") for line in file)
            except UnicodeError:
                raise UsageError(_UNKNOWN_ENCODING) from None

    return lines


def _recognised(
    content: bytes, encoding: str | None, note: Callable[[str], None]
) -> charset_normalizer.CharsetMatch:
    try:
        choices = (
            ENCODINGS if encoding is None else [codecs.lookup(encoding).name.removesuffix("-sig")]
        )
    except LookupError:
        raise UsageError(f"There is no encoding '{encoding}'; try cp1250 or cp1251.") from None
    # With next to no sample, validity decides: signs such as ° make good UTF-8 look like noise.
    match = charset_normalizer.from_bytes(
        content, cp_isolation=choices, steps=1, chunk_size=1, threshold=math.inf
    ).best()
    if match is None or "\0" in str(match):
        raise UsageError(_UNKNOWN_ENCODING)
    if encoding is None and match.encoding == "cp1252":
        note("The text was read as Windows-1252. If names look wrong, give --encoding.")
    return match


def tidy(text: str) -> str:
    """Text on one line, with single spaces, accents in one form and no codes for a terminal."""
    return unicodedata.normalize("NFC", " ".join(CONTROLS.sub("", text).split()))


def key(text: str) -> str:
    """The form in which two spellings of a name or a heading are equal."""
    return tidy(text).casefold()


def words(heading: str) -> list[str]:
    """The words of a heading in lower case, whether spaces, capitals or marks part them."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", heading[:200]))
    return re.findall(r"[^\W_]+", spaced.lower())


def warn(message: str) -> None:
    """Point out something that may be a mistake, and go on."""
    logging.getLogger("relive").warning("Warning: %s", message)


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Begin the message of any mistake with the file or sheet that it is in, if that has a name."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{source}: {error}" if source else str(error)) from None

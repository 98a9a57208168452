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
import numpy as np

from relive.base.errors import UsageError

MAX_BYTES = 256 * 2**20
# Unicode, then the code pages in which Windows saves text, in the order that settles a tie
ENCODINGS = ["utf_8", "utf_16", *(f"cp{n}" for n in (1252, 1250, 1251, 1253, 932, 949)), "gb18030"]
CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\ufeff\ud800-\udfff]")
_FORMULA = re.compile(r"\s*(?!-[0-9]*[.,]?[0-9]+\Z)[=+@-]")  # A negative number is only a number.
# The library sees nothing amiss in Wroc³aw or Braºov, which is Central European read as Western.
_SIGN_IN_WORD = re.compile(r"[A-Za-z]{2}[³¹¾¿º][a-zó]|[£¯]([ó¹ê]|[a-z]{4})")
_BLOCK_BYTES, _MOST_BLOCKS = 2**16, 64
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
    match = _recognised(content, encoding, notes)
    return str(match).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def line_reader(
    path: Path, encoding: str | None, notes: list[str]
) -> tuple[Callable[[], Iterator[str]], int]:
    """For a file too long to hold: a function that gives its lines, and a bound on their number."""
    telling: list[bytes] = []  # Plain ASCII says nothing of the encoding.
    count = 1
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            codes = np.frombuffer(block, np.uint8)
            count += int(np.count_nonzero(codes == 10))
            if b"\r" in block:
                count += int(np.count_nonzero((codes == 13) & (np.roll(codes, -1) != 10))) + 1
            wanted = len(telling) < _MOST_BLOCKS and not block.isascii()
            if wanted or not telling or telling[-1][-1] > 127:
                telling.append(block)
    found = _recognised(b"".join(telling), encoding, notes).encoding

    def lines() -> Iterator[str]:
        with path.open(encoding="utf-8-sig" if found == "utf_8" else found) as file:
            try:
                yield from file
            except UnicodeError:
                raise UsageError(_UNKNOWN_ENCODING) from None

    return lines, count


def _recognised(
    content: bytes, encoding: str | None, notes: list[str]
) -> charset_normalizer.CharsetMatch:
    try:
        choices = [codecs.lookup(encoding).name.removesuffix("-sig")] if encoding else ENCODINGS
    except LookupError:
        raise UsageError(f"There is no encoding '{encoding}'; try cp1250 or cp1251.") from None

    def rank(match: charset_normalizer.CharsetMatch) -> tuple[bool, float, int]:
        first = min(
            map([*ENCODINGS, *match.could_be_from_charset].index, match.could_be_from_charset)
        )
        doubt = 0.05 * (first > 2) + 0.1 * bool(_SIGN_IN_WORD.search(str(match)))
        return match.encoding != "utf_8", match.chaos + doubt, first

    matches = charset_normalizer.from_bytes(content, cp_isolation=choices, threshold=math.inf)
    match = min(matches, key=rank, default=None)
    if match is None or "\0" in str(match):
        raise UsageError(_UNKNOWN_ENCODING)
    if encoding is None and not match.encoding.startswith("utf"):
        name = ENCODINGS[rank(match)[2]]
        notes.append(f"The text was read as {name}. If names look wrong, give --encoding.")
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

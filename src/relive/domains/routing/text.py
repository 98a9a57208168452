"""What the readers share: a file's text, and pieces of it."""

import unicodedata
from pathlib import Path

from relive.base.errors import UsageError

MAX_BYTES = 256 * 2**20


def read_text(path: Path) -> str:
    """A file's text. One that is too large, or is not text, is refused."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"The file is larger than the limit of {MAX_BYTES >> 20} MB.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise UsageError("This is not UTF-8 text. From a spreadsheet, save it as 'CSV UTF-8'.")
    return text


def tidy(text: str) -> str:
    """Text on one line, with single spaces, accents in one form and no codes for a terminal."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\x1b", "").split()))


def quoted(text: str) -> str:
    """A piece of the user's file, short enough for a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")

"""osu!'s `.osz` archives: a zip file with a `.osu` file for each difficulty, and the media."""

import zipfile
import zlib
from pathlib import Path, PurePosixPath

from relive.base.errors import UsageError
from relive.domains.rhythm.readers.fields import blame, printable

MAX_ARCHIVE_BYTES = 512 * 2**20
MAX_UNPACKED_BYTES = 16 * 2**20
_ENCRYPTED = 1  # A bit of a member's flags.


def unpack_charts(file: Path) -> list[tuple[str, bytes]]:
    """The name and content of each `.osu` file. Nothing else is unpacked, and nothing to disk."""
    if file.stat().st_size > MAX_ARCHIVE_BYTES:
        raise UsageError(f"An archive may have at most {MAX_ARCHIVE_BYTES // 2**20} MiB.")
    with file.open("rb") as stream:
        try:
            archive = zipfile.ZipFile(stream)
            members = [member for member in archive.infolist() if _is_chart(member.filename)]
            if not members:
                raise UsageError("The archive holds no .osu file. Unpack it to play another kind.")
            if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                limit = MAX_UNPACKED_BYTES // 2**20
                raise UsageError(f"Its charts have more than {limit} MiB together. Unpack one.")
            return [(member.filename, _unpack(archive, member)) for member in members]
        except UsageError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as why:
            raise UsageError(f"The archive is damaged or cut off: {printable(str(why))}.") from None


def _is_chart(name: str) -> bool:
    path = PurePosixPath(name)
    # macOS packs a "._" file of attributes beside each real one.
    return path.suffix.lower() == ".osu" and not path.name.startswith("._")


def _unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with blame(member.filename):
        if member.flag_bits & _ENCRYPTED:
            raise UsageError("It needs a password. Unpack it first.")
        # Only for these two methods does zipfile stop at the size that it is asked for.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UsageError("It is not packed with Deflate, as osu! packs. Unpack it first.")
    with archive.open(member) as content:
        return content.read(member.file_size)

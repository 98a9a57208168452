"""The folder of a search: its files, and which of them may be replaced."""

import dataclasses
import json
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from relive.base.errors import UsageError
from relive.base.files import atomic_write
from relive.runs.config import Config
from relive.runs.folder import RunFolder
from relive.tuning.record import Record
from relive.tuning.request import Request

FORMAT_VERSION = 1
_ADVICE = "Choose another folder (--out), or start again in this one (--overwrite)."


@dataclass(frozen=True)
class SearchFolder:
    """Only the search's own process writes its two files, each whole or not at all."""

    path: Path

    @classmethod
    def usual(cls, request: Request) -> Self:
        """Always the same one under `runs/`, so that the same command finds its search again."""
        name = f"{request.env}-{request.algorithm.name}" if request.algorithm else request.env
        return cls(Path("runs", re.sub(r"[^\w.-]+", "-", f"{name}-tune")))

    @property
    def record(self) -> Path:
        """The trials so far."""
        return self.path / "search.json"

    @property
    def config(self) -> Path:
        """The result, for `train --config`."""
        return self.path / "best.toml"

    @property
    def scratch(self) -> Path:
        """The runs that are training."""
        return self.path / ".relive-trials"

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Be the only writer. A folder that was made for a search that never began is removed."""
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.path} is a file. Choose another folder for the search.")
        made = not self.path.exists()
        with RunFolder(self.path).locked():
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(exist_ok=True)
            try:
                yield
            finally:
                shutil.rmtree(self.scratch, ignore_errors=True)
                if made and all(one.name.startswith(".") for one in self.path.iterdir()):
                    shutil.rmtree(self.path)

    def earlier(self, request: Request) -> Record | None:
        """The search to go on with, if any. Refuses to replace another, or a file of the user's."""
        record = self._read() if self.record.exists() else None
        if record:
            asked, held = request.describe(), record.request
            if others := [name for name in asked | held if asked.get(name) != held.get(name)]:
                raise UsageError(
                    f"{self.path} holds a search that differs in {' and '.join(others)}. {_ADVICE}"
                )
        self._require_own_config(record)
        return record

    def save(self, record: Record) -> None:
        """Replace the record."""
        document = {"format": FORMAT_VERSION, **dataclasses.asdict(record)}
        with atomic_write(self.record) as file:
            file.write(json.dumps(document, indent=1).encode())

    def write_config(self, config: Config, record: Record) -> None:
        """Write the result. The record hears of it first, so that a kill cannot disown the file."""
        self._require_own_config(record)
        content = config.to_toml().partition("\n")[2].encode()
        record.checksums = sorted({*record.checksums, zlib.crc32(content)})
        self.save(record)
        with atomic_write(self.config) as file:
            file.write(content)

    def _read(self) -> Record:
        try:
            document = json.loads(self.record.read_bytes())
            version = document.pop("format")
            if version == FORMAT_VERSION:
                record = Record.from_document(document)
                record.config(record.winner.changes if record.winner else {})
                return record
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UsageError(f"{self.record} is damaged, or is no search. {_ADVICE}") from error
        raise UsageError(f"{self.record} has format {version!r}. Upgrade relive to read it.")

    def _require_own_config(self, record: Record | None) -> None:
        written = record.checksums if record else []
        if self.config.exists() and zlib.crc32(self.config.read_bytes()) not in written:
            raise UsageError(
                f"{self.config} was edited, or is not this search's, and would be replaced. "
                "Move it away, or choose another folder (--out)."
            )

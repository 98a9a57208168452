"""The run folder: its files, and who may write them."""

import itertools
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import filelock

from relive.base.errors import UsageError
from relive.base.files import PARTIAL_SUFFIX, atomic_write
from relive.collect.environments import EnvLike, Recipe
from relive.runs.config import Config

_LOCK = ".lock"


@dataclass(frozen=True)
class RunFolder:
    """`config.toml` is written last when a run is made, and marks the folder as one."""

    path: Path

    @classmethod
    def unused(cls, config: Config) -> Self:
        """A new folder under `runs/`, named for the environment and the algorithm."""
        env = re.sub(r"[^\w.-]+", "-", config.env or "env")
        for number in itertools.count(1):
            path = Path("runs", f"{env}-{config.algorithm.name}-{number}")
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                continue
            return cls(path)
        raise AssertionError

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint"

    @property
    def latest(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def best(self) -> Path:
        return self.path / "best.safetensors"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    def require_run(self) -> None:
        if not self.config.is_file():
            raise UsageError(f"There is no run at {self.path}: it has no {self.config.name}.")

    def read_config(self) -> Config:
        self.require_run()
        return Config.read(self.config)

    def write_config(self, config: Config) -> None:
        with atomic_write(self.config) as file:
            file.write(config.to_toml().encode())

    def recipe(self, env: EnvLike | None) -> Recipe:
        """The run's environment, or `env` in its place. Only the user may name a module."""
        if env is not None and not (isinstance(env, str) and self.config.is_file()):
            return Recipe(env)
        config = self.read_config()
        if env is None and config.env is None:
            raise UsageError(
                f"{self.path} was trained on an environment of your own. Pass it again: "
                "env= in Python, or --env module:factory."
            )
        if env is None and ":" in str(config.env):
            raise UsageError(
                f"relive does not import a module that a run's files name. If you trust it, pass "
                f"it again: --env {config.env}, or env= in Python."
            )
        return Recipe(env or str(config.env), config.env_args)

    def require_free(self, *, overwrite: bool) -> None:
        """Refuse to start a run where it would replace anything unasked."""
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.path} is a file. Choose another folder for the run.")
        if not overwrite and any(path.exists() for path in self._contents()):
            raise UsageError(
                f"{self.path} already holds a run. Choose another folder, go on with it "
                f"(relive resume {self.path}), or replace it (--overwrite)."
            )

    def clear(self) -> None:
        """Delete the run's files and no others."""
        for path in self._contents():
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)

    def _contents(self) -> list[Path]:
        return [
            self.config,
            self.checkpoint,
            self.metrics,
            self.latest,
            self.best,
            self.tensorboard,
        ]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer. The system lifts the lock when the process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise UsageError(f"Another process is writing to {self.path}.") from None
        with lock:
            for leftover in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield

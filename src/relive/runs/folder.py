"""The run folder: its files, and who may write them."""

import itertools
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import filelock

from relive.base.errors import UsageError
from relive.base.files import PathLike, atomic_write, remove_partial_files
from relive.collect.actors.factory import ActorEnvFactory
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.wrappers import Wrapper, as_wrappers
from relive.runs import config_file
from relive.runs.algorithms import AlgorithmLike
from relive.runs.config import Config, EnvConfig

_LOCK, _STARTING, _LAUNCH = ".lock", ".starting", ".launch"
_RUNS = Path("runs")
_HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class RunFolder:
    """`config.toml` is written last when a run is made, and marks the folder as one."""

    path: Path

    @classmethod
    def unused(cls, config: EnvConfig, algorithm: str) -> Self:
        """A new folder under `runs/`, named for the environment and the algorithm."""
        log = Path(config.data["path"]).stem if config.data else None
        env = re.sub(r"[^\w.-]+", "-", config.env or log or "env")
        for number in itertools.count(1):
            path = _RUNS / f"{env}-{algorithm}-{number}"
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                continue
            return cls(path)
        raise AssertionError

    @classmethod
    def around(cls, run: PathLike) -> Self:
        """A run's folder, from itself or from one of its weights files."""
        return cls(Path(run) if Path(run).is_dir() else Path(run).parent)

    @classmethod
    def started_by(cls, launch: str, out: Path | None) -> Self | None:
        """The run that this same `torchrun` job made before it restarted its ranks, if any."""
        for mark in out.glob(_LAUNCH) if out else _RUNS.glob(f"*/{_LAUNCH}"):
            if mark.read_text(encoding="utf-8") == launch and cls(mark.parent).config.exists():
                return cls(mark.parent)
        return None

    @property
    def config(self) -> Path:
        """The settings."""
        return self.path / "config.toml"

    @property
    def metrics(self) -> Path:
        """The lines of metrics."""
        return self.path / "metrics.jsonl"

    @property
    def checkpoint(self) -> Path:
        """The folder of all that `resume` needs."""
        return self.path / "checkpoint"

    @property
    def latest(self) -> Path:
        """The weights at the last checkpoint."""
        return self.path / "weights.safetensors"

    @property
    def best(self) -> Path:
        """The weights that evaluated best."""
        return self.path / "best.safetensors"

    @property
    def episodes(self) -> Path:
        """The fingerprints of the logged episodes that the run learned from."""
        return self.path / "episodes.npy"

    @property
    def tensorboard(self) -> Path:
        """The folder of TensorBoard's events."""
        return self.path / "tensorboard"

    def require_run(self) -> None:
        """Refuse a folder that is no run."""
        if not self.config.is_file():
            raise UsageError(f"There is no run at {self.path}: it has no {self.config.name}.")

    def read_config(self, algorithm: AlgorithmLike | None = None) -> Config:
        """The run's config, checked against its checksum."""
        self.require_run()
        return Config.read(self.config, algorithm)

    def read_env_config(self) -> EnvConfig:
        """All of that but the algorithm."""
        self.require_run()
        config_file.require_whole(self.config)
        return EnvConfig.without_algorithm(config_file.read_text(self.config), self.config)

    def write_config(self, config: Config) -> None:
        """Replace the run's config."""
        with atomic_write(self.config) as file:
            file.write(config.to_toml().encode())

    def env_factory(
        self,
        env: EnvLike | None,
        wrappers: Sequence[Wrapper] | None = None,
        env_args: Mapping[str, Any] | None = None,
    ) -> EnvFactory:
        """The environment to evaluate in, in actor processes if it trained in them."""
        if env is not None and not self.config.is_file():
            return EnvFactory(env, env_args or {}, as_wrappers(wrappers or ()))
        config = self.read_env_config()
        env_factory = config.env_factory(env, self.path, wrappers, env_args)
        if config.run.actors and env_factory.repeatable:
            return ActorEnvFactory.around(env_factory, plan=config.run.actor_plan(1))
        return env_factory

    def require_free(self, *, overwrite: bool) -> None:
        """Refuse to start a run where it would replace anything unasked."""
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.path} is a file. Choose another folder for the run.")
        if not self._is_ours() and (found := [p.name for p in self._contents() if p.exists()]):
            raise UsageError(
                f"{self.path} holds no run, but a run would replace its {', '.join(found)}. "
                "Choose another folder."
            )
        stillborn = (self.path / _STARTING).exists() and not self.config.exists()
        if not (overwrite or stillborn) and any(path.exists() for path in self._contents()):
            raise UsageError(
                f"{self.path} already holds a run. Choose another folder, go on with it "
                f"(relive resume {self.path}), or replace it (--overwrite)."
            )

    def _is_ours(self) -> bool:
        """Whether any of a run's files shows that relive wrote it. The others may be damaged."""
        signs = {
            self.path / _STARTING: b"",
            self.config: rb"(?m)^format = \d+\r?\nalgorithm = ",
            self.checkpoint / "manifest.json": rb'^{"format": \d',
            self.latest: rb'"relive',
        }
        for path, sign in signs.items():
            with suppress(OSError), path.open("rb") as file:
                if re.search(sign, file.read(_HEAD_BYTES)):
                    return True
        return False

    @contextmanager
    def starting(self, config: Config, launch: str | None) -> Iterator[None]:
        """Delete an earlier run's files and no others. After the block, the folder is a run."""
        (self.path / _STARTING).touch()
        for path in (*self._contents(), self.path / _LAUNCH):
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
        if launch:
            (self.path / _LAUNCH).write_text(launch, encoding="utf-8")
        yield
        self.write_config(config)
        (self.path / _STARTING).unlink()

    def _contents(self) -> list[Path]:
        return [
            self.config,
            self.checkpoint,
            self.metrics,
            self.latest,
            self.best,
            self.episodes,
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
            remove_partial_files(self.path)
            yield


def set_aside(path: Path) -> str:
    """Give a damaged file another name, and say which."""
    names = (f"{path.name}.damaged{number or ''}" for number in itertools.count())
    free = next(name for name in names if not path.with_name(name).exists())
    path.rename(path.with_name(free))
    return f"the file is kept as {free}"

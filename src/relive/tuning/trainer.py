"""The three kinds of training that a search gives its workers. Each is a call of `train`."""

import dataclasses
import logging
import math
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from gymnasium.spaces import Box

from relive.base.compiled import time_compiling
from relive.base.errors import ReliveError
from relive.runs.config import Config
from relive.runs.folder import RunFolder
from relive.runs.metrics import Line
from relive.runs.settings import RunSettings
from relive.runs.weights import Weights
from relive.training.baseline import NONE
from relive.training.run import Run
from relive.training.workers import Report
from relive.training.writer import Callback
from relive.tuning.request import Request

STAGES = 4
"""The evaluations of a trial, evenly spread over it."""
_PILOT_LOG_EVERY = 100
_SHORTEST_CAP = 2_000


class Api(NamedTuple):
    """`relive.train` and `relive.evaluate`, which tell a game from an environment."""

    train: Callable[..., Run]
    evaluate: Callable[..., list[float]]


class Pilot(NamedTuple):
    """The start of a run of the default."""

    config: Config
    """With all that `train` settled."""
    steps_per_second: float
    box_actions: bool


class Scored(NamedTuple):
    """A run on a fresh seed."""

    score: float
    seconds: float


class _StopError(Exception):
    """Ends a run without the evaluation and the checkpoint that returning False would cost."""


@dataclass(frozen=True)
class Trainer:
    """Trains on the request's environment, each time in a new folder that is then deleted."""

    api: Api
    request: Request
    scratch: Path
    threads: int

    def pilot(self, seconds: float, _: Report) -> Pilot:
        """Train just as `train` would for so long, to learn what it chooses and how fast it is."""
        request, latest = self.request, Line()
        options = {**request.options, "algorithm": request.algorithm, "log_every": _PILOT_LOG_EVERY}

        def watch(line: Line) -> None:
            latest.update(line)
            if line["seconds"] >= seconds:
                raise _StopError

        with self._folder(warn=False) as out:
            with suppress(_StopError):
                self.api.train(request.env, out=out, callback=watch, progress=False, **options)
            config = RunFolder(out).read_config()
            action = Weights.read(RunFolder(out).latest).spaces.action
        named = request.named(type(config.algorithm))
        run = dataclasses.replace(
            config.run,
            log_every=named.get("log_every", RunSettings.log_every),
            threads=named.get("threads"),
        )
        pace = latest["step"] / max(latest["seconds"], 1e-3)
        origins = dict(config.origins)
        if "log_every" not in named:
            origins.pop(("run", "log_every"), None)
        config = dataclasses.replace(config, run=run, origins=origins)
        return Pilot(config, pace, isinstance(action, Box))

    def trial(self, config: Config, report: Report, *, warn: bool) -> float:
        """Report `(stage, score)` after each stage until told to stop. Returns the seconds."""
        reported = 0

        def watch(line: Line) -> None:
            nonlocal reported
            stage = int(line["progress"] * STAGES)
            if "eval_return" in line and stage > reported:
                reported = stage
                if not report((stage, _finite(line["eval_return"]))):
                    raise _StopError

        period = config.run.steps and math.ceil(config.run.steps / STAGES)
        with _timed() as laps, self._folder(warn=warn) as out, suppress(_StopError):
            if config.run.limits:  # Until its end, a return may come from breaking them.
                report((STAGES, _finite(Weights.read(self._train(config, out, {}).folder).score)))
            else:
                self._train(config, out, {"eval_every": period}, watch)
        return sum(laps)

    def rerun(self, config: Config, seed: int, _: Report) -> Scored:
        """Train as `train --config` would, and score the best weights on episodes new to them."""
        episodes = config.run.eval_episodes
        with _timed() as laps, self._folder(warn=False) as out:
            run = self._train(config, out, {"seed": seed})
            returns = self.api.evaluate(
                out,
                self.request.env,
                episodes=episodes,
                seed=seed * episodes,  # Runs that shared episodes would not be independent.
                wrappers=self.request.wrappers,
                max_steps=config.run.eval_max_steps or max(run.steps // episodes, _SHORTEST_CAP),
            )
        return Scored(_finite(sum(returns) / episodes), sum(laps))

    def _train(
        self, config: Config, out: Path, changes: Mapping[str, Any], watch: Callback | None = None
    ) -> Run:
        # The request names the modules, because a continued search reads `config` from a file.
        return self.api.train(
            self.request.env,
            config.algorithm,
            out=out,
            callback=watch,
            env_args=config.env_args,
            preset=None,
            baseline=NONE,
            wrappers=self.request.wrappers,
            progress=False,
            **{**dataclasses.asdict(config.run), "tensorboard": False, **changes},
        )

    @contextmanager
    def _folder(self, *, warn: bool) -> Iterator[Path]:
        torch.set_num_threads(self.threads)
        logging.getLogger("relive").setLevel(logging.WARNING if warn else logging.ERROR)
        out = Path(tempfile.mkdtemp(dir=self.scratch))
        try:
            yield out
        finally:
            shutil.rmtree(out)


@contextmanager
def _timed() -> Iterator[list[float]]:
    """Afterwards the list sums to the block's seconds, less compiling, which happens only once."""
    laps = [-time.perf_counter()]
    with time_compiling(lambda seconds: laps.append(-seconds)):
        yield laps
    laps.append(time.perf_counter())


def _finite(score: float) -> float:
    if not math.isfinite(score):
        raise ReliveError(f"An evaluation scored {score}.")
    return score

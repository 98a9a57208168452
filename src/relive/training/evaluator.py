"""The evaluations within a run, and how much of its budget they may take."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from relive.agents.matching import require_spaces
from relive.agents.playing import LONGEST_EPISODE, Greedy, Limits, Played, play
from relive.base.experience import Episode
from relive.base.state import State
from relive.capture import Capture
from relive.collect.environments import EnvFactory
from relive.collect.global_random import seeded_globals
from relive.collect.source import Source
from relive.policies.policy import Policy, Spaces
from relive.runs.metrics import Line, episode_means
from relive.runs.settings import RunSettings
from relive.training.devices import forked_generators

logger = logging.getLogger("relive")

_SHARE_OF_STEPS = 0.25
_SHARE_OF_TIME = 0.1
_FREE_STEPS, _FREE_SECONDS = 5_000, 1.0
"""So little is not worth saving, however small the budget."""
_SHORTEST_CAP = 1_000
"""The longest of the usual time limits, so that such episodes are always whole."""
_COMPARED = 2
"""A comparison plays this many times an evaluation's episodes, with each of its two policies."""
_FEWEST_COMPARED = 10
_COMPARISON_TIME = 0.04
_OTHER_SEEDS = 1_000_000


class BestModel(NamedTuple):
    """The best weights so far."""

    score: float
    build: Callable[[], Policy]


def eval_metrics(episodes: Sequence[Episode]) -> Line:
    """The means of an evaluation's episodes, under their names in `metrics.jsonl`."""
    means = episode_means(episodes)
    return {f"eval_{name}": value for name, value in means.items() if name != "length"}


class Evaluator:
    """Scores the policy as it is. Whatever an evaluation draws, training does not notice.

    The cap on an episode holds for the whole run once it has cut one, so that scores compare.
    """

    def __init__(
        self,
        policy: Policy,
        capture: Capture,
        spaces: Spaces,
        env_factory: EnvFactory,
        settings: RunSettings,
        seed: int,
    ) -> None:
        self._policy, self._spaces, self._env_factory = policy, spaces, env_factory
        self._settings, self._seed, self._greedy = settings, seed, Greedy(policy, capture)
        self._cap, self._allowed_seconds = settings.eval_max_steps or LONGEST_EPISODE, math.inf
        if settings.steps and not settings.eval_max_steps:
            share = int(_SHARE_OF_STEPS * settings.steps / settings.eval_episodes)
            self._cap = min(max(share, _SHORTEST_CAP), LONGEST_EPISODE)
        elif settings.minutes and not settings.eval_max_steps:
            self._allowed_seconds = max(_SHARE_OF_TIME * settings.minutes * 60, _FREE_SECONDS)
        self._cut_at: int | None = None
        self._steps, self._seconds = self._last = 0, 0.0

    def require_fit(self, source: Source) -> None:
        """Refuse an environment that the policy cannot be evaluated in."""
        require_spaces(source, self._spaces)

    def within_share(self, steps: int, seconds: float) -> bool:
        """Whether a run that has come this far can afford another. `eval_every` always can."""
        if self._settings.eval_every:
            return True
        if self._settings.minutes:
            return self._seconds <= max(_SHARE_OF_TIME * seconds, _SHARE_OF_TIME * _FREE_SECONDS)
        return self._steps <= _SHARE_OF_STEPS * steps + _FREE_STEPS

    def challenge(
        self, best: BestModel | None, stopped: Callable[[], bool], *, last: bool
    ) -> tuple[Line, bool]:
        """The metrics of one evaluation, and whether the policy is to replace the best.

        The highest of many scores is partly luck, so the `last` weights get a second chance.
        """
        scores = self(stopped)
        if best is None or scores["eval_return"] >= best.score:
            return scores, True
        return scores, last and self.affords_comparison() and self.beats(best.build(), stopped)

    def __call__(self, stopped: Callable[[], bool]) -> Line:
        """The metrics of one evaluation. Raises `StoppedError` as soon as `stopped` says so."""
        started, count = time.perf_counter(), self._settings.eval_episodes
        episodes, cut_at = self._play(self._greedy, count, self._seed, stopped)
        steps = sum(episode.length for episode in episodes)
        self._note(steps, time.perf_counter() - started, cut_at)
        return eval_metrics(episodes)

    def _note(self, steps: int, seconds: float, cut_at: int | None) -> None:
        if cut_at and not self._cut_at:
            self._cut_at = cut_at
            logger.warning(
                f"An evaluation's episode was scored after {cut_at:,} steps without an end, and "
                "later ones will be too. eval_max_steps (--eval-max-steps) sets that limit."
            )
        self._last = steps, seconds
        self._steps += steps
        self._seconds += seconds

    def affords_comparison(self) -> bool:
        """Whether `beats` would play enough to tell, and be a small part of the budget."""
        settings, (steps, seconds) = self._settings, self._last
        if _COMPARED * settings.eval_episodes < _FEWEST_COMPARED:
            return False
        if settings.minutes:
            return 2 * _COMPARED * seconds <= _COMPARISON_TIME * settings.minutes * 60
        return 2 * _COMPARED * steps <= _SHARE_OF_STEPS * (settings.steps or 0)

    def beats(self, rival: Policy, stopped: Callable[[], bool]) -> bool:
        """Whether the policy scores more than `rival` on episodes that no evaluation has played."""
        count = _COMPARED * self._settings.eval_episodes
        own, other = (
            self._play(greedy, count, self._seed + _OTHER_SEEDS, stopped).episodes
            for greedy in (self._greedy, Greedy(rival))
        )
        return episode_means(own)["return"] > episode_means(other)["return"]

    def _play(self, greedy: Greedy, count: int, seed: int, stopped: Callable[[], bool]) -> Played:
        with self._apart(seed):
            return play(greedy, self._spaces, self._env_factory, count, seed, self._limits(stopped))

    def _limits(self, stopped: Callable[[], bool]) -> Limits:
        return Limits(self._cut_at or self._cap, self._allowed_seconds, not self._cut_at, stopped)

    @contextmanager
    def _apart(self, seed: int) -> Iterator[None]:
        with seeded_globals(seed), forked_generators(self._policy.device):
            yield

    def state_dict(self) -> State:
        return {"cut_at": self._cut_at, "spent": (self._steps, self._seconds)}

    def load_state_dict(self, state: State) -> None:
        self._cut_at = None if self._settings.eval_max_steps else state["cut_at"]
        self._steps, self._seconds = state["spent"]

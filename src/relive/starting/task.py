"""Setting up a run that starts from a rule. The rule is asked only before the first checkpoint."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gymnasium.vector.utils import create_empty_array

from relive.agents.contenders import contender, names_rule
from relive.agents.rules import Rule
from relive.base import nested
from relive.base.compiled import time_compiling
from relive.base.errors import UsageError
from relive.base.experience import Waiting
from relive.capture import Capture
from relive.collect.environments import NotGymnasiumError
from relive.collect.source import Source
from relive.learners.learner import Algorithm, Context, Learner
from relive.policies.policy import Policy, Spaces
from relive.runs.config import Config
from relive.runs.dependencies import name_of
from relive.runs.layers import Layer
from relive.runs.settings import RunSettings
from relive.runs.weights import PolicyFactory
from relive.starting.evaluator import ImitationEvaluator
from relive.starting.guided import GuidedLearner
from relive.starting.settings import careful_settings, history_for, takes_history
from relive.starting.shortfall import FirstEvaluationCheck, check_training_episodes
from relive.starting.teacher import Played, Rewound, Teacher
from relive.training import run as runs
from relive.training.baseline import NONE
from relive.training.evaluator import EvalSetup, Evaluator
from relive.training.loop import HeadStart
from relive.training.progress import announce
from relive.training.request import Request, Resumption
from relive.training.task import Opened, Task

logger = logging.getLogger("relive")

_SHARES = 0.5, 0.0, 0.0
"""In each round of DAgger, the share of the actions that are the rule's."""
_CLOSE = 0.005
"""A distance on new steps at which further rounds are not worth theirs."""
_MOST_STEPS, _MOST_BYTES = 4_000, 2**26


class Allowance(NamedTuple):
    """What the rule's own play may take, and each round of DAgger."""

    steps: int
    most_steps: int
    seconds: float
    round_steps: int

    @classmethod
    def within(cls, run: RunSettings, spaces: Spaces) -> "Allowance":
        """A twentieth of the budget, and up to a fifth to see whole episodes."""
        size = sum(leaf.nbytes for leaf in nested.leaves(create_empty_array(spaces.observation)))
        budget, seconds = run.steps or math.inf, 60 * (run.minutes or math.inf)
        most = min(budget / 5, 4 * _MOST_STEPS, _MOST_BYTES / size)
        steps = min(max(budget / 20, 1_000), _MOST_STEPS, most)
        return cls(
            math.ceil(steps), math.ceil(most), seconds / 30, int(min(budget / 40, steps, most / 3))
        )


def train_from_rule(request: Request) -> runs.Run:
    """Start a run whose `init_from` is a rule, or the name of one."""
    given: Any = request.init_from
    rule = contender(given, NotImplemented).rule if names_rule(given) else given
    is_baseline = request.baseline in (None, given, rule)
    checks = [FirstEvaluationCheck()] if is_baseline else []
    request = replace(request, init_from=None, callback=[*request.callbacks, *checks])
    try:
        return runs.train(RuleTask(name_of(given), rule, is_baseline=is_baseline), request)
    except NotGymnasiumError:
        raise UsageError(
            "Only a Gymnasium environment can start from a rule. In a game, give it as an opponent."
        ) from None


def resume_from_rule(name: str, request: Resumption) -> runs.Run:
    """Go on without the rule, of which the checkpoint holds the labels."""
    if request.baseline is None:
        announce("To compare with the rule as well, pass it again: --baseline, or baseline=.")
    return runs.resume(RuleTask(name), request)


class RuleTask(Task):
    """A Gymnasium environment, and a rule to start from. A resumed run has its name alone."""

    def __init__(self, name: str, rule: Rule | None = None, *, is_baseline: bool = False) -> None:
        self._name, self._rule = name, rule
        self._is_baseline, self._evaluates = is_baseline, False
        self.usual_baseline = NONE if rule is None else rule
        self._played: list[Played] = []
        self._compiling: list[float] = []
        """Seconds that are no part of the budget."""

    def dependencies(self, kind: type[Algorithm]) -> dict[str, Any]:
        """The rule's name, which marks the run."""
        return super().dependencies(kind) | {"from_rule": self._name}

    def examine(self, draft: Config, run: Opened) -> Sequence[Layer]:
        """Let the rule play. Its steps show whether the policy needs the episode's past."""
        if run.resuming or self._rule is None:
            return super().examine(draft, run)
        if run.peers.count > 1:
            raise UsageError(
                "A run starts from a rule on one rank. Several can go on from that run's folder, "
                "with init_from."
            )
        layers, spaces = [*super().examine(draft, run)], Spaces.of(run.source)
        self._started, self._allowance = time.perf_counter(), Allowance.within(draft.run, spaces)
        self._teacher = Teacher(self._rule, spaces)
        self._should_compare = self._is_baseline and draft.run.eval_episodes > 0
        with time_compiling(self._compiling.append):
            return [*layers, *self._watch_rule(draft, run, layers)]

    def _watch_rule(self, draft: Config, run: Opened, layers: Sequence[Layer]) -> list[Layer]:
        spaces, (steps, most_steps, seconds, _) = Spaces.of(run.source), self._allowance
        self._played = self._teacher.play(run.source, steps, most_steps, seconds)
        if run.source.num_envs > 1:
            self._teacher.require_separable(self._played)
        waiting = Waiting(*nested.concatenate([one.waiting for one in self._played]))
        labels = nested.concatenate([one.step.action for one in self._played])
        own = [careful_settings(draft.algorithm, spaces, labels)]
        if takes_history(draft, layers) and self._teacher.has_state(waiting, labels):
            capture = Capture(enabled=draft.run.capture)
            if history := history_for(waiting.obs, labels, spaces, capture, seconds / 2):
                announce(
                    f"The rule has state, so memory is on (history={history.algorithm['history']})."
                    " Call agent.reset() before each episode."
                )
                own.append(history)
        return own

    def prepare(self, config: Config, run: Opened) -> tuple[Source, PolicyFactory]:
        """The learner, and whatever wraps its source, also get the steps that the rule played."""
        if self._played:
            rewound = Rewound(run.source, self._played, has_costs=bool(config.run.limits))
            run = run._replace(source=rewound)
        return super().prepare(config, run)

    def make_learner(
        self, config: Config, factory: PolicyFactory, policy: Policy, context: Context
    ) -> tuple[Learner, PolicyFactory]:
        """The learner within its trust region."""
        learner: Any
        context = replace(context, fine_tuning=True)
        learner, factory = super().make_learner(config, factory, policy, context)
        holder, core = None, learner
        while hasattr(core, "inner"):  # It must see what the network sees.
            holder, core = core, core.inner
        guided = GuidedLearner(core)
        if holder is None:
            learner = guided
        else:
            holder.inner = guided
        self._guided = guided
        return learner, factory

    def make_evaluator(self, setup: EvalSetup) -> Evaluator:
        """With limits, the imitation may not keep them, so it has no claim to be the best."""
        self._evaluates = True
        return super().make_evaluator(setup) if self._penalized else ImitationEvaluator(setup)

    def head_start(self, source: Source, learner: Learner) -> HeadStart | None:
        """Clone the rule's play, then let the rule label the clone's."""
        if not self._played:
            return None
        if self._should_compare and not self._evaluates:
            logger.warning(
                "This run has no environment to evaluate in, so it will not compare with the rule, "
                "and may end below it. Pass a function that makes the environment, or an eval_env."
            )
        with time_compiling(self._compiling.append):
            steps = self._imitate(source, learner)
        return HeadStart(steps, time.perf_counter() - self._started - sum(self._compiling))

    def _imitate(self, source: Source, learner: Learner) -> int:
        guided, played, self._played = self._guided, self._played, []
        recorded = (one.step.action for one in played)
        guided.teacher = lambda _: next(recorded)
        steps = _take(source, learner, len(played))
        of_rule, guided.episodes = guided.episodes or guided.trust.cut_episodes(), []
        updates, seconds = min(max(steps, 100), 1_000), self._allowance.seconds
        guided.imitate(updates, seconds)
        guided.teacher = self._teacher
        calls = min(len(played), len(played) * self._allowance.round_steps // steps)
        for guided.share in _SHARES if calls else ():
            steps += _take(source, learner, calls)
            distance = guided.distance_on_latest(calls)
            guided.imitate(updates // 2, seconds / 2)
            if distance <= _CLOSE:
                break
        guided.trust.measure_by(of_rule, guided.episodes)
        guided.dismiss_teacher()
        if not (self._is_baseline and self._evaluates):
            check_training_episodes(guided.episodes, of_rule)
        announce(f"Imitated the rule in {steps:,} steps.")
        return steps


def _take(source: Source, learner: Learner, calls: int) -> int:
    """Collect so many times, and return the number of steps."""
    steps = 0
    for _ in range(calls):
        learner.learn(step := source.collect(learner.act), 0.0)
        steps += len(step.env_ids)
    return steps

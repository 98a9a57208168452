"""Setting up a run that starts from a rule. The rule is asked only before the first checkpoint."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gymnasium.vector.utils import create_empty_array

from relive.agents.contenders import contender, names_rule
from relive.agents.rules import Rule
from relive.base import nested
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
from relive.starting.evaluator import ImitationEvaluator, ShortfallNotice
from relive.starting.guided import GuidedLearner
from relive.starting.settings import careful_settings, history_for, takes_history
from relive.starting.teacher import Played, Rewound, Teacher
from relive.training import run as runs
from relive.training.baseline import NONE
from relive.training.evaluator import Evaluator
from relive.training.loop import HeadStart
from relive.training.progress import announce
from relive.training.request import Request, Resumption
from relive.training.task import Opened, Task

_SHARES = 0.5, 0.0, 0.0
"""In each round of DAgger, the share of the actions that are the rule's."""
_MOST_STEPS, _MOST_BYTES = 4_000, 2**26


class Allowance(NamedTuple):
    """What the rule's own play may take. Each round of DAgger takes up to `steps` more."""

    steps: int
    most_steps: int
    seconds: float

    @classmethod
    def within(cls, run: RunSettings, spaces: Spaces) -> "Allowance":
        """A twentieth of the budget, and up to a fifth to see whole episodes."""
        size = sum(leaf.nbytes for leaf in nested.leaves(create_empty_array(spaces.observation)))
        budget, seconds = run.steps or math.inf, 60 * (run.minutes or math.inf)
        most = min(budget / 5, 4 * _MOST_STEPS, _MOST_BYTES / size)
        steps = min(max(budget / 20, 1_000), _MOST_STEPS, most)
        return cls(math.ceil(steps), math.ceil(most), seconds / 30)


def train_from_rule(request: Request) -> runs.Run:
    """Start a run whose `init_from` is a rule, or the name of one."""
    rule: Any = request.init_from
    name = name_of(rule)
    rule = contender(rule, NotImplemented).rule if names_rule(rule) else rule
    notice = [ShortfallNotice()] if request.baseline is None else []
    request = replace(request, init_from=None, callback=[*request.callbacks, *notice])
    try:
        return runs.train(RuleTask(name, rule), request)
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

    def __init__(self, name: str, rule: Rule | None = None) -> None:
        self._name, self._rule = name, rule
        self.usual_baseline = NONE if rule is None else rule
        self._played: list[Played] = []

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
        self._played = self._teacher.play(run.source, *self._allowance)
        if run.source.num_envs > 1:
            self._teacher.require_separable(self._played)
        waiting = Waiting(*nested.concatenate([one.waiting for one in self._played]))
        labels = nested.concatenate([one.step.action for one in self._played])
        if takes_history(draft, layers) and self._teacher.has_state(waiting, labels):
            seconds, capture = self._allowance.seconds / 2, Capture(enabled=draft.run.capture)
            layers += history_for(waiting.obs, labels, spaces, capture, seconds)
        return [*layers, careful_settings(draft.algorithm, spaces, labels)]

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

    def make_evaluator(self, *arguments: Any) -> Evaluator:
        """With limits, the imitation may not keep them, so it has no claim to be the best."""
        if self._penalized:
            return super().make_evaluator(*arguments)
        return ImitationEvaluator(*arguments)

    def head_start(self, source: Source, learner: Learner) -> HeadStart | None:
        """Clone the rule's play, then let the rule label the clone's."""
        if not self._played:
            return None
        guided, played, self._played = self._guided, self._played, []
        recorded = (one.step.action for one in played)
        guided.teacher = lambda _: next(recorded)
        for _ in played:
            learner.learn(source.collect(learner.act), 0.0)
        of_rule, guided.returns = guided.returns or guided.trust.cut_episodes(), []
        steps = sum(len(one.step.env_ids) for one in played)
        updates, seconds = min(max(steps, 100), 1_000), self._allowance.seconds
        error, guided.teacher = guided.imitate(updates, seconds), self._teacher
        round_steps = min(steps, self._allowance.steps, self._allowance.most_steps // 3)
        for share in _SHARES if round_steps >= source.num_envs else ():
            guided.share, end = share, steps + round_steps
            while steps < end:
                step = source.collect(learner.act)
                learner.learn(step, 0.0)
                steps += len(step.env_ids)
            error = guided.imitate(updates // 2, seconds / 2)
        guided.trust.measure_by(of_rule, guided.returns)
        guided.dismiss_teacher()
        announce(f"Imitated the rule in {steps:,} steps, to a distance of {error:.2g}.")
        return HeadStart(steps, time.perf_counter() - self._started)

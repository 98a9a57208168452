"""What a run trains on. This is a Gymnasium environment; games and logs are subclasses."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from torch import nn

from relive.agents.agent import Agent
from relive.agents.contenders import PlayerLike
from relive.agents.known_masks import recording_masks
from relive.auto.choice import choose_from_evidence
from relive.auto.recommendation import Choice
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.goals import GoalFunctions
from relive.base.peers import Peers
from relive.collect.actors.source import Lockstep
from relive.collect.collector import Collector
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.source import Source
from relive.learners.history import HistoryLearner, learner_for
from relive.learners.learner import (
    Algorithm,
    Context,
    Learner,
    adapted_settings_of,
    reward_scale_of,
)
from relive.policies.policy import Policy, Spaces
from relive.runs.config import Config
from relive.runs.folder import RunFolder
from relive.runs.layers import Layer, found
from relive.runs.settings import GAME_SETTINGS, RunSettings
from relive.runs.weights import PolicyFactory, Traits, Weights
from relive.training.evaluator import EvalSetup, Evaluator
from relive.training.goals import hindsight_for
from relive.training.limited_evaluator import LimitedEvaluator
from relive.training.limits import PenalizedSource
from relive.training.loop import HeadStart
from relive.training.normalization import normalization_for
from relive.training.progress import announce


class Opened(NamedTuple):
    """A run whose environments are open, before its settings are final."""

    source: Source
    env_factory: EnvFactory
    has_copies: bool
    """Whether it evaluates in further copies, and so is known to be able to make them."""
    initial: Weights | None
    """Only rank 0 has them."""
    resuming: bool
    seed: int
    peers: Peers
    stack: ExitStack
    """Closed when the run ends."""


class Task:
    """The steps of setting up a run that differ between kinds of task, in the order of their use.

    An instance serves one run, and may keep what one step finds for a later one.
    """

    takes_limits = True
    has_log = False
    usual_baseline: PlayerLike | None = None
    """For a run that evaluates and is given none. None is random play."""
    _goals: GoalFunctions | None = None
    _penalized: PenalizedSource | None = None
    _episode_limit: int | None = None

    def successor(self, source: Algorithm) -> type[Algorithm] | None:
        """The algorithm that goes on from `source`'s weights, when none is named."""
        return type(source.continued())

    def takes_presets(self) -> bool:
        """Whether an environment's preset may choose the algorithm."""
        return True

    def recommend(
        self, env_factory: EnvFactory, run: RunSettings, cores: int, given: Mapping[str, Any]
    ) -> Choice:
        """The algorithm and its settings, when nothing else names one. `given` ones are settled."""
        choice, decisions = choose_from_evidence(env_factory, run, cores, given, self.has_log)
        for decision in decisions:
            announce(decision)
        return choice

    def defaults(self) -> list[Layer]:
        """Settings that are known before any environment is open."""
        return []

    def dependencies(self, kind: type[Algorithm]) -> dict[str, Any]:
        """Further fields of the run's `Config`: what it must be given again to go on."""
        return {}

    def stand_in(self, stored: Config) -> EnvLike | None:
        """What a resumed run has in place of an environment, if it needs none."""
        return None

    def env_factory(self, given: EnvFactory, config: Config) -> EnvFactory:
        """What makes the environments that train and evaluate."""
        off_policy, costs = config.algorithm.off_policy, tuple(config.run.limits or ())
        return replace(given, options=replace(given.options, final_masks=off_policy, costs=costs))

    def as_trained(self, given: EnvFactory, latest: Weights) -> EnvFactory:
        """What makes the environments of a run that resumes with these weights."""
        return given

    def examine(self, draft: Config, run: Opened) -> Sequence[Layer]:
        """The settings that follow from the environment itself."""
        for name in GAME_SETTINGS:
            if getattr(draft.run, name) is not None:
                raise UsageError(f"{name} is for a PettingZoo environment, and this is none.")
        if run.initial and run.initial.of_a_game:
            raise UsageError(f"{run.initial.path} is for a game, and this is none.")
        source, spaces = run.source, Spaces.of(run.source)
        if draft.run.limits and not isinstance(source, Collector | Lockstep):
            raise UsageError("limits are on the info of a Gymnasium environment, and this is none.")
        layers: list[Layer] = []
        if isinstance(source, Collector | Lockstep):
            options = replace(draft.run.observation_options, info_mask=source.masks_from_info)
            here = run.has_copies and run.peers.rank == 0 and not draft.run.actors
            spare = replace(run.env_factory, options=options) if here else None
            layers += normalization_for(draft.algorithm, source, spare, run.peers)
        if getattr(source, "masks_from_info", False):
            layers.append(found("info has an action mask", run={"info_mask": True}))
        hindsight, self._goals = hindsight_for(draft.algorithm, spaces, run.env_factory, run.stack)
        return [*layers, *hindsight]

    def prepare(self, config: Config, run: Opened) -> tuple[Source, PolicyFactory]:
        """The source that the learner sees, and what builds and saves the policy."""
        source, spaces = run.source, Spaces.of(run.source)
        traits = Traits(config.run.info_mask, limits=config.run.limits)
        self._episode_limit = getattr(source, "episode_limit", None)
        source = recording_masks(source, traits, run.initial)
        if config.run.limits:
            clips = getattr(config.algorithm, "clip_rewards", False)
            self._stack = run.stack
            source = self._penalized = PenalizedSource(
                source, config.run.limits, clip_rewards=clips
            )
        return source, PolicyFactory(config.algorithm, spaces, traits)

    def make_learner(
        self, config: Config, factory: PolicyFactory, policy: Policy, context: Context
    ) -> tuple[Learner, PolicyFactory]:
        """The learner, and the factory that knows its reward scale."""
        penalty = self._penalized.penalty if self._penalized else None
        context = replace(context, goals=self._goals, penalty=penalty)
        learner = learner_for(config.algorithm, policy, context)
        if isinstance(learner, HistoryLearner):
            # With no time limit, a trained agent's episodes may outlast those that it learned from.
            limit = self._episode_limit
            factory = replace(factory, most_steps=lambda: limit or 2 * learner.longest_episode)
        return learner, replace(
            factory, reward_scale=reward_scale_of(learner), adapted=adapted_settings_of(learner)
        )

    def head_start(self, source: Source, learner: Learner) -> HeadStart | None:
        """Prepare a new run's first weights, if that takes a part of its budget."""
        return None

    def make_evaluator(self, setup: EvalSetup) -> Evaluator:
        """What scores the policy during the run."""
        if self._penalized:
            return LimitedEvaluator(self._penalized, setup, self._stack)
        return Evaluator(setup)

    def start(self, folder: RunFolder, init_from: PathLike | None) -> None:
        """Write any further files of a new run."""

    @staticmethod
    def agent_of(weights: Weights, algorithm: Algorithm, encoder: nn.Module | None) -> Agent:
        """The agent of a run that has ended."""
        return Agent(weights.build(algorithm, encoder), weights.spaces, weights.traits)

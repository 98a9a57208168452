"""A game of several agents as what a run trains on."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from relive.agents.contenders import require_its_wrappers
from relive.agents.known_masks import recording_masks
from relive.auto.recommendation import Choice
from relive.base.errors import UsageError
from relive.base.masks import mask_of
from relive.collect.environments import EnvFactory
from relive.collect.source import Source
from relive.games.agent import GamePolicyFactory, GameTraits, game_agent, game_traits
from relive.games.batch import GameBatch
from relive.games.evaluator import GameEvaluator
from relive.games.facts import GameFacts, probe_game
from relive.games.groups import AgentGroups, grouped
from relive.games.klent import KLENT
from relive.games.mmd import MMD
from relive.games.opponents import Opponent, named_players, require_sides
from relive.games.policies import by_group, spaces_by_group
from relive.games.rivalry import ENOUGH_GAMES, SAY_WHICH, RivalryCheck
from relive.games.self_play import Averaging, EncoderCopies, GroupLearners, SelfPlay
from relive.games.settings import (
    Searchability,
    choose_for_game,
    for_game,
    for_open_game,
    searchability,
)
from relive.games.source import AgentSource
from relive.games.turns import ADAPTER, game_spec
from relive.learners.learner import Algorithm, Context, Learner, reward_scale_of
from relive.learners.ppo import PPO
from relive.policies.policy import Policy, Spaces
from relive.runs.config import Config
from relive.runs.dependencies import name_of
from relive.runs.layers import Layer, found, merged
from relive.runs.settings import RunSettings
from relive.runs.weights import PolicyFactory, Weights
from relive.training.evaluator import EvalSetup, Evaluator
from relive.training.progress import announce
from relive.training.task import Opened, Task

_ANONYMOUS = 0.5


class GameTask(Task):
    """Self-play, with a learner for each group of agents."""

    agent_of = staticmethod(game_agent)
    takes_limits = False
    _search: Searchability | None = None

    def __init__(self, opponents: Opponent | Sequence[Opponent] = ()) -> None:
        given: Any = opponents if isinstance(opponents, list | tuple) else [opponents]
        self._opponents: list[Opponent] = list(given)

    def recommend(
        self, env_factory: EnvFactory, run: RunSettings, cores: int, given: Mapping[str, Any]
    ) -> Choice:
        """KLENT for rivals in a game that can be searched, MMD for some others, or else PPO."""
        env_factory = replace(env_factory, adapter=ADAPTER)
        self._search = searchability(env_factory)
        return choose_for_game(env_factory, run, cores, self._search, is_free=not given)

    def dependencies(self, kind: type[Algorithm]) -> dict[str, Any]:
        """The opponents of its evaluations."""
        return {"opponents": tuple(map(name_of, self._opponents))}

    def env_factory(self, given: EnvFactory, config: Config) -> EnvFactory:
        """Games as turns, with their state if the critic reads it."""
        options = replace(given.options, state=config.algorithm.reads_state)
        return replace(given, options=options, adapter=ADAPTER)

    def as_trained(self, given: EnvFactory, latest: Weights) -> EnvFactory:
        """The stored spaces, and no guess, say which agents have masks."""
        if not latest.of_a_game:
            return given
        groups = game_traits(latest).lineup.groups
        own = spaces_by_group(latest.spaces) if any(groups) else [latest.spaces]
        unmasked = [i for i, group in enumerate(groups) if mask_of(own[group].observation) is None]
        return replace(given, options=replace(given.options, unmasked_agents=frozenset(unmasked)))

    def examine(self, draft: Config, run: Opened) -> Sequence[Layer]:
        """Settle who plays whom, and a game's defaults. First weights bring their own groups."""
        if game_spec(run.source.observation_space) is None:
            raise UsageError("opponents are for a PettingZoo environment, and this is none.")
        if run.peers.count > 1:
            raise UsageError("A game of several agents cannot train on several ranks. Use actors.")
        games = GameBatch(run.source)
        stored = game_traits(run.initial).lineup if run.initial and run.initial.of_a_game else None
        if stored:
            stored.require_agents(games.spec)
        if stored and run.resuming:
            if run.initial and not run.initial.step:  # It begins again, where the probe left off.
                probe_game(games, run.seed, draft.run)
            self._groups, self._check = stored, _check(stored, draft.run, None)
            return []
        facts = probe_game(games, run.seed, draft.run)
        if facts.open_play and self._searchability(run).hides:
            facts = facts._replace(open_play=False)
        self._groups = _groups(games, facts, draft.run, stored)
        layers = [found("info has an action mask", run={"info_mask": games.spec.info_mask or None})]
        if isinstance(draft.algorithm, KLENT) and (payoffs := self._searchability(run).payoffs):
            self._groups = replace(self._groups, mixed=False)
            layers.append(for_open_game(payoffs, facts, self._groups, draft.run))
        self._check = _check(self._groups, draft.run, None if stored else facts)
        announce(self._groups.summary)
        agents = self._agent_source(run, negamax=bool(merged(layers, "algorithm").get("negamax")))
        return layers + for_game(draft, facts, self._groups, Spaces.of(agents), agents.num_envs)

    def _searchability(self, run: Opened) -> Searchability:
        self._search = self._search or searchability(run.env_factory)
        return self._search

    def prepare(self, config: Config, run: Opened) -> tuple[Source, PolicyFactory]:
        """Each agent's own transitions, and a policy for each group."""
        self._players = named_players(self._opponents)
        for opponent in self._opponents:
            require_its_wrappers(opponent, config)
        if self._players:
            require_sides(self._groups)
            if not (config.run.eval_episodes and (run.env_factory.repeatable or config.eval_env)):
                raise UsageError(
                    "Opponents play in evaluations, and this run has none. Pass a function that "
                    "makes the environment, and leave eval_episodes above 0."
                )
        negamax = isinstance(config.algorithm, KLENT) and config.algorithm.negamax
        if negamax and config.run.past_share:
            raise UsageError("negamax learns from both players' moves. Leave past_share out.")
        self._source = self._agent_source(run, negamax=negamax)
        traits = GameTraits(
            config.run.info_mask, lineup=self._groups, game=GameBatch(run.source).spec.name
        )
        source = recording_masks(self._source, traits, run.initial)
        return source, GamePolicyFactory(config.algorithm, Spaces.of(source), traits)

    def _agent_source(self, run: Opened, *, negamax: bool) -> AgentSource:
        games, groups = GameBatch(run.source), self._groups
        if negamax and (games.spec.parallel or not groups.is_duel):
            raise UsageError("negamax is for two rivals who take turns and share one policy.")
        return AgentSource(games, groups, run.seed, self._check, negamax=negamax)

    def make_learner(
        self, config: Config, factory: PolicyFactory, policy: Policy, context: Context
    ) -> tuple[Learner, PolicyFactory]:
        """A learner for each group, and the factory that knows their reward scales."""
        groups, sizes = self._groups, self._source.group_sizes
        seeds = np.random.SeedSequence(context.seed).generate_state(len(sizes)).tolist()
        averages = groups.mixed and isinstance(config.algorithm, PPO | KLENT | MMD)
        learners, scales, policies = [], [], list[Policy]()
        for (own, spaces), size, seed in zip(
            by_group(policy, context.spaces), sizes, seeds, strict=True
        ):
            within = replace(context, spaces=spaces, num_envs=size, seed=seed)
            trained = deepcopy(own) if averages else own
            learner: Learner = config.algorithm.make_learner(trained, within)
            policies += own, trained
            scales.append(reward_scale_of(learner))
            if share := config.run.past_share:
                learner = SelfPlay(learner, trained, within, share)
            if trained is not own:
                learner = Averaging(learner, trained, own)
            learners.append(learner)
        names = list(map(groups.name_of, groups.members))
        assert isinstance(factory, GamePolicyFactory)
        factory = replace(factory, group_scales=lambda: [scale() for scale in scales])
        encoder = config.algorithm.encoder
        copies = None if encoder is None else EncoderCopies(encoder, policies)
        return GroupLearners(learners, sizes, names, copies), factory

    def make_evaluator(self, setup: EvalSetup) -> Evaluator:
        """One that plays matches."""
        on_games, teams = self._source.check_rivalry, self._source.teams
        return GameEvaluator(setup, self._groups, self._players, on_games, teams)


def _groups(
    games: GameBatch, facts: GameFacts, run: RunSettings, stored: AgentGroups | None
) -> AgentGroups:
    """By the settings, or else as the first weights have them, or else by the facts."""
    agents = games.spec.agents
    if not (facts.rewarded or stored or len(agents) == 1) and run.competitive is None:
        raise UsageError(
            "Random play earned no reward, so it does not show whether the agents compete. "
            f"Train with {SAY_WHICH}."
        )
    competitive = facts.opposed if run.competitive is None else run.competitive
    sides = facts.teams if any(facts.teams) else tuple(range(len(agents)))
    usual = 1.0 if facts.agent_shows else _ANONYMOUS
    anonymous = usual if run.identify is None else float(not run.identify)
    shown = AgentGroups(
        agents,
        grouped(games.spec, run.groups or ()),
        sides if competitive else (0,) * len(agents),
        anonymous_share=anonymous,
        mixed=competitive and not facts.open_play,
    )
    if stored is None:
        return shown
    asked = {
        "groups": run.groups,
        "anonymous_share": run.identify,
        "sides": run.competitive,
        "mixed": run.competitive,
    }
    return replace(stored, **{key: getattr(shown, key) for key in asked if asked[key] is not None})


def _check(groups: AgentGroups, run: RunSettings, facts: GameFacts | None) -> RivalryCheck | None:
    """Rivalry needs showing only once, while cooperation can be disproved by any later game."""
    earlier = facts.returns if facts else np.empty((0, len(groups.agents)))
    shown = groups.competitive and (facts is None or len(earlier) >= ENOUGH_GAMES)
    if shown or run.competitive is not None:
        return None
    return RivalryCheck(earlier, competitive=groups.competitive)

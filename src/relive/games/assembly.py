"""Setting a run up for a game of several agents."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.base.peers import Peers
from relive.collect.environments import EnvFactory
from relive.collect.source import Source
from relive.games.batch import GameBatch
from relive.games.facts import GameFacts, probe_game
from relive.games.groups import AgentGroups, grouped
from relive.games.opponents import Opponent, named_players, require_sides
from relive.games.players import Player
from relive.games.policies import by_group
from relive.games.rivalry import ENOUGH_GAMES, SAY_WHICH, RivalryCheck
from relive.games.self_play import Averaging, GroupLearners, SelfPlay
from relive.games.settings import for_game
from relive.games.source import AgentSource
from relive.learners.learner import Context, Learner
from relive.learners.ppo import PPO
from relive.policies.policy import Policy, Spaces
from relive.runs.config import Config
from relive.runs.settings import RunSettings
from relive.runs.weights import PolicyFactory, Weights
from relive.training.progress import announce

_SETTINGS = "groups", "competitive", "identify", "past_share"
_ANONYMOUS = 0.5
_PAST_SHARE = 0.2


def require_no_game_settings(config: Config, initial: Weights | None) -> None:
    """Refuse what would have no effect on an environment of one agent."""
    for name in _SETTINGS:
        if getattr(config.run, name) is not None:
            raise UsageError(f"{name} is for a PettingZoo environment, and this is none.")
    if initial and initial.traits.lineup:
        raise UsageError(f"{initial.path} is for a game of several agents, and this is none.")


def with_state(env_factory: EnvFactory, config: Config) -> EnvFactory:
    """The factory, whose games also give their state if the critic reads it."""
    state = isinstance(config.algorithm, PPO) and config.algorithm.central_critic
    return replace(env_factory, options=replace(env_factory.options, state=state))


def opposing_players(
    opponents: Opponent | Sequence[Opponent],
    groups: AgentGroups | None,
    config: Config,
    evaluates: Any,
) -> dict[str, Player]:
    """The user's opponents, for the evaluations."""
    if players := named_players(opponents):
        require_sides(groups)
        if not (evaluates and config.run.eval_episodes):
            raise UsageError(
                "Opponents play in evaluations, and this run has none. Pass a function that makes "
                "the environment, and leave eval_episodes above 0."
            )
    return players


def seated(
    config: Config,
    turns: Source,
    initial: Weights | None,
    seed: int,
    peers: Peers,
    *,
    resuming: bool = False,
) -> tuple[Config, AgentSource, AgentGroups]:
    """Settle who plays and with what settings. First weights bring their own groups."""
    if peers.count > 1:
        raise UsageError("A game of several agents cannot train on several ranks. Use actors.")
    if config.data:
        raise UsageError("A game of several agents cannot learn from logged data.")
    games, run = GameBatch(turns), config.run
    if stored := initial.traits.lineup if initial else None:
        stored.require_agents(games.spec)
    if stored and resuming:
        return config, AgentSource(games, stored, seed, _check(stored, run, None)), stored
    facts = probe_game(games, seed, run)
    groups = _groups(games, facts, run, stored)
    announce(_summary(groups))
    check = _check(groups, run, None if stored else facts)
    source = AgentSource(GameBatch(turns), groups, seed, check)
    spaces = Spaces.of(source)
    config = for_game(config, facts, groups, spaces, source.num_envs)
    past_share = run.past_share
    if past_share is None:
        past_share = _PAST_SHARE * groups.competitive
    # Left unset, it goes on refusing a mask that first comes in an evaluation or after a resume.
    info_mask = games.spec.info_mask or (None if run.info_mask is None else False)
    run = replace(config.run, info_mask=info_mask, past_share=past_share)
    return replace(config, run=run), source, groups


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
    found = AgentGroups(
        agents,
        grouped(games.spec, run.groups or ()),
        sides if competitive else (0,) * len(agents),
        anonymous_share=anonymous,
        mixed=competitive and not facts.open_play,
    )
    if stored is None:
        return found
    asked = {
        "groups": run.groups,
        "anonymous_share": run.identify,
        "sides": run.competitive,
        "mixed": run.competitive,
    }
    return replace(stored, **{key: getattr(found, key) for key in asked if asked[key] is not None})


def _check(groups: AgentGroups, run: RunSettings, facts: GameFacts | None) -> RivalryCheck | None:
    """Rivalry needs showing only once, while cooperation can be disproved by any later game."""
    earlier = facts.returns if facts else np.empty((0, len(groups.agents)))
    shown = groups.competitive and (facts is None or len(earlier) >= ENOUGH_GAMES)
    if shown or run.competitive is not None:
        return None
    return RivalryCheck(earlier, competitive=groups.competitive)


def _summary(groups: AgentGroups) -> str:
    names = [_names(groups, agents) for agents in groups.teams]
    sides = " against ".join(names) if groups.competitive else f"{names[0]} on one side"
    if len(names) > 4:
        sides = f"{len(names)} sides"
    count = len(groups.members)
    return f"A game of {sides}, with {'one policy' if count == 1 else f'{count} policies'}."


def _names(groups: AgentGroups, agents: Sequence[int]) -> str:
    names = [groups.agents[index] for index in agents]
    return "+".join(names) if len(names) <= 3 else f"{names[0]}..{names[-1]}"


def learner_for(
    config: Config, factory: PolicyFactory, policy: Policy, context: Context
) -> tuple[Learner, PolicyFactory]:
    """The algorithm's learner for each group, and the factory that knows their reward scales."""
    groups = factory.traits.lineup
    assert groups is not None
    games = context.num_envs // len(groups.agents)
    sizes = [games * len(agents) for agents in groups.members]
    seeds = np.random.SeedSequence(context.seed).generate_state(len(sizes)).tolist()
    learners, scales = [], []
    for (own, spaces), size, seed in zip(
        by_group(policy, context.spaces), sizes, seeds, strict=True
    ):
        within = replace(context, spaces=spaces, num_envs=size, seed=seed)
        trained = deepcopy(own) if groups.mixed and isinstance(config.algorithm, PPO) else own
        learner: Learner = config.algorithm.make_learner(trained, within)
        scales.append(getattr(learner, "reward_scale", lambda: 1.0))
        if share := config.run.past_share:
            learner = SelfPlay(learner, trained, within, share)
        if trained is not own:
            learner = Averaging(learner, trained, own)
        learners.append(learner)
    names = [_names(groups, agents) for agents in groups.members]
    factory = replace(factory, group_scales=lambda: [scale() for scale in scales])
    return GroupLearners(learners, sizes, names), factory

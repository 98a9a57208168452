"""Building everything that a run needs and that can fail, without touching its folder."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from relive.agents.known_masks import MaskRecorder, empty_table
from relive.agents.matching import require_key_order, require_spaces
from relive.base.errors import UsageError, import_extra
from relive.base.masks import as_given
from relive.base.peers import Peers
from relive.capture import Capture
from relive.collect.actors.factory import ActorEnvFactory
from relive.collect.actors.source import Asynchronous, Lockstep
from relive.collect.collector import Collector, Overlapped
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.global_random import seeded_globals
from relive.collect.masks import fits_a_table
from relive.collect.source import Source
from relive.games import assembly as games
from relive.games.evaluator import GameEvaluator
from relive.games.opponents import Opponent
from relive.games.turns import seating_of
from relive.learners.learner import Context, Learner, restore, reward_scale_of, snapshot
from relive.offline.assembly import log_for
from relive.offline.logs.dataset import Dataset, LoggedSource
from relive.policies.policy import Policy, Spaces
from relive.policies.seeding import private_torch
from relive.runs.config import Config
from relive.runs.weights import PolicyFactory, Traits, Weights
from relive.training.allocation import explaining_allocation, refusing_huge_networks
from relive.training.devices import one_thread, place, reproducible_on
from relive.training.evaluator import Evaluator
from relive.training.goals import with_hindsight
from relive.training.initial import start_from
from relive.training.loop import Parts
from relive.training.normalization import is_undecided, needs_normalization, normalizing, watched
from relive.training.rounds import RoundLearner, RoundSource

_ON_POLICY_LAG, _OFF_POLICY_LAG = 4, 1_000


class Assembly(NamedTuple):
    """A run that is ready to start."""

    config: Config
    """With the settings that depended on the environment or the machine filled in."""
    parts: Parts
    policy_factory: PolicyFactory
    evaluator: Evaluator | None


class RunInputs(NamedTuple):
    """What a run is given beside its settings."""

    env_factory: EnvFactory
    eval_env: EnvLike | None
    initial: Weights | None
    """Only rank 0 has them."""
    dataset: Dataset | None
    opponents: Opponent | Sequence[Opponent]


@contextmanager
def assembled(
    config: Config, inputs: RunInputs, peers: Peers, *, resuming: bool = False
) -> Iterator[Assembly]:
    """Open the environments and build the learner."""
    env_factory, eval_env, initial, dataset, opponents = inputs
    settings = config.run
    if settings.tensorboard:
        import_extra("tensorboard", "tensorboard")
    _require_shareable(config, peers)
    sequence = np.random.SeedSequence(settings.seed, spawn_key=(peers.rank,) if peers.rank else ())
    env_seed, torch_seed, learner_seed, eval_seed = sequence.generate_state(4).tolist()

    with ExitStack() as stack:
        stack.enter_context(explaining_allocation())
        stack.enter_context(private_torch(peers.broadcast(torch_seed)))
        stack.enter_context(seeded_globals(env_seed))
        training = _for_training(games.with_state(env_factory, config), config, peers.rank)
        source = stack.enter_context(training.opened(settings.num_envs or 1, env_seed))
        lagging = source if isinstance(source, Asynchronous) else None
        # Only a run that evaluates in further copies is known to be able to make them.
        copies = env_factory.repeatable and settings.eval_episodes and eval_env is None
        lineup = goals = None
        if seating_of(source.observation_space) is None:
            games.require_no_game_settings(config, initial)
            config = _fitted(config, source, env_factory if copies else None, peers)
            config, goals = with_hindsight(config, source, env_factory, stack)
            source = _overlapped(source, config, stack)
        else:
            source = _overlapped(source, config, stack)
            config, source, lineup = games.seated(config, source, initial, env_seed, peers)
        players = games.opposing_players(opponents, lineup, config, copies or eval_env)
        spaces = Spaces.of(source)
        log = log_for(dataset, config, spaces, peers) if dataset else None
        if log is not None and config.offline:
            source = LoggedSource(log)
        traits = replace(_traits(spaces, bool(config.run.info_mask), initial), lineup=lineup)
        if traits.known_masks is not None:
            source = MaskRecorder(source, traits.known_masks)
        if lineup is None:
            source = watched(source, config.algorithm)

        policy_factory = PolicyFactory(config.algorithm, spaces, traits)
        policy = _first_policy(policy_factory, source, initial, resuming=resuming)
        if peers.count > 1:
            _start_alike(policy, source.num_envs, peers)
            torch.default_generator.manual_seed(torch_seed + 1)
        place(policy, settings)
        stack.enter_context(reproducible_on(policy.device, torch_seed))
        config = replace(config, run=replace(config.run, threads=torch.get_num_threads()))
        capture = Capture(enabled=settings.capture)
        context = Context(
            *(spaces, source.num_envs, learner_seed, peers, capture),
            goals=goals,
            log=log,
            offline=config.offline,
            fine_tuning=config.init_from is not None,
            reward_scale=peers.broadcast(initial and initial.traits.reward_scale),
        )
        learner, policy_factory = _learner_for(config, policy_factory, policy, context)
        if peers.count > 1:
            source, learner = RoundSource(source, peers), RoundLearner(learner, policy, peers)

        evaluator = None
        env_factory = replace(env_factory, options=config.run.observation_options)
        if peers.rank == 0 and (
            eval_factory := _for_evaluation(env_factory, eval_env, config, peers, stack)
        ):
            kind = partial(GameEvaluator, lineup, players) if lineup else Evaluator
            evaluator = kind(policy, capture, spaces, eval_factory, config.run, eval_seed)
            if eval_env is not None:
                with (
                    seeded_globals(eval_seed),
                    eval_factory.opened(1, eval_seed, training=False) as trial,
                ):
                    evaluator.require_fit(trial)
        parts = Parts(source, learner, policy, peers, lagging, capture)
        yield Assembly(config, parts, policy_factory, evaluator)


def _overlapped(source: Source, config: Config, stack: ExitStack) -> Source:
    if config.run.overlap and isinstance(source, Collector):
        return stack.enter_context(closing(Overlapped(source)))
    return source


def _first_policy(
    factory: PolicyFactory, source: Source, initial: Weights | None, *, resuming: bool
) -> Policy:
    with one_thread(), refusing_huge_networks():
        policy = factory.build()
    if initial and resuming:
        require_spaces(source, initial.spaces)
        require_key_order(factory.spaces, initial.spaces)
        if initial.tensors:
            initial.load_into(policy)
    elif initial:
        start_from(initial, policy, factory.algorithm, factory.spaces)
    return policy


def _learner_for(
    config: Config, factory: PolicyFactory, policy: Policy, context: Context
) -> tuple[Learner, PolicyFactory]:
    """The learner, and the factory that knows its reward scale."""
    if factory.traits.lineup:
        return games.learner_for(config, factory, policy, context)
    learner: Learner = config.algorithm.make_learner(policy, context)
    return learner, replace(factory, reward_scale=reward_scale_of(learner))


def _fitted(config: Config, source: Source, spare: EnvFactory | None, peers: Peers) -> Config:
    """Settle what was left to the first observations."""
    algorithm, info_mask = config.algorithm, False
    if isinstance(source, Collector | Lockstep):
        info_mask = source.masks_from_info
        spaces = Spaces.of(source)
        options = replace(config.run.observation_options, info_mask=info_mask)
        here = peers.rank == 0 and not config.run.actors
        spare = replace(spare, options=options) if spare and here else None
        if is_undecided(algorithm) and peers.broadcast(
            needs_normalization(spaces, source.obs, spare)
        ):
            algorithm = normalizing(algorithm)
    return replace(config, algorithm=algorithm, run=replace(config.run, info_mask=info_mask))


def _traits(spaces: Spaces, info_mask: bool, initial: Weights | None) -> Traits:
    traits = Traits(info_mask)
    if info_mask and fits_a_table(as_given(spaces.observation), spaces.action):
        known = initial.traits.known_masks if initial else None
        traits.known_masks = empty_table(spaces) if known is None else known
    return traits


def _for_training(env_factory: EnvFactory, config: Config, rank: int) -> EnvFactory:
    settings = config.run
    if not settings.actors:
        return env_factory
    usual = _OFF_POLICY_LAG if config.algorithm.off_policy else _ON_POLICY_LAG
    return ActorEnvFactory.around(
        env_factory,
        plan=settings.actor_plan(rank),
        max_lag=(settings.max_lag or usual) if settings.asynchronous else None,
    )


def _for_evaluation(
    env_factory: EnvFactory,
    eval_env: EnvLike | None,
    config: Config,
    peers: Peers,
    stack: ExitStack,
) -> EnvFactory | None:
    settings = config.run
    if not settings.eval_episodes or (eval_env is None and not env_factory.repeatable):
        return None
    if eval_env is env_factory.env and not env_factory.repeatable:
        raise UsageError("eval_env must be another environment than the one that trains.")
    if eval_env is not None:
        args = env_factory.args if eval_env == env_factory.env else {}
        env_factory = replace(env_factory, env=eval_env, args=args)
    if not (settings.actors and env_factory.repeatable):
        return env_factory
    plan = settings.actor_plan(peers.count)
    in_actors = ActorEnvFactory.around(env_factory, plan=plan, keeps_actors=True)
    return stack.enter_context(closing(in_actors))


def _require_shareable(config: Config, peers: Peers) -> None:
    """Ranks stay in step only if a learner's updates follow from its count of steps."""
    if peers.count == 1:
        return
    if not config.algorithm.data_parallel:
        raise UsageError(f"{config.algorithm.name} cannot train on several ranks.")
    if peers.broadcast(config.to_toml()) != config.to_toml():
        raise UsageError("The ranks have different settings. Give them all the same command.")


def _start_alike(policy: Policy, num_envs: int, peers: Peers) -> None:
    if (expected := peers.broadcast(num_envs)) != num_envs:
        raise UsageError(
            f"All ranks need as many environments: rank 0 has {expected}, "
            f"and rank {peers.rank} has {num_envs}."
        )
    restore({"policy": policy}, peers.broadcast(snapshot({"policy": policy})))

"""Building everything that a run needs and that can fail, without touching its folder."""

import functools
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import numpy as np
import torch

from relive.agents.evaluation import require_spaces, score
from relive.base.errors import UsageError, import_extra
from relive.base.peers import Peers
from relive.capture import Capture
from relive.collect.actors.factory import ActorEnvFactory
from relive.collect.actors.source import Asynchronous
from relive.collect.collector import Collector, Overlapped
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.global_random import seeded_globals
from relive.learners.learner import Context, Learner, restore, snapshot
from relive.learners.off_policy import OffPolicy
from relive.learners.ppo import PPO
from relive.policies.policy import Policy, Spaces
from relive.runs.config import Config
from relive.runs.weights import PolicyFactory, Weights
from relive.training.devices import place, private_torch
from relive.training.loop import Parts
from relive.training.rounds import RoundLearner, RoundSource

_ON_POLICY_LAG, _OFF_POLICY_LAG = 4, 1_000


class Assembly(NamedTuple):
    parts: Parts
    policy_factory: PolicyFactory
    evaluate: Callable[[], float] | None
    """Gives the mean return of the policy as it then is."""


@contextmanager
def assembled(
    config: Config,
    env_factory: EnvFactory,
    eval_env: EnvLike | None,
    initial: Weights | None,
    peers: Peers,
) -> Iterator[Assembly]:
    settings = config.run
    if settings.tensorboard:
        import_extra("tensorboard", "tensorboard")
    _require_shareable(config, peers)
    sequence = np.random.SeedSequence(settings.seed, spawn_key=(peers.rank,) if peers.rank else ())
    env_seed, torch_seed, learner_seed, eval_seed = sequence.generate_state(4).tolist()

    with ExitStack() as stack:
        stack.enter_context(private_torch(peers.broadcast(torch_seed)))
        stack.enter_context(seeded_globals(env_seed))
        training = _for_training(env_factory, config, peers.rank)
        source = stack.enter_context(training.opened(settings.num_envs or 1, env_seed))
        lagging = source if isinstance(source, Asynchronous) else None
        if settings.overlap and isinstance(source, Collector):
            source = stack.enter_context(closing(Overlapped(source)))
        spaces = Spaces(source.observation_space, source.action_space)
        policy_factory = PolicyFactory(config.algorithm, spaces)
        policy = policy_factory.build()
        if initial:
            initial.load_into(policy)
        if peers.count > 1:
            _start_alike(policy, source.num_envs, peers)
            torch.manual_seed(torch_seed + 1)
        place(policy, settings)
        capture = Capture(enabled=settings.capture)
        context = Context(spaces, source.num_envs, learner_seed, peers, capture)
        learner: Learner = config.algorithm.make_learner(policy, context)
        if peers.count > 1:
            source, learner = RoundSource(source, peers), RoundLearner(learner, policy, peers)

        evaluate = None
        if peers.rank == 0 and (
            eval_factory := _for_evaluation(env_factory, eval_env, config, peers, stack)
        ):
            evaluate = functools.partial(
                _score, policy, spaces, eval_factory, settings.eval_episodes, eval_seed
            )
            if eval_env is not None:
                with (
                    seeded_globals(eval_seed),
                    eval_factory.opened(1, eval_seed, training=False) as trial,
                ):
                    require_spaces(trial, spaces)
        yield Assembly(
            Parts(source, learner, policy, peers, lagging, capture), policy_factory, evaluate
        )


def _for_training(env_factory: EnvFactory, config: Config, rank: int) -> EnvFactory:
    settings = config.run
    if not settings.actors:
        return env_factory
    usual = _OFF_POLICY_LAG if isinstance(config.algorithm, OffPolicy) else _ON_POLICY_LAG
    return ActorEnvFactory(
        env_factory.env,
        env_factory.args,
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
        env_factory = EnvFactory(eval_env, env_factory.args if eval_env == env_factory.env else {})
    if not (settings.actors and env_factory.repeatable):
        return env_factory
    plan = settings.actor_plan(peers.count)
    in_actors = ActorEnvFactory(env_factory.env, env_factory.args, plan=plan, keeps_actors=True)
    return stack.enter_context(closing(in_actors))


def _score(
    policy: Policy, spaces: Spaces, env_factory: EnvFactory, episodes: int, seed: int
) -> float:
    """Whatever an evaluation draws, training does not notice."""
    with seeded_globals(seed), torch.random.fork_rng(devices=[]):
        return statistics.fmean(score(policy, spaces, env_factory, episodes, seed))


def _require_shareable(config: Config, peers: Peers) -> None:
    """Ranks stay in step only if a learner's updates follow from its count of steps."""
    if peers.count == 1:
        return
    if not isinstance(config.algorithm, PPO | OffPolicy):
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

"""Building everything that a run needs and that can fail, without touching its folder."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from relive.agents.matching import require_key_order, require_spaces
from relive.base import plugins
from relive.base.errors import UsageError, import_extra
from relive.base.peers import Peers
from relive.capture import Capture
from relive.collect.actors.factory import ActorEnvFactory
from relive.collect.actors.source import Asynchronous
from relive.collect.collector import Collector, Overlapped
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.global_random import seeded_globals
from relive.collect.source import Source
from relive.learners.batch_learner import BatchLearner
from relive.learners.learner import Algorithm, Context, Learner
from relive.policies.allocation import explaining_allocation, refusing_huge_networks
from relive.policies.policy import Policy
from relive.policies.seeding import one_thread, private_torch
from relive.runs.config import Config
from relive.runs.layers import Layer, Rank, found, winners
from relive.runs.weights import PolicyFactory, Weights
from relive.training.devices import is_large, place, reproducible_on
from relive.training.evaluator import EvalSetup, Evaluator
from relive.training.initial import start_from
from relive.training.limits import lending
from relive.training.loop import DRY_RUN, Parts
from relive.training.rounds import RoundLearner, RoundSource, require_shareable, start_alike
from relive.training.task import Opened, Task

_ON_POLICY_LAG, _OFF_POLICY_LAG = 4, 1_000


class RunPlan(NamedTuple):
    """All that is known of a run before its environments are open."""

    kind: type[Algorithm]
    layers: Sequence[Layer]
    dependencies: Mapping[str, Any]
    env_factory: EnvFactory
    eval_env: EnvLike | None
    initial: Weights | None
    """Only rank 0 has them."""
    resuming: bool = False

    def config(self, *evidence: Layer) -> Config:
        """Its settings, with what has been found out so far."""
        return Config.resolve(self.kind, [*self.layers, *evidence], **self.dependencies)


class Assembly(NamedTuple):
    """A run that is ready to start."""

    config: Config
    parts: Parts
    policy_factory: PolicyFactory
    evaluator: Evaluator | None


class _Seeds(NamedTuple):
    env: int
    torch: int
    learner: int
    evaluation: int


@contextmanager
def assembled(task: Task, plan: RunPlan, peers: Peers) -> Iterator[Assembly]:
    """Open the environments, settle the settings that depend on them, and build the learner."""
    draft = plan.config()
    _require_possible(task, draft, peers)
    sequence = np.random.SeedSequence(draft.run.seed, spawn_key=(peers.rank,) if peers.rank else ())
    seeds = _Seeds(*sequence.generate_state(4).tolist())

    with ExitStack() as stack:
        stack.enter_context(explaining_allocation())
        stack.enter_context(private_torch(peers.broadcast(seeds.torch)))
        stack.enter_context(seeded_globals(seeds.env))
        opened = _open(task, plan, draft, seeds.env, peers, stack)
        source, policy_factory, evidence = _settle(task, plan, draft, opened)

        policy = _first_policy(policy_factory, source, plan.initial, resuming=plan.resuming)
        if peers.count > 1:
            start_alike(policy, source.num_envs, peers)
            torch.default_generator.manual_seed(seeds.torch + 1)
        threads = place(policy, plan.config(*evidence).run)
        stack.enter_context(reproducible_on(policy.device, seeds.torch))
        if is_large(policy):  # Torch's sums depend on its threads. The kernels' do not.
            evidence.append(found("for the network's size", run={"threads": threads}))
        config = plan.config(*evidence)

        context = Context(
            policy_factory.spaces,
            source.num_envs,
            seeds.learner,
            peers,
            _capture_for(config, threads),
            fine_tuning=config.init_from is not None,
            reward_scale=peers.broadcast(plan.initial and plan.initial.traits.reward_scale),
        )
        learner, policy_factory = task.make_learner(config, policy_factory, policy, context)
        if peers.count > 1:
            source, learner = RoundSource(source, peers), RoundLearner(learner, policy, peers)

        evaluator = None
        if peers.rank == 0 and (envs := _for_evaluation(opened, plan.eval_env, config)):
            setup = EvalSetup(
                policy, context.capture, context.spaces, envs, config.run, seeds.evaluation
            )
            evaluator = _evaluator(task, setup, tries_env=plan.eval_env is not None)
        lagging = opened.source if isinstance(opened.source, Asynchronous) else None
        head_start = task.head_start(source, learner)
        _step_beside_updates(source, learner, config)
        parts = Parts(source, learner, policy, peers, lagging, context.capture, head_start)
        yield Assembly(config, parts, policy_factory, evaluator)


def _require_possible(task: Task, draft: Config, peers: Peers) -> None:
    """Refuse, before any work, what cannot be stored or does not go together."""
    draft.to_toml()
    if draft.run.tensorboard:
        import_extra("tensorboard", "tensorboard")
    require_shareable(draft, peers)
    if draft.run.limits and (peers.count > 1 or not task.takes_limits):
        raise UsageError("limits are for one agent in an environment, without data or torchrun.")


def _open(
    task: Task, plan: RunPlan, draft: Config, seed: int, peers: Peers, stack: ExitStack
) -> Opened:
    given = replace(plan.env_factory, args=draft.env_args, options=draft.run.observation_options)
    env_factory = task.env_factory(given, draft)
    if plan.resuming and plan.initial:
        env_factory = task.as_trained(env_factory, plan.initial)
    training = _for_training(env_factory, draft, peers.rank)
    source = stack.enter_context(training.opened(draft.run.num_envs or 1, seed))
    _require_count(source, plan)
    has_copies = bool(given.repeatable and draft.run.eval_episodes and plan.eval_env is None)
    return Opened(source, env_factory, has_copies, plan.initial, plan.resuming, seed, peers, stack)


def _settle(
    task: Task, plan: RunPlan, draft: Config, run: Opened
) -> tuple[Source, PolicyFactory, list[Layer]]:
    """The learner's source and policy factory, and the layers that the environments called for."""
    evidence = [*task.examine(draft, run)]
    config = plan.config(*evidence)
    if not plan.resuming:
        config.require_used(plan.layers)
    run = run._replace(source=_overlapped(run.source, config, run.stack))
    source, policy_factory = task.prepare(config, run)
    if config.run.steps and not (plan.resuming or config.offline or config.init_from):
        evidence += _warm_up_within(config.run.steps // run.peers.count, source, plan, evidence)
        policy_factory = replace(policy_factory, algorithm=plan.config(*evidence).algorithm)
    return source, policy_factory, evidence


def _evaluator(task: Task, setup: EvalSetup, *, tries_env: bool) -> Evaluator:
    """An `eval_env` may have other spaces, which should stop the run before it starts."""
    evaluator, seed = task.make_evaluator(setup), setup.seed
    if tries_env:
        with seeded_globals(seed), setup.env_factory.opened(1, seed, training=False) as source:
            evaluator.require_fit(source)
    return evaluator


def _require_count(source: Source, plan: RunPlan) -> None:
    """An instance or a vector environment has its own number of environments."""
    holder = winners(plan.layers, "run").get("num_envs")
    own = isinstance(source, Collector) and not isinstance(plan.env_factory.env, str)
    if own and holder and holder.rank == Rank.CALLER and holder.run["num_envs"] != source.num_envs:
        raise UsageError(
            f"num_envs is {holder.run['num_envs']}, but the environment that was given is "
            f"{source.num_envs}. Leave num_envs out, or give a function that makes a single one."
        )


def _warm_up_within(
    steps: int, source: Source, plan: RunPlan, evidence: Sequence[Layer]
) -> list[Layer]:
    """A run that never updated would pass its first weights off as trained."""
    algorithm, count = plan.config(*evidence).algorithm, source.num_envs
    taken = max(-(-steps // count), 1) * count
    if algorithm.first_update(count) <= taken:
        return []
    fitting = algorithm.shorter_warm_up(taken, count)
    shorter = Layer(Rank.APPLICATION, "chosen: to fit the budget", algorithm=fitting)
    if (needed := plan.config(*evidence, shorter).algorithm.first_update(count)) > taken:
        if steps <= DRY_RUN:
            return []
        lower = f", or lower {' or '.join(fitting)}" if fitting else ""
        raise UsageError(
            f"{algorithm.name} first updates after {needed:,} steps, so it would learn nothing in "
            f"{steps:,}. Raise steps{lower}."
        )
    return [shorter]


def _capture_for(config: Config, threads: int) -> Capture:
    """No user holds relive's own learners and networks, so nothing can change them midway."""
    algorithm = config.algorithm
    name = algorithm.network.partition(":")[0]
    makers = [type(algorithm), *([] if name == "auto" else [plugins.load("network", name)])]
    own = all(getattr(maker, "__module__", "").startswith("relive.") for maker in makers)
    return Capture(
        enabled=config.run.capture, private=own, encoder=algorithm.encoder, threads=threads
    )


def _step_beside_updates(source: Source, learner: Learner, config: Config) -> None:
    """On any number of cores, so that a seed gives one run. Whatever wraps the learner may read its
    weights at any time, and whatever wraps the source may count on the order of the calls."""
    if not (isinstance(source, Collector) and isinstance(learner, BatchLearner)):
        return
    if config.algorithm.off_policy and learner.context.capture.private:
        source.acts_ahead = learner.leaves_pending = True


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


def _for_evaluation(run: Opened, eval_env: EnvLike | None, config: Config) -> EnvFactory | None:
    settings = config.run
    options = replace(run.env_factory.options, info_mask=settings.info_mask)
    env_factory = replace(run.env_factory, options=options)
    if settings.limits and eval_env is None and not env_factory.repeatable:
        return lending(env_factory)
    if not settings.eval_episodes or (eval_env is None and not env_factory.repeatable):
        return None
    if eval_env is env_factory.env and not env_factory.repeatable:
        raise UsageError("eval_env must be another environment than the one that trains.")
    if eval_env is not None:
        args = env_factory.args if eval_env == env_factory.env else {}
        env_factory = replace(env_factory, env=eval_env, args=args)
    if not (settings.actors and env_factory.repeatable):
        return env_factory
    plan = settings.actor_plan(run.peers.count)
    in_actors = ActorEnvFactory.around(env_factory, plan=plan, keeps_actors=True)
    return run.stack.enter_context(closing(in_actors))

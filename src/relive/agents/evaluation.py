"""Scoring an agent or a rule after training."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from relive.agents.agent import Agent, player_of
from relive.agents.comparison import independent
from relive.agents.playing import Cutoffs, PlayedEpisode, Player, Solo, play
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Act, Decision, Waiting
from relive.base.files import PathLike
from relive.base.nested import Nested
from relive.base.spaces import MAX_ITEMS, PaddedSequence, leaf_spaces
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.stepper import ObservationOptions
from relive.collect.wrappers import Wrapper, as_wrappers
from relive.policies.seeding import one_thread
from relive.runs.folder import RunFolder

logger = logging.getLogger("relive")

_STEPS_SEEN = 32


def evaluated(
    player: Player,
    env_factory: EnvFactory,
    count: int,
    seed: int,
    max_steps: int,
    *,
    for_interval: bool = False,
) -> list[PlayedEpisode]:
    """The episodes behind `evaluate`'s returns, with the text in their `info`."""
    require_counts(count, max_steps, seed)
    options = dataclasses.replace(env_factory.options, info_text=True)
    env_factory = dataclasses.replace(env_factory, options=options)
    runner = independent if for_interval else play
    # Beside another busy process, threads wait for each other at every small operation.
    with one_thread() if isinstance(player, Solo) and player.is_small else nullcontext():
        episodes = list(runner(player, env_factory, count, seed, Cutoffs(max_steps)))
    if cut := sum(episode.cut for episode in episodes):
        logger.warning(
            f"{cut:,} of {count:,} episodes were scored after {max_steps:,} steps without an end. "
            "max_steps (--max-steps) sets that limit."
        )
    return episodes


def observations_seen(agent: Agent, run: PathLike) -> list[Nested]:
    """Batches of one, from the agent's first steps in the run's environment, if that opens."""
    seen: list[Nested] = []

    def noting(num_envs: int) -> Act:
        act = player_of(agent).make_act(num_envs)

        def note(waiting: Waiting) -> Decision:
            seen.append(nested.take(waiting.obs, slice(1)))
            return act(waiting)

        return note

    with suppress(Exception):  # It may be the user's own code, or a simulator that is not here.
        env_factory = EnvFactory(**environment_for(agent, run, None, None).own_fields())
        list(play(Solo(noting, agent.spaces), env_factory, 1, 0, Cutoffs(_STEPS_SEEN)))
    return seen


def require_counts(episodes: int, max_steps: int, seed: int) -> None:
    """Refuse numbers with which nothing can be played."""
    if episodes < 1 or max_steps < 1 or seed < 0:
        raise UsageError(
            "episodes and max_steps must be at least 1 and seed at least 0, "
            f"not {episodes}, {max_steps} and {seed}."
        )


def environment_for(
    agent: Agent | None,
    run: PathLike | None,
    env: EnvLike | None,
    wrappers: Sequence[Wrapper] | None,
    env_args: Mapping[str, Any] | None = None,
) -> EnvFactory:
    """The run's environment or `env`, with observations put together as the agent knows them."""
    if run is not None:
        env_factory = RunFolder.around(run).env_factory(env, wrappers, env_args)
    elif env is not None:
        env_factory = EnvFactory(env, env_args or {}, as_wrappers(wrappers or ()))
    else:
        raise UsageError(
            "Only a run knows its environment. Name one: env= in Python, or --env module:factory."
        )
    if env_args and not env_factory.repeatable:
        raise UsageError("env_args are for an id or a function, and this environment is built.")
    if agent is None:
        return dataclasses.replace(env_factory, options=ObservationOptions(info_mask=None))
    leaves = nested.leaves(leaf_spaces(agent.observation_space))
    lengths = (leaf.shape[0] for leaf in leaves if isinstance(leaf, PaddedSequence))
    options = ObservationOptions(agent.traits.info_mask, next(lengths, MAX_ITEMS))
    return dataclasses.replace(env_factory, options=options)

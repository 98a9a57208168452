"""Scoring a trained agent."""

import dataclasses
import logging
from collections.abc import Sequence

from torch import nn

from relive.agents.agent import Agent, load
from relive.agents.playing import LONGEST_EPISODE, Greedy, Limits, Played, play
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.spaces import MAX_ITEMS, PaddedSequence, leaf_spaces
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.stepper import ObservationOptions
from relive.collect.wrappers import Wrapper, as_wrappers
from relive.games.matches import Match
from relive.games.opponents import Opponent, evaluated_match
from relive.runs.folder import RunFolder

logger = logging.getLogger("relive")


def evaluate(
    run: PathLike | Agent,
    env: EnvLike | None = None,
    *,
    episodes: int = 10,
    seed: int = 0,
    encoder: nn.Module | None = None,
    best: bool = True,
    wrappers: Sequence[Wrapper] | None = None,
    max_steps: int = LONGEST_EPISODE,
    opponent: Opponent | None = None,
) -> list[float]:
    """The returns of a greedy agent. In a game, each is the mean over the agent's seats.

    Args:
        run: A run folder, a weights file or an agent.
        env: Where to play; by default in the run's own environment.
        episodes: How many to play.
        seed: Decides the episodes.
        encoder: A module like the one that the run was given, if any.
        best: The weights that evaluated best, or else the latest.
        wrappers: The run's wrappers again, if it had any.
        max_steps: An episode that has not ended by then is scored there, with a warning.
        opponent: In a competitive game, where the agent takes the sides in turn: a run, an agent,
            or a function from an observation to an action. By default it plays at random.
    """
    agent = run if isinstance(run, Agent) else load(run, encoder=encoder, best=best)
    env_factory = environment_for(agent, None if isinstance(run, Agent) else run, env, wrappers)
    played = evaluated(agent, env_factory, episodes, seed, max_steps, opponent)
    return [episode.total_reward for episode in played.episodes]


def evaluated(
    agent: Agent,
    env_factory: EnvFactory,
    count: int,
    seed: int,
    max_steps: int,
    opponent: Opponent | None = None,
) -> Played | Match:
    """The episodes behind `evaluate`'s returns. The agent's own memory is left as it is."""
    require_counts(count, max_steps, seed)
    played: Played | Match
    if agent.traits.lineup or opponent is not None:
        played = evaluated_match(agent, opponent, env_factory, range(count), seed, max_steps)
    else:
        greedy = Greedy(agent.policy)
        played = play(greedy, agent.spaces, env_factory, count, seed, Limits(max_steps))
    if cut_at := played.cut_at:
        logger.warning(
            f"An episode was scored after {cut_at:,} steps without an end. max_steps "
            "(--max-steps) sets that limit."
        )
    return played


def require_counts(episodes: int, max_steps: int, seed: int) -> None:
    """Refuse numbers with which nothing can be played."""
    if episodes < 1 or max_steps < 1 or seed < 0:
        raise UsageError(
            "episodes and max_steps must be at least 1 and seed at least 0, "
            f"not {episodes}, {max_steps} and {seed}."
        )


def environment_for(
    agent: Agent, run: PathLike | None, env: EnvLike | None, wrappers: Sequence[Wrapper] | None
) -> EnvFactory:
    """The run's environment or `env`, with observations put together as the agent knows them."""
    if run is not None:
        env_factory = RunFolder.around(run).env_factory(env, wrappers)
    elif env is not None:
        env_factory = EnvFactory(env, wrappers=as_wrappers(wrappers or ()))
    else:
        raise UsageError("An agent does not know its environment. Call evaluate(agent, env).")
    leaves = nested.leaves(leaf_spaces(agent.observation_space))
    lengths = (leaf.shape[0] for leaf in leaves if isinstance(leaf, PaddedSequence))
    options = ObservationOptions(agent.traits.info_mask, next(lengths, MAX_ITEMS))
    return dataclasses.replace(env_factory, options=options)

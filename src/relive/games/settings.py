"""From the facts of a game to settings. Nothing here knows which game it is.

The figures are set out in `docs/multi-agent.md`.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, flatdim

from relive.auto.recommendation import MOST_ACTORS, SLOW_STEP, Choice, discount_for
from relive.base import nested
from relive.base.spaces import leaf_spaces
from relive.collect.environments import EnvFactory
from relive.collect.global_random import seeded_globals
from relive.games.batch import GameBatch
from relive.games.boards import board_in
from relive.games.facts import GameFacts, probe_game, turn_seconds
from relive.games.groups import AgentGroups
from relive.games.klent import KLENT
from relive.games.mmd import MMD
from relive.games.rules import HiddenInformationError, Payoffs, UnsearchableError
from relive.games.searchable import rules_of
from relive.learners.learner import Algorithm
from relive.learners.ppo import PPO
from relive.policies.policy import Spaces
from relive.runs.config import Config
from relive.runs.layers import DEFAULT_STEPS, Layer, found, recommended
from relive.runs.settings import RunSettings

_AGENTS, _AGENTS_IF_SLOW = 128, 16
"""Over all the games that are played at once."""
_TURN_FOR_ACTORS = 1e-4
"""Seconds. From here on, a batch of turns is worth sending to another process."""
_SMALLEST_ROLLOUT, _LARGEST_ROLLOUT, _FEWEST_ROLLOUTS = 256, 2_048, 50
_FEW_STEPS = 300_000
_MATCH_GAMES = 100
_PAST_SHARE = 0.2
_EPSILON, _EPSILON_IF_SHORT, _SHORT_GAME = 0.05, 0.25, 12
_PROBED_GAMES, _LONGEST_GAME_FOR_MMD = 8, 30
_LARGEST_MMD_ROLLOUT, _MMD_STEPS_OF_AN_AGENT = 4_096, 8
_MOVES_FOR_MMD_DEFAULTS, _LEAST_MMD_SHARE = 6, 0.03
_OPENING_SHARE, _LONGEST_OPENING = 0.25, 6


class Searchability(NamedTuple):
    """What the checks of `Search` show of a game."""

    payoffs: Payoffs | None
    """None unless it can be searched."""
    hides: bool = False
    """Whether the reason is hidden information, which may come after an opening that all see."""


def searchability(env_factory: EnvFactory) -> Searchability:
    """Those checks, on a game of their own."""
    with seeded_globals(0), env_factory.opened(1, seed=0, training=False) as turns:
        try:
            return Searchability(rules_of(GameBatch(turns).live_games()[0]).payoffs)
        except UnsearchableError as reason:
            return Searchability(None, isinstance(reason, HiddenInformationError))


def choose_for_game(
    env_factory: EnvFactory, run: RunSettings, cores: int, search: Searchability, *, is_free: bool
) -> Choice:
    """The algorithm and the machine's settings. `for_game` adds the rest, as for a named one.

    It is PPO unless the choice `is_free`, since the user's settings are taken to be PPO's.
    """
    kind: type[Algorithm] = PPO
    payoffs, hides = search
    agents, may_compete = _AGENTS, is_free and run.competitive is not False
    if may_compete and payoffs and payoffs.rivals:
        kind = KLENT
    elif may_compete and not payoffs and (facts := _facts_if_mmd_suits(env_factory, run, hides)):
        kind, agents = MMD, max(_mmd_rollout(facts, run) // _MMD_STEPS_OF_AN_AGENT, _AGENTS)
    with seeded_globals(0), env_factory.opened(1, seed=0, training=False) as turns:
        batch = GameBatch(turns)
        seconds = turn_seconds(batch) if run.minutes else 0  # Steps must repeat exactly.
    fixed = batch.count if not env_factory.repeatable or batch.count > 1 else run.num_envs
    agents = _AGENTS_IF_SLOW if seconds >= SLOW_STEP else agents
    per_game = 1 if kind is KLENT else len(batch.spec.agents)
    games = fixed or max(agents // per_game, 2, run.actors)
    settings = {"num_envs": games}
    if run.actors and not fixed:
        settings = {"num_envs": games - games % run.actors}
    elif seconds >= _TURN_FOR_ACTORS and cores > 1 and not fixed:
        actors = min(cores, MOST_ACTORS, games)
        settings = {"num_envs": games - games % actors, "actors": actors}
    return Choice(kind, [recommended("to suit the time of a turn", run=settings)])


def _facts_if_mmd_suits(env_factory: EnvFactory, run: RunSettings, hides: bool) -> GameFacts | None:
    """It suits rivals with Discrete actions who must be unpredictable, in a game that soon ends."""
    with seeded_globals(0), env_factory.opened(_PROBED_GAMES, seed=0, training=False) as turns:
        games = GameBatch(turns)
        actions = (games.spaces_of(agent)[1] for agent in range(len(games.spec.agents)))
        if not all(isinstance(action, Discrete) for action in actions):
            return None
        facts = probe_game(games, 0, replace(run, competitive=True))  # It then waits for no reward.
    mixed = (facts.opposed or run.competitive) and (hides or not facts.open_play)
    ends_soon = not facts.truncated and (facts.moves or math.inf) <= _LONGEST_GAME_FOR_MMD
    return facts if mixed and ends_soon else None


def _mmd_rollout(facts: GameFacts, run: RunSettings) -> int:
    """A longer run has both larger batches and more of them. It is a power of two."""
    timed = run.minutes and 60 * run.minutes / facts.turn_seconds
    size = 2 ** round(math.log2(1.4 * math.sqrt(timed or run.steps or DEFAULT_STEPS)))
    return min(max(int(size), _SMALLEST_ROLLOUT), _LARGEST_MMD_ROLLOUT)


def for_open_game(
    payoffs: Payoffs, facts: GameFacts, groups: AgentGroups, run: RunSettings
) -> Layer:
    """KLENT's defaults for a game that hides nothing."""
    zero_sum = payoffs.zero_sum and np.allclose(np.nansum(facts.returns, 1), 0)
    negamax = zero_sum and groups.is_duel and not run.past_share
    # Only negamax keeps the opponent's random moves out of the values.
    is_short = negamax and (facts.moves or math.inf) < _SHORT_GAME
    settings = {
        "negamax": negamax,
        "epsilon": _EPSILON_IF_SHORT if is_short else _EPSILON,
        "random_opening": round(min(_OPENING_SHARE * (facts.moves or 0), _LONGEST_OPENING), 1),
    }
    return found("the game hides nothing", algorithm=settings)


def for_game(
    draft: Config, facts: GameFacts, groups: AgentGroups, spaces: Spaces, agents: int
) -> list[Layer]:
    """A game's defaults. `agents` is over all games."""
    run, reason = draft.run, f"the agents {'compete' if groups.competitive else 'cooperate'}"
    matches = {"eval_episodes": _MATCH_GAMES} if groups.competitive else {}
    budget, regularised = run.steps or math.inf, isinstance(draft.algorithm, KLENT | MMD)
    # Past versions would take steps that so small a budget needs for its first update.
    has_room = budget >= 2 * max(_SMALLEST_ROLLOUT, 2 * agents)
    past = groups.competitive and not regularised and has_room
    layers = [found(reason, run={"past_share": _PAST_SHARE * past, **matches})]
    if isinstance(draft.algorithm, PPO):
        settings = _ppo_settings(facts, groups, spaces)
        layers.append(found(f"for a game in which {reason}", algorithm=settings))
    if regularised and (returns := np.abs(np.nan_to_num(facts.returns))).any():
        scale = float(f"{returns[returns > 0].mean():.3g}")
        layers.append(found("the size of random play's returns", algorithm={"return_scale": scale}))
    if isinstance(draft.algorithm, KLENT):
        layers += _klent_layers(draft.algorithm, spaces, budget)
    rollout = min(max(budget / _FEWEST_ROLLOUTS, _SMALLEST_ROLLOUT), _LARGEST_ROLLOUT)
    if isinstance(draft.algorithm, MMD):
        layers.append(found("the length of a random game", algorithm=_mmd_settings(facts)))
        rollout = _mmd_rollout(facts, run)
    if isinstance(draft.algorithm, PPO | KLENT | MMD):
        steps = min(max(rollout // agents, 2), max(budget / (2 * agents), 1))
        layers.append(
            found(f"{agents} agents play at once", algorithm={"rollout_steps": int(steps)})
        )
    return layers


def _klent_layers(klent: KLENT, spaces: Spaces, steps: float) -> Iterator[Layer]:
    if has_board := klent.channels and board_in(spaces.observation):
        yield found("the observation is a board", algorithm={"hidden": (64,)})
    if not has_board or steps <= _FEW_STEPS:
        yield found("steps are dearer than updates", algorithm={"epochs": 4})


def _mmd_settings(facts: GameFacts) -> dict[str, Any]:
    """A longer game has as much entropy bonus and as many random moves in all."""
    share = min(max(_MOVES_FOR_MMD_DEFAULTS / (facts.moves or math.inf), _LEAST_MMD_SHARE), 1)
    per_move = "entropy_weight", "magnet_weight", "epsilon"
    settings = {name: round(share * getattr(MMD, name), 4) for name in per_move}
    settings["td_lambda"] = round(1 - (1 - MMD.td_lambda) * math.sqrt(share), 2)
    return settings | ({} if facts.moves and not facts.truncated else {"gamma": discount_for(None)})


def _ppo_settings(facts: GameFacts, groups: AgentGroups, spaces: Spaces) -> dict[str, Any]:
    inputs = sum(map(flatdim, nested.leaves(leaf_spaces(spaces.observation))))
    width = 64 if inputs <= 16 else 128 if inputs <= 64 else 256
    settings: dict[str, Any] = {
        "hidden": (width, width),
        "activation": "relu",
        "learning_rate": round(0.2 / width, 4),
        "batch_size": 256,
        "gae_lambda": 0.8,
    }
    if not groups.competitive:
        turns = facts.moves and round(facts.moves / len(groups.agents))
        settings |= {"epochs": 8, "gamma": discount_for(int(turns) if turns else None)}
        return settings | {"entropy_weight": 0.01, "final_learning_rate_scale": 0.0}
    settings["epochs"] = 4
    # Each side must keep meeting the other's rare moves. A Gaussian's bonus has no upper limit.
    if not any(isinstance(leaf, Box) for leaf in nested.leaves(leaf_spaces(spaces.action))):
        most = 0.13 if groups.mixed else 0.2  # There, the bonus also shifts the equilibrium.
        settings["entropy_weight"] = round(min(max(1.5 / (facts.moves or 150), 0.01), most), 3)
    if groups.mixed:
        return settings | {"clip": 0.1, "final_entropy_scale": 0.15}
    return settings | {"final_learning_rate_scale": 0.0}

"""From the facts of a game to settings. Nothing here knows which game it is.

The figures are set out in `docs/multi-agent.md`.
"""

from dataclasses import replace
from typing import Any

from gymnasium.spaces import Box, flatdim

from relive.auto.recommendation import MOST_ACTORS, SLOW_STEP, Choice, discount_for
from relive.base import nested
from relive.base.spaces import leaf_spaces
from relive.collect.environments import EnvFactory
from relive.collect.global_random import seeded_globals
from relive.games.batch import GameBatch
from relive.games.facts import GameFacts, turn_seconds
from relive.games.groups import AgentGroups
from relive.learners.ppo import PPO
from relive.policies.policy import Spaces
from relive.runs.config import DEFAULT_STEPS, Config
from relive.runs.settings import RunSettings

_AGENTS, _AGENTS_IF_SLOW = 128, 16
"""Over all the games that are played at once."""
_TURN_FOR_ACTORS = 1e-4
"""Seconds. From here on, a batch of turns is worth sending to another process."""
_SMALLEST_ROLLOUT, _LARGEST_ROLLOUT, _FEWEST_ROLLOUTS = 256, 2_048, 50
_MATCH_GAMES = 100


def choose_for_game(
    env_factory: EnvFactory, run: RunSettings, *, fixed_envs: int | None, cores: int
) -> Choice:
    """The algorithm and the machine. `for_game` adds the rest, as it does for a named PPO."""
    with seeded_globals(0), env_factory.opened(1, seed=0, training=False) as turns:
        games = GameBatch(turns)
        seconds = turn_seconds(games) if run.minutes else 0  # Steps must repeat exactly.
    if not env_factory.repeatable or games.count > 1:
        fixed_envs = games.count
    return _choice(len(games.spec.agents), seconds, fixed_envs, cores)


def recommend_for_game(profile: Any, run: RunSettings, cores: int) -> Choice:  # OLD NAME
    return _choice(profile.game[0], profile.game[1], profile.fixed_envs, cores)


def _choice(players: int, seconds: float, fixed_envs: int | None, cores: int) -> Choice:
    agents = _AGENTS_IF_SLOW if seconds >= SLOW_STEP else _AGENTS
    games = fixed_envs or max(agents // players, 2)
    settings = {"num_envs": games}
    if seconds >= _TURN_FOR_ACTORS and cores > 1 and not fixed_envs:
        actors = min(cores, MOST_ACTORS, games)
        settings = {"num_envs": games - games % actors, "actors": actors}
    return Choice(PPO(), settings)


def for_game(
    config: Config, facts: GameFacts, groups: AgentGroups, spaces: Spaces, agents: int
) -> Config:
    """`config`, with a game's defaults for whatever nobody chose. `agents` is over all games."""
    run, algorithm = config.run, config.algorithm
    if groups.competitive and "eval_episodes" not in run.chosen():
        run = replace(run, eval_episodes=_MATCH_GAMES)
    if isinstance(algorithm, PPO):
        budget = run.steps or DEFAULT_STEPS
        rollout = min(max(budget // _FEWEST_ROLLOUTS, _SMALLEST_ROLLOUT), _LARGEST_ROLLOUT)
        defaults = _ppo_settings(facts, groups, spaces)
        defaults["rollout_steps"] = max((_LARGEST_ROLLOUT if run.minutes else rollout) // agents, 2)
        algorithm = replace(algorithm, **defaults | algorithm.chosen())
    return replace(config, run=run, algorithm=algorithm)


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

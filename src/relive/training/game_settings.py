"""From the facts of a game to settings. Nothing here knows which game it is.

The figures are set out in `docs/multi-agent.md`.
"""

from dataclasses import replace

from relive.collect.games.lineup import Lineup
from relive.learners.ppo import PPO
from relive.runs.config import Config, RunSettings
from relive.training.game_facts import GameFacts
from relive.training.recommendation import Choice
from relive.training.survey import Survey


def for_game(config: Config, facts: GameFacts, lineup: Lineup, tables: int) -> Config:
    """`config`, with a game's defaults for whatever nobody chose."""
    run = config.run
    if lineup.competitive and "eval_episodes" not in run.chosen():
        run = replace(run, eval_episodes=100)
    return replace(config, run=run)


def recommend_for_game(survey: Survey, run: RunSettings, cores: int) -> Choice:
    """The algorithm and the machine. `for_game` adds the rest, as for any algorithm."""
    return Choice(PPO(), {"num_envs": survey.fixed_envs or 64})

"""The automatic choice: look at an environment, play in it at random, and recommend."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from relive.auto.evidence import weigh
from relive.auto.probe import allowance_for, play_at_random
from relive.auto.profile import profile_env
from relive.auto.recommendation import Choice, environments_for, recommend
from relive.auto.structure import max_items_for
from relive.capture import Capture
from relive.collect.environments import EnvFactory
from relive.learners.ppo import PPO
from relive.runs.settings import RunSettings

OVERRIDES = "history", "exploration_bonus"
"""The settings of an algorithm that the user may give without naming one."""


def choose_from_evidence(
    env_factory: EnvFactory, run: RunSettings, cores: int, given: Mapping[str, Any], has_log: bool
) -> tuple[Choice, Sequence[str]]:
    """The choice, and a line for each decision. `given` has the user's algorithm settings."""
    PPO(**{name: given[name] for name in OVERRIDES if name in given})  # Refuses a bad value.
    facts, play = profile_env(env_factory, timed=bool(run.minutes)), None
    if allowance := allowance_for(facts, run):
        planned = environments_for(facts, run, cores)
        copies = 1 if run.actors or planned.actors else min(planned.num_envs, PPO.default_envs)
        options = replace(env_factory.options, max_items=max_items_for(facts.spaces, run))
        play = play_at_random(replace(env_factory, options=options), allowance, copies)
        facts = facts._replace(batched_step_seconds=play and play.step_seconds)
    given = {"history": 0, **given} if has_log else given
    evidence = weigh(facts.spaces, play, Capture(enabled=run.capture), given)
    return recommend(facts, run, cores, evidence._replace(has_log=has_log)), evidence.decisions

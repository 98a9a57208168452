"""The automatic choice: look at an environment, play in it at random, and recommend."""

from collections.abc import Mapping
from typing import Any

from relive.auto import hidden_state
from relive.auto.probe import affordable_steps, play_at_random
from relive.auto.profile import profile_env
from relive.auto.recommendation import Choice, recommend
from relive.auto.rewards import with_bonus
from relive.capture import Capture
from relive.collect.environments import EnvFactory
from relive.learners.ppo import PPO
from relive.runs.layers import merged, recommended
from relive.runs.settings import RunSettings


def choose_from_evidence(
    env_factory: EnvFactory, run: RunSettings, cores: int, given: Mapping[str, Any]
) -> tuple[Choice, list[str]]:
    """The choice, and a line for each decision. `given` has the user's algorithm settings."""
    facts = profile_env(env_factory, timed=bool(run.minutes))
    length = PPO(history=given.get("history", 0)).history  # That refuses a bad value.
    choice, decisions, play = recommend(facts, run, cores, length), [], None
    if steps := affordable_steps(facts, run):
        planned = merged(choice.layers, "run")
        copies = 1 if run.actors or "actors" in planned else planned["num_envs"]
        play = play_at_random(env_factory, steps, min(copies, PPO.default_envs), run.minutes)

    if "history" not in given:
        length, reason = hidden_state.judge(facts.spaces, play, Capture(enabled=run.capture))
        kind, layers = recommend(facts, run, cores, length)
        choice = Choice(kind, [*layers, recommended(reason, algorithm={"history": length})])
        decisions.append(
            f"Memory is on (history={length}): {reason}. Call agent.reset() before each episode."
            if length
            else f"Memory is off (history=0): {reason}."
        )
    if play:
        choice, why = with_bonus(choice, play, facts.spaces)
        decisions += [why] if why else []
    return choice, decisions

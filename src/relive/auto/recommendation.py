"""From the facts of an environment, the evidence of random play and a budget to an algorithm.

Nothing here knows which environment it is. The rules are set out in `docs/automatic.md`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gymnasium.spaces import Discrete

from relive.auto.evidence import Evidence
from relive.auto.off_policy import dqn_settings, sac_settings
from relive.auto.on_policy import MANY_STEPS, ppo_settings, ppo_steps
from relive.auto.profile import EnvProfile
from relive.auto.structure import Structure, structure_of
from relive.base.goals import has_goals
from relive.learners.dqn import DQN
from relive.learners.learner import Algorithm
from relive.learners.ppo import PPO
from relive.learners.sac import SAC
from relive.policies.history import HistoryFilter
from relive.runs.layers import Layer, merged, recommended
from relive.runs.settings import RunSettings

SLOW_STEP = 0.002
"""From here on, a step is worth sending to another process."""
MOST_ACTORS = 16
_STEPS_FOR_PICTURES, _STEPS_FOR_HISTORY, _STEPS_FOR_LIMITS = 20_000, 100_000, 100_000
"""From here on, PPO learns those better than a replay does."""
_LONGEST_HORIZON, _HORIZONS_IN_A_LONG_EPISODE = 2_000, 3
_NO_EVIDENCE = Evidence()


class Choice(NamedTuple):
    """An algorithm, and layers of settings that go with it."""

    kind: type[Algorithm]
    layers: Sequence[Layer]

    def summary(self, given: Mapping[str, Any]) -> str:
        """One line, in the names of the settings. `given` holds those of the run that were set."""
        run = {name: given.get(name, value) for name, value in merged(self.layers, "run").items()}
        chosen = run | merged(self.layers, "algorithm")
        listed = ", ".join(f"{name}={value}" for name, value in chosen.items())
        return f"Chose {self.kind.name}{listed and ': '}{listed}."


class Environments(NamedTuple):
    """How many to step, and in how many other processes."""

    num_envs: int
    actors: int
    can_grow: bool
    """Whether steps are cheap, and nobody has fixed the count."""
    reason: str


def environments_for(facts: EnvProfile, run: RunSettings, cores: int) -> Environments:
    """Several in this process, or one on each core if a step is slow."""
    if fixed := facts.fixed_envs or run.num_envs or run.actors:
        return Environments(fixed, 0, False, "the environment's own")
    if (facts.step_seconds or 0) >= SLOW_STEP:
        count = min(cores, MOST_ACTORS)
        return Environments(count, count if count > 1 else 0, False, "a step is slow")
    return Environments(PPO.default_envs, 0, True, "a step is cheap")


def recommend(
    facts: EnvProfile, run: RunSettings, cores: int, evidence: Evidence = _NO_EVIDENCE
) -> Choice:
    """SAC for a bounded Box and DQN for a Discrete space, unless PPO suits the task better."""
    envs, limit = environments_for(facts, run, cores), facts.episode_limit
    if facts.step_seconds and envs.actors:
        facts = facts._replace(step_seconds=facts.step_seconds / envs.actors)
    structure, steps = structure_of(facts, run), ppo_steps(facts, run)
    layers = [
        recommended(envs.reason, run={"num_envs": envs.num_envs, "actors": envs.actors or None}),
        recommended(
            f"episodes end within {limit} steps" if limit else "episodes have no time limit",
            algorithm={"gamma": discount_for(limit)},
        ),
        *structure.layers,
    ]
    if evidence.history:  # A wider input makes an update dearer.
        facts = facts._replace(spaces=HistoryFilter(facts.spaces, evidence.history).spaces)
    steps_for_noise = MANY_STEPS
    if run.limits and isinstance(facts.spaces.action, Discrete) and steps >= _STEPS_FOR_LIMITS:
        # As noise does, limits call for PPO: it may take a mix of actions to use one up.
        evidence, steps_for_noise = evidence._replace(noisy=True), _STEPS_FOR_LIMITS
    kind = _algorithm(facts, steps, structure, evidence, steps_for_noise)
    if kind is PPO:
        layers += ppo_settings(facts, steps, structure, evidence, envs.num_envs, envs.can_grow)
    else:
        layers += (dqn_settings if kind is DQN else sac_settings)(facts, run, structure, evidence)
        layers += _room_for_the_horizon(limit, run, evidence)
    return Choice(kind, [*layers, *evidence.layers])


def _algorithm(
    facts: EnvProfile, steps: float, structure: Structure, evidence: Evidence, steps_for_noise: int
) -> type[Algorithm]:
    """A replay makes the most of few steps and of rare rewards. PPO takes many more steps in the
    same time, which averages noise out."""
    action, sparse = facts.spaces.action, bool(evidence.exploration_bonus)
    replays = DQN if isinstance(action, Discrete) else SAC if SAC.takes(action) else None
    if replays is None:
        return PPO
    if evidence.has_log or has_goals(facts.spaces.observation):  # The latter for hindsight.
        return replays
    if structure.has_list or (structure.images == "keypoints" and steps >= _STEPS_FOR_PICTURES):
        return PPO
    if evidence.noisy and not sparse and steps >= steps_for_noise:
        return PPO
    suits_ppo = (evidence.history and steps >= _STEPS_FOR_HISTORY) or (
        evidence.changing_maps and sparse
    )
    return PPO if replays is DQN and suits_ppo else replays


def _room_for_the_horizon(limit: int | None, run: RunSettings, evidence: Evidence) -> list[Layer]:
    """Noise would swamp a longer return, and a bonus or a penalty is not in the episode's."""
    if not limit or evidence.noisy or evidence.exploration_bonus or run.limits:
        return []
    longest = min(limit, _LONGEST_HORIZON)
    if longest * (1 - discount_for(limit)) < _HORIZONS_IN_A_LONG_EPISODE:
        return []
    return [recommended("episodes outlast the horizon", algorithm={"longest_horizon": longest})]


def discount_for(episode_limit: int | None) -> float:
    """It looks half a short episode ahead, a tenth of a long one, and 100 steps in between."""
    if episode_limit is None:
        return 0.99
    horizon = max(10, min(episode_limit / 2, 100), min(episode_limit / 10, 500))
    return round(1 - 1 / horizon, 4)

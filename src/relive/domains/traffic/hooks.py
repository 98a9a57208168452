"""What any run on `relive/Traffic-v0` gets: settings that suit its signals, and a final check."""

import logging
from contextlib import closing
from itertools import groupby
from typing import Any

from relive.collect.environments import Preset
from relive.domains.traffic.comparison import run_controllers
from relive.domains.traffic.env import Signals, scenario_maker
from relive.domains.traffic.frap import Frap, PublishedFrap
from relive.domains.traffic.learned import MARGIN, sensing_of
from relive.domains.traffic.networks import acting
from relive.domains.traffic.presets import PRESETS
from relive.domains.traffic.scores import Score
from relive.domains.traffic.signals import Control
from relive.domains.traffic.verdicts import is_improvement
from relive.policies.policy import Policy

TRIAL_EVERY = 4
"""Episodes between the evaluations of a run that starts from other weights."""
FINAL_SEEDS = range(10**5, 10**5 + 6)
"""Of the episodes on which adapted weights must beat the first ones. Nothing else uses them."""

logger = logging.getLogger("relive")


def fitted_settings(algorithm: str, settings: Preset) -> Preset:
    """The presets are for one signal. This scales them to all, and adds the margin."""
    if algorithm not in PRESETS:
        return {}
    run, start = settings["run"], settings["init_from"]
    sensing = {} if settings[algorithm].get("network") == "frap-published" else sensing_of(start)
    if sensing.get("margin") == 0:  # As shipped or adapted. It leaves a network nothing to learn.
        sensing["margin"] = MARGIN
    # Weights that a run starts from go on seeing as often and as far as they are used to.
    with closing(Signals(**sensing | settings["env_args"])) as env:
        signals, episode_steps = env.num_envs, env.episode_steps
        for notice in env.notices:
            logger.warning(notice)
    layer: dict[str, dict[str, Any]] = {"run": {}, "env_args": sensing}
    if algorithm == "dqn":  # One update for each step of the simulation.
        layer["dqn"] = {"train_every": signals}
    if (run.get("actors") or 0) > 1:  # Each simulates all scenarios, with traffic of its own.
        layer["run"]["num_envs"] = run["actors"]
    if start and run.get("eval_episodes"):
        layer["run"]["eval_episodes"] = run["eval_episodes"] * signals
        layer["run"]["eval_every"] = TRIAL_EVERY * episode_steps * signals
    return layer


def causes_less_delay(env_args: Preset, policy: Policy, rival: Policy) -> bool:
    """Significantly, and on traffic that played no part in choosing it."""
    if not isinstance(policy, Frap | PublishedFrap):
        return True  # Only these can control a whole network; the evaluations have ranked others.
    arguments = dict(env_args)
    names = arguments.pop("scenarios", "demo")
    flow, end = arguments.pop("flow", None), arguments.pop("end", None)
    control = Control(**{k: v for k, v in arguments.items() if k not in ("draw", "scored")})
    scores: tuple[list[Score], list[Score]] = [], []
    for name in [names] if isinstance(names, str) else names:
        make = scenario_maker(name, flow, end)
        # The seeds of one scenario run side by side; a generated town is another for each seed.
        for scenario, seeds in groupby(FINAL_SEEDS, make):
            same = list(seeds)
            for own, each in zip(scores, (policy, rival), strict=True):
                with acting(each) as act:
                    comparison = run_controllers(scenario, ["learned"], same, control, act)
                own += comparison.scores["learned"]
    return is_improvement(*scores)

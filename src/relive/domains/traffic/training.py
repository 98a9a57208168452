"""Training, meta-training and adapting signal controllers, all on the core's one loop."""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from relive.api import train
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.domains.traffic import SIGNALS
from relive.domains.traffic.env import Signals
from relive.domains.traffic.frap import PublishedFrap
from relive.domains.traffic.generator import FOR_TRAINING
from relive.domains.traffic.learned import SHIPPED, policy_of, run_with, sensing_of
from relive.domains.traffic.learned import compare as compare
from relive.domains.traffic.loading import load_scenario
from relive.domains.traffic.presets import PRESETS
from relive.domains.traffic.signals import Control
from relive.domains.traffic.verdicts import is_clear_gain
from relive.learners.dqn import DQN
from relive.learners.meta import MetaLight
from relive.policies.policy import Policy
from relive.runs.config import Config
from relive.runs.config_file import read_layer
from relive.runs.folder import RunFolder
from relive.runs.layers import Layer, Rank, preset_layers
from relive.runs.weights import PolicyFactory, Weights
from relive.training.run import Run

EPISODES = {"train": 40, "adapt": 1, "meta-train": 10, "published": 100, "published-adapt": 1}
TRIALS, TRIAL_EVERY = 3, 4
"""While adapting, the weights are tried on this many episodes, after every so many."""
FINAL_SEEDS = range(10**5, 10**5 + 6)
"""Of the episodes on which adapted weights must beat the first ones. Nothing else uses them."""

logger = logging.getLogger("relive")


def fit(
    preset: str,
    scenarios: Sequence[PathLike],
    *,
    flow: PathLike | None = None,
    end: float | None = None,
    draw: int | None = None,
    episodes: int | None = None,
    control: dict[str, Any] | None = None,
    config: PathLike | None = None,
    **options: Any,
) -> Run:
    """`relive.train` with one of the presets, and a budget that may be counted in episodes."""
    budgets = {"steps", "minutes"}
    if episodes is not None and budgets & options.keys():
        raise UsageError("Give one budget: episodes, steps or minutes.")
    kind = DQN if preset in PRESETS["dqn"] else MetaLight
    from_file = read_layer(config, kind) if config else Layer(Rank.FILE, "")
    # A run names its files absolutely, so that it resumes from any folder.
    arguments = {"scenarios": [_absolute(name) for name in scenarios], **(control or {})}
    more = {"flow": flow and _absolute(flow), "end": end, "draw": draw}
    if "published" not in preset and "margin" not in {*arguments, *from_file.env_args}:
        more["margin"] = sensing_of(options.get("init_from")).get("margin")
    arguments |= {name: value for name, value in more.items() if value is not None}
    resolved = Config.resolve(
        kind,
        [
            *preset_layers(SIGNALS, kind.name, preset),
            from_file,
            Layer(Rank.CALLER, "", env_args=arguments),
        ],
    )
    with closing(Signals(**resolved.env_args)) as env:
        signals, episode_steps = env.num_envs, env.episode_steps
        for notice in env.notices:
            logger.warning(notice)
    # Each actor simulates all of the scenarios, with traffic of its own.
    copies = options.get("actors", resolved.run.actors) or 1
    options |= {"num_envs": copies} if copies > 1 else {}

    if episodes is not None or not budgets & {*options, *from_file.run}:
        episodes = EPISODES[preset] if episodes is None else episodes
        if episodes < 1:
            raise UsageError(f"episodes must be at least 1, not {episodes}.")
        options["steps"] = math.ceil(episodes / copies) * copies * episode_steps * signals
    if preset.endswith("adapt"):
        # One unlucky jam can spoil good weights, so the run keeps those that evaluate best.
        trials = {
            "eval_episodes": TRIALS * signals,
            "eval_every": TRIAL_EVERY * episode_steps * signals,
        }
        options = {name: trials[name] for name in trials.keys() - from_file.run.keys()} | options
    # One update for each step of the simulation, however many signals it has.
    scaled = kind is DQN and "train_every" not in from_file.algorithm
    algorithm = DQN(train_every=signals) if scaled else kind()
    return train(SIGNALS, algorithm, env_args=arguments, preset=preset, config=config, **options)


def adapt(
    scenario: PathLike,
    run: PathLike | None = None,
    *,
    control: dict[str, Any] | None = None,
    **options: Any,
) -> Run:
    """Go on learning on one scenario, from a run's weights or else from the shipped ones.

    The run's best weights stay the first ones, unless the new ones clearly cause less delay.
    """
    first = policy_of(run)
    preset = "published-adapt" if isinstance(first, PublishedFrap) else "adapt"
    control = sensing_of(run) | (control or {})
    adapted = fit(preset, [scenario], control=control, init_from=run or SHIPPED, **options)
    folder, best = RunFolder(adapted.folder), Weights.read(adapted.folder)
    if not folder.best.exists():  # The user has turned the trials off.
        return adapted
    if best.description["step"]:
        if _does_better(folder, best.build(), first):
            return adapted
        score = adapted.metrics[0].get("eval_return")
        PolicyFactory(best.algorithm(), best.spaces, best.traits).save(folder.best, first, 0, score)
    logger.warning("Adapting brought no clear gain, so the run keeps its first weights as best.")
    return adapted


def _does_better(folder: RunFolder, policy: Policy, rival: Policy) -> bool:
    """On traffic that played no part in choosing it, and by more than chance would explain."""
    arguments = dict(folder.read_config().env_args)
    (name,) = arguments.pop("scenarios")
    if name.partition(":")[0] in FOR_TRAINING:  # It has no one scenario to be better at.
        return True
    scenario = load_scenario(name, arguments.pop("flow", None), arguments.pop("end", None))

    def delays(each: Policy) -> list[float]:
        comparison = run_with(scenario, ["learned"], FINAL_SEEDS, Control(**arguments), each)
        return [score.road_user_delay for score in comparison.scores["learned"]]

    return is_clear_gain(delays(policy), delays(rival))


def _absolute(name: PathLike) -> str:
    return str(Path(name).resolve() if Path(name).exists() else name)

"""Training, meta-training and adapting a signal controller's network, on the core's one loop."""

import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from relive.api.training import train
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.domains.traffic import SIGNALS
from relive.domains.traffic.env import Signals
from relive.domains.traffic.frap import PublishedFrap
from relive.domains.traffic.learned import MARGIN, SHIPPED, control_of, sensing_of
from relive.domains.traffic.networks import policy_of
from relive.domains.traffic.presets import PRESETS
from relive.learners.dqn import DQN
from relive.learners.meta import MetaLight
from relive.runs.config_file import read_layer
from relive.runs.layers import Layer, Rank
from relive.training.run import Run

EPISODES = {"train": 40, "adapt": 1, "meta-train": 10, "published": 100, "published-adapt": 1}
_NO_SAY = (
    "With a margin of 0, as in an adapted run, the network has no say, and training it changes "
    "nothing."
)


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
    # A run names its files absolutely, so that it resumes from any folder.
    arguments = {"scenarios": [_absolute(name) for name in scenarios], **(control or {})}
    more = {"flow": flow and _absolute(flow), "end": end, "draw": draw}
    arguments |= {name: value for name, value in more.items() if value is not None}
    from_file = read_layer(config, kind) if config else Layer(Rank.FILE, "")
    # Only `adapt` stores a run with a margin of 0, and that one does not train.
    if preset != "adapt" and {**from_file.env_args, **arguments}.get("margin") == 0:
        raise UsageError(f"{_NO_SAY} Give a margin such as {MARGIN}, or use relive traffic adapt.")
    if episodes is not None or not budgets & {*options, *from_file.run}:
        episodes = EPISODES[preset] if episodes is None else episodes
        if episodes < 1:
            raise UsageError(f"episodes must be at least 1, not {episodes}.")
        sensing = sensing_of(options.get("init_from"))
        tuned = PRESETS[kind.name][preset].get("env_args", {})
        with closing(Signals(**{**sensing, **tuned, **from_file.env_args, **arguments})) as env:
            decisions = env.episode_steps * env.num_envs
        actors = options.get("actors", from_file.run.get("actors")) or 1
        options["steps"] = math.ceil(episodes / actors) * actors * decisions
    return train(SIGNALS, kind(), env_args=arguments, preset=preset, config=config, **options)


def adapt_network(
    scenario: PathLike,
    run: PathLike | None = None,
    *,
    control: dict[str, Any] | None = None,
    **options: Any,
) -> Run:
    """Go on with Q-learning on one scenario, from a run's weights or else from the shipped ones.

    The run's best weights stay the first ones, unless the new ones clearly cause less delay.
    """
    preset = "published-adapt" if isinstance(policy_of(run or SHIPPED), PublishedFrap) else "adapt"
    control = control_of(run, ({} if run else {"margin": MARGIN}) | (control or {}))
    if control.get("margin") == 0:
        raise UsageError(f"{_NO_SAY} Leave out --network, or give a --margin such as {MARGIN}.")
    return fit(preset, [scenario], control=control, init_from=run or SHIPPED, **options)


def _absolute(name: PathLike) -> str:
    return str(Path(name).resolve() if Path(name).exists() else name)

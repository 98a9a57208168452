"""Training, meta-training, adapting and judging signal controllers, all on the core's one loop."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.nested import Array
from relive.domains.traffic import SIGNALS
from relive.domains.traffic.comparison import CONTROLLERS, Act, Comparison, run_controllers
from relive.domains.traffic.env import Signals
from relive.domains.traffic.frap import Frap, PublishedFrap
from relive.domains.traffic.loading import load_scenario
from relive.domains.traffic.presets import PRESETS
from relive.domains.traffic.signals import Control
from relive.learners.dqn import DQN
from relive.learners.meta import MetaLight
from relive.policies.policy import to_arrays, to_tensors
from relive.policies.q_network import best_legal
from relive.policies.seeding import private_torch
from relive.runs.config import Config, read_layer
from relive.runs.folder import RunFolder
from relive.runs.weights import Weights
from relive.training.run import Run, train

SHIPPED = Path(__file__).with_name("weights.safetensors")
EPISODES = {"train": 40, "adapt": 1, "meta-train": 10, "published": 100, "published-adapt": 1}
TRIALS, TRIAL_EVERY = 3, 4
"""While adapting, the weights are tried on this many episodes, after every so many."""


def fit(
    preset: str,
    scenarios: Sequence[PathLike],
    *,
    flow: PathLike | None = None,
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
    from_file = read_layer(config, kind) if config else {"run": {}, kind.name: {}}
    # A run names its files absolutely, so that it resumes from any folder.
    arguments = {"scenarios": [_absolute(name) for name in scenarios], **(control or {})}
    arguments |= {"flow": _absolute(flow)} if flow else {}
    resolved = Config.resolve(SIGNALS, kind, from_file, {"env_args": arguments}, preset=preset)
    with closing(Signals(**resolved.env_args)) as env:
        signals, episode_steps = env.num_envs, env.episode_steps

    if episodes is not None or not budgets & {*options, *from_file["run"]}:
        episodes = EPISODES[preset] if episodes is None else episodes
        if episodes < 1:
            raise UsageError(f"episodes must be at least 1, not {episodes}.")
        options["steps"] = episodes * episode_steps * signals
    if preset == "adapt":
        # One unlucky jam can spoil good weights, so the run keeps those that evaluate best.
        trials = {
            "eval_episodes": TRIALS * signals,
            "eval_every": TRIAL_EVERY * episode_steps * signals,
        }
        options = {name: trials[name] for name in trials.keys() - from_file["run"].keys()} | options
    # One update for each step of the simulation, however many signals it has.
    scaled = kind is DQN and "train_every" not in from_file[kind.name]
    algorithm = DQN(train_every=signals) if scaled else kind()
    return train(SIGNALS, algorithm, env_args=arguments, preset=preset, config=config, **options)


def adapt(
    scenario: PathLike,
    run: PathLike | None = None,
    *,
    control: dict[str, Any] | None = None,
    **options: Any,
) -> Run:
    """Go on learning on one scenario, from a run's weights or else from the shipped ones."""
    published = isinstance(_policy(run), PublishedFrap)
    return fit(
        "published-adapt" if published else "adapt",
        [scenario],
        control=_sensing(run) | (control or {}),
        init_from=run or SHIPPED,
        **options,
    )


def compare(
    scenario: PathLike,
    *,
    flow: PathLike | None = None,
    run: PathLike | None = None,
    seeds: int = 3,
    controllers: Sequence[str] = tuple(CONTROLLERS),
    end: float | None = None,
    **control: Any,
) -> Comparison:
    """Score the controllers on SUMO's seeds from 0 up. `control` holds settings of `Control`."""
    if not 1 <= seeds <= 1000:
        raise UsageError(f"seeds must be from 1 to 1000, not {seeds}.")
    loaded = load_scenario(scenario, flow, end)
    act = _controller(run) if "learned" in controllers else None
    limits = Control(**_sensing(run) | control)
    with private_torch(seed=0):
        torch.set_num_threads(1)  # The episodes share out the cores.
        return run_controllers(loaded, controllers, range(seeds), limits, act)


def _absolute(name: PathLike) -> str:
    return str(Path(name).resolve() if Path(name).exists() else name)


def _policy(run: PathLike | None) -> Frap | PublishedFrap:
    weights = Weights.read(run or SHIPPED)
    policy = weights.build(weights.algorithm())
    if not isinstance(policy, Frap | PublishedFrap):
        raise UsageError(f"{run} is not a run of `relive traffic`: its network is not FRAP++.")
    return policy


def _controller(run: PathLike | None) -> Act:
    policy = _policy(run)

    @torch.inference_mode()
    def act(seen: dict[str, Array]) -> Array:
        tensors = to_tensors(seen, policy.device)
        phases: Array = to_arrays(best_legal(policy(tensors), tensors["action_mask"]))
        return phases

    return act


def _sensing(run: PathLike | None) -> dict[str, Any]:
    """How often and how far a run's weights are used to seeing."""
    if run is None:
        return {}
    folder = RunFolder.around(run)
    trained = folder.read_config().env_args if folder.config.exists() else {}
    return {name: trained[name] for name in ("interval", "reach") if name in trained}

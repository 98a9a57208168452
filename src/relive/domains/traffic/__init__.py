"""Traffic-signal control on SUMO networks. Importing this package registers its environments."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from relive.base.errors import UsageError
from relive.collect.env_list import Env
from relive.collect.environments import Application, Preset
from relive.collect.vector import Vector
from relive.domains.traffic.presets import PRESETS

if TYPE_CHECKING:
    from relive.policies.policy import Policy
    from relive.runs.config import Config

SIGNALS = "relive/Traffic-v0"

gym.register("relive/TrafficSignal-v0", entry_point=f"{__name__}.env:Intersection")
gym.register(SIGNALS, vector_entry_point=f"{__name__}.env:make_signals")


def _make(env_id: str, num_envs: int, training: bool, **args: Any) -> Vector | list[Env]:
    """Whatever reward a run learns from, it is evaluated on the time that vehicles lose."""
    args |= {} if training else {"reward": "hours"}
    if env_id == SIGNALS:
        return gym.make_vec(env_id, **args)
    return [gym.make(env_id, disable_env_checker=True, **args) for _ in range(num_envs)]


def _fit(env_id: str, algorithm: str, settings: Preset) -> Preset:
    from relive.domains.traffic.hooks import fitted_settings

    return fitted_settings(algorithm, settings) if env_id == SIGNALS else {}


def _confirm_best(config: "Config", best: "Policy", first: "Policy") -> bool:
    from relive.domains.traffic.hooks import causes_less_delay

    return config.env != SIGNALS or causes_less_delay(config.env_args, best, first)


def _check_resume(config: "Config", folder: Path) -> None:
    if config.init_from and config.env_args.get("margin") == 0:
        raise UsageError(
            f"{folder} has a margin of 0, as an adapted run does, so resuming would train a "
            "network that has no say. To learn further: "
            f"relive traffic adapt SCENARIO --run {folder}"
        )


APPLICATION = Application(_make, PRESETS, _fit, _confirm_best, _check_resume)

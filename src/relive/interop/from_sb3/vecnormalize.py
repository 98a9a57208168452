"""The statistics that `VecNormalize.save` pickles, apart from the model."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.interop.from_sb3 import pickles
from relive.interop.from_sb3.spaces import WHOLE

LARGEST_FILE = 256 << 20
_CLASS = "stable_baselines3.common.vec_env.vec_normalize.VecNormalize"
_IMPOSSIBLE = "its statistics hold NaN or impossible values"


class Statistics(NamedTuple):
    """Of one array of the observation."""

    mean: Array
    deviation: Array
    """With VecNormalize's epsilon under the root."""
    clip: float


@dataclass(frozen=True)
class Normalization:
    """What a `VecNormalize` did. The default is nothing."""

    observations: dict[str, Statistics] = field(default_factory=dict)
    """By key."""
    reward_scale: float = 1.0
    """What rewards were divided by, at the end."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the file's numbers. Nothing in it is imported or called."""
        if path.stat().st_size > LARGEST_FILE:
            raise UsageError(f"{path} is over {LARGEST_FILE >> 20} MB, the limit for statistics.")
        try:
            wrapper = pickles.parse(path.read_bytes())
            if pickles.class_of(wrapper) != _CLASS:
                raise ValueError(f"it holds a {pickles.class_of(wrapper)[:200]}")
            fields = pickles.entries(wrapper)
            observations = _observations(fields) if fields["norm_obs"] else {}
            return cls(observations, _reward_scale(fields) if fields["norm_reward"] else 1.0)
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UsageError(f"{path} is not a file from VecNormalize.save: {cause}.") from error


def _reward_scale(fields: dict[str, Any]) -> float:
    variance = float(pickles.as_array(pickles.entries(fields["ret_rms"])["var"]))
    scale = math.sqrt(variance + float(pickles.as_array(fields["epsilon"])))
    if not 0 < scale < math.inf:
        raise ValueError(_IMPOSSIBLE)
    return scale


def _observations(fields: dict[str, Any]) -> dict[str, Statistics]:
    epsilon, clip = (float(pickles.as_array(fields[name])) for name in ("epsilon", "clip_obs"))

    def statistics(running: Any) -> Statistics:
        moments = pickles.entries(running)
        mean, variance = (pickles.as_array(moments[name]).astype(float) for name in ("mean", "var"))
        finite = mean.shape == variance.shape and np.isfinite([mean, variance]).all()
        if not (finite and clip > 0 and (variance + epsilon > 0).all()):
            raise ValueError(_IMPOSSIBLE)
        return Statistics(mean, np.sqrt(variance + epsilon), clip)

    running = fields["obs_rms"]
    by_key = running if isinstance(running, dict) else {WHOLE: running}
    return {key: statistics(part) for key, part in by_key.items()}

"""Training the policy: a few choices, turned into a run of the core's loop."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from relive.api.training import train
from relive.base.errors import UsageError
from relive.domains.routing.application import ENV_ID
from relive.domains.routing.network import has_full_view
from relive.learners.imitation import Imitation
from relive.learners.reinforce import Reinforce
from relive.runs.weights import Weights
from relive.training.run import Run

Learner = Literal["imitation", "reinforce", "reinforce-critic"]


def train_policy(learner: Learner, maps: Mapping[str, Any], **options: Any) -> Run:
    """`maps` holds the fields of `Maps` that the user chose, and `options` go to `train`."""
    maps = dict(maps)
    if "labels" in maps and (others := maps.keys() - {"labels"}):
        raise UsageError(f"The labels bring their own maps and routes. Leave out {min(others)}.")
    # Label files, OR-Tools, one size and the other learners mean tours, unless loads are asked for.
    tours = learner != "imitation" or "labels" in maps or "stops" in maps
    loads = bool(maps.get("capacitated", not tours and maps.get("teacher") != "ortools"))
    full_view = loads
    if source := options.get("init_from"):
        full_view = has_full_view(Weights.read(source).spaces.observation)
    if full_view:
        maps["view"] = "full"
    if "labels" in maps:
        maps["labels"] = str(Path(maps["labels"]).resolve())  # so that resume works from anywhere
    if "stops" in maps:
        maps = {"max_stops": maps["stops"], "layout": "uniform", "paths": 0.0} | maps
    if learner == "imitation":
        preset = "loads" if loads and full_view else "mixed"
        return train(ENV_ID, Imitation(), env_args=maps, preset=preset, **options)
    preset = "shared" if learner == "reinforce" else "critic"
    return train(ENV_ID, Reinforce(), env_args=maps, preset=preset, **options)

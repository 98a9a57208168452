"""The environment and its tuned settings, as the core finds them."""

from dataclasses import fields
from typing import Any

from relive.base.errors import UsageError, suggest
from relive.collect.env_list import Env
from relive.collect.environments import Application, Preset
from relive.domains.routing.env import Maps, RouteEnv

ENV_ID = "relive/Route-v0"

_POINTER = {"network": "pointer", "optimizer": "orthogonal"}
_RECORDS = {"eval_episodes": 64, "eval_every": 100_000, "log_every": 5_000}
_ANY_MAP = {"stops": 14, "max_stops": 400, "layout": "mixed", "paths": 0.2}

IMITATION: Preset = {
    "run": {"steps": 800_000, "num_envs": 64, **_RECORDS},
    "env_args": {**_ANY_MAP, "labelled": True},
    "imitation": {**_POINTER, "batch_size": 256, "learning_rate": 5e-3},
}
IMITATION_WITH_LOADS: Preset = {
    "run": {**IMITATION["run"], "steps": 400_000},
    "env_args": {
        **IMITATION["env_args"],
        "stops": 30,
        "max_stops": 500,
        "view": "full",
        "capacitated": 0.25,
    },
    "imitation": {**IMITATION["imitation"], "batch_size": 128, "reuse": 2.5},
}
REINFORCE: Preset = {
    "run": {"steps": 1_100_000, "num_envs": 32, **_RECORDS},
    "env_args": {"starts": 4},
    "reinforce": {
        **_POINTER,
        "baseline": "shared",
        "minibatches": 8,
        "learning_rate": 1e-3,
        "entropy_weight": 0.05,
    },
}
REINFORCE_CRITIC: Preset = {
    "run": REINFORCE["run"],
    "reinforce": {
        **REINFORCE["reinforce"],
        "baseline": "critic",
        "minibatches": 2,
        "value_weight": 0.1,
    },
}


def _make(env_id: str, num_envs: int, training: bool, **args: Any) -> list[Env]:
    if env_id != ENV_ID:
        raise UsageError(f"There is no environment '{env_id}'. {suggest(env_id, [ENV_ID])}")
    if args.pop("render_mode", None):
        raise UsageError(
            "To see a policy's route: relive route solve FILE --method policy --out x.png"
        )
    for name in args.keys() - (known := {field.name for field in fields(Maps)}):
        raise UsageError(f"{ENV_ID} has no argument '{name}'. {suggest(name, known)}")
    return [RouteEnv(Maps(**args), scored=not training) for _ in range(num_envs)]


APPLICATION = Application(
    _make,
    {
        "imitation": {"mixed": IMITATION, "loads": IMITATION_WITH_LOADS},
        "reinforce": {"shared": REINFORCE, "critic": REINFORCE_CRITIC},
        "ppo": {"uniform": {"ppo": {"network": "pointer", "gamma": 1.0, "epochs": 2}}},
    },
)

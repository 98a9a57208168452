"""Files of earlier formats, brought up to today's as they are read. Nothing else knows of them.

Format 1 grew without a new number, so what a file of it lacks did not exist when it was written.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.base.state import State

FORMAT_VERSION = 2
"""Of a run's config, its weights and its checkpoint."""

_OFF_POLICY = {"hindsight": 0.0, "priority_aging": 0.0}
_PLAIN_VALUES = {"normalize_rewards": False, "layer_norm": False, "bins": 0}
_TRAINED_WITH: Mapping[str, Mapping[str, Any]] = {
    "dqn": _PLAIN_VALUES
    | {"noise_hold": 1, "image_shift": 0, "orthogonal_filters": False, "weight_decay": 0.0},
    "sac": _PLAIN_VALUES | {"actor_every": 1},
}
"""What a run that lacks a setting was trained with, where that is not today's default."""
_REPLAYED = "learning_starts", "train_every", "updates", "capacity", "frame_stack", "logged_share"
_ONLINE_ONLY = (
    *("memory", "sequence_length", "burn_in", "hindsight"),
    *("sampler", "priority_alpha", "priority_beta", "priority_aging"),
)
_DROPPED = {"bcq": _ONLINE_ONLY, "iql": _ONLINE_ONLY, "cloning": (*_ONLINE_ONLY, *_REPLAYED)}
"""Settings that had no effect on these algorithms."""
_LOCK_UP_TERMS = (
    *("spills back", "overdue", "on a ring", "feeds a ring", "enters a jam"),
    *("blocked", "holds up a lane", "holds up a lane for long"),
)
_EARLIER_PRESSURE = {
    "routes": True,
    "holds": False,
    "coefficients": {"strands: wedged": 0}
    | {f"{kind}: {name}": 0 for kind in ("flowing", "waiting") for name in _LOCK_UP_TERMS},
}
"""A traffic run's weighted pressure knew the routes, held no link, and lacked these terms."""
_IQL_OPTIMIZERS = {
    "optimizer_0": "value_optimizer",
    "optimizer_1": "critic_optimizer",
    "optimizer_2": "actor_optimizer",
}


def is_earlier(document: Mapping[str, Any], path: object) -> bool:
    """Whether a file has an earlier format. A later one is refused."""
    if (version := document["format"]) not in range(1, FORMAT_VERSION + 1):
        raise UsageError(
            f"{path} has format {version!r}, so it is damaged or newer than this relive. "
            "Upgrade relive to read a newer one."
        )
    return bool(version < FORMAT_VERSION)


def has_checksum(document: Mapping[str, Any]) -> bool:
    """Whether the metadata of weights, or a checkpoint's manifest, must have one."""
    return document["format"] != 1 or not document.keys().isdisjoint(
        {"checksum", "info_mask", "header"}
    )


def _settings(algorithm: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    off_policy = _OFF_POLICY if "sampler" in stored else {}
    settings = {"pad_images": False, **off_policy, **_TRAINED_WITH.get(algorithm, {}), **stored}
    return {name: settings[name] for name in settings if name not in _DROPPED.get(algorithm, ())}


def config(document: dict[str, Any], path: object) -> dict[str, Any]:
    """The content of a `config.toml`."""
    if not is_earlier(document, path):
        return document
    name, run = str(document.get("algorithm")), dict(document.get("run", {}))
    if "max_items" not in run:
        run = {"info_mask": False, "eval_max_steps": 100_000} | run
    run["check_env"] = False
    if run.get("precision") == "auto":
        run["precision"] = "native"
    if not run.get("asynchronous"):
        run.pop("max_lag", None)
    own = {name: _settings(name, document.get(name, {}))} if "algorithm" in document else {}
    is_traffic = str(document.get("env")).startswith("relive/Traffic")
    if is_traffic and "margin" in document.get("env_args", {}):
        own["env_args"] = _EARLIER_PRESSURE | document["env_args"]
    return document | {"format": FORMAT_VERSION, "run": run} | own


def weights(description: dict[str, Any], path: object) -> dict[str, Any]:
    """The metadata of a weights file, which a checkpoint's header has too."""
    if not is_earlier(description, path):
        return description
    settings = _settings(description["algorithm"], description["settings"])
    lacking = {"info_mask": False, "reward_scale": 1.0, "algorithm_class": None}
    return lacking | description | {"format": FORMAT_VERSION, "settings": settings}


def image_statistics(reader: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A hook for the loading of a `StandardizedImage`, which float images at first did not have.

    Such weights get statistics that change nothing, with a count that no update can move.
    """
    if f"{prefix}shift" not in state:
        values = {"shift": 0, "scale": 1, "moments.mean": 0, "moments.variance": 1}
        for name, buffer in reader.named_buffers():
            state[prefix + name] = buffer.new_full(buffer.shape, values.get(name, 1e100))


def rank_state(state: State) -> State:
    """One rank's part of a checkpoint of an earlier format."""
    state = {"evaluator": None, "capture": {"refusals": {}}} | state
    state["clock"] = {"updated": True} | state["clock"]
    state["learner"] = _learner_state(state["learner"])
    state["source"] = _source_state(state["source"])
    state["capture"] = {"histories": {}} | state["capture"]
    if "log" in state:
        state["log"] = {"checksum": None, "has_success": False} | state["log"]
    return state


def _source_state(state: Any) -> Any:
    """Open episodes lie at any depth: in actors, games and overlapped collectors."""
    if isinstance(state, list):
        return list(map(_source_state, state))
    if not isinstance(state, dict):
        return state
    if state.keys() >= {"seed", "actions", "length", "layers"}:
        carried = {"opening": None, "latest": None}
        return {"opening": [], "statistics": [], "carried": carried} | state
    if state.keys() >= {"tables", "told"}:
        state = {"places": np.zeros(0, np.int8)} | state
    if state.keys() == {"totals", "lengths", "ended"}:
        return state | {"ended": [(*one, {})[:4] for one in state["ended"]]}
    return {key: _source_state(part) for key, part in state.items()}


def _learner_state(state: State) -> State:
    """A learner's state, also within a game's. That of another package's learner stays as it is."""
    if state.keys() == {"groups"}:
        return {"groups": list(map(_learner_state, state["groups"]))}
    if "learner" in state and not state.keys().isdisjoint({"past", "trained"}):
        return state | {"learner": _learner_state(state["learner"])}
    if state.keys() >= {"lessons", "weights"}:
        return {"adapting": list(range(len(state["lessons"])))} | state
    if state.keys() >= {"return_moments", "rollout"}:
        return _rollout_learner(state)
    return _replay_learner(dict(state)) if state.keys() >= {"replay", "counts"} else state


def _rollout_learner(state: State) -> State:
    moments = state["return_moments"]
    scale = math.sqrt(float(moments["variance"]) + 1e-8 * float(moments["mean"]) ** 2) or 1.0
    rewards = {
        "moments": moments,
        "numbers": (scale, 0.0),
        "running": state["returns"],
        "unmeasured": np.zeros(0),
    }
    return {
        "rng": state["rng"],
        "optimizer": state["optimizer"],
        "memories": {"memory": state["memory"]},
        "batches": {"rollout": state["rollout"], "rewards": rewards},
        "progress": 0.0,
        "updates": state["optimizer"]["steps"],
    }


def _replay_learner(state: State) -> State:
    steps, updates, progress = state.pop("counts")
    normalizer = {
        "unmeasured": state.pop("unmeasured", []),
        "rewards": state.pop("reward_scale", None),
    }
    batches = {
        "buffer": state.pop("replay"),
        "log": state.pop("logged", None),
        "normalizer": normalizer,
        "steps": steps,
        "drawn": updates,
    }
    parts = {_IQL_OPTIMIZERS.get(name, name): part for name, part in state.items()}
    counts = {"batches": batches, "updates": updates, "progress": progress}
    return {"memories": {}, "noise": {}} | parts | counts

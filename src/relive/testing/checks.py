"""Trying an algorithm for the faults that a learning curve does not show."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from torch import Tensor, nn

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.goals import ACHIEVED, DESIRED
from relive.base.nested import Nested
from relive.base.settings import unknown_setting
from relive.learners.learner import Algorithm
from relive.optim.orthogonal import SMALLEST_SIDE
from relive.testing.problems import NUM_ENVS, ROUNDS, Problem, Trial

_NUMBERS, _IMAGE = Box(-3, 5, (3,)), Box(0, 255, (1, 23, 23), np.uint8)
_GOALS = Dict(dict.fromkeys((ACHIEVED, DESIRED), _NUMBERS))
_CONTINUOUS = Box(0, 2, (2,))
_SMALL: Mapping[str, Any] = {
    "hidden": (8,),
    "batch_size": 8,
    "learning_rate": 0.05,
    "learning_starts": 16,
    "train_every": 4,
    "target_every": 3,
    "capacity": 64,
    "rollout_steps": 8,
    "rollout_size": 12,
    "epochs": 2,
    "sequence_length": 2,
    "burn_in": 1,
    "exploration_fraction": 0.6,
}
"""With these, a few updates fit in a trial."""
_NEEDS: Mapping[str, Mapping[str, Any]] = {
    "sequence_length": {"memory": 2},
    "burn_in": {"memory": 2},
    "priority_alpha": {"sampler": "proportional"},
    "priority_beta": {"sampler": "proportional"},
    "priority_aging": {"sampler": "greedy"},
    "optimizer": {"hidden": (SMALLEST_SIDE, SMALLEST_SIDE)},
}
_PROBLEMS: Mapping[str, Mapping[str, Any]] = {
    "network": {"observation": _IMAGE, "masked": False},
    "pad_images": {"observation": _IMAGE},
    "image_encoder": {"observation": _IMAGE},
    "image_shift": {"observation": _IMAGE},
    "orthogonal_filters": {"observation": _IMAGE},
    "item_scores": {"observation": Box(-3, 5, (4, 2))},
    "hindsight": {"observation": _GOALS},
    "goal_offset": {"observation": _GOALS},
    "logged_share": {"data": "beside"},
    "autoregressive": {"action": MultiDiscrete([2, 2])},
    "initial_std": {"action": _CONTINUOUS},
    "central_critic": {"state": True},
}
"""Where relive's own settings apply."""
_UNTRIED = "frame_stack", "longest_horizon"
"""The first is lossless, and the second needs many more episodes than a trial has."""


class Checked(NamedTuple):
    """The names of the settings, by what changing them did."""

    effective: list[str]
    refused: list[str]


def check_algorithm(
    algorithm: Algorithm | type[Algorithm],
    *,
    observation_space: Space[Any] = _NUMBERS,
    action_space: Space[Any] | None = None,
    masks: bool = True,
    values: Mapping[str, Any] | None = None,
    needs: Mapping[str, Mapping[str, Any]] | None = None,
    skip: Collection[str] = (),
) -> Checked:
    """Make a few updates on made-up problems, and raise AssertionError with all that is wrong.

    The learner must take no forbidden action, go on exactly from a checkpoint, and with each of
    its settings changed either act or learn otherwise, or refuse.

    Args:
        algorithm: A class, or an instance with settings under which it updates within 48 steps.
        observation_space: What the policy sees.
        action_space: By default Discrete, or a Box if that is refused.
        masks: Whether Discrete actions have masks.
        values: Another value for a setting, where flipping or scaling it does not give one.
        needs: For a setting, the other settings without which it has no effect.
        skip: Settings not to try.
    """
    kind = algorithm if isinstance(algorithm, type) else type(algorithm)
    if not issubclass(kind, Algorithm):
        raise UsageError(f"Expected an Algorithm or its class, not {algorithm!r}.")
    values, needs, names = values or {}, {**_NEEDS, **(needs or {})}, kind.names()
    for name in {*values, *needs.keys() - _NEEDS.keys(), *skip} - {*names}:
        raise UsageError(unknown_setting(name, names))
    chosen = {} if isinstance(algorithm, type) else algorithm.chosen()
    base = kind(**{name: _SMALL[name] for name in _SMALL.keys() & names} | chosen)
    actions = [Discrete(4), _CONTINUOUS] if action_space is None else [action_space]
    problem = _accepted(base, [Problem(observation_space, one, masks) for one in actions])

    usual = Trial(base, problem)
    if not usual.updates:
        raise UsageError(
            f"{kind.__name__} reported no update in {NUM_ENVS * ROUNDS} steps. Return metrics from "
            "each, and pass an instance with settings under which it starts sooner."
        )
    if Trial(base, problem).outcome != usual.outcome:
        raise AssertionError(
            f"Two runs of {kind.__name__} with one seed differ. Seed generators from context.seed."
        )
    faults, checked = list(_faults(base, problem, usual, "")), Checked([], [])
    for name in names:
        if name in {*skip, *_UNTRIED}:
            continue
        given = {key: value for key, value in needs.get(name, {}).items() if key in names}
        settings, where = replace(base, **given), problem.altered(_PROBLEMS.get(name, {}))
        others = [values[name]] if name in values else list(_other_values(settings, name))
        try:
            before = Trial(settings, where) if given or where is not problem else usual
            found = _with_effect(settings, name, others, where, before)
        except UsageError:
            checked.refused.append(name)
            continue
        if found is None:
            faults.append(f"{name} has no effect: tried {others}. See `values` and `needs`.")
        else:
            checked.effective.append(name)
            # A feature that is switched on brings state, and a way to act, of its own.
            if not getattr(settings, name):
                faults += _faults(found[0], where, found[1], f"With {name}, ")
    if faults:
        raise AssertionError("\n- ".join([f"{kind.__name__} has faults:", *faults]))
    return checked


def _accepted(algorithm: Algorithm, problems: list[Problem]) -> Problem:
    """The first on which the learner can be built, with a log if it needs one."""
    refusals = []
    for data in ("none", "beside", "alone") if algorithm.takes_data else ("none",):
        for problem in (one.altered({"data": data}) for one in problems):
            try:
                Trial(algorithm, problem)
            except UsageError as error:
                refusals.append(str(error))
            else:
                return problem
    raise UsageError(" ".join(["Every problem was refused.", *dict.fromkeys(refusals)]))


def _faults(algorithm: Algorithm, problem: Problem, whole: Trial, where: str) -> Iterator[str]:
    if whole.forbidden:
        yield f"{where}{whole.forbidden} actions were forbidden by their masks."
    for time in (ROUNDS * 3 // 4 + 1, ROUNDS // 4)[: 1 if where else 2]:
        if Trial(algorithm, problem, resume_at=time).outcome != whole.outcome:
            yield (
                f"{where}a run that resumes at step {time * NUM_ENVS} goes on differently. Keep "
                "all state in the learner's attributes, and none of it in `transient`."
            )
            break


def _with_effect(
    algorithm: Algorithm, name: str, values: list[Any], problem: Problem, before: Trial
) -> tuple[Algorithm, Trial] | None:
    """The first of the values that changes the outcome. Raises if all of them are refused."""
    refusals = []
    for value in values:
        try:
            changed = replace(algorithm, **{name: value})
            if (trial := Trial(changed, problem)).outcome != before.outcome:
                return changed, trial
        except UsageError as error:
            refusals.append(error)
    if values and len(refusals) == len(values):
        raise refusals[0]
    return None


def _other_values(algorithm: Algorithm, name: str) -> Iterator[Any]:
    value, hint = getattr(algorithm, name), get_type_hints(type(algorithm))[name]
    others: tuple[Any, ...] = ()
    if name == "encoder":
        others = (_Squashing(),)
    elif name == "network":
        others = "atari-small", "auto"
    elif get_origin(hint) is Literal:
        others = get_args(hint)
    elif isinstance(value, bool):
        others = (not value,)
    elif isinstance(value, int):
        others = value + 2, value // 2, value // 4, 32
    elif isinstance(value, float):
        others = value / 2, 0.5, 1e-4, 1.01, 0.0, 10.0
    elif isinstance(value, tuple):
        others = ((*value, *value[-1:]),)
    return (other for other in dict.fromkeys(others) if other != value)


class _Squashing(nn.Module):
    """An encoder for any observation."""

    def forward(self, obs: Nested) -> Tensor:
        leaves = [leaf.reshape(len(leaf), -1) for leaf in nested.leaves(obs)]
        return torch.cat(leaves, 1).tanh()

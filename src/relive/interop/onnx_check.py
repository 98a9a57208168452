"""Whether an ONNX graph acts as the agent that it was made from."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from gymnasium.vector.utils import batch_space

from relive.base import nested
from relive.base.errors import UsageError, import_extra
from relive.base.masks import MASK
from relive.base.nested import Array, Nested
from relive.policies.seeding import private_torch

Expected: TypeAlias = Callable[[Sequence[Array]], dict[str, Array]]
"""From the graph's inputs, in order, to the agent's outputs."""

_RANDOM_ROWS = 32
_TOLERANCE = 1e-3
_NEAR_TIES = 1
"""Rows of the check that may differ: rounding can turn a near tie either way."""
_SAMPLED_ROWS, _DRAWS, _DRAWS_AT_ONCE = 4, 1_000, 100
_LARGEST_DISTANCE = 0.15
"""The Kolmogorov-Smirnov statistic, which chance takes this far with a probability of 3e-10."""


def examples(
    template: Nested, memory_size: int, seen: Sequence[Nested], expected: Expected
) -> list[Array]:
    """Inputs: the real observations, and those random ones on which the agent can act."""
    drawn = [
        _random(space, index, is_mask=path[:1] == (MASK,))
        for index, (path, space) in enumerate(nested.items(template))
    ]
    real = [nested.leaves(nested.apply(lambda _, leaf: leaf, template, obs)) for obs in seen]
    arrays = [
        np.concatenate(parts).astype(parts[-1].dtype) for parts in zip(*real, drawn, strict=True)
    ]
    rows = len(arrays[0])
    if memory_size:
        arrays.append(np.random.default_rng(0).uniform(-1, 1, (rows, memory_size)).astype("f4"))

    usable = np.zeros(rows, bool)
    with private_torch(0):
        for row in range(len(seen)):
            usable[row] = bool(expected([array[row : row + 1] for array in arrays]))
        for row in range(len(seen), rows):
            with suppress(UsageError):  # A random mask may leave no legal action.
                usable[row] = bool(expected([array[row : row + 1] for array in arrays]))
        if not usable.any():
            expected([array[-1:] for array in arrays])  # It raises the error that is to be shown.
    return [array[usable] for array in arrays]


def _random(space: Space[Any], seed: int, *, is_mask: bool) -> Array:
    batch, rng = batch_space(deepcopy(space), _RANDOM_ROWS), np.random.default_rng(seed)
    batch.seed(seed)
    values: Array = batch.sample()
    if is_mask:  # From a third of the actions legal in the first row to all in the last.
        share = np.linspace(1 / 3, 1, _RANDOM_ROWS).reshape(-1, *[1] * (values.ndim - 1))
        return np.asarray(rng.random(values.shape) < share, values.dtype)
    if isinstance(space, Box) and values.dtype.kind == "f":
        # Where a space states no real bounds, small positive numbers: any network can read those.
        ordinary = rng.uniform(size=values.shape).clip(space.low, space.high)
        unbounded = np.maximum(-space.low, space.high).astype(float) > 1e9
        return np.where(unbounded, ordinary, values).astype(values.dtype)
    return values


def check(
    content: bytes, inputs: dict[str, Array], expected: Expected, *, deterministic: bool
) -> None:
    """Refuse a graph that onnxruntime cannot run at other batch sizes, or that acts otherwise."""
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = _running(runtime.InferenceSession, content, options, ["CPUExecutionProvider"])
    run = partial(_running, session.run, None)
    if name := differing(run, inputs, expected, deterministic=deterministic):
        raise UsageError(
            f"Exported, this network gives another '{name}' than the agent does. Its encoder may "
            "draw random numbers or keep state between calls, which ONNX cannot follow."
        )


def differing(
    run: Callable[[dict[str, Array]], Sequence[Array]],
    inputs: dict[str, Array],
    expected: Expected,
    *,
    deterministic: bool,
) -> str | None:
    """The first output in which `run`, from a batch of inputs to the outputs, is not the agent."""

    def both(batches: Sequence[Any]) -> dict[str, tuple[Array, Array]]:
        """By output, the graph's and the agent's rows for these batches of the inputs' rows."""
        found, wanted = [], []
        for rows in batches:
            batch = {name: values[rows] for name, values in inputs.items()}
            wanted.append(expected(list(batch.values())))
            found.append(dict(zip(wanted[0], run(batch), strict=True)))
        graphs, agents = nested.concatenate(found), nested.concatenate(wanted)
        return {name: (graphs[name], agents[name]) for name in agents}

    count = len(next(iter(inputs.values())))
    with private_torch(0):
        if deterministic:
            alone = [[row] for row in range(count)]
            results, alike = [both([slice(None)]), both(alone)], _equal
        else:
            rows = np.unique(np.linspace(0, count - 1, _SAMPLED_ROWS).astype(int))
            repeats = [
                [[row]] + [[row] * _DRAWS_AT_ONCE] * (_DRAWS // _DRAWS_AT_ONCE) for row in rows
            ]
            results, alike = list(map(both, repeats)), _equally_distributed
    for result in results:
        for name, (found, wanted) in result.items():
            if found.shape != wanted.shape or not alike(found, wanted):
                return name
    return None


def _running(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # onnxruntime's errors share no narrower class.
        raise UsageError(f"onnxruntime cannot run this network: {error}") from error


def _equal(found: Array, wanted: Array) -> bool:
    tolerance = _TOLERANCE if wanted.dtype.kind == "f" else 0
    same = np.isclose(found, wanted, tolerance, tolerance).reshape(len(wanted), -1)
    return bool((~same.all(1)).sum() <= min(_NEAR_TIES, len(wanted) - 1))


def _equally_distributed(found: Array, wanted: Array) -> bool:
    """Column by column, each quantile of one sample lies between nearby quantiles of the other."""
    first, second = (np.sort(sample.astype(float), 0) for sample in (found, wanted))
    shift, slack = int(_LARGEST_DISTANCE * len(first)), _TOLERANCE * (1 + np.abs(second).max(0))
    below = first[:-shift] <= second[shift:] + slack
    return bool((below & (second[:-shift] <= first[shift:] + slack)).all())

"""A trained agent as one ONNX file, which does all that `Agent.act` does."""

import inspect
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeAlias
from unittest import mock

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple
from gymnasium.vector.utils import batch_space
from torch import Tensor, nn

from relive.actions import Choose
from relive.actions.spaces import to_env, to_json
from relive.agents.agent import SeatAgent, agent_of
from relive.agents.known_masks import WithKnownMasks
from relive.base import nested
from relive.base.errors import UsageError, import_extra
from relive.base.files import PathLike, atomic_write
from relive.base.masks import MASK, WRAPPED
from relive.base.nested import Array, KeyPath, Nested
from relive.base.spaces import leaf_spaces
from relive.games.policies import WithIdentity
from relive.policies.policy import Policy, Spaces, to_arrays, to_tensors
from relive.runs.weights import Weights

__all__ = ["export"]

Signature: TypeAlias = dict[str, dict[str, dict[str, Any]]]
"""For `inputs` and `outputs`: by name, the `dtype` and `shape` of each."""

FORMAT_VERSION = 1
OPSET = 18
_LARGEST_WEIGHTS = 2_000_000_000
_LARGEST_BATCH = 2**31 - 1
_TRACED_BATCH, _CHECKED_BATCHES = 3, (1, 31)
_TOLERANCE = 1e-3
_NEAR_TIES = 1
"""Rows of the check that may differ: rounding can turn a near tie either way."""


def export(
    run: PathLike,
    out: PathLike,
    *,
    encoder: nn.Module | None = None,
    best: bool = True,
    agent: Any = None,
) -> Signature:
    """Write a run's greedy agent as ONNX, after checking it in onnxruntime.

    Args:
        run: The run folder, or a weights file.
        out: The file to write, ending in `.onnx`.
        encoder: A module like the one that the run was given, if any.
        best: The weights that evaluated best, or else the latest.
        agent: In a game, the one to export. It may be left out if they all share a policy.

    Returns:
        For `inputs` and `outputs`: by name, the `dtype` and `shape` of each.
    """
    if Path(out).suffix.lower() != ".onnx":
        raise UsageError(f"The name of an exported agent must end in .onnx, not {out}.")
    for module in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(module, "onnx")
    weights = Weights.read(run, best=best)
    if weights.description["own_encoder"] and encoder is None:
        raise UsageError(
            f"{run} was trained with an encoder of your own, so export it from Python: "
            "relive.interop.onnx.export(run, out, encoder=a_module_like_it)."
        )
    if sum(tensor.nbytes for tensor in weights.tensors.values()) > _LARGEST_WEIGHTS:
        raise UsageError(f"The weights of {run} are over 2 GB, the limit of one ONNX file.")

    seat = agent_of(weights, weights.build(encoder=encoder)).seat(agent)
    policy, spaces = seat.policy, seat.spaces
    stored = dict(weights.description)
    if isinstance(seat, SeatAgent):
        policy = policy if seat.identity is None else WithIdentity(policy, seat.identity)
        stored |= {f"{name}_space": to_json(space) for name, space in spaces._asdict().items()}
    if (table := weights.traits.known_masks) is not None:
        policy = WithKnownMasks(policy, spaces, table)
        spaces = policy.spaces
    graph = _Graph(policy, spaces).eval()
    model = _convert(graph)
    described = ("algorithm", "observation_space", "action_space", "step")
    description = {"format": FORMAT_VERSION} | {key: stored[key] for key in described}
    model.metadata_props.add(key="relive", value=json.dumps(description))
    content = model.SerializeToString()
    _check(graph, content)

    Path(out).parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(out) as file:
        file.write(content)
    inputs = graph.examples(1)
    return {"inputs": _describe(inputs), "outputs": _describe(graph.expected(inputs))}


class _Graph(nn.Module):
    """A policy between flat, named tensors."""

    def __init__(self, policy: Policy, spaces: Spaces) -> None:
        super().__init__()
        self.policy, self.spaces = policy, spaces
        self.template = leaf_spaces(spaces.observation)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        action, memory = self._decide(inputs)
        actions = tuple(nested.leaves(_to_env(self.spaces.action, action)))
        return (*actions, memory) if self.policy.memory_size else actions

    def _decide(self, inputs: tuple[Tensor, ...]) -> tuple[Nested, Tensor]:
        memory = inputs[-1] if self.policy.memory_size else torch.zeros(inputs[0].shape[0], 0)
        return self.policy.decide(nested.rebuild(self.template, inputs), memory, deterministic=True)

    def examples(self, count: int) -> dict[str, Array]:
        """Random inputs. Their masks forbid nothing, as a random one could forbid everything."""
        inputs: dict[str, Array] = {}
        wrapped = isinstance(self.template, dict) and WRAPPED in self.template
        for index, (path, space) in enumerate(nested.items(self.template)):
            batch = batch_space(deepcopy(space), count)
            batch.seed(index)
            values = np.ones_like(batch.sample()) if path[:1] == (MASK,) else batch.sample()
            if isinstance(space, Box) and values.dtype.kind == "f":
                values = _moderate(values, space)
            if not wrapped:
                inputs[_name("observation", path, inputs)] = values
            else:
                inputs[_name(MASK if path[0] == MASK else "observation", path[1:], inputs)] = values
        if size := self.policy.memory_size:
            inputs["memory"] = np.random.default_rng(0).uniform(-1, 1, (count, size)).astype("f4")
        return inputs

    @torch.no_grad()
    def expected(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """The outputs as the agent itself gives them."""
        action, memory = self._decide(to_tensors(tuple(inputs.values()), torch.device("cpu")))
        outputs: dict[str, Array] = {}
        for path, values in nested.items(to_env(self.spaces.action, to_arrays(action))):
            outputs[_name("action", path, outputs)] = values
        return outputs | ({"next_memory": memory.numpy()} if self.policy.memory_size else {})


def _moderate(values: Array, space: Box) -> Array:
    """Where a space states no real bounds, small positive numbers: any network can read those."""
    ordinary = np.random.default_rng(0).uniform(size=values.shape).clip(space.low, space.high)
    unbounded = np.maximum(-space.low, space.high).astype(float) > 1e9
    return np.where(unbounded, ordinary, values).astype(values.dtype)


def _name(root: str, path: KeyPath, taken: dict[str, Array]) -> str:
    name = ".".join(map(str, (root, *path)))
    if name in taken:
        raise UsageError(f"Two parts would both be named '{name}' in ONNX. Rename one's key.")
    return name


def _to_env(space: Space[Any], action: Nested) -> Nested:
    """`relive.actions.spaces.to_env`, in operations that a graph can hold."""
    match space:
        case Dict():
            return {key: _to_env(part, action[key]) for key, part in space.items()}
        case Tuple():
            return tuple(map(_to_env, space.spaces, action))
        case Choose() if space.sub_action is not None:
            sub_actions = _to_env(space.sub_action, action["sub_actions"])
            return {"items": action["items"], "sub_actions": sub_actions}
        case Box():
            if space.low.dtype.kind != "f":
                action = action.round()
            exact = np.promote_types(space.low.dtype, np.float32)
            low, high = (torch.tensor(bound.astype(exact)) for bound in (space.low, space.high))
            action = action.to(low.dtype).maximum(low).minimum(high)
    return action.to(getattr(torch, np.dtype(space.dtype).name))


def _convert(graph: _Graph) -> Any:
    inputs = graph.examples(_TRACED_BATCH)
    outputs = graph.expected(inputs)
    tensors = to_tensors(tuple(inputs.values()), torch.device("cpu"))
    # In torch 2.6, `tensor[:, i]` asks whether the batch is shorter than the largest integer, and
    # takes an axis without a stated limit to be one for which that might not hold.
    batch = torch.export.Dim("batch", max=_LARGEST_BATCH)
    shapes = (tuple({0: batch} for _ in inputs),)
    try:
        with _quiet():
            program = torch.onnx.export(
                _trace(graph, tensors, shapes),
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_shapes=shapes,
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except Exception as error:  # Tracing runs the user's code, which may raise anything.
        raise UsageError(f"ONNX cannot hold this network. {_first_cause(error)}") from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this machine.
    return model


def _trace(graph: _Graph, inputs: tuple[Tensor, ...], shapes: Any) -> torch.export.ExportedProgram:
    """Python's `len` gives a plain number, which would freeze the batch size in the graph.

    So the files that define the network get one that lets a tensor's size stay a symbol.
    """

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, Tensor) else len(value)

    homes = {inspect.getmodule(type(module)) for module in graph.policy.modules()}
    with ExitStack() as stack:
        for home in filter(None, homes):
            if not hasattr(home, "len"):
                stack.enter_context(mock.patch.object(home, "len", length, create=True))
        return torch.export.export(graph, inputs, dynamic_shapes=shapes, strict=False)


def _first_cause(error: BaseException) -> str:
    """The exporter wraps the error that names the operation in pages of general advice."""
    while error.__cause__:
        error = error.__cause__
    summary = str(error).strip().partition("\n")[0]
    if "Constraints violated" in summary:
        return "It works for one batch size only, as when it loops over the rows of a batch."
    return f"{type(error).__name__}: {summary}"


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter logs and warns about its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _check(graph: _Graph, content: bytes) -> None:
    """Refuse a graph that onnxruntime cannot run at other batch sizes, or that acts otherwise."""
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    batches = [graph.examples(count) for count in _CHECKED_BATCHES]
    try:
        session = runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
        results = [session.run(None, inputs) for inputs in batches]
    except Exception as error:  # onnxruntime's errors share no narrower class.
        raise UsageError(f"onnxruntime cannot run this network: {error}") from error

    for inputs, result in zip(batches, results, strict=True):
        for (name, wanted), found in zip(graph.expected(inputs).items(), result, strict=True):
            if found.shape == wanted.shape:
                same = np.isclose(found, wanted, _TOLERANCE, _TOLERANCE, equal_nan=True)
                if (~same.reshape(len(same), -1).all(1)).sum() <= _NEAR_TIES:
                    continue
            raise UsageError(
                f"Exported, this network gives another '{name}' than the agent does. Its encoder "
                "may draw random numbers or keep state between calls, which ONNX cannot follow."
            )


def _describe(arrays: dict[str, Array]) -> dict[str, dict[str, Any]]:
    return {
        name: {"dtype": array.dtype.name, "shape": ["batch", *array.shape[1:]]}
        for name, array in arrays.items()
    }

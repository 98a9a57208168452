"""A trained agent as one ONNX file, which does all that `Agent.act` does."""

import inspect
import json
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from unittest import mock

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple
from torch import Tensor, nn

from relive.actions import Choose
from relive.actions.spaces import to_env, to_json
from relive.agents.acting import Actor, inference
from relive.agents.agent import Agent
from relive.base import nested
from relive.base.errors import UsageError, import_extra
from relive.base.files import SIGNATURE, PathLike, require_replaceable, write_output
from relive.base.masks import MASK, WRAPPED
from relive.base.nested import Array, KeyPath, Nested
from relive.base.spaces import leaf_spaces
from relive.interop import onnx_check
from relive.policies.policy import Policy, Spaces, to_tensors

Signature: TypeAlias = dict[str, dict[str, Any]]
"""For `inputs` and `outputs`: by name, the `dtype` and `shape` of each."""

FORMAT_VERSION = 1
OPSET = 18
_LARGEST_WEIGHTS = 2_000_000_000
_LARGEST_BATCH = 2**31 - 1
_TRACED_BATCH = 3


def require_writable(out: PathLike, *, overwrite: bool) -> None:
    """Refuse a file that `write_onnx` could not write, before any work is done."""
    if Path(out).suffix.lower() != ".onnx":
        raise UsageError(f"The name of an exported agent must end in .onnx or .c, not {out}.")
    require_replaceable(out, overwrite=overwrite)
    for module in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(module, "onnx")


class Exported(NamedTuple):
    """An ONNX model that acts as its agent does."""

    model: Any
    signature: Signature
    step: int
    deterministic: bool
    cases: tuple[dict[str, Array], onnx_check.Expected]
    """The inputs that it was checked on, and what gives the agent's outputs."""


def write_onnx(exported: Exported, out: PathLike) -> Signature:
    """Write the model."""
    write_output(out, exported.model.SerializeToString())
    return exported.signature


def to_onnx(
    agent: Agent, stored: Mapping[str, Any], seen: Sequence[Nested], *, deterministic: bool
) -> Exported:
    """An agent's graph, checked against it in onnxruntime.

    Args:
        agent: One agent, not a game's several.
        stored: The description of its weights.
        seen: Real observations, as batches of one in the agent's `spaces`, for the check.
        deterministic: Whether the graph takes the most likely action, or samples one.
    """
    policy, spaces = agent.standalone()
    if sum(tensor.nbytes for tensor in policy.state_dict().values()) > _LARGEST_WEIGHTS:
        raise UsageError("The agent's weights are over 2 GB, the limit of one ONNX file.")
    if spaces.observation is not agent.spaces.observation:
        seen = [obs[WRAPPED] for obs in seen]
    graph = _Graph(policy, spaces, deterministic=deterministic).eval()
    examples = onnx_check.examples(graph.template, policy.memory_size, seen, graph.expected)
    inputs = graph.named([leaf[np.arange(_TRACED_BATCH) % len(leaf)] for leaf in examples])
    outputs = graph.expected(list(inputs.values()))

    model = _convert(graph, inputs, list(outputs))
    description = {
        "format": FORMAT_VERSION,
        "algorithm": stored["algorithm"],
        **{f"{name}_space": to_json(space) for name, space in agent.spaces._asdict().items()},
        "step": stored["step"],
        "deterministic": deterministic,
    }
    model.metadata_props.add(key="relive", value=json.dumps(description))
    model.producer_name, model.producer_version = SIGNATURE, ""
    cases = graph.named(examples), graph.expected
    onnx_check.check(model.SerializeToString(), *cases, deterministic=deterministic)
    signature = {"inputs": _describe(inputs), "outputs": _describe(outputs)}
    return Exported(model, signature, stored["step"], deterministic, cases)


class _Graph(nn.Module):
    """A policy between flat, named tensors."""

    def __init__(self, policy: Policy, spaces: Spaces, *, deterministic: bool) -> None:
        super().__init__()
        self.policy, self.spaces, self.deterministic = policy, spaces, deterministic
        self.template = leaf_spaces(spaces.observation)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        memory = inputs[-1] if self.policy.memory_size else torch.zeros(inputs[0].shape[0], 0)
        obs = nested.rebuild(self.template, inputs)
        action, memory = self.policy.decide(obs, memory, deterministic=self.deterministic)
        actions = tuple(nested.leaves(_to_env(self.spaces.action, action)))
        return (*actions, memory) if self.policy.memory_size else actions

    def named(self, arrays: Sequence[Array]) -> dict[str, Array]:
        """The graph's inputs, by name."""
        inputs: dict[str, Array] = {}
        wrapped = isinstance(self.template, dict) and WRAPPED in self.template
        for (path, _), values in zip(nested.items(self.template), arrays, strict=False):
            root = MASK if wrapped and path[0] == MASK else "observation"
            inputs[_name(root, path[wrapped:], inputs)] = values
        return inputs | ({"memory": arrays[-1]} if self.policy.memory_size else {})

    def expected(self, arrays: Sequence[Array]) -> dict[str, Array]:
        """The outputs as the agent itself gives them."""
        recurrent = self.policy.memory_size
        memory = arrays[-1] if recurrent else np.zeros((len(arrays[0]), 0), np.float32)
        actor = Actor(self.policy, deterministic=self.deterministic)
        action, memory = actor.decide(nested.rebuild(self.template, arrays), memory)
        outputs: dict[str, Array] = {}
        for path, values in nested.items(to_env(self.spaces.action, action)):
            outputs[_name("action", path, outputs)] = values
        return outputs | ({"next_memory": memory} if recurrent else {})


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


def _convert(graph: _Graph, inputs: dict[str, Array], outputs: list[str]) -> Any:
    tensors = to_tensors(tuple(inputs.values()), torch.device("cpu"))
    # In torch 2.6, `tensor[:, i]` asks whether the batch is shorter than the largest integer, and
    # takes an axis without a stated limit to be one for which that might not hold.
    batch = torch.export.Dim("batch", max=_LARGEST_BATCH)
    shapes = (tuple({0: batch} for _ in inputs),)
    try:
        with quiet(), inference():
            program = torch.onnx.export(
                _trace(graph, tensors, shapes),
                input_names=list(inputs),
                output_names=outputs,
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
def quiet() -> Iterator[None]:
    """The exporter logs and warns about its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _describe(arrays: dict[str, Array]) -> dict[str, dict[str, Any]]:
    return {
        name: {"dtype": array.dtype.name, "shape": ["batch", *array.shape[1:]]}
        for name, array in arrays.items()
    }

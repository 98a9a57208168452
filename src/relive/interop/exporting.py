"""Exporting an agent, as ONNX or as C source according to the file's name."""

from pathlib import Path

from torch import nn

from relive.agents.agent import Agent
from relive.agents.evaluation import observations_seen
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.interop import c_source, onnx
from relive.runs.weights import Weights


def require_writable(out: PathLike, *, overwrite: bool) -> None:
    """Refuse a file that `write` could not write, before any work is done."""
    (c_source if _is_c(out) else onnx).require_writable(out, overwrite=overwrite)


def require_encoder(run: PathLike, weights: Weights, encoder: nn.Module | None) -> None:
    """The command has no way to pass an encoder, so say how to export with one."""
    if weights.description["own_encoder"] and encoder is None:
        raise UsageError(
            f"{run} was trained with an encoder of your own, so export it from Python: "
            "relive.export(run, out, encoder=a_module_like_it)."
        )


def write(
    agent: Agent, weights: Weights, run: PathLike, out: PathLike, deterministic: bool | None
) -> onnx.Signature:
    """Export one agent of these weights, checked on observations from the run's environment."""
    seen = [] if weights.of_a_game else observations_seen(agent, run)
    deterministic = agent.deterministic if deterministic is None else deterministic
    exported = onnx.to_onnx(agent, weights.description, seen, deterministic=deterministic)
    return (c_source.write_c if _is_c(out) else onnx.write_onnx)(exported, out)


def _is_c(out: PathLike) -> bool:
    return Path(out).suffix.lower() == ".c"

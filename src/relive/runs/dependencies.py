"""What a run depends on beside its settings, and whether it has been given the same again."""

import functools
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import gymnasium as gym

from relive.base.errors import UsageError

_PER_COPY = "seed", "rank", "render_mode"
"""Arguments that tell apart the copies of one environment."""


def name_of(given: Any) -> str:
    """What a run's files call an environment, a wrapper or an opponent, with its bound arguments.

    Nothing is ever imported by this name. Text is given as a digest, since it may be a secret.
    """
    if isinstance(given, str | PurePath):
        return str(given)
    arguments: dict[str, Any] = {}
    if isinstance(given, functools.partial):
        arguments = {f"_{index}": value for index, value in enumerate(given.args)} | given.keywords
        given = given.func
    if code := getattr(given, "__code__", None):
        for name, cell in zip(code.co_freevars, given.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                if _is_plain(cell.cell_contents):
                    arguments.setdefault(name, cell.cell_contents)
        if given.__name__ == "<lambda>":
            constants = [*filter(_is_plain, code.co_consts), *code.co_names]
            read = [given.__globals__.get(name) for name in code.co_names if name not in _PER_COPY]
            constants += filter(_is_plain, read)
            arguments["code"] = repr([constants, *filter(_is_plain, given.__defaults__ or ())])
    elif not hasattr(given, "__qualname__"):
        if spec := getattr(given, "spec", None):
            return _with_arguments(spec.id, getattr(spec, "kwargs", {}) | _added_to(spec))
        given = getattr(given, "envs", [given])[0] if not callable(given) else given
        given = type(getattr(given, "unwrapped", given))
    return _with_arguments(f"{given.__module__}:{given.__name__}", arguments)


def _added_to(spec: Any) -> dict[str, Any]:
    """What an instance has that its id would not make again."""
    if (usual := gym.registry.get(spec.id)) is None:
        return {}
    wrappers = getattr(spec, "additional_wrappers", ())[len(usual.additional_wrappers) :]
    added: dict[str, Any] = {"wrappers": [one.name for one in wrappers]} if wrappers else {}
    if (steps := getattr(spec, "max_episode_steps", None)) != usual.max_episode_steps:
        added["max_episode_steps"] = steps
    return added


def _with_arguments(name: str, arguments: Mapping[str, Any]) -> str:
    shown = [f"{key}={_shown(arguments[key])}" for key in sorted(arguments) if key not in _PER_COPY]
    return name + (f"({', '.join(shown)})" if shown else "")


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


def _shown(value: Any) -> str:
    if value is None or isinstance(value, int | float):
        return str(value)
    if isinstance(value, list | Mapping | PurePath):
        value = re.sub(r" at 0x\w+", "", repr(value))
    return f"#{zlib.crc32(repr(value).encode()):08x}" if _is_plain(value) else type(value).__name__


def lacks(given: str, stored: str, supplied: Mapping[str, Any] | None = None) -> str | None:
    """How `given` falls short of the `stored` name, if it is known to.

    Other values for the same arguments are the caller's choice. A lambda could be anything, and an
    id cannot be compared with a function.
    """
    (name, arguments), (expected, needed) = _parts(given), _parts(stored)
    if "<lambda>" in (name, expected) or (":" in given) != (":" in stored):
        return None
    if name != expected:
        return f"it is {name}, not {expected}"
    if missing := sorted(needed - arguments - set(supplied or ())):
        return f"{name} lacks the arguments that it had: {', '.join(missing).replace('_0', '#1')}"
    return None


def _parts(described: str) -> tuple[str, set[str]]:
    """One class has several import paths, so the module is left out."""
    name, _, arguments = described.partition("(")
    return name.rpartition(":")[2], set(re.findall(r"(\w+)=", arguments))


def require_wrappers(run: object, given: Sequence[str], stored: Sequence[str]) -> None:
    """The stored wrappers must be among the given ones, in their order."""
    remaining = iter(given)
    for wrapper in stored:
        if all(lacks(one, wrapper) for one in remaining):
            raise UsageError(
                f"{run} was trained with the wrappers {list(stored)}, and {wrapper} is not among "
                "these. Pass them all again, in that order and with their arguments, or pass "
                "none (wrappers=[] in Python) if the environment is wrapped already."
            )


def require_same(
    run: object, stored: Mapping[str, Any], now: Mapping[str, Any], env_args: Mapping[str, Any]
) -> None:
    """Refuse to resume without something that the run had, or with something else in its place."""
    envs = [one.get("env") or one.get("env_name") for one in (now, stored)]
    compared = [("environment", "--env, or env=", envs[:1], [*filter(None, envs[1:])])]
    for name, what in ("eval_env", "eval_env"), ("compared_with", "baseline"):
        if stored.get(name, "none") != "none":
            given = [*filter(None, [now.get(name)])]
            compared += [(what, f"--{what.replace('_', '-')}, or {what}=", given, [stored[name]])]
    given, expected = (one.get("train_wrappers", ()) for one in (now, stored))
    compared += [("train_wrappers", "--train-wrapper, or train_wrappers=", given, expected)]
    if stored.get("opponents"):
        given = sorted(now.get("opponents", ()))
        compared += [
            ("opponents", "--opponents, or opponents=", given, sorted(stored["opponents"]))
        ]
    same_id = now.get("env") in gym.registry and now["env"] == stored.get("env")
    if now.get("wrappers") or same_id:  # Any other environment may have the wrappers inside.
        compared += [
            ("wrappers", "--wrapper, or wrappers=", now["wrappers"], stored.get("wrappers", ()))
        ]
    for what, flag, given, expected in compared:
        faults = [lacks(*pair, env_args) for pair in zip(given, expected, strict=False)]
        if any(faults) or (len(given) != len(expected) and (expected or "wrappers" in what)):
            fault = next(filter(None, faults), f"it was given {list(given) or 'none'}")
            raise UsageError(
                f"{run} goes on only with the {what} that it had, {list(expected) or 'none'}, and "
                f"{fault}. Pass the same again ({flag} in Python), or start a new run from its "
                "weights, with init_from."
            )

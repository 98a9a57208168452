"""Finding wrappers that keep running statistics, which a saved agent would not have.

A wrapper keeps them if what it makes of an episode depends on the observations or rewards of
earlier episodes. A frame stack, added noise or a count of episodes does not.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorObservationWrapper, VectorRewardWrapper

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.nested import Nested
from relive.base.spaces import leaf_spaces
from relive.collect.layers import down_to_first, inside, intercepted, members, with_adapted
from relive.collect.wrapper_copy import (
    InconclusiveError,
    Step,
    WrapperCopy,
    is_sb3,
    may_transform,
    takes_turns,
)

logger = logging.getLogger("relive")

_WINDOW, _FIRST_GAP, _GROWTH = 8, 64, 8
"""Windows of 8 steps are watched, from steps 0, 64, 512 and so on."""
_LONGEST_WINDOW = 512
"""In a game, a step is one agent's turn, so a window waits for the step that they all take."""
_TEST_WINDOWS = 5
"""By the last, a buffer that a reset forgets to clear has lost the earlier episode."""
_HARM = {
    "observations": "evaluation and a loaded agent would see other numbers than training did",
    "rewards": "returns would be in units that drift, and could not be compared",
}


class StatisticsWatch:
    """Watches the first environment's wrappers now and then. If `strict`, it refuses such a one."""

    def __init__(self, env: Any, *, strict: bool) -> None:
        self._env, self._layers = env, list(filter(may_transform, with_adapted(down_to_first(env))))
        self._steps, self._start = 0, 0
        self._windows: list[_Window] = []
        self._strict = strict

    def check_before_steps(self) -> None:
        """Judge, on sampled observations, the wrappers whose class says that they compute."""
        found = _in_other_processes(self._env)
        for window in map(_Window, self._layers):
            window.fill_with_samples()
            found += window.statistics()
        for name, kind in found:
            self._refuse(name, kind)

    def is_due(self) -> bool:
        """Count a step, and say whether it is to be taken inside `watching`."""
        self._steps += 1
        return self._steps > self._start

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Record one step. After a window's last, judge."""
        if self._steps == self._start + 1:
            self._windows = list(map(_Window, self._layers))
        with ExitStack() as stack:
            for window in self._windows:
                window.record(stack)
            yield
        length = _WINDOW if all(one.has_steps for one in self._windows) else _LONGEST_WINDOW
        if self._steps >= self._start + length:
            windows, self._windows = self._windows, []
            self._start = max(_GROWTH * self._start, _FIRST_GAP, self._steps)
            for name, kind in [pair for one in windows for pair in one.statistics()]:
                self._refuse(name, kind)

    def _refuse(self, name: str, kind: str) -> None:
        message = (
            f"{name} keeps statistics of the {kind} from episode to episode. They are not saved "
            f"with the agent, so {_HARM[kind]}. Leave it out. relive can normalise them itself, "
            f"by the algorithm's setting normalize_{kind}."
        )
        if self._strict:
            raise UsageError(
                f"{message} If it is only a filter that forgets slowly, clear it in reset(), or "
                "train with check_env=False (--no-check-env)."
            )
        self._layers = []
        logger.warning(message)


class _Window:
    """Some steps as they went into a wrapper and came out of it."""

    def __init__(self, layer: Any) -> None:
        self._layer = layer
        self._inputs: list[Step] = []
        self._action: Nested = None
        # While they are all zero, normalised values look untouched.
        named = "normaliz" in type(layer).__name__.lower()
        self._computes = named or isinstance(layer, gym.RewardWrapper | VectorRewardWrapper)

    @property
    def has_steps(self) -> bool:
        """Whether any has been recorded."""
        return bool(self._inputs)

    def fill_with_samples(self) -> None:
        """In place of real steps."""
        layer = self._layer
        with suppress(Exception):  # Not every space can be sampled. Real steps will follow.
            if isinstance(layer, gym.ObservationWrapper | VectorObservationWrapper):
                leaves = nested.leaves(leaf_spaces(layer.observation_space))
                self._computes |= any(np.dtype(leaf.dtype).kind == "f" for leaf in leaves)
            if not self._computes:
                return
            space = deepcopy(inside(layer).observation_space)
            space.seed(0)
            reward = 1.0 if isinstance(layer, gym.Env) else np.ones(layer.num_envs)
            for _ in range(_WINDOW):
                if is_sb3(layer):
                    obs = nested.stack([space.sample() for _ in range(layer.num_envs)])
                    self._inputs.append(Step(obs, reward, [{}] * layer.num_envs))
                else:
                    self._inputs.append(Step(space.sample(), reward, {}))

    def record(self, stack: ExitStack) -> None:
        layer = self._layer
        method = "step_wait" if is_sb3(layer) else "observe" if takes_turns(layer) else "step"
        stack.enter_context(intercepted([inside(self._layer)], method, self._note_input))
        stack.enter_context(intercepted([self._layer], method, self._note_output))

    def _note_input(self, _: Any, step: Callable[..., Any], *args: Any, **named: Any) -> Any:
        result = step(*args, **named)
        with suppress(Exception):  # A malformed step is for the collector's checks to name.
            self._inputs.append(deepcopy(self._as_step(result, args)))
        return result

    def _as_step(self, result: Any, args: tuple[Any, ...]) -> Step:
        if takes_turns(self._layer):
            return Step(result, 0.0, args[0])
        return Step(result[0], result[1], result[-1])

    def _note_output(self, _: Any, step: Callable[..., Any], *args: Any, **named: Any) -> Any:
        self._action = deepcopy(args[0]) if args else None
        result = step(*args, **named)
        with suppress(Exception):
            given = nested.leaves(self._inputs[-1][:2])
            self._computes |= any(
                _is_float(leaf) and not any(_same(leaf, one) for one in given)
                for leaf in nested.leaves(self._as_step(result, args)[:2])
            )
        return result

    def statistics(self) -> list[tuple[str, str]]:
        """The wrapper's name, with each kind of value of which it keeps statistics."""
        if not (self._inputs and self._computes):
            return []
        try:
            kinds = self._remembered(WrapperCopy(self._layer))
        except InconclusiveError:
            return []
        return [(f"The wrapper {type(self._layer).__name__}", kind) for kind in kinds]

    def _remembered(self, copy: WrapperCopy) -> list[str]:
        """Play the same episode after two histories, which differ in one kind of value."""
        usual, kinds = (self._inputs * _WINDOW)[: max(_WINDOW, len(self._inputs))], []
        test = [
            step._replace(reward=nested.apply(lambda own: own * 0 + 1.0, step.reward))
            for step in usual
        ] * _TEST_WINDOWS

        def after(history: list[Step], field: str) -> Nested:
            outputs = copy.play([history, test], self._action)[-len(usual) :]
            return tuple(getattr(step, field) for step in outputs)

        for kind, field in ("observations", "obs"), ("rewards", "reward"):
            other = [
                step._replace(**{field: _distorted(getattr(step, field), (-1) ** number)})
                for number, step in enumerate(usual)
            ]
            with suppress(InconclusiveError):
                expected = after(usual, field)
                is_repeatable = _same(expected, after(usual, field))
                if is_repeatable and not _same(expected, after(other, field)):
                    kinds.append(kind)
        return kinds


def _distorted(values: Nested, sign: int) -> Nested:
    """Numbers of another mean, spread and range."""

    def distort(leaf: Any) -> Any:
        array = np.asarray(leaf)
        if array.dtype.kind == "u":
            return ~array
        if array.dtype.kind not in "if":
            return leaf
        return (sign * (3 * np.abs(array) + 7) + 2).astype(array.dtype)

    with np.errstate(all="ignore"):
        return nested.apply(distort, values)


def _is_float(leaf: Any) -> bool:
    return np.asarray(leaf).dtype.kind == "f"


def _same(first: Nested, second: Nested) -> bool:
    """Whether they hold the same numbers, whatever their shapes and precision."""
    ones, others = ([np.ravel(leaf) for leaf in nested.leaves(side)] for side in (first, second))
    return all(
        one.shape == other.shape and np.allclose(one, other, 1e-6, 1e-9, equal_nan=True)
        if "f" in (one.dtype.kind, other.dtype.kind)
        and {one.dtype.kind, other.dtype.kind} <= set("biuf")
        else np.array_equal(one, other)
        for one, other in zip(ones, others, strict=False)
    )


def _in_other_processes(env: Any) -> list[tuple[str, str]]:
    """Wrappers that cannot be watched are known by the usual names of their statistics."""
    core = down_to_first(env)[-1]
    if members(env) or not (isinstance(core, AsyncVectorEnv) or hasattr(core, "remotes")):
        return []

    def has(name: str) -> bool:
        if isinstance(core, AsyncVectorEnv):
            return bool(core.call("has_wrapper_attr", name)[0])
        return hasattr(core, "has_attr") and bool(core.has_attr(name))

    names = {"obs_rms": "observations", "return_rms": "rewards"}
    return [(f"The wrapper that has {name}", kind) for name, kind in names.items() if has(name)]

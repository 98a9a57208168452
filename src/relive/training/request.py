"""The arguments of `train` and `resume`, as `relive.api` hands them on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from torch import nn

from relive.agents.contenders import PlayerLike
from relive.auto.recommendation import Choice
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.collect.environments import EnvLike
from relive.collect.wrappers import Wrapper, as_wrappers
from relive.learners.learner import Algorithm
from relive.runs.algorithms import AlgorithmLike
from relive.runs.weights import Weights
from relive.training.writer import Callback


@dataclass(frozen=True, kw_only=True)
class _Common:
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Of `RunSettings`."""
    env_args: Mapping[str, Any] | None = None
    eval_env: EnvLike | None = None
    callback: Callback | Sequence[Callback] | None = None
    baseline: PlayerLike | None = None
    train_wrappers: Sequence[Wrapper] = ()
    progress: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.env_args, Mapping | None):
            raise UsageError(f"env_args must be a dict of arguments, not {self.env_args!r}.")
        for callback in self.callbacks:
            if not callable(callback):
                raise UsageError(
                    f"A callback is a function of a dict of metrics, not {callback!r}."
                )

    @property
    def callbacks(self) -> Sequence[Callback]:
        """`callback` as a list."""
        if isinstance(self.callback, Sequence):
            return self.callback
        return [] if self.callback is None else [self.callback]


@dataclass(frozen=True, kw_only=True)
class Request(_Common):
    """For a new run. `relive.train` describes each."""

    env: EnvLike
    algorithm: Algorithm | Choice | None = None
    wrappers: tuple[Wrapper, ...] = ()
    config: PathLike | None = None
    preset: str | None = "default"
    init_from: PathLike | None = None
    out: PathLike | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.algorithm, Algorithm | Choice | None):
            raise UsageError(
                f"algorithm must be an instance such as relive.PPO(), not {self.algorithm!r}."
            )

    @classmethod
    def from_options(cls, env: EnvLike, options: Mapping[str, Any], **more: Any) -> Self:
        """From keyword arguments of `train`."""
        names = {one.name for one in fields(cls)} - {"settings"}
        own = {name: options[name] for name in options.keys() & names}
        settings = {name: options[name] for name in options.keys() - names - {"data", "opponents"}}
        own["wrappers"] = as_wrappers(own.get("wrappers", ()))
        return cls(env=env, settings=settings, **own, **more)

    def first_weights(self) -> Weights | None:
        """Those of `init_from`."""
        if self.init_from is None:
            return None
        given = self.algorithm.kind if isinstance(self.algorithm, Choice) else self.algorithm
        weights = Weights.read(self.init_from)
        is_same = given is not None and given.name == weights.description["algorithm"]
        return replace(weights, given_class=given) if is_same else weights


@dataclass(frozen=True, kw_only=True)
class Resumption(_Common):
    """For a run that goes on. `relive.resume` describes each."""

    run: PathLike
    env: EnvLike | None = None
    algorithm: AlgorithmLike | None = None
    encoder: nn.Module | None = None
    wrappers: Sequence[Wrapper] | None = None

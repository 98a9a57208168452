"""Writing an SB3 model as a run folder."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium.spaces import Box

from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.masks import as_given
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.wrappers import Wrapper, as_wrappers
from relive.interop.from_sb3.archive import Model
from relive.interop.from_sb3.conversion import convert
from relive.interop.from_sb3.spaces import (
    is_image,
    parts_of,
    read_spaces,
    require_fit,
    with_either_layout,
)
from relive.interop.from_sb3.vecnormalize import Normalization
from relive.policies.policy import Spaces
from relive.runs.config import Config
from relive.runs.dependencies import name_of
from relive.runs.folder import RunFolder
from relive.runs.layers import Layer, Rank
from relive.runs.weights import PolicyFactory


class Imported(NamedTuple):
    """What became of a model."""

    folder: Path
    source: str
    """SB3's algorithm, such as `TD3`."""
    algorithm: str
    """The one of relive's that can train on from it, such as `sac`."""
    steps: int
    """Those that SB3 trained it for."""


def import_model(
    model: PathLike,
    out: PathLike,
    env: EnvLike | None = None,
    *,
    vecnormalize: PathLike | bool | None = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] = (),
    overwrite: bool = False,
) -> Imported:
    """Turn a PPO, A2C, DQN, SAC, TD3 or DDPG model into a run that acts as the model does.

    Args:
        model: The zip file that the model's `save` wrote.
        out: The run folder to write.
        env: The model's environment. Without it, `evaluate` and `record` need one.
        vecnormalize: The file that `VecNormalize.save` wrote, or False to say that observations
            were not normalised.
        env_args: Keyword arguments for the environment.
        wrappers: As for `train`: all that the model was trained with, but VecNormalize.
        overwrite: Replace the run that is in `out`.
    """
    path, folder = _find(Path(model)), RunFolder(Path(out))
    folder.require_free(overwrite=overwrite)
    if vecnormalize is True:
        raise UsageError("vecnormalize must be the file that VecNormalize.save wrote, or False.")
    if env is None and (env_args or wrappers):
        raise UsageError("Arguments and wrappers need an environment: --env, or env= in Python.")
    wrappers = as_wrappers(wrappers)
    normalization = Normalization.read(Path(vecnormalize)) if vecnormalize else Normalization()
    with _about(path):
        source = Model.read(path)
        saved = read_spaces(source)
        if vecnormalize is None:
            _require_no_vecnormalize(source, saved)
    spaces = saved if env is None else _spaces_of(EnvFactory(env, env_args or {}, wrappers))
    with _about(path):
        require_fit(saved, Spaces(as_given(spaces.observation), spaces.action))
        spaces = Spaces(with_either_layout(saved.observation, spaces.observation), spaces.action)
        algorithm, policy = convert(source, normalization, saved, spaces)

    run = {"steps": source.steps or None, "info_mask": False}
    config = Config.resolve(
        type(algorithm),
        [Layer(Rank.CALLER, "imported", run, algorithm.chosen(), env_args or {})],
        env=env if isinstance(env, str) else None,
        wrappers=tuple(map(name_of, wrappers)),
    )
    policy_factory = PolicyFactory(
        algorithm,
        spaces,
        reward_scale=lambda: normalization.reward_scale,
        imported_from=source.family,
    )
    config.to_toml()  # Whatever cannot be stored is refused before the folder is made.
    with folder.locked():
        folder.require_free(overwrite=overwrite)
        with folder.starting(config, launch=None):
            for weights in folder.latest, folder.best:
                policy_factory.save(weights, policy, source.steps)
    return Imported(folder.path, source.family, algorithm.name, source.steps)


def _find(path: Path) -> Path:
    """SB3 adds `.zip` to the name that `save` is given."""
    for candidate in path, Path(f"{path}.zip"):
        if candidate.is_file():
            return candidate
    cause = "is a folder" if path.is_dir() else "does not exist"
    raise UsageError(f"{path} {cause}. Name the zip file that SB3 saved.")


@contextmanager
def _about(path: Path) -> Iterator[None]:
    """Name the file in the errors of a block, which speak of the model as "it"."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{path} cannot be imported. {error}") from error


def _require_no_vecnormalize(model: Model, spaces: Spaces) -> None:
    # PPO and A2C keep this attribute only under VecNormalize. The others keep it once trained.
    if model.data.get("_last_original_obs") is None:
        return
    if model.on_policy:
        raise UsageError(
            "It was trained under VecNormalize, whose statistics SB3 saves apart, and would act "
            "wrongly without them. Pass that file: --vecnormalize vecnormalize.pkl. If only "
            "rewards were normalised, pass --no-vecnormalize."
        )
    # VecNormalize takes only boxes, and turns the space of an image into one of floats.
    parts = parts_of(spaces.observation).values()
    if any(isinstance(part, Box) and not is_image(part) for part in parts):
        raise UsageError(
            f"A {model.family} file does not say whether the model was trained under VecNormalize. "
            "If it was, pass the statistics: --vecnormalize vecnormalize.pkl. If not, pass "
            "--no-vecnormalize, or vecnormalize=False in Python."
        )


def _spaces_of(env_factory: EnvFactory) -> Spaces:
    with env_factory.opened(1, 0, training=False) as source:
        return Spaces.of(source)

"""A run's episodes, written as a Minari dataset."""

import errno
import shutil
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete
from torch import nn

from relive.actions.spaces import to_env
from relive.agents import estimates
from relive.agents.acting import inference, require_no_nan
from relive.agents.agent import Agent, load
from relive.agents.evaluation import environment_for
from relive.agents.matching import require_spaces
from relive.agents.playing import LONGEST_EPISODE, Cutoffs, Solo, play
from relive.base import nested
from relive.base.errors import ReliveError, UsageError, import_extra
from relive.base.experience import Act, Decision, Transitions, Waiting
from relive.base.files import PARTIAL_SUFFIX, PathLike
from relive.base.masks import mask_of
from relive.base.nested import Array, Nested
from relive.base.secrets import masked
from relive.base.settings import Count, Fraction, Natural, Settings
from relive.capture import Capture
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.global_random import seeded_globals
from relive.collect.wrappers import Wrapper
from relive.offline.logs.minari_files import METADATA, PROBABILITY, dataset_id, write_minari
from relive.policies.memory import EpisodeMemories
from relive.policies.seeding import one_thread, private_torch

_STAGING = ".relive-record-"


class Recorded(NamedTuple):
    """What a dataset holds."""

    episodes: int
    steps: int
    mean_return: float


@dataclass(frozen=True, kw_only=True)
class _Recording(Settings):
    episodes: Count
    steps: Count | None
    epsilon: Fraction
    deterministic: bool
    seed: Natural
    max_steps: Count


def record(
    runs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    episodes: int = 100,
    steps: int | None = None,
    epsilon: float = 0.0,
    deterministic: bool = False,
    seed: int = 0,
    env: EnvLike | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    encoder: nn.Module | None = None,
    best: bool = True,
    max_steps: int = LONGEST_EPISODE,
    overwrite: bool = False,
) -> Recorded:
    """Play episodes, and write them as a Minari dataset.

    Args:
        runs: A run folder or a weights file, or several that take turns for a mixed dataset.
        out: The dataset's folder.
        episodes: How many to play.
        steps: In place of that, whole episodes until there are this many steps.
        epsilon: The probability of a random legal action in place of the agent's.
        deterministic: Take the agent's best action. By default it draws one, as in training.
        seed: Decides the episodes.
        env: Where to play; by default in the first run's environment.
        wrappers: That run's wrappers again, if it had any.
        encoder: A module like the one that the runs were given, if any.
        best: The weights that evaluated best, or else the latest.
        max_steps: An episode that has not ended by then is cut off.
        overwrite: Replace the dataset that is in `out`.
    """
    settings = _Recording(
        episodes=episodes,
        steps=steps,
        epsilon=epsilon,
        deterministic=deterministic,
        seed=seed,
        max_steps=max_steps,
    )
    import_extra("minari", "offline")
    paths = list(runs) if isinstance(runs, Sequence) and not isinstance(runs, str) else [runs]
    if not paths:
        raise UsageError("Name at least one run.")
    _require_free(folder := Path(out).resolve(), overwrite=overwrite)
    name = dataset_id(folder)
    agents = [load(path, encoder=encoder, best=best) for path in paths]
    env_factory = environment_for(agents[0], paths[0], env, wrappers)
    returns, steps_played = [], 0

    def noted(played: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        nonlocal steps_played
        for episode in played:
            returns.append(episode["rewards"].sum())
            steps_played += len(episode["rewards"])
            yield episode

    with seeded_globals(seed), private_torch(seed), one_thread():
        with env_factory.opened(1, seed, training=False) as source:
            for agent in agents:
                require_spaces(source, agent.spaces)
            spaces = source.observation_space, source.action_space
        with (
            _staging(folder) as partial,
            closing(_episodes(agents, env_factory, settings)) as played,
        ):
            write_minari(partial, name, noted(played), spaces, _spec(env_factory))
    return Recorded(len(returns), steps_played, float(np.mean(returns)))


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A folder whose `data` replaces that in `folder` once it is whole, and vanishes otherwise."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob(f"{_STAGING}*{PARTIAL_SUFFIX}"):  # from a process that was killed
            shutil.rmtree(stale)
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, _STAGING, folder) as partial:
            yield Path(partial)
            if (folder / "data").exists():
                (folder / "data").rename(Path(partial, "replaced"))
            Path(partial, "data").rename(folder / "data")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
            raise
        raise ReliveError(f"{folder} cannot be written: {error.strerror}.") from None


def _require_free(folder: Path, *, overwrite: bool) -> None:
    if folder.is_file() or folder.suffix.lower() in (".csv", ".xlsx", ".hdf5"):
        raise UsageError(f"A Minari dataset is a folder, and {folder} names a file.")
    if (folder / "data").exists() and not (folder / "data" / METADATA).is_file():
        raise UsageError(f"{folder / 'data'} is not a dataset's. Choose another folder.")
    if (folder / "data").exists() and not overwrite:
        raise UsageError(
            f"{folder} already holds a dataset. Choose another folder, or replace it (--overwrite)."
        )


def _spec(env_factory: EnvFactory) -> EnvSpec | None:
    """What lets Minari make the environment again, if an id is all that it takes."""
    if env_factory.wrappers or not (
        isinstance(name := env_factory.env, str) and name in gym.registry
    ):
        return None
    spec, args = deepcopy(gym.spec(name)), dict(env_factory.args)
    spec.max_episode_steps = args.pop("max_episode_steps", spec.max_episode_steps)
    spec.kwargs |= args
    # A dataset is made for sharing, and without its secret the environment cannot be made.
    is_public = masked(spec.kwargs) == spec.kwargs
    return spec if isinstance(spec.entry_point, str) and is_public else None


def _episodes(
    agents: Sequence[Agent], env_factory: EnvFactory, settings: _Recording
) -> Generator[dict[str, Any], None, None]:
    """The agent with the fewest steps, or episodes, so far plays the next one."""
    rng = np.random.default_rng(settings.seed)
    players = [_Player(agent, settings, rng) for agent in agents]
    shares, steps = np.zeros(len(players)), list[Transitions]()

    def next_player(num_envs: int) -> Act:
        if num_envs > 1:
            raise UsageError("Recording needs a single environment, not a vector of them.")
        return players[shares.argmin()]

    solo = Solo(next_player, agents[0].spaces, most_envs=1, on_step=steps.append)
    first_seed = int(rng.integers(2**30))  # Logs with the seeds 0 and 1 must share no episodes.
    count, cutoffs = settings.steps or settings.episodes, Cutoffs(settings.max_steps)
    with closing(play(solo, env_factory, count, first_seed, cutoffs)) as played:
        for episode in played:
            shares[shares.argmin()] += len(steps) if settings.steps else 1
            yield _as_episode(steps, agents[0].action_space) | {"seed": episode.seed}
            steps.clear()
            if shares.sum() >= count:
                return


def _as_episode(steps: list[Transitions], action_space: gym.Space[Any]) -> dict[str, Any]:
    terminated, truncated = np.zeros((2, len(steps)), bool)
    terminated[-1] = steps[-1].terminated[0]
    truncated[-1] = not terminated[-1]
    episode = {
        "observations": nested.concatenate([step.obs for step in steps] + [steps[-1].next_obs]),
        "actions": to_env(action_space, nested.concatenate([step.action for step in steps])),
        "rewards": np.concatenate([step.reward for step in steps], dtype=float),
        "terminations": terminated,
        "truncations": truncated,
    }
    if steps[0].extras is not None:
        episode["infos"] = {PROBABILITY: np.concatenate([[1.0], *(step.extras for step in steps)])}
    return episode


class _Player:
    """Acts in one environment. A discrete action's probability travels as the extras."""

    def __init__(self, agent: Agent, settings: _Recording, rng: np.random.Generator) -> None:
        self._agent, self._settings, self._rng = agent, settings, rng
        self._space = deepcopy(agent.action_space)
        self._space.seed(int(rng.integers(2**30)))
        self._memories = EpisodeMemories(1, agent.policy.memory_size)
        self._decide = Capture().inference(self.decide, agent.policy)
        masked = mask_of(agent.spaces.observation) is not None
        if settings.epsilon and masked and not isinstance(self._space, Discrete):
            raise UsageError("Random actions keep to the masks of a Discrete space only.")

    def decide(self, obs: Nested, memory: torch.Tensor) -> tuple[Nested, torch.Tensor]:
        """The action, or for a Discrete space the probability of each; and the next memory."""
        policy, deterministic = self._agent.policy, self._settings.deterministic
        action, following = policy.decide(obs, memory, deterministic=deterministic)
        if not isinstance(self._space, Discrete):
            return action, following
        if deterministic:
            choices = torch.arange(int(self._space.n)) + int(self._space.start)
            return (action[:, None] == choices).float(), following
        return estimates.probabilities(policy, self._agent.spaces, obs, memory), following

    def __call__(self, waiting: Waiting) -> Decision:
        with inference():
            chosen, memory = self._decide(waiting.obs, self._memories.of(waiting))
        require_no_nan(chosen)
        self._memories.keep(waiting, memory)
        epsilon = self._settings.epsilon
        if not isinstance(self._space, Discrete):
            random = self._rng.random() < epsilon
            return Decision(nested.stack([self._space.sample()]) if random else chosen)
        mask = mask_of(waiting.obs)
        legal: Array = np.ones(chosen.shape[1]) if mask is None else mask[0] != 0
        probs = (1 - epsilon) * chosen[0].astype(float) + epsilon * legal / legal.sum()
        index = self._rng.choice(len(probs), 1, p=(probs := probs / probs.sum()))
        return Decision(index + self._space.start, probs[index])

"""Turning the steps of any Gymnasium environment into true transitions."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from typing import Self

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from relive.actions.spaces import to_env
from relive.base.errors import UsageError
from relive.base.experience import Act, Decision, Episode, Transitions, Waiting
from relive.base.masks import MASK, mask_of
from relive.base.nested import Nested
from relive.base.rng_lock import GLOBAL_GENERATORS
from relive.base.spaces import MAX_ITEMS
from relive.base.state import State
from relive.collect.adapters import adapted
from relive.collect.checks import BadValueError
from relive.collect.env_list import Env, EnvList
from relive.collect.layers import episode_limit, members
from relive.collect.legality import require_legal
from relive.collect.observations import warn_of_bounds
from relive.collect.running_statistics import StatisticsWatch
from relive.collect.source import EpisodeTracker
from relive.collect.stepper import NotRestorableError, ObservationOptions, Stepper
from relive.collect.vector import Vector, VectorStepper

logger = logging.getLogger("relive")


class Collector:
    """Steps an environment, a list of them or a vector environment in any autoreset mode.

    A step that only resets is never returned, and `next_obs` is the episode's true final
    observation, so the result can go straight into a store::

        step = collector.step(choose_actions(collector.obs))
        replay.add(**step._asdict())

    Every observation and reward is checked. Text arrives hashed, and a `Sequence` padded to
    `max_items`. With `info_mask`, the mask in `info` joins the observation. If `numbered`,
    environment j is first reset with the seed `seed + j`. An action that its mask forbids is
    refused. See `ObservationOptions` for `final_masks`, `info_text` and `costs`.
    """

    def __init__(
        self,
        env: Env | Sequence[Env] | Vector,
        *,
        seed: int | None = None,
        info_mask: bool | None = False,
        max_items: int = MAX_ITEMS,
        numbered: bool = False,
        final_masks: bool = False,
        info_text: bool = False,
        costs: tuple[str, ...] = (),
    ) -> None:
        options = ObservationOptions(
            info_mask, max_items, final_masks=final_masks, info_text=info_text, costs=costs
        )
        self._stepper = _stepper_for(adapted(env), options)
        self.action_space = self._stepper.action_space
        self.num_envs = self._stepper.num_envs
        self._episodes, self._has_costs = EpisodeTracker(self.num_envs, costs), bool(costs)
        self.open_sums = self._episodes.sums
        self._rng = np.random.default_rng(seed)
        self.episode_limit = episode_limit(env)
        self.envs = members(env) or [env]
        self.watch: StatisticsWatch | None = None
        self.finish_step: Callable[[], object] = bool
        """Waits for the step in flight, where another thread takes the steps."""
        self.acts_ahead = False
        """Whether `collect` chooses the next actions before it returns, so that the next step can
        be taken while the learner is busy with this one."""
        self._restart(seed if numbered else None)
        self.observation_space = self._stepper.observation_space
        self.masks_from_info = self._stepper.masks_from_info
        self.masked = mask_of(self.observation_space) is not None
        warn_of_bounds(self.observation_space, self.obs)

    def _restart(self, seed: int | None = None) -> None:
        try:
            # Vector environments count up from the seed, and some want a 32-bit one.
            first = int(self._rng.integers(2**30)) if seed is None else seed
            self._stepper.reset(first, numbered=seed is not None)
        except BadValueError as error:
            raise BadValueError(f"{error} It came from reset(), at step 0.") from None
        self._episodes.abandon(np.arange(self.num_envs))
        self._failed = False
        self._decision: Decision | None = None

    def abandon(self) -> None:
        """Give up the episodes in flight, and start fresh ones."""
        self._restart()

    def begin(self, seed: int, count: int) -> int:
        """Start an episode in each of `count` environments, the j-th by `reset(seed=seed + j)`.

        From then on, a single environment rests once its episode has ended. Those of a vector
        environment all begin, and rest only if it has `rest_when_over`. Returns how many began.
        """
        self._episodes.abandon(np.arange(self.num_envs))
        return self._stepper.begin(seed, count)

    @contextmanager
    def lent(self, seed: int) -> Iterator[Self]:
        """These environments for other episodes, after which the ones in flight are restored."""
        self.finish_step()
        state, unused_seed = deepcopy(self.state_dict()), self._stepper.unused_seed
        acts_ahead, self.acts_ahead = self.acts_ahead, False
        try:
            self._episodes.pop()
            self._restart(seed)
            yield self
        finally:
            self.acts_ahead = acts_ahead
            if self._load(state) and unused_seed is not None:
                self._rng.bit_generator.state = state["rng"]
                self._restart(unused_seed)

    @property
    def waiting(self) -> Waiting:
        """The environments that want an action."""
        return self._stepper.waiting

    @property
    def obs(self) -> Nested:
        """The observations that want an action: fewer than `num_envs` while some are resetting."""
        return self._stepper.waiting.obs

    def step(self, action: Nested, extras: Nested = None) -> Transitions:
        """Take one action for each row of `obs`. The environment gets it clipped to its space."""
        obs, env_ids, _ = self._stepper.waiting
        taken = to_env(self.action_space, action)
        if self.masked:
            require_legal(self.action_space, taken, obs[MASK])
        try:
            if self.watch and self.watch.is_due():
                with self.watch.watching():
                    outcome = self._stepper.step(taken)
            else:
                outcome = self._stepper.step(taken)
        except BadValueError as error:
            self._failed, env = True, error.row or 0
            where = f"step {self._episodes.length(env) + 1:,} of an episode"
            raise BadValueError(f"{error} It came at {where}.", error.row) from None
        if self._has_costs:
            extras = self._stepper.last_costs, extras
        step = Transitions(obs, action, *outcome, env_ids, extras)
        self._episodes.record(step, self._stepper.last_infos)
        return step

    def collect(self, act: Act) -> Transitions:
        """Take one step, with the actions that `act` chooses."""
        decision, self._decision = self._decision or act(self._stepper.waiting), None
        step = self.step(*decision)
        if self.acts_ahead:
            self._decision = act(self._stepper.waiting)
        return step

    def pop_episodes(self) -> list[Episode]:
        """The episodes that have ended since the last call."""
        return self._episodes.pop()

    def state_dict(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "episodes": self._episodes.state_dict(),
            "envs": None if self._failed else self._stepper.state_dict(),
            **({"decision": tuple(self._decision)} if self._decision else {}),
        }

    def load_state_dict(self, state: State) -> None:
        if reason := self._load(state):
            logger.warning(f"Going on from fresh episodes, because {reason}.")

    def _load(self, state: State) -> str | None:
        """Returns why the episodes in flight had to be given up, if they were."""
        self._rng.bit_generator.state = state["rng"]
        self._episodes.load_state_dict(state["episodes"])
        self._decision = Decision(*state["decision"]) if "decision" in state else None
        try:
            if state["envs"] is None:
                raise NotRestorableError("the environment gave a bad value")
            self._stepper.load_state_dict(state["envs"], state["episodes"]["totals"])
        except NotRestorableError as reason:
            self._restart()
            return str(reason)
        return None

    def close(self) -> None:
        self._stepper.close()


class Overlapped:
    """A source that takes the next step in a thread while the learner trains on the last one.

    It pays where the environment releases the GIL, as ale-py does. Each action is chosen one
    update early, always, so runs stay reproducible.
    """

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self.observation_space = collector.observation_space
        self.action_space = collector.action_space
        self.num_envs = collector.num_envs
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._running: Future[Transitions] | None = None
        self._ready: Transitions | None = None
        collector.finish_step = self._finish_step

    def _finish_step(self) -> None:
        """An evaluation holds the generators' lock, which the step may need, so this lets it go."""
        with (unlocking := threading.Condition(GLOBAL_GENERATORS)):
            while self._running and not self._running.done():
                unlocking.wait(0.001)
        self._wait()

    def _wait(self) -> None:
        if self._running:
            running, self._running = self._running, None
            self._ready = running.result()

    def collect(self, act: Act) -> Transitions:
        self._wait()
        step, self._ready = self._ready or self._collector.collect(act), None
        self._running = self._thread.submit(self._collector.step, *act(self._collector.waiting))
        return step

    def pop_episodes(self) -> list[Episode]:
        self._wait()
        return self._collector.pop_episodes()

    def state_dict(self) -> State:
        self._wait()
        return {"collector": self._collector.state_dict(), "ready": self._ready}

    def load_state_dict(self, state: State) -> None:
        self._wait()
        self._collector.load_state_dict(state["collector"])
        self._ready = state["ready"] and Transitions(*state["ready"])

    def close(self) -> None:
        """Wait for the step in flight. The collector stays open."""
        self._thread.shutdown()


def _stepper_for(env: Env | Sequence[Env] | Vector, options: ObservationOptions) -> Stepper:
    if len({id(member.unwrapped) for member in members(env)}) < len(members(env)):
        raise UsageError(
            "Several slots hold the same environment, so each step would advance it several times. "
            "Make a new one for each: [make] * n, not [lambda: env] * n."
        )
    if type(env) is SyncVectorEnv:  # Its members can be restored one by one; the whole cannot.
        return EnvList(env.envs, options)
    if isinstance(env, VectorEnv):
        return VectorStepper(env, options)
    envs = list(env) if isinstance(env, Sequence) else [env]
    if not envs or not all(isinstance(member, gym.Env) for member in envs):
        raise UsageError(f"Expected a Gymnasium environment or vector environment, not {env!r}.")
    return EnvList(envs, options)

"""Bringing one environment back to the middle of an episode."""

from typing import Any

import gymnasium as gym
from gymnasium.vector.utils import concatenate, create_empty_array
from gymnasium.wrappers import (
    NormalizeObservation,
    NormalizeReward,
    OrderEnforcing,
    PassiveEnvChecker,
    TimeLimit,
)

from relive.base import nested
from relive.base.nested import Nested
from relive.base.state import State, Stateful
from relive.collect.carried import Carried
from relive.collect.checks import reset_result, rewards
from relive.collect.layers import layers, with_adapted
from relive.collect.stepper import NotRestorableError

Env = gym.Env[Any, Any]

LONGEST_REPLAY = 32_768
"""Steps. A longer episode's actions are not kept, or a task without an end would fill memory."""
ANOTHER_EPISODE = (
    "the same seed and actions gave another episode. For an exact resume, give the environment "
    "state_dict and load_state_dict"
)
_NORMALIZERS = NormalizeObservation | NormalizeReward
_RESTORED_HERE = OrderEnforcing | PassiveEnvChecker | TimeLimit | _NORMALIZERS


class RefusedStateError(NotRestorableError):
    """The environment failed with its saved attributes, so it keeps its present ones."""


class OpenEpisode:
    """An environment, with the seed and the actions from which its episode can be replayed.

    No actions are kept where the environment and its wrappers can save their own state.
    """

    def __init__(self, env: Env) -> None:
        self.env = env
        self._layers = with_adapted(list(layers(env)))
        self._stateful = [layer for layer in self._layers if isinstance(layer, Stateful)]
        self._normalizers = [layer for layer in self._layers if isinstance(layer, _NORMALIZERS)]
        self._replays = not all(isinstance(one, Stateful | _RESTORED_HERE) for one in self._layers)
        # ale-py loads its ROM anew for every seed, which takes as long as a thousand steps.
        self._slow_to_seed = type(env.unwrapped).__module__.startswith("ale_py")
        self._carried = Carried(self._layers)
        self.replayed_return = 0.0
        self.actions: list[Nested] = []
        """The caller appends each action, and calls `pack` now and then."""

    def begin(self, seed: int, *, first: bool) -> tuple[Any, Any]:
        """Reset the environment. Returns the observation and the info."""
        self._seed = seed if first or not self._slow_to_seed else None
        self._packed: list[Nested] = []
        self._length = 0
        self.actions.clear()
        self._opening = list(map(_statistics, self._normalizers))
        return self._reset()

    def _reset(self) -> tuple[Any, Any]:
        self._carried.before_reset()
        result = reset_result(self.env.reset(seed=self._seed))
        self._carried.after_reset()
        return result

    def pack(self) -> None:
        """Turn the latest actions into arrays, which take a tenth of the memory, or drop them."""
        self._length += len(self.actions)
        if not self._replayable:
            self._packed = []
        elif self.actions:
            space = self.env.action_space
            batch: Nested = create_empty_array(space, len(self.actions))
            self._packed.append(concatenate(space, self.actions, batch))
        self.actions.clear()

    @property
    def _replayable(self) -> bool:
        return self._replays and self._seed is not None and self._length <= LONGEST_REPLAY

    def state_dict(self) -> State:
        self.pack()
        return {
            "seed": self._seed,
            "actions": nested.concatenate(self._packed) if self._packed else None,
            "length": self._length,
            "layers": [layer.state_dict() for layer in self._stateful],
            "opening": self._opening,
            "carried": self._carried.state_dict(),
            "statistics": list(map(_statistics, self._normalizers)),
        }

    def load_statistics(self, saved: list[State]) -> None:
        """Those of Gymnasium's normalising wrappers, which outlast episodes."""
        for layer, statistics in zip(self._normalizers, saved, strict=False):
            vars(_running(layer)).update(statistics["running"])
            if isinstance(layer, NormalizeReward):
                layer.discounted_reward = statistics["discounted"]

    def load_carried(self, state: State) -> None:
        """What outlasts episodes, as it was at the latest step."""
        self._carried.restore(state["carried"], "latest")
        if len(state["layers"]) == len(self._stateful):
            for own, saved in zip(self._stateful, state["layers"], strict=True):
                own.load_state_dict(saved)

    def restore(self, state: State) -> tuple[Any, Any] | None:
        """Returns the last observation and info of a replay, for the caller to compare."""
        self._seed, self._length = state["seed"], state["length"]
        self._packed = [] if state["actions"] is None else [state["actions"]]
        self._opening = state["opening"]
        self.actions.clear()
        if len(state["layers"]) != len(self._stateful):
            raise NotRestorableError("the environment has other wrappers than it had")
        self.load_statistics(self._opening)
        if self._replays:
            last = self._replay_from(state)
        else:
            last = self._reset()
            for layer in self._layers:
                if isinstance(layer, TimeLimit):
                    layer._elapsed_steps = self._length
        for own, saved in zip(self._stateful, state["layers"], strict=True):
            own.load_state_dict(saved)
        return last if self._replays else None

    def _replay_from(self, state: State) -> tuple[Any, Any]:
        before = self._carried.now()
        opening = self._carried.restore(state["carried"], "opening")
        try:
            last = self._replay(self._reset())
        except NotRestorableError:
            raise
        except Exception as error:
            if not opening:
                raise
            self._carried.put(before)
            raise RefusedStateError(
                f"the environment raised {error!r} in its saved state"
            ) from None
        if not opening:
            self._carried.restore(state["carried"], "latest")
        return last

    def _replay(self, last: tuple[Any, Any]) -> tuple[Any, Any]:
        if self._seed is None:
            raise NotRestorableError("the emulator cannot replay an episode")
        if self._length and not self._packed:
            raise NotRestorableError(f"an episode of over {LONGEST_REPLAY:,} steps is not replayed")
        discrete = isinstance(self.env.action_space, gym.spaces.Discrete)
        self.replayed_return = 0.0
        for step in range(self._length):
            action = nested.take(self._packed[0], step)
            obs, reward, terminated, truncated, info = self.env.step(
                int(action) if discrete else own_copy(action)
            )
            if terminated or truncated:
                raise NotRestorableError(ANOTHER_EPISODE)
            last = obs, info
            self.replayed_return += rewards((reward,), 1).item()
        return last


def own_copy(action: Nested) -> Nested:
    """An environment may scale its action in place; the record of it must not change."""
    return nested.apply(lambda part: part.copy(), action)


def _running(layer: Any) -> Any:
    return layer.return_rms if isinstance(layer, NormalizeReward) else layer.obs_rms


def _statistics(layer: Any) -> State:
    discounted = layer.discounted_reward if isinstance(layer, NormalizeReward) else None
    return {"running": dict(vars(_running(layer))), "discounted": discounted}

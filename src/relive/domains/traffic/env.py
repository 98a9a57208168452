"""Signals as Gymnasium environments. Nothing here imports torch."""

import math
import os
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.nested import Array
from relive.base.state import State
from relive.domains.traffic import generator, observation
from relive.domains.traffic.loading import load_scenario
from relive.domains.traffic.process import Remote
from relive.domains.traffic.scores import Score
from relive.domains.traffic.signals import Control, Signal

Observation: TypeAlias = dict[str, Array]

TRAINING_SEEDS = 10**6, 2**31
"""Episodes draw SUMO's seed from this range, so `compare`, which counts from 0, sees new ones."""
TOWN_SECONDS = 1200


def spaces(lanes: int, phases: int) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """The observation and action spaces of a signal."""
    parts: dict[str, gym.Space[Any]] = {
        key: gym.spaces.Box(0, np.finfo(np.float32).max, part.shape[1:])
        for key, part in observation.blank(1, lanes, phases).items()
    }
    parts["action_mask"] = gym.spaces.MultiBinary(phases)
    return gym.spaces.Dict(parts), gym.spaces.Discrete(phases)


class _Network:
    """The episodes of one scenario. An episode is restored by repeating its actions."""

    def __init__(
        self, name: PathLike, flow: PathLike | None, control: Control, scored: bool = False
    ) -> None:
        self._control, self._scored = control, scored
        self._simulation: Remote | None = None
        self.seed = 0
        self.actions: list[list[int]] = []
        if town := re.fullmatch(r"(towns|jams|cities):([1-9]\d{0,2})", str(name)):
            self._scenario, self.size, self.seconds = None, int(town[2]), float(TOWN_SECONDS)
            self._generate = generator.FOR_TRAINING[town[1]]
            self.lanes, self.phases = generator.MOST_LANES, generator.MOST_PHASES
            return
        self._scenario = load_scenario(name, flow)
        with Remote(self._scenario, control, seed=0) as simulation:
            signals: list[Signal] = simulation.call("signals")
            self.seconds = simulation.call("duration")
        self.size = len(signals)
        self.lanes = max(len(signal.lanes) for signal in signals)
        self.phases = max(len(signal.phases) for signal in signals)

    def start(self, seed: int) -> None:
        self.close()
        scenario = self._scenario or self._generate(seed, self.size, TOWN_SECONDS)
        self._simulation = Remote(scenario, self._control, seed, self._scored)
        self._simulation.send("observe")
        self.seed, self.actions = seed, []

    def request(self, phases: list[int]) -> None:
        if self._simulation is None:
            raise gym.error.ResetNeeded("Call reset before step.")
        self._simulation.send("step", phases)
        self.actions.append(phases)

    def answer(self) -> Any:
        assert self._simulation is not None
        return self._simulation.receive()

    def scores(self) -> list[Score]:
        """End the episode. Returns its score, if it has one."""
        return [self._simulation.call("finish")] if self._simulation and self._scored else []

    def close(self) -> None:
        if self._simulation is not None:
            self._simulation.close()
        self._simulation = None


class Signals(VectorEnv[Observation, Array, Array]):
    """One sub-environment for each controlled signal; registered as `relive/Traffic-v0`.

    The scenarios are simulated side by side. Besides what `load_scenario` takes, `towns:N` names a
    town of N signals that is generated anew for every episode, `jams:N` one with more traffic
    than it can serve, and `cities:N` one with corridors and grids. An action is the phase to
    request.
    """

    def __init__(
        self,
        scenarios: PathLike | Sequence[PathLike] = "demo",
        flow: PathLike | None = None,
        scored: bool = False,
        **control: Any,
    ) -> None:
        names = [scenarios] if isinstance(scenarios, str | os.PathLike) else scenarios
        if not names:
            raise UsageError("Name at least one scenario.")
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_modes": []}
        limits = Control(**control)
        self._networks = [_Network(name, flow, limits, scored) for name in names]
        self.episode_steps = math.ceil(max(n.seconds for n in self._networks) / limits.interval)
        """The decisions of each signal in the longest scenario."""
        self.scores: list[Score] = []
        """If `scored`, the score of every episode that has ended."""
        ends = np.cumsum([network.size for network in self._networks]).tolist()
        self._rows = [slice(start, end) for start, end in pairwise([0, *ends])]
        self.num_envs = ends[-1]
        self._lanes = max(network.lanes for network in self._networks)
        self._phases = max(network.phases for network in self._networks)
        self.single_observation_space, self.single_action_space = spaces(self._lanes, self._phases)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        for network in self._networks:
            self._restart(network)
        seen = self._blank()
        for network, rows in zip(self._networks, self._rows, strict=True):
            _place(seen, rows, network.answer())
        return seen, {}

    def step(self, actions: Array) -> tuple[Observation, Array, Array, Array, dict[str, Any]]:
        for network, rows in zip(self._networks, self._rows, strict=True):
            network.request(actions[rows].tolist())
        seen, rewards, over = self._blank(), np.zeros(self.num_envs), np.zeros(self.num_envs, bool)
        for network, rows in zip(self._networks, self._rows, strict=True):
            part, rewards[rows], over[rows] = network.answer()
            _place(seen, rows, part)
        info: dict[str, Any] = {}
        if over.any():
            finals = [nested.take(seen, row) if end else None for row, end in enumerate(over)]
            info = {"final_obs": np.array(finals, object), "_final_obs": over.copy()}
            seen = nested.apply(np.copy, seen)
            for network, rows in zip(self._networks, self._rows, strict=True):
                if over[rows.start]:
                    self.scores += network.scores()
                    self._restart(network)
                    nested.apply(lambda part, rows=rows: part[rows].fill(0), seen)
                    _place(seen, rows, network.answer())
        return seen, rewards, np.zeros_like(over), over, info

    def close_extras(self, **_: Any) -> None:
        for network in self._networks:
            network.close()

    def state_dict(self) -> State:
        return {
            "random": self.np_random.bit_generator.state,
            "episodes": [(n.seed, np.array(n.actions, np.int16)) for n in self._networks],
        }

    def load_state_dict(self, state: State) -> None:
        self.np_random.bit_generator.state = state["random"]
        for network, (seed, actions) in zip(self._networks, state["episodes"], strict=True):
            network.start(seed)
            for phases in actions.tolist():
                network.answer()
                network.request(phases)
            network.answer()

    def _restart(self, network: _Network) -> None:
        network.start(int(self.np_random.integers(*TRAINING_SEEDS)))

    def _blank(self) -> Observation:
        return observation.blank(self.num_envs, self._lanes, self._phases)


def _place(padded: Observation, rows: slice, part: Observation) -> None:
    for key, values in part.items():
        padded[key][rows, *map(slice, values.shape[1:])] = values


class Intersection(gym.Env[Observation, int]):
    """One signal, registered as `relive/TrafficSignal-v0`. Any others keep their own plans."""

    def __init__(
        self,
        scenario: PathLike = "demo",
        flow: PathLike | None = None,
        signal: str | None = None,
        **control: Any,
    ) -> None:
        chosen = () if signal is None else (str(signal),)
        self._network = _Network(scenario, flow, Control(signals=chosen, **control))
        if self._network.size != 1:
            raise UsageError(f"'{scenario}' has {self._network.size} signals. Name one as signal=.")
        self.observation_space, self.action_space = spaces(
            self._network.lanes, self._network.phases
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._network.start(int(self.np_random.integers(*TRAINING_SEEDS)))
        return self._padded(self._network.answer()), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._network.request([int(action)])
        seen, rewards, over = self._network.answer()
        return self._padded(seen), float(rewards[0]), False, over, {}

    def close(self) -> None:
        self._network.close()

    def _padded(self, part: Observation) -> Observation:
        seen = observation.blank(1, self._network.lanes, self._network.phases)
        _place(seen, slice(1), part)
        return {key: values[0] for key, values in seen.items()}


def make_signals(num_envs: int = 1, **arguments: Any) -> Signals:
    """For `gymnasium.make_vec`. The scenarios decide how many sub-environments there are."""
    return Signals(**arguments)

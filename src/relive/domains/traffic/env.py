"""Signals as Gymnasium environments. Nothing here imports torch."""

import math
import os
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeAlias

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
from relive.domains.traffic.film import SideBySide
from relive.domains.traffic.loading import load_scenario
from relive.domains.traffic.process import Remote
from relive.domains.traffic.scenario import Scenario
from relive.domains.traffic.scores import Score
from relive.domains.traffic.signals import Control, Signal

Observation: TypeAlias = dict[str, Array]

TRAINING_SEEDS = 10**6, 2**31
"""Episodes draw SUMO's seed from this range, so `compare`, which counts from 0, sees new ones."""
TOWN_SECONDS = 1200
_TOWN = re.compile(r"(towns|jams|cities):([1-9]\d{0,2})")
_DRAWING: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 5}


def spaces(lanes: int, phases: int) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """The observation and action spaces of a signal."""
    parts: dict[str, gym.Space[Any]] = {
        key: gym.spaces.Box(0, np.finfo(np.float32).max, part.shape[1:])
        for key, part in observation.blank(1, lanes, phases).items()
    }
    parts["action_mask"] = gym.spaces.MultiBinary(phases)
    return gym.spaces.Dict(parts), gym.spaces.Discrete(phases)


def scenario_maker(
    name: PathLike, flow: PathLike | None, end: float | None
) -> Callable[[int], Scenario]:
    """A function from a seed to the scenario, which is a new one only for a generated town."""
    if town := _TOWN.fullmatch(str(name)):
        if flow or end is not None:
            raise UsageError(f"'{name}' brings its own traffic, and takes no flow or end.")
        return lambda seed: generator.FOR_TRAINING[town[1]](seed, int(town[2]), TOWN_SECONDS)
    scenario = load_scenario(name, flow, end)
    return lambda _: scenario


class _Source(NamedTuple):
    """A scenario or a generator of them, with the most that its signals need."""

    scenario: Callable[[int], Scenario]
    """From a seed."""
    size: int
    seconds: float
    lanes: int
    phases: int
    notices: Sequence[str] = ()

    @classmethod
    def named(
        cls, name: PathLike, flow: PathLike | None, end: float | None, control: Control
    ) -> Self:
        make = scenario_maker(name, flow, end)
        if town := _TOWN.fullmatch(str(name)):
            most = generator.MOST_LANES, generator.MOST_PHASES
            return cls(make, int(town[2]), TOWN_SECONDS, *most)
        scenario = make(0)
        with Remote(scenario, control, seed=0) as simulation:
            signals: list[Signal] = simulation.call("signals")
            seconds, notices = simulation.call("duration"), simulation.call("notices")
        if not signals:
            raise UsageError(f"{scenario.name}: No signal can be controlled. {notices[0]}")
        lanes = max(len(signal.lanes) for signal in signals)
        phases = max(len(signal.phases) for signal in signals)
        return cls(make, len(signals), seconds, lanes, phases, notices)


class _Network:
    """A road network in play: episodes of the sources, each restored by repeating its actions."""

    def __init__(self, sources: Sequence[_Source], control: Control, scored: bool = False) -> None:
        self._sources, self._control, self._scored = sources, control, scored
        self._simulation: Remote | None = None
        self._film: SideBySide | None = None
        self.seed = 0
        self.actions: list[list[int]] = []
        self.size = sources[0].size

    def start(self, seed: int) -> None:
        self.close()
        self._scenario = self._sources[seed % len(self._sources)].scenario(seed)
        self._simulation = Remote(self._scenario, self._control, seed, self._scored)
        self._simulation.send("observe")
        self.seed, self.actions = seed, []

    def start_new(self, random: np.random.Generator) -> None:
        self.start(int(random.integers(*TRAINING_SEEDS)))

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

    def picture(self) -> Array:
        if self._simulation is None:
            raise gym.error.ResetNeeded("Call reset before render.")
        episode = self._simulation, self._scenario, self._control, self.seed
        self._film = self._film or SideBySide(*episode, signal=None)
        return self._film.picture()

    def close(self) -> None:
        for part in self._simulation, self._film:
            if part is not None:
                part.close()
        self._simulation = self._film = None


class Signals(VectorEnv[Observation, Array, Array]):
    """One sub-environment for each controlled signal; registered as `relive/Traffic-v0`.

    The scenarios are simulated side by side. Besides what `load_scenario` takes, `towns:N` names a
    town of N signals that is generated anew for every episode, `jams:N` one with more traffic
    than it can serve, and `cities:N` one with corridors and grids. An action is the phase to
    request. With `draw`, only that many run at once, and each episode is of one drawn at random.
    """

    def __init__(
        self,
        scenarios: PathLike | Sequence[PathLike] = "demo",
        flow: PathLike | None = None,
        scored: bool = False,
        *,
        draw: int | None = None,
        end: float | None = None,
        render_mode: str | None = None,
        **control: Any,
    ) -> None:
        names = [scenarios] if isinstance(scenarios, str | os.PathLike) else scenarios
        if not names:
            raise UsageError("Name at least one scenario.")
        self.metadata = _DRAWING | {"autoreset_mode": AutoresetMode.SAME_STEP, "one_scene": True}
        self.render_mode = render_mode
        limits = Control(**control)
        sources = [_Source.named(name, flow, end, limits) for name in names]
        self.notices = [notice for source in sources for notice in source.notices]
        """Which signals keep their plan, and why."""
        if draw is not None and (draw < 1 or len({source.size for source in sources}) > 1):
            raise UsageError("draw must be at least 1, and its scenarios equal in their signals.")
        groups = [sources] * draw if draw else [[source] for source in sources]
        self._networks = [_Network(group, limits, scored) for group in groups]
        self.episode_steps = math.ceil(max(source.seconds for source in sources) / limits.interval)
        """The decisions of each signal in the longest scenario."""
        self.scores: list[Score] = []
        """If `scored`, the score of every episode that has ended."""
        ends = np.cumsum([network.size for network in self._networks]).tolist()
        self._rows = [slice(start, end) for start, end in pairwise([0, *ends])]
        self.num_envs = ends[-1]
        self._lanes = max(source.lanes for source in sources)
        self._phases = max(source.phases for source in sources)
        self.single_observation_space, self.single_action_space = spaces(self._lanes, self._phases)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        for network in self._networks:
            network.start_new(self.np_random)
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
                    network.start_new(self.np_random)
                    nested.apply(lambda part, rows=rows: part[rows].fill(0), seen)
                    _place(seen, rows, network.answer())
        return seen, rewards, np.zeros_like(over), over, info

    def render(self) -> tuple[Any, ...]:
        """One picture: the first scenario's largest junction, beside its existing plan."""
        return (self._networks[0].picture(),)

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

    def _blank(self) -> Observation:
        return observation.blank(self.num_envs, self._lanes, self._phases)


def _place(padded: Observation, rows: slice, part: Observation) -> None:
    for key, values in part.items():
        padded[key][rows, *map(slice, values.shape[1:])] = values


class Intersection(gym.Env[Observation, int]):
    """One signal, registered as `relive/TrafficSignal-v0`. Any others keep their own plans."""

    metadata = _DRAWING

    def __init__(
        self,
        scenario: PathLike = "demo",
        flow: PathLike | None = None,
        signal: str | None = None,
        *,
        end: float | None = None,
        render_mode: str | None = None,
        **control: Any,
    ) -> None:
        self.render_mode = render_mode
        chosen = () if signal is None else (str(signal),)
        limits = Control(signals=chosen, **control)
        source = _Source.named(scenario, flow, end, limits)
        self._network, self._shape = _Network([source], limits), (source.lanes, source.phases)
        if self._network.size != 1:
            raise UsageError(f"'{scenario}' has {self._network.size} signals. Name one as signal=.")
        self.observation_space, self.action_space = spaces(*self._shape)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._network.start_new(self.np_random)
        return self._padded(self._network.answer()), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._network.request([int(action)])
        seen, rewards, over = self._network.answer()
        return self._padded(seen), float(rewards[0]), False, over, {}

    def render(self) -> Any:
        """The junction, beside the same traffic under its existing plan."""
        return self._network.picture()

    def close(self) -> None:
        self._network.close()

    def _padded(self, part: Observation) -> Observation:
        seen = observation.blank(1, *self._shape)
        _place(seen, slice(1), part)
        return {key: values[0] for key, values in seen.items()}


def make_signals(num_envs: int = 1, **arguments: Any) -> Signals:
    """For `gymnasium.make_vec`. The scenarios decide how many sub-environments there are."""
    return Signals(**arguments)

"""From a running simulation's detectors and interlocks to observations and rewards."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relive.base.nested import Array
from relive.domains.traffic import observation
from relive.domains.traffic.detectors import Detectors
from relive.domains.traffic.interlock import Interlock
from relive.domains.traffic.observation import Timing
from relive.domains.traffic.signals import Control
from relive.domains.traffic.weighted_pressure import WeightedPressure

SHORT_QUEUE, DOUBLING_QUEUE, MOST_BACKLOG = 5, 15, 20  # Vehicles on one lane.


class Observer:
    """Arranges the detectors' and the interlocks' readings as `observation` describes."""

    def __init__(
        self,
        interlocks: Sequence[Interlock],
        detectors: Detectors,
        control: Control,
        pressure: WeightedPressure | None,
    ) -> None:
        """With a `pressure`, the mask allows only the phases within the margin of its best."""
        self._pressure = pressure
        self._interlocks, self._detectors, self._control = interlocks, detectors, control
        signals = [interlock.signal for interlock in interlocks]
        sizes = [len(signal.lanes) for signal in signals]
        self._shape = len(signals), max(sizes), max(len(signal.phases) for signal in signals)
        self._signal_of_row = np.repeat(np.arange(len(signals)), sizes)
        self._lane_of_row = np.concatenate([np.arange(size) for size in sizes])

        links = [(signal, link) for signal in signals for link in signal.links]
        greens = [
            (number, phase, "Gg".index(letter))
            for number, (signal, link) in enumerate(links)
            for phase, green in enumerate(signal.phases)
            if (letter := green.state[link.index_in_state]) in "Gg"
        ]
        self._green_links, phase, kind = np.array(greens).T
        row = detectors.links["row"][self._green_links]
        self._green_cells = np.ravel_multi_index(
            (self._signal_of_row[row], phase, self._lane_of_row[row], kind),
            observation.blank(*self._shape)["service"].shape,
        )
        self._clearances = np.zeros((len(signals), self._shape[2], self._shape[2]))
        self._exists = np.zeros((len(signals), self._shape[2]))
        for index, signal in enumerate(signals):
            count = len(signal.phases)
            self._exists[index, :count] = 1
            self._clearances[index, :count, :count] = signal.clearances

    def observe(self) -> dict[str, Array]:
        """What the signals' controllers see now."""
        detectors, seen = self._detectors, observation.blank(*self._shape)
        seen["lanes"][self._signal_of_row, self._lane_of_row] = detectors.lanes
        seen["backlog"][:, 0] = np.bincount(self._signal_of_row, self._backlog())
        service = seen["service"].reshape(-1)
        shares = detectors.links["share"][self._green_links]
        service[:] = np.bincount(self._green_cells, shares, service.size)

        states: list[Any] = []
        for index, lock in enumerate(self._interlocks):
            allowed = lock.allowed(self._control.interval)
            seen["action_mask"][index, : len(allowed)] = allowed
            left = lock.signal.phases[lock.phase].max_green - lock.green_for
            states.append((1, 1, lock.clearing_for, lock.locked_for, lock.green_for, left))
        current = np.arange(len(states)), np.array([lock.phase for lock in self._interlocks])
        seen["phases"][..., Timing.EXISTS] = self._exists
        seen["phases"][..., Timing.CLEARANCE] = self._clearances[current]
        seen["phases"][current] = states
        if self._pressure and self._control.margin is not None:
            scores = np.where(seen["action_mask"], self._pressure.scores()[..., -1], -np.inf)
            seen["action_mask"] &= scores >= scores.max(1, keepdims=True) - self._control.margin
        return seen

    def rewards(self) -> Array:
        """For each signal, of the kind that `Control.reward` names."""
        if self._control.reward == "queue":
            return -0.25 * np.bincount(self._signal_of_row, self._detectors.rows["queue"])
        if self._control.reward == "hours":
            hours = self._control.interval / 3600
            return -hours * np.bincount(self._signal_of_row, self._detectors.rows["lost"])
        in_sight = self._detectors.rows["lost"] - self._detectors.rows["backlog"]
        lost = in_sight + self._backlog()
        # A learner that looks a minute ahead would starve a long queue for the sake of two short
        # ones, so standing in a long queue counts for more.
        costs = lost + in_sight * np.maximum(lost - SHORT_QUEUE, 0) / DOUBLING_QUEUE
        # The logarithm makes a tenth less delay worth about as much at a quiet signal as at a
        # busy one, so that jams do not drown out everything else that there is to learn.
        return -0.25 * np.log1p(np.bincount(self._signal_of_row, costs) / 10)

    def _backlog(self) -> Array:
        """Capped, or else nothing that a signal does in a jam would show in its reward."""
        backlog: Array = self._detectors.rows["backlog"].clip(max=MOST_BACKLOG)
        return backlog

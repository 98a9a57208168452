"""Max-pressure control (Varaiya, 2013), made to weigh what a change of phase costs."""

from collections.abc import Sequence

import numpy as np

from relive.base.nested import Array
from relive.domains.traffic import detector_kernels
from relive.domains.traffic.detectors import Detectors
from relive.domains.traffic.interlock import Interlock
from relive.domains.traffic.signals import Signal
from relive.domains.traffic.timings import GREEN

METRES = 100.0
FARTHEST_WEIGHT = 0.3
LOYALTY = 0.15  # For each second of clearance, a rival needs this much more pressure.


class MaxPressure:
    """A link's pressure is the vehicles bound for it, the near ones counting most, less those
    that stand on its exit. It has the same sightings as the weighted pressure.
    """

    def __init__(self, interlocks: Sequence[Interlock], detectors: Detectors) -> None:
        self._interlocks, self._detectors = interlocks, detectors
        signals = [interlock.signal for interlock in interlocks]
        self._starts = np.cumsum([len(signal.links) for signal in signals])[:-1]
        self._greens = [_greens(signal) for signal in signals]

    def choose(self, interval: int) -> list[int]:
        """The phase that each signal should show for the next `interval` seconds."""
        pressures = np.maximum(self._approaching() - self._detectors.links["exit_queue"], 0)
        choices = []
        for lock, greens, links in zip(
            self._interlocks, self._greens, np.split(pressures, self._starts), strict=True
        ):
            phases = greens @ links
            phases[lock.phase] *= 1 + LOYALTY * (lock.signal.yellow + lock.signal.all_red)
            phases[lock.phase] += 1e-6  # With nobody waiting, stay.
            choices.append(int(np.where(lock.allowed(interval), phases, -1).argmax()))
        return choices

    def _approaching(self) -> Array:
        seen, totals = self._detectors.sightings(), np.zeros(len(self._detectors.links))
        near = (seen["metres"] < METRES) & ~seen["behind_green"] & ~seen["behind_red"]
        weights = near * seen["weight"] * (1 - (1 - FARTHEST_WEIGHT) * seen["metres"] / METRES)
        detector_kernels.bound_for(self._detectors.network, seen, weights, totals)
        return totals


def _greens(signal: Signal) -> Array:
    return np.array(
        [[p.state[link.index_in_state] in GREEN for link in signal.links] for p in signal.phases],
        float,
    )

"""Max-pressure control (Varaiya, 2013), made to weigh what a change of phase costs."""

from collections.abc import Sequence

import libsumo
import numpy as np

from relive.base.nested import Array
from relive.domains.traffic.detectors import Detectors
from relive.domains.traffic.interlock import Interlock
from relive.domains.traffic.signals import Signal
from relive.domains.traffic.timings import GREEN

METRES = 100.0
FARTHEST_WEIGHT = 0.3
LOYALTY = 0.15  # For each second of clearance, a rival needs this much more pressure.


class MaxPressure:
    """A link's pressure is the vehicles bound for it, the near ones counting most, less those
    that stand on its exit. It knows every vehicle's next turn, which no detector does.
    """

    def __init__(self, interlocks: Sequence[Interlock], detectors: Detectors) -> None:
        self._interlocks, self._detectors = interlocks, detectors
        signals = [interlock.signal for interlock in interlocks]
        links = [(signal.id, link.index_in_state) for signal in signals for link in signal.links]
        self._rows = {link: row for row, link in enumerate(links)}
        self._starts = np.cumsum([len(signal.links) for signal in signals])[:-1]
        self._greens = [_greens(signal) for signal in signals]

    def choose(self, interval: int) -> list[int]:
        """The phase that each signal should show for the next `interval` seconds."""
        pressures = np.maximum(self._approaching() - self._detectors.exit_queues, 0)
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
        weights = np.zeros(len(self._detectors.link_rows))
        for lane in self._detectors.approach_lanes:
            for vehicle in self._detectors.traffic.on(lane):
                for signal, link, metres, _ in libsumo.vehicle.getNextTLS(vehicle)[:1]:
                    if metres < METRES and (row := self._rows.get((signal, link))) is not None:
                        weights[row] += 1 - (1 - FARTHEST_WEIGHT) * metres / METRES
        return weights


def _greens(signal: Signal) -> Array:
    return np.array(
        [[p.state[link.index_in_state] in GREEN for link in signal.links] for p in signal.phases],
        float,
    )

"""What a controller is told about one signal, whatever its layout.

    lanes        [lanes, columns]       what each approach lane's detectors report
    service      [phases, lanes, 2]     the share of the lane's traffic to which the phase gives a
                                        green with the right of way, and one that must yield
    phases       [phases, columns]      the state of the interlock, as seen from each phase
    backlog      [1]                    vehicles held up beyond the detectors' sight
    action_mask  [phases]               the phases that may be requested now

Rows past a signal's own lanes and phases are zero. No detector could supply `backlog`: it explains
the reward while learning, and has no effect on which phase is chosen.
"""

from enum import IntEnum, auto

import numpy as np

from relive.base.nested import Array

BAND_ENDS = (12.0, 30.0, 55.0, 95.0)
"""Metres from the stop line. A fifth band goes on to the end of the detectors' reach."""
BANDS = len(BAND_ENDS) + 1


class Lane(IntEnum):
    """The columns of `lanes`."""

    VEHICLES = 0  # The first of one column a band.
    MOTION = BANDS  # Likewise: the sum of the vehicles' speeds, as fractions of the limit.
    STANDING = 2 * BANDS
    INSIDE = auto()  # Vehicles from this lane that are held up inside the junction.
    EXIT_JAM = auto()  # The share of the first metres of its exits that standing vehicles fill.
    WAITED = auto()  # Seconds for which the queue's head has stood.
    FLOW = auto()  # Vehicles a second, over the last minutes.
    LENGTH = auto()  # Metres that the detectors cover; zero marks padding.
    SPEED_LIMIT = auto()


class Timing(IntEnum):
    """The columns of `phases`. Times are in seconds."""

    EXISTS = 0
    CURRENT = auto()
    CLEARANCE = auto()  # Until this phase would be green.
    LOCKED = auto()
    GREEN_FOR = auto()
    GREEN_LEFT = auto()


LANE_COLUMNS, TIMING_COLUMNS = max(Lane) + 1, len(Timing)


def blank(signals: int, lanes: int, phases: int) -> dict[str, Array]:
    """An observation of zeros, with one row for each signal."""
    return {
        "action_mask": np.zeros((signals, phases), np.int8),
        "backlog": np.zeros((signals, 1), np.float32),
        "lanes": np.zeros((signals, lanes, LANE_COLUMNS), np.float32),
        "phases": np.zeros((signals, phases, TIMING_COLUMNS), np.float32),
        "service": np.zeros((signals, phases, lanes, 2), np.float32),
    }

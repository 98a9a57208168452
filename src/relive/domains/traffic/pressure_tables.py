"""The structured arrays on which the weighted pressure's kernels work."""

from typing import NamedTuple

import numpy as np

from relive.base.nested import Array
from relive.domains.traffic.detector_kernels import table_type

SIGNAL = table_type("phases phase", "green_for stuck_for", "wedging")
"""`stuck_for` is how long a vehicle that need not yield has stood inside the junction; `wedging`,
that one has stood there for long although its phase is over."""
WAY = table_type(
    "shown",
    "changed_at exit_room ring_ahead density_ahead clear_at moved_at claim rival_claim blocks",
    "follows_signal can_clear may_hold weaves crowded no_room denied hold",
)
"""Of a link.

- `shown` is its light in the current phase; `can_clear`, that a phase protects it.
- `weaves` says that it turns into a short road of several lanes; `crowded`, that one is in use.
- `denied` says that the head of its queue has had the phase but `no_room` on the exit.
- `claim` is how long that head has stood, or any that it keeps waiting in turn; `rival_claim`, the
  longest claim on the exit's road.
- `blocks` is the chance that the head is bound for this link, and cannot go.
"""
CONGESTION = table_type(
    real="occupancy spills_back ring density claim blocked holds_up holds_up_for "
    "before after onward ways_on",
    flags="at_edge",
)
"""Of a lane.

- `spills_back` is how jammed the signal before it finds it; `at_edge`, that no signal feeds it.
- `ring` is the occupancy of the emptiest lane on the fullest ring through it; `density`, the mean
  occupancy from it onwards.
- `claim` is the longest of the links that feed it.
- `blocked` is the chance that its head cannot go; `holds_up`, that it is the reason for another's;
  `holds_up_for`, the same weighted by the wait.
- The rest are what a pass of `measure_congestion` gathers.
"""
PHASE = table_type(
    real="clearance pedestrians expected skipped stranded wedged "
    "no_red_ahead no_yielder_ahead red_chance yielding_chance"
)
"""Two inputs, then what `weigh` keeps: the flow that the phase serves, the vehicles that it leaves
inside the junction, and the chances that a vehicle further up the lane holds up the next."""


class Tables(NamedTuple):
    """The signals' coefficients and states, beside the detectors' `Network`."""

    coefficients: Array
    """`[signals, names]`, in the order of `coefficients.names_for`."""
    signals: Array
    phases: Array
    """`[signals, phases]`"""
    ways: Array
    lights: Array
    """`[links, phases]`"""
    joins: Array
    """`[joins, 2]`: a link, and a lane of the next signal to which it leads."""
    congestion: Array
    features: Array
    """Those of the vehicle at hand."""
    sums: Array
    """`[signals, phases, 3, names + 1]`, by the light that the phase gives the vehicles. Those at
    `RED` are summed for the current phase only."""
    scores: Array
    """`[signals, phases, names + 1]`, the result."""


def empty_tables() -> Tables:
    """Those of no signal, which have the types of any others."""
    return Tables(
        coefficients=np.zeros((0, 0)),
        signals=np.zeros(0, SIGNAL),
        phases=np.zeros((0, 0), PHASE),
        ways=np.zeros(0, WAY),
        lights=np.zeros((0, 0), np.int64),
        joins=np.zeros((0, 2), np.int64),
        congestion=np.zeros(0, CONGESTION),
        features=np.zeros(0),
        sums=np.zeros((0, 0, 0, 0)),
        scores=np.zeros((0, 0, 0)),
    )

"""The coefficients of the weighted pressure: their names, the shipped ones, and a run's own."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from relive.base.errors import UsageError, suggest
from relive.base.nested import Array
from relive.domains.traffic.signals import Signal

Coefficients: TypeAlias = Mapping[str, Any]
"""A coefficient's name, with one value for all signals or a list for those listed as `signals`.
Whatever it leaves out is as shipped."""

DUE = 0, 2, 4, 7, 11, 18, 30
"""Seconds from the stop line. Each has a coefficient, and those between are interpolated."""
AGAINST_LOCK_UPS = (
    *("blocks a signal", "blocks a signal for long", "spills back"),
    *("overdue", "on a ring", "feeds a ring", "enters a jam"),
    *("blocked", "holds up a lane", "holds up a lane for long"),
)
VEHICLE_FEATURES = (
    *(f"due in {seconds} s" for seconds in DUE),
    *("motion", "cannot stop", "speed limit", "may turn off", "imputed"),
    *("stalled", "unchanged for", "missed a green", "lane full", "exit jam", "exit full"),
    *("behind a green", "behind a red", "red ahead"),
    *AGAINST_LOCK_UPS,
)
"""Each has one coefficient for a vehicle whose green goes on, and one for a vehicle that waits."""
GENERAL = (
    *(f"{kind}: {name}" for kind in ("flowing", "waiting") for name in VEHICLE_FEATURES),
    *("change: clearance", "change: gains priority", "change: loses priority"),
    *("behind a red turn", "behind a yielder", "yields", "yields: to how many"),
    *("recent flow", "pedestrian", "strands: skips their phase", "strands: others"),
    "strands: wedged",
    *("stay: empty", "stay", "stay: green for", "stay: waiting at red", "stay: phases"),
)
"""Those that mean the same at any signal."""
SET = tuple(name for name in GENERAL if name.endswith((*AGAINST_LOCK_UPS, "wedged")))
"""Lock-ups are too rare and too far off to learn from, so these are not fitted."""
OF_A_PHASE = "start", "stay", "green for"
OF_A_LANE = "flowing", "waiting", "distance"
_LOCAL = re.compile(rf"phase \d+: ({'|'.join(OF_A_PHASE)})|lane \d+: ({'|'.join(OF_A_LANE)})")
LARGEST = 20.0


def shipped_file(routes: bool) -> Path:
    """The coefficients that were fitted with or without the vehicles' routes."""
    return Path(__file__).with_name("pressure-routes.json" if routes else "pressure.json")


def names_for(signals: Sequence[Signal]) -> list[str]:
    """The general coefficients, then those of each phase and each lane, which are shipped as 0."""
    phases = range(max(len(signal.phases) for signal in signals))
    lanes = range(max(len(signal.lanes) for signal in signals))
    return [
        *GENERAL,
        *(f"phase {phase}: {kind}" for phase in phases for kind in OF_A_PHASE),
        *(f"lane {lane}: {kind}" for lane in lanes for kind in OF_A_LANE),
    ]


def key_of(signal: Signal) -> str:
    """A signal's own coefficients hold only for its id with these lanes and phases."""
    layout = " ".join([*signal.lanes, *(phase.state for phase in signal.phases)])
    return f"{signal.id} {zlib.crc32(layout.encode()):08x}"


def unadapted(signals: Sequence[Signal], coefficients: Coefficients) -> list[str]:
    """A notice, if these coefficients are for particular signals and leave some of these out."""
    adapted = coefficients.get("signals")
    if not adapted or not (new := [s.id for s in signals if key_of(s) not in adapted]):
        return []
    return [
        f"The run was not adapted to {len(new)} of the signals, such as '{new[0]}', or "
        "their lanes or phases have changed since. They have the shipped coefficients."
    ]


def to_table(signals: Sequence[Signal], coefficients: Coefficients, routes: bool) -> Array:
    """`[signals, names]`."""
    shipped, names = json.loads(shipped_file(routes).read_text()), names_for(signals)
    table = np.tile([float(shipped.get(name, 0)) for name in names], (len(signals), 1))
    listed = {key: place for place, key in enumerate(coefficients.get("signals", ()))}
    places = np.array([listed.get(key_of(signal), -1) for signal in signals])
    for name in coefficients.keys() - {"signals"}:
        values = _checked(name, coefficients[name], len(listed))
        if name in names and values.ndim:
            table[places >= 0, names.index(name)] = values[places[places >= 0]]
        elif name in names:
            table[:, names.index(name)] = values
    return table


def from_table(signals: Sequence[Signal], table: Array) -> Coefficients:
    """The inverse of `to_table`, to three decimals."""
    columns = zip(names_for(signals), table.round(3).T.tolist(), strict=True)
    return {"signals": list(map(key_of, signals)), **dict(columns)}


def merged(earlier: Coefficients, own: Coefficients, routes: bool) -> Coefficients:
    """`own`, as `from_table` gives them, followed by the other signals that `earlier` lists."""
    listed, shipped = earlier.get("signals", ()), json.loads(shipped_file(routes).read_text())
    places = [place for place, key in enumerate(listed) if key not in own["signals"]]
    if not places:
        return own
    result = {"signals": own["signals"] + [listed[place] for place in places]}
    for name in [name for name in {**own, **earlier} if name != "signals"]:
        others = np.broadcast_to(earlier.get(name, shipped.get(name, 0.0)), len(listed))
        result[name] = own.get(name, [0.0] * len(own["signals"])) + others[places].tolist()
    return result


def _checked(name: str, given: Any, signals: int) -> Array:
    if name not in GENERAL and not _LOCAL.fullmatch(name):
        raise UsageError(f"There is no coefficient '{name}'. {suggest(name, GENERAL)}")
    values = np.array(given, object)
    fits = all(isinstance(value, int | float) and abs(value) <= LARGEST for value in values.flat)
    if not fits or values.shape not in ((), (signals,)):
        raise UsageError(
            f"The coefficient '{name}' must be a number from -{LARGEST:g} to {LARGEST:g}, "
            "or one for each of the listed signals."
        )
    return values.astype(float)

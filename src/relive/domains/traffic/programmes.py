"""Reading the signals and their programmes from the network that SUMO has loaded."""

from collections.abc import Iterator

import libsumo

from relive.base.errors import UsageError, suggest
from relive.domains.traffic.roads import is_internal, next_lanes, vehicle_links
from relive.domains.traffic.signals import Control, Signal
from relive.domains.traffic.timings import Stage, UnsupportedPlanError


def read_signals(control: Control) -> tuple[list[Signal], dict[str, str]]:
    """The signals to control, and for each that has to keep its plan, the reason."""
    known = libsumo.trafficlight.getIDList()
    if not known:
        raise UsageError("The network has no traffic signals.")
    signals, left_out = [], {}
    for id in dict.fromkeys(control.signals or known):
        if id not in known:
            raise UsageError(f"The network has no signal '{id}'. {suggest(id, known)}")
        try:
            signals.append(_signal(id, control))
        except UnsupportedPlanError as reason:
            if control.signals:
                raise UsageError(f"Signal '{id}' cannot be controlled: {reason}.") from None
            left_out[id] = str(reason)
    if not signals:
        id, why = next(iter(left_out.items()))
        raise UsageError(f"No signal can be controlled. '{id}' keeps its plan, as {why}.")
    return signals, left_out


def _signal(id: str, control: Control) -> Signal:
    lights = libsumo.trafficlight
    (logic,) = (p for p in lights.getAllProgramLogics(id) if p.programID == lights.getProgram(id))
    if logic.type == libsumo.TRAFFICLIGHT_TYPE_NEMA:
        raise UnsupportedPlanError("it is a NEMA controller")
    links = list(vehicle_links(id))
    if not logic.phases or not links:
        raise UnsupportedPlanError("it has fewer than two green phases to choose from")
    adapts = logic.type != libsumo.TRAFFICLIGHT_TYPE_STATIC
    plan = [
        Stage(s.state, s.duration, s.minDur, s.maxDur, adapts and s.minDur == s.maxDur)
        for s in logic.phases
    ]
    used = {index for index, ways in enumerate(lights.getControlledLinks(id)) if ways}
    crossings = used - {link.index_in_state for link in links}
    return Signal.from_plan(id, links, plan, control, crossings=crossings, foes=set(_foes(id)))


def _foes(id: str) -> Iterator[tuple[int, int]]:
    """The pairs of a signal's links whose paths cross or merge."""
    paths: dict[str, set[int]] = {}
    for index, ways in enumerate(libsumo.trafficlight.getControlledLinks(id)):
        for start, end, via in ways:
            if is_internal(start):  # A crossing, which a second signal may guard from its far end.
                paths.setdefault(end if _is_crossing(end) else start, set()).add(index)
            while is_internal(via):
                paths.setdefault(via, set()).add(index)
                (via,) = next_lanes(via)
    for lane, own in paths.items():
        for foe in libsumo.lane.getInternalFoes(lane):
            for other in paths.get(foe, ()):
                yield from (pair for one in own for pair in ((one, other), (other, one)))


def _is_crossing(lane: str) -> bool:
    """SUMO names a crossing's lane `:JUNCTION_cN_0`."""
    return lane.split("_")[-2].startswith("c")

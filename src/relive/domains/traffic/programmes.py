"""Reading the signals and their programmes from the network that SUMO has loaded."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import libsumo

from relive.base.errors import UsageError, suggest
from relive.domains.traffic.monitor import Line, Monitor, Rules
from relive.domains.traffic.roads import is_crossing, is_internal, junction_lanes, vehicle_links
from relive.domains.traffic.signals import Control, Signal
from relive.domains.traffic.timings import Stage, UnsupportedPlanError


class Inventory(NamedTuple):
    """The signals that the user has chosen, or else all."""

    controlled: list[Signal]
    kept: dict[str, str]
    """For each that has to keep its plan, the reason."""
    monitors: dict[str, Monitor]


def read_signals(
    control: Control,
    timetables: Mapping[str, Sequence[str]],
    fixed_lines: Collection[tuple[str, str, int]],
    own_plans: bool,
) -> Inventory:
    """`timetables` has the programmes of those signals that switch between several.

    With `own_plans`, the monitors hold a signal to its plan alone, and not to `control`.
    """
    lights = libsumo.trafficlight
    known = lights.getIDList()
    if not known:
        raise UsageError("The network has no traffic signals.")
    found = Inventory([], {}, {})
    for id in dict.fromkeys(control.signals or known):
        if id not in known:
            raise UsageError(f"The network has no signal '{id}'. {suggest(id, known)}")
        logics = {logic.programID: logic for logic in lights.getAllProgramLogics(id)}
        running = [logics.get(name) for name in timetables.get(id, [lights.getProgram(id)])]
        try:
            plans = [_plan(id, logic, fixed_lines) for logic in running]
            signal = _signal(id, plans, control)
        except UnsupportedPlanError as reason:
            if control.signals:
                raise UsageError(f"Signal '{id}' cannot be controlled: {reason}.") from None
            found.kept[id] = str(reason)
            found.monitors[id] = _monitor(id, [], control)
        else:
            found.controlled.append(signal)
            # A timetable's switch may cut into any line of a plan, and is the user's own doing.
            judged = [] if own_plans and len(plans) > 1 else plans
            found.monitors[id] = _monitor(id, judged, Control() if own_plans else control)
    return found


def _plan(id: str, logic: Any, fixed_lines: Collection[tuple[str, str, int]]) -> list[Stage]:
    """The lines of a programme's cycle, in the order in which SUMO shows them."""
    if logic is None or logic.programID == "off":
        raise UnsupportedPlanError("it is switched off for some of the time")
    if logic.type == libsumo.TRAFFICLIGHT_TYPE_NEMA:
        raise UnsupportedPlanError("it is a NEMA controller")
    if not logic.phases or not list(vehicle_links(id)):
        raise UnsupportedPlanError("it has fewer than two green phases to choose from")
    adapts, lines = logic.type != libsumo.TRAFFICLIGHT_TYPE_STATIC, logic.phases
    order, place = [], logic.currentPhaseIndex
    while place not in order:
        order.append(place)
        following = [other for other in lines[place].next if other >= 0]
        if adapts and len(set(following)) > 1:
            raise UnsupportedPlanError("its plan branches, by several values of `next`")
        place = following[0] if following else (place + 1) % len(lines)
    cycle = order[order.index(place) :]
    first, plan = cycle.index(min(cycle)), []
    for place in cycle[first:] + cycle[:first]:
        line, named = lines[place], (id, logic.programID, place) in fixed_lines
        fixed = (adapts or named) and line.minDur == line.maxDur
        plan.append(Stage(line.state, line.duration, line.minDur, line.maxDur, fixed))
    return plan


def _signal(id: str, plans: Sequence[list[Stage]], control: Control) -> Signal:
    links, crossings, foes = list(vehicle_links(id)), _crossings(id), set(_foes(id))
    return Signal.from_plan(
        id, links, plans[0], control, crossings=crossings, foes=foes, later_plans=plans[1:]
    )


def _monitor(id: str, plans: Sequence[list[Stage]], control: Control) -> Monitor:
    lines = [
        [Line(s.state, min(s.shortest, s.duration), max(s.longest, s.duration), s.fixed) for s in p]
        for p in plans
    ]
    rules = Rules(*(getattr(control, name) for name in Rules._fields))
    return Monitor(lines, _crossings(id), rules, libsumo.simulation.getDeltaT())


def _crossings(id: str) -> set[int]:
    """The links of a signal that are for pedestrians. They start inside the junction."""
    links = enumerate(libsumo.trafficlight.getControlledLinks(id))
    return {index for index, ways in links if ways and all(is_internal(way[0]) for way in ways)}


def _foes(id: str) -> Iterator[tuple[int, int]]:
    """The pairs of a signal's links whose paths cross or merge."""
    paths: dict[str, set[int]] = {}
    for index, ways in enumerate(libsumo.trafficlight.getControlledLinks(id)):
        for start, end, via in ways:
            if is_internal(start):  # A crossing, which a second signal may guard from its far end.
                paths.setdefault(end if is_crossing(end) else start, set()).add(index)
            for lane in junction_lanes(via):
                paths.setdefault(lane, set()).add(index)
    for lane, own in paths.items():
        for foe in libsumo.lane.getInternalFoes(lane):
            for other in paths.get(foe, ()):
                yield from (pair for one in own for pair in ((one, other), (other, one)))

"""Reads a scene from the running simulation."""

import libsumo
import numpy as np

from relive.base.nested import Array
from relive.domains.traffic.roads import is_internal
from relive.domains.traffic.scene import RADIUS, Junction, Shape, Snapshot


def junction(signal: str) -> Junction:
    """The lanes around a signal."""
    lane = libsumo.lane
    links = [
        (index, lane.getShape(via or end) if via or is_internal(end) else _joining(start, end))
        for index, ways in enumerate(libsumo.trafficlight.getControlledLinks(signal))
        for start, end, via in ways
    ]
    centre = np.mean([shape[0] for _, shape in links], 0)
    lanes = [
        (shape, lane.getWidth(id))
        for id in lane.getIDList()
        if not (is_internal(id) and id.split("_")[-2].startswith("w"))  # A walking area.
        and (np.min(shape := lane.getShape(id), 0) < centre + RADIUS).all()
        and (np.max(shape, 0) > centre - RADIUS).all()
    ]
    return Junction(signal, tuple(centre.tolist()), lanes, links)


def snapshot(junction: Junction, seconds: float) -> Snapshot:
    """The lights and the traffic in the picture."""

    def in_view(rows: list[tuple[float, ...]], columns: int) -> Array:
        table = np.array(rows).reshape(-1, columns)
        near: Array = table[(abs(table[:, :2] - junction.centre) < RADIUS + 20).all(1)]
        return near

    car, person = libsumo.vehicle, libsumo.person
    vehicles = [
        (*car.getPosition(id), car.getAngle(id), car.getLength(id), car.getSpeed(id))
        for id in car.getIDList()
    ]
    walking = [person.getPosition(id) for id in person.getIDList() if not person.getVehicle(id)]
    state = libsumo.trafficlight.getRedYellowGreenState(junction.signal)
    return Snapshot(seconds, state, in_view(vehicles, 5), in_view(walking, 2))


def _joining(start: str, end: str) -> Shape:
    """For a network without lanes inside its junctions."""
    return libsumo.lane.getShape(start)[-1], libsumo.lane.getShape(end)[0]

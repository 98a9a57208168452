"""The trips of vehicles without a tripinfo device, which SUMO does not record."""

import libsumo

from relive.domains.traffic.scores import Trip


class UnrecordedTrips:
    """Reads from those vehicles, at every step, what the device would have written at the end."""

    def __init__(self) -> None:
        self._trips: dict[str, Trip] = {}
        self._driving: dict[str, bool] = {}  # Whether each could arrive within the next step.
        self._step = libsumo.simulation.getDeltaT()
        self._follow(libsumo.vehicle.getIDList())  # A saved state has some on the road already.

    def see_step(self) -> None:
        """Call after each step of the simulation."""
        for id in libsumo.simulation.getArrivedIDList() if self._driving else ():
            if id in self._driving:
                arrived = self._driving.pop(id)
                self._trips[id] = self._trips[id]._replace(arrived=arrived, removed=not arrived)
        self._follow(libsumo.simulation.getDepartedIDList())

    def forget(self, id: str) -> None:
        """Leave out a vehicle that relive itself removes."""
        self._trips.pop(id, None)
        self._driving.pop(id, None)

    def trips(self) -> list[Trip]:
        """Of all such vehicles that were due, whether they got in or not."""
        pending = filter(_is_unrecorded, libsumo.simulation.getPendingVehicles())
        waits = map(libsumo.vehicle.getDepartDelay, pending)
        return [*self._trips.values(), *(Trip(wait, wait, departed=False) for wait in waits)]

    def _follow(self, departed: tuple[str, ...]) -> None:
        vehicle, now = libsumo.vehicle, libsumo.simulation.getTime()
        for id in [*self._driving, *filter(_is_unrecorded, departed)]:
            wait, seconds = vehicle.getDepartDelay(id), now - vehicle.getDeparture(id)
            self._trips[id] = Trip(wait + vehicle.getTimeLoss(id), wait + seconds)
            self._driving[id] = self._is_arriving(id)

    def _is_arriving(self, id: str) -> bool:
        vehicle = libsumo.vehicle
        if not vehicle.getLaneID(id):  # It is parked, or being teleported.
            return False
        last = vehicle.getRoute(id)[-1]
        reach = (vehicle.getSpeed(id) + vehicle.getAccel(id) * self._step) * self._step
        return bool(
            vehicle.getRoadID(id) == last or 0 <= vehicle.getDrivingDistance(id, last, 0) <= reach
        )


def _is_unrecorded(id: str) -> bool:
    return bool(libsumo.vehicle.getParameter(id, "has.tripinfo.device") != "true")

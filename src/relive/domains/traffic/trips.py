"""The trips that SUMO does not record: without a tripinfo device, or removed before entering."""

import libsumo

from relive.domains.traffic.scores import Trip


class UnrecordedTrips:
    """Reads from those vehicles, at every step, what the device would have written at the end."""

    def __init__(self) -> None:
        self._trips: dict[str, Trip] = {}
        self._driving: dict[str, bool] = {}  # Whether each could arrive within the next step.
        self._due: dict[str, float] = {}  # Since when each has waited to enter.
        self._dropped: list[float] = []  # The waits of those that SUMO removed meanwhile.
        self._discarded_before = _discarded()
        self._step = libsumo.simulation.getDeltaT()
        self._follow(libsumo.vehicle.getIDList())  # A saved state has some on the road already.

    def see_step(self) -> None:
        """Call after each step of the simulation."""
        for id in libsumo.simulation.getArrivedIDList() if self._driving else ():
            if id in self._driving:
                arrived = self._driving.pop(id)
                self._trips[id] = self._trips[id]._replace(arrived=arrived, removed=not arrived)
        departed, now = libsumo.simulation.getDepartedIDList(), libsumo.simulation.getTime()
        waiting = {
            id: self._due.pop(id, now - self._step)
            for id in libsumo.simulation.getPendingVehicles()
        }
        self._dropped += [now - due for id, due in self._due.items() if id not in departed]
        self._due = waiting
        self._follow(departed)

    def forget(self, id: str) -> None:
        """Leave out a vehicle that relive itself removes."""
        self._trips.pop(id, None)
        self._driving.pop(id, None)

    def trips(self) -> list[Trip]:
        """Of all such vehicles that were due, whether they got in or not."""
        pending = filter(_is_unrecorded, libsumo.simulation.getPendingVehicles())
        waits = map(libsumo.vehicle.getDepartDelay, pending)
        dropped = self._dropped.copy()
        # Scaling the demand down and skipping invalid routes discard vehicles that were not due.
        option = libsumo.simulation.getOption
        if float(option("scale")) == 1 and option("ignore-route-errors") != "true":
            dropped += [0.0] * (_discarded() - self._discarded_before - len(dropped))
        return [
            *self._trips.values(),
            *(Trip(wait, wait, departed=False) for wait in waits),
            *(Trip(wait, wait, departed=False, removed=True) for wait in dropped),
        ]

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


def _discarded() -> int:
    """The vehicles that were loaded and are gone without having entered."""
    loaded, inserted, running = (
        int(libsumo.simulation.getParameter("", f"stats.vehicles.{name}"))
        for name in ("loaded", "inserted", "running")
    )
    return loaded - inserted - (len(libsumo.vehicle.getLoadedIDList()) - running)


def _is_unrecorded(id: str) -> bool:
    return bool(libsumo.vehicle.getParameter(id, "has.tripinfo.device") != "true")

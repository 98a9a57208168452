"""The figures of one episode. Every vehicle that was due counts, whether it got through or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.domains.traffic.signals import Signal, road_of


@dataclass(frozen=True)
class Score:
    """How well one episode went."""

    delay: float
    """Mean seconds lost against free flow, the wait to enter the network included."""
    travel_time: float
    vehicles: int
    unfinished: int
    never_inserted: int
    queue: float
    """Mean number of vehicles that stand at the controlled signals."""
    teleports: int
    collisions: int
    approaches: dict[str, dict[str, float]]
    """For each road that ends at a signal: `lost_hours`, `mean_queue` and `max_queue`."""


class Approaches:
    """Adds up the lanes' readings over an episode, by road."""

    def __init__(self, signals: Sequence[Signal]) -> None:
        roads = [road_of(lane) for signal in signals for lane in signal.lanes]
        self._names, self._road_of_row = np.unique(roads, return_inverse=True)
        self._lost, self._queued, self._longest = np.zeros((3, len(self._names)))
        self._seconds = 0.0

    def add(self, lost: Array, queues: Array, seconds: float) -> None:
        """Count the detectors' readings as having held for `seconds`."""
        queues = np.bincount(self._road_of_row, queues)
        self._lost += np.bincount(self._road_of_row, lost) * seconds
        self._queued += queues * seconds
        self._longest = np.maximum(self._longest, queues)
        self._seconds += seconds

    def summary(self) -> dict[str, dict[str, float]]:
        """By road: `lost_hours`, `mean_queue` and `max_queue`."""
        columns = np.stack([self._lost / 3600, self._queued / self._seconds, self._longest], 1)
        return {
            name: dict(zip(("lost_hours", "mean_queue", "max_queue"), row, strict=True))
            for name, row in zip(self._names.tolist(), columns.tolist(), strict=True)
        }


def score_trips(trips: Path, approaches: Approaches, teleports: int, collisions: int) -> Score:
    """Score SUMO's trip records, which must include unfinished and undeparted vehicles."""
    vehicles = unfinished = never_inserted = 0
    delay = travel_time = 0.0
    for _, trip in ElementTree.iterparse(trips):
        if trip.tag == "tripinfo":
            wait = float(trip.attrib["departDelay"])
            delay += wait + float(trip.attrib["timeLoss"])
            travel_time += wait + float(trip.attrib["duration"])
            vehicles += 1
            if float(trip.attrib["depart"]) < 0:
                never_inserted += 1
            elif float(trip.attrib["arrival"]) < 0:
                unfinished += 1
            trip.clear()
    if not vehicles:
        raise UsageError("No vehicle sets off between the scenario's begin and its end.")
    by_road = approaches.summary()
    return Score(
        delay=delay / vehicles,
        travel_time=travel_time / vehicles,
        vehicles=vehicles,
        unfinished=unfinished,
        never_inserted=never_inserted,
        queue=sum(road["mean_queue"] for road in by_road.values()),
        teleports=teleports,
        collisions=collisions,
        approaches=by_road,
    )

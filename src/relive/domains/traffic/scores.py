"""The figures of one episode. Every vehicle that was due counts, whether it got through or not."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.domains.traffic.monitor import Findings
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
    pedestrians: int = 0
    pedestrians_arrived: int = 0
    pedestrian_delay: float = 0.0
    left_waiting: int = 0
    """Vehicles and pedestrians that, at the end, have stood for longer than any red may last."""
    shortest_clearance: float | None = None
    """Seconds from one green to a conflicting one; None if that never happened."""
    longest_red: float = 0.0
    violations: dict[str, int] = field(default_factory=dict)
    """How often each limit was broken at each signal."""
    notices: tuple[str, ...] = ()
    removed: int = 0
    """Those unfinished or never inserted that SUMO removed, as a calibrator or vaporizer does."""

    @property
    def road_user_delay(self) -> float:
        """The mean over vehicles and pedestrians together."""
        share = self.pedestrians / (self.pedestrians + self.vehicles)
        return self.delay + share * (self.pedestrian_delay - self.delay)


class Trip(NamedTuple):
    """Of a vehicle or a pedestrian, in seconds from when it was due."""

    delay: float
    seconds: float
    departed: bool = True
    arrived: bool = False
    removed: bool = False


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


def score_episode(
    trips: Path,
    unrecorded: Sequence[Trip],
    approaches: Approaches,
    findings: Mapping[str, Findings],
    counts: Mapping[str, int],
    left_waiting: int,
    unroutable: Sequence[str],
) -> Score:
    """`trips` are SUMO's records, unfinished and undeparted ones included; `counts` its totals."""
    vehicles, people = _read_trips(trips, set(unroutable))
    vehicles += unrecorded
    if not vehicles:
        raise UsageError("No vehicle sets off between the scenario's begin and its end.")
    departed = sum(trip.departed for trip in vehicles)
    notices = []
    if unroutable:
        names = ", ".join(f"'{id}'" for id in unroutable[:5]) + ", ..." * (len(unroutable) > 5)
        notices.append(f"Trips without a valid route are left out: {len(unroutable)} ({names}).")
    by_road, lights = approaches.summary(), findings.values()
    clearance = min(found.shortest_clearance for found in lights)
    return Score(
        delay=fmean(trip.delay for trip in vehicles),
        travel_time=fmean(trip.seconds for trip in vehicles),
        vehicles=len(vehicles),
        unfinished=departed - sum(trip.arrived for trip in vehicles),
        never_inserted=len(vehicles) - departed,
        queue=sum(road["mean_queue"] for road in by_road.values()),
        teleports=counts["teleports"],
        collisions=counts["collisions"],
        approaches=by_road,
        pedestrians=len(people),
        pedestrians_arrived=sum(trip.arrived for trip in people),
        pedestrian_delay=fmean(trip.delay for trip in people) if people else 0.0,
        left_waiting=left_waiting,
        shortest_clearance=None if math.isinf(clearance) else round(clearance, 3),
        longest_red=round(max(found.longest_red for found in lights), 3),
        violations={
            f"{kind} at '{id}'": count
            for id, found in findings.items()
            for kind, count in found.violations.items()
        },
        notices=tuple(notices),
        removed=sum(trip.removed for trip in vehicles),
    )


def _read_trips(path: Path, left_out: Collection[str]) -> tuple[list[Trip], list[Trip]]:
    """Of the vehicles, and of the people who have begun a walk."""
    vehicles, people = [], []
    for _, record in ElementTree.iterparse(path):
        if record.tag == "tripinfo" and record.get("id") not in left_out:
            wait, lost, seconds, depart, arrival = _numbers(
                record, "departDelay", "timeLoss", "duration", "depart", "arrival"
            )
            # SUMO gives the moment of a removal as the arrival.
            removed = arrival >= 0 and bool(record.get("vaporized"))
            arrived = arrival >= 0 and not removed
            vehicles.append(Trip(wait + lost, wait + seconds, depart >= 0, arrived, removed))
        elif record.tag == "personinfo":
            names = "depart", "arrival", "duration", "timeLoss", "waitingTime"
            walks = np.array([_numbers(walk, *names) for walk in record.iterfind("walk")])
            if len(walks) and len(walks := walks[walks[:, 0] >= 0]):
                # SUMO gives an unfinished walk no time loss, only the time that it has stood.
                lost, arrived = walks[:, 3:].max(1).sum(), bool((walks[:, 1] >= 0).all())
                people.append(Trip(float(lost), walks[:, 2].sum(), True, arrived))
        if record.tag in ("tripinfo", "personinfo"):
            record.clear()
    return vehicles, people


def _numbers(record: ElementTree.Element, *names: str) -> list[float]:
    return [float(record.attrib[name]) for name in names]

"""Made-up streets and grids with varied junctions, plans and demand."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise, product
from random import Random

import numpy as np

from relive.domains.traffic.layout import CROSSING, Layout, Plan, Road, Trip, Turn, Walk, build
from relive.domains.traffic.plans import SATURATION_FLOW, phase_loads
from relive.domains.traffic.scenario import Scenario

MOST_LANES, MOST_PHASES = 16, 8
EAST, NORTH, WEST, SOUTH = range(4)
U_TURN, RIGHT, STRAIGHT, LEFT = range(4)  # From arm a, turn t leaves by arm (a + t) % 4.
SIDE = (LEFT, U_TURN)
CLEARANCES = (3, 0), (3, 0), (3, 0), (4, 0), (5, 0), (3, 2), (3, 2)  # Yellow and all-red.
# Loads: the share of its time for which a street's busiest junction would have to show green.
USUAL_LOADS, JAM_LOADS = (0.12, 0.72), (0.72, 1.4)
STREET_BLOCKS, CITY_BLOCKS = (70, 300), (45, 260)  # Metres between two junctions.
DISTRICTS = [(1, 1)] * 10 + [(1, 2), (1, 2), (1, 3), (1, 3), (1, 5), (2, 2), (2, 3), (3, 3)]
"""The rows and columns of a city's districts."""
VEHICLES = {
    "small": {"length": 4.3, "minGap": 1.5},
    "car": {"length": 5.0, "minGap": 2.5},
    "slow": {"length": 5.0, "minGap": 2.5, "accel": 2.0},
    "bus": {"length": 12.0, "minGap": 2.5, "accel": 1.2},
}


def generate(seed: int, signals: int = 1, seconds: int = 3600, *, jammed: bool = False) -> Scenario:
    """A town of separate streets, each with up to three signalled junctions."""
    random, layout = Random(seed), Layout(vehicles=VEHICLES)
    while missing := signals - len(layout.plans):
        length = min(missing, random.choice([1, 1, 1, 2, 3]))
        street = _District(layout, random, 1, length, uneven=False)
        street.add_traffic(seconds, random.uniform(*(JAM_LOADS if jammed else USUAL_LOADS)))
    return build(layout, f"generated:{seed}", seconds)


def generate_grid(seed: int, rows: int, columns: int, seconds: int = 3600) -> Scenario:
    """One connected grid of uneven junctions, the busiest of them at 50 to 90% of its capacity."""
    random, layout = Random(seed), Layout(vehicles=VEHICLES)
    _District(layout, random, rows, columns).add_traffic(seconds, random.uniform(0.5, 0.9))
    return build(layout, f"grid:{rows}x{columns}:{seed}", seconds)


def generate_city(seed: int, signals: int, seconds: int, *, varied: bool = False) -> Scenario:
    """Separate junctions, corridors and grids, a fifth of them near or above their capacity, and
    some with pedestrians. If `varied`, they also differ in saturation flow and share of buses.
    """
    random, layout = Random(seed), Layout(vehicles=dict(VEHICLES))
    while missing := signals - len(layout.plans):
        shape = random.choice([shape for shape in DISTRICTS if math.prod(shape) <= missing])
        loads = JAM_LOADS if random.random() < 0.2 else USUAL_LOADS
        district = _District(layout, random, *shape)
        district.add_traffic(seconds, random.uniform(*loads), varied=varied)
        if random.random() < 0.15:
            district.add_pedestrians(seconds)
    return build(layout, f"city:{seed}", seconds)


FOR_TRAINING: dict[str, Callable[[int, int, int], Scenario]] = {
    "towns": generate,
    "jams": partial(generate, jammed=True),
    "cities": generate_city,
}
"""From a seed, a number of signals and the seconds of traffic to a scenario."""


class _District:
    """Junctions in rows from west to east, which it adds to a layout.

    An `uneven` one has shorter blocks, and mixes junctions with and without protected turns.
    """

    def __init__(
        self, layout: Layout, random: Random, rows: int, columns: int, *, uneven: bool = True
    ) -> None:
        self._layout, self._random = layout, random
        self._entries: dict[str, float] = {}  # How busy each way in is.
        self._choices: dict[str, dict[str, float]] = {}  # How likely each next road is.
        self._yielding: set[Turn] = set()
        protects = random.random() < 0.35
        self._speed = random.choice([8.33, 11.11, 13.89, 13.89, 13.89, 16.67, 19.44])
        self._lanes = random.choice([2, 3] if protects else [1, 1, 2, 2, 3])
        self._neighbours = self._place(rows, columns, CITY_BLOCKS if uneven else STREET_BLOCKS)
        self._junctions = list(self._neighbours)
        self._protected = {
            junction
            for junction in self._junctions
            if protects and not (uneven and rows * columns > 1 and random.random() < 0.4)
        }
        """The junctions at which left turns have lanes and phases of their own."""
        self._arms = {junction: self._add_arms(junction) for junction in self._junctions}
        for junction, roads in self._arms.items():
            protected = junction in self._protected
            layout.plans[junction] = self._plan(self._add_turns(roads, protected), protected)

    def _place(self, rows: int, columns: int, blocks: tuple[int, int]) -> dict[str, dict[int, str]]:
        """Add the junctions' nodes. Returns the junction that each of their arms leads to."""
        random, first = self._random, len(self._layout.plans)
        xs = [0.0, *accumulate(random.uniform(*blocks) for _ in range(columns))]
        ys = [0.0, *accumulate(random.uniform(*blocks) for _ in range(rows - 1))]
        neighbours: dict[str, dict[int, str]] = {}
        for number, (row, column) in enumerate(product(range(rows), range(columns)), first):
            junction, west, south = (f"J{number - back}" for back in (0, 1, columns))
            self._layout.nodes[junction] = xs[column], first * 1000.0 + ys[row]
            neighbours[junction] = {}
            if column:
                neighbours[junction][WEST], neighbours[west][EAST] = west, junction
            if row and (not column or random.random() < 0.8):  # Some streets do not go through.
                neighbours[junction][SOUTH], neighbours[south][NORTH] = south, junction
        return neighbours

    def _add_arms(self, junction: str) -> dict[int, tuple[str, str]]:
        """For each arm, the road in and the road out."""
        random, layout = self._random, self._layout
        neighbours, protected = self._neighbours[junction], junction in self._protected
        sides = [NORTH, SOUTH]
        loose = [side for side in sides if side not in neighbours]
        if loose and not protected and random.random() < 0.35:
            sides.remove(random.choice(loose))
        side_lanes = self._lanes if protected else random.randint(1, self._lanes)
        side_speed = random.choice([self._speed, min(self._speed, 13.89), 8.33])
        side_traffic = random.uniform(0.15, 1.1)
        arms = {}
        for arm in (EAST, WEST, *sides):
            speeds = [side_speed] * side_lanes if arm in sides else [self._speed] * self._lanes
            if arm in neighbours:
                far = neighbours[arm]
            else:
                far = f"{junction}{'ENWS'[arm]}"
                angle = arm * math.pi / 2 + random.uniform(-0.2, 0.2)
                metres = random.choice([random.uniform(50, 150), random.uniform(150, 320), 300])
                x, y = layout.nodes[junction]
                layout.nodes[far] = x + metres * math.cos(angle), y + metres * math.sin(angle)
                layout.roads[f"{junction}-{far}"] = Road(junction, far, speeds)
                busy = len(speeds) * random.lognormvariate(0, 0.5)
                self._entries[f"{far}-{junction}"] = busy * (side_traffic if arm in sides else 1)
            arms[arm] = self._add_approach(far, junction, speeds), f"{junction}-{far}"
        return arms

    def _add_approach(self, far: str, junction: str, speeds: list[float]) -> str:
        """Add the way in, which may widen by a lane. Returns the road at the stop line."""
        layout, road = self._layout, f"{far}-{junction}"
        if self._random.random() > 0.3:
            layout.roads[road] = Road(far, junction, speeds)
            return road
        start, end = np.array(layout.nodes[far]), np.array(layout.nodes[junction])
        share = min(0.6, self._random.uniform(20, 80) / math.dist(start, end))
        fork, wide, lanes = f"{road}.fork", f"{road}.wide", len(speeds)
        layout.nodes[fork] = tuple((end + share * (start - end)).tolist())
        layout.roads[road] = Road(far, fork, speeds)
        layout.roads[wide] = Road(fork, junction, [*speeds, speeds[0]])
        layout.turns[road, wide] = [(lane, lane) for lane in range(lanes)] + [(lanes - 1, lanes)]
        self._choices[road] = {wide: 1.0}
        if self._random.random() < 0.4:  # A side street joins there, and has to give way.
            east, north = (end - start) * 80 / math.dist(start, end)
            side, (x, y) = f"{road}.side", layout.nodes[fork]
            layout.nodes[side] = x + north, y - east
            layout.roads[side] = Road(side, fork, [7.0])
            layout.turns[side, wide] = [(0, 0)]
            self._choices[side] = {wide: 1.0}
            self._entries[side] = self._random.uniform(0.1, 0.8)
        return wide

    def _add_turns(
        self, arms: dict[int, tuple[str, str]], protected: bool
    ) -> dict[tuple[int, int], Turn]:
        """Mark the lanes of a junction. Returns its turns, by arm and direction."""
        random, layout = self._random, self._layout
        banned = {RIGHT} if protected and random.random() < 0.5 else set()
        if protected or random.random() < 0.6:
            banned.add(U_TURN)
        turns, unevenness = {}, random.choice([0.5, 1.0, 1.5])
        for arm, (road, _) in arms.items():
            ways = [way for way in range(4) if (arm + way) % 4 in arms and way not in banned]
            lanes = len(layout.roads[road].speeds)
            own_left = protected or (lanes > 1 and random.random() < 0.25 * lanes)
            self._choices[road] = {}
            for way in ways:
                turn = turns[arm, way] = road, arms[(arm + way) % 4][1]
                width = len(layout.roads[turn[1]].speeds)
                layout.turns[turn] = _lane_pairs(way, ways, lanes, width, own_left)
                usual = {STRAIGHT: 0.5 * len(layout.turns[turn]), U_TURN: 0.02}.get(way, 0.2)
                self._choices[road][turn[1]] = usual * random.lognormvariate(0, unevenness)
        return turns

    def _plan(self, turns: dict[tuple[int, int], Turn], protected: bool) -> Plan:
        random = self._random

        def green(arms: Sequence[int], ways: Sequence[int] = range(4)) -> frozenset[Turn]:
            return frozenset(turns[a, w] for a in arms for w in ways if (a, w) in turns)

        phases: list[frozenset[Turn]] = []
        overlaps = random.random() < 0.5
        for axis in (EAST, WEST), (NORTH, SOUTH):
            paired = [green(axis, (RIGHT, STRAIGHT)), green(axis, SIDE)]
            split = [green([arm]) for arm in axis]
            if not all(split):  # The stem of a T.
                (stem,) = (arm for arm in axis if green([arm]))
                phases.append(green(axis) | green([(stem - 1) % 4] * overlaps, [RIGHT]))
            elif protected:
                phases += random.choice([paired, paired, split, split] + 2 * [paired + split])
            elif random.random() < 0.1:
                phases += split
            else:
                leading = next(arm for arm in axis if (arm, LEFT) in turns)
                extra = random.choice([None, paired[1], paired[1], green([leading])])
                phases += [green(axis), extra] if extra else [green(axis)]
                self._yielding |= paired[1]
        greens = [(8 if phase <= self._yielding else 30, phase) for phase in phases]
        return Plan(greens, *random.choice(CLEARANCES))

    def add_traffic(self, seconds: int, load: float, *, varied: bool = False) -> None:
        """Poisson arrivals, each entry with a wave of its own."""
        random = self._random
        rate = load / self._load_of_one_vehicle_a_second()
        car = random.choice(["small", "car", "slow"])
        buses, rolling = random.choice([0, 0, 0.03]), random.random() < 0.5
        if varied:
            tau, buses = random.choice([1.0, 1.0, 1.0, 1.3, 1.7]), random.choice([0, 0.03, 0.12])
            self._layout.vehicles[f"{car}-{tau}"] = VEHICLES[car] | {"tau": tau}
            car, rate = f"{car}-{tau}", rate * 2 / (1 + tau) / (1 + buses)
        for entry, busy in self._entries.items():
            mean = rate * busy / sum(self._entries.values())
            swing, period = random.uniform(0, 0.7), random.choice([90, 400, 1500, 3600])
            shift, time = random.random(), 0.0
            while (time := time + random.expovariate(mean * (1 + swing))) < seconds:
                wave = 1 + swing * math.sin(2 * math.pi * (time / period + shift))
                if random.random() * (1 + swing) < wave:
                    vehicle = "bus" if random.random() < buses else car
                    self._layout.trips.append(Trip(time, self._route(entry), vehicle, rolling))

    def add_pedestrians(self, seconds: int) -> None:
        """Sidewalks, crossings and people. A crossing that no phase has room for gets its own."""
        random, layout = self._random, self._layout
        for junction, arms in self._arms.items():
            for road in (road for roads in arms.values() for road in roads):
                layout.roads[road] = layout.roads[road]._replace(sidewalk=True)
            layout.crossings += arms.values()
            plan, alone = layout.plans[junction], random.random() < 0.3
            greens, unserved = list(plan.greens), set()
            for arm, (way_in, _) in arms.items():
                across = {arms[other][0] for other in (arm, (arm + 2) % 4) if other in arms}
                free = [
                    phase
                    for phase, (length, turns) in enumerate(plan.greens)
                    if length > 10 and across.isdisjoint(start for start, _ in turns)
                ]
                if free and not (alone and len(greens) < MOST_PHASES):
                    greens[free[0]] = 10, greens[free[0]][1] | {(CROSSING, way_in)}
                else:
                    unserved.add((CROSSING, way_in))
            greens += [(8, frozenset(unserved))] if unserved else []
            layout.plans[junction] = plan._replace(greens=greens)
            rate, time = random.uniform(0.005, 0.08), 0.0
            while (time := time + random.expovariate(rate)) < seconds:
                start, end = random.sample(list(arms.values()), 2)
                layout.walks.append(Walk(time, start[0], end[1]))

    def _route(self, entry: str) -> list[str]:
        route = [entry]
        while choices := self._choices.get(route[-1]):
            route += self._random.choices(list(choices), list(choices.values()))
        return route

    def _load_of_one_vehicle_a_second(self, samples: int = 300) -> float:
        """The share of its time that the busiest junction would need."""
        entries = self._random.choices(list(self._entries), list(self._entries.values()), k=samples)
        counts = Counter(turn for entry in entries for turn in pairwise(self._route(entry)))
        loads = []
        for junction in self._junctions:
            phases = [turns for _, turns in self._layout.plans[junction].greens]
            lanes: dict[tuple[str, int], dict[Turn, float]] = {}
            for turn in sorted(frozenset[Turn]().union(*phases)):
                pairs = self._layout.turns[turn]
                flow = counts[turn] / samples / len(pairs) * (2 if turn in self._yielding else 1)
                for lane, _ in pairs:
                    lanes.setdefault((turn[0], lane), {})[turn] = flow
            serves = np.array([[p.issuperset(lane) for lane in lanes.values()] for p in phases])
            flows = np.array([sum(lane.values()) for lane in lanes.values()])
            loads.append(phase_loads(serves, flows / SATURATION_FLOW).sum())
        return float(max(loads))


def _lane_pairs(
    way: int, ways: Sequence[int], lanes: int, width: int, own_left: bool
) -> list[tuple[int, int]]:
    """Which of a road's `lanes` go this `way`, and into which of the exit's `width` lanes."""
    if way in SIDE:
        return [(lanes - 1, width - 1)]
    if way == STRAIGHT:
        used = lanes - (own_left and LEFT in ways)
    else:
        used = 1 if STRAIGHT in ways else max(1, lanes - 1)
    return [(lane, min(lane, width - 1)) for lane in range(used)]

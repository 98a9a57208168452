import numpy as np
import pytest

from relive.domains.traffic import congestion_kernels, detector_kernels, pressure_tables
from relive.domains.traffic.detector_kernels import EXIT_METRES, PROTECTED
from relive.domains.traffic.observation import LANE_COLUMNS, Lane


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    for name, kernel in list(vars(congestion_kernels).items()):
        if hasattr(kernel, "py_func"):
            monkeypatch.setattr(congestion_kernels, name, kernel.py_func)


def congestion(occupancies, next_lane, stood=None, inside=0):
    """Of green lanes with a signal and a link each, which leads to `next_lane` or out of town.

    The heads of the queues have `stood` for so many seconds, and one lane's link has a vehicle
    `inside` the junction, on red, for so long.
    """
    count, stood = len(occupancies), np.array(stood or [0] * len(occupancies))

    def table(kind):
        return np.zeros(count, kind).view(np.recarray)

    lanes, rows = np.zeros((count, LANE_COLUMNS)), table(detector_kernels.ROW)
    lanes[:, Lane.LENGTH], lanes[:, Lane.VEHICLES] = 70, 10 * np.array(occupancies)
    lanes[:, Lane.WAITED], rows.signal = stood, range(count)
    links, ways = table(detector_kernels.LINK), table(pressure_tables.WAY)
    links.row, links.share, links.light = range(count), 1, PROTECTED
    links.exit_free = [EXIT_METRES if k is None or occupancies[k] < 1 else 5 for k in next_lane]
    ways.exit_room, ways.may_hold, ways.shown, ways.moved_at = 1, True, PROTECTED, -stood
    if inside:
        links.held_inside[0], ways.shown[0], ways.clear_at[0] = 1, detector_kernels.RED, -inside
    tables = pressure_tables.empty_tables()._replace(
        joins=np.array([pair for pair in enumerate(next_lane) if pair[1] is not None]),
        ways=ways,
        congestion=table(pressure_tables.CONGESTION),
        signals=table(pressure_tables.SIGNAL),
    )
    network = detector_kernels.empty_network()._replace(
        lanes=lanes, links=links, rows=rows, links_of=np.arange(count)[:, None]
    )
    congestion_kernels.assess(network, tables, 0.0)
    return tables.congestion, ways


def test_a_ring_is_as_full_as_its_emptiest_lane_and_its_feeder_is_held():
    lanes, ways = congestion([1, 0.9, 0.6, 1, 1], [1, 2, 3, 0, 0])
    assert lanes.ring == pytest.approx([0.6, 0.6, 0.6, 0.6, 0])
    assert lanes.at_edge.tolist() == ways.hold.tolist() == [False] * 4 + [True]
    assert ways.ring_ahead[4] == pytest.approx(0.6)
    assert 0.6 < ways.density_ahead[4] < 1


def test_a_full_corridor_is_no_ring():
    lanes, ways = congestion([1, 1, 1, 0], [1, 2, 3, None])
    assert not lanes.ring.any()
    # Each lane counts for a third, and the way on from it for two.
    assert ways.density_ahead == pytest.approx([5 / 9, 1 / 3, 0, 0])


def test_the_lane_at_the_front_of_a_jam_inherits_the_longest_wait_behind_it():
    lanes, _ = congestion([1, 1, 1, 0], [1, 2, 3, None], stood=[70, 5, 5, 0])
    assert lanes.blocked.tolist() == [1, 1, 0, 0]
    assert lanes.holds_up_for.tolist() == [0, 0.5, 0.5, 0]


@pytest.mark.parametrize(("stood", "held"), [(50, [True, False]), (70, [False, True])])
def test_a_queue_that_has_waited_long_gets_the_next_room_at_each_merge_ahead(stood, held):
    # Lane 0 enters the district by way of 1, which merges with 3 into 4. Lane 2 feeds 3.
    _, ways = congestion([1, 1, 0, 1, 1], [1, 4, 3, 4, None], stood=[stood, 5, 0, 30, 5])
    assert ways.hold[[0, 3]].tolist() == held
    assert not ways.hold[1]


@pytest.mark.parametrize("seconds", [4, 10])
def test_a_vehicle_stuck_inside_holds_its_signal_and_hurries_the_next(seconds):
    lanes, ways = congestion([0, 1, 0, 0], [1, 2, 3, None], inside=seconds)
    assert ways.hold[0] == (seconds == 10)
    assert lanes.holds_up_for[1] == seconds / 20

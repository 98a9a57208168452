import numpy as np
import pytest

from relive.domains.traffic import detector_kernels, pressure_kernels
from relive.domains.traffic.observation import LANE_COLUMNS, Lane
from relive.domains.traffic.weighted_pressure import empty_tables

_measure = pressure_kernels._measure_congestion.py_func


def congestion(occupancies, next_lane):
    """Of lanes with one link each, which leads to `next_lane` or, if that is None, out of town."""
    lanes = np.zeros((len(occupancies), LANE_COLUMNS))
    lanes[:, Lane.LENGTH], lanes[:, Lane.VEHICLES] = 70, 10 * np.array(occupancies)
    links = np.zeros(len(occupancies), detector_kernels.LINK).view(np.recarray)
    links.row, links.share = range(len(occupancies)), 1
    tables = empty_tables()._replace(
        joins=np.array([pair for pair in enumerate(next_lane) if pair[1] is not None]),
        ways=np.ones(len(occupancies), pressure_kernels.WAY).view(np.recarray),
        congestion=np.zeros(len(occupancies), pressure_kernels.CONGESTION).view(np.recarray),
    )
    _measure(detector_kernels.empty_network()._replace(lanes=lanes, links=links), tables)
    return tables.congestion, tables.ways


def test_a_ring_is_as_full_as_its_emptiest_lane_and_its_feeder_is_not_on_it():
    lanes, ways = congestion([1, 0.9, 0.6, 1, 1], [1, 2, 3, 0, 0])
    assert lanes.ring == pytest.approx([0.6, 0.6, 0.6, 0.6, 0])
    assert lanes.at_edge.tolist() == [False] * 4 + [True]
    assert ways.ring_ahead[4] == pytest.approx(0.6)
    assert 0.6 < ways.density_ahead[4] < 1


def test_a_full_corridor_is_no_ring():
    lanes, ways = congestion([1, 1, 1, 0], [1, 2, 3, None])
    assert not lanes.ring.any()
    # Each lane counts for a third, and the way on from it for two.
    assert ways.density_ahead == pytest.approx([5 / 9, 1 / 3, 0, 0])

import contextlib
import pickle
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relive.interop.from_sb3.pickles import UnreadableError, as_array, entries, parse

BLOCK = np.arange(24, dtype=">f4").reshape(2, 3, 4)
ARRAYS = [BLOCK, BLOCK.T, BLOCK.transpose(1, 2, 0), BLOCK > 3, np.int64(7), 2.5]
WHOLE = pickle.dumps(OrderedDict(arrays=ARRAYS, others=({1, 2}, frozenset(), b"", None)))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_come_back_exactly(protocol):
    found = entries(parse(pickle.dumps(OrderedDict(arrays=ARRAYS), protocol)))["arrays"]
    for array, wanted in zip(found, ARRAYS, strict=True):
        np.testing.assert_array_equal(as_array(array), wanted, strict=True)


def test_an_array_of_objects_is_refused():
    with pytest.raises(UnreadableError, match="does not hold numbers"):
        as_array(parse(pickle.dumps(np.array([print]))))


def test_depth_and_length_are_harmless():
    assert parse(b"})" + b"\x85" * 150_000 + b"Ns.") == {}
    with pytest.raises(UnreadableError, match="over 200,000 instructions"):
        parse(b"N" * 10**7)


@given(st.integers(0, len(WHOLE)), st.binary(max_size=3))
def test_a_damaged_pickle_is_refused_or_stays_inert(place, noise):
    with contextlib.suppress(UnreadableError):
        found = parse(WHOLE[:place] + noise + WHOLE[place + 1 :])
        assert not isinstance(found, OrderedDict | np.ndarray)  # Nothing was called.

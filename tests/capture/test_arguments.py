from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from relive.capture import structure
from relive.kernels.arguments import ArgumentLoader

Pair = namedtuple("Pair", "first second")
LEAVES = st.one_of(
    arrays(
        st.sampled_from(["?", "u1", "i8", "f4", "f8"]),
        array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=2),
    ),
    st.sampled_from([None, True, 1, 1000, "a", "b"]),
)
NESTED = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.lists(inner, max_size=2),
        st.lists(inner, max_size=2).map(tuple),
        st.builds(Pair, inner, inner),
        st.dictionaries(st.sampled_from("xy"), inner),
    ),
    max_leaves=5,
)


def blank(value):
    return structure.replace(value, np.ndarray, np.zeros_like)


def contents(value):
    return [array.tobytes() for array in structure.find(value, np.ndarray)]


@settings(derandomize=True, deadline=None)
@given(NESTED, NESTED)
def test_it_copies_exactly_what_has_the_signature_of_its_template(value, other):
    load = ArgumentLoader(template := blank(value))
    assert load(other) == (structure.signature(other) == structure.signature(value))
    assert load(value)
    assert contents(template) == contents(value)


@pytest.mark.parametrize(
    "change",
    [
        {"x": np.ones((2, 3), np.float64)},
        {"x": np.ones((2, 3), np.int32)},
        {"x": np.ones((3, 2), np.float32)},
        {"x": np.ones((3, 2), np.float32).T},
        {"x": np.ones((2, 3, 1), np.float32)},
        {"x": np.ma.ones((2, 3), np.float32)},
        {"x": 1.0},
        {"rate": 1},
        {"rate": np.ones(())},
        {"count": 1001},
        {"count": 1000.0},
        {"more": None},
    ],
    ids=repr,
)
def test_a_near_miss_is_refused(change):
    template = {"x": np.zeros((2, 3), np.float32), "rate": np.zeros((), np.float32), "count": 1000}
    load, fitting = ArgumentLoader(template), template | {"rate": 0.1, "count": int("1000")}
    assert load(fitting)
    assert template["rate"] == np.float32(0.1)
    assert not load(fitting | change)
    assert not load(dict(reversed(fitting.items())))
    assert not load(OrderedDict(fitting))


def test_it_copies_past_the_template_and_passes_over_what_is_not_needed():
    memory, unneeded = np.zeros(6), np.zeros(1)
    load = ArgumentLoader((memory[:2], np.broadcast_to(unneeded, 3)))
    assert load((np.array([1.0, 2.0]), np.ones(3)), 24)
    assert memory.tolist() == [0, 0, 0, 1, 2, 0]
    assert unneeded == 0

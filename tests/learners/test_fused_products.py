"""The compiled matrix products against NumPy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from relive.learners.fused.matmul import affine
from relive.learners.fused.scattered import Layout, add_product
from relive.learners.fused.simd import REGISTER

sizes = st.sampled_from([1, 2, 3, 4, 5, 8, 9, 16, 17, 63, 64, 65, 130])


@given(sizes, sizes, sizes, st.sampled_from(["CC", "FC", "CF"]))
def test_affine_matches_numpy_and_stays_in_bounds(rows, depth, columns, orders):
    rng = np.random.default_rng(0)
    left = np.asarray(rng.normal(size=(rows, depth)), np.float32, order=orders[0])
    right = np.asarray(rng.normal(size=(depth, columns)), np.float32, order=orders[1])
    offset, out = (
        rng.normal(size=rows).astype(np.float32),
        np.zeros((rows + 2, columns), np.float32),
    )
    affine(left, right, offset, out[1:-1])
    np.testing.assert_allclose(out[1:-1], left @ right + offset[:, None], atol=1e-4)
    assert not out[[0, -1]].any()


@given(sizes, st.sampled_from([1, 7, 192, 193, 400]), st.integers(1, 4), st.booleans())
def test_a_scattered_product_adds_to_its_own_places_only(rows, depth, runs, gaps):
    rng = np.random.default_rng(0)
    left, out = rng.normal(size=(2, 500)).astype(np.float32)
    right = rng.normal(size=(depth, runs * REGISTER)).astype(np.float32)
    read = Layout(rng.integers(250, size=rows), rng.integers(250, size=depth))
    lanes = np.arange(runs * REGISTER)
    write = Layout(rng.integers(1, 400, size=rows), lanes + gaps * (lanes // REGISTER))

    expected = out.astype(float)
    np.add.at(expected, np.add.outer(*write), left[np.add.outer(*read)] @ right)
    add_product(left, read, right, out, write)
    np.testing.assert_allclose(out, expected, atol=1e-3)

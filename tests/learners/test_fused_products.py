"""The compiled matrix products and tanh against NumPy's."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.learners.fused.activations import squash
from relive.learners.fused.matmul import affine
from relive.learners.fused.scattered import Layout, add_product
from relive.learners.fused.simd import REGISTER

sizes = st.sampled_from([1, 2, 3, 4, 5, 8, 9, 16, 17, 63, 64, 65, 130])
shares = st.sampled_from([0, 0.5, 1])


def rectified(rng, shape, order, dead):
    """With zeros here and there, and the share `dead` of its rows nothing else."""
    kept = (rng.random(shape) < 0.7) & (rng.random((shape[0], 1)) >= dead)
    return np.asarray(rng.normal(size=shape) * kept, np.float32, order=order)


@settings(max_examples=500)
@given(sizes, sizes, sizes, st.sampled_from(["CC", "FC", "CF"]), shares, shares)
def test_affine_matches_numpy_and_stays_in_bounds(
    rows, depth, columns, orders, dead_left, dead_right
):
    rng = np.random.default_rng(0)
    left = rectified(rng, (rows, depth), orders[0], dead_left)
    right = rectified(rng, (depth, columns), orders[1], dead_right)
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


def test_a_row_with_only_a_nan_is_not_taken_for_zeros():
    left, right, out = np.zeros((3, 20, 20), np.float32)
    left[:], right[3, 7] = 1, np.nan
    affine(left, right, np.zeros(20, np.float32), out)
    assert np.isnan(out[:, 7]).all()


def test_squash_is_tanh_and_never_passes_one():
    size = np.concatenate([np.linspace(0, 12, 500_000), np.geomspace(1e-30, 1e30, 999), [np.inf]])
    values = np.float32([size, -size])
    expected = np.tanh(values.astype(float))
    squash(values)
    np.testing.assert_allclose(values, expected, rtol=5e-7)
    assert np.abs(values).max() <= 1


def test_squash_keeps_a_nan():
    values = np.full((2, 20), np.nan, np.float32)
    squash(values)
    assert np.isnan(values).all()

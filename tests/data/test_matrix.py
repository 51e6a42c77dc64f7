"""Every mixture of parts gives the products of the same values in one dense array."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as some
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from steepest.data.matrix import Matrix
from steepest.data.parts import Codes, Compressed

ROWS = 40
KINDS = some.sampled_from([["codes"], ["stored"], ["stored", "codes"]])


def drawn(kinds, dense_width, rng):
    """A matrix and its values. A code may be absent, and one level has nearly every row."""
    values, parts = [rng.normal(size=(ROWS, dense_width))], []
    if "stored" in kinds:
        values.append(rng.normal(size=(ROWS, 5)) * (rng.random((ROWS, 5)) < 0.3))
        parts.append(Compressed.of(sparse.csr_array(values[-1])))
    if "codes" in kinds:
        choices = [-1, 0, 1], [2] * 30 + [3], [-1, 4, 5, 6]
        codes = np.column_stack([rng.choice(own, ROWS) for own in choices]).astype(np.int32)
        values.append((codes[:, :, None] == np.arange(7)).any(axis=1))
        parts.append(Codes(codes, 7))
    return Matrix(values[0], *parts), np.hstack(values)


@given(KINDS, some.integers(0, 6), some.integers(0, 10**6))
def test_products_and_moments(kinds, dense_width, seed):
    rng = np.random.default_rng(seed)
    X, values = drawn(kinds, dense_width, rng)
    X, values = X.between(3, ROWS), values[3:]
    w, centre = rng.exponential(size=len(X)), rng.normal(size=X.width)
    theta = rng.normal(size=(2, 1 + X.width))
    design = np.column_stack([np.ones(len(X)), values - centre])

    assert_allclose(X.design(centre, w), design * w[:, None], atol=1e-12)
    assert_allclose(X.times(theta, centre), design @ theta.T, atol=1e-12)
    assert_allclose(X.transposed_times(w[:, None], centre)[0], w @ design, atol=1e-11)
    for densify in (False, True):
        assert_allclose(X.gram(w, centre, densify), design.T * w @ design, atol=1e-10)
    moments, mean = X.moments(w), w @ values / w.sum()
    assert_allclose(moments.mean, mean, atol=1e-12)
    assert_allclose(moments.squares, w @ (values - mean) ** 2, atol=1e-12)
    assert_array_equal(moments.squares == 0, np.ptp(values, axis=0) == 0)


def test_blocks_that_store_the_same_columns_in_different_ways_can_be_stacked():
    X, values = drawn(["stored", "codes"], 2, np.random.default_rng(0))
    stacked = Matrix.stack([X, Matrix(X.dense, X.compressed())])
    assert_array_equal(stacked.design(np.zeros(X.width))[:, 1:], np.vstack([values, values]))


@given(
    some.sampled_from([1, 63, 64, 65, 200]),
    some.sampled_from([0, 1, 5, 6, 7, 8, 14, 15, 16, 23, 41]),
    some.sampled_from([np.float32, np.float64]),
    some.booleans(),
    some.integers(0, 10**6),
)
def test_a_dense_gram_matrix_at_the_edges_of_tiles_and_blocks(rows, width, dtype, has_last, seed):
    rng = np.random.default_rng(seed)
    values = (1000 + rng.normal(size=(rows, width))).astype(dtype)
    centre, w = np.full(width, 1000.25), rng.random(rows) * (rng.random(rows) < 0.8)
    last = rng.normal(size=rows * has_last)
    design = np.column_stack([np.ones(rows), values - centre, *[last] * has_last])
    gram = Matrix(values).dense_gram(w, centre, last)
    assert_allclose(gram, design.T * w @ design, atol=1e-12)
    assert_array_equal(gram, gram.T)

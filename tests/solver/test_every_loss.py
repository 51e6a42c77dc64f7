"""One suite over every loss."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as some
from numpy.testing import assert_allclose
from oracle import LOSSES, kkt_violation, model_for, table, target_for, theta_of, true_gap
from scipy import sparse

import steepest as st

pytestmark = pytest.mark.parametrize("loss", LOSSES)
seeds = some.integers(0, 10**6)


def expected(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


@given(
    seed=seeds,
    tol=some.sampled_from([1e-2, 1e-4, 1e-7, 1e-10]),
    alpha=some.sampled_from([0, 1e-3, 1]),
    variant=some.sampled_from(list(st.GradientDescentVariant)),
)
def test_converged_means_within_tol(loss, seed, tol, alpha, variant):
    X, y = table(loss, seed=seed)
    w = np.random.default_rng(seed).exponential(size=len(y))
    model = model_for(loss, alpha=alpha, tol=tol, variant=variant).fit(X, y, w)
    gap = true_gap(loss, model, X, y, w, alpha)
    assert model.result_.converged
    assert gap <= (model.result_.gap if model.result_.gap_is_bound else tol) + 1e-13


@given(seed=seeds, power=some.integers(-30, 30), shift=some.floats(-1e6, 1e6))
def test_units_and_offsets_change_no_prediction(loss, seed, power, shift):
    X, y = table(loss, seed=seed, raw=False)
    moved = X.copy()
    moved[:, 1] = (X[:, 1] + shift) * 10.0**power
    one, other = (model_for(loss, alpha="auto").fit(data, y) for data in (X, moved))
    assert_allclose(expected(other, moved), expected(one, X), rtol=1e-4, atol=1e-4)
    assert abs(one.n_iter_ - other.n_iter_) <= 1


@given(seed=seeds, l1_ratio=some.sampled_from([0, 0.5]))
def test_whole_weights_equal_repeated_rows(loss, seed, l1_ratio):
    X, y = table(loss, seed=seed)
    w = np.random.default_rng(seed).integers(0, 4, len(y))
    settings = {"alpha": "auto", "l1_ratio": l1_ratio} | (
        {"huber_delta": "auto"} if loss == "huber" else {}
    )
    weighted = model_for(loss, **settings).fit(X, y, w)
    repeated = model_for(loss, **settings).fit(X.repeat(w, axis=0), y.repeat(w))
    assert_allclose(expected(weighted, X), expected(repeated, X), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("variant", ["batch", "mini_batch"])
def test_threads_change_no_bit_and_inputs_stay(loss, variant):
    X, y = table(loss, rows=90_000)
    w = np.random.default_rng(0).random(len(y))
    before = pickle.dumps((X, y, w, np.random.get_state()))  # noqa: NPY002
    fits = [model_for(loss, n_jobs=n, variant=variant).fit(X, y, w) for n in (1, 2, 5)]
    assert all(np.array_equal(theta_of(fit), theta_of(fits[0])) for fit in fits)
    assert pickle.dumps((X, y, w, np.random.get_state())) == before  # noqa: NPY002
    assert true_gap(loss, fits[0], X, y, w) < 1e-10


def mislead(kind, loss, rng):
    X = rng.normal(size=(80_000, 4))
    w = np.ones(len(X))
    y = target_for(loss, X, rng)
    if kind == "sorted":
        order = np.argsort(y)
        X, y = X[order], y[order]
    elif kind == "rare":
        X[:, 0] = np.arange(len(X)) % 2000 == 7
    elif kind == "outliers":
        X[rng.integers(len(X), size=3), rng.integers(4, size=3)] = 1e4, -1e5, 1e6
    elif kind == "heavy weights":
        w[rng.integers(len(X), size=30)] = 1e5
    elif kind == "nearly always equal":
        X[:, 1] = X[:, 0] + (np.arange(len(X)) % 4000 == 11)
    return X, y, w


@pytest.mark.parametrize(
    "kind", ["sorted", "rare", "outliers", "heavy weights", "nearly always equal"]
)
@pytest.mark.parametrize("variant", ["batch", "stochastic"])
def test_rows_that_a_sample_misses(loss, kind, variant):
    X, y, w = mislead(kind, loss, np.random.default_rng(1))
    model = model_for(loss, variant=variant).fit(X, y, w)
    assert model.result_.converged
    assert model.n_iter_ <= (60 if variant == "batch" else 150)
    assert true_gap(loss, model, X, y, w) < 1e-10


def test_collinear_columns_give_the_least_norm_and_are_named(loss):
    X, y = table(loss, width=3)
    single = model_for(loss).fit(X, y)
    wider = np.column_stack([X, 1000 * X[:, 1] + 7])
    model = model_for(loss).fit(wider, y)
    assert model.result_.converged
    assert "'x1', 'x3' are collinear" in model.result_.message
    half = np.atleast_2d(single.coef_)[:, 1] / 2
    assert_allclose(np.atleast_2d(model.coef_)[:, [1, 3]], np.c_[half, half / 1000], rtol=1e-3)


@pytest.mark.parametrize(("rows", "width"), [(400, 6), (60, 300), (100, 3000), (90_000, 30)])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_l1_meets_its_optimality_conditions(loss, rows, width, l1_ratio):
    X, y = table(loss, rows, width, raw=False)
    model = model_for(loss, alpha=0.05 / l1_ratio, l1_ratio=l1_ratio).fit(X, y)
    assert model.result_.converged
    assert kkt_violation(loss, model, X, y, 0.05, 0.05 / l1_ratio - 0.05) < 1e-3
    assert width < 10 or (model.coef_ == 0).any()


@pytest.mark.parametrize("variant", list(st.GradientDescentVariant))
@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_wide_ridge_equals_the_fit_in_the_row_space(loss, storage, variant):
    rng = np.random.default_rng(0)
    X = sparse.random_array((150, 3000), density=0.5 if storage == "dense" else 0.01, rng=rng)
    dense = X.toarray()
    y = target_for(loss, dense / dense.std() - dense.mean() / dense.std(), rng)
    model = model_for(loss, alpha=2, variant=variant, tol=1e-12)
    model.fit(dense if storage == "dense" else X, y)
    basis = np.linalg.qr(dense.T).Q
    narrow = model_for(loss, alpha=2).fit(dense @ basis, y)
    assert model.result_.converged
    assert_allclose(model.coef_, narrow.coef_ @ basis.T, atol=1e-4 * np.abs(model.coef_).max())


def test_without_an_intercept(loss):
    X, y = table(loss)
    ones = np.column_stack([np.ones(len(y)), X])
    model = model_for(loss, fit_intercept=False).fit(ones, y)
    assert not np.any(model.intercept_)
    assert_allclose(
        expected(model, ones), expected(model_for(loss).fit(X, y), X), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("rows", [1, 37, 1000])
def test_partial_fit_comes_close_in_one_pass(loss, rows):
    X, y = table(loss, rows=1000 if rows == 1 else 5000)
    model, classes = model_for(loss), {"classes": np.unique(y)} if y.dtype == int else {}
    for first in range(0, len(y), rows):
        model.partial_fit(X[first : first + rows], y[first : first + rows], **classes)
    assert model.result_.status == "partial"
    assert true_gap(loss, model, X, y) < (1e-12 if loss == "squared" else 2e-3)


def test_partial_fit_may_follow_fit(loss):
    X, y = table(loss, rows=4000)
    model = pickle.loads(pickle.dumps(model_for(loss).fit(X[:3000], y[:3000])))
    assert true_gap(loss, model.partial_fit(X[3000:], y[3000:]), X, y) < 2e-5


def test_saved_model_predicts_the_same_bits(loss, tmp_path):
    X, y = table(loss)
    model = model_for(loss, alpha="auto").fit(X, y)
    model.save(tmp_path / "model.json")
    loaded = st.load(tmp_path / "model.json")
    assert np.array_equal(expected(loaded, X), expected(model, X))
    assert loaded.get_params() == model.get_params()
    assert str(loaded.summary(X, y)) == str(model.summary(X, y))

"""Small inputs with known answers, on which other tools fail."""

import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng as R
from numpy.testing import assert_allclose
from oracle import theta_of
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import steepest as st


def check(model, expected, atol=0.0):
    assert model.result_.converged
    assert_allclose(theta_of(model)[0], expected, rtol=1e-4, atol=atol)


def test_raw_columns():
    rng = R(0)
    x1, x2 = rng.uniform(50, 250, 200), rng.integers(1, 6, 200)
    y = 20 + 3 * x1 + 10 * x2 + rng.normal(0, 5, 200)
    check(st.GDRegressor().fit(np.c_[x1, x2], y), [21.642677, 2.996595, 9.633574])


@pytest.mark.parametrize("weight", [None, 1000, 0.001])
def test_small_target_under_any_common_weight(weight):
    rng = R(1)
    X = rng.normal(size=(100, 2))
    y = 1e-3 * (1 + X @ [2, -3] + rng.normal(0, 0.1, 100))
    model = st.GDRegressor().fit(X, y, weight and np.full(100, weight))
    check(model, 1e-3 * np.array([0.984354, 1.996701, -2.990478]))


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_sparse_rows_with_a_large_intercept(index):
    rng = R(2)
    X = rng.normal(size=(300, 3))
    y = 150 + X @ [1, 2, 3] + rng.normal(size=300)
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    check(st.GDRegressor().fit(X, y), [149.914017, 1.09366, 1.967196, 2.964347])


def test_income_beside_age():
    rng = R(3)
    x1, x2 = rng.normal(50000, 15000, 1000), rng.normal(40, 10, 1000)
    y = rng.random(1000) < expit(-6 + 4e-5 * x1 + 0.1 * x2)
    check(st.GDClassifier(alpha=1e-3).fit(np.c_[x1, x2], y), [-5.55369, 3.432103e-5, 0.09671633])


def test_heavy_weights():
    x, y = np.c_[[-1, -1, 0, 0, 1, 1]], [0, 1, 0, 1, 0, 1]
    model = st.GDClassifier(alpha=1 / 3000).fit(x, y, [900, 100, 500, 500, 200, 800])
    check(model, [-0.198674, 1.741547])


@pytest.mark.parametrize("variant", list(st.GradientDescentVariant))
def test_rows_sorted_by_class(variant):
    rng = R(4)
    X = rng.normal(size=(5000, 2))
    y = rng.random(5000) < expit(X[:, 0] - X[:, 1])
    order = np.argsort(y, kind="stable")
    model = st.GDClassifier(alpha=1e-4, variant=variant).fit(X[order], y[order])
    check(model, [0.017682, 0.967751, -0.964949], atol=0.02 * 0.03)


def test_poisson_on_a_wide_range():
    rng = R(5)
    x = rng.uniform(0, 3000, 200)
    y = rng.poisson(np.exp(1 + 0.0015 * x))
    check(st.GDRegressor(loss="poisson").fit(np.c_[x], y), [0.95910152, 0.00151361])


def test_huber_on_years_with_an_outlier():
    x = np.arange(2000, 2020)
    y = 3 * (x - 2000) + R(6).normal(size=20)
    y[5] += 50
    model = st.GDRegressor(loss="huber").fit(np.c_[x], y)
    assert model.result_.converged
    assert_allclose([model.coef_[0], model.huber_delta_], [2.99648, 1.4718], rtol=1e-4)


def test_single_precision_with_an_offset():
    rng = R(9)
    x1, x2 = rng.normal(1e4, 1, 2000).astype(np.float32), rng.normal(size=2000).astype(np.float32)
    y = rng.random(2000) < expit(x1 - 1e4 - x2)
    model = st.GDClassifier(alpha=0).fit(np.c_[x1, x2], y)
    assert_allclose(model.coef_[0], [0.9657, -1.0207], rtol=1e-4)


def test_separable_classes():
    x, y = np.c_[[1, 2, 3, 4]], [0, 0, 1, 1]
    with pytest.warns(st.ConvergenceWarning, match="separation"):
        model = st.GDClassifier(alpha=0).fit(x, y)
    assert model.result_.status == "unbounded"
    assert model.predict(x).tolist() == y


def test_column_set_in_three_of_a_million_rows():
    rng = R(0)
    X = np.c_[rng.normal(size=10**6), np.zeros(10**6)]
    X[[5, 500_000, 999_990], 1] = 1
    y = X @ [1, 7] + rng.normal(size=10**6)
    check(st.GDRegressor().fit(X, y), np.linalg.lstsq(np.c_[np.ones(10**6), X], y)[0], 2e-5)


def test_category_with_many_rare_levels():
    rng = R(0)
    chances = 1 / np.arange(1, 2001)
    codes = rng.choice(2000, 10_000, p=chances / chances.sum())
    y = rng.random(10_000) < expit(rng.normal(0, 0.3, 2000)[codes])
    frame, hot = pd.DataFrame({"c": codes.astype(str)}), sparse.eye_array(2000).tocsr()[codes]
    peer = LogisticRegression(solver="newton-cg", tol=1e-10).fit(hot, y).predict_proba(hot)
    assert_allclose(st.GDClassifier().fit(frame, y).predict_proba(frame), peer, atol=1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("difference", [1e-3, 1e-6, 1e-9])
def test_wide_sparse_with_the_signal_in_a_tiny_difference(difference):
    rng = R(0)
    rest = sparse.random_array((20_000, 5000), density=1e-3, rng=rng)
    first, signal = rng.normal(size=(2, 20_000))
    X = sparse.hstack([rest, np.c_[first, first + difference * signal]]).tocsr()
    y = signal + 0.1 * rng.normal(size=20_000)
    model = st.GDRegressor(max_iter=200).fit(X, y)
    assert model.result_.converged or difference < 1e-4
    assert not model.result_.converged or model.score(X, y) > 0.98


def test_constant_column_gets_zero_and_a_tiny_one_is_kept():
    rng = R(0)
    x, w = rng.normal(size=100), rng.random(100)
    y = 1 + 2 * x + rng.normal(size=100)
    model = st.GDRegressor().fit(np.c_[np.full(100, 0.1), 1e-20 * x], y, w)
    slope, intercept = np.polyfit(x, y, 1, w=np.sqrt(w))
    check(model, [intercept, 0, 1e20 * slope])


@pytest.mark.parametrize("y", [[0, 0, 2, 3], [0, 0, 0, 0]])
def test_poisson_with_only_zero_counts(y):
    x = np.c_[[0, 0, 1, 1]]
    with pytest.warns(st.ConvergenceWarning, match="no finite optimum"):
        model = st.GDRegressor(loss="poisson").fit(x, y)
    assert model.result_.status == "unbounded"
    assert_allclose(model.predict(x), [0, 0, np.mean(y[2:]), np.mean(y[2:])], atol=1e-4)


@pytest.mark.parametrize("change", ["labels", "columns", "classes"])
def test_warm_start_on_another_table_is_a_cold_fit(change):
    rng = R(0)
    X, y = rng.normal(size=(90, 3)), rng.integers(0, 2, 90)
    model = st.GDClassifier(warm_start=True).fit(X, y)
    X = X[:, :2] if change == "columns" else X
    y = {"labels": np.array(["b", "a"])[y], "columns": y, "classes": np.arange(90) % 3}[change]
    assert np.array_equal(theta_of(model.fit(X, y)), theta_of(st.GDClassifier().fit(X, y)))

"""`penalty_factor` and `bounds`, against SciPy and glum."""

import numpy as np
import pandas as pd
import pytest
from glum import GeneralizedLinearRegressor
from hypothesis import given
from hypothesis import strategies as some
from numpy.testing import assert_allclose, assert_array_equal
from oracle import LOSSES, gradient, model_for, table, theta_of
from scipy import sparse
from scipy.optimize import Bounds, lsq_linear, nnls
from sklearn.base import clone

import steepest as st


def people():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=200), "b": rng.normal(size=200)})
    frame["kind"] = rng.choice(["p", "q", "r"], 200)
    return frame, frame.a - frame.b + (frame.kind == "q") + rng.normal(size=200)


@given(seed=some.integers(0, 10**6), is_sparse=some.booleans())
def test_bounded_least_squares_is_that_of_scipy(seed, is_sparse):
    X, y = table("squared", 60, 8, seed)
    rng = np.random.default_rng(seed)
    low, high = np.sort(rng.normal(0, 0.3, (2, 8)), axis=0) / X.std(axis=0)
    low[rng.random(8) < 0.3], high[rng.random(8) < 0.3] = -np.inf, np.inf
    model = st.GDRegressor(bounds=Bounds(low, high)).fit(sparse.csr_array(X) if is_sparse else X, y)
    expected = lsq_linear(X - X.mean(axis=0), y - y.mean(), (low, high), "bvls", tol=1e-14)
    assert model.result_.converged
    assert ((low <= model.coef_) & (model.coef_ <= high)).all()
    assert_allclose(model.coef_ * X.std(axis=0), expected.x * X.std(axis=0), atol=1e-6)


@pytest.mark.parametrize(("rows", "width"), [(50, 400), (3000, 300)])
def test_non_negative_least_squares(rows, width):
    X, y = table("squared", rows, width, raw=False)
    X = np.abs(X)
    model = st.GDRegressor(bounds=(0, None), fit_intercept=False).fit(X, y)
    assert model.result_.converged
    assert model.result_.loss == pytest.approx(nnls(X, y)[1] ** 2 / 2 / rows, rel=1e-9)


@pytest.mark.parametrize(
    ("loss", "family"), [("poisson", "poisson"), ("gamma", "gamma"), ("logistic", "binomial")]
)
def test_factors_and_bounds_are_those_of_glum(loss, family):
    X, y = table(loss, 300, 6, raw=False)
    factors = np.array([0, 0.5, 1, 2, 1, 4])
    low, high = np.array([-0.05, -1, 0, -np.inf, 0, -1]), np.array([0.05, 0, 1, 0.1, np.inf, 1])
    common = {"alpha": 0.01, "l1_ratio": 0.5}
    theirs = GeneralizedLinearRegressor(
        family=family, P1=factors, P2=factors, gradient_tol=1e-10, **common
    )
    theirs.set_params(lower_bounds=low, upper_bounds=high).fit(X, y)
    ours = model_for(loss, penalty_factor=factors, bounds=np.c_[low, high], **common).fit(X, y)
    assert_allclose(ours.coef_.ravel(), theirs.coef_, atol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("rows", "width"), [(200, 8), (13_000, 8), (60, 400)])
def test_the_path_keeps_to_factors_and_bounds(loss, rows, width):
    X, y = table(loss, rows, width, raw=False)
    factors = np.append(0, np.linspace(0.5, 2, width - 1))
    chosen = {"penalty_factor": factors, "bounds": (-0.01, 0.2), "standardize": False}
    model = model_for(loss, alpha=[10, 0.1, 0.02], l1_ratio=1, cv=2, **chosen).fit(X, y)
    path = model.path_
    assert (path.kept[0], path.coef.min(), path.coef.max() <= 0.2) == (1, -0.01, True)
    assert path.gap.max() <= 1e-6
    for alpha, coef in zip(path.alphas, path.coef, strict=True):
        plain = clone(model).set_params(alpha=alpha).fit(X, y)
        assert_allclose(coef, plain.coef_, atol=2e-3)
    theta = theta_of(plain)
    moved = theta[:, 1:] - gradient(loss, theta, X, y)[:, 1:]
    proximal = (moved - moved.clip(-0.02 * factors, 0.02 * factors)).clip(-0.01, 0.2)
    assert_allclose(proximal, theta[:, 1:], atol=1e-5)


def test_a_wide_ridge_with_a_free_column():
    X, y = table("squared", 40, 1500, raw=False)
    factors = np.append(0, np.ones(1499))
    model = st.GDRegressor(alpha=0.5, penalty_factor=factors).fit(X, y)
    assert model.result_.converged
    assert np.abs(gradient("squared", theta_of(model), X, y, l2=0.5 * factors)).max() < 1e-5


def test_a_free_column_may_separate_unless_it_is_bounded():
    X = np.random.default_rng(0).normal(size=(50, 3))
    model = st.GDClassifier(alpha=0.1, penalty_factor={0: 0})
    with pytest.warns(st.ConvergenceWarning, match="separation"):
        assert model.fit(X, X[:, 0] > 0).result_.status == "unbounded"
    assert model.set_params(bounds={0: (None, 7)}).fit(X, X[:, 0] > 0).result_.converged
    assert model.coef_[0, 0] == 7
    with pytest.warns(st.ConvergenceWarning, match="separation"):
        model.set_params(bounds={0: (-7, None)}).fit(X, X[:, 0] > 0)


def test_names_reach_columns_levels_and_terms(tmp_path):
    frame, y = people()
    model = st.GDRegressor(alpha=100, l1_ratio=1, penalty_factor={"kind": 0})
    model.set_params(bounds={"b": (0.5, None), "kind[q]": (None, 0.25)}).fit(frame, y)
    found = dict(zip(model.coef_names_, model.coef_, strict=True))
    assert list(found) == ["a", "b", "kind[q]", "kind[r]"]
    assert [found["a"], found["b"], found["kind[q]"]] == [0, 0.5, 0.25]
    assert_array_equal(
        clone(model).set_params(penalty_factor=[1, 1, 0]).fit(frame, y).coef_, model.coef_
    )
    model.save(tmp_path / "model.json")
    loaded = st.load(tmp_path / "model.json")
    assert str(loaded.summary(frame, y)) == str(model.summary(frame, y))
    assert "At a bound: 'b', 'kind[q]'" in str(loaded.summary())
    assert_array_equal(loaded.fit(frame, y).coef_, model.coef_)
    curved = st.GDRegressor(alpha=100, l1_ratio=1, formula="spline(a) + b")
    curved.set_params(penalty_factor={"spline(a)": 0}).fit(frame, y)
    assert_array_equal(curved.coef_ == 0, np.array(curved.coef_names_) == "b")


def test_partial_fit_keeps_to_them():
    X, y = table("squared", raw=False)
    model = st.GDRegressor(alpha=0.1, penalty_factor=[0, 1, 2, 3], bounds=(0, 0.2))
    whole = clone(model).fit(X, y)
    for first in range(0, 400, 100):
        model.partial_fit(X[first : first + 100], y[first : first + 100])
    assert_allclose(model.coef_, whole.coef_, atol=1e-8)


@pytest.mark.parametrize(
    ("chosen", "words"),
    [
        ({"bounds": {"a": (1, 0)}}, "bounds of a must run from low to high"),
        ({"bounds": {"c": (0, 1)}}, "bounds names 'c'"),
        ({"bounds": (np.inf, None)}, "no finite value"),
        ({"bounds": (0, 1), "variant": "mini_batch"}, "bounds needs variant='batch'"),
        ({"bounds": (0, 1), "method": "adam"}, "bounds needs method="),
        ({"penalty_factor": {"c": 0}}, "penalty_factor names 'c'"),
        ({"penalty_factor": {"a": -1}}, "penalty_factor for 'a'"),
        ({"penalty_factor": [1, 1]}, "each of the 3 columns"),
        ({"penalty_factor": {"a": 0}, "variant": "stochastic"}, "penalty_factor needs variant="),
    ],
)
def test_refusals(chosen, words):
    with pytest.raises(ValueError, match=words):
        st.GDRegressor(alpha=0.1, **chosen).fit(*people())

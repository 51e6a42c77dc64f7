"""Problems at the edges of each solver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import kkt_violation, table
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import steepest as st


@pytest.mark.parametrize("outlier", [1e9, 1e17, -1e30])
def test_huber_does_not_care_how_gross_an_outlier_is(outlier):
    X, y = table("squared", rows=100, width=2)
    mild, gross = (
        st.GDRegressor(loss="huber").fit(X, np.append(y[:-1], value))
        for value in (100 * np.sign(outlier), outlier)
    )
    assert_allclose(gross.predict(X), mild.predict(X), atol=2e-3)


def test_huber_where_most_rows_fit_exactly():
    X, noise = table("squared", rows=100, width=2, raw=False)
    y = X @ [1, 2] + noise * (np.arange(100) % 4 == 0)
    assert_allclose(st.GDRegressor(loss="huber").fit(X, y).coef_, [1, 2], atol=1e-4)


@pytest.mark.parametrize("rows", [1, 5, 50])
def test_a_huber_stream_recovers_from_an_early_outlier(rows):
    X, y = table("squared", rows=2000, width=2)
    y[2], model = 1e6, st.GDRegressor(loss="huber")
    for first in range(0, 2000, rows):
        model.partial_fit(X[first : first + rows], y[first : first + rows])
    assert_allclose(model.predict(X), st.GDRegressor(loss="huber").fit(X, y).predict(X), atol=0.2)


@pytest.mark.parametrize("width", [50, 5000])
def test_more_columns_than_rows_gives_the_exact_fit_of_least_norm(width):
    X, y = table("squared", rows=30, width=width)
    model, spread = st.GDRegressor().fit(X, y), X.std(axis=0)
    least = np.linalg.pinv((X - X.mean(axis=0)) / spread, 1e-10) @ (y - y.mean())
    assert_allclose(model.coef_ * spread, least, atol=1e-9)


def test_a_zero_count_among_few_rows_has_no_optimum():
    with pytest.warns(st.ConvergenceWarning, match="no finite optimum"):
        st.GDRegressor(loss="poisson").fit(*table("poisson", rows=40, width=2000))


def test_lasso_on_powers_and_on_few_rows():
    x = np.random.default_rng(0).uniform(0, 3, 300)
    for X, y in (
        (x[:, None] ** np.arange(1, 9), np.sin(3 * x)),
        table("squared", 50, 500, raw=False),
    ):
        model = st.GDRegressor(alpha=1e-5, l1_ratio=1).fit(X, y)
        assert model.n_iter_ < 15
        assert kkt_violation("squared", model, X, y, 1e-5) < 1e-2


def test_lasso_with_thousands_of_coefficients_in_play():
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 6000), density=0.002, rng=rng, format="csr")
    y = X @ rng.normal(size=6000) + rng.normal(size=20_000)
    model = st.GDRegressor(alpha=1e-4, l1_ratio=1).fit(X, y)
    assert 3000 < np.count_nonzero(model.coef_) < 5800
    assert kkt_violation("squared", model, X, y, 1e-4) < 1e-3


@pytest.mark.parametrize("density", [1, 0.05])
def test_softmax_too_large_for_its_hessian(density):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 350)) * (rng.random((5000, 350)) < density)
    chances = softmax(X @ rng.normal(0, 0.15 / density**0.5, (350, 12)), axis=1)
    y = (chances.cumsum(axis=1) < rng.random((5000, 1))).sum(axis=1)
    X = X if density == 1 else sparse.csr_array(X)
    model = st.GDClassifier(alpha=1 / 5000).fit(X, y)
    peer = LogisticRegression(solver="newton-cg", tol=1e-9).fit(X, y)
    assert model.n_iter_ < 100
    # A line search that is misled by the rounding of a float32 loss takes dozens of passes.
    assert model.n_iter_ < model.result_.iterations + 15
    assert_allclose(model.coef_, peer.coef_, atol=1e-4)


@pytest.mark.parametrize(("first", "scale", "rows"), [(1e6, 1, 1), (0, 1000, 10)])
def test_a_huber_stream_with_a_set_delta(first, scale, rows):
    X, y = table("squared", rows=2000, width=2)
    y, model = scale * np.append(first, y[1:]), st.GDRegressor(loss="huber", huber_delta=1.35)
    for start in range(0, 2000, rows):
        model.partial_fit(X[start : start + rows], y[start : start + rows])
    whole = st.GDRegressor(loss="huber", huber_delta=1.35).fit(X, y)
    assert np.abs(model.predict(X) - whole.predict(X)).mean() < 0.05 * scale


def test_huber_delta_ignores_an_offset_in_the_target():
    X, y = table("huber")
    near, far = (st.GDRegressor(loss="huber").fit(X, y + level) for level in (0, 1.7e12))
    assert far.huber_delta_ == pytest.approx(near.huber_delta_, rel=1e-2)


@pytest.mark.parametrize("far", [200, 5000])
def test_poisson_comes_back_from_a_start_that_overflows(far):
    X, y = table("poisson", rows=1000, raw=False)
    X[700] = far * np.sign(st.GDRegressor(loss="poisson").fit(X, y).coef_)
    cold = st.GDRegressor(loss="poisson").fit(X, y)
    warm = st.GDRegressor(loss="poisson", warm_start=True).fit(X[:600], y[:600]).fit(X, y)
    model = (
        st.GDRegressor(loss="poisson").partial_fit(X[:600], y[:600]).partial_fit(X[600:], y[600:])
    )
    assert warm.result_.loss == pytest.approx(cold.result_.loss)
    assert model.result_.loss == pytest.approx(cold.result_.loss, rel=0.05)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("method", ["momentum", "nesterov", "adagrad", "rmsprop", "adam"])
def test_our_rate_is_safe_on_large_counts(method):
    X, y = table("poisson", raw=False)
    result = st.GDRegressor(loss="poisson", method=method).fit(X, 1000 * y).result_
    assert result.loss < result.loss_history[0] / 5


def test_stochastic_steps_without_an_intercept_on_large_offsets():
    X, y = table("squared", raw=False)
    model = st.GDRegressor(fit_intercept=False, variant="mini_batch").fit(X + 1e7, y)
    assert_allclose(model.coef_, np.linalg.lstsq(X + 1e7, y)[0], atol=1e-4)


def test_a_row_without_weight_may_hold_anything_finite():
    X, y = table("squared")
    X[0], w = 1e200, np.arange(len(y)) > 0
    assert_allclose(st.GDRegressor().fit(X, y, w).coef_, st.GDRegressor().fit(X[1:], y[1:]).coef_)


def test_no_passes_are_spent_on_digits_that_rounding_hides():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(600, 1))
    model = st.GDRegressor().fit(x, 101_325 + 1e-3 * (x[:, 0] + rng.uniform(1, 3, 600)))
    assert model.result_.converged
    assert model.n_iter_ <= 3

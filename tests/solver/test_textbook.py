"""One contract for every rule: the compiled steps are those of a plain NumPy version."""

import threading
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import LOSSES, gradient, model_for, table, theta_of, true_gap
from scipy import sparse

import steepest as st
from steepest.descent import rules
from steepest.objective.sums import Curvature

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RULES = [rule.name for rule in rules.RULES]
# A kernel takes the rule and the loss as separate parts. Each loss runs under one rule, and each
# rule under a loss of one output and a loss of several.
PAIRS = sorted({*product(RULES, ["squared", "softmax"]), *product(["gd"], LOSSES)})


def direction(rule, g, state, t):
    v = state["v"] = 0.9 * state.get("v", 0) + g
    if rule in RULES[:3]:
        return {"gd": g, "momentum": v, "nesterov": g + 0.9 * v}[rule]
    keep, add = {"adagrad": (1, 1), "rmsprop": (0.9, 0.1), "adam": (0.999, 0.001)}[rule]
    s = state["s"] = keep * state.get("s", 0) + add * g**2
    if rule == "adam":
        g, s = 0.1 * v / (1 - 0.9**t), s / (1 - 0.999**t)
    return g / (np.sqrt(s) + 1e-8)


def slow_path(loss, rule, rate, X, y, w, alpha, batch, epochs, rng=None):
    """Theta after each pass."""
    theta = np.zeros((3 if loss == "softmax" else 1, 1 + X.shape[1]))
    rng, state, t, path = rng or np.random.RandomState(0), {}, 0, [theta]
    for _ in range(epochs):
        for rows in np.split(rng.permutation(len(y)), range(batch, len(y), batch)):
            g = gradient(loss, theta, X[rows], y[rows], w[rows]) * w[rows].mean() / w.mean()
            g[:, 1:] += alpha * theta[:, 1:]
            theta, t = theta - rate(t) * direction(rule, g, state, t + 1), t + 1
        path.append(theta)
    return np.array(path).reshape(epochs + 1, -1)


@pytest.mark.parametrize(("rule", "loss"), PAIRS)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("batch", [1, 7, 60])
def test_steps_match_plain_numpy(rule, loss, storage, batch):
    for alpha in [0, 1e-3, 0.3, 40]:
        X, y = table(loss, rows=60, raw=False)
        X[np.abs(X) < 0.5] = 0
        w, rate = np.random.default_rng(0).uniform(0.5, 2, 60), st.InverseTime(0.004, 0.02)
        settings = {"variant": "mini_batch", "batch_size": batch, "max_iter": 3, "alpha": alpha}
        model = model_for(loss, method=rule, learning_rate=rate, **settings).fit(storage(X), y, w)
        path = slow_path(loss, rule, rate, X, y, w, alpha, batch, 3)
        assert_allclose(model.result_.theta_history, path, rtol=1e-9, atol=1e-12)
        assert (model.n_iter_, model.result_.iterations) == (3, 3 * -(-60 // batch))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_epochs_that_run_ahead_take_the_same_steps(n_jobs, monkeypatch):
    monkeypatch.setattr("steepest.solver.run.LONG_EPOCH", 60)
    X, y = table("squared", rows=60, raw=False)
    rate, threads = st.InverseTime(0.004, 0.02), threading.active_count()
    settings = {"method": "gd", "learning_rate": rate, "variant": "stochastic", "n_jobs": n_jobs}
    model = model_for("squared", max_iter=3, **settings).fit(X, y)
    shuffler = np.random.default_rng(np.random.RandomState(0).randint(2**32, size=4, dtype="u4"))
    path = slow_path("squared", "gd", rate, X, y, np.ones(60), 0, 1, 3, shuffler)
    assert_allclose(model.result_.theta_history, path, rtol=1e-9, atol=1e-12)
    assert (model.n_iter_, model.result_.iterations) == (3, 180)
    early = model_for("squared", tol=0.5, **settings | {"learning_rate": 0.02}).fit(X, y)
    assert early.result_.converged
    assert early.n_iter_ < early.max_iter
    assert threading.active_count() == threads


def test_a_run_that_ends_far_off_estimates_its_gap_from_the_sample(monkeypatch):
    X, y = table("squared", rows=100_000, raw=False)
    measured, matrix = [], Curvature.matrix
    monkeypatch.setattr(Curvature, "matrix", lambda *a: measured.append(len(a[-1])) or matrix(*a))
    model = st.GDRegressor(variant="stochastic", learning_rate=0.01, max_iter=1).fit(X, y)
    assert model.result_.gap == pytest.approx(true_gap("squared", model, X, y), rel=0.1)
    assert 0 < sum(measured) < len(y)


def test_the_lesson_and_the_estimator_take_the_same_steps():
    X, y = table("squared", raw=False)
    settings = {"variant": "stochastic", "random_state": 5, "method": "momentum"}
    model = st.GDRegressor(learning_rate=0.002, max_iter=2, **settings).fit(X, y)
    lesson = st.gradient_descent(X, y, 0.001, 800, start=np.zeros(5), **settings)
    assert_allclose(lesson.theta, theta_of(model)[0])


@pytest.mark.parametrize("method", [*RULES[:4], "adam", "lbfgs", st.Momentum(beta=0.5)], ids=str)
@pytest.mark.parametrize("loss", LOSSES)
def test_a_named_rule_converges_at_the_rate_that_we_choose(loss, method):
    X, y = table(loss, raw=False)
    model = model_for(loss, method=method, tol=1e-6).fit(X, y)
    assert model.result_.converged
    assert true_gap(loss, model, X, y) <= 1e-6
    assert (model.result_.learning_rate is None) == (method == "lbfgs")


@pytest.mark.parametrize("rule", RULES)
def test_the_chosen_stochastic_rate_is_stable_on_raw_columns(rule):
    model = st.GDRegressor(method=rule, variant="stochastic", max_iter=5).fit(*table("squared"))
    assert model.result_.loss < model.result_.loss_history[0]


def test_plain_descent_gives_exact_zeros_under_l1():
    X, y = table("squared", width=8, raw=False)
    plain, auto = (
        st.GDRegressor(alpha=0.2, l1_ratio=1, method=m).fit(X, y) for m in ("gd", "auto")
    )
    assert (auto.coef_ == 0).any()
    assert_allclose(plain.coef_, auto.coef_, atol=1e-4)
    assert np.array_equal(plain.coef_ == 0, auto.coef_ == 0)


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_a_diverged_fit_leaves_no_model(call):
    model = st.GDRegressor(learning_rate=0.1, variant="stochastic")
    with pytest.raises(ValueError, match=r"diverged.*Try learning_rate"):
        getattr(model, call)(*table("squared"))
    assert not hasattr(model, "coef_")

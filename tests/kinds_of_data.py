"""Nine kinds of data whose true coefficients are known, for measuring what intervals cover."""

import numpy as np

import steepest as st

#: The intercept, a normal column, a uniform one, and an indicator of a fifth of the rows.
TRUTH = np.array([0.5, 0.4, -0.3, 0.5])
#: Those for which classical errors are right.
WELL_SPECIFIED = ("normal", "precisions", "counts", "classes")
KINDS = (*WELL_SPECIFIED, "fan", "noisy group", "heavy tails", "populations", "overdispersed")


def sample(kind, rows, rng):
    """An estimator, and its X, y and weights."""
    X = np.column_stack([rng.normal(size=rows), rng.uniform(-2, 2, rows), np.arange(rows) % 5 == 0])
    eta = TRUTH[0] + X @ TRUTH[1:]
    if kind == "classes":
        return st.GDClassifier(alpha=0), X, eta + rng.logistic(size=rows) > 0, None
    if kind in ("counts", "overdispersed"):
        frailty = rng.gamma(1, 1, rows) if kind == "overdispersed" else 1
        return st.GDRegressor(loss="poisson"), X, rng.poisson(np.exp(eta) * frailty), None
    weights = 1e5 * rng.lognormal(0, 1, rows) if kind in ("precisions", "populations") else None
    noise = rng.standard_t(3, rows) if kind == "heavy tails" else rng.normal(size=rows)
    if kind == "fan":
        noise *= np.exp(X[:, 0] / 2)
    elif kind == "noisy group":
        noise *= 1 + 2 * X[:, 2]
    elif kind == "precisions":
        noise *= np.sqrt(1e5 / weights)
    return st.GDRegressor(), X, eta + noise, weights


def simulate(kind, rows, samples):
    """How often each default 95% interval held the truth, and how often it was classical."""
    rng = np.random.default_rng(0)
    covered, classical = np.zeros(len(TRUTH)), 0
    for _ in range(samples):
        model, *data = sample(kind, rows, rng)
        summary = model.fit(*data).summary(*data)
        low, high = summary.conf_int.T
        covered += (low < TRUTH) & (high > TRUTH)
        classical += summary.errors == "classical"
    return covered / samples, classical / samples

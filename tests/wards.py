"""A small table of patients for the tests of the summary, and what statsmodels needs to fit it."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

import steepest as st
from steepest.objective.losses import LOSSES


def drawn(loss="squared", rows=400, seed=0):
    """Two numbers and a category of 12 levels, with a target, weights and 40 clusters."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(50, 10, rows), "dose": rng.uniform(size=rows)})
    X["ward"] = rng.permutation(np.resize(list("abcdefghijkl"), rows))
    eta = 0.03 * (X.age - 50) + X.dose - 0.4 * (X.ward == "c")
    y = {
        "logistic": rng.random(rows) < 1 / (1 + np.exp(-eta)),
        "softmax": np.digitize(eta + 2 * rng.logistic(size=rows), [-1, 2]),
        "poisson": rng.poisson(np.exp(eta)),
    }.get(loss, eta + rng.normal(size=rows) * (0.5 + X.dose))
    return X, np.asarray(y, float), rng.uniform(0.5, 3, rows), rng.integers(40, size=rows)


def design(X):
    return sm.add_constant(pd.get_dummies(X, drop_first=True, dtype=float)).to_numpy()


def estimator(loss):
    if LOSSES[loss].classifies:
        return st.GDClassifier(alpha=0, tol=1e-14)
    return st.GDRegressor(loss=loss, tol=1e-14)

"""One peer's paths, in a process of its own. It needs only NumPy and that peer.

`python path_peers.py NAME FOLDER LOSS L1_RATIO FOLDS TOLERANCES` does as `glmnet.R` does. For each
tolerance it fits the folds, writes the last one's coefficients, and prints the seconds.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

MANY = 100_000


def warm_started(model, X, y, settings):
    found = []
    for each in settings:
        model.set_params(**each).fit(X, y)
        found.append(np.append(model.intercept_, model.coef_))
    return np.array(found)


def scikit_learn(X, y, loss, l1_ratio, alphas, tol, solver=None):
    from sklearn.linear_model import LogisticRegression, lasso_path

    if loss == "squared":
        mean = X.mean(axis=0)
        coef = lasso_path(X - mean, y - y.mean(), alphas=alphas, tol=tol, max_iter=MANY)[1].T
        return np.column_stack([y.mean() - coef @ mean, coef])
    solver = solver or ("saga" if l1_ratio else "newton-cholesky")
    model = LogisticRegression(l1_ratio=l1_ratio, solver=solver, tol=tol, max_iter=MANY)
    settings = ({"C": 1 / (alpha * len(y)), "warm_start": True} for alpha in alphas)
    return warm_started(model, X, y, settings)


def scikit_learn_lbfgs(*problem):
    return scikit_learn(*problem, solver="lbfgs")


def glum(X, y, loss, l1_ratio, alphas, tol):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="normal" if loss == "squared" else "binomial",
        alpha=list(alphas),
        alpha_search=True,
        l1_ratio=l1_ratio,
        gradient_tol=tol,
        max_iter=MANY,
    ).fit(X, y)
    return np.column_stack([model.intercept_path_, model.coef_path_])


def skglm(X, y, loss, l1_ratio, alphas, tol):
    from skglm import Lasso, SparseLogisticRegression

    kind = Lasso if loss == "squared" else SparseLogisticRegression
    model = kind(tol=tol, max_iter=MANY, warm_start=True)
    return warm_started(model, np.asfortranarray(X), y, ({"alpha": alpha} for alpha in alphas))


def adelie(X, y, loss, l1_ratio, alphas, tol):
    from adelie import glm, grpnet

    state = grpnet(
        np.asfortranarray(X),
        glm.gaussian(y) if loss == "squared" else glm.binomial(y),
        alpha=l1_ratio,
        lmda_path=alphas,
        tol=tol,
        irls_tol=tol,
        max_iters=100 * MANY,
        early_exit=False,
        progress_bar=False,
    )
    return np.column_stack([state.intercepts, state.betas.toarray()])


def main(name, folder, loss, l1_ratio, wanted, tolerances):
    warnings.simplefilter("ignore")
    X, y, folds, alphas = (
        np.fromfile(Path(folder, part)) for part in ("X", "y", "folds", "alphas")
    )
    X, path, objective = X.reshape(len(y), -1), globals()[name], (loss, float(l1_ratio))
    path(X[:200, :20], y[:200], *objective, alphas[:2], 1e-3)  # Imports and compiles.
    print(0, flush=True)
    for tol in map(float, tolerances.split(",")):
        start = time.perf_counter()
        for fold in map(int, wanted.split(",")):
            held = folds == fold
            thetas = path(X[~held] if fold else X, y[~held], *objective, alphas, tol)
            eta = X[held] @ thetas[:, 1:].T + thetas[:, 0]
            target = y[held, None]
            losses = (
                (eta - target) ** 2 if loss == "squared" else np.logaddexp(0, eta) - target * eta
            )
            losses.sum(axis=0)
        seconds = time.perf_counter() - start
        thetas.tofile(Path(folder, f"{name}-{tol:.0e}"))
        print(seconds, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

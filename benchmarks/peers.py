"""Each peer's solvers, the likeliest to win first, and the race to a gap."""

import multiprocessing
import time
import warnings
from functools import partial

import numpy as np
from scipy.sparse import issparse

from .table import fastest

GAP = 1e-6
TOLERANCES = [m * 10.0**-k for k in range(1, 13) for m in (1, 0.3)]
MANY = 100_000


def solvers(problem):
    """Pairs of a name and a function from a tolerance to an estimator of the same objective."""
    import glum
    import skglm
    from sklearn import linear_model as sk

    alpha, rows, wide = problem.alpha, len(problem.y), problem.X.shape[1] > 2000
    family = {"squared": "normal", "logistic": "binomial", "poisson": "poisson"}.get(problem.loss)

    def of_glum(solver):
        def make(tol):
            return glum.GeneralizedLinearRegressor(
                alpha=alpha,
                l1_ratio=int(problem.lasso),
                family=family,
                solver=solver,
                gradient_tol=tol,
                max_iter=MANY,
            )

        return f"glum {solver}", make

    def of_sklearn(kind, names, **settings):
        return [
            (f"scikit-learn {name}", partial(kind, solver=name, max_iter=MANY, **settings))
            for name in names
        ]

    if problem.lasso:
        return [
            ("scikit-learn, Gram", partial(sk.Lasso, alpha, precompute=True, max_iter=MANY)),
            ("skglm", partial(skglm.Lasso, alpha, max_iter=MANY)),
            ("scikit-learn", partial(sk.Lasso, alpha, max_iter=MANY)),
            of_glum("irls-cd"),
        ]
    if problem.loss == "squared":
        return [*of_sklearn(sk.Ridge, ["cholesky", "lsqr"], alpha=alpha * rows), of_glum("irls-ls")]
    if problem.loss == "poisson":
        names = ["newton-cholesky", "lbfgs"]
        return [*of_sklearn(sk.PoissonRegressor, names, alpha=alpha), of_glum("irls-ls")]
    names = ["newton-cholesky"] * (not wide and family is not None) + ["newton-cg", "lbfgs"]
    names += ["saga"] * issparse(problem.X)
    found = of_sklearn(sk.LogisticRegression, names, C=1 / (alpha * rows))
    return found + [of_glum("lbfgs" if wide else "irls-ls")] * (family is not None)


def _data(name, problem):
    return problem.frame if problem.frame is not None and name.startswith("glum") else problem.X


def _tighten(problem, number, least, pipe):
    """Send the name, and then (seconds, gap) for ever tighter tolerances until one is enough."""
    warnings.simplefilter("ignore")
    name, make = solvers(problem)[number]
    X = _data(name, problem)
    if name == "skglm":  # It compiles on first use, which is not timed.
        make(tol=1e-2).fit(X[:500], problem.y[:500])
    pipe.send(name)
    for tol in TOLERANCES:
        start = time.perf_counter()
        model = make(tol=tol).fit(X, problem.y)
        seconds = time.perf_counter() - start
        gap = 1 - least / problem.objective(model.intercept_, model.coef_)
        pipe.send((seconds, gap))
        if gap <= GAP:
            pipe.send((min(seconds, fastest(partial(model.fit, X, problem.y), least=1)), gap))
            return
    pipe.send(None)


def race(problem, least, patience):
    """The fastest peer's name and time. A run is cut off once it is clearly behind the best."""
    context, best = multiprocessing.get_context("fork"), (None, patience)
    for number in range(len(solvers(problem))):
        ours, theirs = context.Pipe()
        child = context.Process(target=_tighten, args=(problem, number, least, theirs))
        child.start()
        theirs.close()
        name, seconds, gap = ours.recv(), 0.0, np.inf
        while ours.poll(1.3 * best[1] + 1) and (answer := ours.recv()):
            seconds, gap = answer
            if gap <= GAP:
                seconds, gap = ours.recv()
                break
        child.kill()
        child.join()
        print(f"  {name}: {seconds:.3g} s, gap {gap:.1e}", flush=True)
        if gap <= GAP and seconds < best[1]:
            best = (name, seconds)
    return best

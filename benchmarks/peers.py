"""Each peer's solvers, the likeliest to win first, and the race to a gap."""

import multiprocessing
import sys
import time
import warnings
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from .table import RUNS

GAP = 1e-6
TOLERANCES = [m * 10.0**-k for k in range(1, 13) for m in (1, 0.3)]
MANY = 100_000
# Past this many coefficients, a peer's Newton solver needs more memory than the machine has.
_LARGEST_HESSIAN = 6000
_FAMILIES = {
    "squared": "normal",
    "logistic": "binomial",
    "poisson": "poisson",
    "gamma": "gamma",
    "tweedie": "tweedie(1.5)",
}


class Peer(NamedTuple):
    """`fit` takes a tolerance and is timed. `objective` takes what it returns."""

    name: str
    fit: Callable
    objective: Callable


def peers(problem):
    """Every solver of the same objective that could be the fastest."""

    def peer(name, make, X=problem.X, dtype=None):
        def fit(tol):
            return make(tol).fit(X if dtype is None else X.astype(dtype), problem.y)

        return Peer(name, fit, lambda model: problem.objective(model.intercept_, model.coef_))

    found = []
    for name, make in _lasso_solvers(problem) if problem.lasso else _ridge_solvers(problem):
        takes_frame = problem.frame is not None and name.startswith("glum")
        found.append(peer(name, make, problem.frame if takes_frame else problem.X))
        if problem.X.dtype == np.float32 and "lbfgs" in name:  # It may stall in float32.
            found.append(peer(f"{name} in float64", make, dtype=np.float64))
    return found


def _glum(problem, solver):
    from glum import GeneralizedLinearRegressor

    settings = {"alpha": problem.alpha, "l1_ratio": int(problem.lasso), "max_iter": MANY}
    settings |= {"family": _FAMILIES[problem.loss], "link": "auto", "solver": solver}
    return f"glum {solver}", lambda tol: GeneralizedLinearRegressor(gradient_tol=tol, **settings)


def _of(name, kind, **settings):
    return name, lambda tol: kind(tol=tol, max_iter=MANY, **settings)


def _lasso_solvers(problem):
    import skglm
    from sklearn.linear_model import Lasso

    skglm.Lasso(problem.alpha).fit(problem.X[:500], problem.y[:500])  # It compiles on first use.
    return [
        _of("scikit-learn, Gram", Lasso, alpha=problem.alpha, precompute=True),
        _of("skglm", skglm.Lasso, alpha=problem.alpha),
        _of("scikit-learn", Lasso, alpha=problem.alpha),
        _glum(problem, "irls-cd"),
    ]


def _ridge_solvers(problem):
    from sklearn import linear_model as sk
    from sklearnex import linear_model as intel

    rows, width = problem.X.shape
    outputs = int(problem.y.max()) + 1 if problem.loss == "softmax" else 1
    has_hessian, is_sparse = width * outputs <= _LARGEST_HESSIAN, issparse(problem.X)
    names = ["newton-cholesky"] * has_hessian + ["lbfgs", "newton-cg"]
    if problem.loss == "squared":
        kind, settings = "Ridge", {"alpha": problem.alpha * rows}
        names = ["sparse_cg" if is_sparse else "cholesky", "lsqr"]
    elif problem.loss in ("logistic", "softmax"):
        kind, settings = "LogisticRegression", {"C": 1 / (problem.alpha * rows)}
        names += ["saga"] * is_sparse
    else:
        power = {"poisson": 1, "tweedie": 1.5, "gamma": 2}[problem.loss]
        kind = {1: "PoissonRegressor", 2: "GammaRegressor"}.get(power, "TweedieRegressor")
        settings = {"alpha": problem.alpha} | ({"power": power} if power == 1.5 else {})
        names.remove("newton-cg")
    found = [_of(f"scikit-learn {n}", getattr(sk, kind), solver=n, **settings) for n in names]
    if hasattr(intel, kind) and not is_sparse:
        intelex = _of("scikit-learn-intelex", getattr(intel, kind), **settings)
        found.insert(int(has_hessian and problem.loss != "squared"), intelex)
    if problem.loss in _FAMILIES:
        found.insert(1, _glum(problem, "irls-ls" if has_hessian else "lbfgs"))
    return found


def _run(peer, tol, runs, pipe):
    warnings.simplefilter("ignore")
    for _ in range(runs):
        start = time.perf_counter()
        model = peer.fit(tol)
        pipe.send(time.perf_counter() - start)
    pipe.send(peer.objective(model))


def _attempt(peer, tol, patience, runs=1):
    """The median seconds and the objective. Both are infinite if a run outlasts `patience`."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=_run, args=(peer, tol, runs, theirs))
    child.start()
    theirs.close()
    try:
        seconds = []
        while len(seconds) < runs and ours.poll(patience):
            seconds.append(ours.recv())
        return (median(seconds), ours.recv()) if len(seconds) == runs else (np.inf, np.inf)
    except EOFError:  # It failed, and has said why.
        return np.inf, np.inf
    finally:
        child.kill()
        child.join()


def _loosest(peer, least, patience):
    """The loosest tolerance that arrives within `patience`, or None.

    Loose runs are quick, so it starts there, and tightens as if the gap fell with the square.
    """
    low, high, found, place = 0, len(TOLERANCES), None, 2
    while low < high:
        seconds, objective = _attempt(peer, TOLERANCES[place], patience)
        gap = 1 - least / objective
        if gap < -GAP / 100:
            sys.exit(f"{peer.name} is {-gap:.1e} below our optimum, so our verdict was false.")
        if gap <= GAP:
            high, found, place = place, TOLERANCES[place], place - 1
        elif seconds == np.inf:
            high, place = place, (low + place) // 2
        else:
            low, place = place + 1, place + max(1, int(np.log10(gap / GAP)))
        place = min(max(place, low), high - 1)
    return found


def race(contestants, least, patience):
    """The fastest peer's name and median time. A run is cut off once it is clearly behind."""
    best = None, patience
    for peer in contestants:
        # A first run also starts the peer's threads.
        allowed = 1.1 * best[1] + 0.1
        tol = _loosest(peer, least, allowed)
        seconds = np.inf if tol is None else _attempt(peer, tol, 2 * allowed, RUNS)[0]
        outcome = f"{seconds:.3g} s at {tol:g}" if tol else f"not there in {allowed:.2g} s"
        print(f"  {peer.name}: {outcome}", file=sys.stderr, flush=True)
        if seconds < best[1]:
            best = peer.name, seconds
    return best

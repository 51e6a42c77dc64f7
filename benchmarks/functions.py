"""`minimize` beside SciPy: right answers on NIST's nonlinear sets, and counts of calls."""

import warnings

import numpy as np
import scipy.optimize
from scipy.optimize import rosen, rosen_der

import steepest as st

from .mgh import PROBLEMS
from .nist import curves
from .table import row

DIGITS = 4


def run(quick: bool = False) -> list[dict]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sizes = (2, 100) if quick else (2, 100, 1000)
        return [nist(), *map(rosenbrock, sizes), mgh()]


def score(runs, method):
    """How many runs are right, how many of those say so, and how many say so but are not."""
    outcomes = []
    for rss, start, certified in runs:
        result = scipy.optimize.minimize(rss, start, method=method)
        outcomes.append((np.allclose(result.x, certified, 10.0**-DIGITS, 0), bool(result.success)))
    true, false = outcomes.count((True, True)), outcomes.count((False, True))
    return true + outcomes.count((True, False)), true, false


def nist():
    runs = [
        (lambda b, c=curve: np.sum((c.y - c.model(*b)) ** 2), start, curve.certified)
        for curve in curves()
        for start in curve.starts
    ]
    words = "{} right, {} with success; {} false successes"
    peers = [f"{method} {words.format(*score(runs, method))}" for method in ("BFGS", "L-BFGS-B")]
    ours = words.format(*score(runs, st.scipy_method))
    return row(
        f"NIST's nonlinear sets, {len(runs)} runs to {DIGITS} digits", ours, ". ".join(peers)
    )


def gradient_calls(n, **settings):
    """Calls up to the first at a point where f < 1e-10, and calls in the whole run."""
    reached = []

    def gradient(x):
        reached.append(rosen(x) < 1e-10)
        return rosen_der(x)

    scipy.optimize.minimize(rosen, np.resize([-1.2, 1.0], n), jac=gradient, **settings)
    return reached.index(True) + 1, len(reached)


def rosenbrock(n):
    ours, whole = gradient_calls(n, method=st.scipy_method)
    # At its default tolerances, L-BFGS-B may stop before it gets there.
    theirs, _ = gradient_calls(n, method="L-BFGS-B", options={"ftol": 0, "gtol": 0})
    return row(
        f"Rosenbrock, {n:,} variables: gradient calls to f < 1e-10",
        f"{ours:,} ({whole:,} to certify)",
        f"L-BFGS-B {theirs:,}",
        f"{ours / theirs:.2f} of the calls",
    )


def mgh_calls(residuals, start):
    """Our calls to a certified minimum, and those of L-BFGS-B to within 1e-10 of its own best."""
    values = []

    def both(x):
        jacobian = np.array([residuals(x + 1e-100j * axis).imag for axis in np.eye(x.size)]) * 1e100
        values.append(residuals(x) @ residuals(x))
        return values[-1], 2 * jacobian @ residuals(x)

    start = np.array(start, dtype=float)
    options = {"ftol": 0, "gtol": 0}
    scipy.optimize.minimize(both, start, jac=True, method="L-BFGS-B", options=options)
    lowest = np.nanmin(values)
    theirs = 1 + np.argmax(np.array(values) <= lowest + 1e-10 * max(lowest, 1e-10))
    result = st.minimize(both, start, gradient=True)
    return result.evaluations if result.converged else np.inf, theirs


def mgh():
    ours, theirs = np.median([mgh_calls(*problem) for problem in PROBLEMS], axis=0)
    return row(
        f"{len(PROBLEMS)} Moré-Garbow-Hillstrom problems: median calls with the gradient",
        f"{ours:.0f} to certify",
        f"L-BFGS-B {theirs:.0f}",
        f"{ours / theirs:.1f} of the calls",
    )

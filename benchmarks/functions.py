"""`minimize` beside SciPy: right answers on NIST's nonlinear sets, and counts of calls."""

import json
import os
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import scipy.optimize
from scipy.optimize import rosen, rosen_der

import steepest as st

from .mgh import PROBLEMS
from .table import row

DIGITS = 4
NIST_TARGET = 24
CALLS_TARGET = 1.3
CERTIFIED_TARGET = 4


def run(quick: bool = False) -> list[dict]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sizes = (2, 100) if quick else (2, 100, 1000)
        return [*nist(), *map(rosenbrock, sizes), mgh()]


def nist_runs(folder):
    """Each run's residual sum of squares, start and certified parameters."""
    for name, case in json.loads((folder / "nonlinear_certified.json").read_text()).items():
        table = np.genfromtxt(folder / f"{name}.csv", delimiter=",", names=True)
        fixed = {column: table[column] for column in case["columns"]}
        model = partial(
            st.Formula(
                case["model"], [*(f"b{i}" for i, _ in enumerate(case["params"], 1)), *fixed]
            ),
            **fixed,
        )
        y = np.log(table["y"]) if name == "Nelson" else table["y"]
        for start in ("start1", "start2"):
            yield (
                lambda b, y=y, model=model: np.sum((y - model(*b)) ** 2),
                case[start],
                case["params"],
            )


def score(runs, method):
    """How many runs are right, how many of those say so, and how many say so but are not."""
    outcomes = []
    for rss, start, certified in runs:
        result = scipy.optimize.minimize(rss, start, method=method)
        outcomes.append((np.allclose(result.x, certified, 10.0**-DIGITS, 0), bool(result.success)))
    true, false = outcomes.count((True, True)), outcomes.count((False, True))
    return true + outcomes.count((True, False)), true, false


def nist():
    work = f"NIST nonlinear: 26 runs to {DIGITS} digits"
    if not (folder := os.environ.get("STEEPEST_REFERENCE_DATA")):
        return [row(work, "needs STEEPEST_REFERENCE_DATA", "", "", "", None)]
    runs = list(nist_runs(Path(folder) / "nist"))
    words, ours = "{} right, {} with success; {} false successes", score(runs, st.scipy_method)
    peers = {method: score(runs, method) for method in ("BFGS", "L-BFGS-B")}
    return [
        row(
            work,
            words.format(*ours),
            f"{method} {words.format(*theirs)}",
            f"{ours[0] / max(theirs[0], 1):.1f}x",
            f"at least {NIST_TARGET} with success; 0 false",
            ours[1] >= NIST_TARGET and not ours[2],
        )
        for method, theirs in peers.items()
    ]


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
        f"{ours / theirs:.2f}x",
        f"at most {CALLS_TARGET}x",
        ours <= CALLS_TARGET * theirs,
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
        f"{ours / theirs:.1f}x",
        f"at most {CERTIFIED_TARGET}x",
        ours <= CERTIFIED_TARGET * theirs,
    )

"""`minimize` beside SciPy: right answers on NIST's nonlinear sets, and calls on Rosenbrock."""

import json
import os
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import scipy.optimize
from scipy.optimize import rosen, rosen_der

import steepest as st

DIGITS = 4
NIST_TARGET = 24
CALLS_TARGET = 1.3


def run(quick: bool = False) -> list[dict]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [*nist(), *(rosenbrock(n) for n in ((2, 100) if quick else (2, 100, 1000)))]


def row(*cells):
    return dict(zip(("work", "ours", "peer", "ratio", "target", "met"), cells, strict=True))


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
    """How many runs are right and say so, and how many say so but are not."""
    right = wrong = 0
    for rss, start, certified in runs:
        result = scipy.optimize.minimize(rss, start, method=method)
        accurate = np.allclose(result.x, certified, rtol=10.0**-DIGITS, atol=0)
        right += bool(result.success and accurate)
        wrong += bool(result.success and not accurate)
    return right, wrong


def nist():
    work = f"NIST nonlinear: runs with {DIGITS} digits and success"
    if not (folder := os.environ.get("STEEPEST_REFERENCE_DATA")):
        return [row(work, "needs STEEPEST_REFERENCE_DATA", "", "", "", None)]
    runs = list(nist_runs(Path(folder) / "nist"))
    ours, false = score(runs, st.scipy_method)
    rows = []
    for method in ("BFGS", "L-BFGS-B"):
        theirs, their_false = score(runs, method)
        rows.append(
            row(
                work,
                f"{ours} of {len(runs)}; {false} false",
                f"{method} {theirs}; {their_false} false",
                f"{ours / max(theirs, 1):.1f}x",
                f"at least {NIST_TARGET}; 0 false",
                ours >= NIST_TARGET and not false,
            )
        )
    return rows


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

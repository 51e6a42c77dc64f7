"""The whole `fit`, validation included, against the fastest peer that reaches the same gap.

`python -m benchmarks.fits WORD` runs the rows whose name has that word.
"""

import sys
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression, SGDClassifier, SGDRegressor

import steepest as st

from . import problems
from .peers import GAP, race
from .table import duration, fastest, markdown, row

# The name, the data for a number of rows, that number, and the ratio to reach.
RACES = [
    ("ridge, 1M x 100", partial(problems.dense, "squared", width=100), 10**6, 4),
    ("logistic, 1M x 100", partial(problems.dense, "logistic", width=100), 10**6, 12),
    ("Poisson, 1M x 100", partial(problems.dense, "poisson", width=100), 10**6, 12),
    ("logistic, 5M x 10", partial(problems.dense, "logistic", width=10), 5 * 10**6, 12),
    ("flights, with categories", problems.flights, 400_000, 5),
    ("sparse logistic, 300k x 100k", lambda rows: problems.words(rows, rows // 3), 300_000, 8),
    ("lasso, 100k x 1,000", partial(problems.lasso, width=1000), 100_000, 3.5),
    ("softmax, Fashion-MNIST", problems.fashion, 60_000, 4),
]
PATIENCE = 300


def estimator(problem, tol=GAP):
    settings = {"alpha": problem.alpha, "l1_ratio": float(problem.lasso), "tol": tol}
    if problem.loss in ("logistic", "softmax"):
        return st.GDClassifier(**settings)
    return st.GDRegressor(loss=problem.loss, **settings)


def run(quick=False, word=""):
    rows = []
    for name, make, size, target in RACES:
        if word in name:
            print(name, flush=True)
            rows += compare(name, make(size // 50 if quick else size), target)
    return [*rows, small_table()] if word in "small" else rows


def compare(name, problem, target):
    X = problem.X if problem.frame is None else problem.frame
    exact, model = estimator(problem, GAP / 1000).fit(X, problem.y), estimator(problem)
    least = problem.objective(exact.intercept_, exact.coef_)

    def gap(model):
        return 1 - least / problem.objective(model.intercept_, model.coef_)

    seconds = fastest(partial(model.fit, X, problem.y))
    peer, theirs = race(problem, least, PATIENCE)
    ours = f"{duration(seconds)}, {model.n_iter_} passes, gap {max(gap(model), 0):.0e}"
    met = theirs / seconds >= target and gap(model) <= GAP
    against = f"{peer}, {duration(theirs)}" if peer else f"none within {PATIENCE} s"
    rows = [row(name, ours, against, f"{theirs / seconds:.1f}x", f"{target}x", met)]
    if name in ("ridge, 1M x 100", "logistic, 1M x 100"):
        rows += [memory(model, problem), default_sgd(problem, gap)]
        for form, data in (("Fortran order", np.asfortranarray), ("pandas frame", pd.DataFrame)):
            other = fastest(partial(model.fit, data(X), problem.y))
            rows.append(
                row(
                    f"the same, {form}",
                    duration(other),
                    "",
                    f"{other / seconds:.1f} of the time",
                    "",
                    None,
                )
            )
    return rows


def memory(model, problem):
    tracemalloc.start()
    model.fit(problem.X, problem.y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    share = peak / problem.X.nbytes
    return row(
        "its extra memory",
        f"{peak / 1e6:.0f} MB",
        "",
        f"{share:.0%} of X",
        "under 15%",
        share < 0.15,
    )


def default_sgd(problem, gap):
    """At its defaults, but for the loss and penalty, and for at most 20 epochs."""
    kind = SGDRegressor if problem.loss == "squared" else partial(SGDClassifier, "log_loss")
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        model = kind(alpha=problem.alpha, max_iter=20, random_state=0).fit(problem.X, problem.y)
    reached = f"{duration(time.perf_counter() - start)}, gap {gap(model):.3g}"
    return row(
        "the same by SGD at its defaults", "", f"{type(model).__name__}, {reached}", "", "", None
    )


def small_table():
    data = load_diabetes(return_X_y=True, scaled=False)
    ours, theirs = (
        fastest(partial(m.fit, *data), 1) for m in (st.GDRegressor(), LinearRegression())
    )
    peer, ratio = f"LinearRegression, {duration(theirs)}", ours / theirs
    return row(
        "small table, 442 x 10",
        duration(ours),
        peer,
        f"{ratio:.1f} of the time",
        "at most 2",
        ratio <= 2,
    )


if __name__ == "__main__":
    print(markdown(run(word=sys.argv[1])))

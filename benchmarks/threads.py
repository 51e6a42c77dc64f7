"""How whole fits speed up as the threads double, up to the machine's cores. It needs no peer."""

import os
from functools import partial

import steepest as st

from . import problems
from .fits import RACES, estimator
from .peers import GAP
from .table import duration, row, timed

CHOSEN = ("ridge, 1M", "logistic, 1M", "5M x 10", "flights", "sparse", "100 classes")


def run(quick=False):
    rows = []
    for name, make, size in RACES:
        if any(word in name for word in CHOSEN):
            problem = make(size // 50 if quick else size)
            X = problem.X if problem.frame is None else problem.frame
            rows.append(scaling(name, estimator(problem), X, problem.y))
    for loss in ("squared", "poisson"):
        X, y = problems.finite_panel(loss, 20_000 if quick else 900_000, 1)
        rows.append(scaling(f"panel, {loss}", st.GDRegressor(loss=loss, tol=GAP), X, y))
    return rows


def scaling(name, model, X, y):
    model.fit(X, y)  # The first call may load or compile a kernel.
    counts = [2**power for power in range(os.cpu_count().bit_length())]
    alone, *shared = (timed(partial(model.set_params(n_jobs=n).fit, X, y)) for n in counts)
    gains = (f"{n}: {alone / seconds:.2f}x" for n, seconds in zip(counts[1:], shared, strict=True))
    return row(name, f"{duration(alone)} on one thread", ratio=", ".join(gains))

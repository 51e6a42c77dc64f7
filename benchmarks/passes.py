"""Single passes and epochs against the speed of memory, and how cost grows with the rows."""

import warnings
from functools import partial

import numpy as np
from sklearn.linear_model import SGDRegressor

import steepest as st
from steepest.data.encoding import Encoder, open_source
from steepest.data.threads import own_threads
from steepest.objective.losses import Logistic
from steepest.objective.sums import loss_gradient

from . import problems
from .fits import estimator
from .table import duration, fastest, row


def run(quick=False):
    rows = 20_000 if quick else 10**6
    wide, narrow = problems.dense("logistic", rows, 100), problems.dense("logistic", 5 * rows, 10)
    double, single = (pass_time(wide.X.astype(kind, copy=False), wide.y) for kind in ("f8", "f4"))
    gain = double / single
    return [
        against_reading("one gradient pass, 1M x 100", double, wide.X, 1.3),
        against_reading("one gradient pass, 5M x 10", pass_time(narrow.X, narrow.y), narrow.X, 2.5),
        row(
            "a float32 pass",
            duration(single),
            f"float64, {duration(double)}",
            f"{gain:.1f}x",
            "1.7x",
            gain >= 1.7,
        ),
        growth(wide),
        *epochs(wide.X),
    ]


def pass_time(X, y):
    with own_threads(None) as threads:
        source, _ = open_source(Encoder("", True), X, y, None, threads)
        task = partial(
            loss_gradient, Logistic(), X[0].astype(float), np.full((1, 1 + X.shape[1]), 1e-4)
        )
        return fastest(partial(source.map_reduce, task), 1)


def against_reading(work, seconds, X, target):
    """BLAS's dot product reads X once, on every core, and does next to nothing else."""
    read = fastest(partial(np.dot, X.ravel(), X.ravel()), 1)
    ratio = seconds / read
    return row(
        work,
        duration(seconds),
        f"reading X, {duration(read)}",
        f"{ratio:.2f} of the time",
        f"at most {target}",
        ratio <= target,
    )


def growth(problem):
    fit, tenth = estimator(problem).fit, len(problem.y) // 10
    few, many = (fastest(partial(fit, problem.X[:n], problem.y[:n]), 1) for n in (tenth, None))
    return row(
        "ten times the rows, logistic",
        duration(many),
        f"100k rows, {duration(few)}",
        f"{many / few:.1f} of the time",
        "at most 11",
        many <= 11 * few,
    )


def epoch_time(kind, X, y):
    """What each further epoch adds to a fit, and a whole fit of one epoch."""
    with warnings.catch_warnings(action="ignore"):
        one, five = (fastest(partial(kind(max_iter=k).fit, X, y), 0.5) for k in (1, 5))
    return (five - one) / 4, one


def epochs(X):
    """Shuffled single rows at a constant rate, on standardised columns so that both are stable."""
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = X[:, 0] + np.random.default_rng(0).standard_normal(len(X))
    ours = partial(st.GDRegressor, variant="stochastic", learning_rate=1e-4)
    peer = partial(SGDRegressor, penalty=None, learning_rate="constant", eta0=1e-4, tol=None)
    (each, whole), (their_each, their_whole) = epoch_time(ours, X, y), epoch_time(peer, X, y)
    quarter = len(y) // 4
    step, step_among_few = each / len(y), epoch_time(ours, X[:quarter], y[:quarter])[0] / quarter
    return [
        row(
            "one single-row epoch, 1M x 100",
            duration(each),
            f"SGDRegressor, {duration(their_each)}",
            f"{their_each / each:.1f}x",
            "5x",
            their_each >= 5 * each,
        ),
        row(
            "a whole fit of one such epoch",
            duration(whole),
            f"SGDRegressor, {duration(their_whole)}",
            f"{their_whole / whole:.1f}x",
            "",
            None,
        ),
        row(
            "one step among 1M rows",
            f"{1e9 * step:.0f} ns",
            f"among 250k, {1e9 * step_among_few:.0f} ns",
            f"{step / step_among_few:.2f} of the time",
            "",
            None,
        ),
    ]

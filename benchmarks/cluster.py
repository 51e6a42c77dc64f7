"""Logistic regression on a Dask cluster of two processes, against every solver of dask-ml."""

import time
import warnings
from functools import partial

import dask
import dask.array as da
import numpy as np
from dask_ml.linear_model import LogisticRegression
from distributed import Client, LocalCluster
from scipy.special import expit

import steepest as st
from tests.cluster_fixture import ON_LOOPBACK

COLUMNS = 100
BLOCKS = 8
GAP = 1e-6
TARGET = 5
SOLVERS = ("newton", "lbfgs", "admm", "gradient_descent", "proximal_grad")
# A solver is given no longer run once it has taken this many times as long as the best one.
PATIENCE = 1.0
# Where none has arrived, the limit in seconds.
LONGEST = 30


def make_block(number: int, rows: int, raw: bool) -> np.ndarray:
    """Correlated columns, in raw units or standardised, and then the labels."""
    random = np.random.default_rng(number)
    Z = (random.normal(size=(rows, COLUMNS)) + random.normal(size=(rows, 1))) / np.sqrt(2)
    y = random.random(rows) < expit(Z @ np.cos(np.arange(COLUMNS)) / 3 + 0.5)
    return np.column_stack([(Z + 3) * np.logspace(-2, 3, COLUMNS) if raw else Z, y])


def make_data(rows: int, raw: bool, blocks: int = BLOCKS) -> tuple[da.Array, da.Array]:
    shape, make = (rows // blocks, COLUMNS + 1), dask.delayed(make_block)
    table = da.concatenate(
        [da.from_delayed(make(k, shape[0], raw), shape, float) for k in range(blocks)]
    )
    X, y = dask.persist(table[:, :-1].map_blocks(np.copy), table[:, -1].map_blocks(np.copy))
    y.sum().compute(), X.sum().compute()
    return X, y


class Judge:
    """The unpenalised objective and its optimum, by Newton's method in plain NumPy."""

    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        self.X, self.y = X, y
        design = np.column_stack([np.ones(len(X)), (X - X.mean(0)) / X.std(0)])
        theta, gain = np.zeros(design.shape[1]), np.inf
        while gain > 1e-14:
            p = expit(design @ theta)
            gradient = design.T @ (p - y) / len(y)
            step = np.linalg.solve((design.T * (p * (1 - p))) @ design / len(y), gradient)
            theta, gain = theta - step, gradient @ step
        self.optimum = self.loss(design @ theta)

    def loss(self, eta: np.ndarray) -> float:
        return float(np.mean(np.logaddexp(0, eta) - self.y * eta))

    def gap(self, model) -> float:
        loss = self.loss(self.X @ np.ravel(model.coef_) + model.intercept_)
        return 1 - self.optimum / loss if np.isfinite(loss) else 1.0


def timed(model, X: da.Array, y: da.Array) -> float:
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def best_peer(X: da.Array, y: da.Array, judge: Judge) -> tuple[float, float, str]:
    """The seconds, gap and name of the quickest run that arrives, or else of the nearest.

    Each solver runs with ever more iterations, so it is charged for few that it does not need.
    """
    runs, limit = [], LONGEST
    for solver in SOLVERS:
        iterations, last = 1, None
        while True:
            model = LogisticRegression(solver=solver, C=1e12, tol=1e-12, max_iter=iterations)
            seconds, gap = timed(model, X, y), judge.gap(model)
            runs.append((seconds, gap, f"{solver} with max_iter={iterations}"))
            if gap <= GAP:
                limit = min(limit, PATIENCE * seconds)
            if gap <= GAP or seconds >= limit or gap == last:
                break
            step = 1 if solver == "newton" else iterations
            iterations, last = iterations + step, gap
    arrived = [run for run in runs if run[1] <= GAP]
    return min(arrived) if arrived else min(runs, key=lambda run: run[1])


def race(rows: int, raw: bool) -> dict:
    X, y = make_data(rows, raw)
    judge, model = Judge(*dask.compute(X, y)), st.GDClassifier(alpha=0.0, tol=GAP)
    ours = min(timed(model, X, y) for _ in range(3))
    with warnings.catch_warnings(action="ignore"):
        seconds, gap, name = best_peer(X, y, judge)
    units = "raw units" if raw else "standardised"
    return {
        "work": f"logistic on two Dask workers, {rows:,} x {COLUMNS}, {units}, to a gap of {GAP:g}",
        "ours": f"{ours:.2f} s, gap {judge.gap(model):.0e}",
        "peer": f"dask-ml {name} {seconds:.1f} s, gap {gap:.0e}",
        "ratio": f"{'over ' * (gap > GAP)}{seconds / ours:.1f}x",
        "target": f"{TARGET}x",
        "met": judge.gap(model) <= GAP and seconds / ours >= TARGET,
    }


def overhead(blocks: int) -> dict:
    """On blocks so small that the time is all scheduling."""
    X, y = make_data(200 * blocks, True, blocks)
    make = partial(st.GDRegressor, method="gd", learning_rate=1e-12)
    with warnings.catch_warnings(action="ignore"):
        few, many = (min(timed(make(max_iter=n), X, y) for _ in range(2)) for n in (1, 11))
    return {
        "work": f"scheduling one pass over {blocks} Dask blocks",
        "ours": f"{1000 * (many - few) / 10 / blocks:.1f} ms a block",
        "peer": "",
        "ratio": "",
        "target": "",
        "met": None,
    }


def run(quick: bool = False) -> list[dict]:
    with LocalCluster(n_workers=2, threads_per_worker=1, **ON_LOOPBACK) as cluster, Client(cluster):
        rows = [race(40_000 if quick else 1_000_000, raw) for raw in (True, False)]
        rows.append(overhead(8 if quick else 128))
    return [{**row, "met": None} for row in rows] if quick else rows

"""Logistic regression on a Dask cluster of two processes, against every solver of dask-ml."""

import warnings
from functools import partial
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask_ml.linear_model import LogisticRegression
from distributed import Client, LocalCluster, wait
from scipy.special import expit

import steepest as st
from tests.cluster_fixture import ON_LOOPBACK

from .table import duration, once, row, timed

COLUMNS = 100
BLOCKS = 8
GAP = 1e-6
SOLVERS = ("newton", "lbfgs", "admm", "gradient_descent", "proximal_grad")
FIRST_TRY = 2
# Seconds after which a solver gets no longer run, unless another has arrived sooner.
LONGEST = 30


class Run(NamedTuple):
    seconds: float
    gap: float
    model: LogisticRegression


def make_block(number: int, rows: int) -> np.ndarray:
    """Correlated columns, standardised as the peer needs them, and then the labels."""
    random = np.random.default_rng(number)
    Z = (random.normal(size=(rows, COLUMNS)) + random.normal(size=(rows, 1))) / np.sqrt(2)
    y = random.random(rows) < expit(Z @ np.cos(np.arange(COLUMNS)) / 3 + 0.5)
    return np.column_stack([Z, y])


def make_data(rows: int, blocks: int = BLOCKS) -> tuple[da.Array, da.Array]:
    shape, make = (rows // blocks, COLUMNS + 1), dask.delayed(make_block)
    table = da.concatenate(
        [da.from_delayed(make(k, shape[0]), shape, float) for k in range(blocks)]
    )
    X, y = dask.persist(table[:, :-1].map_blocks(np.copy), table[:, -1].map_blocks(np.copy))
    wait([X, y])
    return X, y


class Judge:
    """The unpenalised objective and its optimum, by Newton's method in plain NumPy."""

    def __init__(self, rows: int) -> None:
        # Fetching the cluster's copy would move its blocks to one worker.
        table = np.concatenate([make_block(k, rows // BLOCKS) for k in range(BLOCKS)])
        X, y = self.X, self.y = table[:, :-1], table[:, -1]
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


def peer_runs(solver: str, X: da.Array, y: da.Array, judge: Judge, limit: float) -> list[Run]:
    """Search for the fewest iterations that arrive, so that it is charged for no others."""
    runs, too_few, enough = [], 0, None
    while enough != too_few + 1:
        iterations = (too_few + enough) // 2 if enough else max(2 * too_few, FIRST_TRY)
        model = LogisticRegression(solver=solver, C=1e12, tol=1e-12, max_iter=iterations)
        run = Run(once(partial(model.fit, X, y)), judge.gap(model), model)
        runs.append(run)
        if run.gap <= GAP:
            enough = iterations
        elif run.seconds >= limit or (len(runs) > 1 and run.gap == runs[-2].gap):
            break
        else:
            too_few = iterations
    return runs


def best_peer(X: da.Array, y: da.Array, judge: Judge) -> Run:
    """The quickest run that arrives, or else the nearest."""
    runs, limit = [], LONGEST
    for solver in SOLVERS:
        runs += peer_runs(solver, X, y, judge, limit)
        limit = min([limit, *(run.seconds for run in runs if run.gap <= GAP)])
    return min(runs, key=lambda run: (max(run.gap, GAP), run.seconds))


def race(rows: int) -> dict:
    X, y = make_data(rows)
    judge, model = Judge(rows), st.GDClassifier(alpha=0.0, tol=GAP)
    model.fit(X, y)  # The workers load their kernels, as the search warms them for the peer.
    assert judge.gap(model) <= GAP
    with warnings.catch_warnings(action="ignore"):
        _, gap, peer = best_peer(X, y, judge)
        ours, theirs = (timed(partial(each.fit, X, y)) for each in (model, peer))
    return row(
        f"logistic, {rows:,} x {COLUMNS}",
        duration(ours),
        f"dask-ml {peer.solver}, {duration(theirs)}" + f", only to {gap:.0e}" * (gap > GAP),
        f"{'over ' * (gap > GAP)}{theirs / ours:.1f}x",
    )


def overhead(blocks: int) -> dict:
    """On blocks so small that the time is all scheduling."""
    X, y = make_data(200 * blocks, blocks)
    make = partial(st.GDRegressor, method="gd", learning_rate=1e-12)
    with warnings.catch_warnings(action="ignore"):
        few, many = (timed(partial(make(max_iter=n).fit, X, y)) for n in (1, 11))
    each = (many - few) / 10 / blocks
    return row(f"scheduling a pass over {blocks} blocks", f"{duration(each)} a block")


def from_parquet(rows: int) -> list[dict]:
    """A lazy frame, as it is fitted where it fits in the workers' memory and where it does not."""
    X, y = make_data(rows)
    table = dd.from_dask_array(X, [f"x{j}" for j in range(COLUMNS)]).assign(y=y)
    with TemporaryDirectory() as folder:
        table.to_parquet(folder)
        fit = partial(st.GDClassifier(alpha=0.0, tol=GAP).fit, dd.read_parquet(folder), "y")
        held = timed(fit)
        with patch("steepest.data.dask.passes._HELD_SHARE", 0):
            streamed = timed(fit)
    return [
        row("the same from Parquet, held in memory", duration(held)),
        row("the same from Parquet, read in every pass", duration(streamed)),
    ]


def run(quick: bool = False) -> list[dict]:
    size = 40_000 if quick else 1_000_000
    with LocalCluster(n_workers=2, threads_per_worker=1, **ON_LOOPBACK) as cluster, Client(cluster):
        return [race(size), *from_parquet(size), overhead(8 if quick else 128)]

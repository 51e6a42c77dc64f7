"""The metric for softmax where the whole Hessian is too large.

A row bends the loss only between the classes that it could be taken for. So classes that are
confused are joined into a tree, and each branch gets the curvature of moving its classes together
against the rest. A step adds up the Newton steps of all branches, as a multilevel method does.
"""

from functools import partial

import numpy as np
from scipy.linalg import lapack

from ...base.arrays import Array
from ...base.sampling import even_draws
from ...data.source import Block
from ...objective.problem import Point, Problem
from ...objective.sums import Curvature
from .metrics import Metric

#: A branch's curvature is taken from this many rows for each column, chosen by their curvature.
ROWS_PER_COLUMN = 6
_LEAST_ROWS = 2000
_CHUNK_ROWS = 4096
# The real curvature is taken to be at least this share of the metric's. On images it is near 1.
_DOUBT = 0.01
_JITTER = 1e-12


class ClassTree(Metric):
    exact = False

    def __init__(self, problem: Problem, point: Point) -> None:
        super().__init__(problem, point)
        here, free = problem.curvature(self.theta), problem.free
        coupling = problem.source.map_reduce(here.coupling)
        self.firmness = float(np.trace(coupling)) / problem.weight
        members = _branches(coupling)
        self._moves = members - members.mean(axis=1, keepdims=True)
        totals = -((members @ coupling) * (1 - members)).sum(axis=1)
        rates = max(_LEAST_ROWS, ROWS_PER_COLUMN * len(free)) / np.maximum(totals, 1e-100)
        grams = problem.source.map_reduce(partial(_grams, here, members, rates), _add_into)
        self._factors = []
        for sums, move in zip(grams, self._moves, strict=True):
            gram, diagonal = sums[:-1], np.diag(sums[:-1])
            # A column that the chosen rows lack has at least its own curvature.
            diagonal = (
                np.maximum(diagonal, sums[-1] / 2) + _JITTER * sums[-1, 0] * problem.spread**2
            )
            np.fill_diagonal(gram, diagonal + problem.weight * (move @ move) * problem.l2)
            own = gram if free.all() else gram[np.ix_(free, free)]
            factor, failed = lapack.dpotrf(own.T / problem.weight, overwrite_a=True, clean=False)
            self._factors.append(np.diag(problem.spread[free]) if failed else factor)

    def solve(self, gradient: Array) -> Array:
        step, free = np.zeros(gradient.shape), self.problem.free
        pulls = zip(self._factors, self._moves @ gradient[:, free], strict=True)
        step[:, free] = self._moves.T @ [lapack.dpotrs(factor, pull)[0] for factor, pull in pulls]
        return step

    def excess(self, gradient: Array, gain: float) -> float:
        return gain / _DOUBT


def _branches(coupling: Array) -> Array:
    """Which classes each branch holds. The last branch to be joined mirrors one of the others."""
    from scipy.cluster.hierarchy import linkage

    own = np.sqrt(np.diag(coupling).clip(1e-100))
    confusion = (-coupling / own / own[:, None]).clip(1e-100, 1)
    members = list(np.eye(len(coupling)))
    joins = linkage(-np.log(confusion[np.triu_indices(len(own), 1)]), "average")
    for one, other in joins[:-2, :2].astype(int):
        members.append(members[one] + members[other])
    return np.array(members)


def _add_into(total: Array, more: Array) -> Array:
    return np.add(total, more, out=total)


def _grams(here: Curvature, members: Array, rates: Array, block: Block) -> Array:
    """Each branch's Gram matrix over its chosen rows, and below it the diagonal over all rows."""
    size = 1 + block.X.width
    total = np.zeros((len(members), size + 1, size))
    for chunk in block.chunks(size if here.filled else 1 + block.X.dense_width, _CHUNK_ROWS):
        p = here.loss.mean(chunk.X.quick_times(here.theta, here.centre))
        weights = (members @ p.T) * ((1 - members) @ p.T) * chunk.w
        if not here.filled:
            for sums, w in zip(total, weights, strict=True):
                sums[:-1] += chunk.X.gram(w, here.centre, False)
                sums[-1] = np.diag(sums[:-1])
            continue
        design = chunk.X.design(here.centre)
        draws = even_draws(chunk.start, len(chunk), shift=0.5)
        for sums, w, rate in zip(total, weights, rates, strict=True):
            rows = np.flatnonzero(draws < w * rate)
            chosen = design[rows]
            chosen *= np.sqrt(np.maximum(w[rows], 1 / rate))[:, None]
            sums[:-1] += chosen.T @ chosen
        total[:, -1] += weights @ np.square(design, out=design)
    return total

"""A bounded, weighted sample of a stream's rows: priority sampling (Duffield et al., 2007)."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from ...base.arrays import Array
from ...base.sampling import even_draws
from ...data.matrix import Matrix
from ...data.source import Block
from ...objective.problem import Problem

# A fit of the sample misses by about coefficients / rows, which these keep to a few percent,
_LEAST_ROWS = 20_000
_ROWS_PER_COEFFICIENT = 50
# within this many stored values.
_MOST_VALUES = 4_000_000


@dataclass(frozen=True)
class Reservoir:
    """A row is kept for as long as its draw is below its chance, which only ever falls.

    Attributes:
        X: An array or a CSR matrix.
    """

    X: Any
    y: Array
    weights: Array
    draws: Array
    chances: Array

    @classmethod
    def of(cls, chunk: Block, first: int) -> Self:
        """A chunk that begins at this row of the stream. Its values may not be copied."""
        counted = np.flatnonzero(chunk.w > 0)
        rows = chunk if len(counted) == len(chunk) else chunk.take(counted)
        draws = even_draws(first, len(chunk), shift=0.5)[counted]
        X = rows.X.by_rows().astype(np.float64, copy=False)
        return cls(X, rows.y.astype(np.float64), np.array(rows.w), draws, np.ones(len(rows)))

    @property
    def is_complete(self) -> bool:
        """Whether it holds every row."""
        return bool((self.chances == 1).all())

    def __add__(self, other: "Reservoir") -> "Reservoir":
        if issparse(self.X) or issparse(other.X):
            X = vstack([csr_array(self.X), csr_array(other.X)], format="csr")
        else:
            X = np.vstack([self.X, other.X])
        return Reservoir(X, *map(np.append, self._vectors, other._vectors))

    @property
    def _vectors(self) -> tuple[Array, ...]:
        return self.y, self.weights, self.draws, self.chances

    def thinned(self, problem: Problem) -> "Reservoir":
        """Within its size. Rows far from the best constant, like a rare class's, are favoured."""
        wanted = max(_LEAST_ROWS, _ROWS_PER_COEFFICIENT * problem.constant.size)
        most = max(1, min(wanted, _MOST_VALUES * len(self.y) // max(self.X.size, 1)))
        if len(self.y) <= most:
            return self
        slopes = np.tile(problem.constant[:, 0], (len(self.y), 1))
        problem.loss.slopes(slopes, self.y, np.ones(len(self.y)))
        sizes = np.abs(slopes).sum(axis=1)
        counted = self.weights / self.chances
        usual = sizes @ counted / counted.sum() or 1.0
        importance = self.weights * (sizes + usual)
        priorities = importance / self.draws
        threshold = np.partition(priorities, -most - 1)[-most - 1]
        kept = np.flatnonzero(priorities > threshold)
        y, weights, draws, chances = (vector.take(kept) for vector in self._vectors)
        X = self.X[kept] if issparse(self.X) else self.X.take(kept, 0)
        return Reservoir(X, y, weights, draws, np.minimum(chances, importance[kept] / threshold))

    def times(self, matrix: Any) -> "Reservoir":
        """With its columns changed by a sparse matrix."""
        return replace(self, X=self.X @ matrix)

    def block(self) -> Block:
        """The rows, each weighted to stand for those that were not kept."""
        if issparse(self.X):
            X = Matrix.of_csr(self.X if self.X.has_sorted_indices else self.X.sorted_indices())
        else:
            X = Matrix(np.ascontiguousarray(self.X))
        return Block(X, self.y, self.weights / self.chances)

"""Feature values as they are stored, and the few products that solvers need from them.

Coefficients come as `theta`: one row for each predictor, the intercept first. They act on the
design `(1, x - centre)`, which is never built for more than a chunk of rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, hstack

from ..base.arrays import Array, Index, Values
from ..kernels import dense, sparse
from ..kernels.machine import BLOCK
from .parts import Compressed, DensePart, Part, Rows, SparsePart

# From this many vectors on, a sparse value is multiplied by all of them at once.
_MANY_VECTORS = 4
#: For speed: the Gram matrix of more dense columns than this is left to BLAS.
WIDEST_TILE = 512
_NO_COLUMN = np.empty(0)


@dataclass(frozen=True, slots=True)
class Moments:
    """Weighted statistics of each column. Two sets add up (Chan, Golub and LeVeque, 1983)."""

    weight: float
    mean: Array
    squares: Array  # About the mean.
    nonzero: Array  # The weight of the rows where the column is not 0.

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(0.0, *np.zeros((3, width)))

    @property
    def variance(self) -> Array:
        return self.squares / (self.weight or 1)

    @property
    def deviation(self) -> Array:
        return np.sqrt(self.variance)

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        jump, share = other.mean - self.mean, other.weight / weight
        squares = self.squares + other.squares + jump**2 * (share * self.weight)
        return Moments(weight, self.mean + jump * share, squares, self.nonzero + other.nonzero)


class Matrix:
    """Parts side by side: a dense one, which may have no columns, and then any sparse ones."""

    __slots__ = ("dense", "dense_width", "sparse", "width")

    def __init__(self, dense: DensePart | Values, *sparse: SparsePart) -> None:
        self.dense = Rows(dense) if isinstance(dense, np.ndarray) else dense
        self.sparse = sparse
        self.dense_width = self.dense.shape[1]
        self.width = self.dense_width + (sum(part.shape[1] for part in sparse) if sparse else 0)

    @classmethod
    def of_csr(cls, csr: Any) -> "Matrix":
        return cls(np.empty((csr.shape[0], 0)), Compressed.of(csr))

    @classmethod
    def stack(cls, matrices: list["Matrix"]) -> "Matrix":
        """One above another. They have the same dense columns."""
        values = np.concatenate([matrix.dense.values for matrix in matrices])
        if len({tuple(map(type, matrix.sparse)) for matrix in matrices}) > 1:
            return cls(values, Compressed.stack([matrix.compressed() for matrix in matrices]))
        groups = zip(*(matrix.sparse for matrix in matrices), strict=True)
        return cls(values, *(group[0].stack(list(group)) for group in groups))

    def __len__(self) -> int:
        return self.dense.shape[0]

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.dense, *self.sparse

    @property
    def stored(self) -> int:
        return sum([part.stored for part in self.parts])

    @property
    def precision(self) -> Array:
        if not self.sparse:
            return self.dense.precision
        return np.concatenate([part.precision for part in self.parts])

    def _sparse_spans(self) -> Iterator[tuple[SparsePart, slice]]:
        """Each sparse part, with its place among the sparse columns."""
        first = 0
        for part in self.sparse:
            yield part, slice(first, first + part.shape[1])
            first += part.shape[1]

    def compressed(self) -> Compressed:
        """All the sparse parts as one."""
        return Compressed.side_by_side([part.compressed() for part in self.sparse])

    def between(self, first: int, end: int) -> "Matrix":
        """A view of some consecutive rows."""
        parts = (part.between(first, end) for part in self.sparse)
        return Matrix(self.dense.between(first, end), *parts)

    def take(self, rows: Index) -> "Matrix":
        return Matrix(self.dense.gather(rows), *(part.take(rows) for part in self.sparse))

    def select(self, columns: Index) -> "Matrix":
        """A copy of some columns, given in ascending order."""
        split = np.searchsorted(columns, self.dense_width)
        values = self.dense.values.take(columns[:split], axis=1)
        if split == len(columns):
            return Matrix(values)
        chosen = self.compressed().csr()[:, columns[split:] - self.dense_width]
        return Matrix(values, Compressed.of(chosen))

    def by_rows(self) -> Any:
        """Everything as one array or one CSR matrix, for the epochs that visit a row at a time."""
        if not self.sparse:
            return self.dense.values
        if not self.dense_width:
            return self.compressed().csr()
        return hstack([csr_array(self.dense.values), self.compressed().csr()], format="csr")

    def first_not_finite(self) -> tuple[int, int, float] | None:
        """The row, column and value of a NaN or infinity."""
        values = self.dense.values
        if (bad := ~np.isfinite(values)).any():
            row, column = np.argwhere(bad)[0]
            return int(row), int(column), float(values[row, column])
        if self.sparse:
            csr = self.compressed().csr()
            if (bad := ~np.isfinite(csr.data)).any():
                at = bad.argmax()
                row = np.searchsorted(csr.indptr, at, side="right") - 1
                return int(row), self.dense_width + int(csr.indices[at]), float(csr.data[at])
        return None

    def design(self, centre: Array, factors: Array | None = None, dtype: Any = np.float64) -> Array:
        """`factor * (1, x - centre)` for each row, dense."""
        factors = np.ones(len(self)) if factors is None else factors
        out = np.empty((len(self), 1 + self.width), dtype)
        write = dense.scaled_rows if out.dtype == np.float64 else dense.scaled_single_rows
        write(self.dense.values, centre, factors, out)
        if self.sparse:
            sparse.scaled_rows(self.compressed().arrays, centre[self.dense_width :], factors, out)
        return out

    def dense_design(
        self, centre: Array, factors: Array | None = None, dtype: Any = np.float64
    ) -> Array:
        """The intercept and dense columns of `design`."""
        return Matrix(self.dense).design(centre, factors, dtype)

    def _uncentred_times(self, coef: Array) -> Array:
        """The sparse columns times each row of their coefficients, with a row for each."""
        if self._shares_reading(len(coef)):
            by_row = np.zeros((len(self), len(coef)))
            sparse.times_many(self.compressed().arrays, np.ascontiguousarray(coef.T), by_row)
            return by_row.T
        out = np.zeros((len(coef), len(self)))
        for part, span in self._sparse_spans():
            for coefficients, predictor in zip(coef, out, strict=True):
                part.add_times(coefficients[span], predictor)
        return out

    def _shares_reading(self, vectors: int) -> bool:
        """Whether it pays to transpose some vectors, so that one reading serves them all."""
        if vectors < _MANY_VECTORS or any(part.is_rotated for part in self.sparse):
            return False
        return sum(part.stored for part in self.sparse) > self.width - self.dense_width

    def sparse_times(self, theta: Array, centre: Array) -> Array:
        """The sparse columns' share of the predictors, a row for each, centred implicitly."""
        coef = theta[:, 1 + self.dense_width :]
        out = self._uncentred_times(coef)
        out -= (coef @ centre[self.dense_width :])[:, None]
        return out

    def sparse_transposed_times(self, factors: Array, centre: Array) -> Array:
        """`factors @ (x - centre)` over the sparse columns, for each row of `factors`."""
        middle, totals = centre[self.dense_width :], factors.sum(axis=1)
        if self._shares_reading(len(factors)):
            by_column, by_row = np.outer(middle, -totals), np.ascontiguousarray(factors.T)
            sparse.transposed_times_many(self.compressed().arrays, by_row, by_column)
            return by_column.T
        out = np.outer(-totals, middle)
        for part, span in self._sparse_spans():
            for line, total in zip(np.ascontiguousarray(factors), out, strict=True):
                part.add_transposed_times(line, total[span])
        return out

    def times(self, theta: Array, centre: Array, design: Array | None = None) -> Array:
        """The predictors, rows by outputs. `design`, whole or dense, is one that is at hand."""
        if design is None and len(theta) == 1:  # One product does not repay a centred copy.
            eta, coef = np.empty((len(self), 1)), theta[0, 1:].astype(np.float64)
            eta.fill(theta[0, 0])
            dense.add_times(self.dense.values, centre, coef, eta[:, 0])
        else:
            design = self.dense_design(centre) if design is None else design
            eta = design @ theta[:, : design.shape[1]].T
        if self.sparse and (design is None or design.shape[1] <= self.width):
            eta += self.sparse_times(theta, centre).T
        return eta

    def quick_times(self, theta: Array, centre: Array) -> Array:
        """`times` without a centred copy. It loses the digits that large offsets cancel."""
        if len(theta) == 1:
            return self.times(theta, centre)
        return self.plain_times(theta[:, 0] - theta[:, 1:] @ centre, theta[:, 1:])

    def plain_times(self, intercept: Array, coef: Array) -> Array:
        """The predictors from coefficients in the user's own form."""
        eta = coef[:, : self.dense_width] @ self.dense.values.T
        eta += intercept[:, None]
        if self.sparse:
            eta += self._uncentred_times(coef[:, self.dense_width :])
        return np.asarray(eta.T)

    def transposed_times(self, factors: Array, centre: Array, design: Array | None = None) -> Array:
        """The adjoint of `times`: from rows by outputs to the shape of `theta`."""
        total: Array = factors.T @ (self.dense_design(centre) if design is None else design)
        if total.shape[1] <= self.width:
            return np.hstack([total, self.sparse_transposed_times(factors.T, centre)])
        return total

    def gram(self, w: Array, centre: Array, densify: bool) -> Array:
        """`design.T @ diag(w) @ design`. Unless told to `densify`, it reads only stored values."""
        if not self.sparse and self.width <= WIDEST_TILE:
            return self.dense_gram(w, centre)
        root = np.sqrt(w)
        design = self.design(centre, root) if densify else self.dense_design(centre, root)
        dense_block: Array = design.T @ design
        if densify or not self.sparse:
            return dense_block
        middle, first = centre[self.dense_width :], len(dense_block)
        cross, lower = np.zeros((len(middle), first)), np.zeros((len(middle), len(middle)))
        part = self.sparse[0] if len(self.sparse) == 1 else self.sparse[0].joined(self.sparse[1:])
        part.fill_gram(design, cross, lower)
        cross -= np.outer(middle, dense_block[0])
        # Half of the sparse columns' block, which with its transpose gives the centred whole.
        lower.flat[:: len(lower) + 1] /= 2
        lower -= np.outer(middle, cross[:, 0] + dense_block[0, 0] / 2 * middle)
        whole = np.empty((1 + self.width, 1 + self.width))
        whole[:first, :first] = dense_block
        whole[first:, :first], whole[:first, first:] = cross, cross.T
        np.add(lower, lower.T, out=whole[first:, first:])
        return whole

    def dense_gram(self, w: Array, centre: Array, last: Array = _NO_COLUMN) -> Array:
        """The same for the intercept and the dense columns, with any `last` column after them."""
        size = 1 + self.dense_width + (len(last) > 0)
        # With an even number of blocks, a column's values would compete for a few cache sets.
        width = BLOCK * (-(-size // BLOCK) | 1)
        out, scratch = np.empty((size, size)), np.zeros((width + dense.GRAM_ROWS, width))
        dense.gram(self.dense.values, centre, w, last, scratch, np.empty(dense.GRAM_ROWS), out)
        return out

    def moments(self, w: Array, are_ones: bool = False) -> Moments:
        """Column statistics under weights that are not all zero."""
        pivot, weight = (0, float(len(w))) if are_ones else (int(w.argmax()), float(w.sum()))
        sums = np.zeros((4, self.width))
        self.dense.add_moments(w, pivot, sums[:, : self.dense_width])
        for part, span in self._sparse_spans():
            part.add_moments(w, pivot, sums[:, self.dense_width :][:, span])
        shift, first, second, nonzero = sums[0], sums[1], sums[2], sums[3]
        drift = first / weight
        return Moments(weight, shift + drift, np.maximum(second - first * drift, 0), nonzero)

"""Feature values as they are stored, and the few products that solvers need from them.

Coefficients come as `theta`: one row for each predictor, the intercept first. They act on the
design `(1, x - centre)`, which is never built for more than a chunk of rows.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from ..base.arrays import Array, Index, Values
from ..kernels import columns as by_column
from ..kernels import dense, sparse
from ..kernels.sparse import Compressed


@dataclass(frozen=True)
class Columns:
    """Dense values that lie column by column, as in a data frame. They are read in place."""

    owner: object  # Keeps the memory at `addresses` alive.
    addresses: Index
    dtype: np.dtype[Any]
    rows: range

    @classmethod
    def of(cls, columns: list[Values]) -> Self:
        single = all(column.dtype == np.float32 for column in columns)
        dtype = np.dtype(np.float32 if single else np.float64)
        columns = [np.require(column, dtype, ["C", "A"]) for column in columns]
        addresses = np.array([column.ctypes.data for column in columns], dtype=np.int64)
        return cls(columns, addresses, dtype, range(len(columns[0])))

    @classmethod
    def of_fortran(cls, array: Values) -> Self:
        addresses = array.ctypes.data + array.strides[1] * np.arange(array.shape[1])
        return cls(array, addresses, array.dtype, range(len(array)))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.addresses)

    @property
    def place(self) -> tuple[Values, Index, int]:
        """Where the values are, as the first arguments of a kernel."""
        return np.empty(0, self.dtype), self.addresses, self.rows.start

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, rows=self.rows[rows])

    def take(self, rows: Index, axis: int = 0, out: Values | None = None, mode: str = "") -> Values:
        """As NumPy's method, for rows."""
        out = np.empty((len(rows), len(self.addresses)), self.dtype) if out is None else out
        by_column.gather(out, self.addresses, rows + self.rows.start)
        return out


@dataclass(frozen=True, slots=True)
class Matrix:
    """Dense columns followed by sparse ones. Either part may be empty."""

    dense: Values | Columns
    sparse: Compressed | None = None
    sparse_width: int = 0

    @classmethod
    def of_csr(cls, part: Any, dense: Values | Columns | None = None) -> Self:
        """From canonical CSR, and the dense columns that go before it."""
        values, columns, starts = map(np.ascontiguousarray, (part.data, part.indices, part.indptr))
        near = np.empty((part.shape[0], 0)) if dense is None else dense
        return cls(near, (values, columns, starts), part.shape[1])

    @classmethod
    def stack(cls, parts: list[Self]) -> Self:
        values = np.concatenate([part.values for part in parts])
        if parts[0].sparse is None:
            return cls(values)
        return cls.of_csr(vstack([part.csr() for part in parts], format="csr"), values)

    def __len__(self) -> int:
        return int(self.dense.shape[0])

    @property
    def dense_width(self) -> int:
        return int(self.dense.shape[1])

    @property
    def width(self) -> int:
        return self.dense_width + self.sparse_width

    @property
    def stored(self) -> int:
        """How many values a pass reads."""
        nonzeros = int(self.sparse[2][-1] - self.sparse[2][0]) if self.sparse else 0
        return len(self) * self.dense_width + nonzeros

    @property
    def values(self) -> Values:
        """The dense part, row by row. Call it on a chunk: columns are copied."""
        if isinstance(self.dense, Columns):
            return self.dense.take(np.arange(len(self)))
        return self.dense

    def csr(self) -> Any:
        """The sparse part, for SciPy."""
        assert self.sparse is not None
        values, columns, starts = self.sparse
        own = slice(starts[0], starts[-1])
        shape = (len(self), self.sparse_width)
        return csr_array((values[own], columns[own], starts - starts[0]), shape=shape)

    def between(self, first: int, end: int) -> "Matrix":
        """A view of some consecutive rows."""
        part = self.sparse and (*self.sparse[:2], self.sparse[2][first : end + 1])
        return Matrix(self.dense[first:end], part, self.sparse_width)

    def take(self, rows: Index) -> "Matrix":
        values = self.dense.take(rows, axis=0)
        return Matrix.of_csr(self.csr()[rows], values) if self.sparse else Matrix(values)

    def select(self, columns: Index) -> "Matrix":
        """A copy of some columns, given in ascending order."""
        split = np.searchsorted(columns, self.dense_width)
        values = self.values.take(columns[:split], axis=1)
        if split == len(columns):
            return Matrix(values)
        return Matrix.of_csr(self.csr()[:, columns[split:] - self.dense_width], values)

    def by_rows(self) -> Any:
        """Everything as one array or one CSR matrix, for the epochs that visit a row at a time."""
        if self.sparse is None:
            return self.values
        if not self.dense_width:
            return self.csr()
        return hstack([csr_array(self.values), self.csr()], format="csr")

    def first_not_finite(self) -> tuple[int, int, float] | None:
        """The row, column and value of a NaN or infinity."""
        bad = ~np.isfinite(values := self.values)
        if bad.any():
            row, column = np.argwhere(bad)[0]
            return int(row), int(column), float(values[row, column])
        if self.sparse:
            values, columns, starts = self.sparse
            bad = ~np.isfinite(values[starts[0] : starts[-1]])
            if bad.any():
                at = starts[0] + bad.argmax()
                row = np.searchsorted(starts, at, side="right") - 1
                return int(row), self.dense_width + int(columns[at]), float(values[at])
        return None

    def design(self, centre: Array, factors: Array | None = None) -> Array:
        """`factor * (1, x - centre)` for each row, dense."""
        factors = np.ones(len(self)) if factors is None else factors
        out = np.empty((len(self), 1 + self.width))
        dense.scaled_rows(self.values, centre, factors, out)
        if self.sparse:
            rest = self.csr().toarray() - centre[self.dense_width :]
            np.multiply(rest, factors[:, None], out=out[:, 1 + self.dense_width :])
        return out

    def dense_design(self, centre: Array, factors: Array | None = None) -> Array:
        """The intercept and dense columns of `design`."""
        return Matrix(self.dense).design(centre, factors)

    def sparse_times(self, theta: Array, centre: Array) -> Array:
        """The sparse columns' part of the predictors, a row for each, centred implicitly."""
        assert self.sparse is not None
        coef = theta[:, 1 + self.dense_width :]
        out = np.repeat(-(coef @ centre[self.dense_width :])[:, None], len(self), axis=1)
        for coefficients, predictor in zip(coef, out, strict=True):
            sparse.times(self.sparse, coefficients, predictor)
        return out

    def sparse_transposed_times(self, factors: Array, centre: Array) -> Array:
        """`factors @ (x - centre)` over the sparse columns, for each row of `factors`."""
        assert self.sparse is not None
        out: Array = -factors.sum(axis=1)[:, None] * centre[self.dense_width :]
        for line, total in zip(np.ascontiguousarray(factors), out, strict=True):
            sparse.transposed_times(self.sparse, line, total)
        return out

    def times(self, theta: Array, centre: Array, near: Array | None = None) -> Array:
        """The predictors, rows by classes. `near` is a `design` that is at hand."""
        near = self.dense_design(centre) if near is None else near
        eta: Array = near @ theta[:, : near.shape[1]].T
        if near.shape[1] <= self.width:
            eta += self.sparse_times(theta, centre).T
        return eta

    def quick_times(self, theta: Array, centre: Array) -> Array:
        """`times` without a centred copy. It loses the digits that large offsets cancel."""
        end = 1 + self.dense_width
        coef = theta[:, 1:end]
        eta = coef @ self.values.T
        eta += (theta[:, 0] - coef @ centre[: end - 1])[:, None]
        if self.sparse:
            eta += self.sparse_times(theta, centre)
        return np.asarray(eta.T)

    def loss_gradient(self, *terms: Any) -> float:
        """The fused kernel on the dense columns, for their way of lying in memory."""
        if isinstance(self.dense, Columns):
            return by_column.loss_gradient(*self.dense.place, *terms)
        return dense.loss_gradient(self.dense, *terms)

    def transposed_times(self, factors: Array, centre: Array, near: Array | None = None) -> Array:
        """The adjoint of `times`: from rows by classes to the shape of `theta`."""
        total: Array = factors.T @ (self.dense_design(centre) if near is None else near)
        if total.shape[1] <= self.width:
            return np.hstack([total, self.sparse_transposed_times(factors.T, centre)])
        return total

    def gram(self, w: Array, centre: Array, filled: bool) -> Array:
        """`design.T @ diag(w) @ design`. Unless `filled`, it reads only the stored values."""
        root = np.sqrt(w)
        near = self.design(centre, root) if filled else self.dense_design(centre, root)
        corner: Array = near.T @ near
        if filled or self.sparse is None:
            return corner
        cross = self.sparse_transposed_times(near.T * root, centre)
        far = np.zeros((self.sparse_width, self.sparse_width))
        sparse.gram(self.sparse, w, far)
        far += np.tril(far, -1).T
        middle = centre[self.dense_width :]
        shift = np.outer(middle, cross[0] + corner[0, 0] / 2 * middle)
        return np.block([[corner, cross], [cross.T, far - shift - shift.T]])

    def moments(self, w: Array) -> "Moments":
        """Column statistics under weights that are not all zero."""
        # Sums run about a real row, so that a constant column has no spread, exactly.
        pivot, near = int(w.argmax()), self.dense_width
        shift, sums = np.zeros(self.width), np.zeros((3, self.width))
        shift[:near] = self.dense.take(np.array([pivot]), axis=0)
        if isinstance(self.dense, Columns):
            by_column.moments(*self.dense.place, shift, w, *sums)
        elif near == 1:  # A single column is the same both ways, and this way is faster.
            by_column.moments(*Columns.of_fortran(self.dense).place, shift, w, *sums)
        elif near:
            dense.moments(self.dense, shift, w, *sums)
        if self.sparse:
            row = (*self.sparse[:2], self.sparse[2][pivot : pivot + 2])
            sparse.transposed_times(row, np.ones(1), shift[near:])
            far = np.zeros((self.sparse_width, 3))
            absent = sparse.moments(self.sparse, shift[near:], w, far) - far[:, 2]
            sums[:, near:] = far.T
            sums[0, near:] -= absent * shift[near:]
            sums[1, near:] += absent * shift[near:] ** 2
        weight = float(w.sum())
        drift = sums[0] / weight
        return Moments(weight, shift + drift, np.maximum(sums[1] - sums[0] * drift, 0), sums[2])


@dataclass(frozen=True, slots=True)
class Moments:
    """Weighted statistics of each column. Those of two sets of rows add up."""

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

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        jump, share = other.mean - self.mean, other.weight / weight
        squares = self.squares + other.squares + jump**2 * (share * self.weight)
        return Moments(weight, self.mean + jump * share, squares, self.nonzero + other.nonzero)

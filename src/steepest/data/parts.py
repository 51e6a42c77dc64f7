"""Four ways in which a run of columns is stored: rows, columns, compressed and codes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array, vstack

from ..base.arrays import EPSILON, Array, Index, Values
from ..kernels import codes as by_code
from ..kernels import columns as by_column
from ..kernels import dense, sparse
from ..kernels.losses import RowLoss, with_loss

# For speed: a single column lies the same way by rows and by columns. A long one goes as such.
_LONG_COLUMN = 2500


class Part(ABC):
    """Some columns of a matrix."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def stored(self) -> int:
        """How many values a pass reads."""

    @property
    @abstractmethod
    def precision(self) -> Array:
        """For each column, the relative spacing of the numbers that its type can hold."""

    @abstractmethod
    def between(self, first: int, end: int) -> Self:
        """A view of some consecutive rows."""

    @abstractmethod
    def add_moments(self, w: Array, pivot: int, sums: Array) -> None:
        """Fill four rows of zeros: a shift, and the weighted sums of `x - shift`, of its square and
        of `x != 0`. A constant column's shift is its value in the row `pivot`, so it has no spread.
        """


@lru_cache(maxsize=4)
def _precision(dtype: np.dtype[Any], width: int) -> Array:
    return np.broadcast_to(float(np.finfo(dtype).eps), width)


class DensePart(Part):
    """Its products go through a centred copy of a chunk, or through the fused kernel."""

    @property
    def stored(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    @abstractmethod
    def values(self) -> Values:
        """The values, row by row. Call it on a chunk, since columns are copied."""

    @abstractmethod
    def gather(self, rows: Index, out: Values | None = None) -> Values:
        """A copy of some rows."""

    @abstractmethod
    def loss_gradient(self, loss: RowLoss, *terms: Any) -> float:
        """Prediction, loss and gradient in one reading. `kernels.dense` lists the terms."""


class SparsePart(Part):
    """Its products read only what is stored, and leave centring to the caller."""

    #: Whether its columns are dense combinations of the sparse ones that `unrotated` gives.
    is_rotated: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def stack(cls, parts: list[Self]) -> Self: ...

    @abstractmethod
    def take(self, rows: Index) -> Self: ...

    @abstractmethod
    def add_times(self, coef: Array, out: Array) -> None:
        """`out += X @ coef`."""

    @abstractmethod
    def add_transposed_times(self, factors: Array, out: Array) -> None:
        """`out += factors @ X`."""

    @abstractmethod
    def fill_gram(self, design: Array, cross: Array, lower: Array) -> None:
        """Fill zeros with `Z.T @ design` and the lower triangle of `Z.T @ Z`.

        Z is X with each row scaled by the first value in that row of `design`.
        """

    @abstractmethod
    def compressed(self) -> "Compressed": ...

    def unrotated(self) -> "Compressed":
        return self.compressed()

    def joined(self, later: Sequence["SparsePart"]) -> "SparsePart":
        """A part whose `fill_gram` covers these columns and some later ones."""
        return Compressed.side_by_side([part.compressed() for part in (self, *later)])


@dataclass(frozen=True)
class Rows(DensePart):
    """Dense values that lie row by row."""

    array: Values

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape[0], self.array.shape[1]

    @property
    def precision(self) -> Array:
        return _precision(self.array.dtype, self.shape[1])

    @property
    def values(self) -> Values:
        return self.array

    def between(self, first: int, end: int) -> Self:
        return type(self)(self.array[first:end])

    def gather(self, rows: Index, out: Values | None = None) -> Values:
        return self.array.take(rows, 0, out, "clip")  # Checking the rows would cost a second copy.

    def loss_gradient(self, loss: RowLoss, *terms: Any) -> float:
        scratch = np.zeros((3, dense.TILE_ROWS))
        return float(with_loss(dense.loss_gradient, loss)(self.array, *terms, scratch))

    def add_moments(self, w: Array, pivot: int, sums: Array) -> None:
        if self.shape[1] == 1 and len(w) > _LONG_COLUMN:
            Columns.of_fortran(self.array).add_moments(w, pivot, sums)
        elif self.shape[1]:
            sums[0] = self.array[pivot]
            dense.moments(self.array, sums[0], w, sums[1], sums[2], sums[3])


@dataclass(frozen=True)
class Columns(DensePart):
    """Dense values that lie column by column, as in a data frame. They are read in place."""

    owner: object  # Keeps the memory at `addresses` alive.
    addresses: Index
    dtype: np.dtype[Any]
    rows: range
    given_precision: Array  # Before float32 columns were widened to match their neighbours.

    @classmethod
    def of(cls, columns: list[Values]) -> Self:
        single = np.array([column.dtype == np.float32 for column in columns])
        dtype = np.dtype(np.float32 if single.all() else np.float64)
        columns = [np.require(column, dtype, ["C", "A"]) for column in columns]
        addresses = np.array([column.ctypes.data for column in columns], dtype=np.int64)
        precision = np.where(single, float(np.finfo(np.float32).eps), EPSILON)
        return cls(columns, addresses, dtype, range(len(columns[0])), precision)

    @classmethod
    def of_fortran(cls, array: Values) -> Self:
        rows, width = array.shape
        addresses = array.ctypes.data + array.strides[1] * np.arange(width)
        return cls(array, addresses, array.dtype, range(rows), _precision(array.dtype, width))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.addresses)

    @property
    def precision(self) -> Array:
        return self.given_precision

    @property
    def values(self) -> Values:
        return self.gather(np.arange(len(self.rows)))

    @property
    def _place(self) -> tuple[Values, Index, int]:
        """Where the values are, as the first arguments of a kernel."""
        return np.empty(0, self.dtype), self.addresses, self.rows.start

    def between(self, first: int, end: int) -> Self:
        return replace(self, rows=self.rows[first:end])

    def gather(self, rows: Index, out: Values | None = None) -> Values:
        out = np.empty((len(rows), len(self.addresses)), self.dtype) if out is None else out
        by_column.gather(out, self.addresses, rows + self.rows.start)
        return out

    def loss_gradient(self, loss: RowLoss, *terms: Any) -> float:
        return float(with_loss(by_column.loss_gradient, loss)(*self._place, *terms))

    def add_moments(self, w: Array, pivot: int, sums: Array) -> None:
        sums[0] = self.gather(np.array([pivot]))
        by_column.moments(*self._place, sums[0], w, sums[1], sums[2], sums[3])


@dataclass(frozen=True)
class Compressed(SparsePart):
    """Compressed sparse rows, in canonical form."""

    arrays: sparse.Csr
    width: int

    @classmethod
    def of(cls, csr: Any) -> Self:
        values, columns, starts = map(np.ascontiguousarray, (csr.data, csr.indices, csr.indptr))
        return cls((values, columns, starts), csr.shape[1])

    @classmethod
    def stack(cls, parts: list[Self]) -> Self:
        return cls.of(vstack([part.csr() for part in parts], format="csr"))

    @classmethod
    def side_by_side(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        starts = np.zeros(1 + parts[0].shape[0], np.int64)
        for part in parts:
            starts += part.arrays[2] - part.arrays[2][0]
        values, columns = np.empty(starts[-1]), np.empty(starts[-1], np.int64)
        ends, width = starts[:-1].copy(), 0
        for part in parts:
            sparse.append_rows(part.arrays, width, ends, values, columns)
            width += part.width
        return cls((values, columns, starts), width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.arrays[2]) - 1, self.width

    @property
    def stored(self) -> int:
        return int(self.arrays[2][-1] - self.arrays[2][0])

    @property
    def precision(self) -> Array:
        return _precision(self.arrays[0].dtype, self.width)

    def csr(self) -> Any:
        """The same rows as a SciPy array."""
        values, columns, starts = self.arrays
        span = slice(starts[0], starts[-1])
        return csr_array((values[span], columns[span], starts - starts[0]), shape=self.shape)

    def compressed(self) -> Self:
        return self

    def between(self, first: int, end: int) -> Self:
        values, columns, starts = self.arrays
        return type(self)((values, columns, starts[first : end + 1]), self.width)

    def take(self, rows: Index) -> Self:
        return self.of(self.csr()[rows])

    def add_times(self, coef: Array, out: Array) -> None:
        sparse.times(self.arrays, coef, out)

    def add_transposed_times(self, factors: Array, out: Array) -> None:
        sparse.transposed_times(self.arrays, factors, out)

    def fill_gram(self, design: Array, cross: Array, lower: Array) -> None:
        sparse.gram(self.arrays, design, cross, lower)

    def add_moments(self, w: Array, pivot: int, sums: Array) -> None:
        shift = sums[0]
        self.between(pivot, pivot + 1).add_transposed_times(np.ones(1), shift)
        stored = np.zeros((self.width, 3))
        absent = sparse.moments(self.arrays, shift, w, stored) - stored[:, 2]
        sums[1:] = stored.T
        sums[1] -= absent * shift
        sums[2] += absent * shift**2


@dataclass(frozen=True)
class Codes(SparsePart):
    """The indicators of some categories.

    Attributes:
        codes: For each row and category, the column that is 1, or -1 if none is. They ascend.
    """

    codes: Values
    width: int

    @classmethod
    def stack(cls, parts: list[Self]) -> Self:
        return cls(np.concatenate([part.codes for part in parts]), parts[0].width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.width

    @property
    def stored(self) -> int:
        return self.codes.size

    @property
    def precision(self) -> Array:
        return np.full(self.width, EPSILON)

    def compressed(self) -> Compressed:
        columns = self.codes.ravel()
        index = np.int32 if len(columns) < 2**31 else np.int64
        starts: Values = np.arange(0, len(columns) + 1, self.codes.shape[1], dtype=index)
        if not (present := columns >= 0).all():
            starts = np.append(0, present.cumsum()).take(starts).astype(index)
            columns = columns[present]
        ones = np.ones(len(columns), np.float32)
        return Compressed((ones, columns.astype(index, copy=False), starts), self.width)

    def between(self, first: int, end: int) -> Self:
        return type(self)(self.codes[first:end], self.width)

    def take(self, rows: Index) -> Self:
        return type(self)(self.codes.take(rows, axis=0), self.width)

    def add_times(self, coef: Array, out: Array) -> None:
        by_code.times(self.codes, coef, out)

    def add_transposed_times(self, factors: Array, out: Array) -> None:
        by_code.transposed_times(self.codes, factors, out)

    def fill_gram(self, design: Array, cross: Array, lower: Array) -> None:
        by_code.gram(self.codes, design, cross, lower)
        np.fill_diagonal(lower, cross[:, 0])  # An indicator is its own square.

    def add_moments(self, w: Array, pivot: int, sums: Array) -> None:
        shift, first, second, nonzero = sums
        self.add_transposed_times(w, nonzero)
        first[:] = second[:] = nonzero
        # Only a level with most of the weight needs a shift, and then its absence must be exact.
        for column in np.flatnonzero(nonzero > w.sum() / 2):
            category = (self.codes == column).argmax() % self.codes.shape[1]
            absent = w @ (self.codes[:, category] != column)
            shift[column], first[column], second[column] = 1, -absent, absent

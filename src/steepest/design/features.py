"""A user's X, of whatever kind, as numbers and coded text."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack, issparse

from ..base.arrays import Index, Mask, Values
from ..base.options import option
from ..data.matrix import Matrix
from ..data.parts import Columns
from ..data.rule import ReadingRule
from ..data.vectors import BadRow

#: The level that stands for missing text.
MISSING = "(missing)"
#: The types that are read without a copy.
FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def not_finite(row: int, name: str, value: float) -> BadRow:
    if np.isnan(value):
        kind, remedy = "a missing value (NaN)", f"fit with {option('on_missing', 'fill')}"
    else:
        kind, remedy = "infinity", "correct the cell"
    return BadRow(f"X has {kind} in ROW, column {name!r}. Drop the row, or {remedy}.", row)


class Coded(NamedTuple):
    """A column of categories. Some levels may not occur, and a missing value has the code -1."""

    codes: NDArray[np.integer[Any]]
    levels: list[str]
    declared: bool  # Whether the order of the levels is the user's.


@dataclass(frozen=True)
class Features:
    """Numeric columns, and categories by their position among all columns.

    Attributes:
        arrays: The numeric columns one by one, where `numbers` holds them so.
        numbered: Whether they come from a frame that only numbers its columns.
        others: The columns that a formula's `.` stands for, where they were read for one.
        flags: The columns of true and false, likewise.
        dates: The columns that were dates, with the orders of day and month that each allows.
        rule: How they were read, if they come from a file.
    """

    numbers: Matrix
    names: tuple[str, ...] | None = None
    categories: dict[int, Coded] = field(default_factory=dict)
    arrays: list[Values] | Values | None = None
    numbered: bool = False
    others: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    rule: ReadingRule | None = None
    dates: dict[int, tuple[str, ...]] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return self.numbers.width + len(self.categories)

    @property
    def numeric_positions(self) -> Index:
        return np.delete(np.arange(self.count), np.array(list(self.categories), dtype=np.int64))

    @property
    def columns(self) -> list[Values]:
        """The numeric columns of dense features. They are views."""
        return list(self.numbers.dense.values.T if self.arrays is None else self.arrays)

    def column(self, position: int) -> Values:
        """The numeric column at a position among all columns."""
        place = position - sum(other < position for other in self.categories)
        if self.numbers.sparse:
            return np.asarray(self.numbers.compressed().csr()[:, [place]].toarray()[:, 0])
        return np.asarray(
            (self.numbers.dense.values.T if self.arrays is None else self.arrays)[place]
        )

    def take(self, rows: Index) -> "Features":
        """A copy of some rows."""
        coded = {j: c._replace(codes=c.codes[rows]) for j, c in self.categories.items()}
        return replace(self, numbers=self.numbers.take(rows), categories=coded, arrays=None)

    @staticmethod
    def stack(parts: "list[Features]") -> "Features":
        """One above another. They have the same columns, though not the same levels."""
        categories = {}
        for position, first in parts[0].categories.items():
            places: dict[str, int] = {}
            codes = [
                np.array([*(places.setdefault(level, len(places)) for level in levels), -1])[given]
                for given, levels, _ in (part.categories[position] for part in parts)
            ]
            categories[position] = Coded(np.concatenate(codes), list(places), first.declared)
        numbers = Matrix.stack([part.numbers for part in parts])
        return replace(parts[0], numbers=numbers, categories=categories, arrays=None)

    def incomplete(self) -> Mask:
        """The rows that lack a number or a level."""
        X = self.numbers
        lacking = np.zeros(len(X), bool)
        if X.sparse:
            entries = X.compressed().csr().tocoo()
            lacking[entries.row[np.isnan(entries.data)]] = True
        for column in () if X.sparse else self.columns:
            lacking |= np.isnan(column)
        for coded in self.categories.values():
            lacking |= coded.codes < 0
        return lacking

    def with_column(self, position: int, values: Values) -> "Features":
        """With other values in one numeric column."""
        place = position - sum(other < position for other in self.categories)
        if self.numbers.sparse:
            csr = self.numbers.compressed().csr()
            parts = csr[:, :place], csr_array(values[:, None]), csr[:, place + 1 :]
            return replace(self, numbers=Matrix.of_csr(hstack(parts, format="csr")))
        columns = self.columns
        columns[place] = values
        return replace(self, numbers=Matrix(Columns.of(columns)), arrays=columns)


def read_array(X: Any) -> Features:
    """Contiguous floats and canonical CSR are not copied. Values are checked in the first pass."""
    if isinstance(X, Features):
        return X
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    if not (
        type(X) in (np.ndarray, csr_array) and X.ndim == 2 and X.shape[1] and X.dtype in FLOATS
    ):
        from sklearn.utils import check_array

        X = check_array(
            X,
            accept_sparse="csr",
            dtype=list(FLOATS),
            ensure_all_finite=False,
            ensure_min_samples=0,
            input_name="X",
        )
    if issparse(X):
        X = csr_array(X)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        return Features(Matrix.of_csr(X))
    if X.flags.f_contiguous and X.flags.aligned and not X.flags.c_contiguous:
        return Features(Matrix(Columns.of_fortran(X)), arrays=X.T)
    return Features(Matrix(X if X.flags.c_contiguous and X.flags.aligned else X.copy()))

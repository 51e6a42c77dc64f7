"""A user's X, of whatever kind, as numbers and coded text."""

from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse

from ..base.arrays import Values
from .matrix import Matrix
from .parts import Columns

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


class BadRow(ValueError):
    """A fault in one row. The message has the word ROW, once, before any of the user's text."""

    def __init__(self, template: str, row: int) -> None:
        super().__init__(template, row)

    def __str__(self) -> str:
        return str(self.args[0]).replace("ROW", f"row {self.args[1]} (counting from 0)", 1)

    def moved(self, by: int) -> "BadRow":
        return BadRow(self.args[0], self.args[1] + by)


def not_finite(row: int, name: str, value: float) -> BadRow:
    kind = "a missing value (NaN)" if np.isnan(value) else "infinity"
    return BadRow(f"X has {kind} in ROW, column {name!r}. Drop the row or fill the cell.", row)


class Coded(NamedTuple):
    """A column of categories. Some levels may not occur."""

    codes: NDArray[np.integer[Any]]
    levels: list[str]
    declared: bool  # Whether the order of the levels is the user's.


@dataclass(frozen=True)
class Features:
    """Numeric columns, and categories by their position among all columns."""

    numbers: Matrix
    names: tuple[str, ...] | None = None
    categories: dict[int, Coded] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return self.numbers.width + len(self.categories)


def as_frame(X: Any) -> Any:
    """X as a Narwhals frame, or None if it is not a frame."""
    if isinstance(X, np.ndarray):
        return None
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame. Collect it first, or give its files to st.scan.")
    return frame if isinstance(frame, nw.DataFrame) else None


def read_array(X: Any) -> Features:
    """Contiguous floats and canonical CSR are not copied. Values are checked in the first pass."""
    if type(X) is dict:
        raise ValueError("X is a dict. Make a data frame of it first.")
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    if not (
        type(X) in (np.ndarray, csr_array) and X.ndim == 2 and X.shape[1] and X.dtype in _FLOATS
    ):
        from sklearn.utils import check_array

        X = check_array(
            X,
            accept_sparse="csr",
            dtype=list(_FLOATS),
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
        return Features(Matrix(Columns.of_fortran(X)))
    return Features(Matrix(np.require(X, requirements=["C", "A"])))


def read_frame(frame: Any, columns: list[Any], as_categories: set[int]) -> Features:
    """Read some columns. Those at the positions `as_categories` are coded even if numeric."""
    if not columns:
        raise ValueError("X has no columns to fit on.")
    native = frame.to_native()
    numbers: list[Values] = []
    categories: dict[int, Coded] = {}
    for position, name in enumerate(columns):
        coded = position in as_categories
        if is_pandas_dataframe(native):
            column = _pandas_column(native[name], coded)
        else:
            column = _column(frame.get_column(name), coded)
        if isinstance(column, Coded):
            if len(frame) and column.codes.min() < 0:
                raise not_finite(int(column.codes.argmin()), str(name), np.nan)
            categories[position] = column
        else:
            numbers.append(column)
    matrix = Matrix(_side_by_side(numbers) if numbers else np.empty((len(frame), 0)))
    named = all(isinstance(name, str) for name in columns)
    return Features(matrix, tuple(columns) if named else None, categories)


def _side_by_side(columns: list[Values]) -> Values | Columns:
    """A pandas frame may be a view of an array that lies row by row. It is read as that array."""
    first, size = columns[0], columns[0].itemsize
    expected = first.dtype, (size * len(columns),), first.ctypes.data
    found = ((c.dtype, c.strides, c.ctypes.data - j * size) for j, c in enumerate(columns))
    if first.dtype in _FLOATS and first.flags.aligned and all(one == expected for one in found):
        return as_strided(
            first, (len(first), len(columns)), (*first.strides, size), writeable=False
        )
    return Columns.of(columns)


def _pandas_column(series: Any, coded: bool) -> Values | Coded:
    dtype = series.dtype
    if dtype.name == "category":
        return Coded(series.cat.codes.to_numpy(), _labels(dtype.categories), True)
    if dtype.kind in "biuf" and not coded:
        if isinstance(dtype, np.dtype):
            return np.asarray(series)
        return np.asarray(series.to_numpy(np.float64, na_value=np.nan))
    if dtype.kind in "mMc":
        raise _unusable(series.name, dtype)
    try:
        codes, values = series.factorize()
    except TypeError:
        raise _unusable(series.name, "list or dict") from None
    values = values.tolist()
    if coded or all(isinstance(value, str) for value in values):
        return Coded(codes, _labels(values), False)
    if all(isinstance(value, Real | Decimal | np.bool_) for value in values):
        return np.asarray(np.array([*values, np.nan], dtype=np.float64)[codes])
    raise _unusable(series.name, " mixed with ".join(sorted({type(v).__name__ for v in values})))


def _column(series: Any, coded: bool) -> Values | Coded:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        if not coded:
            return np.asarray((series if dtype.is_float() else series.cast(nw.Float64)).to_numpy())
    elif len(series) and series.null_count() == len(series):
        raise not_finite(0, series.name, np.nan)
    elif dtype not in (nw.String, nw.Categorical, nw.Enum):
        raise _unusable(series.name, dtype)
    if series.implementation.is_polars():
        return _polars_categories(series.to_native())
    return _arrow_categories(series.to_arrow())


def _polars_categories(column: Any) -> Coded:
    import polars as pl

    declared = column.dtype == pl.Enum
    if declared:
        values = column.dtype.categories
    else:
        values = column.unique(maintain_order=True).drop_nulls()
        column = column.cast(pl.String).cast(pl.Enum(values.cast(pl.String)))
    codes = column.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    return Coded(codes, _labels(values), declared)


def _arrow_categories(column: Any) -> Coded:
    declared = hasattr(column, "dictionary")
    coded = column.dictionary_encode()
    codes = coded.indices.cast("int32").fill_null(-1).to_numpy()
    return Coded(codes, _labels(coded.dictionary.to_pylist()), declared)


def _labels(values: Any) -> list[str]:
    """Levels as text, in which 3 and 3.0 are the same level."""
    return [str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values]


def _unusable(name: object, kind: object) -> ValueError:
    return ValueError(
        f"Column {name!r} holds {kind}, and a model needs numbers or text. Convert it or drop it. "
        "A date can become a number, such as days since the first, or a category, like its month."
    )

"""A curve's `x`, of whatever kind: one array, several, or a table with names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..base.arrays import Array, Index
from ..base.messages import quote
from ..calculus.layout import real_array


def column_names(x: Any) -> list[Any] | None:
    """The names in a mapping, a frame or a structured array. None for anything else."""
    if isinstance(x, Mapping):
        return list(x)
    if isinstance(x, np.ndarray):
        return list(x.dtype.names) if x.dtype.names else None
    names = getattr(x, "column_names", getattr(x, "columns", None))
    return None if names is None else list(names)


def numbers(what: str, values: Any) -> Array:
    """A copy as floats, with NaN for a missing value."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    array = np.asarray(values)
    cells = array.flat if array.dtype.kind in "OU" else ()
    if text := next((cell for cell in cells if isinstance(cell, str)), ""):
        raise ValueError(f"{what} holds text, such as {quote(str(text))}. A curve needs numbers.")
    if array.dtype.kind in "mM":
        raise ValueError(
            f"{what} holds times. Give them as numbers, such as seconds from the first."
        )
    return real_array(what, values)


def finite(what: str, values: Array, rows: int) -> Array:
    """`values`, if they are one finite number for each row."""
    if values.shape not in ((rows,), (rows, 1)):
        raise ValueError(
            f"{what} must have one value for each of {rows:,} rows, not {values.shape}."
        )
    if not (good := np.isfinite(values)).all():
        row = int(good.argmin())
        raise ValueError(
            f"{what} is {values.flat[row]} in row {row} (counting from 0). Drop the row."
        )
    return values.ravel()


def column(table: Any, name: Any) -> Array:
    return numbers(f"The column {quote(name)}", table[name])


def as_table(x: Any, rows: int | None) -> Any:
    """One array is the column `x`. Several, side by side or one above another, are `x1`, `x2`..."""
    if column_names(x) is not None:
        return x
    array = numbers("x", x)
    if array.ndim < 2 or (rows and array.size == rows):
        own_name = getattr(x, "name", None)
        return dict.fromkeys(filter(None, ["x", own_name]), array.ravel() if rows else array)
    stacked = isinstance(x, tuple) or (rows and len(array) != rows)
    return {f"x{i}": values for i, values in enumerate(array if stacked else array.T, 1)}


def take(x: Any, chosen: Index, rows: int) -> Any:
    """Some rows of `x`, in its own form."""
    if isinstance(x, Mapping):
        return {name: take(values, chosen, rows) for name, values in x.items()}
    if column_names(x) is not None:
        return x.take(chosen) if hasattr(x, "take") else x[chosen]
    array = np.asarray(x)
    return array.take(chosen, array.shape.index(rows)) if rows in array.shape else x

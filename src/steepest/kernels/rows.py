"""What an epoch does with one row, for dense rows and for compressed ones."""

from typing import Any

import numpy as np

from ..descent.result import Array
from . import sparse
from .compiler import Out, helper
from .dense import Values
from .machine import prefetch, prefetch_bytes
from .sparse import Compressed

# Beyond this, the processor has seen the run of addresses and fetches ahead by itself.
_FETCHED_BYTES = 2048


@helper
def dot(X: Any, i: int, vector: Array) -> float:
    row, total = X[i], 0.0
    for j in range(len(row)):
        total += row[j] * vector[j]
    return total


@helper
def add(X: Any, i: int, factor: float, vector: Out) -> None:
    row = X[i]
    for j in range(len(row)):
        vector[j] += factor * row[j]


@helper
def nudge(X: Any, i: int, factor: float, pull: Array, shrink: Array, vector: Out) -> None:
    """`vector -= factor * row + pull + shrink * vector`, where the row has values."""
    row = X[i]
    for j in range(len(row)):
        vector[j] -= factor * row[j] + pull[j] + shrink[j] * vector[j]


@helper
def fetch(X: Any, i: int) -> None:
    size = X.shape[1] * X.itemsize
    prefetch_bytes(np.int64(X.ctypes.data) + i * size, min(size + 63, _FETCHED_BYTES))


@helper
def fetch_value(values: Values, i: int) -> None:
    prefetch(np.int64(values.ctypes.data) + i * values.itemsize)


@helper
def _nudge_stored(
    X: Compressed, i: int, factor: float, pull: Array, shrink: Array, vector: Out
) -> None:
    values, columns = sparse.stored(X, i)
    for p in range(len(values)):
        j = np.uint64(columns[p])
        vector[j] -= factor * values[p] + pull[j] + shrink[j] * vector[j]


@helper
def fetch_stored(X: Compressed, i: int) -> None:
    values, columns = sparse.stored(X, i)
    prefetch_bytes(np.int64(values.ctypes.data), min(values.nbytes + 63, _FETCHED_BYTES))
    prefetch_bytes(np.int64(columns.ctypes.data), min(columns.nbytes + 63, _FETCHED_BYTES))


#: The parts that turn a kernel on dense rows into one on compressed rows.
COMPRESSED = {
    "dot": sparse.row_dot,
    "add": sparse.row_add,
    "nudge": _nudge_stored,
    "fetch": fetch_stored,
}

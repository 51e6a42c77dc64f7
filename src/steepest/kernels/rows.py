"""What an epoch does with one row, for dense rows and for compressed ones."""

import math
from typing import Any

import numpy as np

from ..base.arrays import Array, Values
from . import sparse
from .compiler import Out, helper
from .machine import prefetch, prefetch_bytes
from .sparse import Csr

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
def collect(X: Any, i: int, factor: float, sums: Out, j: int) -> Any:
    """Take one column's entry out of what `add` has summed. Row i was the last to be added."""
    total, sums[j] = sums[j], 0.0
    return total


@helper
def _add_later(X: Any, i: int, factor: float, vector: Out) -> None:
    pass


@helper
def _collect_from_row(X: Any, i: int, factor: float, sums: Out, j: int) -> Any:
    return factor * X[i, j]


@helper
def drift(X: Any, i: int, step: int, pull: Array, shrink: Array, current: Out, vector: Out) -> None:
    """Bring the row's columns up to `step`, each step being `vector -= pull + shrink * vector`."""
    if current[0] < step:
        for j in range(len(vector)):
            vector[j] -= pull[j] + shrink[j] * vector[j]
            current[j] = step


@helper
def drift_one(j: int, step: int, pull: Array, shrink: Array, current: Out, vector: Out) -> None:
    """The same for one column that may have missed many steps, as a geometric series."""
    missed, current[j] = float(step - current[j]), step
    if missed > 1 and shrink[j] > 0:
        missed = -math.expm1(missed * math.log1p(-shrink[j])) / shrink[j]
    vector[j] -= missed * (pull[j] + shrink[j] * vector[j])


@helper
def fetch(X: Any, i: int) -> None:
    size = X.shape[1] * X.itemsize
    prefetch_bytes(np.int64(X.ctypes.data) + i * size, min(size + 63, _FETCHED_BYTES))


@helper
def fetch_page(X: Any, i: int) -> None:
    """Ask for a row's first line, so that its address is translated before the rest are."""
    prefetch(np.int64(X.ctypes.data) + i * X.shape[1] * X.itemsize)


@helper
def _fetch_start(X: Csr, i: int) -> None:
    fetch_value(X[2], i)


@helper
def fetch_value(values: Values, i: int) -> None:
    prefetch(np.int64(values.ctypes.data) + i * values.itemsize)


@helper
def _drift_stored(
    X: Csr, i: int, step: int, pull: Array, shrink: Array, current: Out, vector: Out
) -> None:
    for column in sparse.stored(X, i)[1]:
        drift_one(column, step, pull, shrink, current, vector)


@helper
def fetch_stored(X: Csr, i: int) -> None:
    values, columns = sparse.stored(X, i)
    prefetch_bytes(np.int64(values.ctypes.data), min(values.nbytes + 63, _FETCHED_BYTES))
    prefetch_bytes(np.int64(columns.ctypes.data), min(columns.nbytes + 63, _FETCHED_BYTES))


#: The parts for steps on one dense row, whose gradient need never be stored.
SINGLE = {"add": _add_later, "collect": _collect_from_row}
#: The parts that turn a kernel on dense rows into one on compressed rows.
COMPRESSED = {
    "dot": sparse.row_dot,
    "add": sparse.row_add,
    "drift": _drift_stored,
    "fetch": fetch_stored,
    "fetch_page": _fetch_start,
}

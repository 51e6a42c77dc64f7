"""The first pass: check every value, and measure each column."""

import math
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from ..base.arrays import Array
from ..data.matrix import Matrix, Moments
from ..data.source import Block, Source
from ..data.vectors import BadRow
from ..design.schema import Schema
from .losses import Loss

# Squares and weighted sums of values within these sizes stay in the range of a float.
_SMALLEST, _LARGEST = 1e-120, 1e120
_LIGHTEST, _HEAVIEST = 1e-50, 1e50
_NO_TARGET = Moments.empty(1)


@dataclass(frozen=True, slots=True)
class Statistics:
    """What the first pass learns of some rows. The statistics of two sets of rows add up."""

    rows: int
    columns: Moments
    target: Moments
    totals: Array
    lightest: float  # The least weight above zero.
    precision: Array  # The relative spacing of each column's values, in its coarsest type.

    @property
    def weight(self) -> float:
        return self.columns.weight

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            self.rows + other.rows,
            self.columns + other.columns,
            self.target + other.target,
            self.totals + other.totals,
            min(self.lightest, other.lightest),
            np.maximum(self.precision, other.precision),
        )


@np.errstate(all="ignore")
def measure(source: Source, loss: Loss, schema: Schema) -> Statistics:
    return checked(source.map_reduce(partial(of_block, loss, schema)), schema)


def checked(statistics: Statistics, schema: Schema) -> Statistics:
    """Refuse a table whose sums would leave the range of a float."""
    if statistics.weight and not _LIGHTEST < statistics.weight < _HEAVIEST:
        raise ValueError(
            f"The weights add up to {statistics.weight:g}. Rescale them to be nearer 1."
        )
    for moments in (statistics.columns, statistics.target):
        if not moments.weight:
            continue
        size = np.hypot(moments.mean, moments.deviation)
        is_usual = (size > _SMALLEST) & (size < _LARGEST)
        if (
            np.count_nonzero(is_usual) < len(size)
            and (extreme := ~is_usual & (moments.nonzero > 0)).any()
        ):
            label = schema.labels(np.flatnonzero(extreme)[:1])[0] if schema.width else ""
            name = "y" if moments is statistics.target else f"Column {label!r}"
            raise ValueError(
                f"{name} has values too large "
                f"or too small to square. Rescale it to between {_SMALLEST:g} and {_LARGEST:g}."
            )
    return statistics


@np.errstate(all="ignore")
def of_block(loss: Loss, schema: Schema, block: Block) -> Statistics:
    return reduce(add, [_of_chunk(loss, schema, chunk) for chunk in block.chunks(gather=False)])


def _of_chunk(loss: Loss, schema: Schema, chunk: Block) -> Statistics:
    X, y, w = chunk.X, chunk.y, chunk.w
    try:
        loss.check(y)
    except BadRow as fault:
        raise fault.moved(chunk.start) from None
    are_ones = chunk.weights is None
    lightest = 1.0 if are_ones else float(w.min(where=w > 0, initial=math.inf))
    weighed = lightest < math.inf
    columns = X.moments(w, are_ones) if weighed else Moments.empty(X.width)
    # A value that is not finite spoils its column's sum, so clean rows are never searched.
    if not (weighed and np.isfinite(columns.mean).all()):
        schema.refuse_not_finite(X, chunk.start)
    has_target = weighed and not loss.classifies
    target = Matrix(y[:, None]).moments(w, are_ones) if has_target else _NO_TARGET
    return Statistics(len(chunk), columns, target, loss.totals(y, w), lightest, X.precision)

"""A user's X, y and weights. Rows in memory are read once, and pieces on each pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..base.arrays import Array, Index, Values
from ..base.sampling import even_draws
from ..data.pieces import Pieces, over_pieces
from ..data.vectors import (
    Labels,
    read_labels,
    read_numbers,
    read_vector,
    read_weights,
    refuse_other_order,
)
from .features import Features
from .formula.factors import Quantity
from .formula.table import target_values, with_unweighted_rows_valid
from .frames import Frame, as_frame, is_missing

T = TypeVar("T")


class Batch(NamedTuple):
    """Some rows as the user gave them, checked and typed."""

    features: Features
    y: Values | Labels
    weights: Array | None

    def take(self, rows: Index) -> "Batch":
        """A copy of some rows."""
        features, y, weights = self
        y = y._replace(codes=y.codes[rows]) if isinstance(y, Labels) else y[rows]
        return Batch(features.take(rows), y, None if weights is None else weights[rows])

    @staticmethod
    def stack(parts: "list[Batch]") -> "Batch":
        """One above another."""
        ys = [y.classes.take(y.codes) if isinstance(y, Labels) else y for _, y, _ in parts]
        y, weights = np.concatenate(ys), None
        if any(part.weights is not None for part in parts):
            given = (np.ones(len(X.numbers)) if w is None else w for X, _, w in parts)
            weights = np.concatenate(list(given))
        target = read_labels(y, len(y)) if isinstance(parts[0].y, Labels) else y
        return Batch(Features.stack([part.features for part in parts]), target, weights)


class Size(NamedTuple):
    """How large a batch is: its rows, its stored values and its dense columns."""

    rows: int
    stored: int
    dense_width: int


@dataclass(frozen=True)
class Reader:
    """A picklable function from X, y and weights to a `Batch`. A `Spec` or a `Design` makes one.

    Attributes:
        owner: What messages call the model.
        target: The left side of a formula, which stands for y.
        features: Reads X, less the named columns that hold the target and the weights.
        gap_weight: Multiplies the weight of a row that lacks a feature. 0 drops the row, and also
            one that lacks its target or its weight.
    """

    owner: str
    classifies: bool
    target: Quantity | None
    features: Callable[[Any, list[str]], Features]
    gap_weight: float = 1.0

    def __call__(self, X: Any, y: Any, weights: Any) -> Batch:
        """`y` and `weights` may name columns of a frame."""
        refuse_other_order({"X": X, "y": y, "sample_weight": weights})
        frame = as_frame(X)
        taken = [name for name in (y, weights) if isinstance(name, str)]
        if frame is None and taken:
            raise ValueError(f"X has no column {taken[0]!r}: its columns have no names.")
        features = self.features(X if frame is None else frame, taken)
        given = y
        if frame is not None:
            is_plain = y is None and self.target and self.target.arithmetic is None
            name = self.target.columns[0] if self.target and is_plain else y
            if self.classifies and isinstance(name, str) and name in frame.keys:
                given = frame.fetch(frame.keys[name])
            y, weights = (frame.vector(v) if isinstance(v, str) else v for v in (y, weights))
        rows = len(features.numbers)
        if self.gap_weight == 0:
            is_formula = y is None and self.target and frame is not None
            needed = [frame.vector(name) for name in self.target.columns] if is_formula else [y]  # type: ignore[union-attr]
            weights = _without_gaps(needed, weights, rows)
        weights = read_weights(weights, rows)
        if self.gap_weight != 1 and (incomplete := features.incomplete()).any():
            weights = np.where(incomplete, self.gap_weight, 1.0) * (
                1 if weights is None else weights
            )
        if y is None and self.target and frame is not None:
            y, weights = target_values(self.target, frame, weights)
        if y is None:
            raise ValueError(f"{self.owner} requires y to be passed, but the target y is None.")
        if weights is not None and not weights.all():
            y = with_unweighted_rows_valid(read_vector(y, "y", rows), weights, self.classifies)
            if self.gap_weight == 0 and weights.any():
                # A dropped row keeps its number. As a copy of a kept one, it brings nothing new.
                sources = np.where(weights > 0, np.arange(rows), weights.argmax())
                features, y = features.take(sources), y[sources]
        target = read_labels(y, rows) if self.classifies else read_numbers(y, "y", rows)
        if isinstance(target, Labels):
            target = target._replace(declared=_declared_order(given))
        return Batch(features, target, weights)


def _without_gaps(targets: list[Any], weights: Any, rows: int) -> Any:
    """The weights, with 0 for a row that lacks its own, or a value in one of the `targets`."""
    lacking = np.zeros(rows, bool)
    for given in (*targets, weights):
        if given is None or np.isscalar(given):
            continue
        vector = read_vector(given, "sample_weight" if given is weights else "y", rows)
        if vector.dtype.kind in "fO":
            is_float = vector.dtype.kind == "f"
            lacking |= np.isnan(vector) if is_float else np.fromiter(map(is_missing, vector), bool)
    return np.where(lacking, 0, 1 if weights is None else weights) if lacking.any() else weights


def _declared_order(column: Any) -> tuple[Any, ...]:
    """The categories of a pandas Categorical or a Polars Enum."""
    dtype: Any = getattr(column, "dtype", None)
    is_declared = type(dtype).__name__ in ("CategoricalDtype", "Enum")
    return tuple(dtype.categories) if is_declared else ()


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def is_in_pieces(X: Any) -> bool:
    """Whether X is on disk or on a cluster."""
    return is_dask(X) or isinstance(X, Pieces)


class Table:
    """A user's rows, wherever they are.

    Attributes:
        batch: All the rows, if they are in memory.
        pieces: The rows, if they are not.
        named: The columns of each piece that hold the target and the weights, if it has them.
        rule: How the rows were read, if they come from a file.
        unread_means: By name, those of the columns that the last `survey` saw as zeros.
    """

    def __init__(self, reader: Reader, X: Any, y: Any, weights: Any, threads: int = 1) -> None:
        self.reader, self.X, self.threads = reader, X, threads
        self.rule = X.rule if isinstance(X, Pieces | Frame | Features) else None
        self.named = [name if isinstance(name, str) else None for name in (y, weights)]
        self.batch: Batch | None = None
        self.pieces: Pieces | None = None
        self.unread_means: dict[str, float] = {}
        self._sizes: list[Size] | None = None
        if is_dask(X):
            from ..data.dask import pieces_of

            self.pieces = pieces_of(X, y, weights)
        elif isinstance(X, Pieces):
            if not (isinstance(y, str | None) and isinstance(weights, str | None)):
                raise ValueError(
                    "For a scan, y and sample_weight must be the names of its columns."
                )
            self.pieces = X
        else:
            self.batch = X if isinstance(X, Batch) else reader(X, y, weights)

    def map(self, task: Callable[[Batch], T], reader: Reader | None = None) -> list[T]:
        """One pass: the task's result for each batch that has rows.

        `reader` replaces the table's own for pieces, once the types of the columns are known.
        """
        return self._pass(self.pieces, reader or self.reader, task)

    def survey(self, task: Callable[[Batch], T], with_means: bool = False) -> list[T]:
        """The same for a task that needs only levels, gaps, the target and perhaps the means."""
        pieces, (_, weights) = self.pieces, self.named
        if pieces is not None and not (with_means and (weights or self.reader.gap_weight != 1)):
            left_side = self.reader.target.columns if self.reader.target else ()
            needed = [*filter(None, self.named), *left_side]
            pieces, self.unread_means = pieces.outline(needed, with_means)
        return self._pass(pieces, self.reader, task)

    def sample(self, count: int, reader: Reader) -> Batch:
        """About so many rows, less those without weight. They are the same on any storage."""
        share = count / self.rows()
        if self.pieces is None:
            assert self.batch is not None
            return _drawn(share, 0, self.batch)
        if (piece := self.pieces.drawn(share)) is not None:
            return _drawn(1.0, 0, read_piece(reader, self.named, piece))
        starts = [0, *accumulate(size.rows for size in self.sizes())]
        task = partial(_drawn_from_piece, reader, self.named, share, starts)
        return Batch.stack(list(filter(None, self.pieces.map(task, self.threads))))

    def sizes(self) -> list[Size]:
        """The size of each batch. Any pass finds them, so one is made only if none has been."""
        if self._sizes is None:
            self.survey(len)
        assert self._sizes is not None
        return self._sizes

    def rows(self) -> int:
        """The number of rows, of which there must be some."""
        if not (rows := sum(size.rows for size in self.sizes())):
            raise ValueError("X has no rows: found 0 sample(s), while a minimum of 1 is required.")
        return rows

    def _pass(self, pieces: Pieces | None, reader: Reader, task: Callable[[Batch], T]) -> list[T]:
        if pieces is None:
            assert self.batch is not None
            parts = [_sized(task, self.batch)]
        else:
            run = partial(_on_piece, reader, self.named, task)
            parts = over_pieces(pieces, run, self.threads, lambda part: part[0].rows)
        self._sizes = self._sizes or [size for size, _ in parts]
        return [result for _, results in parts for result in results]


def read_piece(reader: Reader, named: list[str | None], piece: Any) -> Batch:
    """A piece is a frame with `named` columns, or else the tuple (X, y, weights)."""
    return reader(*piece) if isinstance(piece, tuple) else reader(piece, *named)


def _drawn(share: float, start: int, batch: Batch) -> Batch:
    is_drawn = even_draws(start, len(batch.features.numbers)) < share
    weights = batch.weights
    return batch.take(np.flatnonzero(is_drawn if weights is None else is_drawn & (weights > 0)))


def _drawn_from_piece(
    reader: Reader, named: list[str | None], share: float, starts: list[int], k: int, piece: Any
) -> Batch | None:
    is_empty = starts[k] == starts[k + 1]
    return None if is_empty else _drawn(share, starts[k], read_piece(reader, named, piece))


def _on_piece(
    reader: Reader, named: list[str | None], task: Callable[[Batch], T], piece: Any
) -> tuple[Size, list[T]]:
    return _sized(task, read_piece(reader, named, piece))


def _sized(task: Callable[[Batch], T], batch: Batch) -> tuple[Size, list[T]]:
    numbers, rows = batch.features.numbers, len(batch.features.numbers)
    stored = numbers.stored + rows * len(batch.features.categories)
    return Size(rows, stored, numbers.dense_width), [task(batch)] if rows else []

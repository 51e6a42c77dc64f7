"""From what a user passes to `fit`, to a source of rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..base.arrays import Array, Values
from ..base.messages import listed
from .design import design_matrix
from .features import BadRow, Features, as_frame, read_array, read_frame
from .pieces import Pieces
from .schema import Schema
from .source import Block, InMemory, Source
from .target import (
    Labels,
    check_classes,
    class_factors,
    class_numbers,
    read_labels,
    read_numbers,
    read_weights,
)

T = TypeVar("T")
Named = tuple[str | None, str | None]

NO_ROWS = "X has no rows: found 0 sample(s), while a minimum of 1 is required."


class Parsed(NamedTuple):
    features: Features
    y: Values | Labels
    weights: Array | None


@dataclass(frozen=True)
class Encoder:
    """How a model reads rows. What is not set is found from the data."""

    owner: str
    classify: bool
    class_weight: Any = None
    schema: Schema | None = None
    classes: Values | None = None
    factors: Array | None = None
    exact: bool = False  # Whether columns beyond the schema's are refused.

    def parse(self, X: Any, y: Any, weights: Any) -> Parsed:
        """`y` and `weights` may name columns of a frame."""
        if y is None:
            raise ValueError(f"{self.owner} requires y to be passed, but the target y is None.")
        frame = as_frame(X)
        named = [name for name in (y, weights) if isinstance(name, str)]
        if named:
            columns = [] if frame is None else frame.columns
            if missing := [name for name in named if name not in columns]:
                raise ValueError(f"X has no column {missing[0]!r}. It has: {listed(columns)}.")
            y, weights = (frame[v].to_numpy() if isinstance(v, str) else v for v in (y, weights))
        if self.schema:
            # Columns with names are picked out, and dropping others would copy a pandas frame.
            spare = named and (self.exact or not self.schema.names)
            features = self.schema.read(frame.drop(named) if spare else X, self.owner, self.exact)
        elif frame is None:
            features = read_array(X)
        else:
            features = read_frame(frame, [c for c in frame.columns if c not in named], set())
        rows = len(features.numbers)
        target = read_labels(y, rows) if self.classify else read_numbers(y, "y", rows)
        return Parsed(features, target, read_weights(weights, rows))

    def block(self, parsed: Parsed, start: int = 0) -> Block:
        assert self.schema is not None
        X, unseen = design_matrix(self.schema, parsed.features)
        for position, _, levels in unseen:
            name = self.schema.name(position)
            raise ValueError(f"Column {name!r} has levels that the fit did not: {listed(levels)}.")
        y, weights = parsed.y, parsed.weights
        if isinstance(y, Labels):
            assert self.classes is not None
            y = class_numbers(y, self.classes)
            if self.factors is not None:
                weights = self.factors.take(y) * (1 if weights is None else weights)
        return Block(X, y, weights, start)


class Inventory(NamedTuple):
    """What must be known of all rows before any becomes numbers."""

    rows: int
    stored: int
    dense_width: int
    schema: Schema
    label_weights: Counter[Any]


def _inventory(encoder: Encoder, parsed: Parsed) -> Inventory:
    features, y, weights = parsed
    totals: Counter[Any] = Counter()
    if isinstance(y, Labels):
        needed = encoder.class_weight is not None
        sums = np.bincount(y.codes, weights) if needed else np.zeros(len(y.classes))
        totals.update(dict(zip(y.classes.tolist(), sums.tolist(), strict=True)))
    rows, dense_width = len(features.numbers), features.numbers.dense_width
    stored = features.numbers.stored + rows * len(features.categories)
    return Inventory(rows, stored, dense_width, Schema.of(features), totals)


def _settle(encoder: Encoder, inventories: list[Inventory]) -> Encoder:
    """Fix the columns, levels and classes that the inventories found."""
    inventories = [inventory for inventory in inventories if inventory.rows]
    if not inventories:
        raise ValueError(NO_ROWS)
    rows = sum(inventory.rows for inventory in inventories)
    if encoder.schema is None:
        schema = sum((inventory.schema for inventory in inventories[1:]), inventories[0].schema)
        schema.refuse_identifiers(rows)
        encoder = replace(encoder, schema=schema)
    if encoder.classify:
        totals: Counter[Any] = Counter()
        for inventory in inventories:
            totals.update(inventory.label_weights)
        classes = encoder.classes
        if classes is None:
            check_classes(classes := np.array(sorted(totals)), rows)
        weights = np.array([totals[label] for label in classes.tolist()], dtype=np.float64)
        if encoder.factors is None:
            encoder = replace(
                encoder, factors=class_factors(encoder.class_weight, classes, weights)
            )
        encoder = replace(encoder, classes=classes)
    return encoder


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def as_pieces(X: Any, y: Any, weights: Any) -> Pieces | None:
    """X as a table in pieces, or None if it is in memory."""
    if is_dask(X):
        from .dask import pieces_of

        return pieces_of(X, y, weights)
    return X if isinstance(X, Pieces) else None


def column_names(X: Any, y: Any, weights: Any) -> Named:
    """The columns of a table in pieces that hold the target and the weights, where it has them."""
    if isinstance(X, Pieces) and not (isinstance(y, str) and isinstance(weights, str | None)):
        raise ValueError("For a scan, y and sample_weight must be the names of its columns.")
    return y if isinstance(y, str) else None, weights if isinstance(weights, str) else None


def open_source(
    encoder: Encoder, X: Any, y: Any, weights: Any, threads: int
) -> tuple[Source, Encoder]:
    """The rows, and the encoder with everything settled."""
    if pieces := as_pieces(X, y, weights):
        source = InPieces(pieces, encoder, column_names(X, y, weights), threads)
        return source, source.encoder
    parsed = encoder.parse(X, y, weights)
    found = encoder.classes is None
    encoder = _settle(encoder, [_inventory(encoder, parsed)])
    if found and isinstance(parsed.y, Labels):  # These keep the type of the user's array.
        encoder = replace(encoder, classes=parsed.y.classes)
    return InMemory(encoder.block(parsed), threads), encoder


class InPieces(Source):
    """A table on disk or on a cluster. Each pass reads a piece, encodes it and runs the task."""

    def __init__(self, pieces: Pieces, encoder: Encoder, named: Named, threads: int) -> None:
        self.pieces, self.threads, self.memory = pieces, threads, pieces.memory
        self._named = named
        task = partial(_inventory_of_piece, encoder, named)
        inventories = over_pieces(pieces, task, threads, attrgetter("rows"))
        self.encoder = _settle(encoder, inventories)
        assert self.encoder.schema is not None
        self._starts = np.array([0, *accumulate(inventory.rows for inventory in inventories)])
        self.rows, self.stored = (
            int(self._starts[-1]),
            sum(inventory.stored for inventory in inventories),
        )
        self.width = self.encoder.schema.width
        self.dense_width = max(inventory.dense_width for inventory in inventories if inventory.rows)

    def _run(self, task: Callable[[Block], T]) -> Iterator[tuple[int, T]]:
        run = partial(_run_on_piece, self.encoder, self._named, self._starts, task)
        return (result for results in self.pieces.map(run, self.threads) for result in results)


def parse_piece(encoder: Encoder, named: Named, piece: Any) -> Parsed:
    if isinstance(piece, tuple):
        return encoder.parse(*piece)
    return encoder.parse(piece, *named)


def over_pieces(
    pieces: Pieces, task: Callable[[Any], T], threads: int, rows: Callable[[T], int]
) -> list[T]:
    """The task's result for each piece. A bad row is numbered from the start of the table."""
    results: list[T] = []
    for result in pieces.map(partial(_or_bad_row, task), threads):
        if isinstance(result, BadRow):
            raise result.moved(sum(map(rows, results)))
        results.append(result)
    return results


def _or_bad_row(task: Callable[[Any], T], _: int, piece: Any) -> T | BadRow:
    try:
        return task(piece)
    except BadRow as fault:
        return fault  # Only the caller knows how many rows came before.


def _inventory_of_piece(encoder: Encoder, named: Named, piece: Any) -> Inventory:
    return _inventory(encoder, parse_piece(encoder, named, piece))


def _run_on_piece(
    encoder: Encoder,
    named: Named,
    starts: Values,
    task: Callable[[Block], T],
    number: int,
    piece: Any,
) -> list[tuple[int, T]]:
    start, end = starts[number : number + 2].tolist()
    if start == end:
        return []
    block = encoder.block(parse_piece(encoder, named, piece), start)
    if len(block) != end - start:
        raise ValueError("The data changed between passes: a piece has another number of rows.")
    return [(len(block), task(block))]

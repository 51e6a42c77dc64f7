"""From what a user passes to `fit`, to a source of rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from operator import add, attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..base.arrays import Array, Values
from ..base.messages import listed
from .clusters import Clusters
from .design import complete_text, design_matrix
from .features import MISSING, BadRow, Features, read_array
from .filling import Filling
from .frames import Frame, as_frame
from .pieces import Pieces
from .recipe import Recipe
from .rule import ReadingRule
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
    refuse_other_order,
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
    fill: bool = False  # Whether a schema that is yet to be found fills missing values.
    offset_column: str | int | None = None
    rule: ReadingRule | None = None  # For a schema that is yet to be found.

    def parse(self, X: Any, y: Any, weights: Any) -> Parsed:
        """`y` and `weights` may name columns of a frame."""
        if y is None:
            raise ValueError(f"{self.owner} requires y to be passed, but the target y is None.")
        refuse_other_order({"X": X, "y": y, "sample_weight": weights})
        frame = as_frame(X)
        if named := [name for name in (y, weights) if isinstance(name, str)]:
            if frame is None:
                raise ValueError(f"X has no column {named[0]!r}: its columns have no names.")
            y, weights = (frame.vector(v) if isinstance(v, str) else v for v in (y, weights))
            needed = self.schema.inputs.names or () if self.schema else ()
            frame = frame.without(set(named).difference(needed))
        if self.schema:
            features = self.schema.inputs.read(frame or X, self.owner, self.exact)
        else:
            features = frame.features() if frame else read_array(X)
        rows = len(features.numbers)
        target = read_labels(y, rows) if self.classify else read_numbers(y, "y", rows)
        return Parsed(features, target, read_weights(weights, rows))

    def block(self, parsed: Parsed, start: int = 0) -> Block:
        assert self.schema is not None
        try:
            X, unseen = design_matrix(self.schema, parsed.features)
        except BadRow as fault:
            raise fault.moved(start) from None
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
    filling: Filling | None


def _inventory(encoder: Encoder, parsed: Parsed, learns: bool = False) -> Inventory:
    """`learns` asks for the means even though the schema is settled."""
    features, y, weights = parsed
    totals: Counter[Any] = Counter()
    if isinstance(y, Labels):
        needed = encoder.class_weight is not None
        sums = np.bincount(y.codes, weights) if needed else np.zeros(len(y.classes))
        totals.update(dict(zip(y.classes.tolist(), sums.tolist(), strict=True)))
    rows, dense_width = len(features.numbers), features.numbers.dense_width
    stored = features.numbers.stored + rows * len(features.categories)
    learns = learns or encoder.schema is None
    fill = encoder.schema.fills if encoder.schema else encoder.fill
    filling = Filling.of(features, weights) if fill and learns else None
    schema = Schema.of(complete_text(features, fill))
    return Inventory(rows, stored, dense_width, schema, totals, filling)


def _schema_of(encoder: Encoder, parts: list[tuple[Schema, Filling | None]]) -> Schema:
    """The model's columns, from what was found in each part of a table."""
    text = {position for schema, _ in parts for position in schema.levels}
    inputs = reduce(add, (_with_text(schema, filling, text) for schema, filling in parts))
    inputs = replace(inputs, rule=inputs.rule or encoder.rule)
    if not (fillings := [filling for _, filling in parts if filling]):
        return inputs
    filling = reduce(add, fillings)
    filling = replace(filling, gaps=filling.gaps & ~np.isin(np.arange(inputs.count), list(text)))
    offset = encoder.offset_column
    if offset is not None:
        offset = inputs.numeric_position("offset_column", offset)
    return Recipe(inputs, filling, offset).schema


def _with_text(schema: Schema, filling: Filling | None, text: set[int]) -> Schema:
    """A column that is wholly missing from one piece may have been taken for numbers there."""
    if filling is None or text == set(schema.levels):
        return schema
    blank = {j: (MISSING,) for j in text if j < schema.count and not filling.weights[j]}
    return replace(schema, levels=dict(sorted((blank | schema.levels).items())))


def with_chunk(encoder: Encoder, parsed: Parsed) -> Encoder:
    """The encoder, with the levels and the means that one more chunk of rows brings."""
    found, earlier = _inventory(encoder, parsed, learns=True), encoder.schema
    parts = [(found.schema, found.filling)]
    if earlier is None:
        found.schema.refuse_identifiers(found.rows)
    else:
        parts.insert(0, (earlier.inputs, earlier.recipe.filling if earlier.recipe else None))
    return replace(encoder, schema=_schema_of(encoder, parts))


def _settle(encoder: Encoder, inventories: list[Inventory]) -> Encoder:
    """Fix the columns, levels and classes that the inventories found."""
    inventories = [inventory for inventory in inventories if inventory.rows]
    if not inventories:
        raise ValueError(NO_ROWS)
    rows = sum(inventory.rows for inventory in inventories)
    if encoder.schema is None:
        schema = _schema_of(encoder, [(found.schema, found.filling) for found in inventories])
        schema.inputs.refuse_identifiers(rows)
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
    encoder: Encoder, X: Any, y: Any, weights: Any, threads: int, cluster: Any = None
) -> tuple[Source, Encoder]:
    """The rows, with their clusters if there are any, and the encoder with everything settled."""
    if isinstance(X, Pieces | Frame | Features):
        encoder = replace(encoder, rule=X.rule)
    if pieces := as_pieces(X, y, weights):
        source = InPieces(pieces, encoder, column_names(X, y, weights), threads)
        if cluster is not None:
            by_name_only = isinstance(X, Pieces) or hasattr(X, "columns")
            source.clusters = Clusters.of(cluster, X, source.rows, by_name_only)
        return source, source.encoder
    parsed = encoder.parse(X, y, weights)
    found = encoder.classes is None
    encoder = _settle(encoder, [_inventory(encoder, parsed)])
    if found and isinstance(parsed.y, Labels):  # These keep the type of the user's array.
        encoder = replace(encoder, classes=parsed.y.classes)
    block = encoder.block(parsed)
    if cluster is not None:
        block = Clusters.of(cluster, X, len(block), False).attached(block, X)
    return InMemory(block, threads), encoder


class InPieces(Source):
    """A table on disk or on a cluster. Each pass reads a piece, encodes it and runs the task."""

    clusters: Clusters | None = None

    def __init__(self, pieces: Pieces, encoder: Encoder, named: Named, threads: int) -> None:
        self.pieces, self.threads, self.memory = pieces, threads, pieces.memory
        self._named = named
        task = partial(_inventory_of_piece, encoder, named)
        inventories = over_pieces(pieces, task, threads, attrgetter("rows"))
        self.encoder = _settle(encoder, inventories)
        schema = self.encoder.schema
        assert schema is not None
        self._starts = np.array([0, *accumulate(inventory.rows for inventory in inventories)])
        self.rows = int(self._starts[-1])
        self.stored = sum(inventory.stored for inventory in inventories)
        self.dense_width = max(inventory.dense_width for inventory in inventories if inventory.rows)
        self.width = schema.width
        if self.dense_width and schema.recipe:  # It adds columns to those that were counted.
            self.dense_width = schema.count - len(schema.levels)
            self.stored = self.rows * schema.count

    def _run(self, task: Callable[[Block], T]) -> Iterator[tuple[int, T]]:
        run = partial(_run_on_piece, self.encoder, self._named, self.clusters, self._starts, task)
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
    clusters: Clusters | None,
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
    if clusters:
        block = clusters.attached(block, piece[0] if isinstance(piece, tuple) else piece)
    return [(len(block), task(block))]

"""The one door to the data: run a task over blocks of rows, or take some rows."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np

from ..base.arrays import Array, Index, Values
from ..runtime.threads import ordered_map
from .matrix import Matrix
from .parts import Columns

T = TypeVar("T")

# A block is one thread's task: long enough to hide the hand-over, short enough for Ctrl-C.
_BLOCK_VALUES = 8_000_000
_UNSPLIT_VALUES = 1_500_000
# Blocks are cut down to this size, until there is one for each of so many cores.
_LEAST_BLOCK_VALUES, _MANY_CORES = 2_000_000, 16
# A loss costs as much as reading so many values. A reading costs as much as so many products.
_VALUES_PER_LOSS, _SHARED = 4, 8
# A chunk's scratch values stay in the second-level cache.
_CHUNK_VALUES = 65_536
# Columns to gather and sparse parts cost more calls for each chunk, and threads wait for the GIL
# between calls.
_GATHERED_CHUNK_VALUES = 4 * _CHUNK_VALUES
_SPARSE_CHUNK_VALUES = 8 * _CHUNK_VALUES
# A sparse chunk also costs vectors as long as a row, so it has this many values for each column.
_PER_COLUMN = 16
_TAKEN_ROWS = 4096
_MOST_CHUNK_ROWS = 2 * _CHUNK_VALUES
_ONES = np.ones(_MOST_CHUNK_ROWS)
_ONES.flags.writeable = False


@dataclass(frozen=True, slots=True)
class Block:
    """Consecutive rows, the first of which is row `start` of the table."""

    X: Matrix
    y: Values
    weights: Array | None = None
    start: int = 0
    clusters: Index | None = None  # A column of numbers for each way of clustering.

    def __len__(self) -> int:
        return len(self.y)

    @property
    def w(self) -> Array:
        if self.weights is not None:
            return self.weights
        return _ONES[:rows] if (rows := len(self.y)) <= _MOST_CHUNK_ROWS else np.ones(rows)

    @classmethod
    def stack(cls, parts: list[Self]) -> Self:
        weights = None if parts[0].weights is None else np.concatenate([p.w for p in parts])
        y = np.concatenate([part.y for part in parts])
        return cls(Matrix.stack([part.X for part in parts]), y, weights)

    def between(self, first: int, end: int) -> "Block":
        weights = None if self.weights is None else self.weights[first:end]
        clusters = None if self.clusters is None else self.clusters[first:end]
        X, y = self.X.between(first, end), self.y[first:end]
        return Block(X, y, weights, self.start + first, clusters)

    def take(self, rows: Index) -> "Block":
        weights = None if self.weights is None else self.weights[rows]
        return Block(self.X.take(rows), self.y[rows], weights)

    def chunks(self, scratch: int = 1, least: int = 32, gather: bool = True) -> Iterator["Block"]:
        """Runs of rows in the form that kernels read, for work with `scratch` values a row.

        `gather` copies columns into rows, which the next chunk then overwrites.
        """
        buffer, rows = None, len(self.y)
        gather = gather and type(self.X.dense) is Columns
        values = _GATHERED_CHUNK_VALUES if gather else _CHUNK_VALUES
        if gather:
            scratch += self.X.dense_width
        if self.X.sparse and scratch <= self.X.width:
            least = max(least, _PER_COLUMN * self.X.width * len(self) // (self.X.stored + 1))
        values = _SPARSE_CHUNK_VALUES if self.X.sparse else values
        size = max(least, min(values // scratch, _MOST_CHUNK_ROWS))
        for first in range(0, rows, size):
            part = self if size >= rows else self.between(first, first + size)
            X, y = part.X, part.y.astype(np.float64, copy=False)
            if gather:
                out = None if buffer is None else buffer[: len(part)]
                buffer = X.dense.gather(np.arange(len(part)), out)
                X = Matrix(buffer, *X.sparse)
            yield Block(X, y, part.weights, part.start) if gather or y is not part.y else part


class Source(ABC):
    """Rows in blocks whose boundaries and order never depend on who runs the tasks.

    A task is a picklable function of one block.
    """

    rows: int
    width: int
    dense_width: int
    stored: int
    threads: int
    #: The predictors that a fit computes for each row, where that is known.
    outputs: int = 1
    #: All the rows as one block, if they are in memory.
    table: Block | None = None
    #: The bytes that a fit may hold, if there is a budget.
    memory: int | None = None

    @abstractmethod
    def _run(self, task: Callable[[Block], T]) -> Iterator[tuple[int, T]]:
        """Each block's number of rows, and the task's result."""

    def map(self, task: Callable[[Block], T]) -> Iterator[T]:
        """One pass: the task's result for each block that has rows."""
        return (result for _, result in self._run(task))

    def map_reduce(
        self, task: Callable[[Block], T], combine: Callable[[Any, Any], Any] = operator.add
    ) -> T:
        total: T = reduce(combine, self.map(task))
        return total

    def whole(self) -> Block:
        """All the rows, for a method that visits them in an order of its own."""
        if self.table is None:
            raise ValueError("This method needs all rows in memory.")
        return self.table

    def take(self, rows: Index) -> "InMemory":
        """Copy the rows with these ascending numbers."""
        return InMemory(Block.stack(list(self.map(partial(own_rows, rows)))), self.threads)


def add_each(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    """Combine the results of a task that makes one reading serve several sums."""
    return tuple(one + other for one, other in zip(first, second, strict=True))


def own_rows(rows: Index, block: Block) -> Block:
    """A copy of those of the table's `rows` that lie in a block."""
    first, end = np.searchsorted(rows, [block.start, block.start + len(block)])
    return block.take(rows[first:end] - block.start)


class InMemory(Source):
    """One table, split among threads."""

    def __init__(self, table: Block, threads: int = 1, outputs: int = 1) -> None:
        if table.y.dtype != np.float64 and len(table) <= _CHUNK_VALUES:  # Or each pass converts it.
            table = Block(
                table.X, table.y.astype(np.float64), table.weights, table.start, table.clusters
            )
        self.table, self.threads, self.outputs = table, threads, outputs
        self.rows, self.stored = len(table), table.X.stored
        self.width, self.dense_width = table.X.width, table.X.dense_width
        self._blocks = [table]
        if (count := min(self._count_of_blocks(), self.rows)) > 1:
            edges = np.linspace(0, self.rows, count + 1).astype(int).tolist()
            self._blocks = [table.between(first, end) for first, end in pairwise(edges)]

    def _count_of_blocks(self) -> int:
        """The digits depend on it, so it is the same on any machine."""
        values = self.stored + _VALUES_PER_LOSS * self.rows
        work = values + (self.stored / _SHARED + _VALUES_PER_LOSS * self.rows) * (self.outputs - 1)
        # A block's result is as long as a row, or is a matrix over the dense columns.
        if values <= _UNSPLIT_VALUES and (work <= _UNSPLIT_VALUES or values < 16 * self.width):
            return 1
        needed = values / max(_BLOCK_VALUES, 16 * self.width)
        afforded = min(
            work / _LEAST_BLOCK_VALUES, values / (64 * self.width + 4 * self.dense_width**2 + 1)
        )
        wanted = max(needed, min(afforded, _MANY_CORES) // 4 * 4, 1)
        return 4 * math.ceil(wanted / 4)  # A multiple of four shares out evenly.

    def _run(self, task: Callable[[Block], T]) -> Iterator[tuple[int, T]]:
        threads = min(self.threads, len(self._blocks))
        return ordered_map(lambda block: (len(block), task(block)), self._blocks, threads)

    def map_reduce(
        self, task: Callable[[Block], T], combine: Callable[[Any, Any], Any] = operator.add
    ) -> T:
        return super().map_reduce(task, combine) if len(self._blocks) > 1 else task(self._blocks[0])

    def take(self, rows: Index) -> "InMemory":
        table = self.whole()
        if table.X.sparse:
            return InMemory(table.take(rows), self.threads, self.outputs)
        # Scattered reads wait on memory, so the threads share them.
        values = np.empty((len(rows), self.width), table.X.dense.gather(rows[:0]).dtype)

        def fill(first: int) -> None:
            part = slice(first, first + _TAKEN_ROWS)
            table.X.dense.gather(rows[part], values[part])

        list(ordered_map(fill, range(0, len(rows), _TAKEN_ROWS), self.threads))
        weights = None if table.weights is None else table.weights[rows]
        return InMemory(Block(Matrix(values), table.y[rows], weights), self.threads, self.outputs)

"""Tables that are fitted without being loaded: what one must offer, and passes over it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

from .rule import ReadingRule
from .source import Block, Source
from .vectors import BadRow

T = TypeVar("T")


class Pieces(ABC):
    """A table in pieces that are the same, and in the same order, on every pass.

    A piece is a data frame that holds the features, and the target and weights as named columns.
    Where those are separate collections, a piece is the tuple `(X, y, sample_weight)`. It may be
    empty. Its text columns need not hold every level.
    """

    #: The bytes that a fit may use on this machine, if there is a budget.
    memory: int | None = None
    #: How its cells were read, if it comes from files.
    rule: ReadingRule | None = None

    def read_by(self, rule: ReadingRule | None) -> "Pieces":
        """The table as a model with this rule reads it. Only files can be read in another way."""
        return self

    def with_dates(self, names: Container[str] | None) -> "Pieces":
        """The table with those of these columns, or of all, that it left out as dates."""
        return self

    def outline(
        self, needed: Collection[str], with_means: bool
    ) -> tuple["Pieces", dict[str, float]]:
        """A table with the same rows, levels and gaps, which may be quicker to read.

        A column of numbers that has no gap and is not `needed` may be 0 in it. Those columns' means
        come with it, and are right if it is asked for `with_means`.
        """
        return self, {}

    def drawn(self, share: float) -> Any:
        """A piece of the rows whose `even_draws` are below a share. None if that takes a pass."""
        return None

    @abstractmethod
    def map(self, task: Callable[[int, Any], T], threads: int = 1) -> Iterator[T]:
        """Yield `task(number, piece)` for each piece, in order: one pass over the table.

        `task` is picklable and safe to call from several threads. On this machine, at most
        `threads` calls run at once.
        """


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


class InPieces(Source):
    """A table on disk or on a cluster. Each pass reads a piece, encodes it and runs the task.

    Args:
        encode: A picklable function from a piece, and the number of its first row, to its block.
        lengths: The number of rows in each piece.
    """

    def __init__(
        self,
        pieces: Pieces,
        encode: Callable[[Any, int], Block],
        lengths: Sequence[int],
        width: int,
        dense_width: int,
        stored: int,
        threads: int,
    ) -> None:
        self._pieces, self._encode, self._starts = pieces, encode, [0, *accumulate(lengths)]
        self.rows, self.width, self.dense_width = sum(lengths), width, dense_width
        self.stored, self.threads, self.memory = stored, threads, pieces.memory

    def _run(self, task: Callable[[Block], T]) -> Iterator[tuple[int, T]]:
        run = partial(_run_on_piece, self._encode, self._starts, task)
        return (result for results in self._pieces.map(run, self.threads) for result in results)


def _run_on_piece(
    encode: Callable[[Any, int], Block],
    starts: Sequence[int],
    task: Callable[[Block], T],
    number: int,
    piece: Any,
) -> list[tuple[int, T]]:
    start, end = starts[number : number + 2]
    if start == end:
        return []
    block = encode(piece, start)
    if len(block) != end - start:
        raise ValueError("The data changed between passes: a piece has another number of rows.")
    return [(len(block), task(block))]

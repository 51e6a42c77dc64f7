"""What a table must offer to be fitted without being loaded."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from .rule import ReadingRule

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

    def outline(self, needed: Collection[str], with_means: bool) -> "Pieces":
        """A table with the same rows, levels and gaps, which may be quicker to read.

        A column of numbers that has no gap and is not `needed` may be constant in it. If
        `with_means`, that constant is the column's mean.
        """
        return self

    @abstractmethod
    def map(self, task: Callable[[int, Any], T], threads: int = 1) -> Iterator[T]:
        """Yield `task(number, piece)` for each piece, in order: one pass over the table.

        `task` is picklable and safe to call from several threads. On this machine, at most
        `threads` calls run at once.
        """

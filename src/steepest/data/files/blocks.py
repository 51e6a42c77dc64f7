"""A run of a file's rows, and what every format's reader offers."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from .cells import looks_like_number

_TOTAL = re.compile(
    r"(grand |sub)?(totals?|sum|summe|gesamt|totale|totaal|average|mean|合计|总计|合計)\W*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class File:
    """A file on disk, and what messages call it."""

    path: Path
    name: str

    def starts_with(self, *magic: bytes) -> bool:
        """A format shows in a file's first bytes, whatever its name."""
        with self.path.open("rb") as stream:
            return stream.read(8).startswith(magic)


@dataclass(frozen=True)
class Block:
    """Rows, with the place of each in its file.

    Attributes:
        lines: Each row's line or row number, from 1.
        where: The start of a place in a message, like "sales.csv, line".
        start: The number of rows before this block, over all files.
        is_total: True for a closing row of totals, which is not data.
    """

    frame: pl.DataFrame
    lines: pl.Series
    where: str
    start: int = 0
    is_total: bool = False

    def place(self, row: int) -> str:
        """Where a row stands, for a message."""
        return f"{self.where} {self.lines[row]}"

    def filter(self, keep: pl.Series) -> "Block":
        """The rows where `keep` is true."""
        if keep.all():
            return self
        return replace(self, frame=self.frame.filter(keep), lines=self.lines.filter(keep))


Hints = Mapping[str, type[pl.DataType]]


@dataclass
class Reader:
    """An open file whose header has been read.

    Attributes:
        names: Its columns.
        separator: Between the cells of a text file.
        has_mark: Whether a text file starts with a byte-order mark.
        notes: What the user should know about how the table was found.
        done: The share of the file that has been read.
    """

    file: File
    names: list[str] = field(default_factory=list)
    separator: str | None = None
    has_mark: bool = False
    notes: list[str] = field(default_factory=list)
    done: float = 0.0

    def blocks(self, size: int, columns: list[str], hints: Hints) -> Iterator[Block]:
        """Blocks of about `size` bytes, with `columns` at least.

        `hints` names columns that are likely to be plain numbers, which are quicker read as such.
        It may change between blocks.
        """
        raise NotImplementedError

    def again(self, block: Block) -> Callable[[list[str]], Block] | None:
        """A way to read a block's columns once more, if that needs no parsing."""
        return None


def numbered(first: int, rows: int) -> pl.Series:
    """Consecutive line numbers."""
    return pl.int_range(first, first + rows, dtype=pl.Int64, eager=True)


def split_off_total(blocks: Iterator[Block]) -> Iterator[Block]:
    """Pass on the blocks that have rows, with a closing row of totals as a block of its own."""
    last = None
    for block in blocks:
        if block.frame.height:
            if last is not None:
                yield last
            last = block
    if last is None:
        return
    if not _ends_in_total(last.frame):
        yield last
        return
    if last.frame.height > 1:
        yield replace(last, frame=last.frame.head(-1), lines=last.lines.head(-1))
    yield replace(last, frame=last.frame.tail(1), lines=last.lines.tail(1), is_total=True)


def _ends_in_total(frame: pl.DataFrame) -> bool:
    words = [
        (name, cell)
        for name, cell in frame.row(-1, named=True).items()
        if isinstance(cell, str) and cell.strip() and not looks_like_number(cell)
    ]
    if len(words) != 1 or not _TOTAL.fullmatch(words[0][1].strip()):
        return False
    name, label = words[0]
    return (frame[name] == label).sum() == 1  # A label that recurs is a level.

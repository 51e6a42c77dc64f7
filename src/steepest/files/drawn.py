"""A few rows that the survey sets aside, so that a small sample takes no pass over the files."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from ..base.arrays import Array
from ..base.sampling import even_draws
from .formats.blocks import CellBlock

# For speed: a table without gaps teaches its fills with so many rows.
_ROWS = 2000
# For memory: they take at most this share of the size of a block.
_SHARE_OF_BLOCK = 1 / 8


@dataclass
class DrawnRows:
    """By block, the rows whose `even_draws` may be below `share`, which falls as rows are added."""

    share: float = 1.0
    blocks: list[tuple[CellBlock, Array]] = field(default_factory=list)

    def add(self, block: CellBlock, start: int, block_size: int) -> None:
        """`start` is the number of rows before the block."""
        row_size = block.frame.estimated_size() / max(len(block), 1)
        wanted = min(_ROWS, _SHARE_OF_BLOCK * block_size / (row_size or 1))
        self.share = min(self.share, wanted / max(start + len(block), 1))
        draws = even_draws(start, len(block))
        rows = (draws < self.share).nonzero()[0]
        frame = pl.DataFrame(list(map(_detached, block.frame[rows])))
        self.blocks.append((CellBlock(frame, block.lines[rows], block.where), draws[rows]))

    def below(self, share: float) -> Iterator[CellBlock]:
        return (block.filter(pl.Series(draws < share)) for block, draws in self.blocks)


def _detached(column: pl.Series) -> pl.Series:
    """Chosen texts would keep all of their block's in memory. No model reads bytes or lists."""
    if column.dtype == pl.String:
        return pl.Series(column.name, column.to_list(), pl.String)
    is_opaque = column.dtype == pl.Binary or column.dtype.is_nested()
    return column.clear(len(column)) if is_opaque else column

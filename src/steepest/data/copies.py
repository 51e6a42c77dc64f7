"""Copies of the few columns that a sparse fit works on."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..base.arrays import Index
from .source import Block, Source

# A chunk is gathered whole before its columns are picked, at least this many rows at a time.
_LEAST_ROWS = 256


def copy_columns(source: Source, columns: Index) -> Block:
    """Some columns, in ascending order, of the rows that have weight."""
    return Block.stack(list(source.map(partial(_counted_part, columns))))


def _counted_part(columns: Index, block: Block) -> Block:
    chunks = block.chunks(1 + block.X.dense_width, _LEAST_ROWS)
    part = Block.stack([replace(chunk, X=chunk.X.select(columns)) for chunk in chunks])
    return part if part.w.all() else part.take(np.flatnonzero(part.w))

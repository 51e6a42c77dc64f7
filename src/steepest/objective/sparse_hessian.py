"""The loops over rows that give a sparse Hessian, each as a task on one block.

Sparse columns are counted from the first of them, and are not centred.
"""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..base.arrays import Array, Index
from ..data.parts import Compressed
from ..data.source import Block
from ..kernels import pairs
from .sums import Curvature

# It is summed from chunks with about this many pairs of values.
_PAIRS = 6_000_000


@dataclass(frozen=True, slots=True)
class Pairing:
    """Which sparse columns share rows.

    Attributes:
        nearest: For each, the first later one that it meets, or else the number of them.
        pairs: The pairs of values that share a row.
    """

    nearest: Index
    pairs: float

    @classmethod
    def of(cls, block: Block) -> "Pairing":
        rows = block.X.compressed()
        nearest = np.full(rows.width, rows.width)
        return cls(nearest, pairs.survey(rows.arrays, nearest))

    def __add__(self, other: "Pairing") -> "Pairing":
        return Pairing(np.minimum(self.nearest, other.nearest), self.pairs + other.pairs)

    @property
    def disjoint(self) -> tuple[int, int]:
        """The ends of the longest run of columns of which no row has two, as in a category."""
        ends = np.minimum.accumulate(self.nearest[::-1])[::-1]
        first = int(np.argmax(ends - np.arange(len(ends))))
        return first, int(ends[first])


@dataclass(frozen=True, slots=True)
class SparseSums:
    """Parts of a Hessian for one output.

    Attributes:
        dense: Its whole columns for the intercept, the dense columns and the hubs.
        sparse: A line for each sparse column but the hubs, with an entry for each chosen one that
            it meets. Two chosen columns meet only in the line of the first.
    """

    dense: Array
    sparse: Any
    diagonal: Array

    def __add__(self, other: "SparseSums") -> "SparseSums":
        return SparseSums(
            self.dense + other.dense, self.sparse + other.sparse, self.diagonal + other.diagonal
        )


def sparse_sums(curvature: Curvature, hubs: Index, chosen: Index, block: Block) -> SparseSums:
    X = block.X
    place = np.full(X.width - X.dense_width, -1)
    place[chosen] = np.arange(len(chosen))
    place[hubs] = pairs.FIRST_HUB - np.arange(len(hubs))
    first = 1 + X.dense_width
    dense, diagonal = np.zeros((1 + X.width, first + len(hubs))), np.zeros(1 + X.width)

    def of(chunk: Block) -> Any:
        rows = chunk.X.compressed()
        design = chunk.X.dense_design(curvature.centre, np.sqrt(chunk.w))
        dense[:first, :first] += design.T @ design
        pairs.with_dense(rows.arrays, design, place, dense[first:], diagonal[first:])
        return _pair_products(rows, chunk.w, place, len(chosen))

    per_row = X.stored // len(block) - X.dense_width + 1
    least = max(X.width, _PAIRS // (per_row**2 + X.dense_width))
    block = replace(block, weights=curvature.weights(block))
    sparse = reduce(add, map(of, block.chunks(least=least)))
    dense[:first, first:] = dense[first + hubs, :first].T
    diagonal[:first] = np.diag(dense)[:first]
    return SparseSums(dense, sparse, diagonal)


def _pair_products(rows: Compressed, w: Array, place: Index, chosen: int) -> Any:
    """`SparseSums.sparse` for some rows."""
    counts = np.zeros(rows.width, np.int64)
    if chosen:
        pairs.count(rows.arrays, place, counts)
    if not (total := counts.sum()):
        return csr_array((rows.width, chosen))
    ends = np.cumsum(counts) - counts
    others, products = np.empty(total, np.int32), np.empty(total)
    pairs.file(rows.arrays, w, place, ends, others, products)
    pairs.merge(ends, others, products, np.full(chosen, -1))
    starts = np.append(0, ends).astype(np.int32)
    return csr_array((products, others, starts), (rows.width, chosen))

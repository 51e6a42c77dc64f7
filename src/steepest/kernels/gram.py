"""The Gram matrix of dense rows, which are centred and weighted as they are read.

BLAS would need a centred copy, which it then copies again into a layout of its own. Here a few
rows are centred into a tile that stays in the cache. Each block of the matrix is summed over that
tile in vector registers, as in the inner kernel of Goto and van de Geijn (2008).
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..base.arrays import Array, Values
from .compiler import Kernel, Out
from .dense import scale_rows

#: A block of the matrix has so many rows and columns, and a tile so many rows.
BLOCK, TILE_ROWS = 8, 64

_DOUBLE, _WORD = ir.DoubleType(), ir.IntType(64)
_VECTOR = ir.VectorType(_DOUBLE, BLOCK)


def _emit_block(context: Any, builder: Any, signature: Any, args: Any) -> None:
    """Numba vectorises only along a loop, and would keep these sums in memory."""
    left, right, out, stride, rows = args

    def at(address: Any, row: Any, kind: Any) -> Any:
        return builder.inttoptr(builder.add(address, builder.mul(row, stride)), kind.as_pointer())

    def repeated(value: Any) -> Any:
        single = builder.insert_element(_VECTOR(ir.Undefined), value, _WORD(0))
        return builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), BLOCK)(None))

    # Narrower registers hold the sums of only half a block at a time. The digits are the same.
    height = BLOCK if "+avx512f" in context.codegen().magic_tuple()[2] else BLOCK // 2
    for top in range(0, BLOCK, height):
        lines = [_WORD(k) for k in range(top, top + height)]
        totals = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in lines]
        with cgutils.for_range(builder, rows) as row:
            values = builder.load(at(right, row.index, _VECTOR), align=8)
            for line, total in zip(lines, totals, strict=True):
                factor = builder.load(builder.gep(at(left, row.index, _DOUBLE), [line]))
                product = builder.fmul(repeated(factor), values, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for line, total in zip(lines, totals, strict=True):
            place = at(out, line, _VECTOR)
            summed = builder.fadd(builder.load(place, align=8), builder.load(total), flags=["nsz"])
            builder.store(summed, place, align=8)


@intrinsic  # type: ignore[untyped-decorator]
def _add_block(context: Any, left: Any, right: Any, out: Any, stride: Any, rows: Any) -> Any:
    """`out += left.T @ right`, by address. All three have `BLOCK` columns and the same stride."""
    return types.void(*[types.int64] * 5), _emit_block


@Kernel
def gram(
    X: Values, centre: Array, w: Array, last: Array, scratch: Out, roots: Out, out: Out
) -> None:
    """`out = Z.T @ diag(w) @ Z` for `Z = (1, X - centre, last)`. An empty `last` is left out.

    `scratch` arrives as zeros, and is a whole number of blocks wide. It has a square for the sums,
    and below that the tile. `roots` has room for the roots of a tile's weights.
    """
    size, width = len(out), scratch.shape[1]
    tile = scratch[width:]
    sums_at, tile_at = np.int64(scratch.ctypes.data), np.int64(tile.ctypes.data)
    stride = 8 * width
    for first in range(0, len(X), TILE_ROWS):
        rows = min(TILE_ROWS, len(X) - first)
        for i in range(rows):
            roots[i] = math.sqrt(w[first + i])
        scale_rows(X[first : first + rows], centre, roots, tile)
        for i in range(rows if len(last) else 0):
            tile[i, size - 1] = last[first + i] * roots[i]
        for j in range(0, size, BLOCK):
            for k in range(0, j + 1, BLOCK):
                block_at = sums_at + j * stride + 8 * k
                _add_block(tile_at + 8 * j, tile_at + 8 * k, block_at, stride, rows)
    for j in range(size):
        for k in range(j + 1):
            out[j, k] = out[k, j] = scratch[j, k]

"""Loops over rows that sum each class's curvature apart, each as a task on one block."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.sampling import even_draws
from ..data.source import Block
from .sums import LONG_CHUNK, PRODUCT_ROWS, Curvature


@dataclass(frozen=True, slots=True)
class ClassSums:
    """Sums over the design, with each row weighted by its curvature in a class.

    Attributes:
        firsts: Of the design itself, with a row for each class.
        seconds: Of its outer products, or of their diagonal alone, over all classes together.
    """

    firsts: Array
    seconds: Array

    def __add__(self, other: "ClassSums") -> "ClassSums":
        return ClassSums(self.firsts + other.firsts, self.seconds + other.seconds)


def class_sums(curvature: Curvature, outer: bool, dtype: Any, block: Block) -> ClassSums:
    """`outer` asks for the whole outer products. Dense columns are multiplied in `dtype`."""
    loss, centre, theta = curvature.loss, curvature.centre, curvature.theta.astype(dtype)
    size = theta.shape[1]
    firsts = np.zeros(theta.shape)
    seconds: Any = np.zeros((size, size), dtype) if outer else np.zeros(size)
    pooled = []
    # Each chunk's outer products are a whole matrix to add, so a wide chunk is also a long one.
    least = max(PRODUCT_ROWS, size // 2 * (outer and curvature.densify))
    scratch = curvature.dense_width(block) if outer else block.X.dense_width
    for chunk in block.chunks(scratch + loss.outputs, least):
        X, design = chunk.X, chunk.X.dense_design(centre, dtype=dtype)
        eta = X.times(theta, centre, design)
        eta[chunk.w == 0] = 0  # Rows that do not count may lie anywhere.
        with np.errstate(all="ignore"):
            eta = eta.astype(np.float64) if loss.outputs == 1 else eta
            h = loss.diagonal((curvature.override or loss.curvature)(eta, chunk.y))
            h = h.astype(dtype, copy=False) * chunk.w.astype(dtype)[:, None]
            firsts += X.transposed_times(h, centre, design)
            pooled.append(h.sum(axis=1, dtype=np.float64))
            if outer and X.sparse:
                seconds += X.gram(pooled[-1], centre, curvature.densify)
            elif outer:
                design *= np.sqrt(pooled[-1]).astype(dtype)[:, None]
                seconds += design.T @ design
    if not outer and (weights := np.concatenate(pooled)).any():
        moments = block.X.moments(weights)
        squares = moments.squares + moments.weight * (moments.mean - centre) ** 2
        seconds = np.append(moments.weight, squares)
    return ClassSums(firsts, seconds)


def branch_grams(curvature: Curvature, members: Array, rates: Array, block: Block) -> Array:
    """For each group of classes, the Hessian of moving it against the other classes.

    A dense row is drawn with a chance of its curvature times the group's rate. Below each
    matrix stands its diagonal over all rows.
    """
    centre, size = curvature.centre, 1 + block.X.width
    total = np.zeros((len(members), size + 1, size))
    for chunk, p in curvature.chunks(block, curvature.dense_width(block), LONG_CHUNK):
        weights = (members @ p.T) * ((1 - members) @ p.T) * chunk.w
        if not curvature.densify:
            for sums, w in zip(total, weights, strict=True):
                sums[:-1] += chunk.X.gram(w, centre, False)
                sums[-1] = np.diag(sums[:-1])
            continue
        design = chunk.X.design(centre)
        draws = even_draws(chunk.start, len(chunk), shift=0.5)
        for sums, w, rate in zip(total, weights, rates, strict=True):
            rows = np.flatnonzero(draws < w * rate)
            chosen = design[rows]
            chosen *= np.sqrt(np.maximum(w[rows], 1 / rate))[:, None]
            sums[:-1] += chosen.T @ chosen
        total[:, -1] += weights @ np.square(design, out=design)
    return total

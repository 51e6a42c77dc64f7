"""The sums over rows that solvers ask for, each as a task on one block.

`theta` has a row for each output, with the intercept first, and acts on `(1, x - centre)`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from operator import add

import numpy as np

from ..base.arrays import Array, Index
from ..data.matrix import Moments
from ..data.source import Block
from .losses import Loss

# Matrix products run at full speed only on this many rows at a time.
_PRODUCT_ROWS = 512


def loss_gradient(loss: Loss, centre: Array, theta: Array, block: Block) -> Array:
    """The weighted sum of losses, followed by its gradient."""
    sums = np.zeros(1 + theta.size)
    gradient, end = sums[1:].reshape(theta.shape), 1 + block.X.dense_width
    with np.errstate(all="ignore"):  # A step too far gives infinity, which the caller takes back.
        for chunk in (
            block.chunks(gather=False) if loss.outputs == 1 else block.chunks(end + loss.outputs)
        ):
            X, y, w = chunk.X, chunk.y, chunk.w
            if loss.outputs > 1:
                near = X.dense_design(centre)
                eta = X.times(theta, centre, near)
                sums[0] += loss.slopes(eta, y, w)
                gradient += X.transposed_times(eta, centre, near)
                continue
            eta = X.sparse_times(theta, centre)[0] if X.sparse else np.zeros(len(y))
            eta += theta[0, 0]
            coef, out = theta[0, 1:end], gradient[0, 1:end]
            sums[0] += X.loss_gradient(centre, coef, y, w, loss.code, loss.delta, eta, out)
            gradient[0, 0] += eta.sum()
            if X.sparse:
                gradient[:, end:] += X.sparse_transposed_times(eta[None], centre)
    return sums


@dataclass(frozen=True)
class Curvature:
    """The rows' second derivatives at `theta`.

    Attributes:
        filled: Whether Gram matrices come from dense chunks, even of sparse rows.
        rule: Gives them from eta and y, in the place of the loss's own.
    """

    loss: Loss
    centre: Array
    theta: Array
    filled: bool
    rule: Callable[[Array, Array], Array] | None = None

    def _chunks(self, block: Block, scratch: int) -> Iterator[tuple[Block, Array]]:
        for chunk in block.chunks(scratch, _PRODUCT_ROWS):
            eta = np.zeros((len(chunk), 1))
            if not self.loss.quadratic:
                eta = chunk.X.quick_times(self.theta, self.centre)
            if chunk.weights is not None:
                eta[chunk.weights == 0] = 0  # Rows that do not count may lie anywhere.
            yield chunk, (self.rule or self.loss.curvature)(eta, chunk.y)

    def matrix(self, columns: Index | None, block: Block) -> Array:
        """The Hessian over the intercept and some columns, with one output after another."""
        centre = self.centre if columns is None else self.centre[columns]
        outputs, size = self.loss.outputs, 1 + len(centre)
        filled = self.filled
        total = np.zeros((outputs, size, outputs, size))
        flat = total.reshape(outputs * size, -1)
        for chunk, h in self._chunks(
            block, outputs * (size if filled else block.X.dense_width + 1)
        ):
            X, w = chunk.X if columns is None else chunk.X.select(columns), chunk.w
            if outputs == 1:
                flat += X.gram(w * h[:, 0], centre, filled)
            elif filled:
                spread = (h[:, :, None] * X.design(centre, np.sqrt(w))[:, None]).reshape(len(w), -1)
                flat -= spread.T @ spread
            else:
                for k, m in combinations(range(outputs), 2):
                    total[k, :, m] -= X.gram(w * h[:, k] * h[:, m], centre, filled)
                    total[m, :, k] = total[k, :, m]
        # Raising all classes together changes nothing, which gives these blocks without 1 - p.
        for k in range(outputs if outputs > 1 else 0):
            total[k, :, k] = 0
            total[k, :, k] = -total[k].sum(axis=1)
        return flat

    def times(self, vectors: Array, block: Block) -> Array:
        """The Hessian times each of several arrays shaped like theta."""
        flat = vectors.reshape(-1, vectors.shape[-1])
        total = np.zeros(flat.shape)
        width = block.X.width if self.filled else block.X.dense_width
        for chunk, h in self._chunks(block, width + 1 + len(flat)):
            near = (chunk.X.design if self.filled else chunk.X.dense_design)(self.centre)
            change = chunk.X.times(flat, self.centre, near).reshape(len(h), len(vectors), -1)
            slopes = self.loss.bend(h, change).reshape(len(h), -1) * chunk.w[:, None]
            total += chunk.X.transposed_times(slopes, self.centre, near)
        return total.reshape(vectors.shape)

    def _pooled(self, chunk: Block, h: Array, output: int | None) -> Array:
        diagonal = self.loss.diagonal(h)
        return np.asarray(chunk.w * (diagonal.sum(1) if output is None else diagonal[:, output]))

    def gram(self, output: int, block: Block) -> Array:
        """One output's own block of the Hessian."""
        filled = self.filled
        parts = self._chunks(block, 1 + (block.X.width if filled else block.X.dense_width))
        return reduce(
            add, (c.X.gram(self._pooled(c, h, output), self.centre, filled) for c, h in parts)
        )

    def moments(self, output: int | None, block: Block) -> Moments:
        """The columns' statistics under one output's curvature, or else under that of all."""
        total = Moments.empty(block.X.width)
        for chunk, h in self._chunks(block, block.X.dense_width + self.loss.outputs):
            if (weights := self._pooled(chunk, h, output)).any():
                total += chunk.X.moments(weights)
        return total

    def coupling(self, block: Block) -> Array:
        """The Hessian of the intercepts."""
        return self.matrix(np.empty(0, np.int64), block)

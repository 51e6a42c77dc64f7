"""Every loop over rows that a solver asks for, each as a task on one block.

`theta` has a row for each output, with the intercept first, and acts on `(1, x - centre)`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import combinations
from operator import add
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import issparse

from ..base.arrays import Array, Index
from ..data.matrix import Matrix, Moments
from ..data.source import Block, Source
from .losses import Loss, Squared

T = TypeVar("T")
#: From eta and y to a curvature for each row, in the form that `Loss.curvature` gives.
RowCurvature = Callable[[Array, Array], Array]

#: Matrix products run at full speed only on this many rows at a time.
PRODUCT_ROWS = 512
#: Where each chunk costs many calls to NumPy, it is this long at least.
LONG_CHUNK = 4096
# A chunk for matrix products may outgrow the second-level cache: its calls hold up other threads.
_MATRIX_VALUES = 200_000


@np.errstate(all="ignore")  # A step too far gives infinity, which the caller takes back.
def loss_gradient(loss: Loss, centre: Array, theta: Array, block: Block) -> Array:
    """The weighted sum of losses, followed by its gradient.

    With several outputs, the dense columns are multiplied in theta's own type.
    """
    sums = np.zeros(1 + theta.size)
    gradient = sums[1:].reshape(theta.shape)
    end = 1 + block.X.dense_width
    if loss.outputs > 1:
        scratch = end + loss.outputs
        for chunk in block.chunks(scratch, max(PRODUCT_ROWS, _MATRIX_VALUES // scratch)):
            design = chunk.X.dense_design(centre, dtype=theta.dtype)
            eta = chunk.X.times(theta, centre, design)
            sums[0] += loss.slopes(eta, chunk.y, chunk.w)
            gradient += chunk.X.transposed_times(eta, centre, design)
        return sums
    for chunk in block.chunks(gather=False):
        X = chunk.X
        eta = X.sparse_times(theta, centre)[0] if X.sparse else np.zeros(len(chunk))
        eta += theta[0, 0]
        terms = (centre, theta[0, 1:end], chunk.y, chunk.w, loss.parameter)
        sums[0] += X.dense.loss_gradient(loss.row_loss, *terms, eta, gradient[0, 1:end])
        gradient[0, 0] += eta.sum()
        if X.sparse:
            gradient[:, end:] += X.sparse_transposed_times(eta[None], centre)
    return sums


def of_predictors(
    statistic: Callable[[Array, Array, Array], T],
    combine: Callable[[T, T], T],
    centre: Array,
    vectors: Array,
    block: Block,
) -> T:
    """Combine `statistic(predictors, y, w)` over runs of the rows that have weight.

    `predictors` has a column for each row of `vectors`. A run may be empty.
    """

    def of(chunk: Block) -> T:
        predictors, y, w = chunk.X.times(vectors, centre), chunk.y, chunk.w
        if chunk.weights is not None and not (counted := w > 0).all():
            predictors, y, w = predictors[counted], y[counted], w[counted]
        return statistic(predictors, y, w)

    scratch = 1 + block.X.dense_width + len(vectors)
    with np.errstate(all="ignore"):
        return reduce(combine, map(of, block.chunks(scratch, LONG_CHUNK // (1 + scratch // 64))))


def slope_moments(loss: Loss, centre: Array, theta: Array, block: Block) -> Moments:
    """The columns' statistics, with each row weighted by the size of its slope."""
    sizes = []
    for chunk in block.chunks(block.X.dense_width + loss.outputs, PRODUCT_ROWS):
        slopes = chunk.X.times(theta, centre)
        loss.slopes(slopes, chunk.y, chunk.w)
        sizes.append(np.abs(slopes).sum(axis=1))
    return _moments(block.X, np.concatenate(sizes))


def _moments(X: Matrix, weights: Array) -> Moments:
    return X.moments(weights) if weights.any() else Moments.empty(X.width)


def predictors(centre: Array, theta: Array, block: Block) -> Array:
    """Every row's eta."""
    chunks = block.chunks(1 if len(theta) == 1 else 1 + block.X.dense_width)
    return np.concatenate([chunk.X.times(theta, centre) for chunk in chunks])


def all_predictors(centre: Array, theta: Array, source: Source) -> Array:
    """The same for a whole table in memory, on its threads."""
    return np.concatenate(list(source.map(partial(predictors, centre, theta))))


def squared_lengths(transform: Callable[[Matrix], Any], scratch: int, block: Block) -> Array:
    """The squared length of every row after `transform`, which gives an array or a CSR matrix."""

    def of(chunk: Block) -> Array:
        rows = transform(chunk.X).astype(np.float64, copy=False)
        squares = rows.power(2).sum(axis=1) if issparse(rows) else np.einsum("ij,ij->i", rows, rows)
        return np.asarray(squares)

    return np.concatenate([of(chunk) for chunk in block.chunks(scratch)])


@dataclass(frozen=True, slots=True)
class DualSums:
    """Weighted sums over rows whose slopes were changed. Each array has an entry for each fit.

    Attributes:
        gaps: The sum of `Loss.dual_gaps`.
        squares: The sum of the squared changes.
        blocking: The greatest curvature of a row whose gap is infinite.
        gradients: The change in the gradient, if it was asked for.
    """

    gaps: Array
    squares: Array
    blocking: Array
    gradients: Array

    def __add__(self, other: "DualSums") -> "DualSums":
        return DualSums(
            self.gaps + other.gaps,
            self.squares + other.squares,
            np.maximum(self.blocking, other.blocking),
            self.gradients + other.gradients,
        )


@dataclass(frozen=True)
class Curvature:
    """The rows' second derivatives at `theta`.

    Attributes:
        densify: Whether Gram matrices come from dense chunks, even of sparse rows.
        override: Gives the second derivatives in the place of the loss.
    """

    loss: Loss
    centre: Array
    theta: Array
    densify: bool
    override: RowCurvature | None = None

    def chunks(
        self, block: Block, scratch: int, least: int = PRODUCT_ROWS
    ) -> Iterator[tuple[Block, Array]]:
        """`Block.chunks`, each with its rows' curvature."""
        for chunk in block.chunks(scratch, least):
            yield chunk, self._of_rows(chunk)

    def _of_rows(self, chunk: Block, eta: Array | None = None) -> Array:
        """`eta` is a copy of their predictors, if one is at hand."""
        if self.loss.quadratic:
            eta = np.zeros((len(chunk), 1))
        elif eta is None:
            eta = chunk.X.quick_times(self.theta, self.centre)
        if chunk.weights is not None:
            eta[chunk.weights == 0] = 0  # Rows that do not count may lie anywhere.
        return (self.override or self.loss.curvature)(eta, chunk.y)

    def dense_width(self, block: Block) -> int:
        """The number of columns in the dense copy of a chunk."""
        return 1 + (block.X.width if self.densify else block.X.dense_width)

    def matrix(self, columns: Index | None, block: Block) -> Array:
        """The Hessian over the intercept and some columns, with one output after another."""
        centre = self.centre if columns is None else self.centre[columns]
        outputs, size = self.loss.outputs, 1 + len(centre)
        total = np.zeros((outputs, size, outputs, size))
        flat = total.reshape(outputs * size, -1)
        scratch = outputs * (size if self.densify else min(size, 1 + block.X.dense_width))
        # Each chunk's products are a whole matrix to add, so a wide chunk is also a long one.
        least = max(PRODUCT_ROWS, len(flat) // 2, min(LONG_CHUNK, _MATRIX_VALUES // scratch))
        for chunk, h in self.chunks(block, scratch, least):
            X = chunk.X if columns is None else chunk.X.select(columns)
            if outputs == 1:
                flat += X.gram(chunk.w * h[:, 0], centre, self.densify)
            elif self.densify or not X.sparse:
                design = X.design(centre, np.sqrt(chunk.w))
                by_class = (h[:, :, None] * design[:, None]).reshape(len(chunk), -1)
                flat -= by_class.T @ by_class
            else:
                for k, m in combinations(range(outputs), 2):
                    total[k, :, m] -= X.gram(chunk.w * h[:, k] * h[:, m], centre, False)
                    total[m, :, k] = total[k, :, m]
        # Raising all classes together changes nothing, which gives these blocks without 1 - p.
        for k in range(outputs if outputs > 1 else 0):
            total[k, :, k] = 0
            total[k, :, k] = -total[k].sum(axis=1)
        return flat

    def weights(self, block: Block, output: int | None = 0) -> Array:
        """Each row's weight times its curvature in one output, or else in all of them."""
        if self.loss.quadratic and self.override is None:
            return block.w
        parts = []
        for chunk, h in self.chunks(block, block.X.dense_width + self.loss.outputs):
            diagonal = self.loss.diagonal(h)
            parts.append(
                chunk.w * (diagonal.sum(axis=1) if output is None else diagonal[:, output])
            )
        return np.concatenate(parts)

    def _along(self, vector: Array, block: Block) -> Array:
        """For one output: half the curvature along a vector, followed by the Hessian times it."""
        against_zero = Block(block.X, np.zeros(len(block)), self.weights(block))
        return loss_gradient(Squared(), self.centre, vector, against_zero)

    def times(self, vectors: Array, block: Block) -> Array:
        """The Hessian times each of several arrays shaped like theta."""
        flat = vectors.reshape(-1, vectors.shape[-1])
        if len(flat) == 1 and not (self.densify and block.X.sparse):
            return self._along(flat, block)[1:].reshape(vectors.shape)
        total = np.zeros(flat.shape)
        for chunk, h in self.chunks(block, self.dense_width(block) + len(flat)):
            X = chunk.X
            design = X.design(self.centre) if self.densify else X.dense_design(self.centre)
            change = X.times(flat, self.centre, design).reshape(len(h), len(vectors), -1)
            slopes = self.loss.curvature_times(h, change).reshape(len(h), -1) * chunk.w[:, None]
            total += X.transposed_times(slopes, self.centre, design)
        return total.reshape(vectors.shape)

    def dual_sums(self, thetas: Array, steps: Array, with_gradient: bool, block: Block) -> DualSums:
        """Change each row's slope at each theta by its curvature times its move along the step."""
        loss, (count, outputs, size) = self.loss, thetas.shape
        if loss.quadratic and self.override is None and count == 1:
            sums = self._along(steps[0], block)
            return DualSums(sums[:1], 2 * sums[:1], np.zeros(1), sums[None, None, 1:])
        gaps, squares, blocking = np.zeros((3, count))
        gradients = np.zeros((count * outputs, size * with_gradient))
        is_fresh = count == 1 and np.array_equal(thetas[0], self.theta)
        moves_columns, centred = steps[..., 1:].any(), with_gradient or count > 1
        scratch = block.X.dense_width + 4 * count * outputs
        with np.errstate(all="ignore"):
            for chunk in block.chunks(scratch, max(PRODUCT_ROWS, LONG_CHUNK // len(gradients))):
                design = chunk.X.dense_design(self.centre) if centred else None
                times = partial(chunk.X.times, design=design) if centred else chunk.X.quick_times
                eta = times(thetas.reshape(-1, size), self.centre)
                h = self._of_rows(chunk, eta.copy() if is_fresh else None)
                if moves_columns:
                    moves = times(steps.reshape(-1, size), self.centre)
                else:
                    moves = np.broadcast_to(steps[..., 0].ravel(), eta.shape)
                change = loss.curvature_times(h, moves.reshape(len(h), count, outputs))
                if chunk.weights is not None:
                    change[chunk.weights == 0] = 0  # Rows that do not count may lie anywhere.
                y = chunk.y if count == 1 else chunk.y.repeat(count)
                by_row = loss.dual_gaps(eta.reshape(-1, outputs), y, change.reshape(-1, outputs))
                change = change.reshape(len(h), -1)
                for total, terms in ((gaps, by_row), (squares, change * change)):
                    total += (chunk.w @ terms.reshape(len(h), -1)).reshape(count, -1).sum(axis=1)
                if not gaps.max() < np.inf:
                    has_none = ~(by_row.reshape(len(h), count, outputs) < np.inf)
                    blocking = np.maximum(blocking, np.where(has_none, h[:, None], 0).max((0, 2)))
                if with_gradient:
                    change *= chunk.w[:, None]
                    gradients += chunk.X.transposed_times(change, self.centre, design)
        return DualSums(gaps, squares, blocking, gradients.reshape(count, outputs, -1))

    def gram(self, output: int, block: Block) -> Array:
        """One output's own block of the Hessian."""
        block = replace(block, weights=self.weights(block, output))
        chunks = block.chunks(self.dense_width(block), PRODUCT_ROWS)
        return reduce(add, (chunk.X.gram(chunk.w, self.centre, self.densify) for chunk in chunks))

    def moments(self, output: int | None, block: Block) -> Moments:
        """The columns' statistics under one output's curvature, or else under that of all."""
        return _moments(block.X, self.weights(block, output))

    def coupling(self, block: Block) -> Array:
        """The Hessian of the intercepts."""
        return self.matrix(np.empty(0, np.int64), block)

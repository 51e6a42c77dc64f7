"""Loops over rows for many thetas at once, so that one matrix product serves them all.

`thetas` is a stack of arrays shaped like theta.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from ..base.arrays import Array
from ..data.matrix import WIDEST_TILE, Matrix
from ..data.source import Block
from ..kernels import paths as compiled
from ..kernels.losses import with_loss
from .losses import Loss
from .problem import Point, QuadraticSummary
from .sums import PRODUCT_ROWS, Curvature, loss_gradient

# With many thetas, matrix products reach their full speed on fewer rows than with one.
_PRODUCT_ROWS = PRODUCT_ROWS // 2
# Where the thetas use less than this share of the columns, only those columns are read.
_FEW_COLUMNS = 0.25


def _flat(thetas: Array) -> Array:
    return thetas.reshape(-1, thetas.shape[-1])


def _predictors(X: Matrix, centre: Array, thetas: Array, design: Array) -> Array:
    """Thetas by outputs by rows."""
    flat = _flat(thetas)
    eta = flat[:, : design.shape[1]] @ design.T
    if X.sparse:
        eta += X.sparse_times(flat, centre)
    return np.asarray(eta.reshape(len(thetas), -1, len(X)))


def _slopes(loss: Loss, eta: Array, chunk: Block) -> Array:
    """Return each theta's weighted loss, and turn its predictors into weighted slopes."""
    totals = np.zeros(len(eta))
    if loss.outputs == 1:
        kernel = with_loss(compiled.slopes_of_each, loss.row_loss)
        kernel(_flat(eta), chunk.y, chunk.w, loss.parameter, totals)
        return totals
    for number, by_output in enumerate(eta):
        by_row = by_output.T.copy()
        totals[number] = loss.slopes(by_row, chunk.y, chunk.w)
        by_output[:] = by_row.T
    return totals


def losses_and_gradients(loss: Loss, centre: Array, thetas: Array, block: Block) -> Array:
    """A row for each theta: the weighted sum of losses, followed by its gradient."""
    if len(thetas) == 1:
        return loss_gradient(loss, centre, thetas[0], block)[None]
    losses, gradients = np.zeros(len(thetas)), np.zeros(_flat(thetas).shape)
    with np.errstate(all="ignore"):
        for chunk in block.chunks(block.X.dense_width + len(gradients), _PRODUCT_ROWS):
            design = chunk.X.dense_design(centre)
            eta = _predictors(chunk.X, centre, thetas, design)
            losses += _slopes(loss, eta, chunk)
            gradients += chunk.X.transposed_times(_flat(eta).T, centre, design)
    return np.column_stack([losses, gradients.reshape(len(thetas), -1)])


def _used_predictors(X: Matrix, centre: Array, thetas: Array) -> Array:
    used = np.flatnonzero(_flat(thetas)[:, 1:].any(axis=0))
    if len(used) < _FEW_COLUMNS * X.dense_width:
        X, centre, thetas = X.select(used), centre[used], thetas[..., np.append(0, 1 + used)]
    return _predictors(X, centre, thetas, X.dense_design(centre))


def losses(loss: Loss, centre: Array, thetas: Array, block: Block) -> Array:
    """The weighted sum of losses for each theta."""
    chunks = block.chunks(block.X.dense_width + len(_flat(thetas)), _PRODUCT_ROWS)
    with np.errstate(all="ignore"):
        parts = [_slopes(loss, _used_predictors(c.X, centre, thetas), c) for c in chunks]
    return np.asarray(np.sum(parts, axis=0))


def scores(fitted: Sequence[Loss], centre: Array, thetas: Array, block: Block) -> Array:
    """The weighted sum of `Loss.score` for each theta, under the loss that was fitted with it."""
    totals = np.zeros(len(thetas))
    for chunk in block.chunks(block.X.dense_width + len(_flat(thetas)), _PRODUCT_ROWS):
        counted = chunk.w > 0  # Rows that do not count may lie anywhere.
        y, w = chunk.y[counted], chunk.w[counted]
        with np.errstate(all="ignore"):
            pairs = zip(fitted, _used_predictors(chunk.X, centre, thetas), strict=True)
            totals += [w @ loss.score(eta.T[counted], y) for loss, eta in pairs]
    return totals


def quick_gradients(loss: Loss, centre: Array, thetas: Array, block: Block) -> Array:
    """For sparse thetas and wide rows. It centres afterwards, so large offsets cost it digits."""
    total, end = np.zeros(_flat(thetas).shape), 1 + block.X.dense_width
    for chunk in block.chunks(block.X.dense_width + len(total), _PRODUCT_ROWS):
        eta = _used_predictors(chunk.X, centre, thetas)
        _slopes(loss, eta, chunk)
        slopes = _flat(eta)
        total[:, 0] += slopes.sum(axis=1)
        total[:, 1:end] += slopes @ chunk.X.dense.values
        if chunk.X.sparse:
            total[:, end:] += chunk.X.sparse_transposed_times(slopes, centre)
    total[:, 1:end] -= total[:, :1] * centre[: end - 1]
    return total.reshape(thetas.shape)


def quadratic(curvature: Curvature, block: Block) -> QuadraticSummary:
    """A quadratic loss's sum, which then gives the loss at any theta."""
    theta, centre = curvature.theta, curvature.centre
    if block.X.sparse or block.X.width > WIDEST_TILE or np.count_nonzero(theta[0, 1:]):
        sums = loss_gradient(curvature.loss, centre, theta, block)
        return QuadraticSummary(Point.of_sums(theta, sums), curvature.matrix(None, block))
    # A constant's residuals are known beforehand. As one more column, they give the gradient.
    products = reduce(
        add,
        [c.X.dense_gram(c.w, centre, theta[0, 0] - c.y) for c in block.chunks(least=PRODUCT_ROWS)],
    )
    point = Point(theta, float(products[-1, -1]) / 2, products[-1:, :-1])
    return QuadraticSummary(point, products[:-1, :-1])

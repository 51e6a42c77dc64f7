"""What a pass and each metric cost.

Costs are counts of arithmetic, priced in about nanoseconds on two cores, so no run depends on a
clock. They decide only when a metric is bought, and a factor of two hardly matters.
"""

import math

from ...objective.problem import Problem
from .class_tree import ROWS_PER_COLUMN, ClassTree
from .coordinates import Coordinates
from .diagonal import Covariance, Diagonal, RowSpace
from .elimination import SparseNewton
from .metrics import Metric
from .working_set import PreciseWorkingSet, WorkingSet

_CALL = 1e5  # Python's own work around a pass or a factorisation.
_READ = 0.3  # One stored value, streamed from memory.
_SCATTER = 1.0  # One sparse value's coefficient, fetched or updated out of order.
_ROW_LOSS = 3.0  # One predictor's loss and slope.
_DENSE_PRODUCT = 0.012  # One entry of a row's outer product, in BLAS.
_SPARSE_PRODUCT = 0.5  # The same for a pair of stored values.
_SPARSE_HESSIAN = 10.0  # The same where the result is sparse too, with the solutions by it.
# Each of these is for the cube of a matrix's side.
_CHOLESKY = 0.01
_INVERSE = 0.03  # With the factor's inverse.
_EIGENVECTORS = 0.3  # Or singular vectors.
_PRODUCTS = 50  # With the Hessian, in one step by coordinates.
# Unless the loss is quadratic, a metric that is bought is measured about this many times.
_MEASUREMENTS = 3
# The passes that a descent still takes with Newton's steps, and with a stand-in for the Hessian.
_NEWTON_PASSES, _STAND_IN_PASSES = 2, 20
_PRECISE = 10  # A working set by square roots, over one by Cholesky's method.


def pass_cost(problem: Problem) -> float:
    source, outputs = problem.source, problem.loss.outputs
    sparse_values = source.stored - source.rows * source.dense_width
    # Outputs share the reading of dense values, which become a matrix product.
    reading = _READ * source.stored * math.sqrt(outputs)
    return _CALL + reading + outputs * (_SCATTER * sparse_values + _ROW_LOSS * source.rows)


def metric_cost(kind: type[Metric], problem: Problem, columns: int | None = None) -> float:
    """Of measuring it once, over some number of columns or else over all."""
    source, outputs = problem.source, problem.loss.outputs
    size = 1 + (source.width if columns is None else columns)
    passes = 2 * pass_cost(problem)
    if kind is Diagonal:
        return passes
    if kind is SparseNewton:
        return passes + _SPARSE_HESSIAN * source.stored**2 / source.rows
    if kind is Coordinates:  # About half of a dense column's coefficients are in the model.
        dense_values = source.rows * min(size, source.dense_width) * (1 + outputs) / 2
        sparse_values = source.stored - source.rows * source.dense_width
        product = (
            _READ * dense_values + _SCATTER * sparse_values + _ROW_LOSS * source.rows * outputs
        )
        return passes + _PRODUCTS * (_CALL + product)
    if kind is RowSpace:
        return passes + _EIGENVECTORS * source.rows**2 * size
    per_row = _DENSE_PRODUCT * size**2
    if not problem.densify:
        per_row = _SPARSE_PRODUCT * (source.stored / source.rows) ** 2
    if kind is Covariance:
        return passes + source.rows * per_row + _EIGENVECTORS * size**3
    if kind is ClassTree:
        rows = min(source.rows, ROWS_PER_COLUMN * size) if problem.densify else source.rows
        branches = 2 * outputs
        return passes + branches * (rows * per_row + _CHOLESKY * size**3 + _CALL)
    # Without a penalty, it may take eigenvectors to tell which directions are flat.
    per_cube = _INVERSE if problem.penalty.holds_any else _EIGENVECTORS
    cost = passes + source.rows * per_row * outputs**2 + per_cube * (size * outputs) ** 3
    return _PRECISE * cost if kind is PreciseWorkingSet else cost


def price(kind: type[Metric], problem: Problem, cost: float) -> float:
    """Of finishing a descent with a metric that has this cost each time that it is measured."""
    is_newton = kind.exact or issubclass(kind, WorkingSet)
    passes = _NEWTON_PASSES if is_newton else _STAND_IN_PASSES
    return cost * (1 if problem.loss.quadratic else _MEASUREMENTS) + passes * pass_cost(problem)

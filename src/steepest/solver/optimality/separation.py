"""Find a direction in which the loss falls for ever, so that there is no finite optimum.

A descent that follows one leaves some rows settled: their loss is all but zero. The direction
moves no other row, so it lies where the curvature of the other rows is flat.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ...base.arrays import Array
from ...data.moments import Moments
from ...data.source import Block
from ...objective.losses import Loss
from ...objective.problem import Point, Problem, units
from ...objective.sums import Curvature
from ..curvature.metrics import Dense

#: A row whose loss is below this has settled.
SETTLED = 1e-7
# Rounding may put a row on the wrong side by this share of the largest gain.
_SLACK = 1e-9
_ROWS_PER_ROUND = 500
_MOST_ROUNDS = 20
# A column takes part in a direction if it has this share of the largest standardised entry.
_PART = 0.05


def may_escape(problem: Problem) -> bool:
    """A penalty holds every effect, but the intercept runs off if a class has no weight."""
    if not problem.loss.may_lack_optimum:
        return False
    return not problem.penalty.holds_any or bool(
        problem.free[0] and not problem.statistics.totals.all()
    )


def total_escape(problem: Problem, point: Point) -> Array | None:
    """Theta itself is such a direction if every row lies on its right side."""
    statistics = problem.statistics
    if not problem.loss.classifies:
        if statistics.totals.any():  # Only an infinite predictor fits a zero count exactly.
            zeros = statistics.target.nonzero[0] < statistics.weight - statistics.lightest / 2
            exact = point.loss * problem.weight < _SLACK * statistics.lightest * min(
                1, statistics.target.mean[0]
            )
            return (
                point.theta * problem.free
                if zeros and exact and not problem.penalty.holds_any
                else None
            )
        if problem.free[0]:
            return -np.eye(*point.theta.shape)
    # A row on the wrong side has a loss of at least log 2.
    if (
        problem.penalty.holds_any
        or point.loss * problem.weight >= statistics.lightest * math.log(2) / 2
    ):
        return None
    return point.theta * problem.free if _proves(problem, point.theta * problem.free) else None


def partial_escape(problem: Problem, metric: Dense, point: Point, step: Array) -> Array | None:
    """Search the directions that move settled rows alone. The next step's part often is one."""
    live = Dense(metric.problem, point, partial(_live, problem.loss))
    if not live.flat.size:
        return None
    for candidate in (step, point.theta):
        if _proves(problem, direction := live.flat_part(candidate)):
            return direction
    return _by_linear_programme(problem, point, live)


def _by_linear_programme(problem: Problem, point: Point, live: Dense) -> Array | None:
    """Maximise the settled rows' total gain, adding as constraints the rows that it would hurt."""
    from scipy.optimize import linprog

    spread = np.where(live.spread > 0, live.spread, 1)[:, None]
    basis = live.shaped(np.linalg.qr(live.flat * spread).Q / spread)
    here = problem.curvature(point.theta)
    products = problem.source.map_reduce(partial(_gain_products, here, basis))
    values, vectors = np.linalg.eigh(products[1:, 1:])
    vectors = vectors[:, values > max(_SLACK, _SLACK * values[-1])]  # The rest move no row at all.
    basis, total = np.tensordot(vectors.T, basis, 1), products[0, 1:] @ vectors
    hurt = np.empty((0, len(total)))
    for _ in range(_MOST_ROUNDS if len(total) else 0):
        answer = linprog(-total, -hurt, np.zeros(len(hurt)), bounds=(-1, 1))
        if not (answer.success and -answer.fun > _SLACK**0.5):
            break
        more = np.vstack(list(problem.source.map(partial(_most_hurt, here, basis, answer.x))))
        if not len(more):
            direction = np.tensordot(answer.x, basis, 1)
            return direction if _proves(problem, direction) else None
        hurt = np.vstack([hurt, more[np.argsort(more @ answer.x)[:_ROWS_PER_ROUND]]])
    return None


def _settled_gains(here: Curvature, basis: Array, block: Block) -> Iterator[Array]:
    """For each settled row and class, its gain along each direction of the basis."""
    loss = here.loss
    for chunk in block.chunks(1 + block.X.dense_width + len(basis) * loss.outputs):
        settled = loss.settled(chunk.X.times(here.theta, here.centre), chunk.y, SETTLED)
        rows = np.flatnonzero(settled.any(axis=1) & (chunk.w > 0))
        own = chunk.take(rows)
        changes = np.hsplit(
            own.X.times(basis.reshape(-1, basis.shape[-1]), here.centre), len(basis)
        )
        yield np.column_stack([loss.gains(change, own.y)[settled[rows]] for change in changes])


def _gain_products(here: Curvature, basis: Array, block: Block) -> Array:
    total = np.zeros((1 + len(basis), 1 + len(basis)))
    for gains in _settled_gains(here, basis, block):
        both = np.column_stack([np.ones(len(gains)), gains])
        total += both.T @ both
    return total


def _most_hurt(here: Curvature, basis: Array, weights: Array, block: Block) -> Array:
    worst = np.empty((0, len(basis)))
    for gains in _settled_gains(here, basis, block):
        worst = np.vstack([worst, gains[gains @ weights < -_SLACK]])
        worst = worst[np.argsort(worst @ weights)[:_ROWS_PER_ROUND]]
    return worst


def lone_escape(problem: Problem) -> Array | None:
    """For data too wide for that search: columns that some class, or every count, lacks."""
    loss, mean = problem.loss, problem.statistics.columns.mean
    direction, movable = np.zeros(problem.constant.shape), problem.free[1:].copy()
    for span in problem.schema.spans.values():
        movable[span] = True  # A dropped level moves when all the others move together.
    if problem.penalty.holds_any:
        direction[:, 0] = -1.0 * (problem.statistics.totals == 0)
    else:
        for label in range(len(problem.statistics.totals)):
            found = problem.source.map_reduce(partial(_among, label if loss.classifies else None))
            lacking = np.sign(mean) * (found.nonzero == 0) * movable
            if loss.classifies and loss.outputs == 1 and label == 0:
                direction[0, 1:] += lacking
            else:
                direction[label % loss.outputs, 1:] -= lacking
        direction = problem.from_user(direction)
    return direction if _proves(problem, direction) else None


def culprits(problem: Problem, direction: Array) -> list[str]:
    """The columns that stand out in a direction, against the usual class and the usual level."""
    columns = problem.statistics.columns
    direction = direction - np.median(direction, axis=0) * (len(direction) > 1)
    slopes = direction[:, 1:] * units(columns, problem.schema)
    for span in problem.schema.spans.values():
        usual = np.quantile(
            slopes[:, span], 0.5, 1, method="inverted_cdf", weights=columns.mean[span]
        )
        slopes[:, span] -= usual[:, None]
    sizes = np.abs(slopes).max(axis=0)
    least = max(_PART * sizes.max(), _SLACK * np.abs(direction[:, 0]).max())
    return problem.schema.labels(np.flatnonzero(sizes > least))


def _among(label: int | None, block: Block) -> Moments:
    """The columns over the rows of one class, or over those with a count."""
    total = Moments.empty(block.X.width)
    for chunk in block.chunks():
        if (w := chunk.w * (chunk.y > 0 if label is None else chunk.y == label)).any():
            total += chunk.X.moments(w)
    return total


def _live(loss: Loss, eta: Array, y: Array) -> Array:
    """An even curvature on what has not settled."""
    live = ~loss.settled(eta, y, SETTLED)
    return np.asarray(live / np.maximum(live.sum(axis=1, keepdims=True), 1))


def _proves(problem: Problem, direction: Array) -> bool:
    """Whether it helps some row and hurts none."""
    if not direction.any():
        return False
    task = partial(_extreme_gains, problem.curvature(direction))
    best, worst = problem.source.map_reduce(task, np.maximum)
    real = best > math.sqrt(problem.rounding(direction)) / _SLACK**0.5
    return bool(real and worst <= _SLACK * best)


def _extreme_gains(along: Curvature, block: Block) -> Array:
    extremes = np.zeros(2)
    for chunk in block.chunks(1 + block.X.dense_width + along.loss.outputs):
        gains = along.loss.gains(chunk.X.times(along.theta, along.centre), chunk.y)[chunk.w > 0]
        extremes = np.maximum(extremes, [gains.max(initial=0), -gains.min(initial=0)])
    return extremes

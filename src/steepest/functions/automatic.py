"""The default method: quasi-Newton steps, and an examination whenever they stop gaining.

The examination either accepts the point or finds a better one, and measures the curvature from
which the next steps start.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..descent.lbfgs import Memory
from ..descent.loop import Verdict
from .curvature import FEW, equilibrate
from .objective import Point
from .optimality import Examiner
from .quasi_newton import Metric, diagonal, quasi_newton

#: A point on the path, with the verdict that ends the run there, if any.
Visit = tuple[Point, Verdict | None]

# Rounds in a row that may gain nothing clear. Each measures noise at a hundred times the spacing.
_PATIENCE = 4
_CREEPING_ROUNDS = 30


def automatic(examiner: Examiner, point: Point) -> Iterator[Visit]:
    """Yield the start and each new point."""
    objective, say = examiner.objective, examiner.say
    metric: Metric | None = None
    noise, idle, creeping = 0.0, 0, 0
    # A point is yielded once the next is known, so that the last one can carry the verdict.
    while True:
        before = point
        for following in _stretch(examiner, point, metric, noise):
            yield point, None
            point = following
            if verdict := say.endless(point):
                yield point, verdict
                return
        finding = examiner.examine(point, 100.0**idle)
        metric, noise, verdict = finding.metric, finding.noise, finding.verdict
        if finding.better is not None:
            yield point, None
            point = objective.point(finding.better)
        elif not objective.function.has_gradient:
            point = objective.point(point.x)  # The examination has chosen better differences.
        idle = 0 if point.value < before.value - 30 * noise else idle + 1
        moved = np.max(abs(point.x - before.x) / np.maximum(abs(point.x), 1e-6 * objective.typical))
        creeping = 0 if moved > 1e-6 else creeping + 1
        final = finding.converged or (verdict and finding.better is None and idle and 0)
        if final or idle == _PATIENCE or creeping == _CREEPING_ROUNDS or say.endless(point):
            yield point, say.endless(point) or verdict or say.stuck(point)
            return


def _stretch(
    examiner: Examiner, point: Point, metric: Metric | None, noise: float
) -> Iterator[Point]:
    """Quasi-Newton steps, until they arrive or it is time to measure the curvature afresh."""
    objective, n = examiner.objective, point.x.size
    if n <= FEW:
        steps = quasi_newton(objective, point, Memory(max(10, 3 * n)), metric=metric, noise=noise)
        steps = islice(steps, 100 + 20 * n)
    else:
        steps = _rescaled(examiner, point, metric, noise)
    for following in steps:
        yield following
        move, point = following.x - point.x, following
        if (abs(move) <= examiner.tolerance(point.x, move) / 10).all():
            return


def _rescaled(
    examiner: Examiner, point: Point, metric: Metric | None, noise: float
) -> Iterator[Point]:
    """Steps among many variables, whose scales are measured at ever longer intervals."""
    objective, memory = examiner.objective, Memory(10)
    scale, interval = np.ones(point.x.size), 25
    while True:
        steps = quasi_newton(
            objective, point, memory, metric=metric or diagonal(scale), noise=noise, capped=False
        )
        taken = 0
        for point in islice(steps, interval):  # noqa: B020
            taken += 1
            yield point
        if taken < interval or interval > 50 * point.x.size:
            return
        interval *= 3
        free = (objective.lower < point.x) & (point.x < objective.upper)
        if free.any():
            with np.errstate(all="ignore"):
                measured = equilibrate(objective, point, free, 1e-16 * abs(point.value))
                ratio = measured[free] / scale[free]
            if ratio.min() > 0 and ratio.max() > 30 * ratio.min():
                scale = np.where(free, measured, scale * np.median(ratio))
                metric = None

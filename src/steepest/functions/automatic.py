"""The default method: quasi-Newton steps, and an examination whenever they stop gaining.

The examination either accepts the point or finds a better one, and measures the curvature from
which the next steps start.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..base.arrays import EPSILON
from ..descent.lbfgs import Memory
from ..descent.loop import Verdict
from ..descent.result import Status
from .audit import Audit
from .curvature import are_few
from .objective import Evaluation, Objective
from .optimality import Examiner
from .probes import CLEAR
from .products import MOST_FOR_MATRIX, equilibrate
from .quasi_newton import InverseHessian, diagonal, quasi_newton

#: A point on the path, with the verdict that ends the run there, if any.
Visit = tuple[Evaluation, Verdict | None]

# Rounds in a row that may gain nothing clear. Each measures noise at a hundred times the spacing.
_PATIENCE = 4
# Rounds in a row that may move no variable by the share _CREEP of itself.
_CREEPING_ROUNDS, _CREEP = 30, 1e-6
# Many variables are measured after this many steps, and rescaled if they are out by _LOPSIDED.
_FIRST_INTERVAL, _LOPSIDED = 25, 30.0


def automatic(examiner: Examiner, audit: Audit, point: Evaluation) -> Iterator[Visit]:
    """Yield the start and each new point."""
    objective, say = examiner.objective, examiner.say
    metric: InverseHessian | None = None
    noise, idle, creeping = 0.0, 0, 0
    # A point is yielded once the next is known, so that the last one can carry the verdict.
    while True:
        before, verdict = point, None
        steps = _few if are_few(objective, point.x.size) else _many
        for following in steps(objective, point, metric, noise):
            yield point, None
            move, point = following.x - point.x, following
            if (verdict := say.endless(point)) or examiner.within_tolerance(point.x, 10 * move):
                break
        if verdict := verdict or audit(point.x):
            break
        examination = examiner.examine(point, 100.0**idle)
        metric, noise = examination.metric, examination.noise
        if examination.better is not None:
            yield point, None
            point = objective.point(examination.better)
        elif not objective.function.has_gradient:
            point = objective.point(point.x)  # The examination has chosen better differences.
        idle = 0 if point.value < before.value - CLEAR * noise else idle + 1
        size = np.maximum(abs(point.x), _CREEP * objective.typical)
        creeping = 0 if (abs(point.x - before.x) > _CREEP * size).any() else creeping + 1
        verdict = say.endless(point) or say.funnel(point.x)
        final = examination.status is Status.CONVERGED or (
            idle and examination.status is Status.UNBOUNDED
        )
        if final or idle == _PATIENCE or creeping == _CREEPING_ROUNDS:
            verdict = verdict or examination.verdict or say.stuck(point.x)
        if verdict:
            break
    yield point, verdict


def _few(
    objective: Objective, point: Evaluation, metric: InverseHessian | None, noise: float
) -> Iterator[Evaluation]:
    """Steps among few variables, until it is time to measure the curvature afresh."""
    n = point.x.size
    steps = quasi_newton(objective, point, Memory(max(10, 3 * n)), metric=metric, noise=noise)
    return islice(steps, 100 + (20 * n if objective.function.has_gradient else n))


def _many(
    objective: Objective, point: Evaluation, metric: InverseHessian | None, noise: float
) -> Iterator[Evaluation]:
    """Steps among many variables, whose scales are measured at ever longer intervals."""
    memory, scale, interval = Memory(10), np.ones(point.x.size), _FIRST_INTERVAL
    examined, metric = metric is not None, metric or diagonal(scale)
    # Where an examination can build the whole Hessian, it soon repays its cost.
    while interval < (7 if point.x.size <= MOST_FOR_MATRIX else 150) * point.x.size:
        taken = 0
        steps = quasi_newton(objective, point, memory, metric=metric, noise=noise, capped=False)
        for point in islice(steps, interval):
            taken += 1
            yield point
        if taken < interval:
            return
        interval *= 3
        if not examined and (free := objective.room(point.x) > 0).any():
            with np.errstate(all="ignore"):
                measured = equilibrate(objective, point, EPSILON * abs(point.value))
                ratio = measured[free] / scale[free]
            if ratio.max() > _LOPSIDED * ratio.min() > 0:
                scale = np.where(free, measured, scale * np.median(ratio))
                metric = diagonal(scale)

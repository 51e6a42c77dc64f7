"""The way into the solver: choose a start and the rows to measure curvature on, and descend."""

import math
from dataclasses import replace

import numpy as np

from ..base.arrays import Array
from ..descent.loop import Loop
from ..descent.result import Status
from ..objective.problem import CANCELLED, Point, Problem, QuadraticSummary, RoughPoint
from . import sample
from .method import Method
from .outer import with_values_of
from .preconditioners.candidates import gains_by_sample
from .rounding import solve_by_rounding
from .run import Plan, Run, Solution

# A sample's optimum misses the table's by about coefficients / rows, so a share of that will do.
_SAMPLE_TOL = 0.1
_SAMPLE_PASSES = 60


def solve(problem: Problem, plan: Plan, warm: Array | None = None) -> Solution:
    """Descend from the theta `warm`, or else from the best start that is cheap to find."""
    if not problem.loss.smooth:
        return solve_by_rounding(problem, plan, warm, solve)
    method, theta, rows = plan.method, warm, None
    automatic = (
        method.rule is None and method.rows_per_step(problem.source.rows) == problem.source.rows
    )
    if plan.outer and not automatic:
        finder = replace(plan, method=Method(), loop=Loop(1000, min(plan.loop.tol, 1e-10)))
        problem = with_values_of(solve(problem, finder).problem, problem, plan.outer)
        plan = replace(plan, outer=())
    if problem.summary and automatic:
        return Run(problem, plan).descend(_by_summary(problem, problem.summary, warm))
    may_sample = problem.source.table is None or problem.source.rows > sample.SHORT
    if may_sample and not (plan.models or problem.summary) and gains_by_sample(problem):
        rows = sample.draw(problem, plan.rng)
    if rows and rows.source.rows == problem.source.rows:  # A small table, now in memory.
        problem, rows = rows, None
    if rows is None or theta is not None or not automatic:
        run = Run(problem, plan, rows if rows and sample.is_fair(rows) else None)
        start = run.begin(cold(problem, method) if theta is None else theta)
        if theta is not None and method.rule is None:
            start = backtracked(problem, start)
    else:
        run, start = _from_sample(problem, rows, plan)
    if method.rule is None and math.isfinite(start.loss) and not plan.counts_steps:
        given, start = start, run.least_norm(start)
        # Columns that are collinear only to float32's precision can cancel in huge coefficients.
        start = start if start.loss <= 2 * given.loss else backtracked(problem, start)
    return run.descend(start)


def _by_summary(problem: Problem, summary: QuadraticSummary, warm: Array | None) -> Point:
    """A start that takes no pass. One step from any is exact, but a warm one knows its zeros."""
    theta = problem.constant
    if warm is not None and problem.penalty.sparsifies:
        theta = problem.pinned(warm)
    summed = summary.at(theta)
    if summed.loss <= CANCELLED * summary.point.loss:
        return problem.evaluate(theta)
    return RoughPoint(*problem.objective(summed))


def backtracked(problem: Problem, point: Point) -> Point:
    """Backtrack toward the null model from a worse start. Newton descends an exponential slowly."""
    if not problem.loss.self_concordant:
        return point
    if point.loss <= (null := problem.evaluate(problem.constant)).loss:
        return point
    for share in 0.25 ** np.arange(1, 8):
        nearer = problem.evaluate(null.theta + share * (point.theta - null.theta))
        if nearer.loss < null.loss:
            return nearer
    return null


def cold(problem: Problem, method: Method) -> Array:
    """The best constant for the default method, and zero for the textbook's."""
    if method.rule is None:
        return problem.constant
    return problem.from_user(problem.constant * (np.arange(len(problem.free)) > 0))


def _from_sample(problem: Problem, rows: Problem, plan: Plan) -> tuple[Run, Point]:
    """Start from a rough fit of the sample, which may itself start from a smaller one."""
    rough = replace(
        plan,
        loop=Loop(_SAMPLE_PASSES, _SAMPLE_TOL * problem.constant.size / rows.source.rows),
        rough=True,
        watch=None,
    )
    pilot = sample.with_pilot_ridge(rows)
    null = pilot.evaluate(problem.constant)
    exact = rows.loss.quadratic and not rows.penalty.sparsifies
    fewer = None if exact or plan.rough else sample.draw_fewer(pilot, plan.rng)
    first, start = _from_sample(pilot, fewer, rough) if fewer else (Run(pilot, rough), null)
    usable = math.isfinite(null.loss) and first.descend(start).result.status is not Status.UNBOUNDED
    if usable and plan.outer:
        problem = with_values_of(first.problem, problem, plan.outer)
    run = Run(problem, plan, rows if sample.is_fair(rows) else None)
    start = problem.evaluate(first.point.theta if usable else problem.constant)
    if usable and not start.loss <= null.loss:  # Rows that the sample missed may spoil its fit.
        other = problem.evaluate(problem.constant)
        return run, start if start.loss <= other.loss else other
    if usable and problem.loss.quadratic:
        run.schedule.inherit(first.schedule)
    return run, start

"""From an estimator's settings and a user's data to a fit. Nothing here changes the estimator."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.options import option, setting
from ..base.sampling import even_draws
from ..data.source import Source
from ..data.vectors import refuse_other_order
from ..descent.result import GradientDescentResult, Status
from ..design.design import Design
from ..design.frames import as_frame
from ..design.learning import learn
from ..design.table import Table, is_in_pieces
from ..objective.problem import ObjectiveSettings, Problem
from ..objective.statistics import measure
from ..runtime.threads import own_threads
from ..solver.first_pass import pose
from ..solver.method import Diverged
from ..solver.online.groups import WIDEST, after_fit
from ..solver.online.stream import Stream
from ..solver.run import Plan, Solution
from ..solver.solve import solve
from .empty_columns import LEAST_WIDTH, UsedColumns
from .exposure import refuse_exposure_as_offset
from .fitted import Fit
from .likelihood import has_too_few_rows, light_ridge, with_finite_optimum
from .path import PenaltyPath
from .progress import progress
from .selection import Splitting, follow
from .settings import Settings
from .smoothing import fit_smooths

# For speed: `partial_fit` goes on from a sample of so many of a fit's rows.
_RESUMED_ROWS = 2000


class _Posed(NamedTuple):
    """A problem, what it was made from, and the theta to start it at, if any."""

    design: Design
    objective: ObjectiveSettings
    problem: Problem
    start: Array | None = None


def fit_model(
    settings: Settings, X: Any, y: Any, weights: Any, groups: Any, warm: tuple[Fit, Array] | None
) -> Fit:
    """`warm` is an earlier fit with its theta, to start from if it is of the same model."""
    with own_threads(settings.n_jobs) as threads:
        table, splitting = _open(settings, X, y, weights, groups, threads)
        design = learn(settings.spec, table)
        target = target_name(design, y)
        if design.smooths:
            return _fit_smooth(settings, table, design, target)
        posed, used = _pose(settings, table, design, warm)
        posed, path = _at_best_alpha(settings, splitting, posed)
        posed = _with_ridge_for_few_rows(settings, table, posed)
        solution, objective = _finite_solution(settings, posed)
        problem, _, result, passes, _ = solution
        resume = _resume(solution)
        fit = as_fit(posed.design, objective, problem, result, passes, target, resume, path)
    return used.restore_fit(fit) if used else fit


def fit_path(settings: Settings, X: Any, y: Any, weights: Any) -> PenaltyPath:
    """The path on all rows, with no folds."""
    assert settings.selection is not None
    settings = settings._replace(selection=replace(settings.selection, cv=None))
    with own_threads(settings.n_jobs) as threads:
        table, splitting = _open(settings, X, y, weights, None, threads)
        posed, used = _pose(settings, table, learn(settings.spec, table), None)
        path, _ = follow(settings, splitting, posed.design, posed.objective, posed.problem)
    return used.restore_path(path) if used else path


def _fit_smooth(settings: Settings, table: Table, design: Design, target: str | None) -> Fit:
    steps = partial(_problem, settings), partial(_solve, settings)
    design, objective, solution, terms = fit_smooths(settings, table, design, *steps)
    problem, _, result, passes, _ = solution
    return replace(as_fit(design, objective, problem, result, passes, target, None), smooth=terms)


def _pose(
    settings: Settings, table: Table, design: Design, warm: tuple[Fit, Array] | None
) -> tuple[_Posed, UsedColumns | None]:
    """The problem of all columns, or of the used ones if most are empty."""
    design, objective = settings.for_design(design)
    source = design.rows(table)
    theta = warm[1] if warm and _is_same_model(warm[0], settings, design) else None
    used = UsedColumns.of(design, objective, source) if source.width >= LEAST_WIDTH else None
    if used:
        (design, objective, source), theta = used.select(source), used.theta(theta)
    problem = _problem(settings, design, objective, source)
    start = None if theta is None else problem.from_user(theta)
    return _Posed(design, objective, problem, start), used


def _at_best_alpha(
    settings: Settings, splitting: Splitting, posed: _Posed
) -> tuple[_Posed, PenaltyPath | None]:
    """Choose alpha on folds, if the user asked for that, and start from the path's fit there."""
    if not settings.selection:
        return posed, None
    design, objective, problem, _ = posed
    path, traced = follow(settings, splitting, design, objective, problem)
    assert path.chosen is not None
    fits, best = traced.fits, path.chosen
    alpha, loss = float(path.alphas[best]), fits.losses[best]
    problem = replace(problem.at_alpha(alpha), loss=loss, summary=traced.squares or problem.summary)
    objective = replace(objective, alpha=alpha)
    if not alpha and design.schema.levels:  # Each category now needs a reference level.
        design, objective = settings.for_design(design, alpha)
        problem = Problem.of(problem.source, loss, objective, design.schema, problem.statistics)
    start = None if settings.method.rule or fits.failures[best] else fits.thetas[best]
    return _Posed(design, objective, problem, start), path


def _with_ridge_for_few_rows(settings: Settings, table: Table, posed: _Posed) -> _Posed:
    """Put the light ridge on all columns, if maximum likelihood was asked for and lacks rows."""
    design, objective, problem, _ = posed
    if not (objective.by_likelihood and has_too_few_rows(problem, design)):
        return posed
    objective, source = replace(objective, alpha=light_ridge(problem, design)), problem.source
    if design.expansion or design.schema.levels:  # Each level and cell gets a coefficient.
        design, objective = settings.for_design(design.for_penalty(), objective.alpha)
        source = design.rows(table)
    return _Posed(design, objective, _problem(settings, design, objective, source))


def _finite_solution(settings: Settings, posed: _Posed) -> tuple[Solution, ObjectiveSettings]:
    """Solve, and solve again with a ridge on any columns that run off and may have one."""
    design, objective, problem, start = posed
    solve = partial(_solve, settings, settings.plan(design))
    solution = solve(problem, start)
    if solution.result.status is Status.UNBOUNDED and objective.alpha == 0:
        return with_finite_optimum(solution, design, objective, solve)
    return solution, objective


def _resume(solution: Solution) -> Stream | Callable[[], Stream]:
    """The quadratic of a loss other than squares holds only near theta, so a few rows are kept."""
    problem, stream = solution.problem, solution.stream()
    rows = problem.source if problem.source.table is not None else problem.sample
    if problem.loss.is_least_squares or rows is None or rows.width > WIDEST:
        return stream
    chosen = np.arange(min(rows.rows, _RESUMED_ROWS))
    if rows.rows > _RESUMED_ROWS:  # One from each of as many equal runs.
        places = (chosen + even_draws(0, len(chosen))) * (rows.rows / len(chosen))
        chosen = places.astype(np.int64)
    return partial(after_fit, stream, rows.whole().take(chosen))


def _solve(
    settings: Settings, plan: Plan, problem: Problem, start: Array | None = None
) -> Solution:
    start = None if start is None else problem.penalty.clipped(start)
    if not settings.verbose:
        return solve(problem, plan, start)
    with progress(problem.source) as (watched, watch):
        plan = replace(plan, watch=watch)
        return solve(replace(problem, source=watched), plan, start)


def _open(
    settings: Settings, X: Any, y: Any, weights: Any, groups: Any, threads: int
) -> tuple[Table, Splitting]:
    """Check the arguments of `fit` against the settings, and read the rows."""
    if settings.method.batch and is_in_pieces(X):
        raise ValueError(
            f"A stochastic {setting('variant')} needs all rows in memory. Use "
            f"{option('variant', 'batch')}, which reads files and Dask in a few passes, or give "
            "chunks to partial_fit."
        )
    settings.refuse_two_targets(y)
    features = X
    if groups is not None:
        if not settings.selection:
            raise ValueError(
                f"groups is for the folds of {option('alpha', 'cv')}, and has no other use."
            )
        refuse_other_order({"X": X, "y": y, "sample_weight": weights, "groups": groups})
        if isinstance(groups, str) and not is_in_pieces(X):
            if (frame := as_frame(X)) is None:
                raise ValueError(f"X has no column {groups!r}: its columns have no names.")
            formula = settings.spec.formula
            features = frame if formula and groups in formula.columns else frame.without({groups})
            groups = frame.vector(groups)
    has_folds = settings.selection and settings.selection.cv is not None
    splitting = Splitting(X, groups, int(settings.rng().randint(2**31)) if has_folds else 0)
    return Table(settings.spec.reader(), features, y, weights, threads), splitting


def _problem(
    settings: Settings, design: Design, objective: ObjectiveSettings, source: Source
) -> Problem:
    """Make the first pass over the rows, which checks each value."""
    loss, schema = settings.loss_for(design), design.schema
    steps_at_once = loss.is_least_squares and not settings.selection and settings.method.is_default
    if (source.table is None or steps_at_once) and not design.smooths:
        problem = pose(source, loss, objective, schema, settings.rng)
    else:
        problem = Problem.of(source, loss, objective, schema, measure(source, loss, schema))
    if loss.classifies and np.count_nonzero(problem.statistics.totals) < 2:
        raise ValueError("Only one class has any weight. A classifier needs at least two.")
    if loss.link.multiplicative and schema.offset is not None and not design.is_exposure:
        refuse_exposure_as_offset(problem, schema.offset, settings.spec.offset)
    return problem


def target_name(design: Design, y: Any) -> str | None:
    if design.formula and design.formula.target:
        return design.formula.target.label
    name = y if isinstance(y, str) else getattr(y, "name", None)
    # The name of a Dask array is that of its task.
    return name if isinstance(name, str) and name and not hasattr(y, "chunks") else None


def as_fit(
    design: Design,
    objective: ObjectiveSettings,
    problem: Problem,
    result: GradientDescentResult,
    passes: int,
    target: str | None,
    resume: Stream | Callable[[], Stream] | None,
    path: PenaltyPath | None = None,
) -> Fit:
    """What is kept of a solved problem."""
    if result.status is Status.DIVERGED:
        raise Diverged(result.message)
    schema, shares = design.schema, problem.statistics.columns.mean.copy()
    if design.expansion:  # Main effects average over the same shares as the interactions.
        by_label = {factor.label: share for factor, share in design.expansion.shares.items()}
        for position, span in schema.spans.items():
            shares[span] = by_label[schema.name(position)]
    return Fit(
        design=design,
        loss=problem.loss,
        objective=objective,
        alpha=problem.alpha,
        shares=shares,
        spreads=problem.statistics.columns.deviation,
        result=result,
        passes=max(passes, 1),
        target=target,
        resume=resume,
        path=path,
    )


def _is_same_model(earlier: Fit, settings: Settings, design: Design) -> bool:
    """Whether an earlier fit's coefficients mean the same here, and are a place to start from."""
    return (
        (earlier.schema, earlier.loss.name) == (design.schema, settings.loss_for(design).name)
        and np.array_equal(np.asarray(earlier.classes), np.asarray(design.classes))
        and earlier.objective.fit_intercept == settings.objective.fit_intercept
        and earlier.result.status is not Status.UNBOUNDED
    )

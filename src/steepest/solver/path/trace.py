"""The path of every fold, by the way that suits the table, and the losses of the held-out rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array
from ...data.folds import Folded, Folds, Job
from ...data.source import Block
from ...descent.loop import Loop
from ...objective import many
from ...objective.problem import CANCELLED, ObjectiveSettings, Problem, QuadraticSummary
from ...objective.statistics import Statistics, of_block
from ...runtime.threads import ordered_map
from ..method import Method, random_source
from ..run import Plan
from ..sample import bytes_per_row
from . import grid, rotation, tracer
from .rotation import Rotated
from .together import Together
from .tracer import PathFits, Tracer

#: A path's fits on all rows are certified to this relative gap, or to `tol` if that is wider. So
#: are the folds' fits, except on a long table, where they end by the Newton decrement.
PATH_TOL = 1e-6
# The general solver goes further, since held-out losses need more digits than the objective does.
_SINGLE_FIT_TOL = 1e-9
# The grid has this many penalties, or fewer where each fit is costly.
_PENALTIES, _FEW_PENALTIES = 100, 25
# While the weakest is the best, a quarter as many again are tried, down to this share of the first.
_EXTENSION, _WEAKEST = 4, 1e-14
# Wide folds take so many penalties between reports of progress, or so many of a short grid.
_BATCH, _SLOW_BATCH = 36, 5
# With fewer stored values, the folds' threads would only wait for each other.
_THREADED_VALUES = 500_000
# A table on disk of up to this size is read once, and kept.
_LOADED_BYTES = 100_000_000


class Traced(NamedTuple):
    """A path.

    Attributes:
        fits: Those on all rows.
        losses: For each alpha and fold, the weighted mean loss of the held-out rows.
        failures: The message of each fit that did not converge, in any fold.
        squares: For least squares on few columns, the summed loss of all rows.
    """

    alphas: Array
    fits: PathFits
    losses: Array
    failures: list[str]
    squares: QuadraticSummary | None

    def then(self, more: "Traced") -> "Traced":
        alphas, losses = np.append(self.alphas, more.alphas), np.vstack([self.losses, more.losses])
        fits = PathFits.joined([self.fits, more.fits])
        return Traced(alphas, fits, losses, self.failures + more.failures, self.squares)


class _Sums(NamedTuple):
    """What one pass learns of some rows. `squares` is their summed loss, if that is quadratic."""

    statistics: Statistics
    squares: QuadraticSummary | None

    def __add__(self, other: "_Sums") -> "_Sums":  # type: ignore[override]
        squares = self.squares and other.squares and self.squares + other.squares
        return _Sums(self.statistics + other.statistics, squares)


class Paths:
    """Follows all the folds of one problem down the penalties.

    Args:
        problem: On all rows, with the penalty for an alpha of 1.
        check: Is shown each fold's number and the statistics of its fitted and held-out rows.
        watch: Is told how many fits have ended, and how many there are to be.
    """

    def __init__(
        self,
        problem: Problem,
        terms: ObjectiveSettings,
        folds: Folds,
        plan: Plan,
        check: Callable[[int, Statistics | None, Statistics | None], None],
        watch: Callable[[int, int], None],
    ) -> None:
        self._table, self._watch = _loaded(Folded(problem.source, folds)), watch
        self._problem = problem = replace(problem, source=self._table.source)
        self._tol, self._ended, self._total = max(plan.loop.tol, PATH_TOL), 0, 0
        self._plans = [_fold_plan(plan) for _ in range(len(folds))]
        fitted, self._held_out = self._table.by_fold(_summing(problem))
        for number, pair in list(enumerate(zip(fitted, self._held_out, strict=True)))[1:]:
            check(number, *(sums and sums.statistics for sums in pair))
        source = problem.source
        is_worth_threads = source.table is not None and source.stored > _THREADED_VALUES
        self._threads = min(source.threads, len(folds)) if is_worth_threads else 1
        self._problems = [
            Problem.of(
                self._table.fitted(number, source.threads // self._threads),
                *(problem.loss, terms, problem.schema, sums.statistics, problem.centre),
            )
            for number, sums in enumerate(fitted)
        ]
        self._together = None
        self._squares = fitted[0].squares if problem.constant.size <= tracer.SCREENED else None
        if fitted[0].squares:
            self._threads = 1
        else:
            self._together = Together.of(self._table, self._problems, self._plans, self._tol)
        numbers = range(0 if self._together else len(folds))
        self._tracers = list(ordered_map(partial(self._tracer, fitted), numbers, self._threads))

    def _tracer(self, fitted: list[_Sums], number: int) -> Tracer | Rotated:
        terms = (number, self._problems[number], self._plans[number], self._tol)
        if rotation.suits(self._problem):
            return Rotated(*terms)
        return Tracer(*terms, fitted[number].squares)

    def trace(self, alphas: Array | None) -> Traced:
        """At these falling penalties, or else at a grid that reaches past the best one."""
        if alphas is not None:
            return self._advance(alphas)
        alphas = grid.grid(self._problem, self._plans[0], self._grid_size())
        traced, count = self._advance(alphas), len(alphas) // _EXTENSION
        while count and self._is_still_falling(traced, count):
            ratios = (alphas[1] / alphas[0]) ** np.arange(1, 1 + count)
            traced = traced.then(self._advance(traced.alphas[-1] * ratios))
        return traced

    def _grid_size(self) -> int:
        problem = self._problem
        size, is_lasso = problem.constant.size, problem.penalty.l1.any()
        if is_lasso or rotation.suits(problem):  # No more coefficients count than there are rows.
            size = min(size, problem.statistics.rows * problem.loss.outputs)
        most = tracer.LARGEST if is_lasso else tracer.SCREENED
        is_cheap = size <= most and tracer.can_batch(problem, self._plans[0])
        return _PENALTIES if is_cheap else _FEW_PENALTIES

    def _is_still_falling(self, traced: Traced, count: int) -> bool:
        if not traced.losses.size or traced.failures:
            return False
        loss = traced.losses.mean(axis=1)
        is_best = loss[-1] <= loss.min() and loss[-1] < loss[-1 - count] * (1 - PATH_TOL)
        return bool(is_best and traced.alphas[-1] > _WEAKEST * traced.alphas[0])

    def _advance(self, alphas: Array) -> Traced:
        self._total += len(alphas) * len(self._problems)
        self._count(0)
        on_all_rows, losses, failures = [], [], []
        for folds in self._batches(alphas):
            on_all_rows.append(folds[0])
            losses.append(self._losses(folds))
            failures += [failure for fits in folds for failure in fits.failures if failure]
        fits = PathFits.joined(on_all_rows)
        return Traced(alphas, fits, np.vstack(losses), failures, self._squares)

    def _batches(self, alphas: Array) -> Iterator[list[PathFits]]:
        """Each fold's fits, for a few penalties at a time."""
        if self._together:
            yield self._together.advance(alphas, self._count)
            return
        size = _PENALTIES if self._problem.constant.size <= tracer.SCREENED else _BATCH
        size = size if self._grid_size() == _PENALTIES else _SLOW_BATCH
        for some in np.split(alphas, range(size, len(alphas), size)):
            folds = []
            for fits in ordered_map(methodcaller("advance", some), self._tracers, self._threads):
                folds.append(fits)
                self._count(len(some))
            yield folds

    def _count(self, ended: int) -> None:
        self._ended += ended
        self._watch(self._ended, self._total)

    def _losses(self, folds: list[PathFits]) -> Array:
        """Penalties by folds. Fits that each estimate the loss's parameter go by its `score`."""
        loss, centre = self._problem.loss, self._problem.centre
        losses, jobs = np.empty((len(folds[0].gaps), len(folds) - 1)), []
        for number, fits in list(enumerate(folds))[1:]:
            squares, thetas = self._held_out[number].squares, fits.thetas
            if squares:
                losses[:, number - 1] = squares.sums(thetas)[:, 0]
            if not squares or losses[:, number - 1].min() < CANCELLED * squares.point.loss:
                task = partial(many.losses, loss, centre, thetas)
                if self._plans[0].outer and loss.estimated:
                    task = partial(many.scores, fits.losses, centre, thetas)
                jobs.append(Job(number, task, held_out=True))
        for job, sums in zip(jobs, self._table.run(jobs), strict=True):
            losses[:, job.fold - 1] = sums
        losses /= [sums.statistics.weight for sums in self._held_out[1:]]
        return np.where(np.isnan(losses), math.inf, losses)


def _loaded(table: Folded) -> Folded:
    """In memory, if it is small."""
    source = table.source
    size = bytes_per_row(source) * source.rows
    if source.table is None and size <= min(_LOADED_BYTES, (source.memory or math.inf) / 4):
        return table.take(np.arange(source.rows))
    return table


def _fold_plan(plan: Plan) -> Plan:
    """For the general solver, with a generator of its own, so that threads change nothing."""
    tol = plan.loop.tol if plan.loop.tol > PATH_TOL else _SINGLE_FIT_TOL
    return replace(
        plan,
        loop=Loop(plan.loop.max_iter, tol),
        method=Method(),
        rng=random_source(int(plan.rng().randint(2**31))),
        watch=None,
    )


def _summing(problem: Problem) -> Callable[[Block], _Sums]:
    loss, size = problem.loss, problem.constant.size
    is_wide = size > max(tracer.SCREENED, problem.source.rows)
    is_narrowed = rotation.suits(problem) or (is_wide and problem.penalty.sparsifies)
    squares = None
    if loss.is_least_squares and size <= tracer.LARGEST and not is_narrowed:
        squares = partial(many.quadratic, problem.curvature(problem.constant))
    return partial(_sums, partial(of_block, loss, problem.schema), squares)


def _sums(
    statistics: Callable[[Block], Statistics],
    squares: Callable[[Block], QuadraticSummary] | None,
    block: Block,
) -> _Sums:
    return _Sums(statistics(block), squares and squares(block))

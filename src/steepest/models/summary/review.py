"""A summary's first reading of the rows: how well the fit does on them, and its curvature there."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from ...base.arrays import Array
from ...base.sampling import even_draws
from ...data.matrix import Matrix
from ...data.source import Block, Source, add_each, own_rows
from ...descent.loop import Loop
from ...inference.scores import Scores
from ...objective import statistics
from ...objective.losses import Loss, Squared
from ...objective.problem import Point, Problem
from ...objective.sums import LONG_CHUNK, Curvature, of_predictors
from ...solver.method import Method, random_source
from ...solver.run import Plan
from ...solver.solve import solve
from ..fitted import Fit
from .absorption import Split
from .counting import Counting

T = TypeVar("T")

_BASELINE_LOOP = Loop(100, 1e-12)
# The noise is described from this many rows, which give its 97.5% quantile to about 1%.
_SAMPLE_ROWS, _SAMPLE_VALUES = 20_000, 250_000
#: If no row has more leverage, leaving it out moves no robust error by more than this share.
SLIGHT_LEVERAGE = 0.01


class Sums(NamedTuple):
    """Over the rows that have weight, at one theta.

    Attributes:
        observations: The rows, or their copies if weights are frequencies.
        pearson: The weighted squares of the residuals over their variances. Huber's are clipped.
        information: The weighted expected curvature, which says how well the rows fix a predictor.
        inside: The weight of the rows within Huber's delta, or under a quantile's kernel.
    """

    scores: Scores
    rows: int
    observations: float
    pearson: float
    information: float
    inside: float

    def __add__(self, other: "Sums") -> "Sums":  # type: ignore[override]
        return Sums(*add_each(self, other))


@dataclass(frozen=True, eq=False)
class RowFacts:
    """What a summary knows of the rows that it was given. `Sums` describes some of the fields.

    Attributes:
        constant: The theta of the best constant with the model's offset, in the user's units.
        explained: The share of that constant's deviance which the `model` takes away.
        spread: Each matrix column's standard deviation.
        weighted: Whether the rows had weights, and `frequency` whether those count rows.
    """

    model: Scores
    explained: float
    rows: int
    observations: float
    pearson: float
    baseline_pearson: float
    information: float
    constant: Array
    spread: Array
    weighted: bool
    frequency: bool

    def quality(self, loss: Loss) -> dict[str, float]:
        quality: dict[str, float] = {"rows": self.rows}
        if not loss.smooth:  # The share that is explained is Koenker and Machado's R¹ (1999).
            quality["pinball_loss"] = self.model.means(loss)["loss"]
            return quality | {"loss_explained": self.explained}
        if loss.link.has_units:
            rmse = self.model.means(loss)["rmse"]
            return quality | {"r_squared": self.model.r_squared, "rmse": rmse}
        quality["deviance_explained"] = self.explained
        quality["deviance"] = self.model.deviance
        return quality | {"accuracy": self.model.accuracy} if loss.classifies else quality


@dataclass(eq=False)
class Review:
    """A fit on some rows, which need not be those that it was fitted to.

    Attributes:
        point: Its loss leaves out the penalty, and its gradient does not.
        sample: Rows from all over the table.
        constant: As in `RowFacts`. `baseline` has its sums, once they are known.
        hessian: That of the summed loss, as a matrix or in a `Split`'s parts, if it was summed.
        saturated: The log-likelihood of a perfect fit, at a dispersion of 1.
        meat: The sum of the scores' outer products, with no allowance for leverage, if it was made.
        reach: With that, the most curvature that a row has, in the units of the fit's `spreads`.
    """

    problem: Problem
    point: Point
    counting: Counting
    sums: Sums
    sample: Block
    constant: Array
    baseline: Sums | None
    saturated: float
    hessian: Any = field(default=None, repr=False)
    meat: Any = field(default=None, repr=False)
    reach: float = math.inf

    @classmethod
    def of(
        cls,
        fit: Fit,
        user: Array,
        source: Source,
        counting: Counting,
        split: Split | None,
        may_be_last: bool = False,
    ) -> Self:
        """One pass, which also checks every value. `user` is theta in the user's units.

        With a `split`, it sums the Hessian too. If the pass `may_be_last`, it adds the `meat`
        where the rows are enough for all of them to have slight leverage.
        """
        centre = fit.shares * fit.objective.fit_intercept  # The fit's means, which are near enough.
        if split and not split.is_absorbed:
            centre[split.is_level[1:]] = 0
        theta = np.column_stack([user[:, 0] + user[:, 1:] @ centre, user[:, 1:]])
        at = Curvature(fit.loss, centre, theta, densify=2 * source.dense_width >= source.width)
        share = max(min(_SAMPLE_ROWS, _SAMPLE_VALUES * source.rows / (source.stored + 1)), 1000)
        tasks: list[Callable[[Block], Any]] = [
            partial(statistics.of_block, fit.loss, fit.schema),
            partial(_drawn, share / source.rows),
            partial(_saturated, fit.loss, counting, 1.0),
        ]
        is_whole = bool(split and not split.terms)
        is_long = 2 * theta.size < SLIGHT_LEVERAGE * source.rows and len(theta) == 1
        is_checked = is_whole and may_be_last and is_long and at.densify and not fit.smooth
        with_meat = is_checked or (is_whole and bool(fit.smooth))
        tasks.append(partial(_at_fit, at, counting, with_meat, units(fit) if is_checked else None))
        if split and not (is_checked or (split.terms and fit.smooth)):
            tasks.append(partial(at.matrix, None) if is_whole else partial(split.hessian, at))
        with np.errstate(all="ignore"):
            summed = source.map_reduce(partial(_each, tasks), add_each)
        measured, sample, saturated, (loss, gradient, sums, meat, reaches, whole), *hessian = summed
        hessian = [whole] if is_checked else hessian
        measured = statistics.checked(measured, fit.schema)
        settings = replace(fit.objective, alpha=fit.alpha)
        problem = Problem.of(source, fit.loss, settings, fit.schema, measured, centre)
        point = _point(problem, Point(theta, loss, gradient))
        if is_whole and problem.densify and not at.densify:
            hessian = []  # Some sparse column is too far from 0 to be summed as such.
        constant = _best_constant(fit, problem)
        baseline = _baseline_of_totals(problem, counting, constant)
        facts = counting, sums, Block.stack(sample), constant, baseline, saturated
        return cls(problem, point, *facts, hessian[0] if hessian else None, meat, max(reaches))

    def on(self, source: Source, sample: Block) -> "Review":
        """The same fit on the same table, where some rows have lost their weight."""
        problem, theta = self.problem.on(source, self.problem.weight), self.point.theta
        sums = problem.over_rows(theta, partial(_sums, problem.loss, self.counting))
        point = _point(problem, problem.summed_loss(theta))
        changes: Any = {"hessian": None, "reach": math.inf, "sums": sums, "sample": sample}
        return replace(self, problem=problem, point=point, **changes)

    def second_pass(self, task: Callable[[Block], T]) -> Iterator[T]:
        """A task's result for each block. The same reading sums any `baseline` that is due."""
        problem, parts = self.problem, []
        of_rows = partial(_sums, problem.loss, self.counting)
        baseline = partial(_of_constant, of_rows, problem.centre, problem.from_user(self.constant))
        tasks = [len if self.baseline else baseline, task]
        for part, result in problem.source.map(partial(_each, tasks)):
            parts.append(part)
            yield result
        self.baseline = self.baseline or reduce(add, parts)

    def saturated_at(self, dispersion: float) -> float:
        """That takes a pass, unless the likelihood is normal or has no dispersion."""
        problem = self.problem
        if problem.loss.quadratic or dispersion == 1 or not math.isfinite(self.saturated):
            return self.saturated - self.sums.observations * math.log(dispersion) / 2
        return problem.source.map_reduce(
            partial(_saturated, problem.loss, self.counting, dispersion)
        )

    def facts(self, weighted: bool) -> RowFacts:
        if self.baseline is None:
            list(self.second_pass(len))
        assert self.baseline is not None
        return RowFacts(
            model=self.sums.scores,
            explained=self.sums.scores.explained(self.baseline.scores),
            rows=self.sums.rows,
            observations=self.sums.observations,
            pearson=self.sums.pearson,
            baseline_pearson=self.baseline.pearson,
            information=self.sums.information,
            constant=self.constant,
            spread=np.sqrt(self.problem.statistics.columns.variance),
            weighted=weighted,
            frequency=self.counting.frequency,
        )


def units(fit: Fit) -> Array:
    """A size for the intercept's column and for each other, which need only be rough."""
    spreads = np.ones(fit.schema.width) if fit.spreads is None else fit.spreads
    return np.append(1.0, np.where(spreads > 0, spreads, 1))


def _each(tasks: list[Any], block: Block) -> list[Any]:
    with np.errstate(all="ignore"):
        return [task(block) for task in tasks]


def _drawn(share: float, block: Block) -> list[Block]:
    rows = block.start + np.flatnonzero(even_draws(block.start, len(block)) < share)
    return [own_rows(rows, block)]


class _AtFit(NamedTuple):
    """Summed over some rows. The last three are as in `Review`, with a reach for each chunk."""

    loss: float
    gradient: Array
    sums: Sums
    meat: Array | float
    reaches: list[float]
    hessian: Array | float

    def __add__(self, other: "_AtFit") -> "_AtFit":  # type: ignore[override]
        return _AtFit(*add_each(self, other))


def _at_fit(
    at: Curvature, counting: Counting, with_meat: bool, sizes: Array | None, block: Block
) -> _AtFit:
    def of(chunk: Block) -> _AtFit:
        if chunk.weights is not None and not chunk.weights.all():
            chunk = chunk.take(np.flatnonzero(chunk.weights))
        X, y, w, reach = chunk.X, chunk.y, chunk.w, math.inf
        meat: Array | float = 0.0
        hessian: Array | float = 0.0
        design = X.dense_design(at.centre) if sizes is None else X.design(at.centre)
        eta = X.times(at.theta, at.centre, design)
        sums, slopes, copies = (
            _sums(at.loss, counting, eta, y, w),
            eta.copy(),
            counting.copies(y, w),
        )
        loss = at.loss.slopes(slopes, y, w)
        gradient = X.transposed_times(slopes, at.centre, design)
        if sizes is not None:
            curvature = at.loss.curvature(eta, y)[:, 0] * w
            lengths = np.square(design, out=design) @ sizes**-2
            reach = np.max(lengths * curvature / copies, initial=0)
            hessian = X.gram(curvature, at.centre, True)
        if with_meat:
            meat = X.gram(slopes[:, 0] ** 2 / copies, at.centre, sizes is not None)
        return _AtFit(loss, gradient, sums, meat, [reach], hessian)

    scratch = 1 + block.X.dense_width + len(at.theta)
    return reduce(add, map(of, block.chunks(scratch, LONG_CHUNK // (1 + scratch // 64))))


def _saturated(loss: Loss, counting: Counting, dispersion: float, block: Block) -> float:
    counted = slice(None) if block.weights is None else block.weights > 0
    y, w = block.y[counted].astype(np.float64, copy=False), block.w[counted]
    copies = counting.copies(y, w)
    return float(copies @ loss.saturated(y, w / copies / dispersion))


def _baseline_of_totals(problem: Problem, counting: Counting, constant: Array) -> Sums | None:
    """A constant's deviance on a few made-up rows that have the real ones', if there are such."""
    loss, target = problem.loss, problem.statistics.target
    if problem.schema.offset is not None or not (loss.classifies or loss.quadratic):
        return None
    if loss.classifies:
        y, w = np.arange(float(len(problem.statistics.totals))), problem.statistics.totals
    else:
        y, w = target.mean + np.sqrt(target.variance) * [-1, 1], np.full(2, target.weight / 2)
    y, w = y[w > 0], w[w > 0]
    with np.errstate(all="ignore"):
        return _sums(loss, counting, np.tile(constant[:, 0], (len(y), 1)), y, w)


def _of_constant(
    of_rows: Callable[[Array, Array, Array], Sums], centre: Array, theta: Array, block: Block
) -> Sums:
    """Only an offset's column is read, if there is one."""
    used = np.flatnonzero(theta[0, 1:])
    X = block.X.select(used) if len(used) else Matrix(np.empty((len(block), 0)))
    theta, block = theta[:, [0, *1 + used]], replace(block, X=X)
    sums: Sums = of_predictors(of_rows, add, centre[used], theta, block)
    return sums


def _point(problem: Problem, summed: Point) -> Point:
    theta, loss, gradient = summed
    gradient = gradient / problem.weight + problem.penalty.smooth_gradient(theta)
    return Point(theta, float(loss) / problem.weight, gradient * problem.free)


def _best_constant(fit: Fit, problem: Problem) -> Array:
    """It has an intercept even if the model has none. Huber's is the mean, as R² has it."""
    loss = Squared() if fit.loss.robust and fit.loss.smooth else fit.loss
    settings = replace(fit.objective, alpha=0.0, fit_intercept=True, bounds=None)
    blank = Problem.of(problem.source, loss, settings, fit.schema, problem.statistics)
    # A centred offset moves no mean.
    if loss.smooth and (fit.schema.offset is None or loss.quadratic):
        return blank.to_user(blank.constant)
    blank = replace(blank, free=np.arange(len(blank.free)) == 0)
    plan = Plan(_BASELINE_LOOP, Method(), random_source(0), np.zeros(1, np.intp), ["intercept"])
    solution = solve(blank, plan)
    return solution.problem.to_user(solution.point.theta)


def _sums(loss: Loss, counting: Counting, eta: Array, y: Array, w: Array) -> Sums:
    copies, slopes = counting.copies(y, w), eta.copy()
    loss.slopes(slopes, y, np.ones(len(y)))
    expected = loss.diagonal(expected_curvature(loss, eta, y)).mean(axis=1)
    squares = np.divide(slopes[:, 0] ** 2, expected, out=np.zeros(len(y)), where=expected > 0)
    return Sums(
        scores=Scores.of(loss, eta, y, w),
        rows=len(y),
        observations=float(copies.sum()),
        pearson=float(w @ squares),
        information=float(w @ expected),
        inside=float(w @ (loss.curvature(eta, y)[:, 0] / expected) if loss.robust else w.sum()),
    )


def expected_curvature(loss: Loss, eta: Array, y: Array) -> Array:
    """Fisher's information: the curvature of a row whose target is at its mean."""
    return loss.curvature(eta, loss.mean(eta)[:, 0] if loss.curvature_depends_on_y else y)

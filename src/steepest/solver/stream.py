"""Learning from one chunk at a time.

Each chunk is fitted together with a quadratic that stands for all earlier rows, and then joins
that quadratic. For the squared loss this is exact, whatever the order of the rows.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..base.arrays import EPSILON, Array, Index
from ..base.messages import warn
from ..data.moments import Moments
from ..data.schema import Schema
from ..data.source import InMemory
from ..descent.loop import BLOW_UP, Loop, Regime
from ..descent.rules import LBFGS, Rule, Stepper
from ..objective.losses import Loss, Squared
from ..objective.problem import Past, Point, Problem, Terms, units
from ..objective.statistics import Statistics
from .continuation import least_delta
from .curvature.metrics import Metric, column_curvature, hessian
from .curvature.preconditioner import LARGEST, SMALL, Preconditioner
from .method import Diverged, Method, Move
from .optimality.judge import Judge
from .run import Plan, Run
from .running_scale import Noise
from .solve import cold, drawn_in
from .steps import quasi_newton
from .steps.rates import Rates
from .steps.textbook import Epochs, batch_steps

# What one chunk leaves undone is carried to the next, so it needs few passes.
_PASSES = 30
_GAIN = 1e-12
# A first chunk with this many rows for each coefficient can show the noise by its own fit.
_ROWS_FOR_SCALE = 5


@dataclass(frozen=True)
class Stream:
    """All that is kept of the rows so far."""

    statistics: Statistics
    centre: Array
    past: Past
    loss: Loss
    noise: Noise | None = None  # For the Huber loss.
    stepper: Stepper | None = None
    rate: float | None = None  # For a named rule that was left to choose it.
    rng: np.random.RandomState | None = None

    @classmethod
    def after(cls, problem: Problem, point: Point, metric: Metric | None) -> "Stream":
        """From a fit, with the curvature that it had measured."""
        theta, loss, gradient = point
        pull = problem.penalty.smooth_gradient(theta)
        loss -= problem.penalty.value(theta)
        curvature = None if metric is None else metric.hessian
        if curvature is None or len(curvature) > SMALL:
            mean_curvature = metric.mean_curvature / len(theta) if metric else 1.0
            curvature = np.tile(mean_curvature * problem.spread**2, len(theta))
        weight, noise = problem.weight, None
        if metric and problem.loss.delta < math.inf:
            noise = Noise.implied(problem.loss.delta, metric.mean_curvature, weight)
        past = Past(Point(theta, weight * loss, weight * (gradient - pull)), weight * curvature)
        return cls(problem.statistics, problem.centre, past, problem.loss, noise)

    def widened(self, places: Index, width: int) -> "Stream":
        """With columns for new levels, which no earlier row had. `places` are those of the old."""
        (theta, loss, gradient), curvature = self.past
        own = np.append(0, 1 + places)
        flat = ((1 + width) * np.arange(len(theta))[:, None] + own).ravel()
        size = len(theta) * (1 + width)

        def spread(values: Array, at: Index = own, length: int = 1 + width) -> Array:
            wider = np.zeros((*values.shape[:-1], length))
            wider[..., at] = values
            return wider

        curvature = spread(curvature, flat, size)
        past = Past(
            Point(spread(theta), loss, spread(gradient)),
            spread(curvature.T, flat, size) if curvature.ndim == 2 else curvature,
        )
        old, stepper = self.statistics.columns, deepcopy(self.stepper)
        sums = (spread(values, places, width) for values in (old.mean, old.squares, old.nonzero))
        precision = np.maximum(spread(self.statistics.precision, places, width), EPSILON)
        statistics = replace(
            self.statistics, columns=Moments(old.weight, *sums), precision=precision
        )
        if stepper:
            stepper.a, stepper.b = spread(stepper.a), spread(stepper.b)
        centre = spread(self.centre, places, width)
        return replace(self, statistics=statistics, centre=centre, past=past, stepper=stepper)


def learn(
    stream: Stream | None,
    source: InMemory,
    own: Statistics,
    schema: Schema,
    loss: Loss,
    terms: Terms,
    plan: Plan,
) -> tuple[Stream, Problem, Move]:
    """Take in a chunk. The stream that was given is left as it was."""
    if isinstance(plan.method.rule, LBFGS):
        raise ValueError("method='lbfgs' needs all rows at once. Use fit, or another method.")
    if stream and loss.classifies and _seems_sorted(stream.statistics, own):
        warn(
            "The rows seem to be sorted by class, and partial_fit then favours the latest. "
            "Shuffle them, or give them all to fit, as st.scan(files) if they are many."
        )
    statistics = stream.statistics + own if stream else own
    problem = Problem.of(source, loss, terms, schema, statistics, stream.centre if stream else None)
    if stream is None:
        theta = cold(problem, plan.method).copy()
        if plan.method.rule is None and loss.may_lack_optimum and not own.totals.all():
            theta[:, 0] = 0  # The best constant for a class or count not yet seen is infinite.
        past = Past(Point(theta, 0.0, 0 * theta), np.zeros(theta.size))
        stream = Stream(own, problem.centre, past, loss)
    if loss.robust:
        stream = _rescaled(stream, replace(problem, weight=own.weight), plan)
        problem = replace(problem, loss=stream.loss)
    stream = replace(stream, statistics=statistics)
    if plan.method.rule is None:
        stream, move = _absorb(stream, problem)
    else:
        stream, move = _epoch(stream, replace(problem, weight=own.weight), plan.method, plan.rng)
    return stream, problem, move


def _seems_sorted(earlier: Statistics, chunk: Statistics) -> bool:
    """Whether a chunk is all of one class, which shuffled rows would give once in a billion."""
    share = float(earlier.totals[chunk.totals.argmax()]) / earlier.weight
    likeliest = share + 3 / math.sqrt(earlier.rows)
    return np.count_nonzero(chunk.totals) == 1 and min(likeliest, 1) ** chunk.rows < 1e-9


def _absorb(stream: Stream, problem: Problem) -> tuple[Stream, Move]:
    past, statistics = stream.past, problem.statistics
    if past.hessian.ndim == 1 and len(past.hessian) <= (LARGEST if problem.densify else SMALL):
        past = Past(past.point, np.diag(past.hessian))
    l2 = problem.penalty.l2
    if problem.loss.may_lack_optimum:
        # One row's worth of prior keeps the first few rows, which are separable, from running off.
        scale = np.append(0.5, units(statistics.columns, problem.schema)) * problem.free
        l2 = np.maximum(l2, scale**2 / statistics.rows)
    problem = replace(problem, past=past, penalty=replace(problem.penalty, l2=l2))
    preconditioner, steps = Preconditioner(problem), 0
    point = drawn_in(problem, problem.evaluate(problem.pinned(past.point.theta)))
    moves = quasi_newton.descend(Judge(preconditioner, 0), point, _PASSES)
    while moved := next(moves, None):
        point, steps = moved, steps + 1
        if preconditioner.newton(point).gain <= _GAIN * point.loss:
            break
    theta = point.theta
    if problem.loss.quadratic and (flat := preconditioner.at(point).flat_part(theta)).any():
        theta = theta - flat
    # Which rows lie within Huber's delta is chance. So each gets the mean curvature of all.
    rows = replace(problem, loss=Squared()) if problem.loss.robust else problem
    if past.hessian.ndim == 2:
        curvature = hessian(replace(rows, past=None), theta)
    else:
        pairs = (column_curvature(rows, theta, k) for k in range(len(theta)))
        curvature = problem.weight * np.concatenate([own + own[0] * mean**2 for mean, own in pairs])
    curvature = past.hessian + (stream.noise.inside if stream.noise else 1) * curvature
    move = Move(point._replace(theta=theta), steps)
    return replace(stream, past=Past(problem.summed_loss(theta), curvature)), move


def _epoch(
    stream: Stream, problem: Problem, method: Method, rng: Callable[[], np.random.RandomState]
) -> tuple[Stream, Move]:
    """One textbook pass over the chunk, which carries on the rule's state and the step count."""
    rule, rows, size = method.rule, problem.source.rows, method.rows_per_step(problem.source.rows)
    assert isinstance(rule, Rule)
    point = problem.evaluate(problem.pinned(stream.past.point.theta))
    stepper, chosen = Stepper(rule, point.theta.shape), None
    if stream.stepper and stream.stepper.rule == rule:
        stepper, chosen = deepcopy(stream.stepper), stream.rate
    newton = partial(Preconditioner(problem).newton, point)
    rates = Rates(problem, rule, method.batch and size, 1.0, newton)
    if method.rate is None and not (chosen and rule.normalised):
        chosen = min(rates.good, chosen or math.inf)
    rate, generator = method.rate or chosen or rates.good, deepcopy(stream.rng or rng())
    if size == rows:
        move = next(batch_steps(problem, point, stepper, rate, 1.0))
    else:
        move = next(
            Epochs(problem, stepper, rate, size, 1.0).run(point, generator, False, math.inf)
        )
    target = problem.statistics.target
    if not move.point.loss <= BLOW_UP * (1 + target.variance[0] + target.mean[0] ** 2):
        raise Diverged(rates.advise(move.rate or math.inf, Regime.DIVERGING))
    whole = replace(problem, weight=problem.statistics.weight)
    past = Stream.after(whole, move.point._replace(gradient=0 * point.theta), None).past
    return replace(stream, past=past, stepper=stepper, rate=chosen, rng=generator), move


def _rescaled(stream: Stream, chunk: Problem, plan: Plan) -> Stream:
    """Follow the size of the residuals, each taken before its row is fitted."""
    theta, size = stream.past.point.theta, len(chunk.free)
    if not stream.noise and chunk.source.rows >= _ROWS_FOR_SCALE * size:
        run = Run(chunk, replace(plan, method=Method(), loop=Loop(1000, 1e-6)))
        theta = run.descend(chunk.evaluate(chunk.pinned(theta))).point.theta
    elif chunk.statistics.rows - chunk.source.rows < size:
        return stream
    before = stream.noise or Noise()
    noise = before.with_more(chunk.over_rows(theta, lambda eta, y, w: [(np.abs(eta[:, 0] - y), w)]))
    noise, kept = noise.faded()
    delta = max(noise.delta, least_delta(chunk)) if plan.settles else chunk.loss.delta
    noise = noise.under(delta)
    (theta, loss, gradient), curvature = stream.past
    curvature = curvature * (kept * noise.inside / before.inside)
    past = Past(Point(theta, kept * loss, kept * gradient), curvature)
    return replace(stream, past=past, noise=noise, loss=replace(chunk.loss, delta=delta))

"""One descent of a problem: run the method, and judge each point for the loop."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array, Index
from ..descent.loop import Iterate, Loop, Names
from ..descent.result import GradientDescentResult, Regime, Step
from ..descent.rules import LBFGS, Rule, Stepper
from ..objective.problem import Point, Problem, RoughPoint
from . import sample
from .method import Method, Move
from .online.stream import Stream
from .outer import Hyperparameters, OuterLoop
from .preconditioners.candidates import SMALL
from .preconditioners.hessian import QuadraticModel
from .preconditioners.schedule import ModelSchedule
from .separation import jump
from .steps import quasi_newton
from .steps.rates import Rates
from .steps.textbook import LONG_EPOCH, Epochs, batch_steps
from .stochastic import svrg
from .verdict import Finding, Judge, Need

# A gap of 1e-10 promises five digits. In a small table, one more step for the rest costs little,
# and the proof waits for it. A wider `tol` asks for speed, and gets no such step.
_FIVE_DIGITS = 1e-10
_SMALL_VALUES = 100_000
_FEW_ROWS, _FEW_COEFFICIENTS = 20_000, 100
# It is not taken from such a gap. What the outer loop estimates has only six digits itself.
_ALL_DIGITS, _DIGITS_OF_ESTIMATE = 1e-26, 1e-14
# Only the lesson and the advice on a rate read the gradient of each step.
_UNREAD = np.empty(0)


@dataclass(frozen=True)
class Plan:
    """What is asked of a run, and how it is shown.

    Attributes:
        shown: The entries of a row of theta that are reported, in order.
        names: One for each reported entry.
        counts_steps: Whether `loop.max_iter` counts steps, and not passes.
        every_step: Whether the stochastic variants report each step, and not each pass.
        factor: The reported loss over the objective. None stands for the number of rows.
        outer: What the outer loop estimates beside theta, such as Huber's delta.
        rough: Whether an estimate of the gap will do, unchecked.
        models: The kinds of quadratic model to try in turn, if not those that suit the problem.
        watch: Is told each gap.
    """

    loop: Loop
    method: Method
    rng: Callable[[], np.random.RandomState]
    shown: Index
    names: Names = ()
    counts_steps: bool = False
    every_step: bool = False
    factor: float | None = 1.0
    outer: tuple[Hyperparameters, ...] = ()
    rough: bool = False
    models: tuple[type[QuadraticModel], ...] = ()
    watch: Callable[[float], None] | None = None


class Solution(NamedTuple):
    """How a descent ended.

    Attributes:
        problem: The one that was solved, with the values that the outer loop estimated.
        model: The curvature that was last measured.
    """

    problem: Problem
    point: Point
    result: GradientDescentResult
    passes: int
    model: QuadraticModel | None

    def stream(self) -> Stream:
        """What `partial_fit` goes on from. It holds no rows."""
        problem, model = self.problem, self.model
        curvature = model.mean_curvature if model else float(problem.loss.outputs)
        hessian = model.hessian if model and problem.constant.size <= SMALL else None
        past = problem.expansion(self.point, hessian, curvature)
        inside = curvature if problem.loss.kinks else 1.0
        return Stream(problem.statistics, problem.centre, past, problem.loss, inside=inside)


def _is_small(problem: Problem) -> bool:
    few = problem.source.rows <= _FEW_ROWS and problem.constant.size <= _FEW_COEFFICIENTS
    values = max(problem.source.stored, problem.source.width) * problem.loss.outputs
    return few or values <= _SMALL_VALUES


class Run:
    """The state of one descent. Callers use `solve`."""

    point: Point

    def __init__(self, problem: Problem, plan: Plan, rows: Problem | None = None) -> None:
        """`rows` is the problem on a sample, for the model."""
        self.plan, self._rows = plan, rows
        self._outer = OuterLoop(plan.outer, plan.loop.tol) if plan.outer else None
        self._batch = plan.method.rows_per_step(problem.source.rows)
        self._whole = self._batch == problem.source.rows
        self._factor = plan.factor or float(problem.source.rows)
        self._rates: Rates | None = None
        self._rate: float | None = None
        self._steps = self._first_pass = 0
        wants_digits = plan.loop.tol <= _FIVE_DIGITS and not (plan.counts_steps or plan.rough)
        is_automatic = self._whole and plan.method.rule is None
        self._spare_step = wants_digits and is_automatic and _is_small(problem)
        self._shows_gradient = plan.counts_steps or plan.method.rule is not None
        self._ahead: Generator[Move, None, None] | None = None
        self._pose(problem)

    def _pose(self, problem: Problem) -> None:
        if self._rows and self._outer:
            self._rows = replace(self._rows, loss=problem.loss, penalty=problem.penalty)
        self.problem = problem
        plan = self.plan
        self.schedule = ModelSchedule(problem, self._rows, plan.loop.tol, plan.models)
        self._judge = Judge(problem, plan.loop.tol, plan.method.rule is not None)

    @property
    def passes(self) -> int:
        return self.problem.tally.passes - self._first_pass

    def begin(self, theta: Array) -> Point:
        """The point for `descend` to start from. Long epochs at a set rate set out meanwhile."""
        problem, plan = self.problem, self.plan
        rule, rate = plan.method.rule, plan.method.rate
        is_long = problem.source.rows >= LONG_EPOCH and not (self._whole or plan.counts_steps)
        if not (is_long and isinstance(rule, Rule) and rate):
            return problem.evaluate(theta)
        epochs = Epochs(problem, Stepper(rule, theta.shape), rate, self._batch, plan.factor)
        self._ahead = epochs.run_ahead(theta, plan.rng(), plan.loop.max_iter)
        return next(self._ahead).point

    def descend(self, start: Point) -> Solution:
        try:
            return self._descend(start)
        finally:
            if self._ahead:
                self._ahead.close()

    def _descend(self, start: Point) -> Solution:
        if not (math.isfinite(start.loss) and np.isfinite(start.gradient).all()):
            raise ValueError(
                "The loss is not finite at the start. Its values are too large, or else an offset "
                "is an exposure and not the logarithm of one."
            )
        tally = self.problem.tally
        self._first_pass = tally.passes
        tally.limit = math.inf if self.plan.counts_steps else tally.passes + self.plan.loop.max_iter
        rule, target = self.plan.method.rule, self.problem.statistics.target
        loop = replace(
            self.plan.loop,
            examine=lambda _: self._iterate(self._find(last=True)),
            advise=self._advise if isinstance(rule, Rule) else None,
            can_blow_up=not (isinstance(rule, Rule) and rule.normalised),
            loss_scale=self._factor * (float(target.variance[0]) or 1.0),
        )
        result = loop.run(self._iterates(start), self.plan.names)
        return Solution(self.problem, self.point, result, self.passes, self.schedule.model)

    def _iterates(self, start: Point) -> Iterator[Iterate]:
        moves: Iterator[Move] = chain([Move(start, 0)], self._moves(start))
        unproven = None  # A point to come back to, should its spare step come to nothing.
        while move := next(moves, unproven):
            self._steps += move.steps
            self._rate = move.rate or self._rate
            if not math.isfinite(move.point.loss):
                yield Iterate(Step(self._steps, move.point.theta, math.inf, move.point.gradient))
                return
            self.point, unproven = move.point, None
            finding = self._find(may_prove=not (self._spare_step or self._outer))
            if self._outer and self._updated(self._outer, finding):
                moves = self._again(self._outer.needs_step)
                finding = Finding(finding.gap)
            if finding.need is Need.PROOF:
                digits = _DIGITS_OF_ESTIMATE if self._outer else _ALL_DIGITS
                has_step, self._spare_step = self._spare_step, False
                if not (has_step and (finding.gap or 0) > digits and self._can_gain()):
                    finding = self._find()
                else:
                    unproven = Move(self.point, 0)
                    if self.schedule.is_stale(self.point):  # A true Newton step doubles the digits.
                        self.schedule.refresh(self.point)
            yield self._iterate(finding)
        if self.problem.tally.left <= 0:  # The budget ran out during the last search.
            yield self._iterate(self._find())

    def _can_gain(self) -> bool:
        """Whether a step would gain more than the rounding of the predictors hides."""
        floor = self.schedule.at(self.point).floor(self.point)
        return self.schedule.newton(self.point).gain > floor

    def _again(self, needs_step: bool) -> Iterator[Move]:
        """Go on from the same theta, now that the objective has changed."""
        start = Move(self.problem.evaluate(self.point.theta), 0)
        moves = self._moves(start.point)
        yield next(moves, start) if needs_step and math.isfinite(start.point.loss) else start
        yield from moves

    def _find(self, last: bool = False, may_prove: bool = True) -> Finding:
        finding = self._judged(last, may_prove)
        if self.plan.watch and finding.gap is not None:
            self.plan.watch(finding.gap)
        # A run that ends without a verdict has not shown that the outer loop has ended.
        has_failed = finding.verdict and finding.verdict.status.failed
        return Finding(finding.gap) if last and self._outer and not has_failed else finding

    @np.errstate(over="ignore", invalid="ignore")
    def _judged(self, last: bool, may_prove: bool) -> Finding:
        """Test the point, and again with each fresher or better model that the test asks for."""
        point, schedule = self.point, self.schedule
        if self.plan.rough:
            return self._judge.roughly(point, schedule.at(point), schedule.newton(point))
        if last and schedule.is_stale(point):
            schedule.refresh(point)
        while True:
            newton = schedule.newton(point)
            finding = self._judge(point, schedule.at(point), newton, last, may_prove)
            if finding.need is Need.FRESH_MODEL:
                schedule.refresh(point)
            elif finding.need is not Need.BETTER_MODEL or not schedule.upgrade(point):
                return finding

    def _updated(self, outer: OuterLoop, finding: Finding) -> bool:
        """Take the outer loop's next round, if one is due, and say if the problem changed."""
        problem, point = self.problem, self.point
        has_arrived = finding.verdict or finding.need is Need.PROOF
        if not (has_arrived or outer.is_due(problem, point, finding.gap or 0)):
            return False
        if changed := outer.updated(problem, point, self.schedule.at(point)):
            self._pose(changed)
        return changed is not None

    @np.errstate(over="ignore", invalid="ignore")
    def _iterate(self, finding: Finding) -> Iterate:
        problem, (theta, loss, _), shown = self.problem, self.point, self.plan.shown
        user, slope = problem.to_user(theta).take(shown, 1).ravel(), _UNREAD
        if self._shows_gradient:
            slope = problem.gradient_to_user(problem.slope(self.point)).take(shown, 1).ravel()
            slope *= self._factor
        step = Step(self._steps, user, self._factor * loss, slope)
        passes = None if self.plan.counts_steps else self.passes
        return Iterate(step, finding.verdict, finding.gap, finding.is_bound, self._rate, passes)

    def _moves(self, point: Point) -> Iterator[Move]:
        problem, plan, rule = self.problem, self.plan, self.plan.method.rule
        most_steps = plan.loop.max_iter if plan.counts_steps else math.inf
        if isinstance(rule, Rule):
            newton = self.schedule.newton(point)
            size, factor = None if self._whole else self._batch, plan.factor or self._batch
            rates = Rates(problem, rule, size, factor, lambda: newton)
            rate = plan.method.rate or rates.good
            # Advice need not be exact, and on all rows it could cost more than the run.
            self._rates = replace(rates, problem=self._rows) if self._rows else rates
            if self._ahead:
                yield from self._ahead
                return
            stepper = Stepper(rule, point.theta.shape)
            if self._whole:
                yield from batch_steps(problem, point, stepper, rate, self._factor)
            epochs = Epochs(problem, stepper, rate, self._batch, plan.factor)
            yield from epochs.run(point, plan.rng(), plan.every_step, most_steps)
            return
        if isinstance(rule, LBFGS):
            yield from map(Move, quasi_newton.lbfgs(self.schedule, point, rule.memory))
            return
        if plan.counts_steps:  # The lesson's start was shown as it was given.
            given, point = point, self.least_norm(point)
            if point is not given:
                yield Move(point)
        if problem.summary and isinstance(point, RoughPoint):  # Its model needs no line search.
            end = problem.evaluate(
                problem.penalty.moved(point.theta, self.schedule.newton(point).step)
            )
            point = end if end.loss <= 2 * point.loss else problem.evaluate(point.theta)
            yield Move(point)
        if (way := self._judge.known_recession(self.schedule.at(point))) is not None:
            point = problem.evaluate(point.theta + jump(problem, way))
            self.schedule.refresh(point)
            yield Move(point)
        if self._whole:
            yield from map(Move, quasi_newton.descend(self.schedule, point))
        else:
            settings = (self._batch, plan.rng(), plan.every_step, most_steps)
            yield from svrg.descend(self.schedule, point, *settings)

    def least_norm(self, point: Point) -> Point:
        """Clear the part of a start that no step would change, as it changes no prediction."""
        problem = self.problem
        if point.theta is problem.constant:
            return point
        theta = problem.pinned(point.theta)
        if (theta[:, 1:] != problem.constant[:, 1:]).any():
            theta -= self.schedule.at(point).flat_part(theta)
        return point if np.array_equal(theta, point.theta) else problem.evaluate(theta)

    def _advise(self, regime: Regime) -> str:
        if (rates := self._rates) is None:
            return ""
        if not self._whole and self._rows and (few := sample.draw_fewer(self._rows, self.plan.rng)):
            rates = replace(rates, problem=few)  # The advice must not cost as much as an epoch.
        return rates.advise(self._rate or math.inf, regime)

"""One descent on a general function, from the user's settings to the result."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..descent.loop import Iterate, Loop
from ..descent.result import GradientDescentResult, Status, Step
from ..descent.rules import LBFGS, Method, resolve
from ..descent.schedules import Rate
from .automatic import Visit, automatic
from .objective import Objective, Point
from .optimality import Examiner
from .textbook import RuleDescent, plain_lbfgs, watched

Walk = Generator[Step, None, GradientDescentResult]


def walk(
    objective: Objective,
    *,
    method: Method = "auto",
    learning_rate: Rate | str = "auto",
    max_iter: int = 10_000,
    tol: float = 1e-10,
    stop: str = "optimal",
    callback: Callable[[Step], object] | None = None,
) -> Walk:
    """Check the settings and the start now; then yield each step and return the result."""
    rule, rate = resolve(method, learning_rate)
    loop = Loop(max_iter, tol, stop, callback)
    start, examiner = objective.first_point(), Examiner(objective, tol)
    descent = None
    if rule is None:
        visits = automatic(examiner, start)
    elif isinstance(rule, LBFGS):
        visits = watched(examiner, start, plain_lbfgs(objective, rule, start))
    else:
        descent = RuleDescent(objective, rule, rate, start)
        visits = watched(examiner, start, iter(descent))
        loop = replace(loop, advise=descent.advise, loss_scale=_loss_scale(objective, start))

    def examine(last: Iterate) -> Iterate:
        finding = examiner.examine(Point(last.step.theta, last.step.loss, last.step.gradient))
        worth_saying = finding.converged or (
            finding.verdict is not None and finding.verdict.status is Status.SADDLE
        )
        return last._replace(verdict=finding.verdict) if worth_saying else last

    def iterates(visits: Iterator[Visit]) -> Iterator[Iterate]:
        for number, (point, verdict) in enumerate(visits):
            step = Step(number, point.x, point.value, point.gradient)
            yield Iterate(step, verdict, rate=descent.rate if descent else None)

    if callback and objective.sign < 0:
        loop = replace(loop, callback=lambda step: callback(_negated(step)))
    steps = replace(loop, examine=examine).walk(iterates(visits), objective.names)
    return steps


def run(objective: Objective, **settings: Any) -> GradientDescentResult:
    """Follow `walk` to its end. This gives no warning, whatever the status."""
    steps = walk(objective, **settings)
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: GradientDescentResult = end.value
    if objective.sign < 0:
        result = replace(result, loss=-result.loss, loss_history=-result.loss_history)
    return result


def _negated(step: Step) -> Step:
    return replace(step, loss=-step.loss, gradient=-step.gradient)


def _loss_scale(objective: Objective, start: Point) -> float:
    """How much the function changes over an ordinary distance, should it start near zero."""
    move = np.where(start.gradient > 0, -0.01, 0.01) * np.maximum(objective.typical, 1.0)
    return float(np.nan_to_num(abs(objective.value(start.x + move) - start.value)))

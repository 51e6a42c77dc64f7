"""One descent on a general function, from the user's settings to the result. It never warns."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..base.checks import whole_number
from ..base.messages import count
from ..base.options import setting
from ..calculus.function import OutOfCalls
from ..descent.loop import Iterate, Loop, Verdict
from ..descent.result import GradientDescentResult, Status, Step
from ..descent.rules import LBFGS, Method, resolve
from ..descent.schedules import Rate
from .audit import Audit
from .automatic import automatic
from .objective import Evaluation, Objective
from .optimality import Examiner
from .sampling import sampling_verdict
from .textbook import RuleDescent, look_ahead, plain_lbfgs, watched


class Descent:
    """A method, ready for the loop. Making one checks the settings and the start."""

    def __init__(
        self,
        objective: Objective,
        method: Method = "auto",
        learning_rate: Rate | str = "auto",
        max_iter: int = 10_000,
        tol: float = 1e-10,
        stop: str = "optimal",
        callback: Callable[[Step], object] | None = None,
        max_evals: int | None = None,
    ) -> None:
        rule, rate = resolve(method, learning_rate)
        self.loop = Loop(max_iter, tol, stop, callback, examine=self._examine).checked()
        if callback and objective.sign < 0:
            self.loop = replace(self.loop, callback=lambda step: callback(_negated(step)))
        self.objective, start = objective, objective.first_point()
        self._out_of_calls = False
        self._examiner, self._audit = Examiner(objective, tol), Audit(objective)
        self._rule, self._is_automatic = None, rule is None
        if rule is None:
            self._visits = automatic(self._examiner, self._audit, start)
        elif isinstance(rule, LBFGS):
            self._visits = watched(self._examiner, start, plain_lbfgs(objective, rule, start))
        else:
            self._rule = RuleDescent(objective, rule, rate)
            self._visits = watched(self._examiner, start, iter(self._rule))
            self.loop = replace(
                self.loop,
                advise=self._rule.advise,
                look_ahead=partial(look_ahead, self._examiner),
                loss_scale=self._loss_scale(),
                can_blow_up=not rule.normalised,
            )
        if max_evals is not None:
            spent = objective.function.calls  # The start takes a few.
            objective.function.most_calls = whole_number(setting("max_evals"), max_evals, spent)

    def __iter__(self) -> Iterator[Iterate]:
        try:
            for number, (point, verdict) in enumerate(self._visits):
                rate = self._rule.rate if self._rule else None
                yield Iterate(Step(number, *point), verdict, rate=rate)
        except OutOfCalls:
            self._out_of_calls = True

    def finish(self, result: GradientDescentResult) -> GradientDescentResult:
        """Blame a random `f` or a wrong gradient for the ending, and give `f` its sign back."""
        with suppress(OutOfCalls):
            if result.status is not Status.STOPPED and (verdict := self._true_cause(result)):
                result = replace(result, status=verdict.status, message=verdict.message)
        objective = self.objective
        return replace(
            result,
            loss=objective.sign * result.loss,
            loss_history=objective.sign * result.loss_history,
            bounds=(objective.lower, objective.upper),
            point=objective.function.layout.restore(result.theta),
            evaluations=objective.function.calls,
        )

    def _true_cause(self, result: GradientDescentResult) -> Verdict | None:
        where = self.objective.start if result.status is Status.DIVERGED else result.theta
        if blame := self._audit(where):
            result = replace(result, status=blame.status, message=blame.message)
        if result.status in (Status.CONVERGED, Status.STALLED, Status.SADDLE):
            return sampling_verdict(self.objective, result) or blame
        return None

    def _examine(self, last: Iterate) -> Iterate:
        """A run that was cut short may yet have arrived, or be caught on a saddle."""
        if self._out_of_calls:
            calls = count(self.objective.function.calls, "call")
            message = f"Not converged after {calls} of f. Raise {setting('max_evals')}."
            return last._replace(verdict=Verdict(Status.MAX_ITER, message))
        if self._rule and self._rule.fell_out:
            return last._replace(verdict=self._examiner.verdicts.overflows())
        with suppress(OutOfCalls):
            step = last.step
            examination = self._examiner.examine(Evaluation(step.theta, step.loss, step.gradient))
            caught = examination.status is Status.SADDLE and not self._is_automatic
            if caught or examination.status is Status.CONVERGED:
                return last._replace(verdict=examination.verdict)
        return last

    def _loss_scale(self) -> float:
        """How much the function changes over an ordinary distance, should it start near zero."""
        start = self.objective.first_point()
        move = np.where(start.gradient > 0, -0.01, 0.01) * np.maximum(self.objective.typical, 1.0)
        return float(np.nan_to_num(abs(self.objective.value(start.x + move) - start.value)))


def run(objective: Objective, *settings: Any, **named: Any) -> GradientDescentResult:
    """Follow a `Descent` with these settings to its end."""
    descent = Descent(objective, *settings, **named)
    return descent.finish(descent.loop.run(descent, objective.names))


def _negated(step: Step) -> Step:
    return replace(step, loss=-step.loss, gradient=-step.gradient)

"""The one loop. A method is an iterator of points; this owns budget, stopping and status."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..base.checks import Setting, number, one_of, whole_number
from ..base.messages import count
from ..base.options import option, setting
from .history import History
from .result import GradientDescentResult, Later, Outlook, Regime, Status, Step
from .trend import WINDOW, LookAhead, Trend

# A loss this many times its own scale above the start is not coming back.
BLOW_UP = 1e8
_FAR_UP = 1e4  # A run whose budget ends this far up is diverging, however irregular its rise.

#: One for each entry of theta.
Names = Sequence[str] | Later[tuple[str, ...]]

STOP_RULES: dict[str, Callable[[Step, Step], float]] = {
    "loss_change": lambda before, now: abs(now.loss - before.loss),
    "step": lambda before, now: float(np.linalg.norm(now.theta - before.theta)),
    "gradient": lambda before, now: float(np.linalg.norm(now.gradient)),
}


class Verdict(NamedTuple):
    """A method's finding about a point, with its reason in a sentence or two."""

    status: Status
    message: str


class Iterate(NamedTuple):
    """What a method yields: the start first, then each new point. Its arrays are never reused."""

    step: Step
    verdict: Verdict | None = None
    gap: float | None = None
    gap_is_bound: bool = False
    rate: float | None = None
    #: Passes over the data so far, where the budget counts those and not steps.
    passes: int | None = None

    @property
    def is_optimal(self) -> bool:
        return self.verdict is not None and self.verdict.status is Status.CONVERGED


@dataclass(frozen=True)
class Loop:
    """The terms of one run.

    Attributes:
        examine: Judges the last point when the run ends without a verdict, for a test that is too
            dear to make at every step.
        advise: For a run at a set rate, the remedy for a rate that was too slow,
            oscillated or diverged.
        look_ahead: Checks the forecast for such a run, where the loss may not be convex.
        can_blow_up: False if the rule limits the length of a step, so that swings stop growing.
        loss_scale: A size of loss that is ordinary for the problem, should the start be near zero.
        stay: How many points in a row must be optimal. Noisy steps may only pass through one.
    """

    max_iter: int
    tol: float
    stop: str = "optimal"
    callback: Callable[[Step], object] | None = None
    examine: Callable[[Iterate], Iterate] | None = None
    advise: Callable[[Regime], str] | None = None
    loss_scale: float = 0.0
    can_blow_up: bool = True
    stay: int = 1
    look_ahead: LookAhead | None = None

    def checked(self) -> Self:
        """Refuse terms that a user has given wrongly."""
        whole_number(Setting("max_iter"), self.max_iter)
        number(Setting("tol"), self.tol, zero=True)
        one_of(Setting("stop"), self.stop, ["optimal", *STOP_RULES])
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be a function of one Step, not {self.callback!r}.")
        return self

    def run(self, iterates: Iterable[Iterate], names: Names) -> GradientDescentResult:
        """Follow a method to the end."""
        steps = self.walk(iterates, names)
        try:
            while True:
                next(steps)
        except StopIteration as end:
            result: GradientDescentResult = end.value
            return result

    def walk(
        self, iterates: Iterable[Iterate], names: Names
    ) -> Generator[Step, None, GradientDescentResult]:
        """Yield each step of a method, start included, and return the result."""
        ending = Verdict(Status.STALLED, "No step makes progress, and the optimality test fails.")
        recent: deque[Step] = deque(maxlen=WINDOW)
        stayed = 0
        for iterate in iterates:
            stayed = stayed + 1 if iterate.is_optimal else 0
            iterate, step = self._unless_passing(iterate, stayed), iterate.step
            if not recent:
                start, history = step, History(step)
                scale = max(abs(step.loss), self.loss_scale)
            elif not (math.isfinite(step.loss) and np.isfinite(step.theta).all()):
                ending = _not_finite(step, falling=recent[-1].loss <= start.loss)
                break
            if len(recent) == 1:
                scale = scale or abs(step.loss)
            scale = max(scale, -step.loss)
            step.theta.flags.writeable = step.gradient.flags.writeable = False
            last = iterate
            recent.append(step)
            history.add(step)
            yield step
            if reason := self._ending(iterate, recent, start.loss + BLOW_UP * scale):
                ending = reason
                break
        if last.verdict is None and self.examine and ending.status is not Status.DIVERGED:
            last = self._unless_passing(self.examine(last), max(stayed, 1))
        numbers, losses, points = history.arrays()
        outlook = None
        if self.advise and not last.verdict:
            with np.errstate(all="ignore"):
                trend = Trend(recent, points, losses)
                outlook = self._outlook(ending, last, trend, start.loss + _FAR_UP * scale)
        status, message = last.verdict or self._explain(ending, last, outlook)
        return GradientDescentResult(
            theta=last.step.theta.copy(),
            names=names if isinstance(names, Later) else tuple(names),
            loss=last.step.loss,
            status=status,
            message=message,
            gap=last.gap,
            gap_is_bound=last.gap_is_bound,
            iterations=last.step.number,
            learning_rate=last.rate,
            loss_history=losses,
            theta_history=points,
            history_steps=numbers,
            outlook=outlook,
        )

    def _unless_passing(self, iterate: Iterate, stayed: int) -> Iterate:
        passing = iterate.is_optimal and stayed < self.stay
        return iterate._replace(verdict=None) if passing else iterate

    def _ending(self, iterate: Iterate, recent: Sequence[Step], ceiling: float) -> Verdict | None:
        """Why the run ends at this point, if it does."""
        step, verdict = iterate.step, iterate.verdict
        answer = self.callback(step) if self.callback else None
        # Under the user's own stop rule, arriving is not a reason to stop.
        if verdict and (self.stop == "optimal" or verdict.status is not Status.CONVERGED):
            return verdict
        if answer is True or answer is np.True_:
            return Verdict(Status.STOPPED, "The callback ended the run before the optimum.")
        if step.loss > ceiling:
            return Verdict(Status.DIVERGED, f"The loss blew up to {step.loss:.3g}.")
        measure = STOP_RULES.get(self.stop)
        if measure and len(recent) > 1 and measure(recent[-2], step) < self.tol:
            rule = option("stop", self.stop)
            return Verdict(Status.STOPPED, f"{rule} ended the run before the optimum.")
        spent, unit = (step.number, "step") if iterate.passes is None else (iterate.passes, "pass")
        if spent >= self.max_iter:
            return Verdict(Status.MAX_ITER, f"Not converged after {count(spent, unit)}.")
        return None

    def _outlook(
        self, ending: Verdict, last: Iterate, trend: Trend, far_up: float
    ) -> Outlook | None:
        if ending.status is Status.DIVERGED:
            return Outlook(Regime.DIVERGING)
        if ending is _OUTSIDE:
            return Outlook(Regime.OUTSIDE)
        if ending.status is not Status.MAX_ITER:
            return None
        if self.can_blow_up and (last.step.loss > far_up or trend.diverges()):
            return Outlook(Regime.DIVERGING)
        return trend.outlook(self.tol, last.gap, self.look_ahead)

    def _explain(self, ending: Verdict, last: Iterate, outlook: Outlook | None) -> Verdict:
        """Add the distance from the optimum and the remedy."""
        status, parts = ending.status, [ending.message]
        if outlook and outlook.regime is Regime.DIVERGING and status is Status.MAX_ITER:
            status, parts = Status.DIVERGED, ["The swings keep growing."]
        if last.gap is not None and status is not Status.DIVERGED:
            qualifier = "at most" if last.gap_is_bound else "estimated at"
            parts.append(f"The relative gap to the optimum is {qualifier} {last.gap:.2g}.")
        if outlook:
            symptom, cause = _DIAGNOSES[outlook.regime]
            parts += [symptom, outlook.forecast]
        if outlook and cause and self.advise:
            parts.append(self.advise(cause))
        elif status is Status.MAX_ITER and not (outlook and outlook.regime in _NO_MINIMUM_AHEAD):
            parts.append(f"Raise {setting('max_iter')}.")
        return Verdict(status, " ".join(filter(None, parts)))


def _not_finite(step: Step, *, falling: bool) -> Verdict:
    """The ending at a step with no finite loss. Methods give infinity for an overflow."""
    if falling and math.isnan(step.loss) and np.isfinite(step.theta).all():
        return _OUTSIDE
    return Verdict(Status.DIVERGED, f"The loss is not finite at step {step.number:,}.")


_OUTSIDE = Verdict(Status.STALLED, "The next step leaves the region where the function is defined.")
_NO_MINIMUM_AHEAD = (Regime.SADDLE, Regime.FALLING)  # More steps would not help.
# What to say of each regime, and which fault of the rate to ask advice about.
_DIAGNOSES = {
    Regime.CLOSING: ("The run is nearly there.", None),
    Regime.SLOW: ("Progress is too slow at this learning rate.", Regime.SLOW),
    Regime.OSCILLATING: (
        "The path oscillates: it keeps overshooting at this learning rate.",
        Regime.OSCILLATING,
    ),
    Regime.HOVERING: ("The path hovers, and does not settle.", Regime.OSCILLATING),
    Regime.DIVERGING: ("The run is diverging: the learning rate is too large.", Regime.DIVERGING),
    Regime.SADDLE: ("The path leads to a saddle, which is no optimum. Start elsewhere.", None),
    Regime.FALLING: (
        "Every step gains more, and no finite optimum lies ahead. Give bounds or start elsewhere.",
        None,
    ),
    Regime.OUTSIDE: (
        "If the optimum lies on its edge, state that with bounds. If not, the rate is too large.",
        Regime.DIVERGING,
    ),
}

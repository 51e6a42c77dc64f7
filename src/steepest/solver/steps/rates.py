"""Which learning rates suit a named rule on a problem, in the user's own units."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.sparse import issparse

from ...base.arrays import Array
from ...data.source import Block
from ...descent.loop import Regime
from ...descent.rules import Rule
from ...objective.losses import Loss, Poisson
from ...objective.problem import Problem
from ...objective.sums import Curvature
from ..curvature.factor import largest_eigenvalue
from ..curvature.metrics import Newton

# A rule that normalises its steps is given this share of the distance to go, for each step.
_STRIDE = 0.03
_REACHES = 3.0
_AUTOMATIC = "leave method and learning_rate at 'auto'"


@dataclass(frozen=True)
class Rates:
    """Nothing is computed until it is asked for.

    Attributes:
        batch: The rows in a step, or None for all.
        factor: The gradient that a step uses, over that of the objective.
        newton: Gives a step to about the optimum.
    """

    problem: Problem
    rule: Rule
    batch: int | None
    factor: float
    newton: Callable[[], Newton]

    @cached_property
    def _largest_curvature(self) -> float:
        problem = self.problem
        rule = partial(_most_curvature, problem.loss)
        curvature = Curvature(Loss(), problem.centre, problem.constant[:1], problem.filled, rule)

        def times(user: Array) -> Array:
            theta = problem.from_user(user * problem.free)
            bent = problem.source.map_reduce(partial(curvature.times, theta[None]))[0]
            return problem.gradient_to_user(bent / problem.weight) + problem.l2 * user

        return self.factor * largest_eigenvalue(times, (1, len(problem.free))) or 1.0

    @cached_property
    def good(self) -> float:
        """A rate that is safe and not much too slow."""
        problem, rule = self.problem, self.rule
        # Momentum lengthens steps that agree, and AdaGrad shortens them.
        a = b = direction = 0.0
        for t in range(1, 201):
            direction, a, b = rule.update(1.0, a, b, t, rule.settings)
        if rule.normalised:
            step, gain, _ = self.newton()
            # Every coefficient moves that far, so the steepest must not undo all the gain.
            steep = 3 * math.sqrt(2 * gain * self.factor / self._largest_curvature)
            distance = min(float(np.abs(problem.to_user(step)).max()), steep) or 1.0
            if problem.loss.escapes:  # Far from the optimum, its Newton step means little.
                distance = min(distance, _REACHES / float(np.linalg.norm(problem.magnitude)))
            noise = math.sqrt(self.batch / problem.source.rows) if self.batch else 1.0
            return _STRIDE * distance * noise / float(direction)
        if self.batch is None:
            # Momentum would carry a Poisson fit far up its exponential.
            damping = float(direction) if isinstance(problem.loss, Poisson) else 1.0
            return 1 / self._largest_curvature / damping
        steepest_row = problem.source.map_reduce(partial(_steepest_row, problem.loss), max)
        steepest_row *= self.factor * problem.source.rows / problem.weight
        return 1 / (self._largest_curvature + steepest_row / self.batch) / float(direction)

    def advise(self, rate: float, regime: Regime) -> str:
        """The remedy for what a rate did."""
        if regime is Regime.SLOW:
            if rate < self.good / 3:
                return f"Try learning_rate={self.good:.3g}, or {_AUTOMATIC}."
            return (
                "A much larger rate would be unstable. Raise max_iter, or "
                f"{_AUTOMATIC}, which copes with unequal and correlated columns."
            )
        lower = f"learning_rate={min(self.good, rate / 2):.3g}"
        if self.batch and regime is Regime.OSCILLATING:
            return (
                "Steps on a few rows hover around the optimum at any constant rate. Try a schedule "
                f"such as InverseTime({min(self.good, rate):.3g}), or {_AUTOMATIC}."
            )
        if self.batch is None and self.problem.loss.quadratic and not self.rule.normalised:
            limit = self.rule.stability / self._largest_curvature
            return f"Only rates below {limit:.6g} are stable here. Try {lower}, or {_AUTOMATIC}."
        return f"Try {lower}, or {_AUTOMATIC}."


def _most_curvature(loss: Loss, eta: Array, y: Array) -> Array:
    return loss.most_curvature(y)[:, None]


def _steepest_row(loss: Loss, block: Block) -> float:
    def of(chunk: Block) -> float:
        rows = chunk.X.by_rows().astype(np.float64, copy=False)
        squares = rows.power(2).sum(axis=1) if issparse(rows) else np.einsum("ij,ij->i", rows, rows)
        return float((chunk.w * loss.most_curvature(chunk.y) * (1 + squares)).max())

    return max(map(of, block.chunks(1 + block.X.dense_width)))

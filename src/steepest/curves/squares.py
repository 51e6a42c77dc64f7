"""The sum of squares of a curve's residuals, and Levenberg-Marquardt steps that lower it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import EPSILON, Array, Index, Mask
from ..functions.noise import NEGLIGIBLE
from ..functions.objective import Evaluation, Objective
from ..functions.quasi_newton import InverseHessian
from .curve import Curve, FormulaCurve

# This share of the sum of squares moves no parameter by a ten-thousandth of its standard error.
_RESOLUTION = 1e-12
# A difference changes the curve by this share of its size, and a parameter by at most _WIDEST.
_DIFFERENCE, _WIDEST = 1e-7, 1e-4
_MOST_WIDENINGS = 4
# Up to this many rows, or past this condition number, the Jacobian is factored by QR.
_FEW_ROWS, _ILL_CONDITIONED = 5000, 1e8
_MOST_STEPS, _MOST_REFUSALS = 300, 25  # Between examinations, and in a row.


class Observations(NamedTuple):
    """A curve with what it is fitted to. Without `sigma`, all rows count alike."""

    curve: Curve
    y: Array
    sigma: Array | None

    def take(self, chosen: Index) -> "Observations":
        sigma = None if self.sigma is None else self.sigma[chosen]
        return Observations(self.curve.take(chosen), self.y[chosen], sigma)

    def whiten(self, values: Array, rows: slice = slice(None)) -> Array:
        """Values, by row along the last axis, in units of their `sigma`."""
        return values if self.sigma is None else values / self.sigma[rows]


class SumOfSquares(Objective):
    """The objective of a curve. Its gradient and its guess at the Hessian share one Jacobian."""

    def __init__(self, observations: Observations, start: Array, bounds: Any) -> None:
        self.observations = observations
        names = observations.curve.parameters
        super().__init__(self._sum, dict(zip(names, start, strict=True)), bounds=bounds)
        self._height = float(np.linalg.norm(observations.whiten(observations.y)))
        self._widths: Array | None = None
        # Shared with pinned copies, which call this one's `_sum`.
        self._latest: dict[str, tuple[bytes, Any]] = {}

    def _remembered(self, kind: str, theta: Array, compute: Any) -> Any:
        if self._latest.get(kind, (b"",))[0] != theta.tobytes():
            self._latest[kind] = theta.tobytes(), compute(theta)
        return self._latest[kind][1]

    def _values(self, theta: Array) -> Array:
        return np.asarray(self._remembered("values", theta, self.observations.curve.values))

    def _sum(self, parameters: dict[str, float]) -> float:
        theta = np.array(list(parameters.values()))
        return sum(float(piece[0] @ piece[0]) for _, piece in self.pieces(theta, slopes=False))

    def pieces(self, theta: Array, *, slopes: bool = True) -> Iterator[tuple[slice, Array]]:
        """For each run of rows: the residuals, and under them their slope by each parameter."""
        curve, y, _ = self.observations
        if isinstance(curve, FormulaCurve):
            chunks = curve.chunks(theta, slopes=slopes)
        else:
            values = self._remembered("slopes", theta, self._differences) if slopes else None
            chunks = iter(
                [(slice(None), np.array([self._values(theta)] if values is None else values))]
            )
        for rows, piece in chunks:
            piece[0] -= y[rows]
            yield rows, self.observations.whiten(piece, rows)

    def _differences(self, theta: Array) -> Array:
        """The values of a Python function, and under them a difference for each parameter.

        They are central once an examination has measured noise and chosen `steps` to suit it.
        """
        values, size = self._values(theta), self.size(theta)
        if self.steps is not None:
            return np.array([values, *self._central(theta, values, self.steps)])
        widths = math.sqrt(EPSILON) * size if self._widths is None else self._widths
        widths = np.clip(widths, 16 * np.spacing(abs(theta)), _WIDEST * size)
        slopes = np.array([self._slope(theta, values, i, h) for i, h in enumerate(widths)])
        effects = np.linalg.norm(self.observations.whiten(slopes), axis=1)
        self._widths = np.where(effects > 0, _DIFFERENCE * self._height / effects, widths)
        self._latest["widths"] = theta.tobytes(), widths
        return np.vstack([values, slopes])

    def _slope(self, theta: Array, values: Array, i: int, width: float) -> Array:
        """A one-sided difference. It turns back at a bound or an edge, and widens if it is lost."""
        slope = np.zeros_like(values)
        for _ in range(_MOST_WIDENINGS):
            for move in (width, -width):
                moved = self.clip(theta + move * (np.arange(theta.size) == i))
                if moved[i] != theta[i]:
                    change = self.observations.curve.many(moved[None])[0] - values
                    self.function.calls += 1
                    if np.isfinite(change).all():
                        slope = change / (moved[i] - theta[i])
                        break
            if slope.any():
                break
            width *= 100
        return slope

    def _central(self, theta: Array, values: Array, widths: Array) -> Iterator[Array]:
        for i, width in enumerate(widths):
            yield (self._slope(theta, values, i, width) + self._slope(theta, values, i, -width)) / 2

    def sharpen(self, theta: Array) -> None:
        """Make the differences at `theta` central, which standard errors need."""
        if isinstance(self.observations.curve, FormulaCurve) or self.steps is not None:
            return
        values, *ahead = self._remembered("slopes", theta, self._differences)
        widths = self._latest["widths"][1]
        behind = [self._slope(theta, values, i, -width) for i, width in enumerate(widths)]
        self._latest["slopes"] = theta.tobytes(), np.vstack([values, np.add(ahead, behind) / 2])
        self._latest.pop("factor", None)

    def factor(self, theta: Array) -> Array:
        """A small matrix whose columns have the inner products of the residuals and the slopes."""
        return np.asarray(self._remembered("factor", theta, self._factor))

    def _factor(self, theta: Array) -> Array:
        if self.observations.curve.rows > _FEW_ROWS:
            gram = sum(piece @ piece.T for _, piece in self.pieces(theta))
            norms = np.sqrt(np.diag(gram))
            scaled = gram / np.outer(norms, norms)
            if np.isfinite(scaled).all() and np.linalg.cond(scaled) < _ILL_CONDITIONED:
                return np.asarray(np.linalg.cholesky(scaled).T * norms)
        roots = [np.linalg.qr(piece.T, mode="r") for _, piece in self.pieces(theta)]
        return np.asarray(np.linalg.qr(np.vstack(roots), mode="r") if roots[1:] else roots[0])

    def gradient(self, x: Array, value: float | None = None) -> Array:
        with np.errstate(all="ignore"):
            factor = self.factor(self.clip(x))
            return np.asarray(2 * factor[:, 0] @ factor[:, 1:])

    def hessian_guess(self, point: Evaluation) -> Array:
        slopes = self.factor(point.x)[:, 1:]
        return np.asarray(2 * slopes.T @ slopes)

    def known_noise(self, point: Evaluation) -> float:
        rounding = 4 * EPSILON * self._height
        of_sum = rounding * math.sqrt(point.value / self.observations.curve.rows)
        return max(_RESOLUTION * point.value + of_sum + rounding**2, 1e-300)


def gauss_newton(
    objective: SumOfSquares,
    point: Evaluation,
    metric: InverseHessian | None = None,
    noise: float = 0.0,
) -> Iterator[Evaluation]:
    """Steps in a trust region, in the metric of the Jacobian, until the next would gain nothing.

    See Moré (1978), "The Levenberg-Marquardt algorithm: implementation and theory".
    """
    scale, radius = np.zeros_like(point.x), math.nan
    for _ in range(_MOST_STEPS):
        with np.errstate(all="ignore"):
            factor = objective.factor(point.x)
            effects = np.linalg.norm(factor[:, 1:], axis=0)
            scale = np.maximum(scale, effects)
            free = objective.free(point) & (effects > 0)
            if not (free.any() and np.isfinite(factor).all()):
                return
            if math.isnan(radius):
                radius = max(float(np.linalg.norm(scale * point.x)), math.sqrt(point.value))
            least = max(noise, objective.known_noise(point))
            x, value, radius = _step(objective, point, _Region(factor, scale, free), radius, least)
        if x is None:
            # A parameter near zero still has the scale on which the rows can tell it from zero.
            felt = math.sqrt(point.value / objective.observations.curve.rows) / scale[free]
            objective.typical[free] = np.maximum(objective.typical[free], felt)
            return
        point = Evaluation(x, value, objective.gradient(x))
        yield point


class _Region:
    """The linear model of the residuals, for the free parameters in units of `scale`."""

    def __init__(self, factor: Array, scale: Array, free: Mask) -> None:
        self.factor, self.scale, self.free = factor, scale, free
        left, values, axes = np.linalg.svd(
            factor[:, 1:][:, free] / scale[free], full_matrices=False
        )
        kept = values > 100 * EPSILON * values[0]
        self.values, self.axes, self.pull = values[kept], axes[kept], -(factor[:, 0] @ left)[kept]

    def step(self, radius: float) -> Array:
        """The best step of about `radius` or less, by Hebden's iteration on the damping."""
        damping = 0.0
        for _ in range(_MOST_REFUSALS):
            curvatures = self.values**2 + damping
            shares = self.values * self.pull / curvatures
            length = np.linalg.norm(shares)
            if not length > 1.1 * radius:
                break
            damping += (length / radius - 1) * length**2 / np.sum(shares**2 / curvatures)
        step = np.zeros_like(self.scale)
        step[self.free] = shares @ self.axes / self.scale[self.free]
        return step

    def gain(self, step: Array) -> float:
        change = self.factor[:, 1:] @ step
        return float(-change @ (2 * self.factor[:, 0] + change))


def _step(
    objective: SumOfSquares, point: Evaluation, region: _Region, radius: float, noise: float
) -> tuple[Array | None, float, float]:
    """A lower place if one is worth the calls, the value there, and the next radius."""
    for _ in range(_MOST_REFUSALS):
        step = region.step(radius)
        if not region.gain(step) > NEGLIGIBLE * noise / 2:
            break
        x = objective.clip(point.x + step)
        value, expected = objective.value(x), region.gain(x - point.x)
        length = float(np.linalg.norm(step * region.scale))
        share = (point.value - value) / expected if expected > 0 else 0.0
        if share > 0.75:
            radius = max(radius, 2 * length)
        elif not share > 0.25:
            radius = length / 2 if share > -1 else length / 4
        if share > 1e-4:
            return x, value, radius
    return None, point.value, radius

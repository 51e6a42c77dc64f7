"""Steps that lower a sum of squares, in a trust region in the metric of its Jacobian.

See Moré (1978), "The Levenberg-Marquardt algorithm: implementation and theory". A step that leaves
a curved valley is bent back into it, which is geodesic acceleration (Transtrum and Sethna, 2012).
"""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..base.arrays import EPSILON, Array, Mask
from ..functions.noise import NEGLIGIBLE
from ..functions.objective import Evaluation

if TYPE_CHECKING:
    from .squares import SumOfSquares

_MOST_STEPS, _MOST_REFUSALS = 300, 25  # Between examinations, and in a row.
# Shares of its expected gain at which a step is taken, keeps the radius, and widens it.
_TAKEN, _FAIR, _GOOD = 1e-4, 0.25, 0.75
# After so many steps in a row that gain under this share, an examination will do better.
_MOST_SLIGHT, _SLIGHT = 20, 1e-9
_SUSPECT = 100.0  # A scale of so many times a parameter's size is checked by values.
_SHARPEST_BEND = 0.4  # A correction longer than this share of its step is no longer second order.


def lengths(matrix: Array) -> Array:
    """The length of each column. Its square may be out of range, as for `a*exp(r*year)`."""
    return np.asarray(np.hypot.reduce(matrix, axis=0, initial=0.0))


def levenberg_marquardt(
    objective: "SumOfSquares", point: Evaluation, noise: float = 0.0
) -> Iterator[Evaluation]:
    """Yield points until the next would gain no more than the noise."""
    scale, radius, slight = np.zeros_like(point.x), math.nan, 0
    for _ in range(_MOST_STEPS):
        with np.errstate(all="ignore"):
            factor = objective.factor(point.x)
            effects = lengths(factor[:, 1:])
            scale = np.maximum(scale, effects)
            free = objective.free(point) & (effects > 0)
            if not (free.any() and np.isfinite(factor).all() and np.isfinite(scale).all()):
                return
            if math.isnan(radius):
                radius = max(float(np.linalg.norm(scale * point.x)), math.sqrt(point.value))
            least = noise or objective.known_noise(point)
            x, value, radius = _step(objective, point, _Region(factor, scale, free), radius, least)
        if x is None:
            _raise_sizes(objective, point, np.where(free, effects, np.inf))
            return
        slight = slight + 1 if point.value - value < _SLIGHT * point.value else 0
        point = Evaluation(x, value, objective.gradient(x))
        yield point
        if slight == _MOST_SLIGHT:
            return


def _raise_sizes(objective: "SumOfSquares", point: Evaluation, effects: Array) -> None:
    """A parameter near zero still has the scale on which the rows can tell it from zero."""
    variance = point.value / objective.observations.curve.rows
    with np.errstate(all="ignore"), objective.probing():
        felt = math.sqrt(variance) / effects
        # On a plateau, a faint slope only seems to give a long scale.
        for i in np.flatnonzero(felt > _SUSPECT * objective.size(point.x)).tolist():
            move = felt / 10 * (np.arange(felt.size) == i)
            bend = sum(objective.value(point.x + k * move) - point.value for k in (-1, 1))
            if not 1 < bend / (variance / 100) < 4:  # A straight line gives 2.
                felt[i] = 0
    objective.typical = np.maximum(objective.typical, felt)


class _Region:
    """The linear model of the residuals, for the free parameters in units of `scale`."""

    def __init__(self, factor: Array, scale: Array, free: Mask) -> None:
        self.residuals, self.slopes = factor[:, 0], factor[:, 1:]
        self.scale, self.free = scale, free
        left, values, axes = np.linalg.svd(self.slopes[:, free] / scale[free], full_matrices=False)
        kept = values > 100 * EPSILON * values[0]
        self.values, self.axes = values[kept], axes[kept]
        self.pull = -(self.residuals @ left)[kept]

    def length(self, step: Array) -> float:
        return float(np.linalg.norm(step * self.scale))

    def step(self, radius: float) -> tuple[Array, float]:
        """The best step of about `radius` or less, and its damping, by Hebden's iteration."""
        damping = 0.0
        for _ in range(_MOST_REFUSALS):
            curvatures = self.values**2 + damping
            shares = self.values * self.pull / curvatures
            length = np.linalg.norm(shares)
            if not length > 1.1 * radius:
                break
            damping += (length / radius - 1) * length**2 / np.sum(shares**2 / curvatures)
        return self._along_axes(shares), damping

    def bend(self, step: Array, pull: Array, damping: float) -> Array:
        """What cancels the model's error, given `slopes.T @ residuals` after `step`."""
        missed = pull - self.slopes.T @ (self.residuals + self.slopes @ step)
        scaled = missed[self.free] / self.scale[self.free]
        return self._along_axes(-(self.axes @ scaled) / (self.values**2 + damping))

    def _along_axes(self, shares: Array) -> Array:
        step = np.zeros_like(self.scale)
        step[self.free] = shares @ self.axes / self.scale[self.free]
        return step

    def gain(self, step: Array) -> float:
        change = self.slopes @ step
        return float(-change @ (2 * self.residuals + change))


def _step(
    objective: "SumOfSquares", point: Evaluation, region: _Region, radius: float, noise: float
) -> tuple[Array | None, float, float]:
    """A lower place if one is worth the calls, the value there, and the next radius."""
    for _ in range(_MOST_REFUSALS):
        step, damping = region.step(radius)
        if not region.gain(step) > NEGLIGIBLE * noise / 2:
            break
        x = objective.clip(point.x + step)
        value, expected = objective.value(x), region.gain(x - point.x)
        if value > (wanted := point.value - _GOOD * expected):
            pull = objective.pull(point.x, x)
            bend = region.bend(x - point.x, pull, damping)
            promised = value + 2 * pull @ bend + np.sum((region.slopes @ bend) ** 2)
            if promised < wanted and region.length(bend) < _SHARPEST_BEND * region.length(step):
                bent = objective.clip(x + bend)
                if (bent_value := objective.value(bent)) < value:
                    x, value = bent, bent_value
        share = (point.value - value) / expected if expected > 0 else 0.0
        if share > _GOOD:
            radius = max(radius, 2 * region.length(step))
        elif not share > _FAIR:
            radius = region.length(step) / (2 if share > -1 else 4)
        if share > _TAKEN:
            return x, value, radius
    return None, point.value, radius

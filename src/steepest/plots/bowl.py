"""The squared loss of a line as a function of its parameters, at no cost per row."""

from dataclasses import dataclass

import numpy as np

from ..descent.result import Array, GradientDescentResult
from .levels import contour_levels

_CELLS = 241


@dataclass(frozen=True)
class Bowl:
    """The mean squared error, `least + (offset of the line at the mean)² + d' C d`.

    Here d is the slopes' distance from their best values and C is the covariance of the columns.
    Centred like this, it keeps its digits on columns such as years.
    """

    rows: int
    means: Array
    covariance: Array
    optimum: Array
    least: float

    @classmethod
    def of(cls, x: Array, y: Array) -> "Bowl":
        """Summarise a table with one column for each feature."""
        means = x.mean(axis=0)
        centred, target = x - means, y - y.mean()
        centred[:, np.ptp(x, axis=0) == 0] = 0
        covariance = centred.T @ centred / len(x)
        spread = np.sqrt(np.diag(covariance))
        spread[spread == 0] = 1
        correlation = covariance / np.outer(spread, spread)
        slopes = np.linalg.lstsq(correlation, centred.T @ target / len(x) / spread)[0] / spread
        least = float(np.mean((target - centred @ slopes) ** 2))
        return cls(len(x), means, covariance, np.r_[y.mean() - means @ slopes, slopes], least)

    def loss(self, theta: Array) -> float:
        """The mean squared error of one line."""
        away = theta - self.optimum
        offset = away[0] + self.means @ away[1:]
        return float(self.least + offset**2 + away[1:] @ self.covariance @ away[1:])

    def gradient(self, thetas: Array) -> Array:
        """The gradient of the mean squared error at each row of `thetas`."""
        away = thetas - self.optimum
        offset = away[:, :1] + away[:, 1:] @ self.means[:, None]
        return 2 * np.hstack([offset, offset * self.means + away[:, 1:] @ self.covariance])

    def heights(self, intercept: Array, slope: Array, feature: int = 0) -> Array:
        """The error on the plane of the intercept and one slope, the others at their best."""
        away = slope - self.optimum[1 + feature]
        offset = intercept - self.optimum[0] + self.means[feature] * away
        heights: Array = self.least + offset**2 + self.covariance[feature, feature] * away**2
        return heights

    def mesh(self, ranges: Array, feature: int = 0, factor: float = 1) -> tuple[Array, ...]:
        """Intercepts, slopes and errors times `factor` for a contour map, and its levels.

        The mesh follows the valley floor, which on raw data is thinner than a square mesh's cells.
        """
        across, up = np.meshgrid(*(np.linspace(low, high, _CELLS) for low, high in ranges))
        levels = contour_levels(factor * self.heights(across, up, feature))
        floor = self.optimum[0] - self.means[feature] * (up - self.optimum[1 + feature])
        floor = np.clip(floor, *ranges[0])
        t = np.linspace(-1, 1, _CELLS)
        across = floor + np.abs(t) ** 3 * (np.where(t < 0, *ranges[0]) - floor)
        return across, up, factor * self.heights(across, up, feature), levels

    def unit(self, result: GradientDescentResult) -> tuple[str, float]:
        """The name of the loss that a result reports, and its ratio to the mean squared error."""
        error = self.loss(result.theta_history[0].ravel())
        for name, factor in (
            ("mean squared error", 1.0),
            ("half the sum of squared errors", self.rows / 2),
            ("half the mean squared error", 0.5),
        ):
            if np.isclose(result.loss_history[0], factor * error, rtol=1e-4, atol=0):
                return name, factor
        return "mean squared error", 1.0

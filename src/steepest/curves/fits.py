"""What `fit_curve` and `fit_likelihood` return."""

from collections.abc import Sequence
from functools import cached_property
from html import escape
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.messages import count, listed
from ..base.tables import html_table, text_table
from ..base.uncertainty import number_text
from ..descent.result import GradientDescentResult
from ..functions.objective import Objective
from .errors import Spread
from .intervals import Intervals, intervals, quantile
from .squares import SumOfSquares
from .steps import lengths

_BAND_STEP = 1e-4  # The step of the band's differences, in standard errors.


class ParameterFit:
    """Fitted parameters with their errors. Print it for a table.

    Attributes:
        values: The estimate of each parameter, by name.
        stderr: Its standard error, or NaN where there is none. The notes then say why.
        covariance: A matrix in the order of `values`.
        errors: "classical" or "robust": the kind that is shown.
        result: The descent, with its status and its path.
    """

    def __init__(
        self,
        objective: Objective,
        result: GradientDescentResult,
        spread: Spread,
        notes: Sequence[str] = (),
    ) -> None:
        self._objective, self._spread, self._notes = objective, spread, [*notes, *spread.notes]
        self.result, self.errors = result, spread.kind
        with np.errstate(all="ignore"):
            self.covariance = spread.root.T @ spread.root
        self.covariance[spread.unknown] = self.covariance[:, spread.unknown] = np.nan
        errors = np.where(spread.unknown, np.nan, lengths(spread.root))
        self.values: dict[str, float] = self._named(result.theta)
        self.stderr: dict[str, float] = self._named(errors)

    def _named(self, values: Array) -> dict[str, Any]:
        return dict(zip(self.result.names, values.tolist(), strict=True))

    @cached_property
    def _intervals(self) -> Intervals:
        return intervals(self._objective, self.result.theta, self.result.loss, self._spread)

    @property
    def conf_int(self) -> dict[str, tuple[float, float]]:
        """The 95% interval of each parameter. It takes further calls of the function, once."""
        return {name: tuple(ends) for name, ends in self._named(self._intervals.ends).items()}

    @property
    def notes(self) -> list[str]:
        """What a reader of the estimates should know, a sentence or two each."""
        objective, (ends, profiled) = self._objective, self._intervals
        at_bound = (objective.room(self.result.theta) == 0) & (objective.lower < objective.upper)
        remarks = [
            (at_bound, "At a bound: {}."),
            (profiled, "A parabola would mislead, so the interval is from the profile for: {}."),
            (np.isinf(ends[:, 0]), "The data set no lower limit on: {}."),
            (np.isinf(ends[:, 1]), "The data set no upper limit on: {}."),
        ]
        names = np.array(self.result.names)
        return self._notes + [
            remark.format(listed(names[chosen], spell=str))
            for chosen, remark in remarks
            if chosen.any()
        ]

    def _heading(self) -> str:
        return f"negative log-likelihood {self.result.loss:.8g}"

    def _lines(self) -> list[str]:
        result = self.result
        heading = f"{result.status} after {count(result.iterations, 'step')}, {self._heading()}"
        return [heading, *([] if result.converged else [result.message]), *self.notes]

    def _rows(self) -> list[list[str]]:
        rows = [["", "estimate", "std. error", "95% from", "to"]]
        for name, ends in self.conf_int.items():
            value, error = self.values[name], self.stderr[name]
            texts = [number_text(end, 5, abs(end - value) / 2) for end in ends]
            rows.append([name, number_text(value, 5, error), number_text(error, 3), *texts])
        return rows

    def __repr__(self) -> str:
        heading, *notes = self._lines()
        return "\n".join([heading, text_table(self._rows()), *notes])

    def _repr_html_(self) -> str:
        heading, *notes = (f"<p>{escape(line)}</p>" for line in self._lines())
        return heading + html_table(self._rows()) + "".join(notes)


class CurveFit(ParameterFit):
    """A fitted curve. Its `result.loss` is the sum of squared residuals, in units of `sigma`.

    Attributes:
        observations: The curve over its rows, `y` and `sigma`.
        target: What `y` is called.
        title: The formula as it was typed, or the function's name.
    """

    def __init__(
        self,
        objective: SumOfSquares,
        result: GradientDescentResult,
        spread: Spread,
        notes: Sequence[str],
        target: str,
        title: str,
    ) -> None:
        super().__init__(objective, result, spread, notes)
        self.observations = objective.observations
        self.target, self.title = target, title

    def predict(self, x: Any) -> Any:
        """The curve at `x`, in the form that the fit was given. One column may be an array."""
        return self.observations.curve.at(x).values(self.result.theta)[()]

    def band(self, x: Any) -> tuple[Array, Array]:
        """The low and the high end of a 95% interval for the curve at each `x`."""
        curve, theta, clip = self.observations.curve.at(x), self.result.theta, self._objective.clip
        middle = curve.values(theta)
        variance = np.full_like(middle, np.nan if self._spread.unknown.all() else 0)
        for row in self._spread.root[np.isfinite(self._spread.root).all(axis=1)]:
            # A difference to each side for each parameter, so that a bound stops only one of them.
            change = np.zeros_like(middle)
            for i in np.flatnonzero(row).tolist():
                step = max(_BAND_STEP * abs(row[i]), 1e3 * np.spacing(abs(theta[i])))
                ahead, behind = (
                    clip(theta + k * (np.arange(row.size) == i)) for k in (step, -step)
                )
                change += (
                    row[i] * (curve.values(ahead) - curve.values(behind)) / (ahead - behind)[i]
                )
            variance += change**2
        half = quantile(self._spread.freedom) * np.sqrt(variance)
        return middle - half, middle + half

    def _heading(self) -> str:
        name = "sum of squares" if self.observations.sigma is None else "chi-square"
        return f"{name} {self.result.loss:.6g} on {count(self.observations.y.size, 'row')}"

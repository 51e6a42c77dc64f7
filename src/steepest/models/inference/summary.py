"""The table of coefficients, for a terminal and for a notebook."""

import math
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from ...base.arrays import Array
from ...base.messages import count, listed, printable
from ...base.tables import html_table, text_table
from ...data.encoding import open_source
from ...data.threads import own_threads
from ...descent.result import Status
from ...objective.penalty import Penalty
from ...objective.problem import Problem
from ...objective.statistics import measure
from ..fitted import Fit
from .errors import Errors, count_rows, quality, standard_errors, why_no_errors

_LEVEL = 0.95
# A longer table shows its first rows. The arrays hold them all.
_SHOWN_ROWS = 200
_LABELS = {
    "r_squared": "R²",
    "rmse": "root mean squared error",
    "deviance_explained": "deviance explained",
}


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Coefficients with their uncertainty, the intercept first.

    Attributes:
        names: One for each coefficient. With three or more classes, they read "class: name".
        coef: The coefficients, in the user's units.
        stderr: Standard errors, or None where they would be invalid. `notes` says why.
        pvalue: Two-sided p-values, or None.
        conf_int: A row of lower and upper 95% limits for each coefficient, or None.
        quality: Measures of fit by name, such as "r_squared" or "deviance_explained".
        status: How the descent ended.
        notes: What a encoder of the table should know.
    """

    title: str
    names: list[str]
    coef: Array
    status: Status
    ending: str
    notes: list[str]
    quality: dict[str, float] = field(default_factory=dict)
    stderr: Array | None = None
    pvalue: Array | None = None
    conf_int: Array | None = None

    def _cells(self) -> list[list[str]]:
        columns = {"coefficient": (self.coef, ".6g")}
        if self.stderr is not None and self.pvalue is not None and self.conf_int is not None:
            columns |= {"std. error": (self.stderr, ".4g"), "p-value": (self.pvalue, ".2g")}
            columns |= {
                "95% from": (self.conf_int[:, 0], ".4g"),
                "to": (self.conf_int[:, 1], ".4g"),
            }
        rows = [
            [name, *(_cell(values[k], form) for values, form in columns.values())]
            for k, name in enumerate(self.names[:_SHOWN_ROWS])
        ]
        return [["", *columns], *rows]

    def _remarks(self) -> list[str]:
        measures = [
            f"{value:,} rows" if name == "rows" else f"{_LABELS.get(name, name)} {value:.6g}"
            for name, value in self.quality.items()
        ]
        hidden = len(self.names) - _SHOWN_ROWS
        lines = [f"... and {count(hidden, 'more coefficient')}"] * (hidden > 0)
        lines += [", ".join(measures)] * bool(measures)
        return [printable(line) for line in (*lines, self.ending, *self.notes)]

    def __repr__(self) -> str:
        table = text_table(self._cells())
        return "\n".join([printable(self.title), "", table, "", *self._remarks()])

    def _repr_html_(self) -> str:
        remarks = "".join(f"<p>{escape(line)}</p>" for line in self._remarks())
        # The classes keep MathJax from reading a name with dollar signs as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.title)}</b></p>'
            f"{html_table(self._cells())}{remarks}</div>"
        )


def _cell(value: float, form: str) -> str:
    return "" if math.isnan(value) else format(value + 0.0, form)


def summarise(
    fit: Fit, user: Array, owner: str, data: tuple[Any, Any, Any] | None, n_jobs: int | None
) -> Summary:
    """`user` is the whole theta in the user's units, and `data` is X, y and the weights."""
    result, notes, measures = fit.result, _notes(fit), {}
    errors: Errors | str | None = why_no_errors(fit)
    if data is None:
        errors = errors or "they need the rows, as in summary(X, y)"
    else:
        with own_threads(n_jobs) as threads:
            source, _ = open_source(fit.encoder(owner), *data, threads)
            statistics = measure(source, fit.loss, fit.schema)
            problem = Problem.of(source, fit.loss, fit.terms, fit.schema, statistics)
            problem = replace(problem, penalty=Penalty(*np.zeros((2, len(problem.free)))))
            point = problem.evaluate(problem.from_user(user))
            counts = count_rows(problem, point.theta)
            measures = quality(problem, point, counts)
            errors = errors or standard_errors(fit, problem, point, counts)
        if constant := fit.schema.labels(
            fit.listing.columns[~problem.free[1 + fit.listing.columns]]
        ):
            notes.append(f"Constant in these rows, so without an effect: {listed(constant)}.")
        if counts.fractional and isinstance(errors, Errors):
            notes.append("Weights are not whole numbers, so they are read as each row's precision.")
    shown = fit.listing.shown[0 if fit.terms.fit_intercept else 1 :]
    names = np.reshape(np.array(result.names, object), (len(user), -1))[:, -len(shown) :]
    contrasts = len(user) > 1 and not fit.alpha

    def reported(theta: Array) -> Array:
        theta = theta[..., 1:, :] - theta[..., :1, :] if contrasts else theta
        return theta[..., shown].reshape(*theta.shape[:-2], theta.shape[-2] * len(shown))

    if contrasts and fit.classes is not None:
        notes.append(f"Each class is compared with the first, {fit.classes.tolist()[0]!r}.")
    coef, uncertainty = reported(user), {}
    if isinstance(errors, Errors):
        stderr = np.linalg.norm(reported(errors.roots), axis=0)
        stderr[stderr == 0] = np.nan  # A coefficient that was not fitted.
        with np.errstate(divide="ignore", invalid="ignore"):
            pvalue = 2 * stdtr(errors.freedom, -np.abs(coef / stderr))
        margin = stdtrit(errors.freedom, (1 + _LEVEL) / 2) * stderr
        limits = np.column_stack([coef - margin, coef + margin])
        uncertainty = {"stderr": stderr, "pvalue": pvalue, "conf_int": limits}
    else:
        notes.append(f"No standard errors: {errors}.")
    ending = f"{result.status} after {count(fit.passes, 'pass')}. {result.message}"
    listing = names[int(contrasts) :].ravel().tolist()
    return Summary(
        _title(fit), listing, coef, result.status, ending, notes, measures, **uncertainty
    )


def _title(fit: Fit) -> str:
    return f"{fit.loss.title} regression" + (f" of {fit.target}" if fit.target else "")


def _notes(fit: Fit) -> list[str]:
    terms, schema, notes = fit.terms, fit.schema, []
    if fit.alpha:
        units = "standardised coefficients" if terms.standardize else "the coefficients as they are"
        notes.append(f"Penalty: alpha {fit.alpha:.4g} and l1_ratio {terms.l1_ratio:g}, on {units}.")
    if fit.loss.robust:
        notes.append(f"Residuals beyond {fit.loss.delta:.6g} count in proportion, not squared.")
    if terms.offset is not None:
        notes.append(
            f"{schema.labels(np.array([terms.offset]))[0]!r} is an offset: its coefficient is 1."
        )
    if dropped := terms.dropped(schema):
        notes.append(f"Other levels are compared with {listed(schema.labels(np.array(dropped)))}.")
    return notes

"""`fit_curve` and `fit_likelihood`."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..base.arrays import EPSILON, Array, Mask
from ..base.checks import one_of, whole_number
from ..base.messages import count, listed
from ..base.options import option, setting
from ..calculus.bounds import limits_of
from ..calculus.function import as_formula
from ..calculus.layout import PointLayout, real_array
from ..calculus.names import position
from ..data.vectors import refuse_other_order
from ..descent.result import GradientDescentResult, Status, warn_if_failed
from ..functions.objective import Objective
from ..functions.progress import delayed_progress, showing_progress
from ..functions.run import run
from ..inference.choice import ERROR_CHOICES
from ..objective.losses import LOSSES, Loss
from .curve import Curve, as_table
from .equals import are_tied
from .errors import ParameterErrors, is_exact, no_errors, of_likelihood, of_squares
from .fits import CurveFit, ParameterFit
from .function import PythonCurve, parameters_of
from .groups import GroupedCurve
from .observations import Observations, finite, read_sigma, read_vector
from .squares import SumOfSquares
from .starting import begin, described
from .whitening import is_on_plateau

_LOSSES = ("squared", "huber", "poisson", "gamma")
_VAGUE = 1e4  # A standard error of so many times a parameter's size may be that of a plateau.
_SAME = 1e-2  # Estimates within this many standard errors are the same.
_NOT_CONVERGED = "the fit did not converge"
# A parameter may be known to many digits, as a Unix time is. So noise ends a fit, and this seldom.
_TOL = 1e-14
_VANISHED = 1e-295
_MOST_STEPS = 2000  # NIST's hardest starts take a few hundred.


def fit_curve(
    f: Any,
    x: Any,
    y: Any = None,
    start: Any = None,
    *,
    loss: str = "squared",
    sigma: Any = None,
    bounds: Any = None,
    errors: str = "auto",
    random_state: int = 0,
) -> CurveFit:
    """Fit a curve, with or without starting values.

    Args:
        f: A formula such as `"a*exp(-t/tau) + c"`, whose names are columns of `x` or else
            parameters. `a[lot]` has a value for each group in the column `lot`. Or a Python
            function `f(x, *parameters)`.
        x: A frame or a mapping of columns; or one array, which a formula calls `x`.
        y: The measured values, or the name of their column. A formula may name them on its left
            side instead, as in `"signal = a*exp(-t/tau)"`.
        start: A mapping from some of the parameters to values, or a value or None for each in
            order. The rest are searched for.
        loss: `"squared"`; `"huber"` for outliers; `"poisson"` for counts, as in a histogram; or
            `"gamma"` for noise in proportion to the curve.
        sigma: The standard deviation of `y`: one number, one for each row, or a column's name.
        bounds: Limits on the parameters, in the forms that `minimize` takes.
        errors: `"classical"`, `"robust"`, or `"auto"` for robust errors only where the residuals
            contradict the classical ones.
        random_state: The seed of the search.

    Returns:
        The estimates with their errors. A fit that does not converge has none, and gives a
        `ConvergenceWarning` with the cause.
    """
    one_of(setting("errors"), errors, ERROR_CHOICES)
    row_loss = LOSSES[one_of(setting("loss"), loss, _LOSSES)]()
    seed = whole_number(setting("random_state"), random_state, least=0)
    refuse_other_order({"x": x, "y": y, "sigma": sigma})
    curve, target, name, notes = _curve_and_target(f, x, y, start)
    observations = _observations(curve, target, name, sigma, x, row_loss)
    if isinstance(curve, GroupedCurve):
        start, bounds = curve.spelt_out(start), curve.spelt_out(bounds)
    given = _start(start, curve.parameters)
    lower, upper = _limits(bounds, curve.parameters)
    if target.size < (fitted := int(np.sum(lower < upper))):
        raise ValueError(
            f"{count(fitted, 'parameter')} cannot be fitted to {count(target.size, 'row')}."
        )
    if isinstance(curve, GroupedCurve):
        curve.refuse_short_groups(lower < upper)
    for i in np.flatnonzero((given < lower) | (given > upper)):
        raise ValueError(f"The start of {curve.parameters[i]} is outside its bounds.")
    given = np.where(lower == upper, lower, given)
    with delayed_progress() as show:
        objective, beginning = begin(observations, given, np.array([lower, upper]).T, seed, show)
    if not math.isfinite(objective.function.start_value):
        row = int(np.isfinite(observations.squares_at(objective.start)).argmin())
        fault = (
            "negative"
            if curve.values(objective.start)[row] < 0 and row_loss.link.multiplicative
            else "not finite"
        )
        raise ValueError(f"At the start, the curve is {fault} in row {row} (counting from 0).")
    result, uncertainty = _descend(objective, errors)
    result = _warned(result)
    if row_loss.robust:
        delta = objective.observations.loss.parameter
        notes.append(f"Residuals beyond {delta:.6g} count in proportion, not squared.")
    if not (result.converged or np.isnan(given).any()):
        notes.append(f"Leave out {setting('start')}, and one is searched for.")
    labels = name, str(getattr(f, "__name__", f)).replace("<lambda>", "")
    others, remarks = [], [*beginning.support, *beginning.rival] if result.converged else []
    for theta in beginning.equals if result.converged else ():
        other = SumOfSquares(objective.observations, theta, np.c_[lower, upper])
        theirs, their_errors = _descend(other, uncertainty.covariance.errors)
        if (differing := _differing(objective, result, uncertainty, theirs)).any():
            others.append(CurveFit(other, theirs, their_errors, notes, *labels))
            values = described(np.array(result.names)[differing].tolist(), theirs.theta[differing])
            remarks.append(
                f"An equally good fit has {values}. The rows cannot choose, but bounds can."
            )
    fit = CurveFit(objective, result, uncertainty, notes + remarks, *labels)
    fit.others = others
    return fit


def _observations(
    curve: Curve, y: Array, name: str, sigma: Any, x: Any, loss: Loss
) -> Observations:
    if loss.link.multiplicative:
        if sigma is not None:
            raise ValueError(
                f"{option('loss', loss.name)} sets the noise, so give no {setting('sigma')}."
            )
        if y.min() < loss.targets.least:
            needs = "counts from 0 up" if loss.known_dispersion else "numbers above 0"
            raise ValueError(
                f"{name} is {y.min():g} in row {y.argmin()} (counting from 0), but "
                f"{option('loss', loss.name)} needs {needs}."
            )
    return Observations(curve, y, None if sigma is None else read_sigma(sigma, x, y.size), loss)


def _descend(objective: SumOfSquares, errors: str) -> tuple[GradientDescentResult, ParameterErrors]:
    """The descent from the objective's start, and the errors where it ends."""
    with showing_progress(objective):
        result = _within_floats(run(objective, max_iter=_MOST_STEPS, tol=_TOL))
    if result.converged and (rows := objective.observations.impossible(result.theta)).size:
        message = (
            f"The curve is 0 in row {rows[0]} (counting from 0) and y is not, which this loss "
            "rules out. Add a background to the curve, or drop the row."
        )
        result = replace(result, status=Status.STALLED, message=message)
    theta = result.theta
    result = replace(result, point=dict(zip(result.names, theta.tolist(), strict=True)))
    if result.converged:
        with np.errstate(all="ignore"):
            uncertainty = of_squares(objective, theta, result.loss, errors)
        vague = uncertainty.unknown | (uncertainty.stderr > _VAGUE * objective.size(theta))
        if (
            not vague.any()
            or is_exact(objective, result.loss)
            or not is_on_plateau(objective, theta)
        ):
            return result, uncertainty
        names = listed(np.array(result.names)[vague], spell=str)
        message = (
            f"The curve has levelled off in {names}: this is a plateau, and there may be no best "
            "fit. Start elsewhere, or give bounds."
        )
        result = replace(result, status=Status.STALLED, message=message)
    return result, no_errors(theta.size, _NOT_CONVERGED)


def _differing(
    objective: SumOfSquares,
    result: GradientDescentResult,
    errors: ParameterErrors,
    other: GradientDescentResult,
) -> Mask:
    """The parameters in which another fit differs, if it is as good and they are determined."""
    tied = are_tied(objective.observations, other.loss, result.loss)
    least = np.fmax(_SAME * errors.stderr, math.sqrt(EPSILON) * objective.size(result.theta))
    return np.asarray(
        (abs(other.theta - result.theta) > least) & ~errors.level & tied & other.converged
    )


def fit_likelihood(
    negative_log_likelihood: Any,
    start: Any,
    *,
    gradient: Callable[..., Any] | bool | None = None,
    bounds: Any = None,
) -> ParameterFit:
    """Maximum-likelihood estimates, with errors from the curvature.

    The arguments are those of `minimize`. The function must be the sum over all observations, and
    not their mean.
    """
    objective = Objective(negative_log_likelihood, start, gradient=gradient, bounds=bounds)
    with showing_progress(objective):
        result = _warned(run(objective, tol=_TOL))
    if not result.converged:
        return ParameterFit(objective, result, no_errors(result.theta.size, _NOT_CONVERGED))
    return ParameterFit(objective, result, of_likelihood(objective, result.theta))


def _within_floats(result: GradientDescentResult) -> GradientDescentResult:
    """A fit that ends where a factor is about to underflow was stopped by that, not by the rows."""
    vanished = (result.theta != 0) & (abs(result.theta) < _VANISHED)
    if not (vanished.any() and result.loss):
        return result
    message = (
        f"{result.names[vanished.argmax()]} has shrunk to the limit of floats, so there may be no "
        "best fit. Measure x from a nearer origin, or give bounds."
    )
    return replace(result, status=Status.STALLED, message=message)


def _warned(result: GradientDescentResult) -> GradientDescentResult:
    if result.status is Status.MAX_ITER:
        message = (
            f"Not converged after {count(result.iterations, 'step')}. The data may not determine "
            "every parameter: fix or bound one, or start elsewhere."
        )
        result = replace(result, message=message)
    warn_if_failed(result)
    return result


def _limits(bounds: Any, parameters: tuple[str, ...]) -> tuple[Array, Array]:
    """Bounds in the forms of `minimize`, or as the `(lows, highs)` of SciPy's `curve_fit`."""
    if bounds is None:
        return np.full(len(parameters), -np.inf), np.full(len(parameters), np.inf)
    layout = PointLayout.of(dict.fromkeys(parameters, 0.0), "start")
    if isinstance(bounds, tuple) and [np.size(side) for side in bounds] == [layout.size] * 2:
        if layout.size != 2:
            bounds = list(zip(*map(np.ravel, bounds), strict=True))
        elif all(None not in pair and pair[0] < pair[1] for pair in zip(*bounds, strict=True)):
            raise ValueError(
                "bounds may be a pair for each parameter, or the lows and then the highs. Give "
                f"them by name, as in {{{parameters[0]!r}: (low, high)}}."
            )
    return limits_of(bounds, layout)


def _curve_and_target(f: Any, x: Any, y: Any, start: Any) -> tuple[Curve, Array, str, list[str]]:
    """The curve, the values to fit, their name, and notes on the formula."""
    target = None if y is None else read_vector("y", y, x)
    name = y if isinstance(y, str) else str(getattr(y, "name", None) or "y")
    curve: Curve | None = None
    notes = []
    if isinstance(f, str) or as_formula(f):
        from .equation import equation_of

        table = as_table(x, None if target is None else target.size)
        if target is not None and isinstance(f, str):
            f = re.sub(r"^\s*[yf](\(x\))?\s*[=~]", "", f)  # That only names the y that is given.
        declared = tuple(start) if isinstance(start, Mapping) else ()
        equation = equation_of(f, tuple(table.keys), declared)
        curve, notes = equation.curve(table), equation.notes()
        if equation.left and target is not None:
            raise ValueError("The formula has a left side, so give no y.")
        if equation.left:
            target, name = equation.target_values(table), equation.target
    if target is None:
        raise ValueError("Name the measured column on the formula's left side, as in y = a*x + b.")
    if not target.size:
        raise ValueError("There are no rows.")
    if np.squeeze(target).ndim > 1:
        raise ValueError(f"{name} has the shape {target.shape}. Flatten it and x, as with ravel().")
    target = finite(name, target.ravel(), target.size)
    curve = curve or PythonCurve(f, x, target.size, parameters_of(f, start))
    if not (isinstance(curve, PythonCurve) and curve.is_named):
        for column_name, values in curve.inputs().items():
            finite(column_name, values, target.size)
    return curve, target, name, notes


def _start(start: Any, parameters: tuple[str, ...]) -> Array:
    """A value for each parameter, or NaN where it has none."""
    given = np.full(len(parameters), np.nan)
    if start is None:
        return given
    if not hasattr(start, "items"):
        values = np.ravel(np.array(start, dtype=object))
        if values.size != given.size:
            names = listed(parameters, spell=str)
            raise ValueError(f"{setting('start')} needs a value for each of: {names}.")
        start = dict(enumerate(values))
    for name, value in start.items():
        if value is not None:
            given[position(name, parameters)] = number = real_array(setting("start"), value)
            if not np.isfinite(number):
                raise ValueError(f"{setting('start')} must be finite, not {value}.")
    return given

"""The derivative of a function of one variable."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from ..base.arrays import EPSILON, Array
from ..base.checks import whole_number
from ..base.messages import warn
from .differences import CHUNK, Derivative, Elementwise, Separable, differentiate, weights
from .function import as_formula
from .layout import real_array
from .names import variable_list

_MOST_POINTS = 101  # Weights are exact fractions, whose cost grows with the cube of this.
_MOST_NUMERIC_ORDER = 10  # Beyond it, no step leaves a correct digit.


def derivative(
    func: Any,
    x0: Any,
    dx: Any = None,
    n: int = 1,
    args: Any = (),
    order: int = 3,
    *,
    full_output: bool = False,
) -> Any:
    """The `n`-th derivative of a function of one variable.

    Args:
        func: A Python function, a formula or a SymPy expression.
        x0: A point, or an array of points.
        dx: The spacing of a plain central difference, as in `scipy.misc.derivative`. By default a
            formula is differentiated exactly, and the step for a Python function is chosen for it.
        n: Which derivative.
        args: Further arguments for `func`.
        order: The odd number of points in the difference, when `dx` is given.
        full_output: Return the pair `(value, error)`.

    Returns:
        A number, or an array for an array of points; complex if the value of `func` is. Without
        `dx` it is NaN, with a warning, where there is no derivative.
    """
    n = whole_number("n", n, least=0)
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    if whole_number("order", order) % 2 == 0 or order > _MOST_POINTS:
        raise ValueError(
            f"order must be an odd number of points up to {_MOST_POINTS}, not {order}."
        )
    formula = as_formula(func)
    if formula and (args or len(formula.variables) > 1):
        raise ValueError(
            "derivative takes a formula of one variable and no args. Use partial_derivative for "
            f"one of: {variable_list(formula.variables)}."
        )
    x = real_array("x0", x0)
    if formula and not formula.variables:
        formula = type(formula)(formula, ["x"])
    f, value = _on_arrays(formula or (lambda x: func(x, *args)), x)
    if dx is not None:
        fixed = _central(f, x, value, real_array("dx", dx), n, order)
        if not full_output:
            return fixed if np.ndim(fixed) else np.asarray(fixed).item()
    if not formula and n > _MOST_NUMERIC_ORDER:
        raise ValueError(f"n can be at most {_MOST_NUMERIC_ORDER} for a Python function.")
    if np.iscomplexobj(value):
        real = _measured(lambda x: np.real(f(x)), x, np.real(value), n)
        imaginary = _measured(lambda x: np.imag(f(x)), x, np.imag(value), n)
        error = np.hypot(real.error, imaginary.error)
        best = Derivative(real.value + 1j * imaginary.value, error)
    else:
        best = _measured(f, x, value, n, formula.exact([0], [x], n)[0] if formula else np.nan)
    shape = np.shape(value)
    if dx is not None:
        best = Derivative(np.ravel(fixed), abs(np.ravel(fixed) - best.value) + best.error)
    else:
        gaps = np.broadcast_to(x, shape).ravel()[np.isnan(best.value)]
        warn_of_gaps([f"at {point:g}" for point in gaps])
    parts: list[Any] = [part.reshape(shape) if shape else part.item() for part in best]
    return Derivative(*parts) if full_output else parts[0]


def _measured(
    f: Callable[[Any], Any], x: Array, value: Any, n: int, exact: Any = np.nan
) -> Derivative:
    """The derivative of a real function, flat, with one entry for each of its value's."""
    value = _real(value)
    points = np.broadcast_to(x, value.shape).ravel()
    known = np.broadcast_to(exact if n else value, value.shape).ravel()
    flat = value.ravel()
    is_long = n and x.size == flat.size > CHUNK and np.isnan(known).any()
    if is_long and _is_separable(f, points, flat):
        return complete(known, Separable(partial(_where_asked, f)), points, flat, n)
    return complete(known, _elementwise(f, x, value.shape), points, flat, n)


def _is_separable(f: Callable[[Any], Any], x: Array, value: Array) -> bool:
    """Whether `f` gives the same values on parts of `x`. One with a parameter by point does not."""
    chunks = [slice(start, start + CHUNK) for start in range(0, x.size, CHUNK)]
    with suppress(Exception), np.errstate(all="ignore"):
        return all(np.array_equal(_real(f(x[c])), value[c], equal_nan=True) for c in chunks)
    return False


def _where_asked(f: Callable[[Any], Any], points: Array) -> Array:
    """`f` at the points that are not NaN."""
    if not math.isnan(points.min()):
        return _at_each(f, points)
    asked, values = ~np.isnan(points), points.copy()
    values[asked] = _at_each(f, points[asked]) if asked.any() else math.nan
    return values


def _at_each(f: Callable[[Any], Any], points: Array) -> Array:
    values = _real(tried(f, points))
    if values.shape != points.shape:  # One point outside the domain has spoilt the call for all.
        return np.array([_real(tried(f, point)) for point in points.flat])
    return values


def complete(exact: Array, f: Elementwise, x: Array, value: Array, n: int = 1) -> Derivative:
    """Exact derivatives where they are known, and numeric ones where `exact` is NaN."""
    known = ~np.isnan(exact)
    if known.all() or not n:
        return Derivative(exact.copy(), EPSILON * abs(exact))
    numeric = differentiate(f, np.where(known, np.nan, x), value, n)
    return Derivative(
        np.where(known, exact, numeric.value), np.where(known, EPSILON * abs(exact), numeric.error)
    )


def warn_of_gaps(places: list[str]) -> None:
    """Say where a derivative is NaN, if anywhere."""
    if places:
        warn(
            f"There is no derivative {variable_list(places)}: the function has a kink, a jump or "
            "an infinite slope there, or is undefined or too noisy. The result is NaN."
        )


def tried(f: Callable[[Any], Any], x: Any) -> Any:
    """`f` at a point of our own choosing, which it may refuse as outside its domain."""
    try:
        return f(x)
    except (ValueError, ArithmeticError, AssertionError):
        return math.nan


def _real(value: Any) -> Array:
    """Where a real function turns complex, it has left its domain."""
    if np.iscomplexobj(value):
        value = np.where(np.imag(value), np.nan, np.real(value))
    return real_array("The value that func returns", value)


def _on_arrays(f: Callable[[Any], Any], x: Array) -> tuple[Callable[[Any], Any], Any]:
    """`f` in a form that takes an array like `x`, and its value there."""

    def whole(points: Any) -> Any:
        return f(np.array(points) if np.ndim(points) else float(points))

    if not x.ndim:
        return whole, whole(x)
    try:
        if np.shape(value := whole(x))[-x.ndim :] == x.shape:
            return whole, value
    except (TypeError, ValueError):
        pass  # It takes only scalars. If the fault is another, it comes up again below.

    def each(points: Any) -> Any:
        return np.reshape([whole(point) for point in np.ravel(points)], np.shape(points))

    return each, each(x)


def _elementwise(f: Callable[[Any], Any], x: Array, shape: tuple[int, ...]) -> Elementwise:
    """One function of one variable for each entry of the value."""
    shared = cache(lambda point: np.broadcast_to(_real(tried(f, point)), shape).ravel())

    def batch(points: Array) -> Array:
        if not x.ndim:
            return np.array([p if np.isnan(p) else shared(p)[i] for i, p in enumerate(points)])
        if shape != x.shape:
            raise ValueError("For an array of points, func must return one number for each.")
        asked = np.where(np.isnan(points), x.ravel(), points).reshape(shape)
        return np.where(np.isnan(points), np.nan, _at_each(f, asked).ravel())

    return batch


def _central(f: Callable[[Any], Any], x: Array, value: Any, dx: Array, n: int, order: int) -> Any:
    """The textbook difference, summed in the order that SciPy used."""
    if not (np.isfinite(dx).all() and dx.all()):
        raise ValueError(f"dx must be finite and not zero, not {dx}.")
    if order <= n:
        raise ValueError(f"order must be at least {n + 1 + n % 2} for n={n}, not {order}.")
    nodes = range(-(order // 2), order // 2 + 1)
    terms = zip(weights(nodes, n), nodes, strict=True)
    return sum(w * np.asarray(f(x + k * dx) if k else value) for w, k in terms if w) / dx**n

"""What is minimised: a function of one flat array, inside its bounds, with a gradient."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from ..base.arrays import EPSILON, Array, Mask
from ..calculus.bounds import limits_of
from ..calculus.derivatives import tried
from ..calculus.function import Function

# The relative step at which a central difference balances truncation against rounding.
_DIFFERENCE = EPSILON ** (1 / 3)
# A difference of values has about four digits once it is this many times their rounding.
_RESOLVED = 1e4
#: Among more variables than this, a random start puts some of them near zero by chance.
SEVERAL = 10
_MOST_RESIZES = 6  # For speed. An examination chooses better steps later.


class Evaluation(NamedTuple):
    """A place, with the value and the gradient there."""

    x: Array
    value: float
    gradient: Array


class Objective:
    """Any accepted `f`, with the start that fixes its form.

    Attributes:
        names: One name for each entry of the flat array.
        start: The start, flat.
        sign: -1 to maximise. `value` and `gradient` are those of `sign * f`.
        first_size: The size of each variable's start, or 1 where that is zero.
        typical: That size, raised wherever the function turns out to need longer moves.
        steps: The steps of finite differences, once the function has been measured.
        saw_minus_infinity: Whether f was so at some point, which marks a pole.
        watch: Sees every value.
        is_exact: Whether one with `known_noise` has a gradient that values need not confirm.
    """

    is_exact = False

    def __init__(
        self,
        f: Any,
        start: Any,
        *,
        gradient: Any = None,
        args: Any = (),
        bounds: Any = None,
        sign: float = 1.0,
    ) -> None:
        self.function = Function(f, start, gradient, args)
        self.names, self.start, self.sign = self.function.names, self.function.start, sign
        self.set_bounds(*limits_of(bounds, self.function.layout))
        self.steps: Array | None = None
        self._curvatures = np.zeros(self.start.size)
        self.watch: Callable[[float], None] | None = None
        self._first: Evaluation | None = None
        self.saw_minus_infinity = self._probing = False

    def set_bounds(self, lower: Array, upper: Array) -> None:
        """Take these bounds, which also limit the size of a variable that starts at zero."""
        self.lower, self.upper, room = lower, upper, upper - lower
        self.bounded = bool(np.isfinite(lower).any() or np.isfinite(upper).any())
        for i in np.flatnonzero(self.clip(self.start) != self.start)[:1] if self.bounded else ():
            raise ValueError(
                f"start is outside the bounds: {self.names[i]} = {self.start[i]:g} is not in "
                f"[{lower[i]:g}, {upper[i]:g}]."
            )
        self.typical = np.where(self.start, abs(self.start), np.where(room, np.fmin(room, 1), 1))
        self.first_size = self.typical.copy()

    def __copy__(self) -> Self:
        """A copy whose runs leave this one as it is."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), typical=self.typical.copy(), steps=None)
        clone._curvatures = self._curvatures.copy()
        return clone

    def started_at(self, x: Array) -> "Objective":
        """The same function from another start, where it is finite."""
        clone = copy.copy(self)
        clone.start, clone.saw_minus_infinity = x, False
        clone._first = clone.point(x)
        return clone

    def pinned(self, i: int, place: float) -> "Objective":
        """The same function with one variable held."""
        clone = copy.copy(self)
        held = np.arange(self.start.size) == i
        clone.lower, clone.upper = (
            np.where(held, place, ends) for ends in (self.lower, self.upper)
        )
        clone.bounded = True
        clone.steps = copy.copy(self.steps)
        return clone

    @property
    def has_cheap_gradient(self) -> bool:
        """Whether a gradient is exact, and costs about as much as a value."""
        return self.function.has_gradient

    def hessian_guess(self, point: Evaluation) -> Array:
        """What the descent has already measured: here, the diagonal, from its differences."""
        return np.diag(self._curvatures)

    def known_noise(self, point: Evaluation) -> float | None:
        """A change too small to matter, for a function whose gradient is sharper than that."""
        return None

    def structured_steps(self, point: Evaluation, noise: float) -> Iterator[Evaluation] | None:
        """Steps that use the objective's structure, as Gauss-Newton steps do, if it has any."""
        return None

    @contextmanager
    def probing(self) -> Iterator[None]:
        """Off the path, `f` may refuse a point in its own words without ending the run."""
        before, self._probing = self._probing, True
        try:
            yield
        finally:
            self._probing = before

    def clip(self, x: Array) -> Array:
        """The nearest point inside the bounds."""
        return np.clip(x, self.lower, self.upper) if self.bounded else x

    def free(self, point: Evaluation) -> Mask:
        """Which variables no bound holds back."""
        if not self.bounded:
            return np.ones(point.x.size, dtype=bool)
        return ~self.blocked(point.x, -point.gradient)

    def blocked(self, x: Array, direction: Array) -> Mask:
        """Which variables a bound keeps from moving in a direction."""
        return ((x <= self.lower) & (direction <= 0)) | ((x >= self.upper) & (direction >= 0))

    def room(self, x: Array) -> Array:
        """The distance from each variable to its nearer bound."""
        return np.minimum(x - self.lower, self.upper - x)

    def roomy_side(self, x: Array, random: np.random.Generator) -> Array:
        """For each variable, 1 or -1 toward its farther bound, and at random if there is none."""
        above, below = self.upper - x, x - self.lower
        return np.where(np.where(above == below, random.random(x.size) < 0.5, above > below), 1, -1)

    def size(self, x: Array) -> Array:
        """The scale of each variable near `x`."""
        return np.maximum(abs(x), self.typical)

    def growth(self, x: Array) -> Array:
        """How many times its first size each variable is, or among many, the median variable's."""
        usual = np.median(abs(x)) if x.size > SEVERAL else 0.0
        return np.asarray(abs(x) / np.maximum(self.first_size, usual))

    def value(self, x: Array) -> float:
        """The function at the nearest point inside the bounds, and NaN where it is not finite."""
        x = self.clip(x)
        value: float = self.sign * (
            tried(self.function.value, x) if self._probing else self.function.value(x)
        )
        if self.watch:
            self.watch(value)
        self.saw_minus_infinity |= value == -math.inf
        return value if math.isfinite(value) else math.nan

    @np.errstate(all="ignore")
    def gradient(self, x: Array, value: float | None = None) -> Array:
        """The gradient: exact, supplied or by differences. Pass `value` if it is known."""
        x = self.clip(x)
        if self.function.has_gradient:
            gradient = self.sign * self.function.given_gradient(x)
            # That of sqrt(x) is infinite at 0, where a difference still tells which way is down.
            if np.isfinite(gradient).all():
                return gradient
        else:
            gradient = np.full(x.size, np.nan)
        if not math.isnan(here := self.value(x) if value is None else value):
            steps = self.steps
            if steps is None:
                steps = _DIFFERENCE * np.maximum(abs(x), self.typical / 100)
            steps = np.maximum(steps, 8 * np.spacing(abs(x)))
            for i in (~np.isfinite(gradient)).nonzero()[0].tolist():
                gradient[i] = self._difference(x, here, i, steps.item(i))
        return gradient

    def point(self, x: Array) -> Evaluation:
        """Evaluate the nearest point inside the bounds."""
        x = self.clip(x)
        value = self.value(x)
        return Evaluation(
            x, value, np.full(x.size, np.nan) if math.isnan(value) else self.gradient(x, value)
        )

    def first_point(self) -> Evaluation:
        """Evaluate the start, which must be inside the function's domain."""
        if self._first:
            return self._first
        value = self.sign * self.function.start_value
        if not math.isfinite(value):
            raise ValueError(
                f"f is not finite at the start: it is {self.sign * value}. Start elsewhere."
            )
        self._first = Evaluation(self.start.copy(), value, self.gradient(self.start, value))
        return self._first

    def _difference(self, x: Array, value: float, i: int, step: float) -> float:
        """The slope along one axis, from a parabola. It is one-sided at a bound or an edge."""
        moved = x.copy()
        here, low, high = x.item(i), self.lower.item(i), self.upper.item(i)

        def chord(offset: float) -> tuple[float, float]:
            moved[i] = there = here + offset
            return there - here, self.value(moved) - value if low <= there <= high else math.nan

        slope = 0.0
        step = min(step, (high - low) / 4)
        for _ in range(_MOST_RESIZES if step else 0):
            (a, rise_a), (b, rise_b) = chord(step), chord(-step)
            if math.isnan(rise_a):
                a, rise_a = chord(-2 * step)
            elif math.isnan(rise_b):
                b, rise_b = chord(2 * step)
            if math.isnan(rise_a + rise_b) or not a * b:
                step /= 100
                continue
            slope = rise_a / a * (b / (b - a)) - rise_b / b * (a / (b - a))
            self._curvatures[i] = 2 * (rise_a / a - rise_b / b) / (a - b)
            resolved = abs(rise_a) + abs(rise_b) > _RESOLVED * EPSILON * abs(value)
            if resolved or self.steps is not None or 100 * step > max(abs(here), self.typical[i]):
                break
            step *= 30
        return slope

"""A curve over fixed rows, as a function of its parameters: a formula or a Python function."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..base.arrays import Array, Index
from ..base.messages import quote
from ..calculus.derivatives import tried
from ..calculus.function import is_domain_error
from .columns import as_table, column, column_names, numbers, take

if TYPE_CHECKING:
    from ..calculus.formula import Formula
    from ..calculus.program import Program

_CHUNK = 32_768  # Values at a time, so that a formula's intermediate arrays stay in the cache.


class Curve(ABC):
    """What `fit_curve` fits. Its values are NaN where it is not defined.

    Attributes:
        parameters: Their names, in the order of `theta`.
        rows: How many values it has.
    """

    parameters: tuple[str, ...]
    rows: int

    @property
    @abstractmethod
    def takes_one_array(self) -> bool:
        """Whether `at` takes a plain array, so that the curve can be drawn along an axis."""

    @abstractmethod
    def values(self, theta: Array) -> Array:
        """The curve on each row."""

    @abstractmethod
    def many(self, thetas: Array) -> Array:
        """The values for each of many guesses, which a function may refuse in any way."""

    @abstractmethod
    def inputs(self) -> dict[str, Array]:
        """The numeric columns that the curve depends on."""

    @abstractmethod
    def at(self, x: Any) -> Self:
        """The same curve over other rows."""

    @abstractmethod
    def take(self, chosen: Index) -> Self:
        """The same curve over some of its rows."""

    def affine(self, thetas: Array, linear: Sequence[int], moves: Array) -> Array:
        """For each guess: its values, and their change as each linear parameter moves."""
        base = self.many(thetas)
        changes = [self.many(thetas + move) - base for move in np.diag(moves)[list(linear)]]
        return np.stack([base, *changes], axis=1)


class FormulaCurve(Curve):
    """A formula whose variables are the parameters, and then the columns.

    Attributes:
        columns: By their names in the user's table.
    """

    def __init__(self, formula: "Formula", columns: dict[Any, Array]) -> None:
        self.formula = formula
        self.parameters = formula.variables[: -len(columns)]
        self._programs: dict[tuple[int, ...], Program] = {}  # Copies share them.
        self._hold(columns)

    def _hold(self, columns: dict[Any, Array]) -> Self:
        self.columns = dict(zip(columns, np.broadcast_arrays(*columns.values()), strict=True))
        self.rows = next(iter(self.columns.values())).size
        return self

    def _with_slopes(self, chosen: tuple[int, ...]) -> "Program":
        if chosen not in self._programs:
            outputs = [self.formula, *map(self.formula.diff, chosen)]
            self._programs[chosen] = self.formula.program_for(outputs)
        return self._programs[chosen]

    @property
    def takes_one_array(self) -> bool:
        return len(self.columns) == 1

    def inputs(self) -> dict[str, Array]:
        return {str(name): values for name, values in self.columns.items()}

    def at(self, x: Any) -> Self:
        if column_names(x) is None and len(self.columns) == 1:
            return copy.copy(self)._hold(dict.fromkeys(self.columns, numbers("x", x)))
        table = as_table(x, None)
        for name in self.columns.keys() - set(column_names(table) or ()):
            raise ValueError(f"x has no column {quote(name)}, which the formula needs.")
        return copy.copy(self)._hold({name: column(table, name) for name in self.columns})

    def take(self, chosen: Index) -> Self:
        return copy.copy(self)._hold({name: v[chosen] for name, v in self.columns.items()})

    def values(self, theta: Array) -> Array:
        shape = next(iter(self.columns.values())).shape
        pieces = [piece[0] for _, piece in self.chunks(theta, slopes=False)]
        return np.concatenate(pieces or [[]]).reshape(shape)

    def chunks(self, theta: Array, *, slopes: bool) -> Iterator[tuple[slice, Array]]:
        """For each run of rows: the values, and under them the slope by each parameter."""
        program = self._with_slopes(tuple(range(theta.size if slopes else 0)))
        columns = [values.ravel() for values in self.columns.values()]
        for first in range(0, self.rows, _CHUNK):
            rows = slice(first, min(first + _CHUNK, self.rows))
            inputs = [*theta, *(values[rows] for values in columns)]
            piece = _stacked(program.quickly(inputs), (rows.stop - first,))
            if not np.isfinite(piece).all():
                piece = _stacked(program(inputs), piece.shape[1:])
                # The slope of x^b by b is x^b log(x), which tends to 0 where it is not defined.
                piece[1:][np.isnan(piece[1:])] = 0
            yield rows, piece

    def many(self, thetas: Array) -> Array:
        return self.affine(thetas, (), np.zeros(thetas.shape[1]))[:, 0]

    def affine(self, thetas: Array, linear: Sequence[int], moves: Array) -> Array:
        program, found = self._with_slopes(tuple(linear)), []
        for some in np.array_split(thetas, min(len(thetas), 1 + len(thetas) * self.rows // _CHUNK)):
            outputs = program.quickly([*some.T[:, :, None], *self.columns.values()])
            found.append(_stacked(outputs, (len(some), self.rows)).swapaxes(0, 1))
        units: Array = np.r_[1.0, moves[list(linear)]]
        return np.concatenate(found) * units[:, None]


def _stacked(outputs: Sequence[Any], shape: tuple[int, ...]) -> Array:
    stack = np.empty((len(outputs), *shape))
    for i, output in enumerate(outputs):
        stack[i] = output
    return stack


class PythonCurve(Curve):
    """A function `f(x, *parameters)`, which receives `x` in the form that it was given."""

    def __init__(self, f: Callable[..., Any], x: Any, rows: int, parameters: Sequence[str]) -> None:
        self.f, self.rows, self.parameters = f, rows, tuple(parameters)
        self.x = x if column_names(x) is not None else numbers("x", x)
        self._chosen: Index | None = None

    @property
    def takes_one_array(self) -> bool:
        return column_names(self.x) is None and self.x.shape == (self.rows,)

    def inputs(self) -> dict[str, Array]:
        table, found = as_table(self.x, self.rows), {}
        for name in column_names(table) or ():
            with suppress(ValueError):
                if (values := column(table, name)).shape == (self.rows,):
                    found[str(name)] = values
        return found

    def at(self, x: Any) -> Self:
        return type(self)(self.f, x, 0, self.parameters)

    def take(self, chosen: Index) -> Self:
        some = type(self)(self.f, take(self.x, chosen, self.rows), len(chosen), self.parameters)
        some._chosen = chosen if self._chosen is None else self._chosen[chosen]
        return some

    def values(self, theta: Array) -> Array:
        with np.errstate(all="ignore"):
            return self._call(theta)

    def _call(self, theta: Array) -> Array:
        x = self.x.copy() if isinstance(self.x, np.ndarray) else self.x
        try:
            values = self.f(x, *theta)
        except Exception as error:
            if isinstance(error, TypeError | IndexError):
                error.add_note("f is given all of x at once, and then each parameter apart.")
            if not is_domain_error(error):
                raise
            values = np.nan
        if type(values) is np.ndarray and values.dtype == float and values.shape == (self.rows,):
            return values.copy()  # The usual case, which a search meets many thousands of times.
        if np.iscomplexobj(values):
            values = np.where(np.imag(values), np.nan, np.real(values))
        values = numbers("The value that f returns", values)
        if not self.rows or values.shape == (self.rows,):
            return values
        if values.size in (1, self.rows):
            return np.broadcast_to(values.ravel(), self.rows)
        if self._chosen is not None and values.size > self._chosen.max():
            return values.ravel()[self._chosen]  # It takes its rows from elsewhere than x.
        raise ValueError(
            f"f must return a value for each of {self.rows:,} rows, not {values.shape}."
        )

    def many(self, thetas: Array) -> Array:
        with np.errstate(all="ignore"):
            found = [tried(self._call, theta) for theta in thetas]
        return _stacked(found, (self.rows or max(map(np.size, found)),))


def parameters_of(f: Callable[..., Any], start: Any) -> list[str]:
    """The names of the arguments after `x`. One with a default counts if `start` reaches it."""
    keys = list(start.keys()) if hasattr(start, "keys") else []
    given = 0 if start is None or hasattr(start, "keys") else np.size(start)
    try:
        arguments = list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):
        arguments = [inspect.Parameter("p", inspect.Parameter.VAR_POSITIONAL)]
    named = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)][1:]
    reached = [i for i, a in enumerate(named, 1) if a.default is a.empty or a.name in keys]
    names = [a.name for a in named[: max([given, *reached]) or len(named)]]
    if any(a.kind is a.VAR_POSITIONAL for a in arguments):
        if start is None:
            raise ValueError("f does not name its parameters, so give a start that counts them.")
        more = [key for key in keys if key not in names]
        return names + more + [f"p{i}" for i in range(len(names), given)]
    if not names or (len(names) == 1 and given > 1):
        raise ValueError("f must take x and then each parameter apart, as in f(x, a, b).")
    return names

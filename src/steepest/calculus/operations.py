"""The functions that a formula may use: the value, slope and SymPy counterpart of each.

Inside a formula they are undefined SymPy functions. SymPy's own rewrite themselves over the complex
numbers, which changes a formula's domain and can take unbounded time on hostile text.
"""

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy.core.function import AppliedUndef

Expr = Any


class Operation(NamedTuple):
    """One function. `slope` takes its arguments and gives the derivative by each in turn."""

    numeric: Callable[..., Any]
    symbolic: Callable[..., Expr]
    slope: Callable[..., Expr | list[Expr]]
    #: The least and the most arguments.
    arity: tuple[int, int] = (1, 1)


def call(name: str, *arguments: Expr) -> Expr:
    """Apply a function of the table."""
    return sympy.Function(name)(*arguments)


def _special(name: str) -> Callable[..., Any]:
    def numeric(*arguments: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*arguments)

    return numeric


def _extreme(name: str, pair: np.ufunc, symbolic: Callable[..., Expr], sign: int) -> Operation:
    def slope(*arguments: Expr) -> list[Expr]:
        rivals = (arguments[:i] + arguments[i + 1 :] for i in range(len(arguments)))
        return [
            call("heaviside", sign * (u - (call(name, *rest) if rest[1:] else rest[0])))
            for u, rest in zip(arguments, rivals, strict=True)
        ]

    return Operation(lambda *values: reduce(pair, values), symbolic, slope, (2, 50))


def _bell(u: Expr) -> Expr:
    return 2 * call("exp", -(u**2)) / call("sqrt", sympy.pi)


def _logarithm(numeric: np.ufunc, base: int) -> Operation:
    return Operation(
        numeric, lambda u: sympy.log(u, base), lambda u: 1 / (u * call("log", sympy.Integer(base)))
    )


OPERATIONS: dict[str, Operation] = {
    "sqrt": Operation(np.sqrt, sympy.sqrt, lambda u: 1 / (2 * call("sqrt", u))),
    "cbrt": Operation(
        np.cbrt, lambda u: sympy.real_root(u, 3), lambda u: call("cbrt", u) ** -2 / 3
    ),
    "exp": Operation(np.exp, sympy.exp, lambda u: call("exp", u)),
    "expm1": Operation(np.expm1, lambda u: sympy.exp(u) - 1, lambda u: call("exp", u)),
    "log": Operation(np.log, sympy.log, lambda u: 1 / u),
    "log1p": Operation(np.log1p, lambda u: sympy.log(1 + u), lambda u: 1 / (1 + u)),
    "log2": _logarithm(np.log2, 2),
    "log10": _logarithm(np.log10, 10),
    "sin": Operation(np.sin, sympy.sin, lambda u: call("cos", u)),
    "cos": Operation(np.cos, sympy.cos, lambda u: -call("sin", u)),
    "tan": Operation(np.tan, sympy.tan, lambda u: call("cos", u) ** -2),
    "cot": Operation(lambda u: 1 / np.tan(u), sympy.cot, lambda u: -(call("sin", u) ** -2)),
    "sec": Operation(lambda u: 1 / np.cos(u), sympy.sec, lambda u: call("sec", u) * call("tan", u)),
    "csc": Operation(
        lambda u: 1 / np.sin(u), sympy.csc, lambda u: -call("csc", u) * call("cot", u)
    ),
    "asin": Operation(np.arcsin, sympy.asin, lambda u: 1 / call("sqrt", 1 - u**2)),
    "acos": Operation(np.arccos, sympy.acos, lambda u: -1 / call("sqrt", 1 - u**2)),
    "atan": Operation(np.arctan, sympy.atan, lambda u: 1 / (1 + u**2)),
    "atan2": Operation(
        np.arctan2, sympy.atan2, lambda y, x: [x / (x**2 + y**2), -y / (x**2 + y**2)], (2, 2)
    ),
    "sinh": Operation(np.sinh, sympy.sinh, lambda u: call("cosh", u)),
    "cosh": Operation(np.cosh, sympy.cosh, lambda u: call("sinh", u)),
    "tanh": Operation(np.tanh, sympy.tanh, lambda u: call("cosh", u) ** -2),
    "asinh": Operation(np.arcsinh, sympy.asinh, lambda u: 1 / call("sqrt", u**2 + 1)),
    "acosh": Operation(np.arccosh, sympy.acosh, lambda u: 1 / call("sqrt", u**2 - 1)),
    "atanh": Operation(np.arctanh, sympy.atanh, lambda u: 1 / (1 - u**2)),
    "erf": Operation(_special("erf"), sympy.erf, _bell),
    "erfc": Operation(_special("erfc"), sympy.erfc, lambda u: -_bell(u)),
    "gamma": Operation(
        _special("gamma"), sympy.gamma, lambda u: call("gamma", u) * call("polygamma", 0, u)
    ),
    "loggamma": Operation(_special("loggamma"), sympy.loggamma, lambda u: call("polygamma", 0, u)),
    "polygamma": Operation(
        # SciPy takes time in proportion to a negative argument.
        lambda n, u: _special("polygamma")(n, np.where(u < -1e4, np.nan, u))[()],
        sympy.polygamma,
        lambda n, u: [0, call("polygamma", n + 1, u)],
        (2, 2),
    ),
    "abs": Operation(np.abs, sympy.Abs, lambda u: call("sign", u)),
    "sign": Operation(np.sign, sympy.sign, lambda u: 0),
    "floor": Operation(np.floor, sympy.floor, lambda u: 0),
    "ceil": Operation(np.ceil, sympy.ceiling, lambda u: 0),
    "heaviside": Operation(lambda u: np.heaviside(u, 0.5), sympy.Heaviside, lambda u: 0),
    "max": _extreme("max", np.maximum, sympy.Max, 1),
    "min": _extreme("min", np.minimum, sympy.Min, -1),
}

#: Other spellings, which become a function of the table.
SYNONYMS: dict[str, str] = {"ln": "log", "ceiling": "ceil", "lgamma": "loggamma", "sgn": "sign"} | {
    f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
}


@lru_cache(maxsize=20_000)
def symbols_of(node: Expr) -> frozenset[Expr]:
    """The variables of a node. SymPy would walk the whole tree again for each partial."""
    return frozenset([node] if node.is_Symbol else ()).union(*map(symbols_of, node.args))


def differentiate(tree: Expr, symbol: Expr) -> Expr:
    """The derivative over the real numbers, wherever there is one."""
    known: dict[Expr, Expr] = {}

    def slope(node: Expr) -> Expr:
        if not node.args or symbol not in symbols_of(node):
            return sympy.S.One if node == symbol else sympy.S.Zero
        if node not in known:
            inner = [
                (i, d) for i, part in enumerate(node.args) if (d := slope(part)) is not sympy.S.Zero
            ]
            outer = _outer_slopes(node) if inner else None
            known[node] = sympy.Add(*(outer(i) * d for i, d in inner if outer))
        return known[node]

    return slope(tree)


def corners(tree: Expr) -> list[Expr]:
    """Expressions that are zero wherever `tree` may have a kink or a jump."""
    found = []
    for node in tree.atoms(AppliedUndef):
        if node.name in ("abs", "sign", "heaviside"):
            found.append(node.args[0])
        elif node.name in ("floor", "ceil"):
            found.append(node.args[0] - node)
        elif node.name in ("max", "min"):
            found += [step.args[0] for step in OPERATIONS[node.name].slope(*node.args)]
    return found


def _outer_slopes(node: Expr) -> Callable[[int], Expr]:
    """The derivative of a node by its i-th argument."""
    parts = node.args
    if node.is_Add:
        return lambda i: 1
    if node.is_Mul:
        return lambda i: sympy.Mul(*parts[:i], *parts[i + 1 :])
    if node.is_Pow:
        base, power = parts
        return lambda i: node * call("log", base) if i else power * base ** (power - 1)
    slopes = OPERATIONS[node.name].slope(*parts)
    return lambda i: slopes[i] if isinstance(slopes, list) else slopes

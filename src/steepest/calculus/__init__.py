"""Formulas, derivatives and gradients. SymPy loads only when a formula needs it."""

from typing import TYPE_CHECKING, Any

from .derivatives import derivative
from .gradients import check_gradient, directional_derivative, gradient, hessian, partial_derivative

if TYPE_CHECKING:
    from .formula import Formula

__all__ = [
    "Formula",
    "check_gradient",
    "derivative",
    "directional_derivative",
    "gradient",
    "hessian",
    "partial_derivative",
]


def __getattr__(name: str) -> Any:
    if name != "Formula":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .formula import Formula

    return Formula

"""Gradient descent that needs no tuning and says truthfully whether it arrived.

Names load on first use, so that importing the package costs next to nothing.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_NAMES = {
    "sklearn.exceptions": "ConvergenceWarning",
    ".descent.result": "GradientDescentResult Status Step",
    ".descent.rules": "Plain Momentum Nesterov AdaGrad RMSProp Adam LBFGS",
    ".descent.schedules": "InverseTime Exponential Cosine",
    ".calculus": "Formula derivative partial_derivative gradient directional_derivative"
    " check_gradient",
    ".functions": "minimize maximize descend scipy_method",
    ".data.files": "read_table scan",
    ".models.estimators": "GDRegressor GDClassifier load",
    ".models.lesson": "gradient_descent create_sample_data",
    ".models.method": "GradientDescentVariant",
    ".plots": "plot_results plot_optimization_path compare_variants plot_loss plot_descent"
    " compare_learning_rates compare_methods plot_gradient_field plot_directional_derivative"
    " animate",
}
_HOME = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = list(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'steepest' has no attribute {name!r}")
    return getattr(import_module(_HOME[name], __name__), name)


def __dir__() -> list[str]:
    return __all__

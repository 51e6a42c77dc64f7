"""Figures. Each function returns its figure, shows nothing and changes no global setting."""

from .animation import animate
from .descent import plot_descent
from .loss import plot_loss
from .races import compare_learning_rates, compare_methods
from .saving import check_figure_path, save_figure
from .slopes import plot_directional_derivative, plot_gradient_field

__all__ = [
    "animate",
    "check_figure_path",
    "compare_learning_rates",
    "compare_methods",
    "plot_descent",
    "plot_directional_derivative",
    "plot_gradient_field",
    "plot_loss",
    "save_figure",
]

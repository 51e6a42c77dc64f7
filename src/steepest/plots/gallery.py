"""The figures of the lesson, which the demo shows and the manual prints."""

from collections.abc import Iterator, Mapping

from matplotlib.figure import Figure

from ..base.arrays import Array
from ..descent.result import GradientDescentResult
from ..descent.rules import Method, Momentum
from ..functions import minimize
from .descent import plot_descent
from .lines import plot_optimization_path, plot_results
from .races import compare_learning_rates, compare_methods
from .slopes import plot_directional_derivative, plot_gradient_field
from .variants import compare_variants

#: The learning rate at which the lesson fits its line.
RATE = 0.1


def lesson_figures(
    x: Array, y: Array, results: Mapping[str, GradientDescentResult]
) -> Iterator[tuple[str, Figure]]:
    """Each figure with its name, in the order of the lesson. `results` holds the variants' runs."""
    bowl, wells = "x^2 + 3y^2", "x^4 - 2x^2 + 0.3x + 1.5"
    yield "directional-derivative", plot_directional_derivative(bowl, [1, 1])
    yield "gradient-field", plot_gradient_field(bowl)
    yield "steps", plot_descent(bowl, minimize(bowl, [-3, 2], learning_rate=0.1))
    yield "learning-rates", compare_learning_rates("(x - 2.5)^2 - 1", 0)
    trapped = minimize(wells, 1.6, learning_rate=0.02)
    yield "local-minimum", plot_descent(wells, trapped, ranges=(-1.7, 1.7))
    for variant, result in results.items():
        yield f"fit-{variant.replace('_', '-')}", plot_results(x, y, result, variant)
    yield "path", plot_optimization_path(x, y, results["batch"], "batch")
    yield "variants", compare_variants(x, y, learning_rate=RATE)
    rules: list[Method] = ["gd", Momentum(beta=0.5), "adam"]
    yield "methods", compare_methods("x^2 + 25y^2", [-2.7, 1], rules, max_iter=60)

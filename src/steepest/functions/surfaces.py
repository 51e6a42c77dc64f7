"""Named example functions, each of which shows one thing about descent."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Surface:
    """A formula, a start, and the (low, high) of each variable that frames the picture.

    The explorer opens it with `rules`, `momentum` and `steps`, under which every run arrives.
    """

    name: str
    formula: str
    start: tuple[float, ...]
    ranges: tuple[tuple[float, float], ...]
    rules: tuple[str, ...] = ("gd", "momentum")
    momentum: float = 0.7
    steps: int = 120


SURFACES: dict[str, Surface] = {
    "bowl": Surface("Bowl", "x^2 + 2y^2", (-2.5, 2.0), ((-3, 3), (-3, 3))),
    "valley": Surface(
        "Narrow valley", "x^2 + 25y^2", (-2.7, 1.0), ((-3, 3), (-1.5, 1.5)), steps=250
    ),
    "rosenbrock": Surface(
        "Rosenbrock",
        "(1 - x)^2 + 100(y - x^2)^2",
        (-1.2, 1.0),
        ((-2, 2), (-1, 3)),
        rules=("momentum", "lbfgs"),
        momentum=0.96,
        steps=900,
    ),
    "saddle": Surface("Saddle", "x^2 - y^2 + y^4", (1.0, 0.01), ((-1.2, 1.2), (-1.2, 1.2))),
    "himmelblau": Surface(
        "Himmelblau", "(x^2 + y - 11)^2 + (x + y^2 - 7)^2", (0.0, 0.0), ((-5, 5), (-5, 5))
    ),
    "double-well": Surface(
        "Double well", "(x^2 - 1)^2 + 0.3x + y^2", (1.6, 1.2), ((-2, 2), (-1.5, 1.5))
    ),
    "plateau": Surface("Plateau", "1 - exp(-(x^2 + y^2)/2)", (-2.6, 1.8), ((-4, 4), (-4, 4))),
}


def find_surface(text: str) -> Surface | None:
    """The surface that has this formula, or this key or name in any case."""
    for key, surface in SURFACES.items():
        if text == surface.formula or text.casefold() in (key, surface.name.casefold()):
            return surface
    return None

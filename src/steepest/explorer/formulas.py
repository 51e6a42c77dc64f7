"""The formulas that the explorer takes, and hints for those that it may have misread."""

from functools import lru_cache
from typing import NamedTuple

from ..base.messages import listed, quote
from ..calculus.formula import Formula
from ..calculus.names import variable_list
from ..functions.surfaces import SURFACES, find_surface

MOST_CHARACTERS = 300


class Typed(NamedTuple):
    """A formula with its text, which for the name of a surface is that surface's formula."""

    text: str
    formula: Formula

    @property
    def hint(self) -> str:
        """A word on any variable whose name may have been meant as a product."""
        words = [name for name in self.formula.variables if len(name) > 1 and name.isalpha()]
        return " ".join(
            f"{quote(word)} is read as one variable. For a product, put * between its letters."
            for word in words
        )


@lru_cache(maxsize=32)
def read_formula(text: str) -> Typed:
    """A formula in one or two variables, or the name of a surface."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"A formula here has at most {MOST_CHARACTERS} characters.")
    if surface := find_surface(text):
        text = surface.formula
    formula = Formula(text)
    if len(text) > 1 and text.isalpha():
        known = listed(SURFACES, spell=str)
        raise ValueError(f"{quote(text)} is no surface. Type a formula, or choose from: {known}.")
    if not 1 <= len(formula.variables) <= 2:
        raise ValueError(f"Use one or two variables. This has: {variable_list(formula.variables)}.")
    if "polygamma(" in str(formula):
        # SciPy's takes minutes far below zero, in one call that no deadline can interrupt.
        raise ValueError("The explorer does not offer polygamma.")
    return Typed(text, formula)

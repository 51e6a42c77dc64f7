"""The minimum of any function."""

from .api import descend, maximize, minimize
from .bridge import scipy_method

__all__ = ["descend", "maximize", "minimize", "scipy_method"]

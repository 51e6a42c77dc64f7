"""The minimum of any function."""

from .api import descend, maximize, minimize

__all__ = ["descend", "maximize", "minimize"]

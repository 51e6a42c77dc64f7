"""Compiled loops. Nothing outside this package imports Numba."""

"""Dask's arrays, frames and clusters as tables in pieces."""

from .collections import map_rows, pieces_of

__all__ = ["map_rows", "pieces_of"]

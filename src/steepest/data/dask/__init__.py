"""Dask's arrays, frames and clusters as tables in pieces."""

from .collections import pieces_of
from .rowwise import map_rows

__all__ = ["map_rows", "pieces_of"]

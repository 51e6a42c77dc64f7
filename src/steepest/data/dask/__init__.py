"""Dask's arrays, frames and clusters as tables in pieces."""

from .collections import map_rows, pieces_of
from .files import on_cluster

__all__ = ["map_rows", "on_cluster", "pieces_of"]

"""Parquet, which is read again in each pass and so needs no copy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import polars as pl

from .blocks import CellBlock, File, Hints, Reader, numbered

_TEXT_CELL = 32  # Bytes that a short text takes in memory. A number takes 8.
_ROW_GROUP = 2**20  # Arrow's default, the largest in common use.


@contextmanager
def _opened(file: File) -> Iterator[pl.LazyFrame]:
    try:
        yield pl.scan_parquet(file.path, glob=False, hive_partitioning=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{file.name} is truncated or damaged: {cause}") from None


def _read(
    file: File, stored: dict[str, int], together: int, first: int, rows: int, columns: list[str]
) -> CellBlock:
    wanted = [pl.nth(stored[name]).alias(name) for name in columns]
    with _opened(file) as table:
        groups = (wanted[start : start + together] for start in range(0, len(wanted), together))
        frames = [table.slice(first, rows).select(group).collect() for group in groups]
    frame = pl.DataFrame([column for frame in frames for column in frame])
    return CellBlock(frame, numbered(first + 1, rows), f"{file.name}, row")


class ParquetReader(Reader):
    """Reads any run of rows."""

    def __init__(self, file: File) -> None:
        super().__init__(file)
        with _opened(file) as table:
            schema = table.collect_schema()
            self._rows = int(table.select(pl.len()).collect().item())
        self.name_columns(schema.names())
        self._stored = {name: position for position, name in enumerate(self.names)}
        self._sizes = {
            name: 8 if dtype.is_numeric() else _TEXT_CELL
            for name, dtype in zip(self.names, schema.dtypes(), strict=True)
        }

    def blocks(self, size: int, columns: list[str], hints: Hints) -> Iterator[CellBlock]:
        step = max(size // sum(self._sizes[name] for name in columns), 1)
        # Polars fetches a column's whole row group for any slice of it, so a few columns at a
        # time is what bounds the memory.
        together = max(size // (8 * min(self._rows + 1, _ROW_GROUP)), 1)
        for first in range(0, self._rows, step):
            rows = min(step, self._rows - first)
            self.done = (first + rows) / self._rows
            load = partial(_read, self.file, self._stored, together, first, rows)
            yield replace(load(columns), again=load)

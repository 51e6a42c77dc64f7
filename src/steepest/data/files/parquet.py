"""Parquet, which is read again in each pass and so needs no copy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import polars as pl

from .blocks import Block, File, Hints, Reader, numbered
from .names import column_names

_TEXT_CELL = 32  # Bytes that a short text takes in memory. A number takes 8.


@contextmanager
def _opened(file: File) -> Iterator[pl.LazyFrame]:
    try:
        yield pl.scan_parquet(file.path, glob=False, hive_partitioning=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{file.name} is truncated or damaged: {cause}") from None


def _read(file: File, stored: dict[str, int], first: int, rows: int, columns: list[str]) -> Block:
    with _opened(file) as table:
        wanted = [pl.nth(stored[name]).alias(name) for name in columns]
        frame = table.slice(first, rows).select(wanted).collect()
    return Block(frame, numbered(first + 1, rows), f"{file.name}, row")


class ParquetReader(Reader):
    """Reads any run of rows."""

    def __init__(self, file: File) -> None:
        super().__init__(file)
        with _opened(file) as table:
            schema = table.collect_schema()
            self._rows = int(table.select(pl.len()).collect().item())
        self.names = column_names(schema.names(), file.name)
        self._stored = {name: position for position, name in enumerate(self.names)}
        self._sizes = {
            name: 8 if dtype.is_numeric() else _TEXT_CELL
            for name, dtype in zip(self.names, schema.dtypes(), strict=True)
        }

    def blocks(self, size: int, columns: list[str], hints: Hints) -> Iterator[Block]:
        step = max(size // sum(self._sizes[name] for name in columns), 1)
        for first in range(0, self._rows, step):
            rows = min(step, self._rows - first)
            self.done = (first + rows) / self._rows
            yield _read(self.file, self._stored, first, rows, columns)

    def again(self, block: Block) -> Callable[[list[str]], Block]:
        return partial(_read, self.file, self._stored, block.lines[0] - 1, len(block.lines))

"""Surveyed files as a table in pieces."""

from collections.abc import Callable, Collection, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import and_
from threading import Semaphore
from typing import Self, TypeVar

import numpy as np
import polars as pl

from ..data.pieces import Pieces
from ..data.rule import ReadingRule
from ..runtime.threads import ordered_map
from .columns.readings import Reading
from .formats.blocks import CellBlock
from .survey import StoredBlock, Survey, held_columns

T = TypeVar("T")
BlockStep = Callable[[CellBlock], CellBlock]

_COPIES = 4  # The memory that a thread may take, in blocks.


@dataclass(frozen=True)
class _Loader:
    part: StoredBlock
    readings: tuple[Reading, ...]
    steps: tuple[BlockStep, ...]
    zeros: frozenset[str]

    def block(self) -> CellBlock:
        block = self.part.load([r.name for r in self.readings if r.name not in self.zeros])
        cells = block.frame.to_dict()
        zeros = pl.Series(np.zeros(len(block) if self.zeros else 0))
        values = {
            r.name: zeros if r.name in self.zeros else r.convert(cells[r.name], self.part.file)
            for r in self.readings
        }
        block = replace(block, frame=pl.DataFrame(values), start=self.part.start)
        for step in self.steps:
            block = step(block)
        return block

    def __call__(self) -> pl.DataFrame:
        return self.block().frame


def _complete(names: Collection[str] | None, block: CellBlock) -> CellBlock:
    lacking = [c for c in block.frame if c.has_nulls() and (names is None or c.name in names)]
    return block.filter(reduce(and_, map(pl.Series.is_not_null, lacking))) if lacking else block


class Scan(Pieces):
    """Files that are read a block at a time. `scan` makes one.

    Use it in a `with` statement to remove its temporary copy at once. Otherwise that goes when
    the scan does.
    """

    def __init__(
        self,
        survey: Survey,
        readings: Sequence[Reading],
        steps: Sequence[BlockStep] = (),
        dates: Sequence[Reading] = (),
    ) -> None:
        self._dates = dates
        self.survey, self.readings, self.steps = survey, tuple(readings), tuple(steps)
        self._zeros = frozenset[str]()
        self.memory, self.rule = survey.plan.memory, survey.rule_for(readings)

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self.schema.names()

    @property
    def schema(self) -> pl.Schema:
        """The columns and their types, which are the same in every block."""
        return self.loaders()[0]().schema

    def then(self, step: BlockStep) -> "Scan":
        """The same files, with a picklable function applied to each block."""
        return Scan(self.survey, self.readings, (*self.steps, step), self._dates)

    def drop_missing(self, *columns: str) -> "Scan":
        """The same files without the rows that lack a value in these columns, or else in any."""
        names = {self.survey.names.find(name) for name in columns}
        return self.then(partial(_complete, names or None))

    def with_dates(self, names: Container[str] | None) -> "Scan":
        dates = [date for date in self._dates if names is None or date.name in names]
        return Scan(self.survey, [*self.readings, *dates], self.steps) if dates else self

    def outline(self, needed: Collection[str], with_means: bool) -> tuple["Scan", dict[str, float]]:
        if with_means and self.steps:  # The survey's means are those of all rows.
            return self, {}
        outline = Scan(self.survey, self.readings, self.steps)
        means = {
            r.name: r.mean for r in self.readings if r.mean is not None and r.name not in needed
        }
        outline._zeros = frozenset(means)
        return outline, means

    def drawn(self, share: float) -> pl.DataFrame | None:
        drawn = self.survey.drawn
        if self.steps or not drawn.blocks or share > drawn.share:  # A step may renumber the rows.
            return None
        parts = (
            replace(part, load=partial(held_columns, block))
            for part, block in zip(self.survey.parts, drawn.below(share), strict=True)
        )
        return pl.concat([_Loader(part, self.readings, (), self._zeros)() for part in parts])

    def read_by(self, rule: ReadingRule | None) -> "Scan":
        if rule is None or rule == self.rule:
            return self
        survey, readings = self.survey, self.readings
        missing = rule.missing if survey.options.missing is None else survey.plan.rule.missing
        fitted = replace(survey.plan.rule, missing=missing, keep_case=rule.keep_case)
        if fitted != survey.plan.rule:
            plan = replace(survey.plan, rule=fitted)
            survey = Survey(survey.files, survey.options, plan)
            readings = tuple(survey.reading(r.name, for_model=False) for r in readings)
        return Scan(survey, [reading.in_units_of(rule) for reading in readings], self.steps)

    def loaders(self) -> list[_Loader]:
        """One picklable function for each block, in order. They work while the scan is open."""
        self.survey.files.check_unchanged()
        parts = self.survey.parts
        return [_Loader(part, self.readings, self.steps, self._zeros) for part in parts]

    def map_blocks(self, task: Callable[[int, CellBlock], T], threads: int = 1) -> Iterator[T]:
        """Like `map`, for a task that needs to know where each row stands."""

        workers = self.survey.plan.memory // self.survey.block_size // _COPIES
        computing = Semaphore(threads)

        def run(item: tuple[int, _Loader]) -> T:
            number, loader = item
            try:
                block = loader.block()
            finally:  # A change also explains a failure better than the parser can.
                self.survey.files.check_unchanged(loader.part.file)
            with computing:
                return task(number, block)

        # One more thread than may compute, so that some block is always being read.
        return ordered_map(run, enumerate(self.loaders()), min(threads + 1, workers))

    def map(self, task: Callable[[int, pl.DataFrame], T], threads: int = 1) -> Iterator[T]:
        return self.map_blocks(lambda number, block: task(number, block.frame), threads)

    def frames(self) -> Iterator[pl.DataFrame]:
        """Each block's rows, in order."""
        return self.map(lambda _, frame: frame)

    def place(self, row: int) -> str:
        """Where a row stands in its file, given its number from 0 among the rows of this scan."""
        for block in self.map_blocks(lambda _, block: block):
            if row < len(block):
                return block.place(row)
            row -= len(block)
        raise IndexError(row)

    def collect(self) -> pl.DataFrame:
        """All rows, in memory."""
        frames = list(self.frames())
        return pl.concat(frames) if len(frames) > 1 else frames[0]

    def close(self) -> None:
        """Remove the temporary copy."""
        self.survey.files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        files, rows = len(self.survey.files.files), self.survey.rows
        return f"Scan({rows:,} rows in {files:,} files, {dict(self.schema)})"

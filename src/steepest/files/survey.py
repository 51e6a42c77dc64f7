"""The first pass over the files: it gathers the evidence, and keeps what was parsed."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import polars as pl

from ..base.messages import listed, quote
from .columns import readings
from .columns.cells import missing_keys
from .columns.decimals import Marks
from .columns.evidence import Evidence
from .columns.names import Names, is_placeholder, placeholder
from .columns.readings import Reading
from .formats.blocks import CellBlock, Load, Reader
from .formats.sources import Files, open_table
from .formats.totals import refuse_sums
from .options import Options

_BLOCKS_IN_BUDGET = 8  # Two threads, each with a block and its copies.
_LARGEST_BLOCK = 128_000_000  # Larger ones are no quicker, and are slower to interrupt.
_COPIES_OF_HELD = 4  # The blocks, their complete rows, those in one piece, and room to fit.
_FEWEST_BLOCK_ROWS = 32
_INDEX_NAME = re.compile(
    r"Unnamed: 0(\.\d)*|\.\.\.1|__index_level_\d+__"
)  # From pandas and from R.


@dataclass(frozen=True)
class Part:
    """A block that can be loaded again, with any of its columns."""

    load: Load
    file: int
    start: int
    is_total: bool


@dataclass(frozen=True)
class SurveyPlan:
    """What a survey is for.

    Attributes:
        memory: The budget in bytes.
        hold: The bytes of blocks to keep in memory, or None for what the budget allows. Past
            that, all are read from disk.
        needed: Columns to read even if `Options.columns` leaves them out.
        verbatim: Keep every column, and every cell as it is written.
        progress: Told the share of the input that has been read.
    """

    memory: int
    hold: float | None = None
    needed: tuple[str, ...] = ()
    verbatim: bool = False
    progress: Callable[[float], None] = field(default=lambda share: None)


def _held(block: CellBlock, columns: list[str]) -> CellBlock:
    return replace(block, frame=pl.DataFrame([block.frame[name] for name in columns]))


def _spilled(path: Path, stored: list[str], where: str, columns: list[str]) -> CellBlock:
    frame = pl.read_ipc(path, columns=[0, *(stored.index(name) + 1 for name in columns)])
    chosen = [frame[str(stored.index(name))].alias(name) for name in columns]
    return CellBlock(pl.DataFrame(chosen), frame["line"], where)


def _renamed(load: Load, own: dict[str, str], columns: list[str]) -> CellBlock:
    block = load([own[name] for name in columns])
    return replace(block, frame=block.frame.rename({own[name]: name for name in columns}))


class Survey:
    """Reads the files once.

    Attributes:
        names: The first file's columns, by which those of the others are matched.
        columns: The ones to read.
        chosen: The ones that the user asked for by name.
        in_memory: Whether every block is held.
        rows: The rows of data in all files.
        notes: How the tables were found.
        totals: Those of the notes that tell of rows of totals.
    """

    def __init__(self, files: Files, options: Options, plan: SurveyPlan) -> None:
        self.files, self.options, self.plan = files, options, plan
        self._hold = plan.memory / _COPIES_OF_HELD if plan.hold is None else plan.hold
        self._read(set())
        # Codes like 7 and 7A can look like numbers for a whole block, and so lose their text.
        if again := {name for name in self.columns if readings.needs_text(self.evidence[name])}:
            self._read(again)
        files.check_unchanged()
        if not self.rows:
            raise ValueError(f"{files.files[0].name} has no rows of data.")

    def _read(self, as_text: set[str]) -> None:
        self.parts: list[Part] = []
        self.notes: list[str] = []
        self.totals: list[str] = []
        self.separators: list[str | None] = []
        self.rows, self.in_memory = 0, True
        self._held_size = 0
        self._held: list[tuple[CellBlock, int]] = []
        for number, file in enumerate(self.files.files):
            with open_table(file, self.options) as reader:
                if number == 0:
                    self._choose(reader, as_text)
                self.separators.append(reader.separator)
                self.notes += reader.notes
                self._read_file(reader, number)

    def _choose(self, reader: Reader, as_text: set[str]) -> None:
        options, plan = self.options, self.plan
        self.header, self.has_mark = reader.header, reader.has_mark
        self.names = names = Names(reader.names, reader.file.name)
        self.categorical = names.find_all(options.categorical)
        needed, dropped = [names.find(name) for name in plan.needed], names.find_all(options.drop)
        features = [] if options.columns is None else names.find_all(options.columns)
        self.chosen = {*needed, *features, *self.categorical}
        if both := [name for name in dropped if name in needed]:
            raise ValueError(f"Column {quote(both[0])} is needed, so --drop cannot name it.")
        wanted = names.names if options.columns is None else dict.fromkeys(features + needed)
        self.columns = [name for name in wanted if name not in dropped]
        if unread := [name for name in self.categorical if name not in wanted]:
            raise ValueError(f"--categorical names {listed(unread)}, which --features leaves out.")
        if not self.columns:
            raise ValueError("No column is left to read.")
        self.block_size = min(plan.memory // _BLOCKS_IN_BUDGET, _LARGEST_BLOCK)
        if self.block_size < (least := 8 * len(self.columns) * _FEWEST_BLOCK_ROWS):
            raise ValueError(
                f"A budget of {plan.memory:,} bytes is too small for {len(self.columns):,} columns."
                f" Give --memory at least {-(-least * _BLOCKS_IN_BUDGET // 1000):,}kB."
            )
        missing, kept = missing_keys(options.missing), {*as_text, *self.categorical}
        self.evidence = {
            name: Evidence(name, missing, options.decimal, name in kept) for name in names.names
        }

    def _match(self, reader: Reader) -> dict[str, str]:
        """A file's own name for each of the first file's columns."""
        theirs = Names(reader.names, reader.file.name)
        own = {name: found for name in self.names.names if (found := theirs.match(name))}
        lacking = [name for name in self.columns if name not in own and self._matters(name)]
        extra = {*reader.names} - {*own.values()} if self.options.columns is None else set()
        extra = {name for name in extra if self._matters(name)}
        if lacking or extra or len({*own.values()}) < len(own):
            faults = [f"lacks {listed(lacking)}"] if lacking else []
            faults += [f"adds {listed(sorted(extra))}"] if extra else []
            raise ValueError(
                f"{reader.file.name} has other columns than {self.names.file}: it"
                f" {' and '.join(faults) or 'spells them otherwise'}."
            )
        return own

    def _matters(self, name: str) -> bool:
        """One file may have an index or an empty column where another has none."""
        unnamed = self.options.header and is_placeholder(name)
        return name in self.chosen or not (unnamed or _INDEX_NAME.fullmatch(name))

    def _read_file(self, reader: Reader, number: int) -> None:
        own = self._match(reader)
        hints: dict[str, type[pl.DataType]] = {}
        first = len(self._held)
        wanted = [own[name] for name in self.columns if name in own]
        for block in reader.blocks(self.block_size, wanted, hints):
            cells = block.frame.to_dict()
            found = {name: cells[own[name]].alias(name) for name in own if own[name] in cells}
            if block.is_total:
                self.notes.append(f"Left out the totals at {block.place(0)}.")
                self.totals.append(self.notes[-1])
            else:
                for name, column in found.items():
                    read = self.evidence[name].add(column, block, number)
                    if not self.plan.verbatim:
                        found[name] = read
                        hints.pop(own[name], None)
                        if hint := self.evidence[name].hint(number):
                            hints[own[name]] = hint
            absent = [name for name in self.columns if name not in found]
            for name in absent:
                found[name] = pl.repeat(None, len(block.lines), dtype=pl.String, eager=True)
                self.evidence[name].counts["missing"] += 0 if block.is_total else len(block.lines)
            again = partial(_renamed, block.again, own) if block.again and not absent else None
            frame = pl.DataFrame({name: found[name] for name in self.columns})
            self._keep(replace(block, frame=frame, again=again), number)
            self.plan.progress((number + reader.done) / len(self.files.files))
        # Sums are typed under tables of a spreadsheet's size, and those are held.
        blocks = [block for block, _ in self._held[first:]]
        if blocks and not (blocks[-1].is_total or blocks[-1].again) and self.in_memory:
            refuse_sums(blocks)

    def _keep(self, block: CellBlock, file: int) -> None:
        self._held.append((block, len(self.parts)))
        self.parts.append(Part(partial(_held, block), file, self.rows, block.is_total))
        self.rows += 0 if block.is_total else len(block.lines)
        self._held_size += int(block.frame.estimated_size())
        if self._held_size >= self._hold:
            self.in_memory = False
            for held, index in self._held:
                self.parts[index] = replace(self.parts[index], load=held.again or self._spill(held))
            self._held.clear()

    def _spill(self, block: CellBlock) -> Load:
        columns = [column.alias(str(position)) for position, column in enumerate(block.frame)]
        packed = io.BytesIO()
        pl.DataFrame([block.lines.alias("line"), *columns]).write_ipc(packed)
        path = self.files.keep(lambda copy: copy.write(packed.getbuffer()))
        return partial(_spilled, path, self.columns, block.where)

    @cached_property
    def marks(self) -> Marks:
        """The decimal marks, settled over all files."""
        return Marks(self.evidence.values(), self.separators)

    def data_columns(self) -> tuple[list[str], list[str]]:
        """The columns without the padding around a table, and those that are a saved index."""
        data, index = [], []
        at_edge = self.options.header
        for name in self.columns:
            unnamed = name == placeholder(self.names.positions[name])
            if name in self.chosen:
                data.append(name)
            elif unnamed and not readings.present(self.evidence[name]):
                continue
            elif (
                unnamed and at_edge and any(self.evidence[name].whole.values())
            ) or _INDEX_NAME.fullmatch(name):
                index.append(name)
            else:
                data.append(name)
            at_edge = False
        return data, index

    def reading(self, name: str, keep_numbers: bool = False) -> Reading:
        """Settle a column, or say what is wrong with it.

        Numbers that look like identifiers or dates are numbers if the user chose their column.
        """
        evidence = self.evidence[name]
        kind = "category" if name in self.categorical else readings.kind_of(evidence)
        keep_numbers = keep_numbers or name in self.chosen
        if kind in ("identifier", "date") and keep_numbers and readings.is_numeric(evidence):
            kind = "number"
        if kind == "category":
            return readings.category(evidence)
        if kind == "flag":
            return readings.flag(evidence)
        if kind == "number":
            readings.check_numbers(evidence)
            return readings.number(evidence, self.marks.of(evidence))
        return Reading(name, kind, evidence.counts["missing"], missing_keys=tuple(evidence.missing))

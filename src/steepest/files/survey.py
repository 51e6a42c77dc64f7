"""The first pass over the files: it gathers the evidence, and keeps what was parsed."""

import io
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from ..base.messages import count, listed, quote
from ..base.options import option
from ..data.cells import is_worded
from ..data.rule import ReadingRule
from .columns import readings
from .columns.decimals import Marks
from .columns.evidence import WORDS, Evidence
from .columns.names import Names, is_placeholder, placeholder, repeats
from .columns.readings import Reading
from .columns.series import containing
from .drawn import DrawnRows
from .formats.blocks import CellBlock, Load, TableReader
from .formats.sources import Files, open_table
from .options import Options
from .totals import LABELS, MOST_COLUMNS, Label, Totals

_BLOCKS_IN_BUDGET = 8  # Two threads, each with a block and its copies.
_LARGEST_BLOCK = 128_000_000  # Larger ones are no quicker, and are slower to interrupt.
_COPIES_OF_HELD = 4  # The blocks, their complete rows, those in one piece, and room to fit.
_FEWEST_BLOCK_ROWS = 32
_LINES = " "  # The line numbers in a stored block. No column has this name.
# From pandas and from R.
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d)*|\.\.\.1|__index_level_\d+__")


@dataclass(frozen=True)
class StoredBlock:
    """A block that can be loaded again, with any of its columns.

    Attributes:
        start: The number of rows of data before it, over all files.
        totals: The lines of its rows of totals, which only a verbatim survey keeps.
    """

    load: Load
    file: int
    start: int
    totals: frozenset[int] = frozenset()


@dataclass(frozen=True)
class SurveyPlan:
    """What a survey is for.

    Attributes:
        memory: The budget in bytes.
        hold: The bytes of blocks to keep in memory, or None for what the budget allows. Past
            that, all are read from disk.
        needed: Columns to read even if `Options.columns` leaves them out.
        verbatim: Keep every column, and every cell as it is written.
        expected: Names that the table is likely to have, which help to find its header.
        rule: That of a model's table, if these rows are to be read alike.
        progress: Told the share of the input that has been read.
    """

    memory: int
    hold: float | None = None
    needed: tuple[str, ...] = ()
    verbatim: bool = False
    expected: Sequence[str] = ()
    rule: ReadingRule = field(default_factory=ReadingRule)
    progress: Callable[[float], None] = field(default=lambda share: None)


def held_columns(block: CellBlock, columns: list[str]) -> CellBlock:
    return replace(block, frame=pl.DataFrame([block.frame[name] for name in columns]))


def _spilled(path: Path, where: str, columns: list[str]) -> CellBlock:
    # Given a path, read_ipc would take its brackets for a pattern.
    frame = pl.scan_ipc(path, glob=False).select(_LINES, *columns).collect()
    return CellBlock(frame.drop(_LINES), frame[_LINES], where)


def _renamed(load: Load, theirs: dict[str, str], columns: list[str]) -> CellBlock:
    block = load([theirs[name] for name in columns])
    return replace(block, frame=block.frame.rename({theirs[name]: name for name in columns}))


class Survey:
    """Reads the files once.

    Attributes:
        names: The first file's columns, by which those of the others are matched.
        columns: The ones to read.
        chosen: The ones that the user asked for by name.
        in_memory: Whether every block is held.
        drawn: If they are not, a few of their rows.
        rows: The rows of data in all files.
        notes: How the tables were found.
        losses: What was left out below their headers.
        rule: How missing cells are spelt, and what else holds for all columns.
    """

    def __init__(self, files: Files, options: Options, plan: SurveyPlan) -> None:
        self.files, self.options, self.plan = files, options, plan
        self._hold = plan.memory / _COPIES_OF_HELD if plan.hold is None else plan.hold
        spellings = plan.rule.missing
        if options.spellings is not None:
            spellings = (*(spellings or ()), *options.spellings)
        keep_case = options.keep_case or plan.rule.keep_case
        self.rule = replace(plan.rule, missing=spellings, keep_case=keep_case)
        self._totals: dict[int, set[int]] = {}  # By file, once it has been searched.
        self._doubts: list[str] = []
        known = plan.rule.units.items()
        self._words = {name: unit for name, unit in known if is_worded(unit)}
        self._read()
        if any(self._totals.values()):
            self._read()
        if self._find_words():
            self._read()
        # Codes like 7 and 7A can look like numbers for a whole block, and so lose their text.
        again = {name for name in self.columns if readings.needs_text(self.evidence[name])}
        if again and not plan.verbatim:
            self._read(again)
        self.losses += self._doubts
        files.check_unchanged()
        if not self.rows:
            raise ValueError(f"{files.files[0].name} has no rows of data.")

    def _read(self, as_text: Collection[str] = ()) -> None:
        self.parts: list[StoredBlock] = []
        self.notes: list[str] = []
        self.losses: list[str] = []
        self.separators: list[str | None] = []
        self.rows, self.in_memory = 0, True
        self._held_size, self.drawn = 0, DrawnRows()
        self._held: list[tuple[CellBlock, int]] = []
        options = replace(self.options, missing=self.rule.missing)
        expected = [*self.plan.needed, *self.plan.expected, *options.named]
        for number, file in enumerate(self.files.files):
            with open_table(file, options, expected) as reader:
                if number == 0:
                    self._choose(reader, as_text)
                    expected += reader.names
                self.separators.append(reader.separator)
                opening = len(reader.notes)
                self._read_file(reader, number)
                self.notes += reader.notes[:opening]
                self.losses += reader.notes[opening:]
        self.marks = Marks(self.evidence.values(), self.separators, self.plan.rule)

    def _choose(self, reader: TableReader, as_text: Collection[str]) -> None:
        options, plan = self.options, self.plan
        self.header, self.has_mark = reader.header, reader.has_mark
        self._index = set(reader.index)
        self.names = names = Names(reader.names, reader.file.name)
        self.categorical = names.find_all(options.categorical)
        needed = [names.find(name) for name in plan.needed]
        dropped = set(names.find_all(options.drop))
        features = [] if options.columns is None else names.find_all(options.columns)
        numeric = names.find_all(options.numeric)
        if both := [name for name in numeric if name in self.categorical]:
            raise ValueError(
                f"{option('numeric')} and {option('categorical')} both name {listed(both)}."
            )
        self.chosen = {*needed, *features, *self.categorical, *numeric}
        if both := [name for name in needed if name in dropped]:
            raise ValueError(
                f"Column {quote(both[0])} is needed, so {option('drop')} cannot name it."
            )
        wanted = names.names if options.columns is None else dict.fromkeys(features + needed)
        self.columns = [name for name in wanted if name not in dropped]
        if unread := [name for name in self.categorical if name not in wanted]:
            raise ValueError(
                f"{option('categorical')} names {listed(unread)}, which"
                f" {option('columns')} leaves out."
            )
        if not self.columns:
            raise ValueError("No column is left to read.")
        self.block_size = min(plan.memory // _BLOCKS_IN_BUDGET, _LARGEST_BLOCK)
        if self.block_size < (least := 8 * len(self.columns) * _FEWEST_BLOCK_ROWS):
            raise ValueError(
                f"A budget of {plan.memory:,} bytes is too small for {len(self.columns):,} columns."
                f" Give {option('memory')} at least {-(-least * _BLOCKS_IN_BUDGET // 1000):,}kB."
            )
        self._refuse_repeats(plan.expected if plan.verbatim else self.columns)
        missing, kept = self.rule.gaps, {*as_text, *self.categorical}
        self.evidence = {
            name: Evidence(name, missing, options.decimal, name in kept, self._words.get(name, ""))
            for name in names.names
        }
        for name, evidence in self.evidence.items():
            evidence.is_needed, evidence.is_forced = name in needed, name in numeric

    def _refuse_repeats(self, used: Sequence[str]) -> None:
        """Two columns may have one name, if it is clear which of them is read."""
        names, positions = self.names, self.names.positions
        for later, name in repeats(names.names).items():
            if name in map(names.match, used) and later in self.columns:
                first, second = positions[name] + 1, positions[later] + 1
                remedy = "" if self.plan.verbatim else f", or use {option('drop', second)}"
                raise ValueError(
                    f"{names.file} has a duplicate column name: columns {first} and {second} are"
                    f" both {quote(name)}. Rename one{remedy}."
                )

    def _match(self, reader: TableReader) -> dict[str, str]:
        """A file's own name for each of the first file's columns."""
        names = Names(reader.names, reader.file.name)
        theirs = {name: match for name in self.names.names if (match := names.match(name))}
        lacking = [name for name in self.columns if name not in theirs and self._matters(name)]
        extra = {*reader.names} - {*theirs.values()} if self.options.columns is None else set()
        extra = {name for name in extra if self._matters(name)}
        if lacking or extra or len({*theirs.values()}) < len(theirs):
            faults = [f"lacks {listed(lacking)}"] if lacking else []
            faults += [f"adds {listed(sorted(extra))}"] if extra else []
            raise ValueError(
                f"{reader.file.name} has other columns than {self.names.file}: it"
                f" {' and '.join(faults) or 'spells them otherwise'}."
            )
        return theirs

    def _matters(self, name: str) -> bool:
        """One file may have an index or an empty column where another has none."""
        unnamed = self.options.header and is_placeholder(name)
        return name in self.chosen or not (unnamed or self._is_index(name))

    def _is_index(self, name: str) -> bool:
        return name in self._index or _INDEX_NAME.fullmatch(name) is not None

    def _read_file(self, reader: TableReader, number: int) -> None:
        theirs = self._match(reader)
        for name, written in theirs.items():
            self.evidence[name].order += reader.order.get(written, ())
            self.evidence[name].shows_percent |= written in reader.percent
        wanted = [theirs[name] for name in self.columns if name in theirs]
        absent = [name for name in self.columns if name not in theirs]
        hints: dict[str, type[pl.DataType]] = {}
        totals, where = self._totals.get(number, set()), ""
        is_searched = reader.is_laid_out and not (
            self.options.keep_totals or number in self._totals
        )
        search, summed, faults = Totals(), list[str](), list[int]()
        for block in reader.blocks(self.block_size, wanted, hints):
            data, where = block.without(totals), block.where
            cells, values = data.frame.to_dict(), {}
            for name in (name for name in theirs if theirs[name] in cells):
                values[name] = self.evidence[name].add(cells[theirs[name]], data, number)
                hints.pop(theirs[name], None)
                if not self.plan.verbatim and (hint := self.evidence[name].hint(number)):
                    hints[theirs[name]] = hint
            if is_searched:
                summed = summed or [n for n in values if self.evidence[n].is_numeric][:MOST_COLUMNS]
                self._add_to(search, summed, values, data, number)
            faults += reader.faults.keys() & set(data.lines) if reader.faults else ()
            kept = block if self.plan.verbatim else data
            if self.plan.verbatim:
                values = {
                    name: block.frame[theirs[name]] for name in self.columns if name in theirs
                }
            for name in absent:
                values[name] = pl.repeat(None, len(kept), dtype=pl.String, eager=True)
                self.evidence[name].counts["missing"] += len(data)
            frame = pl.DataFrame({name: values[name] for name in self.columns})
            again = partial(_renamed, block.again, theirs) if block.again and not absent else None
            self._keep(replace(kept, frame=frame, again=again), number, len(data))
            self.plan.progress((number + reader.done) / len(self.files.files))
        if summed:
            self._totals[number] = self._judge(search, where)
        if faults := sorted({*faults} - self._totals.get(number, set())):
            raise ValueError(reader.faults[faults[0]])
        if totals:
            reader.notes.append(
                f"Left out {count(len(totals), 'row')} of totals, at {where}"
                f" {listed(sorted(totals), 6, str)}. {option('keep_totals', True)} keeps such rows."
            )

    def _add_to(
        self,
        search: Totals,
        summed: list[str],
        values: dict[str, pl.Series],
        block: CellBlock,
        file: int,
    ) -> None:
        """Hand a block's numbers and labels to the search for totals, whichever are fitted."""
        labels: dict[int, Label] = {}
        for name, column in reversed(values.items()):  # The leftmost label of a row counts.
            if column.dtype == pl.String and self.evidence[name].counts["word"]:
                cells = containing(column, LABELS, self.evidence[name].levels)
                if named := {cell: label for cell in cells if (label := search.label(cell))}:
                    rows = column.is_in(list(named)).arg_true()
                    labels.update(zip(rows, map(named.__getitem__, column[rows]), strict=True))
        commas = any("," in self.evidence[name].marks.get(file, ()) for name in summed)
        marks, x = {file: self.options.decimal or ("," if commas else ".")}, []
        for name in summed:
            form = self.evidence[name].number_format
            reading = Reading(name, "number", self.rule, marks=marks, number_format=form)
            x.append(reading.numbers(values[name], file))
        if x:
            search.add(np.array(x), block.lines.to_numpy(), labels)

    def _judge(self, search: Totals, where: str) -> set[int]:
        """The lines of a file's totals. A table with no text has none."""
        totals, closing, doubtful = search.findings()
        if closing and not self.plan.verbatim:
            raise ValueError(
                f"{where} {closing[0]} is labelled as a total or a statistic, but does not clearly"
                " hold the sums or the means of the other rows. Delete it, or use"
                f" {option('keep_totals', True)} if it is data."
            )
        if not any(evidence.counts["word"] for evidence in self.evidence.values()):
            totals, doubtful = [], totals
        if doubtful:
            self._doubts.append(
                f"Kept {count(len(doubtful), 'row')} that may be totals, at {where}"
                f" {listed(doubtful, 6, str)}. Delete them if they are."
            )
        return set(totals)

    def _find_words(self) -> bool:
        """Say whether any column turns out to be numbers with a word for their unit."""
        columns = set() if self.plan.verbatim else {*self.columns} - {*self.categorical}
        words = {name: readings.common_word(self.evidence[name]) for name in columns}
        self._words |= {name: word for name, word in words.items() if word}
        return any(words.values())

    def _keep(self, block: CellBlock, file: int, rows: int) -> None:
        totals = frozenset(self._totals[file] if rows < len(block) else ())
        self._held.append((block, len(self.parts)))
        self.parts.append(StoredBlock(partial(held_columns, block), file, self.rows, totals))
        self.rows += rows
        self._held_size += int(block.frame.estimated_size())
        if self._held_size >= self._hold:
            self.in_memory = False
            for held, index in self._held:
                part = self.parts[index]
                self.parts[index] = replace(part, load=held.again or self._spill(held))
                if not self.plan.verbatim:
                    self.drawn.add(held, part.start, self.block_size)
            self._held.clear()

    def _spill(self, block: CellBlock) -> Load:
        packed = io.BytesIO()
        block.frame.hstack([block.lines.alias(_LINES)]).write_ipc(packed)
        path = self.files.keep(lambda copy: copy.write(packed.getbuffer()))
        return partial(_spilled, path, block.where)

    def data_columns(self) -> tuple[list[str], list[str]]:
        """The columns without the padding around a table, and those that are a saved index."""
        data, index = list[str](), list[str]()
        at_edge = self.options.header
        for name in self.columns:
            evidence = self.evidence[name]
            unnamed = name == placeholder(self.names.positions[name])
            if unnamed and not (evidence.present or name in self.chosen):
                continue
            labels_rows = unnamed and at_edge and readings.may_label_rows(evidence)
            is_index = (labels_rows or self._is_index(name)) and name not in self.chosen
            (index if is_index else data).append(name)
            at_edge = False
        return data, index

    def reading(self, name: str, for_model: bool = True) -> Reading:
        """Settle a column, or say what is wrong with it.

        Numbers that look like identifiers or dates are numbers if the user chose their column, or
        if they are not read `for_model` and nothing is lost by it.
        """
        evidence = self.evidence[name]
        if name in self.categorical:
            return readings.category(evidence, self.rule)
        kind = readings.kind_of(evidence, self.rule.keep_case)
        is_numeric = kind in ("identifier", "date") and evidence.is_numeric
        if is_numeric and not readings.holds_codes(evidence):
            is_exact = not evidence.examples.keys() & {"long", *WORDS}
            if name in self.chosen if for_model else is_exact:
                kind = "number"
        if kind == "category":
            if evidence.levels is not None or for_model:
                return readings.category(evidence, self.rule)
            kind = "identifier"
        if kind == "flag":
            return readings.flag(evidence, self.rule)
        if kind == "number":
            readings.check_numbers(evidence)
            return readings.number(evidence, self.rule, self.marks.of(evidence))
        return readings.as_written(evidence, self.rule, kind)

    def reading_as(self, name: str, fitted: str, levels: Sequence[str] | None) -> Reading:
        """Read a column as a model's column `fitted` was read. What is no number is infinite."""
        if levels is not None:
            return Reading(fitted, "category", self.rule, level_of=self.rule.level_finder(levels))
        evidence = self.evidence[name]
        marks, form = self.marks.of(evidence), evidence.number_format
        return Reading(fitted, "number", self.rule, pl.Float64(), marks=marks, number_format=form)

    def rule_for(self, features: Sequence[Reading]) -> ReadingRule:
        """What a model that is fitted on these columns must keep."""
        return ReadingRule(
            missing=self.rule.missing,
            keep_case=self.rule.keep_case,
            decimal=self.options.decimal or self.marks.usual,
            separator=self.separators[0],
            width=None if self.options.header else len(self.header),
            units={name: unit for r in features for name, unit in r.rule.units.items()},
            ranges={reading.name: reading.span for reading in features if reading.span},
        )

"""Rows of totals, which would otherwise pass for a table's largest observations.

A labelled row is a total if it holds the sum or the mean of the rows above it, of those below it,
or of all others. A row with no such label must hold the sum of all others. Ordinary rows match too,
now and then, so each match is weighed by its probability, and rows of one label are weighed
together: a level that is merely called "Average" matches in few of its rows.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array, Index, Mask
from ..data.cells import key

MOST_COLUMNS = 12  # More would add time and no certainty.
_SAMPLE = 1000  # Rows that show how a column is rounded and spread.
_LEVEL = 100  # After so many rows of a label and no total, the search ignores it, for speed.
_INDEPENDENT = 2  # Columns often go together, so only so many of a row's matches count.
_WEAK = 0.1  # A likelier match is no evidence.
_CHANCE = 1e-4  # A less likely match is believed.
_CLOSING = 0.1  # A label that only the last rows have is evidence too.
_MOST_CLOSING = 3  # More closing rows of one label, and of ordinary size, are a sorted level.
_OUTSIZED = 1.5  # Times a column's largest cell. The last of a rising series is not so large.
_SIX_DIGITS = 5e-6  # The relative error of a number that is written so.
_MOST_PARTS = 8  # Into which the least gap between values is cut, in the search for their grid.
_DECIMALS = 10.0 ** -np.arange(7)

_TOTALS = (
    "total totals subtotal subtotals sum summe gesamt insgesamt zusammen zwischensumme gesamtsumme"
    " gesamtergebnis totaux somme totales suma soma totale subtotale somma totaal subtotaal razem"
    " ogółem celkem summa totalt toplam jumlah tổng итого итог всего сумма разом всього σύνολο"
    " المجموع مجموع الإجمالي جمع कुल योग মোট รวม yhteensä összesen ukupno sums"
)
_MEANS = (
    "average avg mean mittelwert durchschnitt moyenne promedio média gemiddelde średnia ortalama"
    " среднее середнє المتوسط متوسط میانگین औसत averages means gennemsnit keskiarvo průměr rata"
)
_UNSPACED = "合计 总计 小计 合計 総計 總計 小計 平均 합계 총계 소계 평균"
_STATISTICS = "median sd std stdev deviation variance minimum maximum"  # These are not checked.
# Words that are ordinary as often as not. Alone, they never stop the reading.
_LOOSE = "all overall media ensemble ergebnis min max"
_QUALIFIERS = "grand sub sous general général geral generale standard dev"
LABELS = frozenset(map(key, f"{_TOTALS} {_MEANS} {_UNSPACED} {_STATISTICS} {_LOOSE}".split()))


class Label(NamedTuple):
    """The word by which a cell may call its row a total, and whether it says nothing else."""

    word: str = ""
    is_alone: bool = False


def _label_of(cell: str) -> Label | None:
    """The label in a cell like "Total", "North, subtotal" or "北京合计"."""
    words = {*re.split(r"[\s:.,()*/_-]+", key(cell))} - {"", *_QUALIFIERS.split()}
    if labels := words & LABELS:
        return Label(min(labels.difference(_LOOSE.split()) or labels), words == labels)
    if cell.isascii():
        return None
    return next((Label(word) for word in _UNSPACED.split() if word in cell), None)


class Findings(NamedTuple):
    """Lines of a file: its totals, and the labelled rows that disagree with the other rows.

    Attributes:
        closing: Those under the table whose label stands alone, or whose numbers are outsized.
        doubtful: Those whose label is that of a total elsewhere, or that stand under the table.
    """

    totals: list[int]
    closing: list[int]
    doubtful: list[int]


class Totals:
    """Takes in a file's blocks, and keeps the running sums at each row that may be a total."""

    def __init__(self) -> None:
        self._labels: list[Label] = []
        self._lines: list[int] = []
        self._rows: list[int] = []
        self._cells: list[Array] = []
        self._between: list[Array] = []  # Sums and counts from each kept row up to the next.
        self._sample: list[Array] = []
        self._seen = 0
        self._levels: set[str] | None = None

    def label(self, cell: str) -> Label | None:
        """A cell's label, unless that has proved to be an ordinary level."""
        label = _label_of(cell)
        return None if label and label.word in (self._levels or ()) else label

    def add(self, x: Array, lines: Index, labels: Mapping[int, Label]) -> None:
        """`x` has a row for each column of numbers, and `labels` go by the block's rows."""
        filled = np.isfinite(x)
        values = x if filled.all() else np.where(filled, x, 0)
        rows = np.unique([0, len(lines) - 1, *values.argmax(axis=1), *labels])
        self._labels += [labels.get(row, Label()) for row in rows.tolist()]
        self._lines += lines[rows].tolist()
        self._rows += (self._seen + rows).tolist()
        self._cells.append(np.where(filled[:, rows], x[:, rows], np.nan))
        with np.errstate(all="ignore"):
            sums = [np.add.reduceat(one, rows, axis=1, dtype=float) for one in (values, filled)]
        self._between.append(np.array(sums))
        if (room := _SAMPLE - self._seen) > 0:
            self._sample.append(np.delete(x[:, :room], [r for r in labels if r < room], axis=1))
        self._seen += len(lines)
        if self._levels is None and len(self._lines) > _LEVEL and labels:
            words = Counter(label.word for label in self._labels)
            is_total = np.isin(self._lines, self.findings().totals)
            self._levels = {word for word, rows in words.items() if rows > _LEVEL}
            self._levels -= {label.word for label in compress(self._labels, is_total)}

    @np.errstate(all="ignore")
    def findings(self) -> Findings:
        """Judge the rows. Subtotals are found first, and then the totals of what is left."""
        words, lines = np.array([label.word for label in self._labels]), np.array(self._lines)
        halves = np.concatenate(self._between, axis=2)[0].sum(axis=1, keepdims=True) / 2
        may_sum_all = np.isclose(np.hstack(self._cells), halves, 0.1, 0).any()  # For speed.
        if not (may_sum_all or (words != "").any()):
            return Findings([], [], [])
        closing, is_mean = self._closing(words), np.isin(words, _MEANS.split())
        once = closing & ~np.isin(words, words[~closing])
        groups = [words == word for word in np.unique(words) if word]
        groups += [words != ""] if len(groups) > 1 else []
        is_total, count = np.zeros(len(words), dtype=bool), -1
        while count < (count := int(is_total.sum())):
            for group in groups:
                if (rows := group & ~is_total).any():
                    chance, agrees = self._matches(rows, is_total | rows | once, True)
                    chance *= np.where(once[rows] & (chance < 1), _CLOSING, 1)
                    # Ordinary rows often equal the mean, so a closing one needs more evidence.
                    is_clear = ~is_mean[rows] | (chance <= _WEAK * _CLOSING) | is_total.any()
                    is_total[rows] = _believed(chance, agrees) | (agrees & once[rows] & is_clear)
        if may_sum_all or is_total.any() or once.any():
            rest = ~is_total & ~closing
            is_total[rest] = self._matches(rest, is_total | once, False)[0] < _CHANCE
        is_level = np.isin(words, [*words[~is_total & ~closing], *_LOOSE.split()])
        stops = closing & ~is_total & ~is_level & ~closing.all()
        doubtful = ~is_total & (words != "") & (np.isin(words, words[is_total]) | once)
        return Findings(*(lines[rows].tolist() for rows in (is_total, stops, doubtful)))

    def _closing(self, words: Array) -> Mask:
        """The labelled rows that end the table. "Total Recall" is one only if it is outsized."""
        largest = np.fmax.reduce(np.abs(np.hstack(self._sample)), axis=1, initial=0)
        is_outsized = (_OUTSIZED * largest < np.abs(np.hstack(self._cells)).T).any(axis=1)
        labelled = np.array([label.is_alone for label in self._labels])
        labelled |= is_outsized & np.isin(words, _TOTALS.split() + _UNSPACED.split())
        closing = labelled & (np.cumsum(labelled[::-1])[::-1] == self._seen - np.array(self._rows))
        ordinary = Counter(words[closing & ~is_outsized])
        levels = [word for word, rows in ordinary.items() if rows > _MOST_CLOSING]
        return np.asarray(closing & ~np.isin(words, levels))

    def _matches(self, rows: Mask, apart: Mask, labelled: bool) -> tuple[Array, Mask]:
        """For each of `rows`, the probability of its best match, and whether all its cells match.

        The rows that are set `apart` count in no sum.
        """
        cells, between = np.hstack(self._cells), np.concatenate(self._between, axis=2)
        kept = np.array([np.nan_to_num(cells), np.isfinite(cells)])
        running = np.cumsum(np.insert(between - kept * apart, 0, 0, axis=2), axis=2)
        runs = [running[..., -1:] - kept[..., rows] * ~apart[rows]]
        if labelled:  # Its runs end at the neighbouring `rows`, if any data lies between.
            places = np.append(self._rows, self._seen) - np.append(0, np.cumsum(apart))
            ends = np.r_[0, np.flatnonzero(rows), len(rows)]
            here, there = places[:-1][rows], places[ends]
            above = ends.take(there.searchsorted(here, "left") - 1, mode="clip")
            below = ends.take(there.searchsorted(here, "right"), mode="clip")
            before = running[..., :-1][..., rows]
            runs += [before - running[..., above], running[..., below] - before]
        sums, counts = np.stack(runs, axis=2)
        is_mean = np.isin([label.word for label in self._labels], _MEANS.split())[rows]
        columns = zip(np.hstack(self._sample), cells[:, rows], sums, counts, strict=True)
        chances = np.array([_chances(*column, labelled, is_mean) for column in columns])
        misses = np.isinf(chances).sum(axis=0)
        # Any of the columns might have been the ones to match.
        best = np.sort(np.fmin(chances * (1 + misses), 1), axis=0)[:_INDEPENDENT]
        return best.prod(axis=0).min(axis=0), (misses == 0).any(axis=0)


def _believed(chance: Array, agrees: Mask) -> Mask:
    """Which rows of one label are totals: those that match, if most do and chance cannot."""
    telling = chance <= _WEAK
    rows, hits = len(chance), np.count_nonzero(telling)
    ways = math.lgamma(rows + 1) - math.lgamma(hits + 1) - math.lgamma(rows - hits + 1)
    if 2 * hits >= rows and ways + np.log(3 * chance[telling]).sum() < math.log(_CHANCE):
        return telling | agrees
    return chance * rows < _CHANCE**2


def _chances(
    sample: Array, cells: Array, sums: Array, counts: Array, labelled: bool, is_mean: Mask
) -> Array:
    """How likely ordinary cells of a column are to lie so near the sums or means of some runs.

    Infinity stands for a cell that matches neither, and NaN for an empty one. A row that
    `is_mean` by its label matches no sum.
    """
    sample = sample[np.isfinite(sample)] if np.isfinite(sample).sum() > 1 else np.zeros(2)
    unit, shown = _decimal_unit(sample).min(), _decimal_unit(cells) / 2 + _SIX_DIGITS * abs(cells)
    miss = np.abs(sums - cells)
    is_sum = (miss <= shown + unit * np.sqrt(counts)) & ~is_mean
    if not (labelled or is_sum.any()):
        return np.where(np.isnan(cells), np.nan, np.full(miss.shape, np.inf))
    ordered, steps = np.sort(sample), np.sort(np.abs(np.diff(sample)))
    grid = _grid_step(np.append(sample, cells[np.isfinite(cells)]))

    def near(values: Array) -> Array:
        within = np.searchsorted(ordered, [values - shown, values + shown])
        return np.asarray((within[1] - within[0]) / len(sample))

    # A sum is as likely as its neighbours on the column's grid, and rarer the further it is out.
    size = np.maximum(np.abs(cells), sample.std())
    tail = np.minimum(np.sort(np.abs(sample))[-2] / np.abs(cells), 1)
    as_sum = np.maximum(max(grid, unit), 2 * miss) / size * np.maximum(tail, 1 / len(sample))
    # In a series that doubles, like 5, 10, 15, 30, 60, the last cell is often the others' sum.
    as_sum = np.maximum(as_sum, near(cells) if labelled else near(cells / 2) > 0)
    as_sum = np.where((cells == 0) | (counts < (2 if labelled else 3)), 1, np.fmin(as_sum, 1))
    chances = np.where(is_sum, as_sum, np.inf)
    if labelled:  # A mean is as likely as it is for a row to lie so near the row above.
        miss = np.abs(sums / counts - cells)
        ties = np.maximum(near(cells), np.searchsorted(steps, 2 * shown) / len(steps))
        as_mean = np.fmin(np.maximum(np.maximum(grid, 2 * shown) / np.median(steps), ties), 1)
        chances = np.minimum(chances, np.where(miss <= shown, as_mean, np.inf))
    return np.where(np.isnan(cells), np.nan, np.maximum(chances, 1e-12))


def _decimal_unit(x: Array) -> Array:
    """The last decimal place of each number: 1 for a count, 0.01 for money."""
    multiples = x / _DECIMALS[:, None]
    is_whole = np.abs(multiples - np.rint(multiples)) <= 1e-12 * np.abs(multiples)
    return np.where(is_whole.any(axis=0), _DECIMALS[is_whole.argmax(axis=0)], 0)


def _grid_step(x: Array) -> float:
    """The step of which all values are multiples, as in doses or scaled counts. Else 0."""
    gap = np.diff(np.unique(np.append(x, 0).astype(np.float32))).min(initial=np.inf)
    for parts in range(1, _MOST_PARTS):
        multiples = x * parts / gap
        # Rounding may blur the multiples of the least gap. Those of a part of it must be exact.
        if (np.abs(multiples - np.rint(multiples)) < (0.1 if parts == 1 else 1e-4)).all():
            return float(gap / parts)
    return 0

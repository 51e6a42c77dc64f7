"""From files to the rows that a command fits, with an account of what was done to them."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...base.checks import one_of
from ...base.messages import count, listed, quote
from ...base.sampling import even_draws
from ...files.columns.readings import Reading
from ...files.formats.blocks import CellBlock
from ...files.formats.libsvm import SparseTable
from ...files.formats.totals import find_subtotal
from ...files.scan import Scan
from ...files.survey import Survey
from .leak import SAMPLE_ROWS, find_leak

_FEW_VALUES = 10  # A target with no more whole values than this may well be classes.
_UNUSABLE = {
    "date": "dates",
    "identifier": "identifiers",
    "empty": "empty",
    "other": "neither numbers nor text",
}


@dataclass(frozen=True)
class Request:
    """The columns with a role, and how to treat the rows. With no loss, the target decides."""

    target: str | None
    weights: str | None = None
    offset: str | None = None
    loss: str | None = None
    holdout: float = 0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.loss is not None:
            _classifies(self.loss)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns to read, whatever the features are."""
        return tuple(name for name in (self.target, self.weights, self.offset) if name)

    @property
    def classify(self) -> bool | None:
        """Whether the loss is one for classes, if one is given."""
        return None if self.loss is None else _classifies(self.loss)


def _classifies(loss: str) -> bool:
    from ...objective.losses import LOSSES  # Slow to import, and needed only if a loss is named.

    return LOSSES[one_of("loss", loss, LOSSES)].classifies


class RowBatch(NamedTuple):
    """Some rows, ready for `predict`."""

    X: Any
    y: NDArray[Any]
    weights: NDArray[Any]
    offset: NDArray[Any]


@dataclass
class Training:
    """Rows to fit, and what the user should know about them.

    Attributes:
        arguments: X, y and sample_weight for `fit`.
        batches: One pass over the held-out rows (True) or the fitted ones (False).
        place: Where a fitted row stands in its file.
        facts: The notes, for programs.
    """

    target: str
    classify: bool
    arguments: tuple[Any, Any, str | None]
    batches: Callable[[bool], Iterator[RowBatch]]
    place: Callable[[int], str]
    offset: str | None = None
    notes: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    habits: dict[str, Any] = field(default_factory=dict)

    def account(self, read: int, used: int, held: int, missing: dict[str, int]) -> None:
        """Open the notes with what became of the rows."""
        lacking = read - used - held
        self.facts |= {"rows_read": read, "rows_used": used, "rows_held_out": held}
        self.facts |= {"rows_missing": lacking, "missing": missing}
        lines = [f"Read {count(read, 'row')} and used {used:,}."]
        if held:
            lines[0] += f" Held out {held:,}."
        if lacking:
            lines.append(f"Left out {count(lacking, 'row')} with missing values: {_by(missing)}.")
        self.notes[:0] = lines


def _by(counts: dict[str, int], most: int = 12) -> str:
    shown = ", ".join(f"{n:,} in {quote(name)}" for name, n in Counter(counts).most_common(most))
    return shown + (f" and {len(counts) - most:,} more columns" if len(counts) > most else "")


def _is_held(request: Request, start: int, rows: int) -> NDArray[np.bool_]:
    shift = np.random.default_rng(request.seed).random()
    return even_draws(start, rows, shift) < request.holdout


def _side(request: Request, held: bool, block: CellBlock) -> CellBlock:
    return block.filter(pl.Series(_is_held(request, block.start, len(block.lines)) == held))


def _check_split(request: Request, used: int, held: int) -> None:
    if request.holdout and not (used and held):
        raise ValueError(
            f"--holdout {request.holdout:g} of {count(used + held, 'row')} leaves none to"
            f" {'test on' if used else 'fit'}."
        )


def _are_classes(request: Request, name: str, values: Counter[Any], notes: list[str]) -> bool:
    """Whether a target of numbers is a pair of labels, given its first few distinct values."""
    if request.classify is not None:
        return request.classify
    if len(values) > _FEW_VALUES or any(value % 1 for value in values):
        return False
    if len(values) == 2 and (min(values.values()) > 1 or values.keys() <= {-1, 0, 1}):
        return True
    if values.total() > 5 * len(values) > 5:
        notes.append(
            f"The target {quote(name)} has only {len(values)} values, and was fitted as a quantity."
            " If they are classes, use --loss logistic."
        )
    return False


def from_sparse(table: SparseTable, request: Request) -> Training:
    """The rows of LIBSVM files."""
    if request.target not in (None, "1", "label") or request.weights or request.offset:
        raise ValueError(
            "A LIBSVM file has no columns for --target, --weights or --offset to name. Its first"
            " field is the target."
        )
    X, y = table
    y = y.astype(np.int64) if (np.abs(y) < 2**53).all() and not (y % 1).any() else y
    held = _is_held(request, 0, len(y))
    _check_split(request, int((~held).sum()), int(held.sum()))

    def batches(side: bool) -> Iterator[RowBatch]:
        rows = np.flatnonzero(held == side)
        part = X if len(rows) == len(y) else X[rows]
        yield RowBatch(part, y[rows], np.ones(len(rows)), np.zeros(len(rows)))

    fitted, rows, notes = next(batches(False)), np.flatnonzero(~held), list[str]()
    classify = _are_classes(request, "label", Counter(fitted.y.tolist()), notes)
    arguments = (fitted.X, fitted.y, None)
    training = Training("label", classify, arguments, batches, lambda row: f"row {rows[row] + 1}")
    training.notes += notes
    training.account(len(y), len(rows), int(held.sum()), {})
    return training


def from_survey(survey: Survey, request: Request, load: bool = True) -> Training:
    """The complete rows of the usable columns: a frame if `load` and they fit, or else a scan."""
    if request.target is None:
        raise ValueError(
            f"Name the column to predict with --target. {survey.names.file} has"
            f" {listed(survey.names.names, 12)}."
        )
    target = survey.names.find(request.target)
    weights, offset = (n and survey.names.find(n) for n in (request.weights, request.offset))
    roles = [name for name in (target, weights, offset) if name]
    if len(set(roles)) < len(roles):
        raise ValueError("--target, --weights and --offset must name different columns.")
    label = _target(survey, target, request.classify)
    features, left_out = _features(survey, roles)
    readings = [*features, *(_quantity(survey, name) for name in roles[1:]), label]
    missing = {reading.name: reading.missing for reading in readings if reading.missing}

    def side(held: bool) -> Scan:
        scan = Scan(survey, readings)
        scan = scan.then(partial(_side, request, held)) if request.holdout else scan
        return scan.drop_missing()

    def batches(held: bool) -> Iterator[RowBatch]:
        for frame in side(held).map(lambda _, frame: frame):
            if rows := frame.height:
                yield RowBatch(
                    frame.drop(target, *([weights] if weights else [])),
                    frame[target].to_numpy(),
                    frame[weights].to_numpy() if weights else np.ones(rows),
                    frame[offset].to_numpy() if offset else np.zeros(rows),
                )

    scan = side(False)
    used, values, sample = _census(scan, target)
    held = sum(side(True).map(lambda _, frame: frame.height)) if request.holdout else 0
    if not used + held:
        raise ValueError(f"No row is complete. Values are missing: {_by(missing)}. Use --drop.")
    _check_split(request, used, held)
    notes = [*survey.notes, *_column_notes(features, left_out)]
    notes += [reading.remark for reading in readings if reading.remark]
    classify = bool(label.levels) or _are_classes(request, target, values, notes)
    if leak := find_leak(scan, sample, target, [feature.name for feature in features]):
        notes.append(
            f"The target {quote(target)} is reproduced exactly by {listed(leak)}. If a new row"
            " will not have those, leave them out with --drop."
        )
    X = scan.collect().rechunk() if load and survey.in_memory else scan
    if load and not survey.in_memory:
        notes.append("The rows were not loaded: each pass reads them from disk.")
    facts = {
        "categories": {f.name: len(f.levels) for f in features if f.kind == "category"},
        "left_out": left_out,
        "reproduced_by": leak,
    }
    arguments = (X, target, weights)
    training = Training(target, classify, arguments, batches, scan.place, offset, notes, facts)
    spellings, width = survey.options.missing, len(survey.header)
    training.habits = {
        "missing": list(spellings or ()) or None,
        "width": None if survey.options.header else width,
    }
    training.account(survey.rows, used, held, missing)
    return training


def _target(survey: Survey, name: str, classify: bool | None) -> Reading:
    reading = survey.reading(name)
    if classify is False:
        return _quantity(survey, name)
    if reading.kind in _UNUSABLE:
        reason = _UNUSABLE[reading.kind]
        raise ValueError(f"The target {quote(name)} cannot be predicted: its cells are {reason}.")
    if reading.kind == "flag":
        # Classes are sorted, and the second must be the true one.
        ordered = reading.levels[0] < reading.levels[1]
        return replace(reading, levels=reading.levels if ordered else ("false", "true"), spelt=True)
    return reading


def _quantity(survey: Survey, name: str) -> Reading:
    reading = survey.reading(name)
    if reading.kind not in ("number", "flag"):
        examples = survey.evidence[name].examples
        cell = examples.get("word") or examples.get("date")
        found = f"it has {cell}" if cell else "it does not"
        raise ValueError(f"Column {quote(name)} must hold numbers here, but {found}.")
    return replace(reading, levels=())


def _features(survey: Survey, roles: list[str]) -> tuple[list[Reading], dict[str, str]]:
    """The columns to fit on, and for each of the others, why not."""
    data, index = survey.data_columns()
    features, left_out = [], dict.fromkeys(index, "a saved index")
    for name in data:
        if name in roles:
            continue
        reading = survey.reading(name)
        reason = _UNUSABLE.get(reading.kind)
        if name in survey.chosen:
            if reason:
                raise ValueError(
                    f"Column {quote(name)} cannot be a feature: its cells are {reason}. Turn them"
                    " into numbers, such as days since the first, or use --categorical."
                )
        elif not reason and 2 * reading.missing > survey.rows:
            reason = "mostly empty"  # Its gaps would cost most of the rows.
        elif reading.kind == "category" and len(reading.levels) == 1:
            reason = "the same text in every row"
        if reason:
            left_out[name] = reason
        else:
            features.append(reading)
    if not features:
        reasons = " ".join(_column_notes([], left_out))
        raise ValueError(f"No column is left to predict {quote(roles[0])} from. {reasons}".strip())
    return features, left_out


def _column_notes(features: list[Reading], left_out: dict[str, str]) -> Iterator[str]:
    if found := [f for f in features if f.kind == "category"]:
        sizes = (f"{quote(f.name)} ({count(len(f.levels), 'level')})" for f in found)
        yield f"Categories: {', '.join(sizes)}."
    for feature in found:
        if level := find_subtotal(feature.levels):
            yield f"Rows with {quote(level)} were fitted too. Remove them if they are sums."
    if found := [f for f in features if f.kind == "flag"]:
        yield f"Read as 1 for true and 0 for false: {listed((f.name for f in found), 30)}."
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name in left_out if left_out[name] == reason]
        yield f"Left out as {reason}: {listed(names, 30)}."


def _census(scan: Scan, target: str) -> tuple[int, Counter[Any], pl.DataFrame]:
    """The number of rows, the target's first few values with their counts, and an even sample."""
    rows, values, sample = 0, Counter[Any](), []
    for frame in scan.map(lambda _, frame: frame):
        rows += frame.height
        if len(values) <= _FEW_VALUES:
            counts = frame[target].alias("value").value_counts()
            values.update(dict(counts.head(_FEW_VALUES + 1).iter_rows()))
        size = min(frame.height, -(-frame.height * SAMPLE_ROWS // max(scan.survey.rows, 1)))
        sample.append(frame[np.linspace(0, frame.height, size, endpoint=False, dtype=int)])
    return rows, values, pl.concat(sample)

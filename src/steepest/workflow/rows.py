"""From a table to the rows that are fitted, with an account of what was done to them."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ..base.messages import count, listed, quote
from ..base.options import option, setting
from ..base.sampling import even_draws
from ..data.rule import ReadingRule
from ..files.columns.evidence import EXACT_WHOLE
from ..files.formats.blocks import CellBlock
from ..files.formats.libsvm import SparseTable
from ..files.scan import Scan
from ..files.survey import Survey
from .columns import Roles
from .gaps import selection_note
from .holdout import Holdout
from .leak import find_leak
from .request import Request

_FEW_VALUES = 10  # A target with no more whole values than this may well be classes.
_FIRST_ROWS = 1000  # They mostly show that it has more, which spares counting them all.
_BATCH_ROWS = 2**16  # Of a loaded table. They bound the memory of predictions for many classes.
_SAMPLED_BLOCKS = 5  # Of a table on disk, so that a sample takes no whole pass.
#: X, y and the weights of some rows. y is None where a formula's left side gives it.
RowBatch = tuple[Any, Any, Any]


@dataclass
class Account:
    """What became of a table's rows and columns. `notes` says it in words.

    Attributes:
        missing: The missing cells, by column.
        categories: The number of levels of each.
        two_valued: The features that hold only two whole numbers in a row, each with the lower.
        left_out: The reason for each column that was left out.
        reproduced_by: The features of which the target is an exact linear function.
    """

    target: str
    rows_read: int
    rows_used: int
    rows_held_out: int
    missing: dict[str, int]
    weights: str | None = None
    clusters: list[str] = field(default_factory=list)
    categories: dict[str, int] = field(default_factory=dict)
    two_valued: dict[str, int] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    reproduced_by: list[str] = field(default_factory=list)
    rows_missing: int = 0
    notes: list[str] = field(default_factory=list)

    def note_rows(self, required: Container[str]) -> None:
        """Say how many rows were used. The others were held out, or lacked a `required` column."""
        held = f" Held out {self.rows_held_out:,}." if self.rows_held_out else ""
        self.notes.append(f"Read {count(self.rows_read, 'row')} and used {self.rows_used:,}.{held}")
        self.rows_missing = self.rows_read - self.rows_used - self.rows_held_out
        if self.rows_missing:
            causes = {name: cells for name, cells in self.missing.items() if name in required}
            self.notes.append(
                f"Left out {count(self.rows_missing, 'row')} with missing values: {_by(causes)}."
            )


class TrainingRows(NamedTuple):
    """The rows to fit.

    Attributes:
        X: With `y`, the arguments of an estimator's `fit`.
        with_clusters: X with the columns of clusters, which need not be features.
        batches: One pass over the held-out rows (True) or the fitted ones (False).
        sample: About so many fitted rows, from all over the table.
        place: Where a fitted row stands in its file.
    """

    X: Any
    y: Any
    with_clusters: Any
    offset: str | None
    classify: bool
    batches: Callable[[bool], Iterator[RowBatch]]
    sample: Callable[[int], RowBatch]
    place: Callable[[int], str]
    account: Account


def from_survey(survey: Survey, request: Request) -> TrainingRows:
    """The rows of a table: as a frame if they fit in memory, or else as a scan."""
    roles, left_side = Roles.of(survey, request), request.left_side
    target, weights = roles.target.name, roles.weights
    missing = {column.name: column.missing for column in roles.used if column.missing}
    required = roles.required + ([] if request.fills else list(missing))
    # A quick pass may put a column's mean in place of its cells, but clusters choose the rows.
    used_columns = [replace(c, mean=None) if c.name in roles.clusters else c for c in roles.used]
    whole = Scan(survey, used_columns + roles.unused)
    # These columns decide which rows are used, and are quicker to read alone.
    outline = Scan(survey, [c for c in roles.used if c.missing or c.name in required])
    holdout = Holdout(request.holdout or 0, request.seed)
    if request.holdout and roles.clusters:
        labels = [column for column in roles.used if column.name == roles.clusters[0]]
        holdout = holdout.by_cluster(Scan(survey, labels))

    def side(scan: Scan, held_out: bool) -> Scan:
        scan = scan.then(partial(holdout.side, held_out)) if request.holdout else scan
        return scan.drop_missing(*required) if missing.keys() & required else scan

    scan = side(whole, False)
    loaded = scan.collect().rechunk() if survey.in_memory else None

    def as_batch(frame: pl.DataFrame) -> RowBatch:
        return (
            frame if request.formula else frame.drop(*filter(None, [target, weights])),
            None if left_side else frame[target].to_numpy(),
            frame[weights].to_numpy() if weights else None,
        )

    def batches(held_out: bool) -> Iterator[RowBatch]:
        if held_out or loaded is None:
            return map(as_batch, filter(len, side(whole, held_out).frames()))
        return map(as_batch, loaded.iter_slices(_BATCH_ROWS))

    def sample(rows: int) -> RowBatch:
        return as_batch(_from_blocks(scan, rows) if loaded is None else _thinned(loaded, rows))

    used, values, gaps = _tally(
        side(outline, False).frames() if loaded is None else [loaded], roles
    )
    held = sum(map(len, side(outline, True).frames())) if request.holdout else 0
    if not used + held:
        remedy = f" Use {option('on_missing', 'fill')}, or {option('drop')}."
        raise ValueError(
            f"No row is complete. Values are missing: {_by(missing)}.{remedy * (not request.fills)}"
        )
    holdout.check(used, held)

    title = left_side.label if left_side else target
    account = Account(title, survey.rows, used, held, missing, weights, roles.clusters)
    account.categories = {f.name: len(f.levels) for f in roles.features if f.kind == "category"}
    account.two_valued = dict(roles.two_valued())
    account.left_out, notes = roles.left_out, account.notes
    account.note_rows(required)
    if gaps:
        done = "Found an effect for" if request.settings.get("smooth") else "Filled"
        notes.append(f"{done} {count(gaps.total(), 'missing cell')}: {_by(gaps)}.")
    elif missing and not request.fills:
        notes += filter(None, [selection_note(outline.drop_missing(target).frames(), roles.target)])
    if holdout.clusters is not None:
        notes.append(
            f"The held-out rows are {count(len(holdout.clusters), 'whole cluster')} of"
            f" {quote(roles.clusters[0])}."
        )
    notes += [*survey.notes, *survey.losses, *roles.notes()]
    has_labels = bool(roles.target.levels) and request.classify is not False
    classify = has_labels or _are_classes(request, target, values, notes)
    frames = scan.frames if loaded is None else partial(iter, [loaded])
    account.reproduced_by = find_leak(
        frames, used, roles.target, [f for f in roles.features if f.kind != "date"]
    )
    if account.reproduced_by:
        notes.append(
            f"The target {quote(target)} is reproduced exactly by {listed(account.reproduced_by)}."
            f" If a new row will not have those, leave them out with {option('drop')}."
        )
    if loaded is None and not request.scheduler:
        notes.append("The rows were not loaded: each pass reads them from disk.")

    X = with_clusters = scan if loaded is None else _with_rule(loaded, scan.rule)
    if apart := [column.name for column in roles.labels]:
        X = X.then(partial(_without, apart)) if isinstance(X, Scan) else X.without(apart)
    y = None if left_side else target
    return TrainingRows(
        X, y, with_clusters, roles.offset, classify, batches, sample, scan.place, account
    )


def _thinned(frame: pl.DataFrame, rows: int) -> pl.DataFrame:
    """About so many rows, from all over a frame."""
    if len(frame) <= rows:
        return frame
    return frame.filter(even_draws(0, len(frame)) < rows / len(frame))


def _from_blocks(scan: Scan, rows: int) -> pl.DataFrame:
    """Up to about so many rows, from a few blocks that lie far apart."""
    loaders = scan.loaders()
    chosen = loaders[:: math.ceil(len(loaders) / _SAMPLED_BLOCKS)]
    sample = pl.concat([_thinned(load(), rows // len(chosen)) for load in chosen])
    return sample if len(sample) else _thinned(next(filter(len, scan.frames())), rows)


def from_sparse(table: SparseTable, request: Request) -> TrainingRows:
    """The rows of LIBSVM files."""
    for name in ("formula", "weights", "offset", "exposure", "cluster", "reference"):
        if getattr(request, name):
            raise ValueError(f"A LIBSVM file has no columns for {setting(name)} to name.")
    if request.target not in (None, "1", "label"):
        raise ValueError(f"A LIBSVM file takes no {setting('target')}: that is its first field.")
    if request.scheduler:
        raise ValueError(f"{setting('scheduler')} takes Parquet or text tables, not LIBSVM files.")
    # These are slow to import, and a mistake in a table is reported without them.
    from ..design.features import read_array
    from ..design.rereading import only_features

    X, y = table
    complete = ~np.isnan(y) if request.fills else ~np.isnan(y + abs(X).sum(axis=1))
    holdout = Holdout(request.holdout or 0, request.seed)
    is_held = holdout.rows(0, len(y))
    fitted, held = np.flatnonzero(complete & ~is_held), np.flatnonzero(complete & is_held)
    holdout.check(len(fitted), len(held))
    numbers = np.unique(X.indices)
    X, names = only_features(X, numbers), tuple(f"x{number}" for number in numbers.tolist())

    def batches(held_out: bool) -> Iterator[RowBatch]:
        rows = held if held_out else fitted
        labels = y[rows]
        if (np.abs(labels) < EXACT_WHOLE).all() and not (labels % 1).any():
            labels = labels.astype(np.int64)
        yield X if len(rows) == len(y) else X[rows], labels, None

    matrix, labels, _ = next(batches(False))

    def sample(rows: int) -> RowBatch:
        step = max(len(labels) // rows, 1)
        return matrix[::step], labels[::step], None

    def place(row: int) -> str:
        return f"row {fitted[row] + 1}"

    gaps = Counter(names[column] for column in X.indices[np.isnan(X.data)])
    missing = dict(gaps + Counter(label=int(np.isnan(y).sum())))
    account = Account("label", len(y), len(fitted), len(held), missing)
    account.note_rows(["label"] if request.fills else missing)
    classify = _are_classes(request, "label", Counter(labels.tolist()), account.notes)
    features = replace(read_array(matrix), names=names, rule=ReadingRule(libsvm=True))
    return TrainingRows(features, labels, features, None, classify, batches, sample, place, account)


def _tally(frames: Iterable[pl.DataFrame], roles: Roles) -> tuple[int, Counter[Any], Counter[str]]:
    """Count the rows, the target's first few values, and each feature's missing cells."""
    rows, values, gaps = 0, Counter[Any](), Counter[str]()
    for frame in frames:
        if len(values) <= _FEW_VALUES:
            column = frame[roles.target.name].alias("value")
            first = column.head(_FIRST_ROWS)
            counts = (first if first.n_unique() > _FEW_VALUES else column).value_counts()
            values.update(dict(counts.head(_FEW_VALUES + 1).iter_rows()))
        gaps += Counter({f.name: frame[f.name].null_count() for f in roles.features if f.missing})
        rows += frame.height
    return rows, values, gaps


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
            f" If they are classes, use {option('loss', 'logistic')}."
        )
    return False


def _by(counts: dict[str, int], most: int = 12) -> str:
    shown = ", ".join(f"{n:,} in {quote(name)}" for name, n in Counter(counts).most_common(most))
    return shown + (f" and {len(counts) - most:,} more columns" if len(counts) > most else "")


def _without(names: list[str], block: CellBlock) -> CellBlock:
    return replace(block, frame=block.frame.drop(names))


def _with_rule(frame: pl.DataFrame, rule: ReadingRule | None) -> Any:
    """The frame, in the form from which a model learns how its file was read."""
    from ..design.frames import Frame

    return replace(Frame.of(frame.columns, frame.get_column, frame.height), rule=rule)

"""`partial_fit`: go on from an earlier fit with one more chunk of rows.

A chunk is checked at once. It then waits in a `Backlog`, and is fitted together with the others
there once they are many, or once the coefficients are asked for.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..base.arrays import Values
from ..base.messages import count, listed
from ..base.options import option
from ..data.source import InMemory
from ..data.vectors import BadRow, read_labels
from ..descent.result import Status, without_path
from ..design.chunk_learning import learn_chunk, refuse_news
from ..design.design import Design
from ..design.learning import check_classes, class_factors
from ..design.table import Batch, Table, is_in_pieces
from ..objective.problem import Problem
from ..objective.statistics import measure
from ..runtime.threads import own_threads
from ..solver.online.chunks import learn
from ..solver.online.stream import Stream
from .fit import as_fit, target_name
from .fitted import Fit
from .likelihood import has_too_few_rows
from .settings import Settings

# For memory: chunks wait until they have so many values. A chunk's objects count as so many.
_MOST_WAITING, _VALUES_PER_CHUNK = 2_000_000, 500
# For speed: up to this many values, all rows are kept, and the design is learnt from them afresh.
_MOST_KEPT = 200_000


@dataclass
class Backlog:
    """The rows that a stream holds beside its fit. No pickle has them.

    Attributes:
        fit: That of all chunks but the `waiting` ones, which have about so many `values`.
        kept: The rows of that fit, while they are few and the design has much to learn from them.
    """

    settings: Settings
    fit: Fit
    kept: Batch | None
    waiting: list[Batch] = field(default_factory=list)
    values: int = 0

    def admits(self, X: Any, y: Any, weights: Any, classes: Any) -> bool:
        """Let a chunk wait, unless it is at fault, changes the design, or is too large."""
        settings, design = self.settings, self.fit.design
        if settings.method.rule is not None or is_in_pieces(X):
            return False
        try:
            settings.refuse_two_targets(y)
            if classes is not None and not np.array_equal(classes, design.classes):  # type: ignore[arg-type]
                _classes(design, classes)
            batch = design.reader(exact=True)(X, y, weights)
            numbers = batch.features.numbers
            values = _VALUES_PER_CHUNK + _size(batch)
            if not len(numbers) or values > _MOST_WAITING or not _stacks(batch, self.waiting):
                return False
            refuse_news(settings.spec, design, batch)
            statistics = measure(InMemory(design.block(batch)), self.fit.loss, design.schema)
        except ValueError:
            return False
        if statistics.weight:
            if self.values + values > _MOST_WAITING:
                vars(self).update(vars(self.cleared()))
            self.waiting.append(batch.take(np.arange(len(numbers))))
            self.values += values
        return True

    def cleared(self) -> "Backlog":
        """With the waiting chunks fitted."""
        chunk = Batch.stack(self.waiting)
        return _learnt(self.settings, self.fit, self.kept, chunk, self.fit.classes, None) or self


def _size(batch: Batch) -> int:
    numbers = batch.features.numbers
    return numbers.stored + len(numbers) * (1 + len(batch.features.categories))


def _stacks(batch: Batch, others: list[Batch]) -> bool:
    """Dense and sparse rows do not."""
    width = batch.features.numbers.dense_width
    return not others or others[0].features.numbers.dense_width == width


class CannotStream(ValueError, AttributeError):
    """As an `AttributeError`, it tells scikit-learn's tools that the model has no `partial_fit`."""


def refuse_settings(settings: Settings, earlier: Fit | None) -> None:
    """Refuse what needs all the rows at once."""
    if smooth := settings.spec.smooth_setting or (earlier and earlier.smooth and "A smooth model"):
        raise CannotStream(
            f"{smooth} cannot go with partial_fit, as its knots and strengths need all the rows. "
            "Give files or Dask to fit."
        )
    if settings.loss and not settings.loss.smooth:
        raise CannotStream(
            f"{option('loss', settings.loss.name)} cannot go with partial_fit, which keeps "
            "earlier rows only as a curvature. Give files or Dask to fit."
        )
    if settings.selection:
        raise CannotStream(
            "partial_fit cannot choose alpha, as folds need all the rows. Give alpha a number, "
            "such as the alpha_ of a fit to some of them."
        )


def fit_chunk(
    settings: Settings,
    earlier: Fit | None,
    kept: Batch | None,
    X: Any,
    y: Any,
    weights: Any,
    classes: Any,
) -> Backlog | None:
    """Fit a chunk at once. None if it has no weight."""
    if is_in_pieces(X):
        raise ValueError(
            "partial_fit takes one chunk that is in memory. Give files or Dask to fit."
        )
    refuse_settings(settings, earlier)
    if earlier and not earlier.stream:
        raise ValueError(
            "A model file does not hold the running statistics that partial_fit needs. "
            "Pickle a model to go on training it, or use warm_start=True with fit."
        )
    settings.refuse_two_targets(y)
    spec, before = settings.spec, earlier.design if earlier else None
    if earlier:
        _refuse_other_model(settings, earlier)
    labels = _classes(before, classes) if spec.classifies else None
    table = Table(before.reader(exact=True) if before else spec.reader(), X, y, weights)
    table.rows()
    assert table.batch is not None
    if table.batch.weights is not None and not table.batch.weights.any():
        return None
    return _learnt(settings, earlier, kept, table.batch, labels, y)


def _learnt(
    settings: Settings,
    earlier: Fit | None,
    kept: Batch | None,
    chunk: Batch,
    labels: Values | None,
    y: Any,
) -> Backlog | None:
    """`y` is as the user gave it, for its name."""
    spec, automatic = settings.spec, settings.method.rule is None
    if earlier and not (kept and automatic and _stacks(chunk, [kept])):
        fit = _fitted(settings, earlier, chunk, labels, earlier.target)
        return Backlog(settings, fit, None) if fit else None
    rows = Batch.stack([kept, chunk]) if kept else chunk
    try:
        fit = _fitted(settings, None, rows, labels, earlier.target if earlier else y, not earlier)
    except BadRow as fault:
        raise fault.moved(len(chunk.features.numbers) - len(rows.features.numbers)) from None
    learns = spec.formula or spec.fill or settings.objective.by_likelihood
    keeps = learns and _size(rows) <= _MOST_KEPT
    kept = rows.take(np.arange(len(rows.features.numbers))) if keeps else None
    return Backlog(settings, fit, kept) if fit else None


def _fitted(
    settings: Settings,
    earlier: Fit | None,
    chunk: Batch,
    labels: Values | None,
    y: Any,
    is_first: bool = False,
) -> Fit | None:
    before, stream = (earlier.design, earlier.stream) if earlier else (None, None)
    if settings.objective.by_likelihood and earlier and earlier.objective.has_ridge_on_all:
        settings = _with_light_ridge(settings)
    spec = settings.spec
    with own_threads(settings.n_jobs) as threads:
        table = Table(spec.reader(), chunk, None, None, threads)
        factors = None if labels is None else class_factors(spec.class_weight, labels, None)
        design = learn_chunk(spec, table, before, is_first)
        order = before.class_order if before else ()
        design = replace(design, classes=labels, class_weights=factors, class_order=order)
        design, objective = settings.for_design(design)
        schema, loss, source = design.schema, settings.loss_for(design), design.rows(table)
        statistics = measure(source, loss, schema)
        if not statistics.weight:
            return None
        is_undecided = objective.by_likelihood and objective.alpha == 0 and not earlier
        if is_undecided and has_too_few_rows(
            Problem.of(source, loss, objective, schema, statistics), design
        ):
            return _fitted(_with_light_ridge(settings), None, chunk, labels, y)
        if before and stream:
            stream = _carried_over(stream, before, design)
        plan = settings.plan(design)
        stream, problem, (point, steps, rate) = learn(
            stream, source, statistics, schema, loss, objective, plan
        )
    result = without_path(
        theta=problem.to_user(point.theta).take(schema.shown, 1).ravel(),
        names=plan.names,
        loss=point.loss,
        status=Status.PARTIAL,
        message=f"partial_fit has seen {count(stream.statistics.rows, 'row')}.",
        gap=None,
        gap_is_bound=False,
        iterations=steps + (earlier.result.iterations if earlier else 0),
        learning_rate=rate,
    )
    return as_fit(design, objective, problem, result, 1, target_name(design, y), stream)


def _with_light_ridge(settings: Settings) -> Settings:
    spec, objective = settings.spec, settings.objective
    return settings._replace(
        spec=replace(spec, penalised=True), objective=replace(objective, alpha=None)
    )


def _refuse_other_model(settings: Settings, earlier: Fit) -> None:
    spec, design, loss = settings.spec, earlier.design, settings.loss_for(earlier.design)
    asked = spec.fill, spec.drops, spec.formula and spec.formula.text, spec.is_exposure
    text = design.formula and design.formula.text
    if asked != (design.filling is not None, design.gap_weight == 0, text, design.is_exposure):
        raise ValueError(
            "on_missing, formula and exposure_column cannot change between calls of partial_fit."
        )
    same_power = loss.parameters.get("power") == earlier.loss.parameters.get("power")
    same_intercept = settings.objective.fit_intercept == earlier.objective.fit_intercept
    if not (loss.name == earlier.loss.name and same_power and same_intercept):
        raise ValueError(
            "power, loss and fit_intercept cannot change between calls of partial_fit."
        )


def _classes(earlier: Design | None, given: Any) -> Values:
    """A classifier's labels, which the first call must give."""
    known = earlier.classes if earlier else None
    if given is None:
        if known is None:
            raise ValueError("The first call of partial_fit needs classes, the list of all labels.")
        return known
    given = list(given) if isinstance(given, set | frozenset) else given
    check_classes(announced := read_labels(given, len(given)).classes, 100 * len(given))
    if known is not None and not np.array_equal(known, announced):
        raise ValueError(f"classes differs from the model's, which are {listed(known.tolist())}.")
    return announced if known is None else known


def _carried_over(stream: Stream, old: Design, new: Design) -> Stream:
    """The earlier rows, in the columns and with the means that a new chunk has brought."""
    schema, before, after = new.schema, old.filling, new.filling
    first_indicator = schema.column(new.inputs.count)
    if schema.width > old.schema.width:
        places = list(range(first_indicator))
        if before and after:
            places += (len(places) + np.searchsorted(after.indicated, before.indicated)).tolist()
        for position, levels in schema.levels.items():
            columns = {level: j for j, level in enumerate(levels, schema.spans[position].start)}
            places += [columns[level] for level in old.schema.levels[position]]
        stream = stream.widened(np.array(places), schema.width)
    if not (before and after and after is not before and after.gaps.any()):
        return stream
    positions = after.indicated
    filled = np.array([schema.column(position) for position in positions])
    indicators = first_indicator + np.arange(len(positions))
    return stream.refilled(filled, indicators, before.centres[positions], after.centres[positions])

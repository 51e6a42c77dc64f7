"""From an estimator's settings and a user's data to a fit. Nothing here changes the estimator."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from ..data.dataset import NO_ROWS, Reader, as_pieces, open_source
from ..data.layout import Layout, listed
from ..data.source import InMemory
from ..data.target import check_classes, class_factors, read_labels
from ..data.threads import own_threads
from ..descent.loop import Loop
from ..descent.result import Array, GradientDescentResult, Status, count, without_path
from ..descent.settings import number, one_of
from ..kernels.dense import Values
from .coefficients import Listing
from .losses import REGRESSION_LOSSES, Huber, Loss, for_classes
from .method import Diverged, Method, random_source
from .online import Stream, learn
from .problem import Problem, Terms
from .progress import progress
from .run import Plan
from .start import prepare
from .statistics import measure


@dataclass(frozen=True)
class Fit:
    """A fitted model.

    Attributes:
        shares: Each matrix column's mean, which for an indicator is its level's share of the rows.
        stream: What `partial_fit` goes on from. A model file does not hold it.
    """

    listing: Listing
    classes: Values | None
    factors: Array | None  # Each class's weight.
    loss: Loss
    terms: Terms
    alpha: float
    shares: Array
    result: GradientDescentResult
    passes: int
    target: str | None
    stream: Stream | None = None

    @property
    def layout(self) -> Layout:
        return self.listing.layout

    def theta(self, shown: Array) -> Array:
        """Spread the user's intercepts and coefficients over all the matrix columns."""
        theta = np.zeros((self.loss.outputs, 1 + self.layout.width))
        theta[:, self.listing.shown] = shown.reshape(len(theta), -1)
        if self.terms.offset is not None:
            theta[:, 1 + self.terms.offset] = 1
        return theta

    def reader(self, owner: str) -> Reader:
        """Reads later rows as the fit's were read."""
        return Reader(
            owner, self.classes is not None, None, self.layout, self.classes, self.factors
        )


@dataclass(frozen=True)
class Settings:
    """An estimator's parameters, checked. The classifier has no `loss`: its classes decide."""

    owner: str
    given: dict[str, Any]
    loss: Loss | None
    terms: Terms
    method: Method
    loop: Loop

    @classmethod
    def of(cls, owner: str, given: dict[str, Any]) -> Self:
        for name in ("fit_intercept", "warm_start"):
            if not isinstance(given[name], bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {given[name]!r}.")
        alpha, standardize = _number_or_auto("alpha", given["alpha"], True), given["standardize"]
        if not isinstance(standardize, bool | np.bool_):
            if not (isinstance(standardize, str) and standardize == "auto"):
                raise ValueError(f"standardize must be 'auto', True or False, not {standardize!r}.")
            standardize = alpha is None
        l1_ratio = number("l1_ratio", given["l1_ratio"], zero=True)
        if l1_ratio > 1:
            raise ValueError(f"l1_ratio must be from 0 to 1, not {l1_ratio!r}.")
        method = Method.of(*map(given.get, ("variant", "batch_size", "method", "learning_rate")))
        if l1_ratio and alpha != 0:
            method.check_l1()
        terms = Terms(alpha, l1_ratio, bool(standardize), bool(given["fit_intercept"]))
        loss = _regression_loss(given["loss"], given["huber_delta"]) if "loss" in given else None
        return cls(owner, given, loss, terms, method, Loop(given["max_iter"], given["tol"]))

    def reader(self) -> Reader:
        return Reader(self.owner, self.loss is None, self.given.get("class_weight"))

    def pose(self, reader: Reader) -> tuple[Layout, Loss, Terms, Listing, Plan]:
        """What follows from the settings once the columns and classes are known."""
        layout = reader.layout
        assert layout is not None
        loss = self.loss or for_classes(0 if reader.classes is None else len(reader.classes))
        terms = replace(self.terms, offset=_offset(self.given.get("offset_column"), layout))
        listing, rng = Listing.of(layout, terms), random_source(self.given["random_state"])
        settles = isinstance(loss, Huber) and loss.quadratic
        plan = Plan(self.loop, self.method, rng, listing.shown, settles=settles)
        return layout, loss, terms, listing, plan


def fit(settings: Settings, X: Any, y: Any, weights: Any, warm: tuple[Fit, Array] | None) -> Fit:
    """`warm` is an earlier fit with its theta, to start from if it is of the same model."""
    if settings.method.batch and as_pieces(X, y, weights):
        raise ValueError(
            f"variant='{settings.given['variant']}' needs all rows in memory. Use variant='batch', "
            "which reads files and Dask in a few passes, or give chunks to partial_fit."
        )
    with own_threads(settings.given["n_jobs"]) as threads:
        source, reader = open_source(settings.reader(), X, y, weights, threads)
        layout, loss, terms, listing, plan = settings.pose(reader)
        with progress(source, bool(settings.given["verbose"])) as watch:
            problem = Problem.of(source, loss, terms, layout, measure(source, loss, layout))
            if loss.classifies and np.count_nonzero(problem.statistics.totals) < 2:
                raise ValueError("Only one class has any weight. A classifier needs at least two.")
            start = None
            if warm and _same_model(warm[0], reader, loss, terms):
                start = problem.from_user(warm[1])
            run, point = prepare(problem, replace(plan, watch=watch), start)
            result = run.result(point, listing.theta_names(reader.classes))
    if result.status is Status.DIVERGED:
        raise Diverged(result.message)
    stream = Stream.after(run.problem, run.point, run.preconditioner.metric)
    return _fitted(reader, listing, run.problem, terms, result, run.passes, y, stream)


def partial_fit(
    settings: Settings, earlier: Fit | None, X: Any, y: Any, weights: Any, classes: Any
) -> Fit | None:
    """Returns `earlier` if the chunk has no weight."""
    if as_pieces(X, y, weights):
        raise ValueError(
            "partial_fit takes one chunk that is in memory. Give files or Dask to fit."
        )
    stream = earlier.stream if earlier else None
    if earlier and not stream:
        raise ValueError(
            "A model file does not hold the running statistics that partial_fit needs. "
            "Pickle a model to go on training it, or use warm_start=True with fit."
        )
    reader = _chunk_reader(settings, earlier, classes)
    parsed = replace(reader, exact=True).parse(X, y, weights)
    if not len(parsed.features.numbers):
        raise ValueError(NO_ROWS)
    layout = Layout.of(parsed.features)
    if earlier and stream:
        layout = earlier.layout + layout
        if layout.width > earlier.layout.width:
            stream = stream.widened(layout.places_of(earlier.layout), layout.width)
    else:
        layout.refuse_identifiers(len(parsed.features.numbers))
    reader = replace(reader, layout=layout)
    layout, loss, terms, listing, plan = settings.pose(reader)
    if earlier and (type(loss), terms.fit_intercept) != (
        type(earlier.loss),
        earlier.terms.fit_intercept,
    ):
        raise ValueError("loss and fit_intercept cannot change between calls of partial_fit.")
    with own_threads(settings.given["n_jobs"]) as threads:
        source = InMemory(reader.block(parsed), threads)
        own = measure(source, loss, layout)
        if not own.weight:
            return earlier
        stream, problem, (point, steps, rate) = learn(
            stream, source, own, layout, loss, terms, plan
        )
    theta = problem.to_user(point.theta).take(listing.shown, 1).ravel()
    steps += earlier.result.iterations if earlier else 0
    result = without_path(
        theta=theta,
        names=tuple(listing.theta_names(reader.classes)),
        loss=point.loss,
        status=Status.PARTIAL,
        message=f"partial_fit has seen {count(stream.statistics.rows, 'row')}.",
        gap=None,
        gap_is_bound=False,
        iterations=steps,
        learning_rate=rate,
    )
    return _fitted(reader, listing, problem, terms, result, 1, y, stream)


def _chunk_reader(settings: Settings, earlier: Fit | None, classes: Any) -> Reader:
    reader = earlier.reader(settings.owner) if earlier else settings.reader()
    if settings.loss is not None:
        return reader
    known = reader.classes
    if classes is not None:
        classes = list(classes) if isinstance(classes, set | frozenset) else classes
        check_classes(announced := read_labels(classes, len(classes)).classes, 100 * len(classes))
        if known is not None and not np.array_equal(known, announced):
            raise ValueError(
                f"classes differs from the model's, which are {listed(known.tolist())}."
            )
        known = announced if known is None else known
    if known is None:
        raise ValueError("The first call of partial_fit needs classes, the list of all labels.")
    factors = class_factors(settings.given["class_weight"], known, None)
    return replace(reader, classes=known, factors=factors)


def _fitted(
    reader: Reader,
    listing: Listing,
    problem: Problem,
    terms: Terms,
    result: GradientDescentResult,
    passes: int,
    y: Any,
    stream: Stream,
) -> Fit:
    target = y if isinstance(y, str) else getattr(y, "name", None)
    return Fit(
        listing=listing,
        classes=reader.classes,
        factors=reader.factors,
        loss=problem.loss,
        terms=terms,
        alpha=problem.alpha,
        shares=problem.statistics.columns.mean,
        result=result,
        passes=max(passes, 1),
        target=target if isinstance(target, str) and target and not hasattr(y, "chunks") else None,
        stream=stream,
    )


def _same_model(earlier: Fit, reader: Reader, loss: Loss, terms: Terms) -> bool:
    """Whether an earlier fit's coefficients mean the same here, and are a place to start from."""
    before = earlier.terms
    return (
        (earlier.layout, type(earlier.loss)) == (reader.layout, type(loss))
        and np.array_equal(np.asarray(earlier.classes), np.asarray(reader.classes))
        and (before.fit_intercept, before.offset) == (terms.fit_intercept, terms.offset)
        and before.dropped(earlier.layout) == terms.dropped(earlier.layout)
        and earlier.result.status is not Status.UNBOUNDED
    )


def _number_or_auto(name: str, value: Any, zero: bool) -> float | None:
    if isinstance(value, str):
        if value != "auto":
            raise ValueError(f"{name} must be 'auto' or a number, not {value!r}.")
        return None
    return number(name, value, zero=zero)


def _regression_loss(name: Any, huber_delta: Any) -> Loss:
    loss = REGRESSION_LOSSES[one_of("loss", name, REGRESSION_LOSSES)]
    delta = _number_or_auto("huber_delta", huber_delta, False)
    if delta is not None and loss is not Huber:
        raise ValueError(f"huber_delta={delta:g} needs loss='huber', not loss={name!r}.")
    return loss() if delta is None else loss(delta=delta)


def _offset(column: Any, layout: Layout) -> int | None:
    """The matrix column for a name or a position."""
    if column is None:
        return None
    if isinstance(column, str) and column in (layout.names or ()):
        position = (layout.names or ()).index(column)
    elif (
        isinstance(column, Integral)
        and not isinstance(column, bool)
        and -layout.count <= int(column) < layout.count
    ):
        position = int(column) % layout.count
    else:
        named = f"one of {listed(list(layout.names))}, or " if layout.names else ""
        raise ValueError(
            f"offset_column must be {named}a position from 0 to {layout.count - 1}, not {column!r}."
        )
    if position in layout.levels:
        raise ValueError(
            f"offset_column {layout.name(position)!r} holds text, and must be numeric."
        )
    return int(np.searchsorted(layout.positions[: layout.count - len(layout.levels)], position))

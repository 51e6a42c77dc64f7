"""Learn a design from a table: its columns, levels, fills and classes, and its formula's terms."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ..base.arrays import Array, Values
from ..base.checks import number
from ..base.messages import listed
from ..base.options import option, setting
from ..data.identifiers import is_identifier
from ..data.rule import ReadingRule
from ..data.vectors import Labels
from .dates import dated_features, refuse_ambiguous
from .design import Design
from .features import MISSING, Features, read_array
from .filling import Filling, complete_text
from .formula.expansion import Expansion
from .formula.learning import FactorCounts, is_category, with_flags_coded
from .formula.notation import ModelFormula
from .formula.table import formula_for
from .formula.values import FactorValues
from .frames import Frame
from .gap_learning import with_expectation
from .inputs import Inputs
from .smooth.learning import blank_axes, learn_smooths
from .smooth.terms import Smooths
from .table import Batch, Reader, Table

MOST_CLASSES = 10_000


@dataclass(frozen=True)
class Spec:
    """What a user asks to be made of a table.

    Attributes:
        owner: What messages call the model.
        fill: Whether gaps are filled, and not refused. With `drops`, that is only in predictions.
        offset: The name or position of the column of the offset or the exposure.
        intercept: Whether the model has one, and `penalised` whether it has a penalty. They decide
            which cells of an interaction get a column.
        smooth: Whether every column that stands alone becomes a smooth term.
    """

    owner: str
    classifies: bool = False
    class_weight: Mapping[Any, float] | str | None = None
    fill: bool = False
    formula: ModelFormula | None = None
    offset: str | int | None = None
    is_exposure: bool = False
    intercept: bool = True
    penalised: bool = False
    drops: bool = False
    smooth: bool = False

    def reader(self) -> Reader:
        """Reads rows for the first time, when their types decide which columns are categories."""
        target = self.formula.target if self.formula else None
        return Reader(
            self.owner, self.classifies, target, self._features, 0.0 if self.drops else 1.0
        )

    @property
    def smooth_setting(self) -> str | None:
        """What asks for smooth terms, as a message calls it, if anything does."""
        if self.smooth:
            return option("smooth", True)
        return "A formula with s()" if self.formula and self.formula.smooths else None

    @property
    def named_columns(self) -> set[str] | None:
        """The columns that may hold dates. None stands for all."""
        if self.formula is None or (self.smooth and self.formula.has_dot):
            return None
        return self.formula.columns

    @property
    def offset_setting(self) -> str:
        return "exposure_column" if self.is_exposure else "offset_column"

    @property
    def ignored_classes(self) -> list[Any]:
        """The labels whose class weight is 0."""
        weights = self.class_weight if isinstance(self.class_weight, Mapping) else {}
        return [label for label, weight in weights.items() if weight == 0]

    def counted_weights(self, batch: Batch) -> Array | None:
        """The rows' weights, with 0 where the fit will give none: for no exposure, or by class."""
        features, y, weights = batch
        if self.is_exposure:
            exposure = Inputs(features.count, features.names).position(self.offset)
            if exposure is None or exposure in features.categories:  # It is refused later.
                return weights
            is_ignored = features.column(exposure) == 0
        elif isinstance(y, Labels) and (ignored := self.ignored_classes):
            is_ignored = np.take([label in ignored for label in y.classes.tolist()], y.codes)
        else:
            return weights
        return np.where(is_ignored, 0.0, 1 if weights is None else weights)

    def _features(self, X: Any, taken: list[str]) -> Features:
        if not isinstance(X, Frame):
            if self.formula:
                raise ValueError("A formula names columns, so X must be a data frame.")
            if self.smooth and issparse(X):
                raise ValueError(
                    f"{self.smooth_setting} cannot go with a sparse matrix. Give X.toarray(), or a "
                    "frame with its categories as text."
                )
            return read_array(X)
        frame: Frame = X
        if not self.formula:
            if not (frame := frame.without(taken) if taken else frame).keys:
                raise ValueError("X has no columns to fit on.")
            return dated_features(frame, (), frame.keys) if self.smooth else frame.features()
        offset = self._offset_names(frame.keys)
        formula = formula_for(self.formula, frame.keys, [*taken, *offset])
        needed = {*formula.columns, *offset}
        frame = frame.select(name for name in frame.keys if name in needed)
        dates = [name for quantity in formula.quantities for name in quantity.dates]
        smooths = formula.smoothed(self.smooth, lambda _: False).smooths
        curved = {f.label for term in smooths for f in term if f.kind == "plain"} & needed
        features = dated_features(frame, dates, curved) if dates or curved else frame.features()
        features = replace(features, names=tuple(frame.keys), numbered=False)
        flags = tuple(filter(frame.holds_flags, frame.keys))
        return replace(features, others=formula.others, flags=flags)

    def _offset_names(self, columns: Collection[str]) -> list[str]:
        if self.offset is not None and self.offset not in columns:
            raise ValueError(
                f"With a formula, {setting(self.offset_setting)} must be one of {listed(columns)}, "
                f"not {self.offset!r}."
            )
        return [] if self.offset is None else [str(self.offset)]


class BatchProfile(NamedTuple):
    """What the first pass finds in one batch.

    Attributes:
        labels: The total weight of each label. It is 0 unless the classes are to be weighted.
        others: The columns that a formula's `.` stands for, and `flags` those of true and false.
    """

    inputs: Inputs
    filling: Filling | None
    labels: Mapping[Any, float] = {}
    others: tuple[str, ...] = ()
    class_order: tuple[Any, ...] = ()
    flags: tuple[str, ...] = ()
    has_weight: bool = True

    @classmethod
    def of(cls, spec: Spec, rule: ReadingRule | None, batch: Batch) -> "BatchProfile":
        features, y, weights = batch
        labels, has_weight = {}, weights is None or bool(weights.any())
        if isinstance(y, Labels) and (has_weight or not spec.drops):
            is_needed = spec.class_weight is not None
            sums = np.bincount(y.codes, weights) if is_needed else np.zeros(len(y.classes))
            labels = dict(zip(y.classes.tolist(), sums.tolist(), strict=True))
        weights = spec.counted_weights(batch)
        filling = Filling.of(features, weights) if spec.fill else None
        if features.categories:
            features = complete_text(features, spec.fill)
        order = y.declared if isinstance(y, Labels) else ()
        inputs = Inputs.of(features, rule, weights)
        return cls(inputs, filling, labels, features.others, order, features.flags, has_weight)


def learn(spec: Spec, table: Table) -> Design:
    """A table in pieces is read once, and once more for a formula."""
    profile_of = partial(BatchProfile.of, spec, table.rule)
    needs_values = spec.is_exposure or spec.ignored_classes
    profiles = table.map(profile_of) if needs_values else table.survey(profile_of, spec.fill)
    if spec.drops and table.rows() and not any(profile.has_weight for profile in profiles):
        raise ValueError(
            f"Every row has a missing value or a weight of zero, so {option('on_missing', 'drop')} "
            "leaves nothing to fit. Drop the emptiest columns, or use "
            f"{option('on_missing', 'fill')}."
        )
    design = learn_columns(spec, table, profiles)
    if not spec.classifies:
        return design
    totals: Counter[Any] = Counter()
    for profile in profiles:
        totals.update(profile.labels)
    if table.batch and isinstance(table.batch.y, Labels):
        classes = table.batch.y.classes  # These keep the type of the user's array.
    else:
        classes = np.array(sorted(totals))
    check_classes(classes, table.rows())
    if design.smooths and len(classes) > 2:
        raise ValueError(
            f"{spec.smooth_setting} cannot go with three or more classes, and y has "
            f"{len(classes):,}. Only binary classification is supported. Fit each class against "
            "the rest, or fit straight lines."
        )
    weights = np.array([totals[label] for label in classes.tolist()], dtype=np.float64)
    factors = class_factors(spec.class_weight, classes, weights)
    places = {label: k for k, label in enumerate(classes.tolist())}
    order = tuple(places[label] for label in profiles[0].class_order if label in places)
    order = order if len(order) == len(classes) else ()
    return replace(design, classes=classes, class_weights=factors, class_order=order)


def learn_columns(
    spec: Spec, table: Table, profiles: list[BatchProfile], refuses_identifiers: bool = True
) -> Design:
    """All of the design but its classes."""
    rows = table.rows()
    inputs, filling = merged(profiles, spec)
    if filling and (unread := table.unread_means):
        pairs = zip(inputs.names or (), filling.means, strict=True)
        filling = replace(filling, means=np.array([unread.get(name, mean) for name, mean in pairs]))
    if refuses_identifiers:
        _refuse_identifiers(inputs.text_columns, rows)
    for position, orders in inputs.dates.items():
        refuse_ambiguous(inputs.name(position), orders)
    learner = Learner(spec, table, inputs, filling)
    if not spec.formula:
        return learner.smoothed(None) if spec.smooth else learner.expecting(None).design(None)
    formula = ModelFormula.of(spec.formula.text, profiles[0].others, "pi" in (inputs.names or ()))
    formula = formula.smoothed(spec.smooth, partial(is_category, inputs=inputs))
    flags = {name for profile in profiles for name in profile.flags}
    formula = with_flags_coded(formula, inputs, flags, spec.intercept)
    learner = learner.expecting(formula)
    counts: FactorCounts = learner.total(partial(FactorCounts.of, formula, inputs)).weighted()
    expansion = counts.expansion(formula, inputs, spec.intercept, spec.penalised, learner.total)
    design = learner.design(expansion)
    if refuses_identifiers:
        _refuse_identifiers(design.schema.text_columns, rows)
    return learner.smoothed(expansion) if formula.smooths else design


class Learner(NamedTuple):
    """The steps that follow the first pass, once the columns and their levels are known."""

    spec: Spec
    table: Table
    inputs: Inputs
    filling: Filling | None

    def design(self, expansion: Expansion | None) -> Design:
        spec, inputs, offset = self.spec, self.inputs, None
        if spec.offset is not None:
            offset = inputs.numeric_position(spec.offset_setting, spec.offset)
        design = Design.of(spec.owner, inputs, self.filling, expansion, offset, spec.is_exposure)
        return replace(design, gap_weight=0.0) if spec.drops else design

    def smoothed(self, expansion: Expansion | None) -> Design:
        """The design with its smooth terms."""
        design = self.design(expansion)
        formula = design.formula
        blank = Smooths(tuple(blank_axes(formula, self.inputs, design.offset)), (), formula is None)
        design, rows = design.with_smooths(blank), self.table.rows()
        total = self._replace(filling=design.filling).total
        return design.with_smooths(learn_smooths(blank, formula, design.schema, rows, total))

    def expecting(self, formula: ModelFormula | None) -> "Learner":
        """With the expectation of each gap given the other columns."""
        if self.filling is None:
            return self
        filling = with_expectation(self.filling, self.inputs, formula, self._sample)
        return self._replace(filling=filling)

    def total(self, task: Callable[[FactorValues, Array | None], Any]) -> Any:
        """One pass, which adds up what a task returns for each block."""
        on_batch = partial(on_values, self.spec, task, self.filling)
        return reduce(add, self.table.map(on_batch, self._reader))

    def _sample(self, count: int) -> Batch:
        sample = self.table.sample(count, self._reader)
        weights = self.spec.counted_weights(sample)
        return sample if weights is sample.weights else sample.take(np.flatnonzero(weights))  # type: ignore[arg-type]

    @property
    def _reader(self) -> Reader:
        features = partial(self.inputs.read, owner=self.spec.owner)
        return replace(self.table.reader, features=features)


def merged(profiles: Sequence[BatchProfile], spec: Spec) -> tuple[Inputs, Filling | None]:
    """The columns and the means of a whole table."""
    fillings = [profile.filling for profile in profiles if profile.filling]
    if not fillings:
        return reduce(add, (profile.inputs for profile in profiles)), None
    text = {position for profile in profiles for position in profile.inputs.levels}
    parts = []
    for profile, filling in zip(profiles, fillings, strict=True):
        # A text column that is wholly missing from one batch may have been taken for numbers.
        part = profile.inputs
        levels = () if spec.drops else (MISSING,)
        blank = {j: levels for j in text if j < part.count and not filling.weights[j]}
        parts.append(replace(part, levels=dict(sorted((blank | part.levels).items()))))
    inputs = reduce(add, parts)
    return inputs, reduce(add, fillings).indicating(set(range(inputs.count)) - text)


def on_values(spec: Spec, task: Callable[..., Any], filling: Filling | None, batch: Batch) -> Any:
    """What a task makes of a batch's `FactorValues` and weights."""
    given = complete_text(batch.features, filling is not None)
    values = FactorValues(given, filling.apply(given) if filling else None)
    return task(values, spec.counted_weights(batch))


def _refuse_identifiers(categories: Mapping[str, Collection[str]], rows: int) -> None:
    for name, levels in categories.items():
        if rows and is_identifier(len(levels), rows):
            raise ValueError(
                f"Column {name!r} is an identifier: it has {len(levels):,} different values in "
                f"{rows:,} rows, so it cannot predict a new row. Drop it."
            )


def check_classes(classes: Values, rows: int) -> None:
    """Refuse a target that has too few classes, or that is really a quantity."""
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {listed(classes.tolist())}. A classifier needs at least two."
        )
    if classes.dtype.kind in "iuf" and len(classes) > 2:
        scattered = len(classes) > max(20, rows / 5) and np.ptp(classes) >= len(classes)
        if (classes % 1).any() and classes.min() >= 0 and classes.max() <= 1:
            raise ValueError(
                f"Unknown label type: y is continuous, with {len(classes):,} different values "
                f"from 0 to 1. For shares, fit a regression with {option('loss', 'binomial')}, and "
                "give the numbers of trials as weights."
            )
        if scattered or (classes % 1).any():
            raise ValueError(
                f"Unknown label type: y is continuous, with {len(classes):,} different values. "
                "Use GDRegressor for a quantity, or turn the labels into text."
            )
    if len(classes) > MOST_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}.")


def class_factors(class_weight: Any, classes: Values, totals: Array | None) -> Array | None:
    """The factor on each class's rows. `totals` is each class's weight, if all rows are known."""
    if class_weight is None:
        return None
    if isinstance(class_weight, Mapping):
        labels = classes.tolist()
        unknown = [label for label in class_weight if label not in labels]
        if unknown and not all(label in class_weight for label in labels):
            raise ValueError(f"class_weight names labels that y lacks: {listed(unknown)}.")
        return np.array(
            [number(f"class_weight[{k!r}]", class_weight.get(k, 1), zero=True) for k in labels]
        )
    if not (isinstance(class_weight, str) and class_weight == "balanced"):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    if totals is None:
        raise ValueError("class_weight='balanced' needs all rows at once. Give partial_fit a dict.")
    present = totals > 0
    return np.where(present, totals.sum() / present.sum() / np.where(present, totals, 1), 0.0)

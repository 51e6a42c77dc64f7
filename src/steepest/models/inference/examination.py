"""A model's predictions beside the truth, on rows that it may not have seen."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Array
from ...base.sampling import even_draws
from ...data.encoding import Encoder
from ..prediction import targets
from .scores import Scores
from .summary import Summary

# Enough rows for steady bins of calibration, within a size for many classes.
_SAMPLE_ROWS = 50_000
_SAMPLE_VALUES = 2_000_000


class Sample(NamedTuple):
    """Rows from all over a table. `actual` and `mean` have a column for each class."""

    actual: Array
    mean: Array
    weights: Array


@dataclass(frozen=True)
class Examination:
    """What one pass over some rows shows.

    Attributes:
        baseline: The scores of the fitted rows' best constant, with the model's offset.
        classes: For each class, how many rows were of it, were said to be, and were both.
        notes: On levels that the fit did not see.
    """

    rows: int
    held_out: bool
    model: Scores
    baseline: Scores
    classes: Array
    sample: Sample
    notes: list[str]


def examine(
    summary: Summary, batches: Iterable[tuple[Any, Any, Any]], rows: int, held_out: bool
) -> Examination:
    """`batches` gives X, y and the weights of about `rows` rows. `summary` is of the fit."""
    predictor, constant = summary.basis.predictor, summary.basis.baseline
    assert constant is not None
    loss = predictor.loss
    encoder = Encoder(predictor.owner, loss.classifies, schema=predictor.schema)
    count = 0 if predictor.classes is None else len(predictor.classes)
    share = min(_SAMPLE_ROWS, _SAMPLE_VALUES / loss.outputs) / rows
    model = baseline = Scores()
    classes, parts, notes, seen = np.zeros((3, count)), [], list[str](), 0
    for batch in batches:
        features, labels, weights = encoder.parse(*batch)
        y = targets(labels, predictor.classes)
        w = np.ones(len(y)) if weights is None else weights
        loss.check(y)
        eta, remarks = predictor.linear(features)
        model += Scores.of(loss, eta, y, w)
        baseline += Scores.of(loss, replace(predictor, theta=constant).linear(features)[0], y, w)
        mean = loss.mean(eta)
        if count:
            said, counted = mean.argmax(axis=1), w > 0
            groups = (y[counted & (y >= 0)], said[counted], said[counted & (said == y)])
            classes += [np.bincount(group.astype(np.intp), minlength=count) for group in groups]
        drawn = (even_draws(seen, len(y)) < share) & (w > 0)
        actual = y[drawn, None] == np.arange(count) if count else y[drawn, None]
        parts.append((actual, mean[drawn], w[drawn]))
        notes += remarks
        seen += len(y)
    sample = Sample(*map(np.concatenate, zip(*parts, strict=True)))
    return Examination(seen, held_out, model, baseline, classes, sample, list(dict.fromkeys(notes)))

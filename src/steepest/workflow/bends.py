"""Whether the residuals of straight lines show a clear curve, so that `smooth` is worth a try."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..base.messages import listed
from ..base.options import option

if TYPE_CHECKING:
    from ..models.prediction import Predictor

# For speed, so many rows and columns are looked at.
_ROWS, _COLUMNS = 5000, 100
# A curve is clear if it is beyond this chance in the whole table, and explains this share of the
# residuals' variance.
_CHANCE, _SHARE = 1e-3, 0.01


def bend_note(predictor: "Predictor", sample: Callable[[int], tuple[Any, Any, Any]]) -> str | None:
    """A robust score test of a cubic in each number's ranks. `sample` gives X, y and weights."""
    from scipy.special import chdtrc

    design = predictor.design
    if design.formula or design.smooths or len(predictor.coef) > 1:
        return None
    block = design.block(design.reader()(*sample(_ROWS)))
    slopes = block.X.plain_times(predictor.intercept, predictor.coef).copy()
    predictor.loss.slopes(slopes, block.y.astype(np.float64), block.w)
    columns, bends = block.X.dense.values.T[:_COLUMNS].astype(np.float64), {}
    for j, x in enumerate(columns):
        values, places, counts = np.unique(x, return_inverse=True, return_counts=True)
        if len(values) < 5 or j == design.schema.offset:
            continue
        ranks = (counts.cumsum() - counts / 2)[places] / len(x) - 0.5
        cubic = np.linalg.qr(np.column_stack([x**0, x, ranks, ranks**2, ranks**3])).Q[:, 2:]
        scores = cubic * slopes
        total = scores.sum(axis=0)
        chance = chdtrc(3, total @ np.linalg.pinv(scores.T @ scores) @ total) * len(columns)
        if chance < _CHANCE and total @ total > _SHARE * np.vdot(slopes, slopes):
            bends[design.schema.labels(np.array([j]))[0]] = total @ total
    if not bends:
        return None
    return (
        f"The residuals show a curve in {listed(sorted(bends, key=bends.__getitem__)[::-1])}. Try"
        f" {option('smooth', True)}, which finds the shape of each effect."
    )

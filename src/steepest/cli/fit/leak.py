"""Finding features that give the target away, whatever loss or penalty is then fitted."""

import numpy as np
import polars as pl

from ...base.arrays import Array
from ...data.threads import own_threads
from ...files.scan import Scan

SAMPLE_ROWS = 4_000
_WIDEST = 400  # Columns. The search then takes a fraction of a second.
_EXACT = 1e-6  # Of the target's spread: above the rounding of float32, below any real noise.


def _width(dtype: pl.DataType) -> int:
    return len(dtype.categories) if isinstance(dtype, pl.Enum) else 1


def _design(frame: pl.DataFrame, names: list[str]) -> Array:
    """Numbers as they are, and an indicator for each level."""
    columns = [
        column.to_physical().to_numpy()[:, None] == np.arange(_width(column.dtype))
        if column.dtype == pl.Enum
        else column.to_numpy()[:, None]
        for column in map(frame.get_column, names)
    ]
    return np.hstack(columns, dtype=np.float64)


def find_leak(scan: Scan, sample: pl.DataFrame, target: str, features: list[str]) -> list[str]:
    """The features of which the target is a linear function, if the sample shows any."""
    schema = sample.schema
    names = sorted(features, key=lambda name: _width(schema[name]))
    widths = np.array([_width(schema[name]) for name in names])
    numeric = [name for name in names[:_WIDEST] if schema[name] != pl.Enum]
    sample = sample.drop_nulls(numeric)  # A missing level merely has no indicator.
    # With about as many columns as rows, any target is reproduced.
    names = names[: np.searchsorted(widths.cumsum(), min(_WIDEST, sample.height // 2), "right")]
    if not names or _width(schema[target]) > _WIDEST:
        return []
    X, y = _design(sample, names), _design(sample, [target])
    with np.errstate(all="ignore"):
        x_mean, y_mean, scale, spread = X.mean(0), y.mean(0), X.std(0), y.std(0).max()
    if not (np.isfinite(scale).all() and 0 < spread < np.inf):
        return []
    scale[np.ptp(X, axis=0) == 0] = np.inf
    with own_threads(1):  # On so few rows, waking BLAS's threads takes longer than the work.
        slopes = np.linalg.lstsq((X - x_mean) / scale, y - y_mean)[0]

    def is_exact(frame: pl.DataFrame) -> bool:
        fitted = (_design(frame, names) - x_mean) / scale @ slopes + y_mean
        return bool((np.abs(fitted - _design(frame, [target])) <= _EXACT * spread).all())

    frames = scan.map(lambda _, frame: frame)
    parts = (
        part for frame in frames for part in frame.drop_nulls(numeric).iter_slices(SAMPLE_ROWS)
    )
    if not (is_exact(sample) and all(map(is_exact, parts))):
        return []
    needed = np.abs(slopes).max(1) > _EXACT * spread
    found = set(np.repeat(names, widths[: len(names)])[needed])
    return [name for name in features if name in found]

"""The covariance of a fit's parameters, which gives any linear combination of them its error.

Let H be the Hessian of the summed loss, and M the variance of its gradient. The covariance is the
sandwich `H⁻¹ M H⁻¹` (Huber, 1967; White, 1980). We keep a whitening W, with `Wᵀ W = H⁻¹`, and the
*meat* `W M Wᵀ`. A *contrast* a, which stands for `aᵀθ`, then has the variance `tᵀ (W M Wᵀ) t`
with `t = W a`. Forming the matrix itself would lose twice as many digits to collinear columns.

Whitening would make the *levels* of a large category dense, so they stay apart. With A for their
block of the Hessian, `H⁻¹ = Wᵀ W + A⁻¹`, and t has `A⁻¹ a` for a second part.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..base.arrays import Array, Mask
from ..linalg.factor import STORED
from .estimates import LEVEL, Estimates, quantile, two_sided_p
from .freedom import Freedom
from .meat import Meat, Whitened
from .noise import RowNoise

#: A share of an undetermined direction below this one is rounding.
NEGLIGIBLE = 1e-6
#: A model file keeps the covariance of this many coefficients, which takes 7 to 30 MB.
MOST_SAVED = 500
#: Its directions also have entries for the reference levels and the first class.
MOST_SAVED_VALUES = 2 * MOST_SAVED**2
# A bias of this many standard errors leaves a 95% interval a coverage of 92%.
_MOST_BIAS = 0.5
# A bias of this share comes with variances so small that even a term without effect is misjudged.
_GROSS_BIAS = 0.15
_FEW_VALUES = 10_000  # For speed: smaller sparse matrices take longer than arrays.
_BATCH_VALUES = 1_000_000  # For memory: so many values of whitened contrasts are held at a time.


@dataclass(frozen=True, eq=False)
class Covariance:
    """Directions are rows over the flattened theta, in the user's units.

    Contrasts are the rows of an array or of a sparse matrix, over the same places.

    Attributes:
        errors: "classical", "robust" or "clustered".
        roots: The rows of W.
        undetermined: Directions of which the rows say nothing. Each moves a row by about 1 at most.
        meat: That of the standard errors.
        spare: The most degrees of freedom that a contrast can have. Infinity is the normal.
        corrected: Meats with Bell and McCaffrey's correction. Intervals take the largest of these.
        freedom: What gives each contrast fewer than `spare`.
        levels: `A⁻¹`, with zeros at the other places. It is sparse for a single category.
        absorbed: The places that were left out to save time.
        unknown: Places that are undetermined by themselves, which may be many.
        shrunken: Whether the estimates are those of a ridge, whose prior is part of the meat.
        bias: The share by which the estimates are expected to be too large.
        noise: That of a new row, where the loss has a measure of it.
    """

    errors: str
    roots: Array
    undetermined: Array
    meat: Meat
    spare: float
    corrected: tuple[Meat, ...] = ()
    freedom: Freedom | None = None
    levels: Any = None
    absorbed: Mask | None = None
    unknown: Mask | None = None
    shrunken: bool = False
    bias: float = 0.0
    noise: RowNoise | None = None

    def estimates(self, contrasts: Any, values: Array, level: float = LEVEL) -> Estimates:
        """The errors, intervals and p-values of contrasts that have these values."""
        stderr, corrected, freedom = self.deviations(contrasts)
        with np.errstate(all="ignore"):
            statistic = values / corrected if self.bias < _GROSS_BIAS else values * np.nan
            margin = quantile(freedom, level) * corrected
            if self.bias:
                margin[~(self.bias * np.abs(statistic) < _MOST_BIAS)] = np.nan
        return Estimates(values, stderr, margin, two_sided_p(statistic, freedom), freedom)

    def deviations(self, contrasts: Any) -> Array:
        """Three rows: the standard errors, those for the intervals, and the degrees of freedom.

        A contrast has NaN if it is undetermined or absorbed, or if it was not fitted.
        """
        if sparse.issparse(contrasts) and math.prod(contrasts.shape) < _FEW_VALUES:
            contrasts = contrasts.toarray()
        deviations = np.full((3, contrasts.shape[0]), np.nan)
        known = (~(self.leaves_open(contrasts) | self.lacks(contrasts))).nonzero()[0]
        width = 1 + len(self.roots) + isinstance(self.levels, np.ndarray) * contrasts.shape[1]
        size = 1 + _BATCH_VALUES // width
        for batch in (known[first : first + size] for first in range(0, len(known), size)):
            is_all = len(batch) == contrasts.shape[0]
            deviations[:, batch] = self._of_known(contrasts if is_all else contrasts[batch])
        return deviations

    def _of_known(self, contrasts: Any) -> tuple[Array, ...]:
        units, lengths = self.whitened(contrasts)
        variance = corrected = self.meat.along(units)
        if self.corrected:
            corrected = np.max([meat.along(units) for meat in self.corrected], axis=0)
            variance = np.where(variance > 0, variance, corrected)  # Two-way ones may be negative.
        freedom, sizes = np.full(len(lengths), float(self.spare)), abs(contrasts)
        if self.freedom:
            # By Minkowski's inequality, the fourth root of Σ s² is a norm of the contrast.
            norms = self._lengths * self.freedom.squared_shares**0.25
            with np.errstate(all="ignore"):
                bound = (sizes @ norms / lengths) ** 4
            freedom = np.minimum(freedom, self.freedom.of(units, bound))
        lengths[(lengths == 0) & (sizes.sum(axis=1) > 0)] = np.nan
        return *(lengths * np.sqrt(np.maximum([variance, corrected], 0))), freedom

    @cached_property
    def _lengths(self) -> Array:
        """The root of the diagonal of `H⁻¹`."""
        lengths = column_lengths(self.roots)
        return lengths if self.levels is None else np.hypot(lengths, self.levels.diagonal() ** 0.5)

    def stderr(self, contrasts: Any) -> Array:
        """The first of the `deviations` alone, which is cheaper."""
        return np.asarray(replace(self, freedom=None).deviations(contrasts)[0])

    def freedom_of(self, contrasts: Any) -> Array:
        """The last of them alone."""
        return np.asarray(replace(self, meat=Meat(1.0), corrected=()).deviations(contrasts)[2])

    def whitened(self, contrasts: Any) -> tuple[Whitened, Array]:
        """The t of each contrast, as its direction and its length."""
        dense = np.asarray(contrasts @ self.roots.T)
        lengths, levels = column_lengths(dense.T), None
        if self.levels is not None:
            contrasts = sparse.csr_array(contrasts)
            levels = contrasts @ self.levels
            lengths = np.hypot(lengths, np.sqrt((contrasts * levels).sum(axis=1).clip(0)))
        return Whitened(dense, levels).times(1 / np.where(lengths > 0, lengths, 1)), lengths

    def times(self, columns: Array, meat: Meat | None = None) -> Array:
        """The covariance matrix of theta times some columns."""
        meat = meat or self.meat
        levels = columns[:0] if self.levels is None else self.levels @ columns
        upper, lower = meat.times(self.roots @ columns, levels)
        if self.levels is None:
            return np.asarray(self.roots.T @ upper)
        lower = self.levels @ lower if np.ndim(meat.dense) else meat.dense * levels
        return np.asarray(self.roots.T @ upper + lower)

    def without_levels(self) -> "Covariance":
        """The same with the levels whitened too, which is affordable if they are few."""
        if self.levels is None:
            return self
        values, vectors = np.linalg.eigh(sparse.csr_array(self.levels).toarray())
        is_kept = values > STORED * values[-1]
        roots = np.vstack([0 * self.roots, (vectors[:, is_kept] * values[is_kept] ** 0.5).T])
        dense = np.eye(len(self.roots), len(roots))

        def whole(meat: Meat) -> Meat:
            upper, lower = meat.times(dense, roots.T)
            return Meat(dense.T @ upper + roots @ lower) if np.ndim(meat.dense) else meat

        return replace(
            self,
            roots=roots + dense.T @ self.roots,
            levels=None,
            meat=whole(self.meat),
            corrected=tuple(map(whole, self.corrected)),
            freedom=self.freedom and replace(self.freedom, bound=whole(self.freedom.bound)),
        )

    def matrix(self, contrasts: Any) -> Array:
        """The covariance matrix of some contrasts, with NaN for those that have no error."""
        matrix = np.asarray(contrasts @ self.times(sparse.csr_array(contrasts).T.toarray()))
        lacking = np.isnan(self.stderr(contrasts))
        matrix[lacking] = matrix[:, lacking] = np.nan
        return matrix

    def drift_of(self, contrasts: Any) -> Array:
        """How each contrast follows each undetermined direction, with rounding set to 0."""
        if not len(self.undetermined):
            return np.empty((contrasts.shape[0], 0))
        drift, sizes = contrasts @ self.undetermined.T, abs(contrasts) @ np.abs(self.undetermined.T)
        return np.where(np.abs(drift) > NEGLIGIBLE * sizes, drift, 0)

    def lacks(self, contrasts: Any) -> Mask:
        """The contrasts that an absorbed coefficient has a part in."""
        return _touch(contrasts, self.absorbed)

    def has_unknown(self, contrasts: Any) -> Mask:
        """The contrasts that an `unknown` coefficient has a part in."""
        return _touch(contrasts, self.unknown)

    def leaves_open(self, contrasts: Any) -> Mask:
        """The contrasts that the rows do not determine."""
        is_open = self.drift_of(contrasts).any(axis=1) | self.has_unknown(contrasts)
        return np.asarray(is_open & ~self.lacks(contrasts))

    def without_rows(self) -> "Covariance":
        """The same with sums alone, so that degrees of freedom are lower bounds. It is cheaper."""
        return replace(self, freedom=self.freedom and replace(self.freedom, heavy=()))


def column_lengths(matrix: Array) -> Array:
    """The length of each column, even if its squares would overflow."""
    largest = np.abs(matrix).max(axis=0, initial=0)
    scaled = matrix / (largest + (largest == 0))
    return np.asarray(largest * np.sqrt(np.einsum("ij,ij->j", scaled, scaled)))


def _touch(contrasts: Any, places: Mask | None) -> Mask:
    if places is None or not places.any():
        return np.zeros(contrasts.shape[0], bool)
    return np.asarray(abs(contrasts) @ places > 0)

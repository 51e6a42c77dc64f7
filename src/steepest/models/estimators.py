"""The models as scikit-learn estimators."""

import os
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from ..base.arrays import Array
from ..objective.losses import LOSSES
from . import model
from .fitted import column_importances


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """What scikit-learn's tools ask of both estimators."""

    # Under metadata routing, groups are for the outer folds unless `set_fit_request` asks for them.
    __metadata_request__fit: ClassVar = {"groups": False}

    @property
    def feature_importances_(self) -> Array:
        """For each column of X, the standard deviation of its part of the linear predictor."""
        return column_importances(self._predictor().theta[:, 1:], self._fit)

    @property
    def penalty(self) -> str | None:
        """The kind of penalty, by which `SelectFromModel` knows to keep all that is not zero."""
        if np.array_equal(self.alpha, 0):
            return None
        return {0: "l2", 1: "l1"}.get(self.l1_ratio, "elasticnet")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.smooth
        tags.input_tags.allow_nan = bool(self.smooth) or self.on_missing in ("fill", "drop")
        return tags


class GDRegressor(model.Regressor, RegressorMixin, _Estimator):  # type: ignore[misc]
    """Linear and generalised linear regression on raw columns, with nothing to tune.

    It minimises `weighted mean loss + alpha * (l1_ratio * |w|₁ + (1 - l1_ratio) / 2 * |w|²)`.

    Args:
        loss: "squared" (half of r²), "huber", "quantile", "poisson", "negative_binomial", "gamma",
            "tweedie" or "binomial".
        alpha: The strength of the penalty. "auto" is one over the total weight. "cv" chooses the
            one with the least held-out loss, "cv_1se" the strongest within a standard error of
            that, and a sequence gives those to choose from.
        huber_delta: Where the Huber loss turns straight. "auto" is 1.345 robust deviations.
        power: For "tweedie", between 1 and 2: the variance is in proportion to `mean ** power`.
        quantile: For "quantile", between 0 and 1: the share of the rows that lie below the fit.
        offset_column: The name or position of a column of X that is added to the predictor.
        exposure_column: The same for a column to which the mean is proportional, under a log link.
        formula: The terms, as in `"log(wage) ~ educ + spline(age) + region*union"`.
        smooth: Whether each number gets a curve, each category a ridge, and each date a trend and
            its cycles, all with strengths chosen from the rows. A gap has its own effect.
        pairs: With `smooth`, how many pairs of columns get an effect of their own. "auto" takes
            those that stand out from chance.
        on_missing: "error" refuses a missing value in X. "fill" gives missing text the level
            `(missing)`, and a missing number its expectation given the row's other columns and an
            indicator `name[missing]`. "drop" fits the complete rows, and fills only to predict.
        l1_ratio: From 0 for ridge to 1 for lasso.
        cv: The number of folds on which alpha is chosen, or a scikit-learn splitter.
        penalty_factor: Multiplies each column's penalty: a mapping by name, or a vector. 0 leaves a
            column free.
        bounds: On the coefficients: one `(low, high)` pair for all, a pair for each column, or a
            mapping from names to pairs. None is no limit.
        standardize: Whether the penalty is on standardised coefficients. "auto" is True unless
            alpha is a number. Coefficients are reported in your units either way.
        fit_intercept: Whether there is an intercept. It is never penalised.
        variant: "batch", "stochastic" or "mini_batch".
        batch_size: The rows in a mini-batch: 32 by default.
        method: "auto", the name of a textbook rule, or a rule such as `Momentum(beta=0.8)`.
        learning_rate: "auto", a number, or a function from the step number to a rate.
        max_iter: The most passes over the data.
        tol: The largest `(objective - optimum) / objective` that counts as converged.
        warm_start: Start from the last fit, if it had the same columns and classes.
        random_state: Seeds the sample, the folds and the shuffling.
        n_jobs: The number of threads. None uses the cores that the process may use.
        verbose: Show a progress bar on standard error.

    Attributes:
        coef_: The coefficients, in your units and in the order of `coef_names_`.
        intercept_: The intercept.
        coef_names_: A name for each coefficient, such as `region[North]`.
        feature_importances_: A size for each column of X, for `RFE` and `SelectFromModel`.
        alpha_: The strength of the penalty that was used.
        path_: If alpha was chosen, the `PenaltyPath` with each alpha's fit and held-out loss.
        huber_delta_: The delta that was used, for the Huber loss.
        dispersion_: For the negative binomial, as in `variance = mean + dispersion_ * mean²`.
        n_iter_: The passes that the descent took from its start, at least 1.
        result_: The `GradientDescentResult`, with the status, gap and histories.
    """

    __module__ = "steepest"  # A pickle names the public class, which no move can break.

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        loss = LOSSES.get(self.loss) if isinstance(self.loss, str) else None
        tags.target_tags.positive_only = loss is not None and loss.targets.least >= 0
        return tags


class GDClassifier(model.Classifier, ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Logistic regression, or softmax for three or more classes, with nothing to tune.

    Without a formula, the default is a light ridge on standardised coefficients, reported in your
    own units. That is the model of `StandardScaler` and `LogisticRegression()`, except that levels,
    and columns that are 0 in over nine tenths of the rows, are not scaled up, and so shrink more.
    Other parameters and attributes are those of `GDRegressor`.

    Args:
        alpha: As for the regressor, but "auto" by default. "ml" is maximum likelihood, with the
            light ridge only on columns that would run off, or on all if the rarest class has under
            five rows for each slope. With a formula, "auto" means "ml".
        class_weight: None, "balanced", or a mapping from class to weight.

    Attributes:
        classes_: The labels, sorted.
    """

    __module__ = "steepest"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not self.smooth
        return tags


def load(path: str | os.PathLike[str]) -> GDRegressor | GDClassifier:
    """Read a model that `save` wrote. It predicts the same, bit for bit."""
    loaded: GDRegressor | GDClassifier = model.load(path, (GDRegressor, GDClassifier))
    return loaded

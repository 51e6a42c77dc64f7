"""The scikit-learn estimators."""

import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from ..data.atomic import replacing
from ..descent import rules
from ..descent.result import Array, warn_if_failed
from ..descent.schedules import Rate
from . import applying, fitting, model_file
from .coefficients import Predictor
from .fitting import Fit, Settings
from .losses import Huber
from .summary import Summary, summarise


class _Model:
    """What the regressor and the classifier share."""

    _fit: Fit
    _format_name: str
    coef_: Array
    intercept_: Any
    n_jobs: int | None
    warm_start: bool
    get_params: Callable[..., dict[str, Any]]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If this fails or is interrupted, an earlier fit stays as it was.

        Args:
            X: An array, a sparse matrix, a data frame, a `scan` or a Dask collection.
            y: The target, or the name of its column in X.
            sample_weight: A weight for each row, or the name of their column in X.
        """
        settings = self._settings()
        warm = (
            (self._fit, self._theta()) if self.warm_start and self.__sklearn_is_fitted__() else None
        )
        fit = fitting.fit(settings, X, y, sample_weight, warm)
        warn_if_failed(fit.result)
        return self._adopt(fit)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        earlier = self._fit if self.__sklearn_is_fitted__() else None
        fit = fitting.partial_fit(self._settings(), earlier, X, y, sample_weight, classes)
        return self if fit is None or fit is earlier else self._adopt(fit)

    def predict(self, X: Any) -> Any:
        """The expected target, or the likeliest class. Columns are matched by name, if named."""
        return self._apply("predict", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² for the regressor, and accuracy for the classifier."""
        return applying.score(self._predictor(), X, y, sample_weight, self.n_jobs)

    def summary(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> Summary:
        """The coefficients as a table. Given the fit's data, it adds standard errors and quality."""
        theta, data = self._theta(), None if X is None else (X, y, sample_weight)
        return summarise(self._fit, theta, type(self).__name__, data, self.n_jobs)

    def to_json(self) -> str:
        """The text that `save` writes."""
        shown = self._shown()
        return model_file.write(self._format_name, self.get_params(deep=False), self._fit, shown)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, whole or not at all. `steepest.load` reads it."""
        text = self.to_json()
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")

    def _settings(self) -> Settings:
        return Settings.of(type(self).__name__, vars(self))

    def _adopt(self, fit: Fit) -> Self:
        shown = fit.result.theta.reshape(fit.loss.outputs, -1)
        regresses, names = fit.classes is None, fit.layout.names
        found = {
            "_fit": fit,
            "coef_": shown[0, 1:].copy() if regresses else shown[:, 1:].copy(),
            "intercept_": shown[0, 0] if regresses else shown[:, 0].copy(),
            "coef_names_": list(fit.listing.names),
            "alpha_": fit.alpha,
            "n_iter_": fit.passes,
            "result_": fit.result,
            "layout_": fit.layout,
            "target_name_": fit.target,
            "n_features_in_": fit.layout.count,
        }
        optional = {
            "feature_names_in_": names and np.array(names, dtype=object),
            "classes_": fit.classes,
            "huber_delta_": fit.loss.delta if isinstance(fit.loss, Huber) else None,
        }
        kept = {name: value for name, value in vars(self).items() if name not in optional}
        # One assignment, so that an interrupt leaves either the old fit or the new.
        self.__dict__ = kept | found | {k: v for k, v in optional.items() if v is not None}
        return self

    def _shown(self) -> Array:
        check_is_fitted(self)
        return np.column_stack([np.atleast_1d(self.intercept_), np.atleast_2d(self.coef_)])

    def _theta(self) -> Array:
        shown = self._shown()
        return self._fit.theta(shown)

    def _predictor(self) -> Predictor:
        theta, fit = self._theta(), self._fit
        return Predictor(type(self).__name__, fit.layout, fit.loss, theta, fit.shares, fit.classes)

    def _apply(self, kind: str, X: Any) -> Any:
        return applying.predict(self._predictor(), kind, X, self.n_jobs)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.sparse = True
        tags.target_tags.positive_only = getattr(self, "loss", None) == "poisson"
        return tags


class GDRegressor(_Model, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear, Huber or Poisson regression on raw columns, with nothing to tune.

    It minimises `weighted mean loss + alpha * (l1_ratio * |w|₁ + (1 - l1_ratio) / 2 * |w|²)`.

    Args:
        loss: "squared" (half of r²), "huber" or "poisson".
        alpha: The strength of the penalty. "auto" is one over the total weight.
        huber_delta: Where the Huber loss turns straight. "auto" is 1.345 robust deviations.
        offset_column: The name or position of a column of X that is added to the predictor.
        l1_ratio: From 0 for ridge to 1 for lasso.
        standardize: Whether the penalty is on standardised coefficients. "auto" is True exactly
            when `alpha="auto"`. Coefficients are reported in your units either way.
        fit_intercept: Whether there is an intercept. It is never penalised.
        variant: "batch", "stochastic" or "mini_batch".
        batch_size: The rows in a mini-batch: 32 by default.
        method: "auto", the name of a textbook rule, or a rule such as `Momentum(beta=0.8)`.
        learning_rate: "auto", a number, or a function from the step number to a rate.
        max_iter: The most passes over the data.
        tol: The largest `(objective - optimum) / objective` that counts as converged.
        warm_start: Start from the last fit, if it had the same columns and classes.
        random_state: Seeds the sample and the shuffling.
        n_jobs: The number of threads. None uses the cores that the process may use.
        verbose: Show a progress bar on standard error.

    Attributes:
        coef_: The coefficients, in your units and in the order of `coef_names_`.
        intercept_: The intercept.
        coef_names_: A name for each coefficient, such as `region[North]`.
        alpha_: The strength of the penalty that was used.
        huber_delta_: The delta that was used, for the Huber loss.
        n_iter_: The passes that the descent took from its start, at least 1.
        result_: The `GradientDescentResult`, with the status, gap and histories.
    """

    _format_name = "GDRegressor"

    def __init__(
        self,
        *,
        loss: str = "squared",
        alpha: float | str = 0.0,
        huber_delta: float | str = "auto",
        offset_column: str | int | None = None,
        l1_ratio: float = 0.0,
        standardize: bool | str = "auto",
        fit_intercept: bool = True,
        variant: str = "batch",
        batch_size: int | None = None,
        method: rules.Method = "auto",
        learning_rate: Rate | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-10,
        warm_start: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        vars(self).update((name, value) for name, value in locals().items() if name != "self")

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more chunk of rows, of any size. A refused chunk changes nothing."""
        return self._partial_fit(X, y, sample_weight, None)


class GDClassifier(_Model, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Logistic regression, or softmax for three or more classes, with nothing to tune.

    The default is the model of `StandardScaler` and `LogisticRegression()`, in your own units.
    Other parameters and attributes are those of `GDRegressor`.

    Args:
        alpha: The strength of the penalty. "auto" is one over the total weight.
        class_weight: None, "balanced", or a mapping from class to weight.

    Attributes:
        classes_: The labels, sorted.
    """

    _format_name = "GDClassifier"

    def __init__(
        self,
        *,
        alpha: float | str = "auto",
        class_weight: Any = None,
        l1_ratio: float = 0.0,
        standardize: bool | str = "auto",
        fit_intercept: bool = True,
        variant: str = "batch",
        batch_size: int | None = None,
        method: rules.Method = "auto",
        learning_rate: Rate | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-10,
        warm_start: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        vars(self).update((name, value) for name, value in locals().items() if name != "self")

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Learn from one more chunk of rows. The first call needs `classes`, all the labels."""
        return self._partial_fit(X, y, sample_weight, classes)

    def decision_function(self, X: Any) -> Any:
        """The log odds of the second class, or a score for each of three or more."""
        return self._apply("decision_function", X)

    def predict_proba(self, X: Any) -> Any:
        """Each class's probability, in the order of `classes_`."""
        return self._apply("predict_proba", X)

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithms of the probabilities, which do not underflow."""
        return self._apply("predict_log_proba", X)


def load(path: str | os.PathLike[str]) -> GDRegressor | GDClassifier:
    """Read a model that `save` wrote. It predicts the same, bit for bit."""
    kinds = {kind._format_name: kind for kind in (GDRegressor, GDClassifier)}
    defaults = {name: kind().get_params() for name, kind in kinds.items()}
    name, parameters, fit = model_file.read(path, defaults)
    model: GDRegressor | GDClassifier = kinds[name](**parameters)._adopt(fit)
    return model

"""The models without scikit-learn, whose import takes longer than most fits. Commands use these."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from inspect import signature
from typing import Any, Self

import numpy as np

from ..base.arrays import Array
from ..data.pieces import Pieces
from ..descent import rules
from ..descent.result import warn_if_failed
from ..descent.schedules import Rate
from ..objective.losses import Tweedie
from ..objective.quantile import Quantile
from ..runtime.atomic import replacing
from . import prediction, terms
from .fit import fit_model, fit_path
from .fitted import Fit
from .path import PenaltyPath
from .persistence import model_file, pickling
from .prediction import Predictor
from .settings import Settings, penalties
from .streaming import Backlog, fit_chunk, refuse_settings
from .summary.summarise import Data, SummaryOptions, summarise
from .summary.summary import Summary

# An estimator lacks these attributes where they do not apply, as scikit-learn expects.
_OPTIONAL = ("feature_names_in_", "classes_", "huber_delta_", "dispersion_", "path_")
# A stream has these even while its chunks wait to be fitted.
_OF_FIRST_CHUNK = {"feature_names_in_", "classes_", "n_features_in_", "target_name_"}


def _attributes(fit: Fit) -> dict[str, Any]:
    """What a fit adds to its estimator."""
    shown = fit.result.theta.reshape(fit.loss.outputs, -1)
    classes, inputs = fit.design.classes, fit.design.inputs
    return {
        "_fit": fit,
        "coef_": shown[0, 1:].copy() if classes is None else shown[:, 1:].copy(),
        "intercept_": shown[0, 0] if classes is None else shown[:, 0].copy(),
        "alpha_": fit.alpha,
        "n_iter_": fit.passes,
        "result_": fit.result,
        "design_": fit.design,
        "target_name_": fit.target,
        "n_features_in_": inputs.count,
        "feature_names_in_": inputs.names and np.array(inputs.names, dtype=object),
        "classes_": classes,
        "huber_delta_": fit.loss.parameters.get("huber_delta"),
        "dispersion_": fit.loss.parameters.get("dispersion"),
        "path_": fit.path,
    }


class _WhereItStreams:
    """A method that a model lacks if its parameters rule out `partial_fit`.

    scikit-learn's `available_if` would import that library, and hide the reason.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __get__(self, model: "Model | None", owner: type) -> Any:
        if model is not None and "_backlog" not in vars(model):
            try:
                settings = model._settings()
            except (TypeError, ValueError):
                pass  # The call will say what is wrong.
            else:
                refuse_settings(settings, None)
        return self.method.__get__(model, owner)


class Model:
    """What the regressor and the classifier share."""

    _fit: Fit
    _format_name: str
    coef_: Array
    intercept_: Any
    n_jobs: int | None

    @property
    def coef_names_(self) -> list[str]:
        """A name for each coefficient. A million of them are not made until they are asked for."""
        self._refuse_unfitted()
        return self._fit.coef_names

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model. If this fails or is interrupted, an earlier fit stays as it was.

        Args:
            X: An array, a sparse matrix, a data frame, a `scan` or a Dask collection.
            y: The target, or the name of its column in X. None if the formula has a left side.
            sample_weight: A weight for each row, or the name of their column in X.
            groups: Where alpha is chosen, a label for each row, or the name of their column in X.
                The rows of a group are held out together.
        """
        settings = self._settings()
        warm = None
        if settings.warm_start and self.__sklearn_is_fitted__():
            warm = self._fit, self._predictor().theta
        if isinstance(X, Pieces) and (settings.spec.smooth or settings.spec.formula):
            X = X.with_dates(settings.spec.named_columns)
        fit = fit_model(settings, X, y, sample_weight, groups, warm)
        warn_if_failed(fit.result)
        return self._adopt(fit)

    def _path(self, X: Any, y: Any, sample_weight: Any, alphas: Any) -> PenaltyPath:
        given = vars(self).copy()
        if alphas is not None:
            given["alpha"] = penalties("alphas", alphas)
        elif isinstance(given["alpha"], str) or not np.iterable(given["alpha"]):
            given["alpha"] = "cv"
        return fit_path(Settings.checked(self._format_name, given), X, y, sample_weight)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        backlog, parameters = vars(self).get("_backlog", (None, {}))
        is_unchanged = backlog and all(vars(self)[k] is v for k, v in parameters.items())
        if is_unchanged and backlog.admits(X, y, sample_weight, classes):
            if backlog.waiting and "_fit" in vars(self):
                solved = _attributes(self._fit).keys() - _OF_FIRST_CHUNK
                self.__dict__ = {k: v for k, v in vars(self).items() if k not in solved}
            return self
        earlier = self._fit if self.__sklearn_is_fitted__() else None
        kept = vars(self)["_backlog"][0].kept if backlog else None
        backlog = fit_chunk(self._settings(), earlier, kept, X, y, sample_weight, classes)
        return self._adopt(backlog.fit, (backlog, self._parameters())) if backlog else self

    def __getattr__(self, name: str) -> Any:
        """Chunks that wait are fitted when their result is first asked for."""
        backlog, parameters = vars(self).get("_backlog", (None, {}))
        is_result = name == "_fit" or (name.endswith("_") and not name.startswith("_"))
        if is_result and name not in _OF_FIRST_CHUNK and backlog and backlog.waiting:
            backlog = backlog.cleared()
            self._adopt(backlog.fit, (backlog, parameters))
        return object.__getattribute__(self, name)

    def predict(self, X: Any) -> Any:
        """The expected target, or the likeliest class. Columns are matched by name, if named."""
        return self._apply("predict", X)

    def explain(self, X: Any) -> Any:
        """Each term's part of each row's linear predictor, as a Polars frame, or lazily for Dask.

        The first column is the intercept, and a row adds up to its predictor: the prediction, or
        its logarithm under a log link, or the log odds.
        """
        return terms.explain(self._predictor(), self._as_fitted(X), self.n_jobs)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R² for the regressor, or its like in the pinball loss. Accuracy for the classifier."""
        return prediction.score(
            self._predictor(), self._as_fitted(X), y, sample_weight, self.n_jobs
        )

    def summary(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        errors: str = "auto",
        cluster: Any = None,
        weight_type: str = "auto",
        positive: Any = None,
        level: float = 0.95,
    ) -> Summary:
        """The table of coefficients. Given the fit's data, it adds standard errors and quality.

        Args:
            X: The rows that were fitted, with `y` and `sample_weight` as for `fit`.
            errors: "classical", "robust", or "auto" for robust ones where the rows call for them.
            cluster: A label for each row, or the name of their column, for clustered errors.
                A list of two gives two-way clustering.
            weight_type: "precision" if a row is one observation, or "frequency" if weights count.
                "auto" is "frequency" only for a classifier's table of counts.
            positive: Of two classes, the one whose odds are modelled. By default, the second.
            level: The chance that an interval holds the truth.
        """
        predictor = self._predictor()
        data = None if X is None else Data(self._as_fitted(X), y, sample_weight)
        question = SummaryOptions(errors, cluster, weight_type, positive, level)
        return summarise(self._fit, predictor, data, question, self.n_jobs)

    def to_json(self, summary: Summary | None = None) -> str:
        """The text that `save` writes."""
        shown, fit = self._shown(), self._fit
        self._settings()  # A parameter may have been set to something invalid since the fit.
        if summary is not None:
            if not np.array_equal(summary.predictor.theta, self._predictor().theta):
                raise ValueError("This summary is of another model, or of an earlier fit.")
            covariance = summary.uncertainty.covariance if summary.uncertainty else None
            fit = replace(fit, covariance=covariance, refitted=summary.refitted)
        return model_file.to_json(self._format_name, self._parameters(), fit, shown)

    def save(self, path: str | os.PathLike[str], summary: Summary | None = None) -> None:
        """Write the model as JSON, whole or not at all. `steepest.load` reads it.

        With its `summary`, the file keeps the covariance, and so can give intervals.
        """
        text = self.to_json(summary)
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")
            try:
                load(draft)
            except ValueError as error:
                cause = str(error).partition("damaged: ")[2] or error
                raise ValueError(
                    f"The model was not saved, as it would not load: {cause}"
                ) from None

    def __getstate__(self) -> dict[str, Any]:
        fitted = (self._fit, self._shown()) if self.__sklearn_is_fitted__() else None
        parameters = self._parameters()
        ours = {"_backlog", *parameters, *(_attributes(self._fit) if fitted else ())}
        others = {name: value for name, value in vars(self).items() if name not in ours}
        return pickling.to_state(parameters, fitted, others)

    def __setstate__(self, state: dict[str, Any]) -> None:
        parameters, fit, others = pickling.from_state(state, type(self).__name__)
        type(self).__init__(self, **parameters)
        vars(self).update(others)
        if fit is not None:
            self._adopt(fit)

    def _parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _parameter_names(type(self).__init__)}

    def _settings(self) -> Settings:
        names = _parameter_names(
            Classifier.__init__ if isinstance(self, Classifier) else Regressor.__init__
        )
        return Settings.of(self._format_name, names, tuple(map(vars(self).__getitem__, names)))

    def _adopt(self, fit: Fit, backlog: tuple[Backlog, dict[str, Any]] | None = None) -> Self:
        """A stream's `backlog` comes with the parameters that it was made for."""
        attributes = vars(self) | _attributes(fit) | {"_backlog": backlog}
        for name in (*_OPTIONAL, "_backlog"):
            if attributes[name] is None:
                del attributes[name]
        self.__dict__ = attributes  # At once, so that an interrupt leaves the old fit or the new.
        return self

    def _refuse_unfitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _shown(self) -> Array:
        self._refuse_unfitted()
        return np.column_stack([np.atleast_1d(self.intercept_), np.atleast_2d(self.coef_)])

    def _predictor(self) -> Predictor:
        self._refuse_unfitted()
        fit, intercept = self._fit, np.array(self.intercept_, np.float64, ndmin=1)
        coef = fit.by_matrix_column(self.coef_)
        return Predictor(fit.design, fit.loss, intercept, coef, fit.shares)

    def _as_fitted(self, X: Any) -> Any:
        """Files are read as those of the fit were."""
        if not isinstance(X, Pieces):
            return X
        inputs = self._fit.design.inputs
        return X.with_dates(inputs.names or ()).read_by(inputs.rule)

    def _apply(self, kind: str, X: Any) -> Any:
        return prediction.predict(self._predictor(), kind, self._as_fitted(X), self.n_jobs)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self) or "_backlog" in vars(self)


class Regressor(Model):
    """`GDRegressor` describes it."""

    _format_name = "GDRegressor"

    def __init__(
        self,
        *,
        loss: str = "squared",
        alpha: float | str | Sequence[float] = 0.0,
        huber_delta: float | str = "auto",
        power: float = Tweedie.power,
        quantile: float = Quantile.quantile,
        offset_column: str | int | None = None,
        exposure_column: str | int | None = None,
        formula: str | None = None,
        smooth: bool = False,
        pairs: int | str = "auto",
        on_missing: str = "error",
        l1_ratio: float = 0.0,
        cv: Any = 5,
        penalty_factor: Any = None,
        bounds: Any = None,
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

    @_WhereItStreams
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more chunk of rows, of any size. A refused chunk changes nothing."""
        return self._partial_fit(X, y, sample_weight, None)


class Classifier(Model):
    """`GDClassifier` describes it."""

    _format_name = "GDClassifier"

    def __init__(
        self,
        *,
        alpha: float | str | Sequence[float] = "auto",
        class_weight: Any = None,
        formula: str | None = None,
        smooth: bool = False,
        pairs: int | str = "auto",
        on_missing: str = "error",
        l1_ratio: float = 0.0,
        cv: Any = 5,
        penalty_factor: Any = None,
        bounds: Any = None,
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

    @_WhereItStreams
    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None
    ) -> Self:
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


@cache
def _parameter_names(constructor: Any) -> tuple[str, ...]:
    return tuple(sorted(list(signature(constructor).parameters)[1:]))


def load(
    path: str | os.PathLike[str], kinds: tuple[type[Model], ...] = (Regressor, Classifier)
) -> Any:
    """Read a model file as the one of `kinds` that it names."""
    named = {kind._format_name: kind for kind in kinds}
    with model_file.reading(path) as (name, parameters, fit):
        model = named[name](**parameters)
        if (model._settings().loss is None) != fit.loss.classifies:
            raise ValueError("its estimator and its classes disagree")
    return model._adopt(fit)

"""An estimator's parameters, checked and typed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.checks import Setting, number, one_of, whole_number
from ..base.options import option, setting
from ..descent.loop import Loop
from ..descent.result import Later
from ..design.design import Design
from ..design.formula.notation import ModelFormula
from ..design.learning import Spec
from ..objective.losses import LOSSES, Loss, Tweedie, for_classes, regression_losses
from ..objective.problem import ObjectiveSettings
from ..objective.quantile import Quantile
from ..solver.method import Method, random_source
from ..solver.outer import LossParameter
from ..solver.run import Plan
from .by_column import coefficient_bounds, penalty_factors

_RULES = ("cv", "cv_1se")
_PLAIN = {str, float, int, bool, type(None)}


@dataclass(frozen=True)
class Selection:
    """How alpha is chosen.

    Attributes:
        alphas: Those to choose from, falling, or None for a grid from the data.
        within_error: Whether to take the strongest within a standard error of the best.
        cv: A number of folds, a splitter or a list of splits. None asks for no folds.
    """

    alphas: Array | None
    within_error: bool
    cv: Any


class Settings(NamedTuple):
    """The parameters, sorted by the stage of a fit that reads them.

    Attributes:
        spec: What the design is to be.
        loss: None for a classifier, whose classes decide.
        objective: With a `selection` its alpha is 1, which a path scales to each of its own.
        penalty_factor: As the user gave it, like `bounds`. `for_design` reads both.
        pairs: How many pairs to add to the smooth terms, or None for those that stand out.
    """

    spec: Spec
    loss: Loss | None
    objective: ObjectiveSettings
    selection: Selection | None
    penalty_factor: Any
    bounds: Any
    method: Method
    loop: Loop
    rng: Callable[[], np.random.RandomState]
    warm_start: bool
    n_jobs: int | None
    verbose: bool
    pairs: int | None = 0

    @staticmethod
    def of(owner: str, names: tuple[str, ...], values: tuple[Any, ...]) -> "Settings":
        """Plain values are checked only once, however many fits have them."""
        if not _PLAIN.issuperset(map(type, values)):
            return Settings.checked(owner, dict(zip(names, values, strict=True)))
        fresh = random_source(values[names.index("random_state")])
        return _remembered(owner, names, *values)._replace(rng=fresh)

    @classmethod
    def checked(cls, owner: str, given: Mapping[str, Any]) -> "Settings":
        loss = _regression_loss(given) if "loss" in given else None
        selection = _selection(given["alpha"], given["cv"])
        objective = _objective(given, selection is not None)
        spec = _spec(owner, given, loss, objective)
        if objective.fit_intercept != spec.intercept:
            objective = replace(objective, fit_intercept=spec.intercept)
        method = Method.of(
            given["variant"], given["batch_size"], given["method"], given["learning_rate"]
        )
        if smooth := spec.smooth_setting:
            _refuse_with_smooth(smooth, given, method, selection)
        if loss and not loss.smooth and not method.is_default:
            raise ValueError(
                f"{option('loss', loss.name)} needs {option('variant', 'batch')} and the automatic "
                f"{setting('method')} and {setting('learning_rate')}: plain steps do not settle at "
                "the corner of its loss."
            )
        if selection:
            method.check_batch(f"Choosing {setting('alpha')}")
        if given["penalty_factor"] is not None:
            method.check_batch(setting("penalty_factor"))
        if given["bounds"] is not None:
            method.check_corners(setting("bounds"))
        if objective.l1_ratio and objective.alpha != 0:
            method.check_corners(f"An L1 penalty ({setting('l1_ratio')} above 0)")
        return cls(
            spec=spec,
            loss=loss,
            objective=objective,
            selection=selection,
            penalty_factor=given["penalty_factor"],
            bounds=given["bounds"],
            method=method,
            loop=Loop(given["max_iter"], given["tol"]).checked(),
            rng=random_source(given["random_state"]),
            warm_start=_flag("warm_start", given["warm_start"]),
            n_jobs=given["n_jobs"],
            verbose=bool(given["verbose"]),
            pairs=0 if given["pairs"] == "auto" and not spec.smooth else _pairs(given, spec),
        )

    def for_design(
        self, design: Design, alpha: float | None = None
    ) -> tuple[Design, ObjectiveSettings]:
        """The design with the reference levels that the penalty calls for, and its objective."""
        objective = self.objective
        if alpha is not None:
            objective = replace(objective, alpha=alpha)
        if design.schema.offset is not None:
            objective = replace(objective, offset=design.schema.offset)
        design = design.with_references(objective.dropped(design.schema))
        if self.penalty_factor is not None:
            objective = replace(objective, factors=penalty_factors(self.penalty_factor, design))
            design = design.with_references(objective.dropped(design.schema))
        if self.bounds is not None:
            objective = replace(objective, bounds=coefficient_bounds(self.bounds, design))
        return design, objective

    def loss_for(self, design: Design) -> Loss:
        return self.loss or for_classes(0 if design.classes is None else len(design.classes))

    def plan(self, design: Design) -> Plan:
        outer = (LossParameter(),) if self.loss and self.loss.needs_estimate else ()
        names = Later(partial(design.schema.theta_names, design.classes))
        return Plan(self.loop, self.method, self.rng, design.schema.shown, names, outer=outer)

    def refuse_two_targets(self, y: Any) -> None:
        formula = self.spec.formula
        if formula and formula.target and y is not None:
            raise ValueError(
                f"The formula's left side, {formula.target.label}, is the target. Leave out y, or "
                "else the left side."
            )


@lru_cache(typed=True)
def _remembered(owner: str, names: tuple[str, ...], *values: Any) -> Settings:
    return Settings.checked(owner, dict(zip(names, values, strict=True)))


def _pairs(given: Mapping[str, Any], spec: Spec) -> int | None:
    if isinstance(pairs := given["pairs"], str):
        if pairs != "auto":
            raise ValueError(f"{setting('pairs')} must be 'auto' or a whole number, not {pairs!r}.")
        return None
    if whole_number(Setting("pairs"), pairs, least=0) and not spec.smooth_setting:
        raise ValueError(f"{setting('pairs')} needs {option('smooth', True)}.")
    return int(pairs)


def _refuse_with_smooth(
    smooth: str, given: Mapping[str, Any], method: Method, selection: Selection | None
) -> None:
    conflicts = {
        f"an L1 penalty ({setting('l1_ratio')} above 0)": given["l1_ratio"],
        f"a stochastic variant ({option('variant', given['variant'])})": method.batch,
        f"a choice of {setting('alpha')}": selection,
        setting("penalty_factor"): given["penalty_factor"] is not None,
        setting("bounds"): given["bounds"] is not None,
    }
    for conflict in filter(conflicts.get, conflicts):
        raise ValueError(
            f"{smooth} cannot go with {conflict}. It chooses a ridge for each term, from all rows."
        )


def _selection(alpha: Any, cv: Any) -> Selection | None:
    """None if alpha is not to be chosen."""
    is_rule = isinstance(alpha, str) and alpha in _RULES
    if not (is_rule or (np.iterable(alpha) and not isinstance(alpha, str))):
        return None
    if isinstance(cv, str) or not (hasattr(cv, "split") or np.iterable(cv)):
        whole_number(Setting("cv"), cv, least=2)
    return Selection(None if is_rule else penalties("alpha", alpha), is_rule and alpha != "cv", cv)


def penalties(name: str, given: Any) -> Array:
    """Some alphas, falling."""
    values = list(given) if np.iterable(given) and not isinstance(given, str | Mapping) else None
    if not values:
        raise ValueError(
            f"{setting(name)} must be a sequence of one or more numbers, not {given!r}."
        )
    plain = (value.item() if isinstance(value, np.generic) else value for value in values)
    return np.unique([number(f"Each of {setting(name)}", v, zero=True) for v in plain])[::-1]


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _number_or_auto(name: str, value: Any, zero: bool) -> float | None:
    if isinstance(value, str):
        if value != "auto":
            raise ValueError(f"{setting(name)} must be 'auto' or a number, not {value!r}.")
        return None
    return number(Setting(name), value, zero=zero)


def _objective(given: Mapping[str, Any], is_chosen: bool) -> ObjectiveSettings:
    alpha = 1.0 if is_chosen else given["alpha"]
    rules = ("auto", *_RULES) if "loss" in given else ("auto", "ml", *_RULES)
    if isinstance(alpha, str) and alpha not in rules:
        raise ValueError(
            f"{setting('alpha')} must be {', '.join(map(repr, rules))}, a number or a sequence of "
            f"numbers, not {alpha!r}."
        )
    by_likelihood = isinstance(alpha, str) and "ml" in rules and _means_likelihood(given)
    alpha = None if isinstance(alpha, str) else number(Setting("alpha"), alpha, zero=True)
    standardize = given["standardize"]
    if not isinstance(standardize, bool | np.bool_):
        if not (isinstance(standardize, str) and standardize == "auto"):
            raise ValueError(f"standardize must be 'auto', True or False, not {standardize!r}.")
        standardize = alpha is None or is_chosen
    l1_ratio = number(Setting("l1_ratio"), given["l1_ratio"], zero=True)
    if l1_ratio > 1:
        raise ValueError(f"{setting('l1_ratio')} must be from 0 to 1, not {l1_ratio!r}.")
    alpha, intercept = (
        0.0 if by_likelihood else alpha,
        _flag("fit_intercept", given["fit_intercept"]),
    )
    return ObjectiveSettings(
        alpha, l1_ratio, bool(standardize), intercept, by_likelihood=by_likelihood
    )


def _means_likelihood(given: Mapping[str, Any]) -> bool:
    """With a formula, "auto" is "ml", unless other parameters shape a penalty."""
    shapes_penalty = given["l1_ratio"] != 0 or given["penalty_factor"] is not None
    if shapes_penalty and given["alpha"] == "ml":
        raise ValueError(
            f"{option('alpha', 'ml')} is maximum likelihood, so it cannot go with "
            f"{setting('l1_ratio')} or {setting('penalty_factor')}."
        )
    return given["alpha"] == "ml" or (given["formula"] is not None and not shapes_penalty)


def _regression_loss(given: Mapping[str, Any]) -> Loss:
    loss = LOSSES[one_of(Setting("loss"), given["loss"], regression_losses())]()
    delta = _number_or_auto("huber_delta", given["huber_delta"], zero=False)
    if delta is not None and "huber_delta" not in loss.parameters:
        raise ValueError(f"huber_delta={delta:g} needs {_instead('huber', loss)}.")
    values = {"huber_delta": delta}
    for name, owner in (("power", Tweedie), ("quantile", Quantile)):
        values[name] = amount = number(Setting(name), given[name], zero=True)
        if amount != getattr(owner, name) and name not in loss.parameters:
            raise ValueError(f"{option(name, amount)} needs {_instead(owner.name, loss)}.")
    return loss.with_parameters(
        {name: value for name in loss.parameters if (value := values.get(name)) is not None}
    )


def _instead(needed: str, loss: Loss) -> str:
    return f"{option('loss', needed)}, not {option('loss', loss.name)}"


def _spec(
    owner: str, given: Mapping[str, Any], loss: Loss | None, objective: ObjectiveSettings
) -> Spec:
    text, offset, exposure = (
        given["formula"],
        given.get("offset_column"),
        given.get("exposure_column"),
    )
    if not isinstance(text, str | None):
        raise ValueError(f"formula must be text, like 'y ~ a + b', not {text!r}.")
    if exposure is not None and offset is not None:
        raise ValueError(
            f"Give {setting('exposure_column')} or {setting('offset_column')}, not both."
        )
    if exposure is not None and loss and not loss.link.multiplicative:
        raise ValueError(
            f"{setting('exposure_column')} needs a loss with a log link, such as "
            f"{option('loss', 'poisson')}."
        )
    formula = None if text is None else ModelFormula.of(text)
    if (
        formula
        and formula.target
        and formula.target.counts
        and (not loss or loss.name != "binomial")
    ):
        raise ValueError(f"cbind(...) needs a regressor with {option('loss', 'binomial')}.")
    if formula and formula.offset:
        if not loss or offset is not None or exposure is not None:
            raise ValueError(
                "offset(...) is for a regressor that has no other offset or exposure. For two"
                f" classes, use {option('loss', 'binomial')}."
            )
        offset = formula.offset.columns[0]
        exposure = offset if formula.has_exposure and loss.link.multiplicative else None
    on_missing = one_of(Setting("on_missing"), given["on_missing"], ("error", "fill", "drop"))
    smooth = _flag("smooth", given["smooth"])
    return Spec(
        owner=owner,
        classifies=loss is None,
        class_weight=given.get("class_weight"),
        fill=smooth or on_missing != "error",
        smooth=smooth,
        drops=on_missing == "drop",
        formula=formula,
        offset=offset if exposure is None else exposure,
        is_exposure=exposure is not None,
        intercept=objective.fit_intercept and (formula is None or formula.intercept),
        penalised=objective.alpha != 0,
    )

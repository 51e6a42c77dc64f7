"""An estimator's parameters, checked."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from ..base.checks import number, one_of
from ..base.messages import listed
from ..data.encoding import Encoder
from ..data.schema import Schema
from ..descent.loop import Loop
from ..objective.losses import REGRESSION_LOSSES, Huber, Loss, for_classes
from ..objective.problem import Terms
from ..solver.method import Method, random_source
from ..solver.run import Plan
from .fitted import Listing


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

    def encoder(self) -> Encoder:
        return Encoder(self.owner, self.loss is None, self.given.get("class_weight"))

    def pose(self, encoder: Encoder) -> tuple[Schema, Loss, Terms, Listing, Plan]:
        """What follows from the settings once the columns and classes are known."""
        schema = encoder.schema
        assert schema is not None
        loss = self.loss or for_classes(0 if encoder.classes is None else len(encoder.classes))
        terms = replace(self.terms, offset=_offset(self.given.get("offset_column"), schema))
        listing, rng = Listing.of(schema, terms), random_source(self.given["random_state"])
        settles = isinstance(loss, Huber) and loss.quadratic
        plan = Plan(self.loop, self.method, rng, listing.shown, settles=settles)
        return schema, loss, terms, listing, plan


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


def _offset(column: Any, schema: Schema) -> int | None:
    """The matrix column for a name or a position."""
    if column is None:
        return None
    if isinstance(column, str) and column in (schema.names or ()):
        position = (schema.names or ()).index(column)
    elif (
        isinstance(column, Integral)
        and not isinstance(column, bool)
        and -schema.count <= int(column) < schema.count
    ):
        position = int(column) % schema.count
    else:
        named = f"one of {listed(list(schema.names))}, or " if schema.names else ""
        raise ValueError(
            f"offset_column must be {named}a position from 0 to {schema.count - 1}, not {column!r}."
        )
    if position in schema.levels:
        raise ValueError(
            f"offset_column {schema.name(position)!r} holds text, and must be numeric."
        )
    return int(np.searchsorted(schema.positions[: schema.count - len(schema.levels)], position))

"""Whether a supplied gradient belongs to its function, at a cost that does not grow with size."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from ..calculus.gradients import disagreement, slope_along
from ..descent.loop import Verdict
from ..descent.result import Array, Status
from .objective import Objective

# Checks are made these shares of a size away from the path, which may sit on a kink or a bound.
# A mistake must show at both.
_NEAR, _FAR = 1e-3, 0.05
# Wide enough for a gradient from float32 or from the user's own differences.
_AGREEMENT = 1e-3
_ONE_BY_ONE = 10  # More variables than this are checked together, and halved to find a culprit.
_MOST_NAMED = 3


class Audit:
    """Call it with a point: it gives the verdict if the gradient is wrong there or at the start."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self._latest: Array | None = None
        self._verdict: Verdict | None = None

    def __call__(self, x: Array) -> Verdict | None:
        if self.objective.function.supplied:
            for place in (x,) if self._latest is not None else (self.objective.start, x):
                if not (self._verdict or self._is_checked(place)):
                    self._latest = place
                    with np.errstate(all="ignore"):
                        self._verdict = self._check(place, _NEAR) and self._check(place, _FAR)
        return self._verdict

    def _is_checked(self, x: Array) -> bool:
        return self._latest is not None and np.allclose(x, self._latest, rtol=_NEAR, atol=0)

    def _check(self, x: Array, aside: float) -> Verdict | None:
        objective, random = self.objective, np.random.default_rng(0)
        direction = objective.roomy_side(x, random) * random.uniform(0.5, 1, x.size)
        direction *= np.minimum(objective.size(x), objective.upper - objective.lower)
        x = x + aside * direction / 2
        gradient = objective.function.given_gradient(x)

        def value(place: Array) -> float:
            inside = np.array_equal(place, objective.clip(place))
            return objective.function.value(place) if inside else math.nan

        def mistakes(group: Any) -> Iterator[tuple[str, float, float]]:
            move = np.zeros(x.size)
            move[group] = direction[group]
            terms, (slope, error) = gradient[group] * move[group], slope_along(value, x, move)
            allowed = 4 * error + _AGREEMENT * math.hypot(*terms)
            if np.isfinite(slope) and not abs(terms.sum() - slope) <= allowed:
                if group.size == 1:
                    i = group.item()
                    yield objective.names[i], gradient[i], slope.item() / move[i]
                else:
                    for half in np.array_split(group, 2):
                        yield from mistakes(half)

        movable = np.flatnonzero(direction)
        groups = movable[None] if movable.size > _ONE_BY_ONE else movable[:, None]
        if wrong := list(islice((m for group in groups for m in mistakes(group)), _MOST_NAMED)):
            return Verdict(Status.STALLED, f"{disagreement(wrong)} Fix it, or leave it out.")
        return None

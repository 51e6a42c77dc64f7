"""Whether a supplied gradient belongs to its function, at a cost that does not grow with size."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..calculus.derivatives import tried
from ..calculus.gradients import disagreement, slope_along
from ..descent.loop import Verdict
from ..descent.result import Status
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
                        self._verdict = self._check(place)
        return self._verdict

    def _is_checked(self, x: Array) -> bool:
        return self._latest is not None and np.allclose(x, self._latest, rtol=_NEAR, atol=0)

    def _check(self, x: Array) -> Verdict | None:
        movable = np.flatnonzero(self.objective.lower < self.objective.upper)
        groups = movable[None] if movable.size > _ONE_BY_ONE else movable[:, None]
        wrong = [
            (self.objective.names[i], given, measured)
            for i, given, measured in islice(self._mistakes(x, _NEAR, groups), _MOST_NAMED)
            if any(self._mistakes(x, _FAR, [np.array([i])]))
        ]
        message = f"{disagreement(wrong)} Fix it, or leave it out."
        return Verdict(Status.STALLED, message) if wrong else None

    def _mistakes(self, x: Array, aside: float, groups: Any) -> Iterator[tuple[int, float, float]]:
        """Each wrong component in the groups, with its given and its measured slope."""
        objective, random = self.objective, np.random.default_rng(0)
        direction = objective.roomy_side(x, random) * random.uniform(0.5, 1, x.size)
        direction *= np.minimum(objective.size(x), objective.upper - objective.lower)
        x = x + aside * direction / 2
        gradient = np.broadcast_to(tried(objective.function.given_gradient, x), x.shape)

        def value(place: Array) -> Any:
            inside = np.array_equal(place, objective.clip(place))
            return tried(objective.function.value, place) if inside else math.nan

        waiting = list(groups)[::-1]
        while waiting:
            group, move = waiting.pop(), np.zeros(x.size)
            move[group] = direction[group]
            terms, (slope, error) = gradient[group] * move[group], slope_along(value, x, move)
            allowed = 4 * error + _AGREEMENT * math.hypot(*terms)
            if np.isnan(slope) or abs(terms.sum() - slope) <= allowed:
                continue
            if group.size > 1:
                waiting += np.array_split(group, 2)[::-1]
            else:
                yield group.item(), gradient[group].item(), (slope / move[group]).item()

"""A named rule at a set rate, exactly as it is taught, in the user's own coordinates."""

import math
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ...base.arrays import Array, Values
from ...data.parts import Compressed
from ...descent.rules import Plain, Stepper
from ...descent.schedules import Rate, rate_at
from ...kernels import epochs
from ...objective.problem import Point, Problem
from ..method import Move

# Values that one call of a kernel may touch, so that Ctrl-C is answered soon.
_CALL_VALUES = 50_000_000
_CALL_STEPS = 65_536
# The penalty's decay is put off only where a short series gives its logarithm to rounding.
_LAZY_DECAY = 0.1
#: From this many rows on, an epoch takes far longer than to hand it to another thread.
LONG_EPOCH = 100_000


def batch_steps(
    problem: Problem, point: Point, stepper: Stepper, rate: Rate, factor: float
) -> Iterator[Move]:
    """Steps on all rows. Under an L1 penalty each is followed by a shrink toward zero (ISTA)."""
    user = problem.to_user(point.theta)
    while True:
        now = rate_at(rate, stepper.steps)
        with np.errstate(all="ignore"):
            user = stepper.move(user, factor * problem.gradient_to_user(point.gradient), now)
            user = problem.penalty.prox(user, now)
            point = problem.evaluate(problem.from_user(user))
        yield Move(point, 1, now)


class Epochs:
    """Steps on a few rows at a time, in an order that is shuffled for each pass."""

    def __init__(
        self, problem: Problem, stepper: Stepper, rate: Rate, batch: int, factor: float | None
    ) -> None:
        """A step's gradient is `factor` times its rows' mean, or their sum if that is None."""
        self.problem, self.stepper, self.rate = problem, stepper, rate
        self.batch, self.factor = batch, factor
        self._abandoned = False
        table = problem.source.whole()
        rows = table.X.by_rows()
        self._sparse = issparse(rows)
        self._data: tuple[Any, Array, Array] = (
            Compressed.of(rows).arrays if self._sparse else rows,
            table.y.astype(np.float64, copy=False),
            np.ones(1) if table.weights is None else table.weights,
        )

    def run(
        self, point: Point, rng: np.random.RandomState, every_step: bool, most_steps: float
    ) -> Iterator[Move]:
        """Yield after every step, or else after each pass and at the last step."""
        problem, stepper = self.problem, self.stepper
        user = problem.to_user(point.theta)
        while True:
            order = rng.permutation(problem.source.rows)
            order = order[: int(min(len(order), (most_steps - stepper.steps) * self.batch))]
            ends = range(self.batch, len(order), self.batch) if every_step else ()
            for rows in np.split(order, ends):
                before = stepper.steps
                self._steps(user, rows)
                with np.errstate(all="ignore"):
                    point = problem.evaluate(problem.from_user(user))
                yield Move(point, stepper.steps - before, rate_at(self.rate, stepper.steps - 1))

    def run_ahead(
        self, theta: Array, rng: np.random.RandomState, passes: int
    ) -> Generator[Move, None, None]:
        """Yield the start, and the end of each pass. Close it, to stop the pass that is under way.

        The steps run on a thread of their own, one pass ahead. Meanwhile this one computes the
        loss at the last point, lets the caller judge it, and shuffles the rows for the next pass.
        """
        problem, stepper, rows = self.problem, self.stepper, self.problem.source.rows
        fewer_threads = copy(problem.source)
        fewer_threads.threads = max(problem.source.threads - 1, 1)
        beside = replace(problem, source=fewer_threads)
        # Unlike a RandomState, this lets the steps go on while it shuffles.
        shuffler = np.random.default_rng(rng.randint(2**32, size=4, dtype=np.uint32))
        user, order = problem.to_user(theta), shuffler.permutation(rows)
        steps, rate = 0, None
        with ThreadPoolExecutor(1) as pool:
            try:
                for left in reversed(range(passes)):
                    before, epoch = stepper.steps, partial(self._steps, user, order)
                    finish = pool.submit(epoch).result if problem.source.threads > 1 else epoch
                    yield Move(beside.evaluate(theta), steps, rate)
                    order = shuffler.permutation(rows) if left else order
                    finish()
                    with np.errstate(all="ignore"):
                        theta = problem.from_user(user)
                    steps, rate = stepper.steps - before, rate_at(self.rate, stepper.steps - 1)
            finally:
                self._abandoned = True
        yield Move(problem.evaluate(theta), steps, rate)

    def _steps(self, user: Array, order: Values) -> None:
        """Whole batches in runs of bounded length, and then the rows that are left over."""
        source, done = self.problem.source, 0
        while done < len(order) and not self._abandoned:
            batch = min(self.batch, len(order) - done)
            steps = min((len(order) - done) // batch, max(_CALL_STEPS, source.width))
            rates = self._rates(steps)
            decay = float(rates.max() * self.problem.penalty.l2.max())
            lazy = self._sparse and type(self.stepper.rule) is Plain and decay <= _LAZY_DECAY
            values = batch * (1 + source.stored // source.rows) + (0 if lazy else source.width)
            rates = rates[: max(1, _CALL_VALUES // (values * len(user)))]
            self._call(user, order[done : done + batch * len(rates)], batch, rates, decay, lazy)
            self.stepper.steps += len(rates)
            done += batch * len(rates)

    def _rates(self, count: int) -> Array:
        if not callable(self.rate):
            return np.full(count, self.rate)
        steps = range(self.stepper.steps, self.stepper.steps + count)
        return np.array([rate_at(self.rate, step) for step in steps])

    def _call(
        self, user: Array, order: Values, batch: int, rates: Array, decay: float, lazy: bool
    ) -> None:
        problem, stepper, loss = self.problem, self.stepper, self.problem.loss
        mean_weight = problem.weight / problem.source.rows
        gain = 1.0 if self.factor is None else self.factor / (batch * mean_weight)
        free = problem.free.astype(np.float64)
        shared = (*self._data, order, batch, gain, loss.parameter, problem.penalty.l2, free, rates)
        if lazy:
            terms = np.arange(1, 1 + (math.ceil(-16 / math.log10(decay)) if decay else 0))
            powers = np.zeros((1 + len(rates), len(terms)))
            np.cumsum(rates[:, None] ** terms / terms, axis=0, out=powers[1:])
            current = np.zeros(len(free), np.int64)
            epochs.lazy_steps(loss.row_loss)(
                *shared, powers, user, current, np.empty((batch, len(user)))
            )
        else:
            state = (stepper.steps, stepper.settings, user, stepper.a, stepper.b)
            scratch = (np.zeros(user.shape), np.empty(len(user)))
            single = batch == 1 and not self._sparse
            steps = epochs.rule_steps(loss.row_loss, stepper.rule.update, self._sparse, single)
            steps(*shared, *state, *scratch)

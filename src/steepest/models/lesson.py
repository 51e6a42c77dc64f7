"""Linear regression step by step, for teaching."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from ..base.arrays import Array
from ..base.checks import number, one_of, whole_number
from ..descent import rules
from ..descent.loop import Loop
from ..descent.result import GradientDescentResult, Step, warn_if_failed
from ..descent.schedules import Rate
from ..design.frames import as_frame
from ..design.learning import Spec, learn
from ..design.table import Table
from ..objective.losses import Squared
from ..objective.problem import ObjectiveSettings, Problem
from ..objective.statistics import measure
from ..runtime.threads import own_threads
from ..solver.method import GradientDescentVariant, Method, random_source
from ..solver.run import Plan
from ..solver.solve import solve

# Each loss over the models' own, half the mean of r². None stands for the number of rows.
_FACTORS = {"mse": 2.0, "half_sse": None}
_LOSS_NAMES = {"mse": "mean squared error", "half_sse": "half the sum of squared errors"}
# Up to this many values, the loss on all rows is reported after every step.
_CHEAP_VALUES = 100_000
# Steps on a few rows have settled, and are not passing through, after so many within tolerance.
_SETTLED_STEPS = 10


def create_sample_data(
    n_samples: int = 100, noise: float = 1.0, random_state: Any = 42
) -> tuple[Array, Array]:
    """Columns x, even on [0, 2), and `y = 4 + 3x` plus normal noise."""
    rows, rng = whole_number("n_samples", n_samples), random_source(random_state)()
    x = 2 * rng.rand(rows, 1)
    return x, 4 + 3 * x + number("noise", noise, zero=True) * rng.randn(rows, 1)


def gradient_descent(
    x: ArrayLike,
    y: ArrayLike,
    learning_rate: Rate | str = "auto",
    max_iter: int = 1000,
    tol: float = 1e-6,
    batch_size: int | None = None,
    variant: GradientDescentVariant | str = GradientDescentVariant.BATCH,
    random_state: Any = None,
    *,
    method: rules.Method = "auto",
    start: ArrayLike | None = None,
    loss: str = "mse",
    stop: str = "optimal",
    callback: Callable[[Step], object] | None = None,
) -> GradientDescentResult:
    """Fit a line or a plane by gradient descent, and keep the path.

    Args:
        x: A row for each example. A one-dimensional x is one feature.
        y: The target. If it is a column, so is `theta`.
        learning_rate: A number or a schedule runs the textbook rule at exactly that rate.
        max_iter: The most steps to take.
        tol: The relative gap to the optimum that counts as converged, and the limit of `stop`.
            A textbook rule on a few rows at a time must stay within it for ten steps.
        batch_size: The rows in a mini-batch: 32 by default, and at most all.
        variant: "batch", "stochastic" or "mini_batch".
        random_state: Seeds the start and the shuffling.
        method: "gd", "momentum", "nesterov", "adagrad", "rmsprop", "adam", "lbfgs" or a rule.
        start: [intercept, slopes]. By default, standard normal numbers.
        loss: "mse", the mean of r², or "half_sse", half the sum of r² over a step's rows.
        stop: "optimal", or the size that must fall below `tol`: "loss_change", "step" or
            "gradient". Only the optimality test can say converged.
        callback: Receives each `Step`, and ends the run by returning True. With over 100,000
            values in x, the stochastic variants report once a pass.

    Returns:
        The result, whose `theta` is [intercept, slopes].
    """
    result = run_lesson(**locals())
    warn_if_failed(result)
    return result


def run_lesson(
    x: Any,
    y: Any,
    learning_rate: Rate | str = "auto",
    max_iter: int = 1000,
    tol: float = 1e-6,
    batch_size: int | None = None,
    variant: GradientDescentVariant | str = GradientDescentVariant.BATCH,
    random_state: Any = None,
    *,
    method: rules.Method = "auto",
    start: Any = None,
    loss: str = "mse",
    stop: str = "optimal",
    callback: Callable[[Step], object] | None = None,
    every_step: bool = False,
) -> GradientDescentResult:
    """`gradient_descent` without its warning. `every_step` reports each, whatever that costs."""
    how, rng = Method.of(variant, batch_size, method, learning_rate), random_source(random_state)
    loop = Loop(max_iter, tol, stop, callback).checked()
    factor = _FACTORS[one_of("loss", loss, _FACTORS)]
    if as_frame(x) is None and not issparse(x) and np.ndim(x) == 1:
        x = np.asanyarray(x).reshape(-1, 1)
    column = np.shape(y)[1:] == (1,)
    y = np.asanyarray(y)[:, 0] if column else y
    with own_threads(None) as threads:
        spec, objective = Spec("gradient_descent"), ObjectiveSettings()
        design = learn(spec, table := Table(spec.reader(), x, y, None, threads))
        design = design.with_references(objective.dropped(design.schema))
        source, schema = design.rows(table), design.schema
        statistics = measure(source, Squared(), schema)
        problem = Problem.of(source, Squared(), objective, schema, statistics)
        user = np.zeros(problem.constant.shape)
        user[0, schema.shown] = _start(start, len(schema.shown), rng)
        if how.rule is not None:  # The textbook moves a constant column's coefficient too.
            problem = replace(problem, free=np.isin(np.arange(user.size), schema.shown))
        if isinstance(how.rule, rules.Rule) and how.rows_per_step(source.rows) < source.rows:
            loop = replace(loop, stay=_SETTLED_STEPS)
        every_step |= source.stored <= _CHEAP_VALUES
        plan = Plan(
            loop,
            how,
            rng,
            schema.shown,
            schema.theta_names(None),
            counts_steps=True,
            every_step=every_step,
            factor=factor,
        )
        result = solve(problem, plan, problem.from_user(user)).result
    result = replace(result, loss_name=_LOSS_NAMES[loss])
    if not column:
        return result
    return replace(
        result, theta=result.theta[:, None], theta_history=result.theta_history[..., None]
    )


def _start(start: Any, size: int, rng: Callable[[], np.random.RandomState]) -> Array:
    if start is None:
        return rng().randn(size)
    point = np.asarray(start, dtype=np.float64).ravel()
    if len(point) != size or not np.isfinite(point).all():
        raise ValueError(
            f"start must be {size} finite numbers, [intercept, slopes], not {start!r}."
        )
    return point

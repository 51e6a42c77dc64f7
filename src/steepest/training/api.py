"""`train`."""

import math
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from ..base.checks import number, whole_number
from ..base.progress import progress_bar
from ..descent.loop import Loop
from ..descent.result import GradientDescentResult, Later, Step, warn_if_failed
from ..descent.rules import LBFGS, Method, resolve
from ..descent.schedules import Rate
from ..descent.variants import batch_of
from .batches import ArrayBatches, Batches, batches_of, rows_in
from .check import check_gradient
from .full_batch import descend_on_all_rows
from .loss import BatchLoss
from .result import LazyStep, TrainingResult
from .run import Training, not_finite
from .steps import Checkpoint

_SMALLEST_BATCH, _USUAL_BATCH, _LARGEST_BATCH = 8, 32, 256
_WANTED_STEPS = 1000  # The default batch shrinks until a budget has this many steps.


def train(
    loss: Callable[..., Any],
    start: Any,
    data: Any,
    *,
    variant: str = "mini_batch",
    batch_size: int | None = None,
    epochs: float | None = None,
    holdout: Any = None,
    method: Method = "auto",
    learning_rate: Rate | str = "auto",
    gradient: Callable[..., Any] | bool | str = "auto",
    random_state: Any = None,
    callback: Callable[[Step], object] | None = None,
    verbose: bool = False,
) -> TrainingResult:
    """Train any model: lower its mean loss over the rows of the data.

    Args:
        loss: `loss(parameters, *batch)` returns the batch's mean loss.
        start: Nested dicts, lists and tuples of NumPy arrays, or of PyTorch modules and tensors.
            It is left as it is.
        data: A tuple of arrays with rows first, or anything that yields batches again and again:
            a list, a `DataLoader`, or a function that makes a generator.
        variant: `"mini_batch"`, `"stochastic"` for one row in a step, or `"batch"` for all rows.
        batch_size: The rows in a mini-batch of arrays. By default it suits the rows and `epochs`;
            for a named method or a set rate it is 32.
        epochs: The budget, in passes over the rows, with the trials of rates included. It may be a
            fraction. By default the run goes on while that pays.
        holdout: A share of the rows, or other rows in the form of `data`. No step uses them, and
            the point that is best on them is returned.
        method: `"auto"`, the name of an update rule, or a rule object such as `Momentum(0.8)`.
        learning_rate: `"auto"`, a number, or a function from step number to rate. A number with
            `method="auto"` means plain gradient descent.
        gradient: `"auto"` for that of PyTorch or autograd, a function with the arguments of
            `loss`, or True if `loss` returns `(value, gradient)`. The first one is checked
            against differences, except under `"unchecked"`, which is otherwise `"auto"`.
        random_state: Seeds the order of the rows, the held-out share and dropout.
        callback: Receives each `Step`, and ends the run by returning True.
        verbose: Show a progress bar.

    Returns:
        The result, whose `point` has the form of `start`; a module is a trained copy. A run that
        fails, or is still improving at the end of its budget, gives a `ConvergenceWarning`.
    """
    rule, rate = resolve(method, learning_rate)
    size = batch_of(variant, batch_size, rule)
    epochs = None if epochs is None else number("epochs", epochs)
    Loop(1, 0.0, callback=callback).checked()
    if not isinstance(random_state, np.random.Generator | np.random.RandomState | None):
        whole_number("random_state", random_state, least=0)
    seed = int(np.random.default_rng(random_state).integers(2**31))
    batch_loss = BatchLoss(loss, start, gradient, seed)
    parameters = batch_loss.parameters
    bar = progress_bar("training", verbose, keep=True)
    with batch_loss.seeded(1), np.errstate(all="ignore"), bar as show:
        rows, held_out = _split(batches_of(data, "data", seed), holdout, seed)
        is_ours = variant == "mini_batch" and batch_size is None and rule is None
        _divide(rows, held_out, size, batch_size, is_ours, epochs)
        first = next(rows.sample(min(max(rows.size, _USUAL_BATCH), _LARGEST_BATCH)))
        for batch in (first, next(held_out.sample(1))) if held_out else (first,):
            batch_loss.check_arguments(batch)
        if not math.isfinite(value := batch_loss.mean([first], training=True)):
            raise not_finite(value, "training")
        is_random = value != batch_loss.value(first, training=True)
        check_gradient(batch_loss, first, differences=gradient != "unchecked")
        budget = epochs and math.ceil(epochs)

        def watch(step: Step) -> object:
            if verbose:
                show(budget and step.number / budget, f"step {step.number:,}, loss {step.loss:.4g}")
            return callback(step) if callback else None

        # Under dropout even all the rows give a noisy loss, which no line search can follow.
        if size is None and not (is_random and isinstance(rows, ArrayBatches)):
            best = Checkpoint(batch_loss, held_out, math.inf) if held_out else None
            result = descend_on_all_rows(
                batch_loss, rows, best, method, learning_rate, epochs, watch
            )
            size, steps_per_pass = sum(map(rows_in, rows.sample())), 1
        elif isinstance(rule, LBFGS):
            raise ValueError("method='lbfgs' needs a loss without noise. Turn dropout off.")
        else:
            run = Training(
                batch_loss, rows, held_out, rule, rate, epochs, is_watched=bool(callback)
            )
            budget = epochs and run.budget
            result = _follow(run, watch)
            best, size, steps_per_pass = run.best, rows.size, run.steps_per_pass
    described: dict[str, Any] = {field.name: vars(result)[field.name] for field in fields(result)}
    described |= {
        "theta": parameters.flat(parameters.arrays),
        "names": Later(partial(getattr, parameters.layout(), "names")),
        "point": parameters.result(),
        "batch_size": size,
        "epochs": result.iterations / steps_per_pass,
        "holdout_loss": best.loss if best and held_out else None,
    }
    warn_if_failed(result)
    return TrainingResult(**described)


def _follow(run: Training, watch: Callable[[Step], object]) -> GradientDescentResult:
    def callback(step: Step) -> object:
        return watch(step if run.stepping.records else LazyStep(step, run.stepping.read))

    loop = Loop(run.budget + 1, 0.0, callback=callback, loss_scale=abs(run.best.first) + 1)
    return run.finish(loop.run(run, ()))


def _split(rows: Batches, holdout: Any, seed: int) -> tuple[Batches, Batches | None]:
    """The training rows and the held-out rows."""
    if not isinstance(holdout, Real):
        return rows, None if holdout is None else batches_of(holdout, "holdout", seed)
    if not isinstance(rows, ArrayBatches):
        raise ValueError("A loader has no share to hold out. Pass other rows as holdout.")
    return rows.split(holdout)


def _divide(
    rows: Batches,
    held_out: Batches | None,
    size: int | None,
    given: int | None,
    is_ours: bool,
    epochs: float | None,
) -> None:
    """Divide arrays into batches. A size that the user has given is never exceeded."""
    if isinstance(rows, ArrayBatches):
        size = _default_batch(len(rows.rows), epochs) if is_ours else size or len(rows.rows)
        rows.divide(size, evenly=is_ours, measured_size=given or max(size, _LARGEST_BATCH))
    elif given not in (None, rows.size) or (size == 1 and rows.size > 1):
        asked = f"batch_size={given}" if given else "variant='stochastic'"
        raise ValueError(f"{asked} needs arrays: this loader makes batches of {rows.size} rows.")
    if isinstance(held_out, ArrayBatches):
        size = given or max(rows.size, _LARGEST_BATCH)
        held_out.divide(size, evenly=True, measured_size=size)


def _default_batch(rows: int, epochs: float | None) -> int:
    """About the root of the rows, or fewer if the budget would have too few steps."""
    size = np.clip(math.sqrt(rows), _USUAL_BATCH, _LARGEST_BATCH)
    if epochs:
        size = np.clip(epochs * rows / _WANTED_STEPS, _SMALLEST_BATCH, size)
    return int(2 ** round(math.log2(size)))

"""Batch, stochastic and mini-batch descent, side by side."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator

from ..base.arrays import Array
from ..base.checks import whole_number
from ..descent.result import GradientDescentResult, Status
from .bowl import Bowl
from .lines import draw_ways, numeric_table
from .loss import draw_losses, stay_near_start
from .marks import number_label
from .style import COLOURS, TITLES, VARIANTS, Panels, label_axes, legend, panels

#: The rows in a mini-batch of the lesson.
BATCH_SIZE = 20
_MOST_STRETCHES = 80


def compare_variants(
    x: Any,
    y: Any,
    data: Any = None,
    *,
    learning_rate: Any = None,
    batch_size: int = BATCH_SIZE,
    max_iter: int = 100,
    start: Any = None,
    random_state: int = 42,
    ax: Panels = None,
    **training: Any,
) -> Figure:
    """Run the three variants from one start, and draw loss by step, loss by rows read and paths.

    `compare_variants(loss, start, data)` does so for any model, with the arguments of `train`, and
    draws the two panels of losses. Each run then has 5 `epochs` by default.

    Args:
        x: The features, or a loss as for `train`.
        y: The target, or the start for that loss.
        data: The data for that loss.
        learning_rate: As for `gradient_descent`. By default, a rate at which no single row's
            step can overshoot, so that all three are stable.
        batch_size: The rows in a mini-batch.
        max_iter: The most steps of each run.
        start: As for `gradient_descent`.
        random_state: Seeds the start and the order of the rows.
        ax: Three axes to draw on, or two for a loss of your own.
        **training: Further arguments of `train`, such as `epochs` and `method`.
    """
    if callable(x):
        rate = "auto" if learning_rate is None else learning_rate
        shared = {"epochs": 5, "learning_rate": rate, "random_state": random_state}
        return _compare_training((x, y, data), batch_size, shared | training, ax)
    if training or data is not None:
        raise ValueError(f"{next(iter(training), 'data')} needs a loss as the first argument.")
    features, target = numeric_table(x, y)
    rate = shared_rate(features) if learning_rate is None else learning_rate
    size = min(whole_number("batch_size", batch_size), len(target))
    results = run_variants(
        features, target, rate, size, max_iter=max_iter, start=start, random_state=random_state
    )
    figure, (by_step, by_rows, ways) = panels(ax, "aaccc;bbccc", (13, 7.3))
    bowl, runs = Bowl.of(features, target), []
    for variant, result in results.items():
        rows = rows_per_step(variant, size, bowl.rows)
        label = TITLES[variant] + (f" of {size:,}" if variant == "mini_batch" else "")
        label += ": diverged" if result.status is Status.DIVERGED else ""
        colour, read = COLOURS[variant], rows_read(result.history_steps, rows, bowl.rows)
        draw_losses(by_step, result.history_steps, result.loss_history, color=colour, label=label)
        draw_losses(by_rows, read, result.loss_history, color=colour, label=label)
        runs.append((result, colour, label))
    for panel, unit in ((by_step, "step"), (by_rows, "rows read")):
        if any(result.status is not Status.DIVERGED for result in results.values()):
            stay_near_start(panel, results["batch"].loss_history[0])
        label_axes(panel, f"Loss by {unit}", unit, "mean squared error")
    by_rows.set_xscale("symlog", linthresh=1, linscale=0.4)
    by_rows.set_xlim(left=0)
    at_rate = f" at rate {number_label(rate, 6)}" if isinstance(rate, float | int) else ""
    draw_ways(ways, bowl, runs, f"The three paths{at_rate}")
    for panel in (by_step, by_rows, ways):
        # Mini-batch follows batch closely, so it lies on top as the thinner line.
        lines = [line for line in panel.lines if line.get_gid() in ("loss", "path")]
        for line, order, width in zip(lines, (3.1, 3, 3.2), (3, 1.1, 1.3), strict=True):
            line.set(zorder=order, linewidth=width)
    legend(ways, 6 if ax is None else 3, whole_figure=ax is None)
    return figure


def _compare_training(
    problem: tuple[Any, Any, Any], batch_size: int, settings: dict[str, Any], ax: Panels
) -> Figure:
    from sklearn.exceptions import ConvergenceWarning

    from ..training.api import train

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        sizes = {name: batch_size if name == "mini_batch" else None for name in VARIANTS}
        results = {v: train(*problem, variant=v, batch_size=sizes[v], **settings) for v in sizes}
    figure, (by_step, by_epoch) = panels(ax, "ab", (12, 4.8))
    for variant, result in results.items():
        label = TITLES[variant] + (f" of {result.batch_size:,}" if sizes[variant] else "")
        label += ": diverged" if result.status is Status.DIVERGED else ""
        # One batch's loss is mostly noise, so draw the means of stretches of steps.
        stretches = min(len(result.loss_history), _MOST_STRETCHES)
        steps, losses = (
            np.array([part.mean() for part in np.array_split(values, stretches)])
            for values in (result.history_steps, result.loss_history)
        )
        epochs = steps * result.epochs / max(result.iterations, 1)
        for panel, places in ((by_step, steps), (by_epoch, epochs)):
            draw_losses(panel, places, losses, color=COLOURS[variant], label=label)
    by_step.set_xscale("symlog", linthresh=1, linscale=0.4)
    by_step.set_xlim(left=0)
    by_epoch.xaxis.set_major_locator(AutoLocator())
    by_epoch.xaxis.set_major_formatter("{x:,g}")
    label_axes(by_step, "Loss by step", "step", "loss on the batches")
    label_axes(by_epoch, "Loss by rows read", "epochs", "loss on the batches")
    legend(by_epoch, 3, whole_figure=ax is None)
    return figure


def run_variants(
    x: Array, y: Array, rate: Any, batch_size: int, **settings: Any
) -> Mapping[str, GradientDescentResult]:
    """Each variant's run from the same start."""
    return {name: run_variant(x, y, name, rate, batch_size, **settings) for name in VARIANTS}


def run_variant(
    x: Array,
    y: Array,
    variant: str,
    rate: Any,
    batch_size: int,
    *,
    random_state: int = 42,
    **settings: Any,
) -> GradientDescentResult:
    """One variant's run, with every step recorded. It never warns."""
    from ..models.lesson import run_lesson

    return run_lesson(
        x,
        y,
        rate,
        batch_size=batch_size if variant == "mini_batch" else None,
        variant=variant,
        random_state=whole_number("random_state", random_state, least=0),
        every_step=True,
        **settings,
    )


def rows_per_step(variant: str, batch_size: int, rows: int) -> int:
    """How many of the rows one step of a variant reads."""
    return {"batch": rows, "stochastic": 1, "mini_batch": min(batch_size, rows)}[variant]


def shared_rate(features: Array) -> float:
    """The rate at which a step on the longest row just fits that row, to one digit."""
    return float(f"{0.5 / (1 + np.einsum('ij,ij->i', features, features).max()):.1g}")


def rows_read(steps: Any, batch_size: int, rows: int) -> Any:
    """How many rows some numbers of steps have read. The last batch of a pass may be short."""
    passes, within = np.divmod(steps, -(-rows // batch_size))
    return passes * rows + within * batch_size

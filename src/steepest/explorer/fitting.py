"""Answers for the second view: the three variants fitting a line to the sample data."""

from functools import cache
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..plots.bowl import Bowl
from ..plots.variants import rows_read, run_variants, shared_rate
from .question import Question
from .shapes import contours, listed, run_shape

# The optimum is near (4.2, 2.8), and this start is off the valley's axis, so the paths bend.
_BOX, _START = [-2.0, 8.0, -1.5, 6.0], [-1.0, 0.5]


@cache
def _sample() -> tuple[Array, Array, Bowl]:
    from ..models.lesson import create_sample_data

    x, y = create_sample_data()
    return x, y.ravel(), Bowl.of(x, y.ravel())


def opening(_: Question) -> dict[str, Any]:
    """A view and a start."""
    return {"box": _BOX, "start": _START}


def ground(question: Question) -> dict[str, Any]:
    """The contours of the mean squared error, its optimum and the data."""
    x, y, bowl = _sample()
    ranges = question.ranges(2)
    return contours(ranges, bowl.mesh(ranges)) | {
        "axes": ["θ₀ (intercept)", "θ₁ (slope)"],
        "frame": listed(ranges),
        "optimum": listed(bowl.optimum),
        "data": listed(np.column_stack([x, y])),
    }


def runs(question: Question) -> dict[str, Any]:
    """Each variant's run. The gradients are those of all rows, whatever a step has read."""
    x, y, bowl = _sample()
    size = min(question.batch_size, len(y))
    results = run_variants(
        x, y, question.rate, size, max_iter=question.steps, start=question.start(2)
    )
    return {
        "runs": [
            run_shape(name, result, bowl.gradient(result.theta_history))
            | {"rows": rows_read(result.history_steps, rows, len(y)).tolist()}
            for (name, result), rows in zip(results.items(), (len(y), 1, size), strict=True)
        ]
    }


def good_rate(_: Question) -> dict[str, Any]:
    """A rate at which all three are stable."""
    return {"rate": shared_rate(_sample()[0])}

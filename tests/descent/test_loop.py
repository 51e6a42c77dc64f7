from itertools import count, islice

import numpy as np
import pytest

from steepest.descent.loop import Iterate, Loop, Verdict
from steepest.descent.result import Regime, Status, Step

ARRIVED = Verdict(Status.CONVERGED, "Arrived.")


def descent(rate):
    """Plain descent on x² / 2 from 1, so x = (1 - rate) ** step. It has arrived below 1e-3."""
    for number in count():
        x = (1.0 - rate) ** number
        step = Step(number, np.array([x]), x * x / 2, np.array([x]))
        yield Iterate(step, ARRIVED if abs(x) < 1e-3 else None, rate=rate)


def run(iterates, max_iter=100, tol=1e-2, **terms):
    return Loop(max_iter, tol, **terms).run(iterates, ["x"])


@pytest.mark.parametrize(
    ("terms", "status", "steps"),
    [
        ({}, "converged", 10),
        ({"max_iter": 10}, "converged", 10),
        ({"max_iter": 9}, "max_iter", 9),
        ({"callback": lambda step: step.number == 3}, "stopped", 3),
        ({"callback": lambda step: step.loss}, "converged", 10),
        ({"stop": "loss_change"}, "stopped", 4),
        ({"stop": "step"}, "stopped", 7),
        ({"stop": "gradient"}, "stopped", 7),
        ({"stop": "gradient", "tol": 1e-6}, "converged", 20),
        ({"max_iter": 2, "examine": lambda last: last._replace(verdict=ARRIVED)}, "converged", 2),
    ],
)
def test_endings(terms, status, steps):
    result = run(descent(0.5), **terms)
    assert (result.status, result.iterations) == (status, steps)
    assert result.converged == (status == "converged")
    assert result.theta_history[:, 0].tolist() == [0.5**n for n in range(steps + 1)]
    assert (result.theta[0], result.loss) == (0.5**steps, 0.25**steps / 2)


def test_a_method_that_runs_out_of_steps_has_stalled():
    assert run(islice(descent(0.5), 3)).status == "stalled"


def test_the_budget_counts_passes_where_a_method_does():
    result = run((i._replace(passes=3 * i.step.number) for i in descent(0.5)), max_iter=6)
    assert result.iterations == 2
    assert "6 passes" in result.message


@pytest.mark.parametrize(
    ("rate", "status", "regime"),
    [
        (0.001, "max_iter", Regime.SLOW),
        (1.999, "max_iter", Regime.OSCILLATING),
        (2.001, "diverged", Regime.DIVERGING),
        (3, "diverged", Regime.DIVERGING),
    ],
)
def test_the_advice_fits_what_the_rate_did(rate, status, regime):
    result = run(descent(rate), advise=lambda found: f"[{found}]")
    assert result.status == status
    assert result.message.endswith(f"[{regime}]")


def test_an_overflow_leaves_the_last_finite_point():
    result = run(descent(1e200))
    assert (result.status, result.theta.tolist()) == ("diverged", [1])


def test_a_callback_cannot_change_the_path():
    with pytest.raises(ValueError, match="read-only"):
        run(descent(0.5), callback=lambda step: step.theta.fill(0))


@pytest.mark.parametrize(
    ("name", "value"), [("max_iter", 0), ("tol", -1), ("stop", "soon"), ("callback", 3)]
)
def test_an_impossible_term_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        Loop(**{"max_iter": 10, "tol": 0.0, name: value}).checked()

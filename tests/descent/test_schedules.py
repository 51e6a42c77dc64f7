import math

import pytest

from steepest.descent.schedules import Cosine, Exponential, InverseTime, rate_at


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        (0.3, {0: 0.3, 99: 0.3}),
        (InverseTime(2, 0.5), {0: 2, 2: 1, 6: 0.5}),
        (Exponential(2, 0.5), {0: 2, 3: 0.25, 10**6: 0}),
        (Cosine(5, steps=6, final=1), {0: 5, 2: 4, 3: 3, 6: 1, 9: 1}),
    ],
    ids=repr,
)
def test_values(rate, expected):
    assert {step: rate_at(rate, step) for step in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "setting", "value"),
    [
        (InverseTime, "rate", 0),
        (InverseTime, "decay", -1),
        (Exponential, "decay", 1.5),
        (Cosine, "steps", 0),
        (Cosine, "final", 2),
    ],
)
def test_an_impossible_setting_is_named(kind, setting, value):
    with pytest.raises(ValueError, match=f"^{setting} must"):
        kind(**{"rate": 1, setting: value})


@pytest.mark.parametrize("answer", [-1, math.nan, math.inf, None])
def test_a_schedule_must_give_a_rate(answer):
    with pytest.raises(ValueError, match="at step 7"):
        rate_at(lambda step: answer, 7)

import numpy as np
import pytest

from steepest.descent.history import History
from steepest.descent.result import Step


def recorded(steps, size):
    def step(number):
        point = np.broadcast_to(float(number), size)
        return Step(number, point, -float(number), point)

    history = History(step(0))
    for number in range(steps + 1):
        history.add(step(number))
    return history.arrays()


@pytest.mark.parametrize("steps", [0, 1, 10_000])
def test_a_small_run_is_complete(steps):
    assert recorded(steps, 2)[0].tolist() == list(range(steps + 1))


# Room for an even number of points, and for an odd number.
@pytest.mark.parametrize("size", [60_000, 70_000, 200_000])
def test_a_large_run_is_thinned_evenly_and_keeps_both_ends(size):
    for steps in range(8, 70):
        numbers, losses, points = recorded(steps, size)
        strides = np.diff(numbers)
        assert (numbers[0], numbers[-1]) == (0, steps)
        assert set(strides[:-1]) == {strides[0]}
        assert 0 < strides[-1] <= strides[0]
        assert 3 <= len(numbers) <= 8
        assert -losses == pytest.approx(numbers)
        assert points[:, -1] == pytest.approx(numbers)

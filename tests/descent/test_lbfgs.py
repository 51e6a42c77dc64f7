import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as some

from steepest.descent.lbfgs import Memory


@given(seed=some.integers(0, 1000), steps=some.integers(0, 7), rescale=some.booleans())
def test_the_recursion_equals_dense_bfgs_on_the_last_pairs(seed, steps, rescale):
    random = np.random.default_rng(seed)
    root, guess = random.normal(size=(12, 6)), random.uniform(0.1, 10, 6)
    pairs = [(step, root.T @ root @ step) for step in random.normal(size=(steps, 6))]
    memory = Memory(4)
    for pair in pairs:
        memory.add(*pair)

    # Nocedal and Wright's update of the inverse: H = V' H V + s s' / s'y.
    inverse = np.diag(guess)
    if rescale and pairs:
        s, y = pairs[-1]
        inverse *= s @ y / (y @ inverse @ y)
    for s, y in pairs[-4:]:
        V = np.eye(6) - np.outer(y, s) / (s @ y)
        inverse = V.T @ inverse @ V + np.outer(s, s) / (s @ y)

    gradient = random.normal(size=6)
    gradient.flags.writeable = False
    found = memory.solve(gradient, lambda vector: guess * vector, rescale=rescale)
    assert found == pytest.approx(inverse @ gradient, rel=1e-9)


@pytest.mark.parametrize("change", [-1.0, 0.0, np.nan, np.inf])
def test_a_step_without_positive_curvature_is_forgotten(change):
    memory = Memory(4)
    memory.add(np.ones(2), np.full(2, change))
    assert memory.solve(np.array([1.0, 2.0])).tolist() == [1, 2]

"""Problems of random shapes, to find where we lose. The last row is our worst ratio.

`python -m benchmarks.shapes FIRST END` runs other seeds.
"""

import sys

import numpy as np
import pandas as pd
from scipy import sparse

from .fits import compare
from .problems import Problem, target
from .table import markdown

SEEDS = 24
# A fit that takes less than this is nobody's wait.
_NOTICED_SECONDS = 0.1
# The search is for losses, so a peer that takes this many times as long is not waited for.
_LEAD = 2
# The values in a table, and those times the classes.
_MOST_VALUES, _MOST_PRODUCTS = 1e7, 2e8


def _between(rng, low, high):
    """A whole number, evenly in its logarithm."""
    return int(np.exp(rng.uniform(np.log(low), np.log(max(high, low + 1)))))


def _numbers(rng, rows, width):
    """With a few common factors that explain none, some or most of the variance."""
    shared, factors = rng.choice([0, 0.5, 0.9]), _between(rng, 1, 10)
    common = rng.standard_normal((rows, factors)) @ rng.standard_normal((factors, width))
    X = (1 - shared) ** 0.5 * rng.standard_normal((rows, width))
    return X + (shared / factors) ** 0.5 * common, f"correlation {shared:g}"


def _chances(count, rng):
    """Even, or as uneven as words are."""
    chances = np.arange(3.0, count + 3) ** -rng.choice([0, 1])
    return chances / chances.sum()


def _dense(rng, values):
    width = _between(rng, 5, min(4000, values / 500))
    X, words = _numbers(rng, _between(rng, values / width / 10, values / width), width)
    return X, None, f"dense, {words}"


def _sparse(rng, values):
    width, per_row = _between(rng, 300, 200_000), _between(rng, 5, 100)
    rows = _between(rng, 2000, values / per_row / 2)
    columns = rng.choice(width, rows * per_row, p=_chances(width, rng)).astype(np.int32)
    starts = np.arange(0, len(columns) + 1, per_row, dtype=np.int32)
    X = sparse.csr_array((rng.random(len(columns)), columns, starts), (rows, width))
    X.sum_duplicates()
    return X / per_row**0.5, None, f"sparse, {per_row} a row"


def _categories(rng, values):
    rows = _between(rng, 5000, min(500_000, values / 20))
    frame = pd.DataFrame(_numbers(rng, rows, _between(rng, 1, 20))[0]).add_prefix("x")
    parts, levels = [sparse.csr_array(frame.to_numpy())], []
    for k in range(rng.integers(1, 7)):
        count = _between(rng, 2, rows / 10)
        frame[f"c{k}"] = column = pd.Categorical(rng.choice(count, rows, p=_chances(count, rng)))
        parts.append(sparse.eye_array(len(column.categories), format="csr")[column.codes])
        levels.append(f"{len(column.categories):,}")
    return sparse.hstack(parts, format="csr"), frame, f"levels {' + '.join(levels)}"


def draw(seed, share=1.0):
    """A name and a problem, with `share` of the usual size."""
    rng = np.random.default_rng(seed)
    loss = rng.choice(["squared", "logistic", "poisson", "softmax"])
    classes = _between(rng, 3, 200) if loss == "softmax" else 1
    values = share * min(_MOST_VALUES, _MOST_PRODUCTS / classes)
    make = [_dense, _sparse, _categories][rng.integers(3)]
    X, frame, words = make(rng, values if make is _dense else values / classes**0.5)
    eta = X @ rng.standard_normal((X.shape[1], classes))
    eta = (eta - eta.mean(axis=0)) / eta.std()
    if loss == "softmax":
        y = np.unique((2 * eta + rng.gumbel(size=eta.shape)).argmax(1), return_inverse=True)[1]
    else:
        y = target(loss, eta[:, 0], rng)
    title = f"{y.max() + 1} classes" if loss == "softmax" else loss
    name = f"{seed}: {title}, {X.shape[0]:,} x {X.shape[1]:,}, {words}"
    return name, Problem(loss, X, y, 10.0 ** rng.integers(-1, 2) / len(y), frame=frame)


def run(quick=False, seeds=range(SEEDS)):
    share, seeds = (0.05, seeds[:3]) if quick else (1, seeds)
    found = [compare(*draw(seed, share), _LEAD) for seed in seeds]
    noticed = [one for one in found if one[1] > _NOTICED_SECONDS] or found
    worst = min(noticed, key=lambda one: one[2] / one[1])[0]
    return [*(one[0] for one in found), worst | {"work": f"the worst, {worst['work']}"}]


if __name__ == "__main__":
    print(markdown(run(seeds=range(*map(int, sys.argv[1:])))))

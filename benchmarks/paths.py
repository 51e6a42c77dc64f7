"""100 penalties on 5 folds and on all rows, and one weak L1 fit on text, against the fastest peer.

Each peer is given the loosest tolerance at which its path on all rows is within `GAP` at every
penalty. The fastest of them then fits the six paths in two processes, so that it has both cores.
`ADELIE_PYTHON` names a Python that has adelie, which needs NumPy 1. glmnet needs `Rscript`.

`python -m benchmarks.paths WORK [PEER TOLERANCE]` runs one row, and skips the search if told whom
it finds.
"""

import os
import select
import shutil
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit

import steepest as st

from . import problems
from .table import RUNS, duration, markdown, once, row, timed

GAP = 1e-6
FORTUNES = Path("/usr/share/games/fortunes")
HERE = Path(__file__).parent
#: The loss, the L1 ratio and the shape, and then the peers with the likeliest to win first.
WORKS = {
    "lasso": ("squared", 1, (500_000, 100), "scikit_learn glmnet adelie glum skglm"),
    "L1 logistic": ("logistic", 1, (200_000, 100), "adelie glmnet glum skglm scikit_learn"),
    "L2 logistic": (
        *("logistic", 0, (200_000, 100)),
        "scikit_learn_lbfgs scikit_learn glum glmnet adelie",
    ),
    "wide lasso": ("squared", 1, (500, 20_000), "adelie glmnet skglm scikit_learn glum"),
    "wide L1 logistic": ("logistic", 1, (500, 20_000), "adelie glmnet skglm scikit_learn glum"),
}
#: Each peer's loosest tolerance is 10 to the minus this. Its meaning differs among them.
LOOSEST = {"adelie": 5, "glmnet": 7}
PYTHON = [sys.executable, HERE / "path_peers.py"]
PROGRAMS = {
    "adelie": [os.environ.get("ADELIE_PYTHON"), HERE / "path_peers.py"],
    "glmnet": [shutil.which("Rscript"), HERE / "glmnet.R"],
}
PATIENCE = 60.0


def run(quick=False):
    rows = [with_folds(work, quick) for work in WORKS]
    return rows + [on_text(C, quick) for C in (10, 100)]


def drawn(loss, rows, width):
    """Correlated columns of unit variance, of which 20 have an effect."""
    rng = np.random.default_rng(0)
    X = problems.correlated(rows, width, rng)
    eta = X[:, :: width // 20] @ rng.standard_normal(20)
    eta *= 2 / eta.std()
    y = eta + rng.standard_normal(rows) if loss == "squared" else rng.random(rows) < expit(eta)
    return X, y * 1.0


def objectives(X, y, loss, l1_ratio, alphas, thetas):
    total, coef = 0, thetas[:, 1:]
    for rows in np.array_split(np.arange(len(y)), 1 + len(y) // 2000):
        eta, target = X[rows] @ coef.T + thetas[:, 0], y[rows, None]
        losses = (
            (eta - target) ** 2 / 2 if loss == "squared" else np.logaddexp(0, eta) - target * eta
        )
        total += losses.sum(axis=0)
    penalties = l1_ratio * np.abs(coef) + (1 - l1_ratio) * coef**2 / 2
    return total / len(y) + alphas * penalties.sum(axis=1)


def with_folds(work, quick=False, winner=None):
    loss, l1_ratio, shape, peers = WORKS[work]
    X, y = drawn(loss, *(max(size // 50, 100) if quick else size for size in shape))
    folds = np.arange(len(y)) % 5 + 1
    kind = st.GDRegressor if loss == "squared" else st.GDClassifier
    model = kind(
        alpha="cv", l1_ratio=l1_ratio, standardize=False, tol=GAP, cv=PredefinedSplit(folds)
    )
    alphas = model.fit(X, y).path_.alphas[:100]
    tracemalloc.start()
    path = model.set_params(alpha=alphas).fit(X, y).path_
    memory = tracemalloc.get_traced_memory()[1] / X.nbytes
    tracemalloc.stop()
    ours = timed(partial(model.fit, X, y))
    measure = partial(objectives, X, y, loss, l1_ratio, alphas)
    reached = measure(np.column_stack([path.intercept, path.coef.reshape(len(alphas), -1)]))
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"X": X, "y": y, "folds": folds, "alphas": alphas}.items():
            np.asarray(values, np.float64).tofile(Path(folder, name))
        start = partial(started, folder, loss, l1_ratio)

        def gap(name, tol):
            thetas = np.fromfile(Path(folder, f"{name}-{tol:.0e}")).reshape(-1, 1 + X.shape[1])
            if len(thetas) != len(alphas):
                return np.inf
            excess = measure(thetas) / reached - 1
            assert excess.min() > -GAP, f"{name} shows that our path is not within the gap"
            return excess.max()

        name, tol = winner or fastest(start, gap, peers.split())
        theirs = six_paths(start, name, tol)
    return row(
        f"{work.removeprefix('wide ')}, {len(y):,} x {X.shape[1]:,}",
        f"{duration(ours)}, {memory:.0%} of X",
        f"{name} at {tol:g}, {duration(theirs)}",
        f"{theirs / ours:.1f}x",
    )


@contextmanager
def started(folder, loss, l1_ratio, name, folds, tolerances):
    """A peer's process, on one thread. It prints a line when it is ready."""
    program = PROGRAMS.get(name, PYTHON)
    arguments = [name, folder, loss, str(l1_ratio), folds, ",".join(map(str, tolerances))]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(program + arguments, 0, stdout=subprocess.PIPE, env=environment) as peer:
        try:
            yield peer.stdout
        finally:
            peer.kill()


def fastest(start, gap, names):
    """The name and tolerance. A peer is cut off once a path takes longer than the best one did."""
    best, winner = PATIENCE, None
    for name in names:
        if not PROGRAMS.get(name, PYTHON)[0]:
            print(f"  {name}: not installed", flush=True)
            continue
        tolerances = [float(f"1e-{k}") for k in range(LOOSEST.get(name, 3), 16)]
        with start(name, "0", tolerances) as lines:
            lines.readline()
            for tol in tolerances:
                if not select.select([lines], [], [], best)[0]:
                    print(f"  {name} at {tol:g}: over {best:.3g} s", flush=True)
                    break
                seconds, left = float(lines.readline()), gap(name, tol)
                print(f"  {name} at {tol:g}: {seconds:.3g} s, gap {left:.1e}", flush=True)
                if left <= GAP:
                    best, winner = min((best, winner), (seconds, (name, tol)))
                    break
    return winner


def six_paths(start, name, tol):
    with ExitStack() as stack:
        halves = [stack.enter_context(start(name, own, [tol] * RUNS)) for own in ("0,1,2", "3,4,5")]
        seconds = [[float(line) for line in half][1:] for half in halves]
    return median(np.mean(seconds, axis=0))


def fortunes(rows):
    """TF-IDF of the sayings in Debian's `fortunes`, and whether each is from a technical file."""
    technical = ("computers", "debian", "knghtbrd", "linux", "linuxcookie", "perl", "science")
    sayings = [
        (text, file.stem in technical)
        for file in sorted(FORTUNES.glob("*.u8"))
        for text in file.read_text("utf-8", "ignore").split("\n%\n")
        if text.strip()
    ]
    texts, y = zip(*sayings[:rows], strict=True)
    return TfidfVectorizer().fit_transform(texts).sorted_indices(), np.array(y, int)


def on_text(C, quick=False):
    """liblinear penalises its intercept, so neither has one."""
    X, y = fortunes(1000 if quick else None)
    problem = problems.Problem("logistic", X, y, 1 / (C * len(y)), lasso=True)
    model = st.GDClassifier(alpha=problem.alpha, l1_ratio=1, fit_intercept=False)
    least = problem.objective(0, model.fit(X, y).coef_)
    proven = timed(partial(model.set_params(tol=GAP).fit, X, y))
    peer = LogisticRegression(C=C, l1_ratio=1, solver="liblinear", fit_intercept=False)
    ours, theirs = (
        arriving(one, problem, least) for one in (model, peer.set_params(random_state=0))
    )
    return row(
        f"one L1 logistic fit on text at C={C}, {X.shape[0]:,} x {X.shape[1]:,}",
        f"{duration(ours)}, or {duration(proven)} to prove it",
        f"liblinear, {duration(theirs)}",
        f"{theirs / ours:.1f}x, or {theirs / proven:.1f}x",
    )


def arriving(model, problem, least):
    """The time at the loosest tolerance that reaches the gap."""
    for tol in np.geomspace(1e-1, 1e-10, 19):
        work = partial(model.set_params(tol=tol).fit, problem.X, problem.y)
        with warnings.catch_warnings(action="ignore"):
            seconds = once(work)
            gap = 1 - least / problem.objective(0, model.coef_)
            print(
                f"  {type(model).__name__} at {tol:.0e}: {seconds:.3g} s, gap {gap:.1e}", flush=True
            )
            if gap <= GAP:
                return timed(work)
    return np.inf


if __name__ == "__main__":
    work, *given = sys.argv[1:]
    if work == "text":
        print(markdown([on_text(C) for C in (10, 100)]))
    else:
        print(markdown([with_folds(work, winner=given and (given[0], float(given[1])))]))

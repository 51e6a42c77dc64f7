"""Invert a curvature matrix without losing the digits that forming it loses.

A Gram matrix squares the condition number. Where that matters, the weak directions are measured
again on the rows themselves, which tells a nearly collinear column from an exactly collinear one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..base.arrays import Array
from ..kernels.cholesky import TRUSTED, inverse_root
from ..runtime.threads import interruptible

T = TypeVar("T")

# Each round reaches down by TRUSTED, and the square of rounding is 1e-32.
_ROUNDS = 8
# The largest eigenvalue is found quickly unless others are close, and then any of them will do.
_LANCZOS_STEPS = 8
#: Sums over the rows resolve a direction that moves them by this share of its columns' spreads.
RESOLVED = 4e-15
#: A stored matrix resolves only half the digits: this share of the squares.
STORED = 1e-13
# Past this many columns, one call to LAPACK could keep Ctrl-C waiting.
_LONG_CALL = 1000


class InverseRoot(NamedTuple):
    """`whiten.T @ hessian @ whiten` is the identity. The columns of `flat` span the rest."""

    whiten: Array
    flat: Array


def factor(
    hessian: Array, times: Callable[[Array], Array] | None, noise: Array, usual: Array
) -> InverseRoot:
    """Split a Hessian into the directions in which it is curved and those in which it is flat.

    Args:
        times: Multiplies columns by the Hessian, from the rows, if they are at hand.
        noise: For each column, the curvature that the rounding of its values alone would give.
        usual: The diagonal that it would have if all rows had the same curvature.
    """
    count = len(hessian)
    # Below this curvature a direction is flat.
    floor = noise + (RESOLVED**2 if times else STORED) * hessian.diagonal()
    scale, root = np.empty(count), np.empty((count, count))
    given = np.ascontiguousarray(hessian), floor, np.ascontiguousarray(usual)
    if not count or interruptibly(inverse_root, *given, scale, root, np.empty(2, np.intc)):
        return InverseRoot(root.T, np.empty((count, 0)))
    level = np.multiply(hessian * scale, scale[:, None], out=root)
    whiten = flat = np.empty((count, 0))
    rest, least_trusted, margin = np.diag(scale), TRUSTED, 1.0
    for _ in range(_ROUNDS):
        values, vectors = interruptibly(np.linalg.eigh, level)
        rest = interruptibly(np.matmul, rest, vectors)
        trusted = max(least_trusted, TRUSTED * values[-1])
        sure = values > np.maximum(trusted, margin * (floor @ rest**2))
        whiten = np.hstack([whiten, rest[:, sure] / np.sqrt(values[sure])])
        rest = rest[:, ~sure]
        if not rest.size:
            break
        product = times(rest) if times else hessian @ rest
        curvatures, floors = np.einsum("ij,ij->j", rest, product), floor @ rest**2
        real = curvatures > floors
        flat = np.hstack([flat, rest[:, ~real]])
        rest, product = rest[:, real], product[:, real]
        if not rest.size:
            break
        # What is left is mostly a trace of the sure directions. Take that out, and look again.
        level, overlap = rest.T @ product, whiten.T @ product
        level = (level + level.T) / 2 - overlap.T @ overlap
        rest = rest - whiten @ overlap
        least_trusted = TRUSTED * curvatures.max()
        # The rows' rounding enters that difference times the trace, and so by more than a floor.
        margin = np.sqrt(np.max(curvatures[real] / floors[real].clip(1e-300)))
    return InverseRoot(whiten, np.hstack([flat, rest]))


def interruptibly(function: Callable[..., T], matrix: Array, *more: Any) -> T:
    """Call a kernel or a function of `numpy.linalg`, and answer Ctrl-C if the matrix is large."""
    if max(matrix.shape) > _LONG_CALL:
        return interruptible(function, matrix, *more)
    return function(matrix, *more)


def part_along(directions: Array, vectors: Array, spread: Array) -> Array:
    """The part of each column of `vectors` along `directions`, at right angles in spreads."""
    scale = np.where(spread > 0, spread, 1)[:, None]
    basis = directions * scale
    basis = interruptibly(np.linalg.qr, basis / np.linalg.norm(basis, axis=0)).Q
    return np.asarray(basis @ (basis.T @ (vectors * scale)) / scale)


def largest_eigenvalue(times: Callable[[Array], Array], shape: tuple[int, ...]) -> float:
    """Lanczos's method for a symmetric operator. Each product is a pass, so it stops early."""
    basis = [np.random.default_rng(0).uniform(0.5, 1.5, shape).ravel()]
    images: list[Array] = []
    value = 0.0
    for _ in range(_LANCZOS_STEPS):
        basis[-1] = basis[-1] / np.linalg.norm(basis[-1])
        images.append(times(basis[-1].reshape(shape)).ravel())
        span = np.array(basis)
        before, value = value, float(np.linalg.eigvalsh(span @ np.array(images).T)[-1])
        rest = images[-1] - span @ images[-1] @ span
        if value - before <= 1e-5 * value or np.linalg.norm(rest) <= 1e-8 * value:
            break
        basis.append(rest - span @ rest @ span)
    return value

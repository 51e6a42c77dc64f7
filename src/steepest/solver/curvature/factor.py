"""Invert a curvature matrix without losing the digits that forming it loses.

A Gram matrix squares the condition number. Where that matters, the weak directions are measured
again on the rows themselves, which tells a nearly collinear column from an exactly collinear one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, lapack

from ...base.arrays import EPSILON, Array

# Eigenvalues this far below the largest still have about five digits.
_TRUSTED = 1e-10
# Each round reaches down by _TRUSTED, and the square of rounding is 1e-32.
_ROUNDS = 8
# The largest eigenvalue is found quickly unless others are close, and then any of them will do.
_LANCZOS_STEPS = 8
# A direction is flat if it moves the rows by no more than a few roundings of their values,
_OF_VALUES = (8 * EPSILON) ** 2
# or by less than sums over the rows can resolve. A stored matrix resolves only half the digits.
_OF_ROWS, _OF_MATRIX = 1e-13**2, 1e-13
# A column without curvature is stretched no further, or it would drown the others in `flat`.
_LEAST_SCALE = 1e-6


class Factor(NamedTuple):
    """`whiten.T @ hessian @ whiten` is the identity. The columns of `flat` span the rest."""

    whiten: Array
    flat: Array


def factor(
    hessian: Array, times: Callable[[Array], Array] | None, sizes: Array, usual: Array
) -> Factor:
    """Split a Hessian into the directions in which it is curved and those in which it is flat.

    Args:
        times: Multiplies columns by the Hessian, from the rows, if they are at hand.
        sizes: The diagonal that it would have without centring.
        usual: The diagonal that it would have if all rows had the same curvature.
    """
    count = len(hessian)
    floor = _OF_VALUES * sizes + (_OF_ROWS if times else _OF_MATRIX) * np.diag(hessian)
    diagonal = np.maximum(np.diag(hessian), _LEAST_SCALE * usual)
    scale = 1 / np.sqrt(np.where(diagonal > 1e-300, diagonal, 1))
    level = hessian * scale * scale[:, None]
    if not count:
        return Factor(level, level)
    upper, failed = lapack.dpotrf(level.T, clean=True)
    if not failed:
        inverse, failed = lapack.dtrtri(upper, overwrite_c=True)
        # The squares add up to the sum of 1 / eigenvalue.
        if (
            not failed
            and np.einsum("ij,ij->i", inverse, inverse) @ (_TRUSTED + floor * scale**2) < 1
        ):
            return Factor(inverse * scale[:, None], np.empty((count, 0)))
    whiten = flat = np.empty((count, 0))
    rest, doubt = np.diag(scale), _TRUSTED
    for _ in range(_ROUNDS):
        values, vectors = eigh(level, check_finite=False, driver="evd")
        rest = rest @ vectors
        sure = values > np.maximum(max(doubt, _TRUSTED * values[-1]), floor @ rest**2)
        whiten, rest = np.hstack([whiten, rest[:, sure] / np.sqrt(values[sure])]), rest[:, ~sure]
        if not rest.size:
            break
        bent = times(rest) if times else hessian @ rest
        sizes, noise = np.einsum("ij,ij->j", rest, bent), floor @ rest**2
        real = sizes > noise
        flat, rest, bent = np.hstack([flat, rest[:, ~real]]), rest[:, real], bent[:, real]
        if not rest.size:
            break
        # What is left is mostly a trace of the sure directions. Take that out, and look again.
        level, overlap = rest.T @ bent, whiten.T @ bent
        rest, level = rest - whiten @ overlap, (level + level.T) / 2 - overlap.T @ overlap
        doubt = max(_TRUSTED * sizes.max(), np.sqrt(sizes.max() * noise[real].max()))
    return Factor(whiten, np.hstack([flat, rest]))


def part_along(directions: Array, vectors: Array, spread: Array) -> Array:
    """The part of each column of `vectors` along `directions`, at right angles in spreads."""
    scale = np.where(spread > 0, spread, 1)[:, None]
    basis = directions * scale
    basis = np.linalg.qr(basis / np.linalg.norm(basis, axis=0)).Q
    return np.asarray(basis @ (basis.T @ (vectors * scale)) / scale)


def largest_eigenvalue(times: Callable[[Array], Array], shape: tuple[int, ...]) -> float:
    """Of a symmetric operator, by Lanczos's method. Each product is a pass, so it stops early."""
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

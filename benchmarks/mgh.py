"""Sums of squares from Moré, Garbow and Hillstrom (1981), as (residuals, standard start).

The residuals take complex numbers, so that a complex step gives exact gradients.
"""

import numpy as np
from numpy import cos, exp, r_, sin, sqrt


def helical_valley(x):
    turn = np.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0].real < 0)
    return r_[10 * (x[2] - 10 * turn), 10 * (sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]]


def freudenstein_roth(x):
    a, b = x
    return r_[a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b]


def bard(x):
    y = r_[14, 18, 22, 25, 29, 32, 35, 39, 37, 58, 73, 96, 134, 210, 439] / 100
    u = np.arange(1, 16)
    return y - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])


def gaussian(x):
    half = r_[9, 44, 175, 540, 1295, 2420, 3521] / 1e4
    t = (8 - np.arange(1, 16)) / 2
    return x[0] * exp(-x[1] * (t - x[2]) ** 2 / 2) - r_[half, 0.3989, half[::-1]]


def box(x):
    t = np.arange(1, 11) / 10
    return exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (exp(-t) - exp(-10 * t))


def powell_singular(x):
    a, b, c, d = x
    return r_[a + 10 * b, sqrt(5) * (c - d), (b - 2 * c) ** 2, sqrt(10) * (a - d) ** 2]


def wood(x):
    a, b, c, d = x
    valleys = r_[10 * (b - a**2), 1 - a, sqrt(90) * (d - c**2), 1 - c]
    return r_[valleys, sqrt(10) * (b + d - 2), (b - d) / sqrt(10)]


def brown_dennis(x):
    t = np.arange(1, 21) / 5
    return (x[0] + t * x[1] - exp(t)) ** 2 + (x[2] + x[3] * sin(t) - cos(t)) ** 2


def watson(x):
    powers = np.vander(np.arange(1, 30) / 29, x.size, increasing=True)
    slope = powers[:, :-1] @ (np.arange(1, x.size) * x[1:])
    return r_[slope - (powers @ x) ** 2 - 1, x[0], x[1] - x[0] ** 2 - 1]


def variably_dimensioned(x):
    total = np.arange(1, x.size + 1) @ (x - 1)
    return r_[x - 1, total, total**2]


def trigonometric(x):
    return x.size - cos(x).sum() + np.arange(1, x.size + 1) * (1 - cos(x)) - sin(x)


def boundary_value(x):
    h = 1 / (x.size + 1)
    return 2 * x - r_[0, x[:-1]] - r_[x[1:], 0] + h**2 * (x + GRID + 1) ** 3 / 2


def broyden_tridiagonal(x):
    return (3 - 2 * x) * x - r_[0, x[:-1]] - 2 * r_[x[1:], 0] + 1


TEN, GRID = np.arange(1, 11), np.arange(1, 11) / 11
PROBLEMS = [
    (lambda x: r_[10 * (x[1] - x[0] ** 2), 1 - x[0]], [-1.2, 1]),  # Rosenbrock
    (freudenstein_roth, [0.5, -2]),
    (lambda x: r_[1e4 * x[0] * x[1] - 1, exp(-x).sum() - 1.0001], [0, 1]),  # Powell, badly scaled
    (lambda x: r_[x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2], [1, 1]),  # Brown, badly scaled
    (lambda x: r_[1.5, 2.25, 2.625] - x[0] * (1 - x[1] ** r_[1, 2, 3]), [1, 1]),  # Beale
    (lambda x: 2 + 2 * TEN - exp(TEN * x[0]) - exp(TEN * x[1]), [0.3, 0.4]),  # Jennrich, Sampson
    (helical_valley, [-1, 0, 0]),
    (bard, [1, 1, 1]),
    (gaussian, [0.4, 1, 0]),
    (box, [0, 10, 20]),
    (powell_singular, [3, -1, 0, 1]),
    (wood, [-3, -1, -3, -1]),
    (brown_dennis, [25, 5, -5, -1]),
    (watson, np.zeros(6)),
    (lambda x: r_[sqrt(1e-5) * (x - 1), x @ x - 0.25], [1, 2, 3, 4]),  # Penalty I
    (variably_dimensioned, 1 - TEN / 10),
    (trigonometric, np.full(10, 0.1)),
    (lambda x: r_[x[:-1] + x.sum() - 11, x.prod() - 1], np.full(10, 0.5)),  # Brown, almost linear
    (boundary_value, GRID * (GRID - 1)),
    (broyden_tridiagonal, -np.ones(10)),
]

"""Losses and hyperparameters that the package lacks, added as CONTRIBUTING.md says."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import problem_for, table
from scipy.optimize import minimize

import steepest as st
from steepest.descent.loop import Loop
from steepest.kernels.compiler import ordered_helper
from steepest.objective.losses import (
    LOSSES,
    ParameterEstimate,
    Squared,
    register,
)
from steepest.solver.method import Method, random_source
from steepest.solver.preconditioners.hessian import Dense
from steepest.solver.run import Plan
from steepest.solver.solve import solve


@pytest.fixture(autouse=True)
def registry():
    before = dict(LOSSES)
    yield
    LOSSES.clear()
    LOSSES.update(before)


def solved(problem, *outer):
    shown = np.arange(len(problem.free))
    return solve(problem, Plan(Loop(1000, 1e-10), Method(), random_source(0), shown, outer=outer))


@ordered_helper
def absolute(eta, y, _):
    return abs(eta - y) / 2, 0.5 if eta > y else -0.5


class Median(Squared):
    name = "median"
    row_loss = staticmethod(absolute)
    smooth = quadratic = self_concordant = False
    kinks = None

    def curvature(self, eta, y):
        return np.zeros_like(eta)

    def dual_gaps(self, eta, y, change):
        return np.where(change == 0, 0.0, np.inf)


def test_a_loss_with_a_corner_must_say_how_to_round_it():
    with pytest.raises(TypeError, match="Median does not state: rounded"):
        register(Median)


@ordered_helper
def expectile(eta, y, _):
    share = 0.1 if eta > y else 0.9
    return share * (eta - y) ** 2, 2 * share * (eta - y)


class Expectile(Squared):
    name = "expectile"
    row_loss = staticmethod(expectile)
    curvature_depends_on_y = smooth = True
    quadratic = self_concordant = False
    kinks = None

    def curvature(self, eta, y):
        return np.where(eta > y[:, None], 0.2, 1.8)

    def dual_gaps(self, eta, y, change):
        return change**2 / (2 * 0.2)


def test_no_premise_of_the_proof_is_inherited():
    class Careless(Squared):
        name = "careless"
        row_loss = staticmethod(expectile)
        curvature = Expectile.curvature

    with pytest.raises(TypeError, match="smooth, quadratic, self_concordant, kinks, dual_gaps"):
        register(Careless)


@pytest.mark.parametrize("tol", [1e-2, 1e-10])
def test_an_expectile_is_fitted_within_its_gap(tol):
    register(Expectile)
    X, y = table("squared", raw=False)

    def objective(theta):
        residual = theta[0] + X @ theta[1:] - y
        return np.mean(np.where(residual > 0, 0.1, 0.9) * residual**2)

    result = st.GDRegressor(loss="expectile", tol=tol).fit(X, y).result_
    least = minimize(objective, np.zeros(5), tol=1e-12).fun
    assert result.converged
    assert 1 - least / objective(result.theta) <= result.gap + 1e-14


class Ridges:
    """A strength for each half of the columns, by Fellner and Schall's update."""

    halves, follows_theta_alone = (slice(1, 6), slice(6, 11)), False

    def values(self, problem):
        return np.array([problem.penalty.l2[half][0] for half in self.halves])

    def applied(self, problem, values):
        l2 = np.append(0, np.repeat(values, 5))
        return replace(problem, penalty=replace(problem.penalty, l2=l2))

    def estimate(self, problem, point, preconditioner):
        variances = (Dense(problem, point).whiten ** 2).sum(axis=1)
        used = [(1 - problem.penalty.l2 * variances)[half].sum() for half in self.halves]
        squares = [np.sum(point.theta[0, half] ** 2) for half in self.halves]
        return ParameterEstimate(np.divide(used, squares) / problem.weight)

    def predictor_scale(self, problem, point):
        return 1.0

    def precision(self, tol):
        return 1e-7


def test_the_outer_loop_estimates_a_strength_for_each_term():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 10))
    X -= X.mean(axis=0)
    y = X @ (rng.normal(size=10) * np.repeat([1.0, 0.2], 5)) + rng.normal(size=200)

    def marginal(logs):  # With a noise variance of 1.
        covariance = np.eye(200) + X / (200 * np.repeat(np.exp(logs), 5)) @ X.T
        return np.linalg.slogdet(covariance)[1] + y @ np.linalg.solve(covariance, y)

    solution = solved(problem_for(Squared(), X, y, alpha=1.0), Ridges())
    assert solution.result.converged
    best = np.exp(minimize(marginal, [-4.0, -2.0], jac="3-point").x)
    assert_allclose(Ridges().values(solution.problem), best, rtol=1e-3)

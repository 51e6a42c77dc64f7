"""Curves and likelihoods: the best parameters, and how sure they are."""

from .api import fit_curve, fit_likelihood
from .fits import CurveFit, ParameterFit

__all__ = ["CurveFit", "ParameterFit", "fit_curve", "fit_likelihood"]

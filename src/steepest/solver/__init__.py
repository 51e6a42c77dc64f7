"""Finds the optimum of a problem, and says whether it has. It knows no estimator."""

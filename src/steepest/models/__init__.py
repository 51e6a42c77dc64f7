"""Linear, logistic and Poisson models: the objective, its solvers and the estimators."""

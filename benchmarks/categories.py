"""Three crossed categories with many levels, against pyfixest, from the frame to the fit."""

import sys
from functools import partial

import pyfixest
from scipy.special import xlogy

import steepest as st

from .fits import contest
from .peers import GAP, MANY, Peer
from .problems import finite_panel
from .table import markdown

MODEL = "y ~ x1 + x2 | worker + firm + year"
DEMEANERS = {
    "LSMR": lambda tol: pyfixest.LsmrDemeaner(MANY, fixef_atol=tol, fixef_btol=tol),
    "projections": lambda tol: pyfixest.MapDemeaner(MANY, fixef_tol=tol),
}


def _objective(loss, y, mean):
    losses = (y - mean) ** 2 / 2 if loss == "squared" else mean - y + xlogy(y, y) - xlogy(y, mean)
    return losses.mean()


def _pyfixest(loss, table, name):
    settings = {"vcov": "iid", "fixef_rm": "none", "copy_data": False, "store_data": False}
    y = table["y"].to_numpy()

    def fit(tol):
        if loss == "squared":
            return pyfixest.feols(MODEL, table, demeaner=DEMEANERS[name](tol), **settings)
        demeaner = DEMEANERS[name](tol)
        return pyfixest.fepois(MODEL, table, demeaner=demeaner, iwls_tol=tol, **settings)

    def objective(model):
        return _objective(loss, y, y - model.resid())

    return Peer(f"pyfixest, {name}", fit, objective)


def _compare(name, loss, rows, moving):
    X, y = finite_panel(loss, rows, moving)

    def fit(tol=GAP, **settings):
        return st.GDRegressor(loss=loss, tol=tol, **settings).fit(X, y)

    def objective(model):
        return _objective(loss, y, model.predict(X))

    contestants = map(partial(_pyfixest, loss, X.assign(y=y)), DEMEANERS)
    return contest(name, fit, objective, contestants)[0]


def run(quick=False, word=""):
    cases = {
        f"{title}, 90,000 workers, {mixing}": (loss, 20_000 if quick else 900_000, moving)
        for loss, title in (("squared", "least squares"), ("poisson", "Poisson"))
        for mixing, moving in (("well mixed", 1), ("poorly mixed", 0.05))
    }
    return [_compare(name, *case) for name, case in cases.items() if word in name]


if __name__ == "__main__":
    print(markdown(run(word=sys.argv[1])))

"""A model of claim counts with splines, categories and an interaction, from frame to fit."""

from functools import partial

import numpy as np
import pandas as pd

import steepest as st

from .peers import GAP, TOLERANCES
from .table import duration, markdown, row, timed

SPLINES = ("age", "car_age", "bonus")
OTHER_TERMS = "np.log(density) + region + brand + area*fuel"
FORMULA = f"claims ~ {' + '.join(f'spline({name})' for name in SPLINES)} + {OTHER_TERMS}"


def policies(rows):
    """A motor portfolio with uneven levels, and about 0.1 claims a year."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": 18 + rng.binomial(80, rng.beta(2, 4, rows)),
            "car_age": rng.gamma(2, 3.5, rows).round(1),
            "bonus": 50 + rng.geometric(0.07, rows),
            "density": rng.lognormal(6, 1.8, rows),
            "years": rng.uniform(0.02, 1, rows),
        }
    )
    eta = -2.6 + np.exp((18 - table.age) / 8) + 0.3 * np.cos(table.car_age / 5)
    eta += np.log(table.bonus / 50) + 0.05 * np.log(table.density / 400)
    for name, levels in {"region": 22, "brand": 11, "area": 6, "fuel": 2}.items():
        shares = 1 / np.arange(1, levels + 1)
        codes = rng.choice(levels, rows, p=shares / shares.sum())
        table[name] = pd.Categorical.from_codes(codes, [f"{name} {k:02}" for k in range(levels)])
        eta += rng.normal(0, 0.15, levels)[codes]
    eta += 0.05 * table.area.cat.codes * table.fuel.cat.codes
    return table.assign(claims=rng.poisson(table.years * np.exp(eta)))


def ours(table, tol=GAP):
    model = st.GDRegressor(loss="poisson", formula=FORMULA, exposure_column="years", tol=tol)
    return model.fit(table)


def natural_splines(table):
    """Our splines in Formulaic's words. Its own knots are quantiles of the distinct values."""
    knots = {name: table[name].quantile([0.25, 0.5, 0.75]).tolist() for name in SPLINES}
    return " + ".join(f"cr({name}, knots={knots[name]}, constraints='center')" for name in SPLINES)


def of_glum(table, splines, tol):
    import glum

    model = glum.GeneralizedLinearRegressor(
        family="poisson",
        formula=f"claims ~ {splines} + {OTHER_TERMS}",
        drop_first=True,
        solver="irls-ls",
        gradient_tol=tol,
    )
    return model.fit(table, offset=np.log(table.years))


def run(quick=False):
    from sklearn.metrics import mean_poisson_deviance

    table = policies(20_000 if quick else 10**6)
    peer = partial(of_glum, table, natural_splines(table))
    least = mean_poisson_deviance(table.claims, ours(table, GAP / 1000).predict(table))

    def gap(predicted):
        return 1 - least / mean_poisson_deviance(table.claims, predicted)

    def gap_of_glum(tol):
        return gap(peer(tol).predict(table, offset=np.log(table.years)))

    model, seconds = ours(table), timed(partial(ours, table))
    loosest = next(tol for tol in TOLERANCES if gap_of_glum(tol) <= GAP)
    theirs = timed(partial(peer, loosest))
    return [
        row(
            f"pricing by formula, {len(table):,} rows and {len(model.coef_)} coefficients",
            f"{duration(seconds)}, {model.n_iter_} passes, gap {gap(model.predict(table)):.0e}",
            f"glum irls-ls, {duration(theirs)}",
            f"{theirs / seconds:.1f}x",
        )
    ]


if __name__ == "__main__":
    print(markdown(run()))

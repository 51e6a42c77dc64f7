"""`fit_curve` with no start, on everyday curves in random units: `python -m sweeps.curves [SEEDS]`.

A fit is found if it is as good as SciPy's from the true parameters. Its intervals should then hold
those parameters 95% of the time.
"""

import sys
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

import steepest as st

PEAK = "{}*exp(-(x-{})^2/(2*{}^2))"


class Drawn(NamedTuple):
    formula: str
    x: np.ndarray
    truth: dict[str, float]


def everyday(random):
    """One curve of each kind. `length` and `a` are the units of x and y."""
    u, rows = random.uniform, random.integers(30, 200)
    length, a = 10 ** u(-6, 6, 2)
    x, c = length * np.linspace(0.01, 1, rows), a * u(-1, 2)
    first = {"a": a, "m": length * u(0.3, 0.5), "s": length * u(0.03, 0.08)}
    second = {"b": a * u(0.4, 1.5), "n": first["m"] + first["s"] * u(2, 3.5)}
    second["w"] = first["s"] * u(0.7, 1.3)
    peak, half = PEAK.format("a", "m", "s"), length * u(0.05, 0.4)
    hours = {"m": 1.7e9 + 86400 * u(0.2, 0.8), "s": 3600 * u(0.5, 3)}
    wave = {"w": u(2, rows / 8) * 2 * np.pi / length, "phi": u(-3, 3)}
    return {
        "decay": Drawn("a*exp(-x/tau) + c", x, {"a": a, "tau": half, "c": c}),
        "two decays": Drawn(
            "a*exp(-j*x) + b*exp(-k*x)", x, {"a": a, "b": a, "j": 1 / half, "k": 6 / half}
        ),
        "peak on a baseline": Drawn(f"{peak} + b*x + c", x, first | {"b": c / length, "c": c}),
        "two peaks": Drawn(f"{peak} + {PEAK.format('b', 'n', 'w')}", x, first | second),
        "dose-response": Drawn(
            "c + a/(1 + (x/ec50)^h)",
            length * np.logspace(-3, 2, rows),
            {"a": a, "c": c, "ec50": half, "h": u(0.6, 3)},
        ),
        "saturation": Drawn("a*x/(k + x)", x, {"a": a, "k": half}),
        "power law": Drawn("a*x^p", x, {"a": a, "p": random.choice([-1, 1, 2]) * u(0.3, 1.2)}),
        "damped wave": Drawn(
            "a*exp(-x/tau)*cos(w*x + phi) + c", x, {"a": a, "tau": 2 * half, "c": c} | wave
        ),
        "peak in Unix time": Drawn(
            f"{peak} + c", 1.7e9 + np.linspace(0, 86400, rows), {"a": a, "c": c} | hours
        ),
    }


def trial(seed):
    """The kind of curve, the fit, whether it was found, and the true parameters."""
    random = np.random.default_rng(seed)
    curves = everyday(random)
    kind = list(curves)[seed % len(curves)]
    text, x, truth = curves[kind]
    formula, true = st.Formula(text, [*truth, "x"]), np.array(list(truth.values()))
    y = formula(*true, x)
    noise = np.ptp(y) * 10 ** random.uniform(-3, -1.5)
    y += noise * random.normal(size=x.size)
    peer = least_squares(
        lambda shares: (formula(*(shares * true), x) - y) / noise, np.ones(true.size)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = st.fit_curve(text, x, y, random_state=seed)
    found = fit.result.converged and fit.result.loss <= 2 * peer.cost * noise**2 * (1 + 1e-6)
    return kind, fit, found, truth


def main(seeds):
    tried, found, covered = Counter(), Counter(), []
    for seed in range(seeds):
        kind, fit, is_found, truth = trial(seed)
        tried[kind] += 1
        found[kind] += is_found
        # Terms that can trade places, and a phase, have no one true value.
        if is_found and kind not in ("two decays", "two peaks", "damped wave"):
            covered += [low <= truth[name] <= high for name, (low, high) in fit.conf_int.items()]
    for kind in tried:
        print(f"{kind}: found {found[kind]} of {tried[kind]}")
    print(f"Intervals held the truth {np.mean(covered):.1%} of {len(covered)} times.")
    return found.total() < 0.9 * seeds or not 0.91 <= np.mean(covered) <= 0.98


if __name__ == "__main__":
    sys.exit(int(main(int(sys.argv[1]) if sys.argv[1:] else 450)))

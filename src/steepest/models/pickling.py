"""What a pickle holds: the model file's data, with the path of the descent and the stream.

It is made of dicts, lists, text, numbers and NumPy's own types, under a version number. No class of
this package is in it, so none can be missed later. A user's own objects stay as they are.
"""

from dataclasses import asdict, replace
from typing import Any

from ..base.arrays import Array
from ..data.moments import Moments
from ..descent.rules import Stepper
from ..objective.problem import Past, Point
from ..objective.statistics import Statistics
from ..solver.running_scale import Noise
from ..solver.stream import Stream
from .fitted import Fit
from .migration import VERSION, upgraded_state
from .model_file import describe, fit_from, object_from, plain_object

_PATH = ("loss_history", "theta_history", "history_steps")


def to_state(
    parameters: dict[str, Any], fitted: tuple[Fit, Array] | None, others: dict[str, Any]
) -> dict[str, Any]:
    """`fitted` is a fit with its coefficients, and `others` are attributes that a user added."""
    ours = {name: plain for name, value in parameters.items() if (plain := plain_object(value))}
    settings = {name: value for name, value in parameters.items() if name not in ours}
    if "variant" in settings and isinstance(settings["variant"], str):
        settings["variant"] = str(settings["variant"])  # It may be a member of our enumeration.
    state = {"version": VERSION, "settings": settings, "objects": ours, "others": others}
    if fitted is None:
        return state | {"fit": None}
    fit = fitted[0]
    return state | {
        "fit": describe(*fitted),
        "path": {name: getattr(fit.result, name) for name in _PATH},
        "stream": fit.stream and _plain_stream(fit.stream),
    }


def from_state(state: dict[str, Any]) -> tuple[dict[str, Any], Fit | None, dict[str, Any]]:
    """The parameters, the fit and the other attributes."""
    state = upgraded_state(state)
    ours = {name: object_from(plain) for name, plain in state["objects"].items()}
    fit = None
    if state["fit"] is not None:
        fit = fit_from(state["fit"])
        stream = state["stream"] and _stream_from(state["stream"], fit)
        fit = replace(fit, result=replace(fit.result, **state["path"]), stream=stream)
    return state["settings"] | ours, fit, state["others"]


def _plain_stream(stream: Stream) -> dict[str, Any]:
    stepper = stream.stepper
    return {
        "statistics": asdict(stream.statistics),
        "centre": stream.centre,
        "past": (*stream.past.point, stream.past.hessian),
        "noise": stream.noise and {**vars(stream.noise), "weights": dict(stream.noise.weights)},
        "stepper": stepper and (plain_object(stepper.rule), stepper.a, stepper.b, stepper.steps),
        "rate": stream.rate,
        "rng": stream.rng,
    }


def _stream_from(plain: dict[str, Any], fit: Fit) -> Stream:
    from collections import Counter

    moments = {name: Moments(**plain["statistics"][name]) for name in ("columns", "target")}
    *point, hessian = plain["past"]
    stepper = None
    if plain["stepper"]:
        rule, a, b, steps = plain["stepper"]
        stepper = Stepper(object_from(rule), a.shape)
        stepper.a, stepper.b, stepper.steps = a, b, steps
    noise = plain.get("noise")
    return Stream(
        statistics=Statistics(**plain["statistics"] | moments),
        centre=plain["centre"],
        past=Past(Point(*point), hessian),
        loss=fit.loss,
        noise=noise and Noise(**noise | {"weights": Counter(noise["weights"])}),
        stepper=stepper,
        rate=plain["rate"],
        rng=plain["rng"],
    )

"""The options of `steepest fit` that shape the penalty and bound the coefficients."""

from typing import Any

from ..values import constant, limits, named, span


def penalty_settings(
    alpha: str | None, cv: int | None, factors: list[str] | None, bounds: list[str] | None
) -> dict[str, Any]:
    """The estimator's settings, for those options that were given."""
    settings: dict[str, Any] = {} if alpha is None else {"alpha": _alpha(alpha)}
    if cv is not None:
        if not is_chosen(settings):
            raise ValueError("--cv is the number of folds for --alpha cv. Give that too.")
        settings["cv"] = cv
    if factors:
        pairs = named("--penalty-factor", factors, "age=0").items()
        settings["penalty_factor"] = {name: constant("--penalty-factor", x) for name, x in pairs}
    if bounds:
        is_for_all = len(bounds) == 1 and "=" not in bounds[0]
        settings["bounds"] = span(bounds[0]) if is_for_all else limits(bounds)
    return settings


def is_chosen(settings: dict[str, Any]) -> bool:
    """Whether folds choose alpha."""
    alpha = settings.get("alpha", "auto")
    return alpha != "auto" and not isinstance(alpha, float)


def _alpha(text: str) -> str | float | list[float]:
    if (word := text.lower().replace("-", "_")) in ("auto", "cv", "cv_1se"):
        return word
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(
            f"--alpha takes a number, auto, cv, cv_1se or a list like 0.1,0.01, not {text!r}."
        ) from None
    return numbers if len(numbers) > 1 else numbers[0]

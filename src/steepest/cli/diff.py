"""`steepest diff`."""

from typing import Annotated, Any

import typer

from .console import say, say_json
from .values import LEADING_MINUS, only_formula, point


def register(app: typer.Typer) -> None:
    app.command(context_settings=LEADING_MINUS)(diff)


def diff(
    context: typer.Context,
    formula: Annotated[str, typer.Argument(help='Such as "1/(1+x^2)".')],
    at: Annotated[str | None, typer.Option(help="A point: 3, or 1,2, or x=1,y=2.")] = None,
    wrt: Annotated[str | None, typer.Option(help="Differentiate by this variable only.")] = None,
    direction: Annotated[
        str | None, typer.Option(help="With --at, give the slope along this vector, such as 3,4.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")] = False,
) -> None:
    """Differentiate a formula exactly."""
    from ..calculus import Formula, directional_derivative, partial_derivative

    f = Formula(only_formula(formula, context.args))
    f = f if f.variables else Formula(f, [wrt or "x"])
    if direction is not None and (at is None or wrt is not None):
        raise ValueError("--direction needs --at, and cannot be combined with --wrt.")
    partials = {name: str(f.diff(name)) for name in ([wrt] if wrt is not None else f.variables)}
    document: dict[str, Any] = {"formula": str(f), "derivatives": partials}
    lines = [f"df/d{name} = {partial}" for name, partial in partials.items()]
    if at is not None:
        place = point("--at", at)
        slopes = document["values"] = {
            name: partial_derivative(f, name, place) for name in partials
        }
        lines += [f"df/d{name} at {at} = {slope:.10g}" for name, slope in slopes.items()]
        if direction is not None:
            slope = directional_derivative(f, place, point("--direction", direction))
            document["directional_derivative"] = slope
            lines.append(f"slope along {direction} = {slope:.10g}")
    if as_json:
        say_json(document)
    else:
        say("\n".join(lines))

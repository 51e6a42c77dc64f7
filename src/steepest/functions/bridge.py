"""Our minimiser as a `method` for `scipy.optimize.minimize`."""

import inspect
from collections.abc import Callable
from typing import Any

from ..descent.result import Status, Step, warn_if_failed
from .objective import Objective
from .run import run

_OPTIONS = ("maxiter", "tol", "method", "learning_rate", "stop", "disp")


def scipy_method(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    jac: Callable[..., Any] | None = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., Any] | None = None,
    **options: Any,
) -> Any:
    """Pass this as `method` to `scipy.optimize.minimize`.

    The options are `maxiter`, `tol`, `method`, `learning_rate`, `stop` and `disp`. `success` means
    `converged`, `status` is 0 for that alone, and `result` holds our own result.
    """
    from scipy.optimize import OptimizeResult

    for name, given in {"constraints": constraints, "hess": hess, "hessp": hessp}.items():
        if given:
            raise ValueError(f"scipy_method takes no {name}: only jac and bounds.")
    for name in options.keys() - _OPTIONS:
        raise ValueError(f"Unknown option {name!r}. Choose from: {', '.join(_OPTIONS)}.")
    show, settings = (
        options.pop("disp", False),
        {"max_iter": options.pop("maxiter", None), **options},
    )
    calls = {"nfev": 0, "njev": 0}

    def counted(function: Callable[..., Any], kind: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            calls[kind] += 1
            return function(*arguments)

        return call

    def report(step: Step) -> bool:
        """SciPy's two kinds of callback, which skip the start and stop a run by raising."""
        try:
            if not (callback and step.number):
                pass
            elif set(inspect.signature(callback).parameters) == {"intermediate_result"}:
                callback(intermediate_result=OptimizeResult(x=step.theta.copy(), fun=step.loss))
            else:
                callback(step.theta.copy())
        except StopIteration:
            return True
        return False

    gradient = counted(jac, "njev") if jac else None
    objective = Objective(counted(fun, "nfev"), x0, gradient=gradient, args=args, bounds=bounds)
    result = run(objective, callback=report, **{k: v for k, v in settings.items() if v is not None})
    warn_if_failed(result)
    if show:
        print(result)
    return OptimizeResult(
        x=result.theta,
        fun=result.loss,
        jac=objective.gradient(result.theta),
        success=result.converged,
        status=list(Status).index(result.status),
        message=result.message,
        nit=result.iterations,
        result=result,
        **calls,
    )

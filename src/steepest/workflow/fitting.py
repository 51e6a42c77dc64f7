"""`fit_table`: read a table, fit it, summarise and score the fit, and write the outputs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from importlib import import_module
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np

from ..base.messages import nearest
from ..base.options import TABLE_NAMES, option, renaming, setting
from ..base.progress import progress_bar
from ..files.formats.libsvm import is_libsvm, read_libsvm
from ..files.formats.sources import Files
from ..files.scan import Scan
from ..files.survey import Survey, SurveyPlan
from ..runtime.memory import budget
from .bends import bend_note
from .request import Request
from .rows import TrainingRows, from_sparse, from_survey
from .sources import check_outputs, example, open_source

# The models are slow to import, so a mistake in a table is reported without them.
if TYPE_CHECKING:
    from ..models.model import Model
    from ..models.summary.examination import Diagnostics
    from ..models.summary.summary import Summary
    from .analysis import Analysis

_SLOW_TO_READ = 50_000_000  # Bytes. For speed: above it, the models load while the files are read.


def fit_table(source: Any = None, target: str | int | None = None, **options: Any) -> "Analysis":
    """Fit a model to a table as it is, and say what was done with it. This is `steepest fit`.

    The target's values choose between regression and classification. Text becomes categories, gaps
    are filled, and identifiers, mostly empty columns and unused dates are left out. Columns go by
    name, or by number from 1.

    Args:
        source: A path, a glob, a binary stream, a data frame, a list of those, or a `scan`.
        target: The column to predict, unless the formula has a left side.
        **options: Those of `steepest fit`, as in `holdout=0.2`, `cluster="shop"`, `alpha="cv"`,
            `drop=["id"]` or `report="fit.html"`. `--no-intercept` is `intercept=False`, and
            `--no-header` is `header=False`. `reference`, `bounds` and `penalty_factor` take
            mappings. The estimators' other parameters, such as `class_weight`, work too.
    """
    from ..models.model import Classifier, Regressor

    known = {*Request.option_names(), *signature(Regressor).parameters}
    known = {TABLE_NAMES.get(name, name) for name in (*known, *signature(Classifier).parameters)}
    for name in options.keys() - known:
        near = TABLE_NAMES.get(name) or nearest(name, known)
        hint = f" Did you mean {near!r}?" if near else ""
        raise TypeError(f"fit_table has no option {name!r}.{hint}")
    with renaming(**TABLE_NAMES):
        return analyse(source, Request.of({"target": target, **options}), for_report=True)


def analyse(
    source: Any, request: Request, for_report: bool, tell: Callable[[str], None] = lambda note: None
) -> "Analysis":
    """The work of `fit_table`.

    Args:
        for_report: Whether to make the pass over the rows that a report needs, even if the request
            asks for none.
        tell: Gets each note as soon as it is known.
    """
    if (source is None) == (request.example is None):
        raise ValueError(
            f"Give a file and {setting('target')}, or else try {option('example', 'diabetes')}."
        )
    if request.plot:
        from ..plots.saving import check_figure_path

        check_figure_path(request.plot)
    outputs = request.save, request.report, request.plot
    with ExitStack() as stack:
        if isinstance(source, Scan):
            files, request = source.survey.files, request.for_scan(source)
        else:
            files = open_source(example(request.example) if request.example else source)
            stack.enter_context(closing(files))
        check_outputs(outputs, (file.source for file in files.files))
        if not for_report and sum(f.path.stat().st_size for f in files.files) > _SLOW_TO_READ:
            stack.enter_context(ThreadPoolExecutor(1)).submit(_import_models)
        training = _read(files, request)
        for note in training.account.notes:
            tell(note)
        model, summary = _fit(training, request, stack)
        if bend := bend_note(summary.predictor, training.sample):
            training.account.notes.append(bend)
            tell(bend)
        diagnostics = None
        if for_report or request.holdout or request.report or request.plot:
            diagnostics = _examine(summary, training, bool(request.holdout))
            for note in diagnostics.notes:
                tell(note)
    from .analysis import Analysis

    analysis = Analysis(model, summary, training.account, diagnostics, files.files)
    analysis.write(*outputs)
    if request.estimate:  # After the files are written, so that a mistyped name loses no fit.
        analysis.estimates = summary.estimate(np.ravel(request.estimate).tolist())
    return analysis


def _import_models() -> None:
    """This takes as long as reading 300 MB of text, so another core does it meanwhile."""
    import_module("steepest.models.model")
    from ..data.matrix import Matrix

    Matrix(np.ones((1, 1))).moments(np.ones(1))  # The first kernel also starts Numba.


def _read(files: Files, request: Request) -> TrainingRows:
    if is_libsvm(files.files[0]):
        return from_sparse(read_libsvm(files.files, request.reading), request)
    with progress_bar("Reading", request.verbose) as advance:
        hold = 0 if request.scheduler else None
        plan = SurveyPlan(budget(request.memory), hold, request.columns, progress=advance)
        survey = Survey(files, request.reading, plan)
    return from_survey(survey, request)


def _fit(training: TrainingRows, request: Request, stack: ExitStack) -> tuple["Model", "Summary"]:
    """A bad row is named by its place in its file."""
    from ..data.vectors import BadRow

    def placed(X: Any) -> Any:
        return stack.enter_context(_on_dask(request.scheduler, X)) if request.scheduler else X

    model, account = _estimator(training, request), training.account
    X, y, clusters = placed(training.X), training.y, account.clusters
    groups = _groups(training) if request.chooses_alpha and clusters else None
    try:
        model.fit(X, y, account.weights, groups)
        if training.with_clusters is not training.X:
            X = placed(training.with_clusters)
        cluster = clusters[0] if len(clusters) == 1 else clusters or None
        return model, model.summary(X, y, account.weights, cluster=cluster, **request.summary)
    except BadRow as fault:
        template, row = fault.args
        raise ValueError(template.replace("ROW", training.place(row), 1)) from None


def _on_dask(address: str, scan: Scan) -> Any:
    try:
        from ..files.cluster import on_cluster
    except ModuleNotFoundError as error:
        raise ValueError(
            f"{setting('scheduler')} needs steepest[dask]. In the project's folder, run:"
            f" pip install '.[dask]' ({error})."
        ) from None
    return on_cluster(address, scan)


def _estimator(training: TrainingRows, request: Request) -> "Model":
    from ..models.model import Classifier, Regressor

    kind = Classifier if training.classify else Regressor
    parameters = signature(kind).parameters
    settings: dict[str, Any] = {
        **request.settings,
        "formula": request.formula and request.formula.text,
        "on_missing": "fill" if request.fills else "error",
        "random_state": request.seed,
        "verbose": request.verbose,
    }
    if training.offset:
        settings[request.offset_parameter] = training.offset
    if request.loss and not training.classify:
        settings["loss"] = request.loss
    for name in settings.keys() - parameters.keys():
        suited = "quantities, not of classes" if training.classify else "classes, not of quantities"
        raise ValueError(f"{setting(name)} is for a target of {suited}.")
    is_unpenalised = np.array_equal(settings.get("alpha", parameters["alpha"].default), 0)
    for name in ("l1_ratio", "penalty_factor"):
        if is_unpenalised and np.any(settings.get(name)):
            raise ValueError(
                f"{setting(name)} needs a penalty. Give {option('alpha', 'cv')}, or a number."
            )
    has_penalty = settings.get("l1_ratio") or settings.get("penalty_factor") is not None
    if (
        training.classify
        and not has_penalty
        and np.array_equal(settings.get("alpha", "auto"), "auto")
    ):
        settings["alpha"] = "ml"
    return kind(**settings)


def _groups(training: TrainingRows) -> Any:
    """The rows of a cluster are alike, so a fold holds them out together."""
    if isinstance(training.with_clusters, Scan):
        raise ValueError(
            f"Folds by {setting('cluster')} need all rows in memory. Give {setting('alpha')} a"
            " number."
        )
    return training.with_clusters.vector(training.account.clusters[0])


def _examine(summary: "Summary", training: TrainingRows, held_out: bool) -> "Diagnostics":
    """One pass over the held-out rows, or else over the fitted ones."""
    from ..data.vectors import BadRow
    from ..models.summary.examination import best_shift, examine

    account, loss, shift = training.account, summary.fit.loss, 0.0
    if loss.robust and loss.smooth:  # The summary's constant is then the mean.
        fitted = examine(summary, training.batches(False), account.rows_used, held_out=False)
        shift = best_shift(loss, fitted.sample)
    rows = account.rows_held_out if held_out else account.rows_used
    try:
        diagnostics = examine(summary, training.batches(held_out), rows, held_out, shift)
    except BadRow as fault:
        raise ValueError(fault.args[0].replace("ROW", "a held-out row", 1)) from None
    if not diagnostics.model.weight:
        raise ValueError(
            f"All held-out rows have weight 0. Give {setting('holdout')} a larger share."
        )
    return diagnostics

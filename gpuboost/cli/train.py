"""`gpuboost train`. The model is saved before any fit that only measures."""

import math
from argparse import Namespace
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from sklearn.base import clone

from gpuboost.backends.peers import ALONE
from gpuboost.backends.selection import backend_for_training
from gpuboost.booster import Booster
from gpuboost.boosting.fit import DEFAULT_FRACTION
from gpuboost.callbacks import Callback, LogResults
from gpuboost.cli.choosing import note_changed_parameters, possible_estimators
from gpuboost.cli.fitting import fit, with_metrics, without_metrics
from gpuboost.cli.holdout import held_folds, held_share, measure_on, metrics_of
from gpuboost.cli.messages import counted, report, tell
from gpuboost.cli.paths import guarded_output
from gpuboost.cli.reading.parquet import FolderFeatures, pieces_of
from gpuboost.cli.reading.roles import Rows
from gpuboost.cli.reading.training_table import read_alike, read_training_table
from gpuboost.cli.reports import (
    report_choices,
    report_features,
    report_metrics,
    report_top_features,
)
from gpuboost.cli.saving import checkpoints, rescuing
from gpuboost.cli.target import infer_task, label_named, target_values
from gpuboost.cli.tasks import CLASSIFICATION
from gpuboost.data.inference import learn_schema
from gpuboost.data.schema import quote_all
from gpuboost.estimators import Estimator, load
from gpuboost.objectives.metrics import chosen_metrics
from gpuboost.objectives.objective import Objective
from gpuboost.params import finds_rounds

_DEFAULT_HOLDOUT = 0.2


def run(arguments: Namespace) -> None:
    loaded = None if arguments.init_model is None else load(arguments.init_model)
    start = loaded.booster_ if isinstance(loaded, Estimator) else loaded
    estimators = possible_estimators(arguments, loaded)
    if start and (arguments.holdout or arguments.folds):
        raise ValueError(
            "--holdout and --folds cannot measure a continued model, whose earlier rounds may "
            "have seen those rows. Pass --eval-set."
        )
    savers = checkpoints(arguments)
    loggers: list[Callback] = [LogResults(arguments.log_every)] if arguments.log_every else []
    if arguments.scheduler:
        _run_on_cluster(arguments, estimators, loaded, [*loggers, *savers])
        return
    # A missing GPU must not wait for the table to be read.
    backend_for_training(next(iter(estimators.values())).device, [], n_jobs=1)

    with guarded_output(arguments.model, arguments.table, *arguments.eval_set) as model_path:
        estimator, rows, sets = _read(arguments, estimators, start)
        searches, is_measured = finds_rounds(estimator), _settle_measuring(arguments, estimator)
        if loaded is not None:
            note_changed_parameters(estimator, loaded)
        masks = _held_masks(arguments, estimator, rows, by_default=not (is_measured or start))
        if estimator.eval_metric is not None and not (searches or is_measured or masks):
            raise ValueError("--eval-metric has no rows to measure. Pass --eval-set or --holdout.")
        copy = with_metrics if is_measured else clone if searches else without_metrics
        model = copy(estimator)
        with rescuing(arguments, model, start) as passes:
            callbacks = [passes, *loggers, *savers]
            fit(model, rows, sets, callbacks=callbacks, init_model=start).save(model_path)

    searched = passes.has_searched
    stops_early = is_measured and not searched and bool(searches or model.early_stopping_rounds)
    _report_saved(arguments, model, len(rows), searched=searched, stops_early=stops_early)
    report_choices(model)
    if is_measured:
        _report_sets(arguments, model, rows, sets, searched=searched, stops_early=stops_early)
    if masks:
        _report_further_fits(masks, estimator, rows, sets[-1:] if stops_early else [], loggers)
    report_top_features(model, rows.features.column_names)


def _run_on_cluster(
    arguments: Namespace,
    estimators: Mapping[str, Estimator],
    loaded: Estimator | Booster | None,
    callbacks: Sequence[Callback],
) -> None:
    from gpuboost.cli import cluster  # which needs the dask extra

    start = loaded.booster_ if isinstance(loaded, Estimator) else loaded
    tables = arguments.table, *arguments.eval_set
    with guarded_output(arguments.model, *tables) as model_path, cluster.connected(arguments):
        task = next(iter(estimators)) if len(estimators) == 1 else None
        survey = cluster.survey_table(arguments, task, start.schema.names if start else None)
        estimator, names = estimators[survey.task], survey.features
        report("table", f"{counted(survey.row_count, 'row')}, {counted(len(names), 'feature')}")
        classes = survey.classes if not start or start.classes is None else start.classes.tolist()
        _settle_task(arguments, estimator, survey.task, survey.contents, classes)
        estimator.categorical_features = survey.categorical or None
        is_measured = _settle_measuring(arguments, estimator)
        if loaded is not None:
            note_changed_parameters(estimator, loaded)
        model = cluster.on_cluster(with_metrics(estimator) if is_measured else estimator)
        data = cluster.fit_arguments(arguments, survey)
        with rescuing(arguments, model, start) as passes:
            model.fit(**data, callbacks=[passes, *callbacks], init_model=start).save(model_path)

    searched, may_stop = passes.has_searched, finds_rounds(model) or model.early_stopping_rounds
    stops_early = bool(is_measured and may_stop and not searched)
    _report_saved(arguments, model, survey.row_count, searched=searched, stops_early=stops_early)
    report_choices(model)
    for name, curves in model.evals_result_.items() if is_measured else ():
        report_metrics(
            name, [{k: (own[model.best_iteration_ - 1], math.nan) for k, own in curves.items()}]
        )
    report_top_features(model, names)


def _settle_measuring(arguments: Namespace, estimator: Estimator) -> bool:
    """Says whether the fit itself has rows to measure."""
    is_measured = bool(arguments.eval_set or estimator.validation_fraction)
    if estimator.early_stopping_rounds and not (finds_rounds(estimator) or is_measured):
        # Said outright, or a held-out share would become the set that early stopping watches.
        estimator.validation_fraction, is_measured = DEFAULT_FRACTION, True
    return is_measured


def _settle_task(
    arguments: Namespace, estimator: Estimator, task: str, contents: str | None, classes: list
) -> None:
    """`contents` is what in the target suggested the task, unless the flags gave it."""
    inferred = f"inferred since {arguments.target!r} holds {contents} (--task overrides it)"
    report("task", f"{task}, {inferred if contents else 'as the flags ask'}")
    if task == CLASSIFICATION:
        report("classes", quote_all(classes))
    if isinstance(weights := getattr(estimator, "class_weight", None), Mapping):
        by_label = {label_named(word, classes): weight for word, weight in weights.items()}
        estimator.set_params(class_weight=by_label)


def _read(
    arguments: Namespace, estimators: Mapping[str, Estimator], start: Booster | None
) -> tuple[Estimator, Rows, list[Rows]]:
    """The tables, and the estimator with the parameters that depend on them."""
    task = next(iter(estimators)) if len(estimators) == 1 else None
    classes = [] if start is None or start.classes is None else start.classes.tolist()
    if start is None:
        rows, categorical = read_training_table(arguments, task)
    else:
        is_text = any(isinstance(label, str) for label in classes)
        rows = read_alike(arguments.table, arguments, start.schema, has_text_labels=is_text)
        categorical = [rows.features.column_names[own] for own in start.schema.levels]
    schema = None if start is None else start.schema
    if schema is None and (arguments.eval_set or isinstance(rows.features, FolderFeatures)):
        schema, _ = learn_schema(pieces_of(rows.features), categorical, None, None, ALONE)
    report_features(rows.features, categorical, schema)

    task, contents = (task, None) if task else infer_task(rows.target)
    y, estimator = target_values(rows.target, task), estimators[task]
    if task == CLASSIFICATION:
        classes = classes or sorted(pa.array(y).unique().to_pylist())
    _settle_task(arguments, estimator, task, contents, classes)
    if start is None:
        estimator.categorical_features = categorical or None
    elif given := estimator.categorical_features:  # for the library to hold against the model's
        names = rows.features.column_names
        parts = ([word] if word in names else str(word).split(",") for word in given)
        estimator.categorical_features = [name for part in parts for name in part]
    # A wrong name must not wait for the fit that measures.
    chosen_metrics(estimator, Objective.of(estimator, len(classes)))

    if schema is None:
        return estimator, rows, []
    is_text = rows.target.type == pa.string()
    sets = [
        read_alike(own, arguments, schema, has_text_labels=is_text) for own in arguments.eval_set
    ]
    return estimator, rows, sets


def _held_masks(
    arguments: Namespace, estimator: Estimator, rows: Rows, *, by_default: bool
) -> list[np.ndarray]:
    """For each further fit, the rows that it leaves out."""
    if arguments.folds:
        return held_folds(estimator, rows, arguments.folds)
    share = _DEFAULT_HOLDOUT * by_default if arguments.holdout is None else arguments.holdout
    if not share:
        return []
    if (is_held := held_share(estimator, rows, share)).any():
        return [is_held]
    report("held out", "nothing, as there are too few rows")
    return []


def _report_saved(
    arguments: Namespace, model: Estimator, row_count: int, *, searched: bool, stops_early: bool
) -> None:
    rounds, seen = counted(model.best_iteration_, "round"), f"all {counted(row_count, 'row')}"
    if model.validation_fraction and not searched:
        seen = "the rows outside the validation share"
    if stops_early:
        curve, *_ = list(model.evals_result_.values())[-1].values()
        rounds = f"the best {rounds} of {len(curve):,}"
    report("saved", f"{arguments.model}, {rounds}, trained on {seen} on {model.device_}")
    report("fingerprint", model.booster_.fingerprint())
    if arguments.offset:
        report("offset", f"not in the model: give predict --offset {' '.join(arguments.offset)}")


def _report_sets(
    arguments: Namespace,
    model: Estimator,
    rows: Rows,
    sets: Sequence[Rows],
    *,
    searched: bool,
    stops_early: bool,
) -> None:
    labels = {
        f"valid_{number}": f"{path} (valid_{number}), {counted(len(own), 'row')}"
        + ", which are the training rows" * path.samefile(arguments.table)
        for number, (path, own) in enumerate(zip(arguments.eval_set, sets, strict=True))
    }
    if share := model.validation_fraction:
        unit = "rows" if rows.queries is None else "queries"
        labels["validation"] = f"{100 * share:g}% of the {unit} (validation)"
        if searched:
            labels["validation"] += ", from the search's fit to the others"
        if getattr(model, "class_weight", None):
            labels["validation"] += ", with the class weights"
        # A curve reaches back to the first round only if these very rows were held out then.
        if all(math.isnan(own[0]) for own in model.evals_result_["validation"].values()):
            labels["validation"] += ", which --init-model may have been trained on"
    if stops_early or (searched and share):
        labels[next(reversed(labels))] += ". They chose the best round, so they flatter it a little"
    # A search without a share has a curve too, but of rows that no constant can be measured on.
    metrics = metrics_of(model, rows, sets)
    for name, label in labels.items():
        report_metrics(label, [metrics[name]])


def _report_further_fits(
    masks: Sequence[np.ndarray],
    estimator: Estimator,
    rows: Rows,
    watched: Sequence[Rows],
    loggers: Sequence[Callback],
) -> None:
    try:
        folds = [measure_on(mask, estimator, rows, watched, loggers) for mask in masks]
    except ValueError as error:  # such as a share with one class, for the AUC
        tell("warning", f"The model is saved, but the fit to measure it failed: {error}")
        return
    if len(masks) > 1:
        report_metrics(f"{len(masks)} folds: the mean and the standard deviation", folds)
    else:
        report_metrics(f"{counted(int(masks[0].sum()), 'row')}, from a fit to the others", folds)

"""`gpuboost train`."""

from argparse import Namespace
from collections import defaultdict
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.holdout import choose_held_rows, measure
from gpuboost.cli.messages import counted, report
from gpuboost.cli.parameter_flags import flag_of, given_parameters
from gpuboost.cli.paths import guarded_output
from gpuboost.cli.reading.training_table import TrainingTable, read_training_table
from gpuboost.cli.target import infer_task, target_values
from gpuboost.cli.tasks import CLASSIFICATION, ESTIMATORS, Estimator
from gpuboost.data.frames import open_frame
from gpuboost.data.schema import quote_all
from gpuboost.params import check_params


def run(arguments: Namespace) -> None:
    parameters = given_parameters(arguments)
    estimators = _possible_estimators(arguments.task, parameters)
    task = next(iter(estimators)) if len(estimators) == 1 else None

    with guarded_output(arguments.model, arguments.table) as model_path:
        table = read_training_table(arguments, task)
        _report_features(table)
        reason = "as the flags ask"
        if task is None:
            task, contents = infer_task(table.target)
            reason = f"inferred since {arguments.target!r} holds {contents} (--task overrides it)"
        y = target_values(table.target, task)
        report("task", f"{task}, {reason}")
        if task == CLASSIFICATION:
            report("classes", quote_all(sorted(pa.array(y).unique().to_pylist())))

        estimator = estimators[task].set_params(categorical_features=table.categorical or None)
        if arguments.holdout:
            _report_holdout(estimator, table, y, arguments.holdout)
        estimator.fit(table.features, y, sample_weight=table.weights).save(model_path)

    rows = counted(len(y), "row")
    report("saved", f"{arguments.model}, trained on all {rows} on {estimator.device_}")
    report("fingerprint", estimator.booster_.fingerprint())


def _possible_estimators(task: str | None, parameters: dict[str, Any]) -> dict[str, Estimator]:
    """By task, those that take the parameters. An objective, for one, leaves a single task."""
    estimators, faults = {}, []
    for own in [task] if task else ESTIMATORS:
        try:
            if foreign := parameters.keys() - {field.name for field in fields(ESTIMATORS[own])}:
                raise ValueError(f"{flag_of(min(foreign))} does not apply to {own}.")
            estimator = ESTIMATORS[own](**parameters)
            check_params(estimator)
            estimators[own] = estimator
        except ValueError as fault:
            faults.append(str(fault))
    if not estimators:
        raise ValueError(" ".join(dict.fromkeys(faults)))
    return estimators


def _report_features(table: TrainingTable) -> None:
    features = table.features
    report("table", f"{counted(len(features), 'row')}, {counted(features.num_columns, 'feature')}")
    names_by_type = defaultdict(list)
    for position, name in enumerate(features.column_names):
        cells = features.column(position)
        if cells.null_count == len(cells):
            names_by_type["empty"].append(name)
        elif name in table.categorical or cells.type == pa.string():
            levels = counted(pc.count_distinct(cells).as_py(), "level")
            names_by_type["categories"].append(f"{name} ({levels})")
        elif cells.type == pa.bool_():
            names_by_type["booleans"].append(name)
        else:
            names_by_type[_kind_name(name, cells)].append(name)
    for type_name, names in names_by_type.items():
        report(f"  {type_name}", ", ".join(names))


def _kind_name(name: str, cells: pa.ChunkedArray) -> str:
    """What the estimator will take the column for."""
    frame = open_frame(pa.table({name: cells}))
    kind = frame.column(0).kind if frame else None
    return kind.value if kind else "mixed"


def _report_holdout(
    estimator: Estimator, table: TrainingTable, y: np.ndarray, share: float
) -> None:
    weights = np.ones(len(y)) if table.weights is None else table.weights
    is_held = choose_held_rows(estimator, y, weights, share)
    if not is_held.any():
        report("held out", "nothing, as there are too few rows")
        return
    report("held out", f"{counted(int(is_held.sum()), 'row')}, from a first fit to the others")
    for metric in measure(estimator, table.features, y, weights, is_held):
        report(f"  {metric.name}", f"{metric.of_model:.6g} (a constant: {metric.of_constant:.6g})")

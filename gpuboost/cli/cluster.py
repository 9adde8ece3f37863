"""The tables of `train --scheduler`. Only the workers open the files."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import gpuboost.dask  # first, for its advice if Dask is missing

# isort: split
from dask import delayed
from distributed import Client

from gpuboost.cli.reading.parquet import ParquetSource
from gpuboost.cli.reading.roles import Roles
from gpuboost.cli.reading.source import Batch
from gpuboost.cli.target import infer_task, target_values
from gpuboost.cli.tasks import CLASSIFICATION
from gpuboost.dask.job import Job
from gpuboost.dask.partitions import Partitions
from gpuboost.data.parquet import UNNAMED_INDEXES, ParquetTable
from gpuboost.estimators import Estimator


@dataclass(frozen=True)
class Survey:
    """What a worker has found out about the training table."""

    features: list[str]
    categorical: list[str]
    row_count: int
    task: str
    contents: str | None
    """What in the target suggested the task, unless the flags gave it."""
    classes: list[Any]
    target_type: np.dtype


@contextmanager
def connected(arguments: Namespace) -> Iterator[None]:
    for flag in "holdout", "folds", "numeric":
        if getattr(arguments, flag):
            raise ValueError(f"--{flag} does not work with --scheduler.")
    with Client(arguments.scheduler):
        yield


def on_cluster(estimator: Estimator) -> Any:
    return getattr(gpuboost.dask, f"Dask{type(estimator).__name__}")(**estimator.get_params())


def survey_table(arguments: Namespace, task: str | None, names: Sequence[str] | None) -> Survey:
    """`names` are those of a model to continue."""
    return _on_a_worker(_survey, arguments.table.absolute(), arguments, task, names)


def fit_arguments(arguments: Namespace, survey: Survey) -> dict[str, Any]:
    training, *sets = (
        _partitions(path, arguments, survey) for path in (arguments.table, *arguments.eval_set)
    )
    others = training.keys() - {"X", "y"}
    evaluation = {f"eval_{name}": [own[name] for own in sets] for name in others}
    return training | evaluation | {"eval_set": [(own["X"], own["y"]) for own in sets]}


def _partitions(path: Path, arguments: Namespace, survey: Survey) -> dict[str, Partitions]:
    needed = [*survey.features, arguments.target]
    files = _on_a_worker(_files, path.absolute(), needed)
    shared = [delayed(own, traverse=False) for own in (arguments, survey)]
    tables = [delayed(_read)(file, *shared) for file in files]
    given = {"sample_weight": arguments.weight, "init_score": arguments.offset}
    names = ["X", "y", *(name for name, own in (given | {"qid": arguments.query}).items() if own)]
    return {name: Partitions(delayed(itemgetter(name))(own) for own in tables) for name in names}


def _on_a_worker(function: Any, *arguments: Any) -> Any:
    with Job() as job:
        job.enrol()
        return job.fetch(job.submit(function, *arguments))


def _files(path: Path, needed: Sequence[str]) -> list[Path]:
    table = ParquetTable(path)
    table.require(needed)
    return [own.path for own in table.files]


def _survey(
    path: Path, arguments: Namespace, task: str | None, names: Sequence[str] | None
) -> Survey:
    source = ParquetSource(path)
    roles, ignored = Roles(source, arguments), source.listed_names(arguments.ignore)
    features = names or [
        name
        for position, name in enumerate(source.names)
        if not (position in roles.flags or name.strip() in ignored)
        and not name.startswith(UNNAMED_INDEXES)
    ]
    if not features:
        raise ValueError(f"{path} has no column left to learn from.")
    listed = source.listed_names(getattr(arguments, "categorical_features", None) or ())
    target = ParquetTable(path).column(source.names[roles.target])
    target = target.filter(~target.is_null(nan_is_null=True).to_numpy())
    if len(target) == 0:
        raise ValueError(f"{path}: the target, {arguments.target!r}, is empty.")
    task, contents = (task, None) if task else infer_task(target)
    y = target_values(target, task)
    classes = sorted(pa.array(y).unique().to_pylist()) if task == CLASSIFICATION else []
    categorical = [name for name in features if name.strip() in listed]
    return Survey(list(features), categorical, len(y), task, contents, classes, y.dtype)


def _read(path: Path, arguments: Namespace, survey: Survey) -> dict[str, Any]:
    source = ParquetSource(path)
    roles, features = Roles(source, arguments), list(map(source.find, survey.features))
    batch = Batch.join(list(source.batches([*features, *roles.flags])))
    rows = roles.rows(pa.table([batch.columns[own] for own in features], survey.features), batch)
    y = target_values(rows.target, survey.task)
    # One file's labels may happen to be whole numbers.
    y = y.astype(survey.target_type) if survey.target_type.kind == "f" else y
    others = {"sample_weight": rows.weights, "init_score": rows.offsets, "qid": rows.queries}
    return {"X": rows.features, "y": y, **others}

"""Lazy predictions, with one task for each partition."""

from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from gpuboost.boosting.defaults import with_values
from gpuboost.dask.partitions import is_partitioned, partitions_of, require_table, stacked
from gpuboost.estimators import Estimator


def predict_lazily(model: Estimator, method: str, X: Any, init_score: Any) -> da.Array:
    """The model is one key of the graph, so each worker fetches it once."""
    require_table(X)
    row_shape, dtype = _row_of(model, method)
    parts = partitions_of(X, "X")
    row_counts = X.chunks[0] if isinstance(X, da.Array) else (np.nan,) * len(parts)
    # Each task has one of a worker's threads.
    shared = dask.delayed(with_values(model, n_jobs=model.n_jobs or 1), traverse=False)
    inputs = [parts] if init_score is None else [parts, _offsets(init_score, row_counts)]
    name = f"gpuboost-{method}-{tokenize(shared.key)}"
    tasks = {
        (name, number, *(0 for _ in row_shape)): (
            _Method(method),
            shared.key,
            *(own.key for own in arguments),
        )
        for number, arguments in enumerate(zip(*inputs, strict=True))
    }
    needed = [shared, *(part for own in inputs for part in own)]
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=needed)
    chunks = row_counts, *((length,) for length in row_shape)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


class _Method:
    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, model: Estimator, X: Any, *offsets: Any) -> Any:
        if X.shape[0] == 0:  # whose columns may have any type
            row_shape, dtype = _row_of(model, self._name)
            return np.empty((0, *row_shape), dtype)
        options = {"init_score": offsets[0]} if offsets else {}
        return getattr(model, self._name)(stacked([X]), **options)


def _row_of(model: Estimator, method: str) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and the type of one row's answer."""
    booster, real = model._booster, np.dtype(np.float64)
    outputs = () if booster.forest.output_count == 1 else (booster.forest.output_count,)
    if method == "apply":
        return (len(booster.forest.tree_sizes),), np.dtype(np.int32)
    if method == "shap_values":
        return (*outputs, booster.schema.feature_count + 1), real
    if booster.classes is None or method == "decision_function":
        return outputs, real
    return ((), booster.classes.dtype) if method == "predict" else ((len(booster.classes),), real)


def _offsets(init_score: Any, row_counts: tuple[Any, ...]) -> list[Any]:
    if not is_partitioned(init_score):
        init_score = da.from_array(np.asarray(init_score), chunks=-1)
    if isinstance(init_score, da.Array) and init_score.shape[0] == sum(row_counts):
        init_score = init_score.rechunk({0: row_counts})
    parts = partitions_of(init_score, "init_score")
    if len(parts) != len(row_counts):
        raise ValueError("init_score must have the rows of X, and be partitioned like it.")
    return parts

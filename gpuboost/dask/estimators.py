"""The scikit-learn estimators for Dask's arrays and data frames."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from gpuboost.batch import Batch
from gpuboost.boosting.fit import EvalSets, require_target
from gpuboost.boosting.loop import Interrupted
from gpuboost.dask.partitions import is_partitioned
from gpuboost.dask.prediction import predict_lazily
from gpuboost.dask.scoring import score_on_cluster
from gpuboost.dask.training import ROW_ARGUMENTS, fit_on_cluster
from gpuboost.estimators import (
    GPUBoostClassifier,
    GPUBoostRanker,
    GPUBoostRegressor,
    _GPUBoostEstimator,
    as_booster,
)
from gpuboost.foreign import advises_on_names, with_advice
from gpuboost.params import check_params


class _OnCluster(_GPUBoostEstimator):
    _local_class: ClassVar[Any]

    @advises_on_names
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        init_score: Any = None,
        eval_set: Any = None,
        eval_sample_weight: Any = None,
        eval_init_score: Any = None,
        callbacks: Any = None,
        init_model: Any = None,
        workers: Iterable[Any] | None = None,
    ) -> Self:
        """As in one process, on Dask arrays or data frames. It uses the current client, and all its
        workers or those whose addresses or names are in `workers`. Callbacks run on the client."""
        sets = EvalSets(
            eval_set=eval_set,
            eval_sample_weight=eval_sample_weight,
            eval_init_score=eval_init_score,
        )
        row_info = y, sample_weight, init_score, None
        return self._fit_on(workers, X, row_info, sets, callbacks, init_model)

    def _fit_on(
        self,
        workers: Iterable[Any] | None,
        X: Any,
        row_info: tuple[Any, ...],
        sets: EvalSets,
        callbacks: Any,
        init_model: Any,
    ) -> Self:
        check_params(self)
        start = None if init_model is None else as_booster(init_model)
        tables = {"": dict(zip(("X", *ROW_ARGUMENTS), (X, *row_info), strict=True))}
        for number, own in enumerate(sets.arguments()):
            tables[f"eval_set {number}: "] = dict(zip(("X", *ROW_ARGUMENTS), own, strict=True))
        for table in tables.values():
            require_target(self, table["y"])
        booster, device, is_interrupted = fit_on_cluster(
            self._unfitted(), tables, callbacks, start, workers
        )
        if booster is not None:
            self.booster_, self.device_ = booster, device
        if is_interrupted:
            raise Interrupted([] if booster is None else [booster])
        return self

    def to_local(self) -> Any:
        """An estimator of the plain class, which needs no Dask, with this model."""
        local = self._unfitted()
        if hasattr(self, "booster_"):
            local.booster_, local.device_ = self.booster_, self.device_
        return local

    def _unfitted(self) -> Any:
        kind = self._local_class
        return kind(**{own.name: getattr(self, own.name) for own in fields(kind)})

    @advises_on_names
    def predict(self, X: Any, *, init_score: Any = None) -> Any:
        """A lazy Dask array with the partitions of X. Other input is answered at once."""
        return self._answer("predict", X, init_score=init_score)

    def apply(self, X: Any) -> Any:
        """(rows, trees): the node at which each row ends. Lazy, like `predict`."""
        return self._answer("apply", X)

    def shap_values(self, X: Any, *, init_score: Any = None) -> Any:
        """What each column adds to the raw score, and last the bias. Lazy, like `predict`."""
        return self._answer("shap_values", X, init_score=init_score)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """As in one process. The workers measure it."""
        return self._score(X, y, sample_weight=sample_weight)

    def _answer(self, method: str, X: Any, **options: Any) -> Any:
        if is_partitioned(X):
            return predict_lazily(self.to_local(), method, X, options.get("init_score"))
        return getattr(self.to_local(), method)(X, **options)

    def _score(self, X: Any, y: Any, **others: Any) -> float:
        if not is_partitioned(X):
            return float(self.to_local().score(X, y, **others))
        _ = self._booster
        require_target(self, y)
        return score_on_cluster(self.to_local(), {"X": X, "y": y, **others})

    def _batch(self, X: Any) -> Batch:
        if is_partitioned(X):  # which would be computed into the client's memory
            raise TypeError("Staged predictions need data in one process, not a Dask collection.")
        return super()._batch(X)


@with_advice
@dataclass(kw_only=True, eq=False, repr=False)
class DaskGPUBoostRegressor(_OnCluster, GPUBoostRegressor):
    """`GPUBoostRegressor` on a Dask cluster. It trains the model that one process would."""

    _local_class = GPUBoostRegressor


@with_advice
@dataclass(kw_only=True, eq=False, repr=False)
class DaskGPUBoostClassifier(_OnCluster, GPUBoostClassifier):
    """`GPUBoostClassifier` on a Dask cluster. It trains the model that one process would."""

    _local_class = GPUBoostClassifier

    def decision_function(self, X: Any, *, init_score: Any = None) -> Any:
        """Raw scores. Lazy, like `predict`."""
        return self._answer("decision_function", X, init_score=init_score)

    @advises_on_names
    def predict_proba(self, X: Any, *, init_score: Any = None) -> Any:
        """Probabilities, with the columns in the order of `classes_`. Lazy, like `predict`."""
        return self._answer("predict_proba", X, init_score=init_score)


@with_advice
@dataclass(kw_only=True, eq=False, repr=False)
class DaskGPUBoostRanker(_OnCluster, GPUBoostRanker):
    """`GPUBoostRanker` on a Dask cluster. It trains the model that one process would."""

    _local_class = GPUBoostRanker

    @advises_on_names
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        init_score: Any = None,
        eval_set: Any = None,
        eval_qid: Any = None,
        eval_sample_weight: Any = None,
        eval_init_score: Any = None,
        callbacks: Any = None,
        init_model: Any = None,
        workers: Iterable[Any] | None = None,
    ) -> Self:
        """As `DaskGPUBoostRegressor.fit`. The rows of a query may lie in any partitions."""
        sets = EvalSets(
            eval_set=eval_set,
            eval_sample_weight=eval_sample_weight,
            eval_init_score=eval_init_score,
            eval_qid=eval_qid,
        )
        row_info = y, sample_weight, init_score, qid
        return self._fit_on(workers, X, row_info, sets, callbacks, init_model)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None) -> float:
        """The mean NDCG@10 of the queries."""
        return self._score(X, y, sample_weight=sample_weight, qid=qid)

"""Estimators that train on a Dask cluster, and give the model that one process would."""

try:
    import distributed  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "A cluster needs Dask, which the dask extra installs. "
        "Run pip install '.[dask]' in a checkout of gpuboost.",
        name=error.name,
    ) from error

from gpuboost.dask.estimators import (
    DaskGPUBoostClassifier,
    DaskGPUBoostRanker,
    DaskGPUBoostRegressor,
)
from gpuboost.dask.job import WorkerLostError

__all__ = [
    "DaskGPUBoostClassifier",
    "DaskGPUBoostRanker",
    "DaskGPUBoostRegressor",
    "WorkerLostError",
]

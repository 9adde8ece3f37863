"""The tasks that `train` offers, and the estimator for each."""

from gpuboost.estimators import Estimator, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor

CLASSIFICATION = "classification"
REGRESSION = "regression"
RANKING = "ranking"
ESTIMATORS: dict[str, type[Estimator]] = {
    CLASSIFICATION: GPUBoostClassifier,
    REGRESSION: GPUBoostRegressor,
    RANKING: GPUBoostRanker,
}

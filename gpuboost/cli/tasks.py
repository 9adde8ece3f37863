"""The tasks that `train` offers, and the estimator for each."""

from gpuboost.estimators import GPUBoostClassifier, GPUBoostRegressor

Estimator = GPUBoostClassifier | GPUBoostRegressor

CLASSIFICATION = "classification"
REGRESSION = "regression"
ESTIMATORS: dict[str, type[Estimator]] = {
    CLASSIFICATION: GPUBoostClassifier,
    REGRESSION: GPUBoostRegressor,
}
